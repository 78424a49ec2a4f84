//! In a job: copies what happens in its registry into its report.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::{JobFiles, News};
use crate::error::{ErrorContext, Result};
use crate::model::entry::{Entry, Phase};
use crate::model::id::LaunchId;
use crate::model::record::SlurmJob;
use crate::model::text::digest;
use crate::store::Store;
use crate::sys::files::{lock_file, private_file, replace};
use crate::sys::paths::Home;

/// The job's own process reports, and so does each step that a login node starts in it.
pub(crate) struct Reporter<'a> {
    home: &'a Home,
    dir: &'a Path,
}

/// What has been reported.
#[derive(Serialize, Deserialize)]
struct Progress {
    launch: LaunchId,
    job: SlurmJob,
    /// The launch's.
    phase: Phase,
    cursor: u64,
    digests: HashMap<LaunchId, String>,
}

impl<'a> Reporter<'a> {
    /// `None` outside a job.
    pub fn of(home: &'a Home) -> Option<Self> {
        Some(Self { home, dir: home.job_dir()? })
    }

    fn progress(&self) -> PathBuf {
        self.dir.join("reported.json")
    }

    fn save(&self, progress: &Progress) -> Result<()> {
        replace(&self.progress(), &serde_json::to_vec(progress).context("note what was reported")?)
    }

    pub fn begin(&self, entry: &Entry, job: SlurmJob) -> Result<()> {
        self.save(&Progress { launch: entry.id, job, phase: entry.phase.clone(), cursor: 0, digests: HashMap::new() })
    }

    fn steps(&self) -> Result<File> {
        private_file().read(true).open(self.dir.join("steps.lock")).context("find the job; it may have ended")
    }

    /// The job does not end at once while this is held, since its end would cut off a step's reply.
    pub fn begin_step(&self) -> Result<File> {
        self.steps().and_then(|lock| lock.lock_shared().map(|()| lock).context("join the job"))
    }

    pub fn has_steps(&self) -> bool {
        self.steps().is_ok_and(|lock| lock.try_lock().is_err())
    }

    /// Without `with_end`, the end of the job's launch is held back: if Slurm has caused it, only Slurm can say why.
    pub fn publish(&self, store: &Store, with_end: bool) -> Result<()> {
        let _lock_guard = lock_file(&self.dir.join("reported.lock"))?;
        let saved = std::fs::read(self.progress()).and_then(|text| Ok(serde_json::from_slice(&text)?));
        let mut progress: Progress = saved.context("read what was reported")?;
        let (launch, mut news) = (progress.launch.to_string(), News::default());
        for event in store.events_after(progress.cursor, None)? {
            let is_own = event.launch_id == launch;
            if is_own && event.state.has_ended() && !with_end {
                break;
            }
            progress.cursor = event.cursor;
            // The journal has had the launch since it was submitted.
            news.events.extend(Some(event).filter(|event| !is_own || event.previous.is_some()));
        }
        store.each(|entry| news.entries.extend(Some(entry).filter(|entry| !entry.is_copy())))?;
        for entry in &mut news.entries {
            entry.slurm = Some(progress.job.clone());
            if entry.id == progress.launch && entry.ending().is_some() && !with_end {
                entry.phase = progress.phase.clone();
            } else if entry.id == progress.launch {
                progress.phase = entry.phase.clone();
            }
        }
        news.entries.retain(|entry| {
            let now = digest(serde_json::json!(entry).to_string().as_bytes());
            progress.digests.insert(entry.id, now.clone()) != Some(now)
        });
        if news.entries.is_empty() && news.events.is_empty() {
            return Ok(());
        }
        JobFiles::of(self.home, progress.launch).add_to_report(news)?;
        self.save(&progress)
    }
}
