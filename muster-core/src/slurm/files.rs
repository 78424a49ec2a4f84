//! The files by which a login node and one job talk. Each has one writer, so none needs a lock across nodes.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind::NotFound, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::entry::{Ending, Entry};
use crate::model::event::Event;
use crate::model::id::LaunchId;
use crate::sys::files::{private_dir, private_file, replace};
use crate::sys::paths::Home;

const REPORT_VERSION: u32 = 1;

pub(crate) struct JobFiles(PathBuf);

/// One line of a job's report: the entries that have changed, and the events since the line before.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct News {
    version: u32,
    pub entries: Vec<Entry>,
    pub events: Vec<Event>,
}

impl JobFiles {
    pub fn of(home: &Home, id: LaunchId) -> Self {
        Self(home.state(id).path().to_owned())
    }

    /// What the job is to start. Whoever removes it decides whether that happens.
    fn order(&self) -> PathBuf {
        self.0.join("slurm.order")
    }

    fn report(&self) -> PathBuf {
        self.0.join("slurm.report")
    }

    /// What the job's own processes, and Slurm, have printed.
    pub fn log(&self) -> PathBuf {
        self.0.join("slurm.log")
    }

    fn stop_request(&self) -> PathBuf {
        self.0.join("slurm.stop")
    }

    /// Notes the ending that the launch is to get.
    pub(super) fn request_stop(&self, ending: &Ending) -> Result<()> {
        replace(&self.stop_request(), &serde_json::to_vec(ending).context("describe the end")?)
    }

    /// Fails if no stop was requested.
    pub fn requested_ending(&self) -> io::Result<Ending> {
        Ok(serde_json::from_slice(&fs::read(self.stop_request())?)?)
    }

    fn link_to_executable(&self) -> PathBuf {
        self.0.join("slurm.muster")
    }

    /// The Muster that the job runs.
    pub fn executable(&self) -> Result<PathBuf> {
        self.link_to_executable().read_link().context("find the executable of a job")
    }

    pub(super) fn create(&self, order: &[u8], executable: &Path) -> Result<()> {
        private_dir(&self.0)?;
        std::os::unix::fs::symlink(executable, self.link_to_executable()).context("name the executable of a job")?;
        // NFS would remember for a while that these are missing.
        replace(&self.report(), b"")?;
        replace(&self.log(), b"")?;
        replace(&self.order(), order)
    }

    /// Keeps the job from starting anything. Says whether that was in time.
    pub fn take_back(&self) -> Result<bool> {
        match fs::remove_file(self.order()) {
            Err(cause) if cause.kind() == NotFound => Ok(!self.claimed().exists()),
            removed => removed.map(|()| true).context("take back the order of a job"),
        }
    }

    /// What the job renames its order to.
    fn claimed(&self) -> PathBuf {
        self.order().with_extension("claimed")
    }

    /// The order, unless it has been taken back. It holds the prompt, and is not kept.
    pub fn take_order(&self) -> Result<Option<Vec<u8>>> {
        let claimed = self.claimed();
        match fs::rename(self.order(), &claimed) {
            Err(cause) if cause.kind() == NotFound => return Ok(None),
            renamed => renamed.context("take the order of this job")?,
        }
        let order = fs::read(&claimed).context("read the order of this job")?;
        replace(&claimed, b"").map(|()| Some(order))
    }

    pub fn add_to_report(&self, news: News) -> Result<()> {
        let append = || {
            let mut line = serde_json::to_vec(&News { version: REPORT_VERSION, ..news })?;
            line.push(b'\n');
            let mut file = private_file().append(true).open(self.report())?;
            let length = file.metadata()?.len();
            // A full disk must not leave half a line.
            file.write_all(&line).and_then(|()| file.sync_data()).or_else(|cause| file.set_len(length).and(Err(cause)))
        };
        append().context(format_args!("write {}", self.report().display()))
    }

    /// All whole lines from the byte `from` on as one, and the byte after them.
    pub fn read_report(&self, from: u64) -> Result<(News, u64)> {
        let (path, mut all, mut end) = (self.report(), News::default(), from);
        let reading = || format!("read {}", path.display());
        let mut file = match File::open(&path) {
            Err(cause) if cause.kind() == NotFound => return Ok((all, end)),
            opened => BufReader::new(opened.context(reading())?),
        };
        file.seek(SeekFrom::Start(from)).context(reading())?;
        let mut line = Vec::new();
        // NFS shows zeroes where another node's write has yet to arrive.
        while file.read_until(b'\n', &mut line).context(reading())? > 0 && line.ends_with(b"\n") && !line.contains(&0) {
            let news = serde_json::from_slice::<News>(&line).map_err(io::Error::from).context(reading())?;
            if news.version != REPORT_VERSION {
                let message = format!("{} is of version {}", path.display(), news.version);
                return Err(Error::new(ErrorKind::Registry, message).with_cure("Upgrade Muster."));
            }
            all.entries.retain(|earlier| news.entries.iter().all(|entry| entry.id != earlier.id));
            all.entries.extend(news.entries);
            all.events.extend(news.events);
            end += line.len() as u64;
            line.clear();
        }
        Ok((all, end))
    }
}
