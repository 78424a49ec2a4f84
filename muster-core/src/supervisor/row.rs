//! How a launch's progress changes its row in the registry. All of it runs on the [writer](super::writer)'s thread.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::choice::{Kind, Outcome};
use crate::model::entry::{Activity, Entry, FenceStatus, Phase, Tree};
use crate::model::id::LaunchId;
use crate::model::record::{Usage, WaitingFor};
use crate::runtime::Status;
use crate::store::Store;

/// Each attempt waits 30 seconds for a held registry, so these add up to a day.
const ATTEMPTS: u32 = 2880;

pub(super) struct Row {
    pub store: Store,
    id: LaunchId,
    fence_status: Option<FenceStatus>,
    rate_limit_hold: Option<Duration>,
    /// The turns and the usage of the launch's earlier runs.
    earlier: (u64, Option<Usage>),
    /// How many turns the queue has been told of.
    turns: u64,
    /// The rate limit that the queue was last told of.
    rate_limit: Option<WaitingFor>,
    /// It has held the queue while its agent waited to try again.
    has_held_queue: bool,
    /// The last status could not be recorded.
    pub is_behind: bool,
}

impl Row {
    pub fn new(
        store: Store,
        id: LaunchId,
        fence_status: Option<FenceStatus>,
        rate_limit_hold: Option<Duration>,
    ) -> Self {
        Self {
            store,
            id,
            fence_status,
            rate_limit_hold,
            earlier: (0, None),
            turns: 0,
            rate_limit: None,
            has_held_queue: false,
            is_behind: false,
        }
    }

    /// Nobody else knows what the launch did, so this outwaits whoever holds the registry.
    pub fn update(&self, change: impl Fn(&mut Entry)) -> Result<Entry> {
        for _ in 1..ATTEMPTS {
            match self.store.update(self.id, &change) {
                Err(error) if error.kind() == ErrorKind::RegistryBusy => tracing::warn!(%error, "a change waits"),
                result => return result,
            }
        }
        self.store.update(self.id, change)
    }

    /// Takes the launch over with `describe`, unless it was cancelled first.
    pub fn claim(&mut self, tree: Tree, describe: impl FnOnce(&mut Entry)) -> Result<Entry> {
        let entry = self.store.update(self.id, |entry| {
            if matches!(entry.phase, Phase::Reserved { .. }) {
                entry.phase = Phase::Starting { tree };
                describe(entry);
            }
        })?;
        if entry.tree() != Some(tree) {
            return Err(Error::new(
                ErrorKind::LaunchFailed,
                format!("the launch was {} before it started", entry.state()),
            ));
        }
        self.earlier = (entry.turns, entry.usage);
        Ok(entry)
    }

    /// The agent exists, so its fence has been measured.
    pub fn spawned(&self, tree: Tree) {
        let change = |entry: &mut Entry| {
            entry.phase = Phase::Starting { tree };
            entry.set_fence_status(self.fence_status.as_ref());
        };
        self.update(change).or_trace("record the agent's process");
    }

    pub fn ready(&mut self, tree: Tree, status: &Status) -> Result<()> {
        let entry = self.running(tree, status)?;
        let name = entry.address().filter(|_| entry.caller.requester().is_none()).map(|address| address.display);
        let event = if entry.request.kind == Kind::Task { "started" } else { "ready" };
        self.store.log(event, self.id, json!({"id": entry.public_id(), "name": name}));
        Ok(())
    }

    pub fn running(&mut self, tree: Tree, status: &Status) -> Result<Entry> {
        // It stays set if the write panics.
        self.is_behind = true;
        let written = self.update(|entry| {
            self.apply(entry, status);
            let activity = match &status.activity {
                activity if entry.request.kind == Kind::Session || activity.rate_limit().is_some() => activity.clone(),

                _ => Activity::Running,
            };
            entry.phase = Phase::Running { tree, activity };
            entry.job.started_at.get_or_insert_with(Timestamp::now);
        });
        self.is_behind = written.is_err();
        written.inspect(|entry| self.tell_queue(&entry.account(), status))
    }

    /// Records the last status along with `change`. The queue is told first, since the end frees a slot.
    pub fn end(&mut self, account: &str, status: Option<&Status>, change: impl Fn(&mut Entry)) -> Result<Entry> {
        if let Some(status) = status {
            self.tell_queue(account, status);
        }
        self.update(|entry| {
            if let Some(status) = status {
                self.apply(entry, status);
            }
            change(entry);
        })
    }

    fn apply(&self, entry: &mut Entry, status: &Status) {
        let ids = (entry.conversation.as_ref(), status.conversation.as_ref());
        let is_new = matches!(ids, (Some(before), Some(now)) if before.id != now.id);
        let (turns, usage) = self.earlier;
        entry.has_history =
            (entry.has_history && !is_new) || status.activity == Activity::Busy || entry.turns < turns + status.turns;
        entry.set_fence_status(self.fence_status.as_ref());
        entry.conversation = status.conversation.clone().or(entry.conversation.take());
        entry.executable.version.clone_from(&status.version);
        entry.usage = usage.map(|earlier| earlier.plus(status.usage)).or(status.usage);
        entry.turns = turns + status.turns;
        if status.turns > 0 {
            entry.last_turn.clone_from(&status.last_turn);
            entry.job.rerun = None;
        }
    }

    /// A rate limit holds the account's queued launches, and a completed turn releases them.
    fn tell_queue(&mut self, account: &str, status: &Status) {
        let is_new = std::mem::replace(&mut self.turns, status.turns) != status.turns;
        let waits_for = status.activity.rate_limit();
        let was_told = std::mem::replace(&mut self.rate_limit, waits_for.cloned()).as_ref() == waits_for;
        if let Some((limit, length)) = waits_for.filter(|_| !was_told).zip(self.rate_limit_hold) {
            let left = limit.until.and_then(|until| until.duration_since(Timestamp::now()).try_into().ok());
            self.store.hold(account, left.unwrap_or(length), &limit.detail).or_trace("tell the queue of a rate limit");
            self.has_held_queue = true;
        }
        let told = match (status.last_turn.as_ref().filter(|_| is_new), self.rate_limit_hold) {
            (Some(turn), Some(length)) if turn.rate_limited => {
                self.store.hold(account, length, turn.error.as_deref().unwrap_or("no reason was given"))
            }
            (Some(turn), _) if turn.outcome == Outcome::Completed => {
                self.store.lift_hold(account, std::mem::take(&mut self.has_held_queue))
            }
            _ => Ok(()),
        };
        told.or_trace("tell the queue of a turn");
    }
}
