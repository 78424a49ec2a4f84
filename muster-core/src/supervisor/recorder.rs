//! A supervisor's writes to the registry.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use serde_json::json;

use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::choice::{Kind, Outcome};
use crate::model::entry::{Activity, Entry, FenceStatus, Phase, Placement, Tree};
use crate::model::id::{LaunchId, Process};
use crate::plan::Plan;
use crate::runtime::Status;
use crate::store::Store;
use crate::sys::files::replace;
use crate::sys::paths::StateDir;

/// Each waits 30 seconds for the registry, so this is a day.
const END_ATTEMPTS: u32 = 2880;

pub(super) struct Recorder {
    pub store: Store,
    id: LaunchId,
    kind: Kind,
    state: StateDir,
    fence_status: Option<FenceStatus>,
    rate_limit_hold: Option<Duration>,
    tree: Cell<Tree>,
    phase: Cell<Recording>,
    /// How many turns the queue has been told of.
    turns: Cell<u64>,
    step: RefCell<String>,
    is_behind: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Recording {
    Starting,
    Running,
    /// What the agent does on its way out is recorded with the end.
    Ending {
        was_ready: bool,
    },
}

impl Recorder {
    pub fn new(store: Store, state: StateDir, plan: &Plan) -> Result<Self> {
        Ok(Self {
            store,
            id: plan.command_spec.id,
            kind: plan.kind,
            state,
            fence_status: plan.command_spec.confinement.fence_status().cloned(),
            rate_limit_hold: plan.rate_limit_hold,
            tree: Cell::new(Tree { supervisor: Process::current().context("identify the supervisor")?, root: None }),
            phase: Cell::new(Recording::Starting),
            turns: Cell::new(0),
            is_behind: Cell::new(false),
            step: RefCell::new("preparing".into()),
        })
    }

    pub fn tree(&self) -> Tree {
        self.tree.get()
    }

    pub fn claim(&self, plan: &Plan, placement: Option<Placement>) -> Result<Entry> {
        let entry = self.store.update(self.id, |entry| {
            if matches!(entry.phase, Phase::Reserved { .. }) {
                entry.phase = Phase::Starting { tree: self.tree() };
                entry.placement = placement;
                entry.cwd.clone_from(&plan.command_spec.cwd);
                entry.dropped.clone_from(&plan.dropped);
                entry.scratch = plan.command_spec.scratch.as_ref().map(|scratch| scratch.dir.clone());
                entry.has_history = plan.command_spec.prompt.is_some()
                    || plan.command_spec.command.is_some()
                    || entry.request.resume.is_some();
            }
        })?;
        match entry.tree() == Some(self.tree()) {
            true => Ok(entry),
            false => {
                Err(Error::new(ErrorKind::LaunchFailed, format!("the launch was {} before it started", entry.state())))
            }
        }
    }

    pub fn step(&self, step: &str) {
        tracing::debug!(step);
        self.step.replace(step.to_owned());
    }

    pub fn last_step(&self) -> String {
        self.step.borrow().clone()
    }

    /// The agent exists, so its fence has been measured.
    pub fn root(&self, root: Process) {
        self.tree.set(Tree { root: Some(root), ..self.tree() });
        // A task is recorded as running in the next breath.
        if self.kind == Kind::Session {
            self.write(|entry| {
                entry.phase = Phase::Starting { tree: self.tree() };
                entry.set_fence_status(self.fence_status.as_ref());
            });
        }
    }

    pub fn ready(&self, status: &Status) -> Result<()> {
        let entry = self.store.update(self.id, |entry| self.apply_running(entry, status))?;
        self.phase.set(Recording::Running);
        self.note_rate_limit(&entry);
        let name = entry.address().filter(|_| entry.caller.requester().is_none()).map(|address| address.display);
        let event = if self.kind == Kind::Task { "started" } else { "ready" };
        self.store.log(event, self.id, json!({"id": entry.public_id(), "name": name}));
        Ok(())
    }

    pub fn status(&self, status: &Status) {
        if self.phase.get() == Recording::Running {
            let written = self.write(|entry| self.apply_running(entry, status));
            self.is_behind.set(written.is_none());
            written.iter().for_each(|entry| self.note_rate_limit(entry));
        }
    }

    /// Whether the last status could not be recorded.
    pub fn is_behind(&self) -> bool {
        self.is_behind.get()
    }

    /// Stops recording changes. Says whether the launch had become reachable.
    pub fn begin_ending(&self) -> bool {
        let was_ready = matches!(self.phase.get(), Recording::Running | Recording::Ending { was_ready: true });
        self.phase.set(Recording::Ending { was_ready });
        was_ready
    }

    /// Records the last status along with `change`. A hold comes first, since the end frees a slot.
    pub fn end(&self, claimed: &Entry, status: Option<&Status>, change: impl Fn(&mut Entry)) {
        if let Some(status) = status {
            let mut last = claimed.clone();
            self.apply(&mut last, status);
            self.note_rate_limit(&last);
        }
        // Nobody else knows how the launch ended, so it outwaits whoever holds the registry.
        for _ in 0..END_ATTEMPTS {
            let written = self.store.update(self.id, |entry| {
                if let Some(status) = status {
                    self.apply(entry, status);
                }
                change(entry);
            });
            let Err(error) = written else { return };
            tracing::warn!(%error, "the end was not recorded");
            if error.kind() != ErrorKind::RegistryBusy {
                return;
            }
        }
    }

    fn apply_running(&self, entry: &mut Entry, status: &Status) {
        self.apply(entry, status);
        entry.phase = Phase::Running { tree: self.tree(), activity: status.activity.clone() };
    }

    fn apply(&self, entry: &mut Entry, status: &Status) {
        let ids = (entry.conversation.as_ref(), status.conversation.as_ref());
        let is_new = matches!(ids, (Some(before), Some(now)) if before.id != now.id);
        entry.has_history =
            (entry.has_history && !is_new) || status.activity == Activity::Busy || entry.turns < status.turns;
        entry.set_fence_status(self.fence_status.as_ref());
        entry.conversation.clone_from(&status.conversation);
        entry.executable.version.clone_from(&status.version);
        (entry.usage, entry.turns) = (status.usage, status.turns);
        entry.last_turn.clone_from(&status.last_turn);
    }

    pub fn save_answer(&self, answer: &str) {
        if let Err(error) = replace(&self.state.answer(), answer.as_bytes()) {
            // An older answer must not pass for this one.
            let _never_written = std::fs::remove_file(self.state.answer());
            tracing::warn!(%error, "the answer was not saved");
        }
    }

    fn note_rate_limit(&self, entry: &Entry) {
        let turns_before = self.turns.replace(entry.turns);
        let noted = match (entry.last_turn.as_ref().filter(|_| entry.turns != turns_before), self.rate_limit_hold) {
            (Some(turn), Some(length)) if turn.rate_limited => {
                self.store.hold(&entry.account(), length, turn.error.as_deref().unwrap_or("no reason was given"))
            }
            (Some(turn), _) if turn.outcome == Outcome::Completed => self.store.lift_hold(&entry.account()),
            _ => Ok(()),
        };
        noted.unwrap_or_else(|error| tracing::warn!(%error, "the queue was not told"));
    }

    /// A registry that cannot be written must not end the launch.
    pub fn write(&self, change: impl FnOnce(&mut Entry)) -> Option<Entry> {
        self.store.update(self.id, change).inspect_err(|error| tracing::warn!(%error, "a change was not recorded")).ok()
    }
}
