//! `stop`.

use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;

use super::call::ask;
use super::find::Names;
use super::{Muster, far};
use crate::cleanup;
use crate::control::Call;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::choice::{EndReason, State};
use crate::model::entry::{Ending, Entry};
use crate::model::id::{LaunchId, Process};
use crate::process_tree::end_all;
use crate::sys::time::wait_at_most;
use crate::worktree::Manifest;

/// How long a supervisor gets to take the call.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// How long it then gets to end its launch, before that is done for it.
const ENDING_TIME: Duration = Duration::from_secs(60);

/// The result of a stop.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stopped {
    /// False if the launch had ended already.
    pub stopped: bool,
    /// As in its record.
    pub id: String,
    /// The launch.
    pub launch_id: String,
    /// Its state now.
    pub state: State,
}

impl Stopped {
    pub(super) fn of(entry: &Entry, stopped: bool) -> Self {
        Self { stopped, id: entry.public_id(), launch_id: entry.id.to_string(), state: entry.state() }
    }
}

impl Muster {
    /// Ends a launch with its whole process tree and its helpers. Part of a name is not enough.
    pub async fn stop(&self, id: &str) -> Result<Stopped> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask(far::Call::Stop { id }).await;
        }
        self.end(self.find_by(id, Names::Whole)?.id, Ending::now(EndReason::Stop)).await
    }

    /// Stops every launch that has not ended, but for those of another container that shares the home.
    pub async fn stop_all(&self) -> Result<Vec<Stopped>> {
        if self.only_machine().is_none() && self.require_local("move jobs").is_ok() {
            far::Ledger::end_moving(&self.caller_context.home, None).or_trace("end the moving of queued jobs");
        }
        if self.in_scope().is_some() {
            let stop = |muster: Self| {
                let answers = muster.ask_each::<Vec<Stopped>>(&far::Call::StopAll);
                answers.map_or(Ok(Vec::new()), |answers| answers.whole_after("all was stopped"))
            };
            return Ok(self.blocking(stop).await?.concat());
        }
        self.end_each(self.live_entries_here()?, EndReason::Stop).await
    }

    pub(super) fn live_entries_here(&self) -> Result<Vec<Entry>> {
        let mut entries = self.live_entries()?;
        entries.retain(|entry| !entry.is_elsewhere(self.caller_context.home.path()));
        Ok(entries)
    }

    pub(crate) async fn end_helpers(&self, parent: LaunchId) -> Result<()> {
        let helpers = self.store()?.helpers_of(parent)?;
        self.end_each(helpers, EndReason::ParentEnded).await.map(drop)
    }

    pub(super) fn end_each(&self, mut entries: Vec<Entry>, reason: EndReason) -> BoxFuture<'_, Result<Vec<Stopped>>> {
        Box::pin(async move {
            if let Some(cluster) = &self.fleet.cluster {
                return self.end_jobs(cluster, entries, Ending::now(reason)).await;
            }
            // The queue goes first, from its tail, or it would fill the slots as they are freed.
            entries.reverse();
            entries.sort_by_key(|entry| !entry.is_unclaimed());
            let mut results = Vec::new();
            // In batches that the usual limit on open files allows.
            for batch in entries.chunks(64) {
                results.extend(
                    join_all(batch.iter().map(|entry| self.end(entry.id, Ending::now(reason))).collect::<Vec<_>>())
                        .await,
                );
            }
            let (total, ended) = (results.len(), results.iter().flatten().count());
            let all: Result<Vec<Stopped>> = results.into_iter().rev().collect();
            all.map_err(|error| error.reworded(|why| format!("{ended} of {total} launches were stopped; {why}")))
        })
    }

    pub(crate) async fn end(&self, id: LaunchId, ending: Ending) -> Result<Stopped> {
        let store = self.store()?;
        let mut entry = store.current(id)?;
        if let Some(cluster) = &self.fleet.cluster {
            return Ok(Box::pin(self.end_jobs(cluster, vec![entry], ending)).await?.remove(0));
        }
        if entry.is_elsewhere(self.caller_context.home.path()) {
            let message = format!("{} was launched in another container, or outside this one", entry.label());
            return Err(Error::refused(message, "Stop it from there."));
        }
        let stopped = entry.ending().is_none();
        // A supervisor that was on its way out may have handed the launch on, to be run again.
        let mut asked = None;
        while entry.ending().is_none() {
            if entry.is_unclaimed() {
                entry = store.update(id, |entry| {
                    if entry.is_unclaimed() {
                        entry.end(ending.clone());
                    }
                })?;
                if entry.ending().is_some() {
                    store.log("stopped", id, json!({"reason": ending.reason}));
                }
            }
            let Some(supervisor) = entry.live_owner().filter(|owner| asked.replace(*owner) != Some(*owner)) else {
                break;
            };
            ask_to_end(&entry, supervisor, &ending).await?;
            entry = store.get(id)?;
        }
        if entry.ending().is_none() {
            entry = self.end_by_force(entry, ending).await?;
        }
        if entry.request.allow_launch {
            self.end_helpers(id).await?;
        }
        Ok(Stopped::of(&entry, stopped))
    }

    /// For a launch whose supervisor is dead or stuck.
    async fn end_by_force(&self, entry: Entry, ending: Ending) -> Result<Entry> {
        if entry.job.retries.is_some() {
            // What follows must not pass for a crash.
            self.store()?.update(entry.id, |entry| entry.job.give_up_retries())?;
        }
        if entry.live_owner().is_some() {
            // It may only be waiting for the registry, with an end that nobody else can record.
            self.store()?.check_free(ANSWER_TIME)?;
        }
        if let Some(members) = entry.members() {
            if let Some(dir) = entry.limit_use.cgroup.as_ref().filter(|_| entry.sandbox.confines()) {
                crate::resources::cgroup::kill(dir, entry.id).or_trace("kill what is in the launch's cgroup");
            }
            // A stuck supervisor goes last: until then, orphans stay below it.
            if let Some(survivor) = end_all(|| members.anywhere()).await.first() {
                let message = format!("the process {} of {} cannot be ended", survivor.pid, entry.label());
                return Err(Error::new(ErrorKind::LaunchUnknown, message)
                    .with_cure("It may be another user's, or stuck in the kernel."));
            }
            members.tree.supervisor.signal(&[SIGKILL]);
            wait_at_most(ANSWER_TIME, members.tree.supervisor.exited()).await;
        }
        if let Some(placement) = &entry.placement
            && let Err(error) = placement.close(&self.hosts).await
        {
            tracing::warn!(%error, "the terminal may still be open");
        }
        let store = self.store()?;
        store.log("stopped", entry.id, json!({"reason": ending.reason}));
        store.update(entry.id, |entry| match entry.end_reason() {
            // Another process has seen the killed supervisor first.
            Some(EndReason::Lost) => entry.set_ended(entry.tree(), ending),
            _ => entry.end(ending),
        })?;
        cleanup::release(&store, &entry)?;
        let id = entry.id;
        if let Some(manifest) =
            entry.worktree.as_ref().and_then(|tree| Manifest::of(&tree.path)).filter(Manifest::is_usable)
        {
            let record = self.blocking(move |muster| muster.record_work(&entry, &manifest));
            wait_at_most(ENDING_TIME / 4, async { record.await.or_trace("record the launch's work") }).await;
        }
        store.get(id)
    }
}

/// Returns once the supervisor has exited, or has had its time.
async fn ask_to_end(entry: &Entry, supervisor: Process, ending: &Ending) -> Result<()> {
    // It may be suspended.
    supervisor.signal(&[SIGCONT]);
    let call = Call::Stop { reason: ending.reason, error: ending.error.clone() };
    let time_limit = match timeout(ANSWER_TIME, ask::<()>(entry, call)).await {
        Ok(Ok(())) => ENDING_TIME,
        Ok(Err(error)) if error.kind() == ErrorKind::Refused => return Err(error),
        // It may be ending already, or be unable to make its socket again.
        _ => {
            supervisor.signal(&[SIGINT]);
            ENDING_TIME / 4
        }
    };
    wait_at_most(time_limit, supervisor.exited()).await;
    Ok(())
}
