//! Launches as Slurm jobs, seen from a login node.
//!
//! Each job has a registry of its own on its node, and appends what happens there to a report in the shared home. Here
//! the reports, and what Slurm says of each job, go into the cluster's journal.
//!
//! ```text
//! slurm/<machine>/journal.jsonl   the cluster's registry
//! slurm/<machine>/*.json          the controller's latest answers
//! slurm/<machine>/bin/            the executables of the jobs
//! state/<launch>/slurm.*          one job's order, report, log and request to stop
//! ```

mod commands;
mod files;
mod follow;
mod queue;
mod reporter;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use self::commands::Slurm;
pub(crate) use self::files::JobFiles;
pub(crate) use self::reporter::Reporter;
use crate::config::SlurmConfig;
use crate::error::{ErrorContext, Result, Trace};
use crate::model::Env;
use crate::model::entry::{Ending, Entry};
use crate::model::id::LaunchId;
use crate::model::limits::Resources;
use crate::model::record::SlurmJob;
use crate::model::text::digest;
use crate::store::{LazyStore, Store};
use crate::sys::files::{list_dir, private_dir, private_file};
use crate::sys::paths::Home;

/// The first argument of a job's process. The home and the launch's id follow it.
pub(crate) const JOB_ROLE: &str = "muster-job";
const JOURNAL: &str = "journal.jsonl";
const SUBMITTING_LOCK: &str = "submitting.lock";
const POLL: Duration = Duration::from_secs(10);

pub(crate) struct Cluster {
    /// The near side's name for it.
    pub name: String,
    pub config: SlurmConfig,
    pub store: LazyStore,
    slurm: Slurm,
    home: Home,
    dir: PathBuf,
}

/// A launch to submit.
pub(crate) struct Order<'a> {
    pub id: LaunchId,
    /// What its job is to start.
    pub content: Vec<u8>,
    pub resources: Resources,
    pub ttl: Option<Duration>,
    /// The launch that it comes after.
    pub first: Option<&'a Entry>,
}

/// The launches that the journals of this home's clusters show as not ended. Slurm is not asked.
pub(crate) fn unended_jobs(home: &Home) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for dir in list_dir(&home.path().join("slurm")).into_iter().filter(|dir| dir.is_dir()) {
        let store = LazyStore::of_journal(&home.on_login_node(), dir.join(JOURNAL))?.open()?;
        store.catch_up()?;
        store.each(|entry| entries.extend(Some(entry).filter(|entry| entry.ending().is_none())))?;
    }
    Ok(entries)
}

impl Cluster {
    pub fn open(home: &Home, name: &str, config: SlurmConfig, env: &Env) -> Result<Self> {
        let dir = home.path().join("slurm").join(name);
        let store = LazyStore::of_journal(home, dir.join(JOURNAL))?;
        Ok(Self { name: name.to_owned(), config, store, slurm: Slurm::find(env)?, home: home.clone(), dir })
    }

    fn store(&self) -> Result<Arc<Store>> {
        self.store.open()
    }

    fn poll(&self) -> Duration {
        self.config.poll.and_then(|poll| poll.duration()).unwrap_or(POLL)
    }

    /// How long it takes, at most, until Slurm has been asked about a new job.
    pub fn time_to_first_answer(&self) -> Duration {
        queue::FIRST_POLL.min(self.poll()) * 2
    }

    pub fn files(&self, id: LaunchId) -> JobFiles {
        JobFiles::of(&self.home, id)
    }

    fn open_lock(&self, name: &str) -> Result<File> {
        private_dir(&self.dir)?;
        private_file().read(true).open(self.dir.join(name)).context("open a lock of the cluster's")
    }

    /// To be held from before a launch is recorded until it is submitted. Without it, a launch that has no job has lost
    /// its launcher.
    pub fn begin_submitting(&self) -> Result<File> {
        let lock = self.open_lock(SUBMITTING_LOCK)?;
        lock.lock_shared().context("lock the cluster's queue")?;
        Ok(lock)
    }

