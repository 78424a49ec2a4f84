//! Brings the cluster's journal up to date with the jobs' reports, and with what Slurm says.

use std::collections::HashMap;

use super::queue::Queue;
use super::{Cluster, SUBMITTING_LOCK};
use crate::error::{Result, Trace};
use crate::model::choice::EndReason;
use crate::model::entry::{Ending, Entry, Phase};
use crate::model::id::LaunchId;
use crate::model::record::WaitingFor;
use crate::model::text::output_tail;
use crate::store::Store;
use crate::sys::files::read_tail;

/// How many pending jobs have their reports read. The others are left until Slurm says that they run.
const WATCHED_PENDING: usize = 32;

/// The states of a job that is over: what each means for a launch that has not ended, and what the job did.
const ENDINGS: [(&str, EndReason, &str); 9] = [
    ("BOOT_FAIL", EndReason::NodeFailure, "lost its node"),
    ("CANCELLED", EndReason::Cancelled, "was cancelled"),
    ("COMPLETED", EndReason::Lost, "ended without a report"),
    ("DEADLINE", EndReason::TimeLimit, "reached its deadline"),
    ("FAILED", EndReason::Lost, "failed"),
    ("NODE_FAIL", EndReason::NodeFailure, "lost its node"),
    ("OUT_OF_MEMORY", EndReason::Memory, "ran out of memory"),
    ("PREEMPTED", EndReason::Preempted, "was preempted"),
    ("TIMEOUT", EndReason::TimeLimit, "reached its time limit"),
];
/// What Slurm writes into the log of a job that it ends, and the state that this stands for.
const LOG_PHRASES: [(&str, &str); 4] = [
    ("DUE TO TIME LIMIT", "TIMEOUT"),
    ("DUE TO PREEMPTION", "PREEMPTED"),
    ("DUE TO NODE FAILURE", "NODE_FAIL"),
    (" CANCELLED AT ", "CANCELLED"),
];

pub(super) fn is_over(state: &str) -> bool {
    ENDINGS.iter().any(|(known, ..)| *known == state)
}

impl Cluster {
    /// Gives the launches that have ended with their jobs just now, and so could not record their work.
    pub fn follow(&self) -> Result<Vec<Entry>> {
        let store = self.store()?;
        store.catch_up()?;
        let mut unended = store.live()?;
        unended.retain(|entry| entry.caller.parent().is_none());
        if unended.is_empty() {
            return Ok(Vec::new());
        }
        // Slurm is asked first, so that if it says that a job is over, the report that is read next is whole.
        let queue = self.queue(&unended);
        let (mut pending, mut reasons, mut cut_off) = (0, HashMap::new(), Vec::new());
        for entry in &unended {
            let id = entry.slurm.as_ref().map(|job| job.job_id);
            let job = id.and_then(|id| queue.as_ref().ok()?.jobs.get(&id));
            let is_pending = job.is_some_and(|job| job.state == "PENDING") && entry.report_read == Some(0);
            pending += usize::from(is_pending);
            if (!is_pending || pending <= WATCHED_PENDING)
                && self.take_report(&store, entry).or_trace("follow a job").is_none()
            {
                continue;
            }
            let reason = match &queue {
                Err(error) => Some(error.message()),
                Ok(_) => job.filter(|_| is_pending).and_then(|job| job.reason.as_deref()),
            };
            let held = reason.map(|reason| WaitingFor::other("slurm", reason));
            if entry.report_read == Some(0) && held.is_some() && entry.waiting_for() != held.as_ref() {
                reasons.insert(entry.id, held);
            }
            if let Some(ending) =
                id.zip(queue.as_ref().ok()).and_then(|(id, queue)| self.ending_of(entry.id, id, queue))
            {
                cut_off.extend(self.end(&store, entry.id, ending)?);
            }
        }
        if !reasons.is_empty() {
            store.update_each(&Vec::from_iter(reasons.keys().copied()), |entry| {
                if let (Phase::Queued { held, .. }, Some(0)) = (&mut entry.phase, entry.report_read) {
                    held.clone_from(&reasons[&entry.id]);
                }
            })?;
        }
        if unended.iter().any(|entry| entry.slurm.is_none()) {
            self.end_unsubmitted(&store)?;
        }
        Ok(cut_off)
    }

    fn take_report(&self, store: &Store, entry: &Entry) -> Result<()> {
        let from = entry.report_read.unwrap_or(0);
        match self.files(entry.id).read_report(from)? {
            (news, end) if end > from => store.take_report(entry.id, from..end, news.entries, &news.events),
            _ => Ok(()),
        }
    }

    /// `None` unless the job is over.
    fn ending_of(&self, launch: LaunchId, job: u64, queue: &Queue) -> Option<Ending> {
        let state = queue.jobs.get(&job).map(|job| job.state.as_str());
        if !state.map_or(queue.forgotten.contains(&job), is_over) {
            return None;
        }
        let log = read_tail(&self.files(launch).log(), 16 << 10).or_trace("read a job's log").unwrap_or_default().0;
        let state = state.or(LOG_PHRASES.iter().find(|(words, _)| log.contains(words)).map(|(_, state)| *state));
        let (reason, what) = match ENDINGS.iter().find(|(known, ..)| Some(*known) == state) {
            Some((_, reason, what)) => (*reason, *what),
            None => (EndReason::Lost, "has ended, and Slurm no longer knows how"),
        };
        let said = Some(output_tail(&log)).filter(|said| reason == EndReason::Lost && !said.is_empty());
        Some(Ending::because(
            reason,
            format!("its Slurm job {job} {what}{}", said.map(|said| format!(": {said}")).unwrap_or_default()),
        ))
    }

    /// Ends a launch whose job is over, and its helpers. Gives it, unless its job had reported an end.
    fn end(&self, store: &Store, id: LaunchId, ending: Ending) -> Result<Option<Entry>> {
        let files = self.files(id);
        files.take_back()?;
        // A job that did not end when it was asked to has been cancelled.
        let asked = files.requested_ending().ok();
        let ending = asked.filter(|_| ending.reason == EndReason::Cancelled).unwrap_or(ending);
        let mut ids = vec![id];
        let mut next = 0;
        while let Some(parent) = ids.get(next) {
            ids.extend(store.helpers_of(*parent)?.iter().map(|helper| helper.id));
            next += 1;
        }
        store.update_each(&ids, |entry| {
            if entry.ending().is_none() {
                entry.job.was_cut_short |= entry.is_at_work();
                entry.end(ending.clone());
            }
        })?;
        Ok(store.find(id)?.filter(|entry| entry.ending() == Some(&ending)))
    }

    /// Ends the launches whose launchers died before Slurm had named their jobs.
    fn end_unsubmitted(&self, store: &Store) -> Result<()> {
        let lock = self.open_lock(SUBMITTING_LOCK)?;
        if lock.try_lock().is_err() {
            return Ok(());
        }
        store.catch_up()?;
        let mut ids = Vec::new();
        for entry in store.live()?.into_iter().filter(|entry| entry.slurm.is_none()) {
            // One whose job has taken its order will be in that job's report.
            if self.files(entry.id).take_back()? {
                ids.push(entry.id);
            }
        }
        store.update_each(&ids, |entry| {
            entry.end(Ending::because(EndReason::Startup, "the launcher died before it had a job"))
        })
    }
}
