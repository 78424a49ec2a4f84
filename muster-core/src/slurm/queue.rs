//! What Slurm's controller says. One question covers all jobs, and its answer serves every process for a while.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::commands::JobState;
use crate::error::{ErrorContext, Result, Trace};
use crate::model::entry::Entry;
use crate::sys::files::{read_untrusted, replace};

/// A person is waiting to hear of a job that is new, so for [`NEW_TIME`] the controller is asked this often.
pub(super) const FIRST_POLL: Duration = Duration::from_secs(2);
const NEW_TIME: Duration = Duration::from_secs(6);

/// A file that is not of this version is asked for again.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Kept<T> {
    version: u32,
    at: Timestamp,
    answer: Result<T>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Queue {
    pub jobs: BTreeMap<u64, JobState>,
    /// The jobs that it was asked about, and of which it knows nothing any more.
    pub forgotten: BTreeSet<u64>,
}

#[derive(Serialize, Deserialize)]
struct Processors {
    idle: usize,
    up: usize,
    /// How many of Muster's jobs were running then.
    started: usize,
}

fn age(time: Timestamp) -> Duration {
    // Another login node's clock may be ahead.
    Timestamp::now().duration_since(time).unsigned_abs()
}

impl Cluster {
    /// The answer in the file `name`, renewed by `ask` if it is older than `most`. A failure is kept as long.
    fn remembered<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        most: Duration,
        ask: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let path = self.dir.join(name).with_extension("json");
        let kept = || {
            serde_json::from_str::<Kept<T>>(&read_untrusted(&path).ok()?).ok().filter(|kept| kept.version == VERSION)
        };
        let lock = self.open_lock(&format!("{name}.lock"))?;
        match (lock.try_lock().is_ok(), kept()) {
            // Another process is asking just now.
            (false, Some(kept)) => return kept.answer,
            (false, None) => lock.lock().context("wait for Slurm's answer")?,
            (true, _) => {}
        }
        if let Some(kept) = kept().filter(|kept| age(kept.at) < most) {
            return kept.answer;
        }
        let answer = ask();
        let kept = Kept { version: VERSION, at: Timestamp::now(), answer };
        replace(&path, &serde_json::to_vec(&kept).context("keep Slurm's answer")?)?;
        kept.answer
    }

    /// What is known of the jobs of `unended`.
    pub(super) fn queue(&self, unended: &[Entry]) -> Result<Queue> {
        let is_new = |entry: &Entry| entry.report_read == Some(0) && age(entry.created_at) < NEW_TIME;
        let most = if unended.iter().any(is_new) { self.poll().min(FIRST_POLL) } else { self.poll() };
        self.remembered("queue", most, || {
            let ours: BTreeSet<u64> = unended.iter().filter_map(|entry| Some(entry.slurm.as_ref()?.job_id)).collect();
            let mut jobs = self.slurm.jobs()?;
            jobs.retain(|id, _| ours.contains(id));
            let gone: Vec<u64> = ours.iter().copied().filter(|id| !jobs.contains_key(id)).collect();
            let mut past = self.slurm.past_jobs(&gone).or_trace("ask Slurm's accounting").unwrap_or_default();
            past.retain(|_, job| super::follow::is_over(&job.state));
            jobs.extend(past);
            Ok(Queue { forgotten: gone.into_iter().filter(|id| !jobs.contains_key(id)).collect(), jobs })
        })
    }

    /// How many more jobs would start at once, and how many could run in all. Each is taken to need one processor.
    pub fn slots(&self) -> Result<(usize, usize)> {
        let mut unended = self.store()?.live()?;
        unended.retain(|entry| entry.caller.parent().is_none() && !entry.job.is_blocked);
        let Processors { idle, up, started } = self.remembered("processors", self.poll(), || {
            let (idle, up) = self.slurm.processors(self.partition())?;
            Ok(Processors { idle, up, started: unended.iter().filter(|entry| entry.report_read != Some(0)).count() })
        })?;
        // Slurm has reasons beside a lack of processors.
        let is_held = unended.iter().any(|entry| entry.report_read == Some(0) && entry.waiting_for().is_some());
        Ok((if is_held { 0 } else { (idle + started).saturating_sub(unended.len()).min(up) }, up))
    }

    fn partition(&self) -> Option<&str> {
        let args = &self.config.args;
        args.iter().enumerate().rev().find_map(|(index, arg)| match arg.as_str() {
            "--partition" | "-p" => args.get(index + 1).map(String::as_str),
            _ => arg.strip_prefix("--partition=").or(arg.strip_prefix("-p")),
        })
    }
}