    /// `env` is what the job inherits.
    pub fn submit(&self, order: Order, executable: &Path, env: &Env) -> Result<()> {
        let Order { id, resources, ttl, first, .. } = order;
        let files = self.files(id);
        files.create(&order.content, &self.copy_executable(executable)?)?;
        // A stop that came before the order was there could not take it back.
        let store = self.store()?;
        if store.catch_up().and_then(|()| store.get(id))?.ending().is_some() {
            return files.take_back().map(drop);
        }
        let after = first.filter(|first| first.ending().is_none()).and_then(|first| first.slurm.as_ref());
        let options = [
            resources.memory.map(|size| format!("--mem={}M", size.bytes().div_ceil(1 << 20))),
            resources.cpus.map(|cpus| format!("--cpus-per-task={}", cpus.ceil())),
            ttl.map(|ttl| format!("--time={}", ttl.as_secs().div_ceil(60))),
            after.map(|job| format!("--dependency=afterany:{}", job.job_id)),
            Some(format!("--job-name=muster-{id}")),
            Some(format!("--output={}", files.log().to_string_lossy().replace('%', "%%"))),
        ];
        let options: Vec<String> = self.config.args.iter().cloned().chain(options.into_iter().flatten()).collect();
        let words = [files.executable()?, JOB_ROLE.into(), self.home.path().into(), id.to_string().into()];
        let line = shlex::try_join(words.iter().map(|word| word.to_str().unwrap_or_default())).unwrap_or_default();
        let submitted = self.slurm.submit(&options, &format!("#!/bin/sh\nexec {line}\n"), env);
        let job_id = match submitted {
            Ok(job_id) => job_id,
            // A controller that did not answer in time may have taken the job all the same.
            Err(error) if files.take_back()? => {
                let cure = format!("Correct `slurm.args` under [machines.{}], or the launch's limits.", self.name);
                return Err(error.with_cure(cure));
            }
            Err(error) => {
                tracing::warn!(%error, "the job has started all the same");
                return Ok(());
            }
        };
        store.update(id, |entry| _ = entry.slurm.get_or_insert(SlurmJob { job_id, node: None })).map(drop)
    }

    /// A copy of `executable` that the nodes can run, and that no upgrade replaces while a job waits.
    fn copy_executable(&self, executable: &Path) -> Result<PathBuf> {
        let found = executable.metadata().context("find Muster's executable")?;
        let edition = digest(format!("{} {:?}", found.len(), found.modified().ok()).as_bytes());
        let dir = self.dir.join("bin").join(&edition[..12]);
        let (copy, side) = (dir.join("muster"), dir.join(format!("{}.tmp", LaunchId::random())));
        if !copy.exists() {
            private_dir(&dir)?;
            let copied = std::fs::copy(executable, &side).and_then(|_| std::fs::rename(&side, &copy));
            copied
                .inspect_err(|_| crate::sys::files::discard_file(&side))
                .context(format_args!("copy Muster to {}", copy.display()))?;
        }
        Ok(copy)
    }

    /// The copies of Muster, if no job needs one, with the lock that keeps it so.
    pub fn unused_executables(&self) -> Result<(Vec<PathBuf>, File)> {
        let lock = self.open_lock(SUBMITTING_LOCK)?;
        let is_idle =
            lock.try_lock().is_ok() && self.store()?.catch_up().and_then(|()| self.store()?.live())?.is_empty();
        Ok((if is_idle { list_dir(&self.dir.join("bin")) } else { Vec::new() }, lock))
    }

    /// Ends the launches whose jobs have not started, and asks the others' jobs to end theirs.
    pub fn stop(&self, entries: &[Entry], ending: &Ending) -> Result<()> {
        let (mut pending, mut started) = (Vec::new(), Vec::new());
        for entry in entries.iter().filter(|entry| entry.ending().is_none()) {
            let files = self.files(entry.id);
            if files.take_back()? {
                pending.push(entry);
            } else {
                files.request_stop(ending)?;
                started.push(entry);
            }
        }
        let ids: Vec<LaunchId> = pending.iter().map(|entry| entry.id).collect();
        self.store()?.update_each(&ids, |entry| entry.end(ending.clone()))?;
        // A launcher may have written an order meanwhile.
        ids.iter().try_for_each(|id| self.files(*id).take_back().map(drop))?;
        // A job that finds no order exits at once, and one that has just ended cannot be signalled.
        self.cancel(&[], &pending).or_trace("cancel pending jobs");
        self.cancel(&["--batch", "--signal=USR1"], &started).or_trace("signal jobs");
        Ok(())
    }

    pub fn cancel(&self, options: &[&str], entries: &[&Entry]) -> Result<()> {
        let jobs: Vec<u64> = entries.iter().filter_map(|entry| Some(entry.slurm.as_ref()?.job_id)).collect();
        self.slurm.cancel(options, &jobs)
    }

    /// The words that run a command on the node of a job.
    pub fn on_node(&self, job: &SlurmJob) -> Vec<String> {
        self.slurm.step_prefix(job.job_id)
    }
}
