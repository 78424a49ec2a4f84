//! Which machines have a group's jobs. It is how a second run of a batch finds the first one's, and doubles none while a
//! machine is away.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::launch::group_name;
use crate::model::address::slug;
use crate::model::record::{LOCAL, Record};
use crate::sys::files::{list_dir, lock_file, private_file, replace_durably};
use crate::sys::paths::Home;

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(in crate::ops) struct Ledger {
    version: u32,
    /// The other machines that have been given a launch, until the group is pruned there.
    pub machines: BTreeSet<String>,
    /// The jobs of a batch, by their names in small letters.
    pub jobs: BTreeMap<String, Placed>,
    /// The ticket of the process that may move queued jobs. One with another gives up.
    pub mover: Option<uuid::Uuid>,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    _lock: Option<File>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::ops) struct Placed {
    pub machine: String,
    /// That machine has said that it has the job.
    pub is_handed_over: bool,
}

fn dir(home: &Home) -> PathBuf {
    home.machines().join("groups")
}

fn file_of(home: &Home, group: &str, extension: &str) -> Result<PathBuf> {
    Ok(dir(home).join(group_name(group)?).with_extension(extension))
}

/// The file that a group's mover keeps locked for as long as it lives.
fn sign_of_mover(home: &Home, group: &str) -> Result<File> {
    let path = file_of(home, group, "moving")?;
    private_file().read(true).open(&path).context(format_args!("open {}", path.display()))
}

impl Ledger {
    pub fn read(home: &Home, group: &str) -> Result<Self> {
        let path = file_of(home, group, "json")?;
        let text = match std::fs::read(&path) {
            Err(cause) if cause.kind() == NotFound => return Ok(Self { version: VERSION, path, ..Self::default() }),
            read => read.context(format_args!("read {}", path.display()))?,
        };
        match serde_json::from_slice::<Self>(&text) {
            Ok(ledger) if ledger.version == VERSION => Ok(Self { path, ..ledger }),
            _ => Err(Error::new(ErrorKind::System, format!("{} cannot be read", path.display()))
                .with_cure("If a newer Muster wrote it, use that version. If not, remove it.")),
        }
    }

    /// Until it is dropped, no other process places or moves a job of the group.
    pub fn lock(home: &Home, group: &str) -> Result<Self> {
        let lock = lock_file(&file_of(home, group, "lock")?)?;
        Ok(Self { _lock: Some(lock), ..Self::read(home, group)? })
    }

    /// The same, if the group has jobs that could be moved.
    pub fn lock_if_moving(home: &Home, group: &str) -> Result<Option<Self>> {
        Self::read(home, group)?.mover.map(|_| Self::lock(home, group)).transpose()
    }

    /// A mover holds this for as long as it lives.
    pub fn begin_moving(home: &Home, group: &str) -> Result<File> {
        let lock = sign_of_mover(home, group)?;
        lock.lock_shared().context("lock the moving of jobs").map(|()| lock)
    }

    pub fn log_of_mover(home: &Home, group: &str) -> Result<PathBuf> {
        file_of(home, group, "log")
    }

    /// Fails if a job of the group is not among `records`, and no machine has said that it has it.
    pub fn require_all_placed(home: &Home, group: &str, records: &[Record]) -> Result<()> {
        let listed: BTreeSet<&String> = records.iter().filter_map(|record| record.name.as_ref()).collect();
        let missing = |ledger: Self| {
            ledger.jobs.into_iter().find(|(job, placed)| !placed.is_handed_over && !listed.contains(&slug(job)))
        };
        let Some((job, _)) = missing(Self::read(home, group)?) else { return Ok(()) };
        // A batch holds the ledger while it hands jobs over.
        let is_placed_now = missing(Self::lock(home, group)?).is_none();
        Err(if is_placed_now || sign_of_mover(home, group)?.try_lock().is_err() {
            Error::new(ErrorKind::Unreachable, format!("the job `{job}` is on its way to another machine"))
                .with_cure("Try again in a moment.")
        } else {
            Error::new(ErrorKind::WrongState, format!("the job `{job}` has not reached its machine"))
                .with_cure("Run the batch again.")
        })
    }

    /// Ends the moving of a group's jobs, or of every group's.
    pub fn end_moving(home: &Home, group: Option<&str>) -> Result<()> {
        let files = || list_dir(&dir(home)).into_iter().filter(|file| file.extension() == Some("json".as_ref()));
        let all = || files().filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned())).collect();
        for group in group.map_or_else(all, |group| vec![group.to_owned()]) {
            if let Some(mut ledger) = Self::lock_if_moving(home, &group)? {
                ledger.mover = None;
                ledger.save()?;
            }
        }
        Ok(())
    }

    pub fn place(&mut self, job: &str, machine: &str, is_handed_over: bool) {
        self.machines.extend((machine != LOCAL).then(|| machine.to_owned()));
        self.jobs.insert(job.to_ascii_lowercase(), Placed { machine: machine.to_owned(), is_handed_over });
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn place_of(&self, job: &str) -> Option<&Placed> {
        self.jobs.get(&job.to_ascii_lowercase())
    }

    /// It is synced: a placement that a power cut forgot would let a job start twice.
    pub fn save(&self) -> Result<()> {
        replace_durably(&self.path, &serde_json::to_vec(self).context("describe where the jobs are")?)
    }
}
