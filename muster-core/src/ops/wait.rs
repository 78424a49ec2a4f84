//! `wait`, and the waiting of `run --wait`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Muster;
use super::far::Call;
use crate::error::Result;
use crate::model::choice::{EndReason, Kind, State, Until};
use crate::model::entry::{Ending, Entry};
use crate::model::id::LaunchId;
use crate::model::record::Record;

/// How long a stop is waited for once the time has run out. Its supervisor goes on with it, and may have to wait for the
/// registry much longer.
const STOP_TIME: Duration = Duration::from_secs(6);
/// How many of the queued launches that are waited for are read again at every change.
const QUEUE_FRONT: usize = 16;

/// What a wait came to.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waited {
    /// The launches that it was about, in the order given.
    pub records: Vec<Record>,
    /// The time ran out first.
    pub timed_out: bool,
}

/// Nothing moves an `unknown` launch on but a stop, so a wait for it is over too.
fn is_at(state: State, kind: Kind, until: Until) -> bool {
    match state {
        // A task that is rate-limited goes on by itself, and is idle only at its end.
        State::Waiting if kind == Kind::Task => false,
        State::Idle | State::Waiting | State::Unreachable => until == Until::Idle,
        state => state.has_ended() || state == State::Unknown,
    }
}

fn has_reached(entry: &Entry, until: Until) -> bool {
    is_at(entry.state(), entry.request.kind, until)
}

pub(super) async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(limit.unwrap_or(Duration::MAX), work).await.ok()
}

impl Muster {
    /// Waits until all of `ids` have come to `until`.
    pub async fn wait(&self, ids: &[String], until: Until, timeout: Option<Duration>) -> Result<Waited> {
        if let Some(waited) = self.wait_far(ids, until, false, timeout).await? {
            return Ok(waited);
        }
        self.wait_for(ids, timeout, |entries| entries.iter().all(|entry| has_reached(entry, until))).await
    }

    /// Waits until one of `ids` has come to `until`, and gives the first that has.
    pub async fn wait_any(&self, ids: &[String], until: Until, timeout: Option<Duration>) -> Result<Waited> {
        if let Some(waited) = self.wait_far(ids, until, true, timeout).await? {
            return Ok(waited);
        }
        let mut waited =
            self.wait_for(ids, timeout, |entries| entries.iter().any(|entry| has_reached(entry, until))).await?;
        if !waited.timed_out {
            let reached = waited.records.into_iter().filter(|record| is_at(record.state, record.kind, until));
            waited.records =
                reached.min_by_key(|record| (record.ended_at.is_none(), record.ended_at)).into_iter().collect();
        }
        Ok(waited)
    }

    /// Waits for the end of a task or of a session's first turn, and adds the answer to the
    /// record. It also returns if the session becomes unreachable. If the time runs out, it stops the launch.
    pub async fn first_answer(&self, id: &str, timeout: Option<Duration>) -> Result<Waited> {
        if let Some((machine, id)) = self.far(id)? {
            let id = machine.lasting_id(&id, timeout).await?;
            let mut waited: Waited =
                machine.wait_for(timeout, |timeout| Call::FirstAnswer { id: id.clone(), timeout }).await?;
            if waited.records[0].worktree.is_some()
                && let Err(error) = self.blocking(move |muster| muster.fetch_branch(&machine, &id)).await
            {
                waited.records[0].warnings.push(format!("its branch did not come back: {error}"));
            }
            return Ok(waited);
        }
        let id = self.find(id)?.id;
        let is_over = |entries: &[Entry]| {
            let Entry { request, turns, .. } = &entries[0];
            has_reached(&entries[0], Until::Ended)
                || entries[0].state() == State::Unreachable
                || (*turns > 0 && request.kind == Kind::Session && !request.once && entries[0].job.rerun.is_none())
        };
        let finished = within(timeout, self.watch(&[id], is_over)).await.transpose()?;
        let stop = within(Some(STOP_TIME), self.end(id, Ending::now(EndReason::Timeout)));
        let timed_out = finished.is_none() && stop.await.transpose()?.is_none_or(|stop| stop.stopped);
        let entry = self.store()?.current(id)?;
        let answer = (entry.turns > 0).then(|| self.saved_answer(&entry)).transpose()?;
        Ok(Waited { records: vec![Record { answer, ..entry.record() }], timed_out })
    }

    async fn wait_for(
        &self,
        ids: &[String],
        timeout: Option<Duration>,
        is_done: impl Fn(&[Entry]) -> bool,
    ) -> Result<Waited> {
        let ids = ids.iter().map(|id| self.find(id).map(|entry| entry.id)).collect::<Result<Vec<_>>>()?;
        let reached = within(timeout, self.watch(&ids, is_done)).await.transpose()?;
        let timed_out = reached.is_none();
        let entries = reached.map_or_else(|| ids.iter().map(|&id| self.store()?.current(id)).collect(), Ok)?;
        Ok(Waited { records: entries.iter().map(Entry::record).collect(), timed_out })
    }

    /// The entries of `ids`, as soon as `is_done` holds for them.
    pub(crate) async fn watch(&self, ids: &[LaunchId], is_done: impl Fn(&[Entry]) -> bool) -> Result<Vec<Entry>> {
        let store = self.store()?;
        let mut cursor = store.last_cursor()?;
        let mut entries = ids.iter().map(|&id| store.get(id)).collect::<Result<Vec<_>>>()?;
        loop {
            let notifier = store.notifier();
            let changed;
            (changed, cursor) = store.changed_after(cursor)?;
            // Of a long queue, only the front and those with news are read again.
            let mut queued = 0;
            for entry in entries.iter_mut().filter(|entry| entry.ending().is_none()) {
                queued += usize::from(entry.state() == State::Queued);
                if entry.state() != State::Queued || queued <= QUEUE_FRONT || changed.contains(&entry.id) {
                    *entry = store.current(entry.id)?;
                }
            }
            if is_done(&entries) {
                return Ok(entries);
            }
            notifier.changed(&entries).await;
        }
    }
}
