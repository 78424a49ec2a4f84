//! A change in a launch's state. Its JSON is a public format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::choice::{EndReason, JobVerdict, Kind, State};
use super::entry::Entry;
use super::is_default;
use super::record::WaitingFor;

/// A launch changed its state, or finished a turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// Grows with each event. Pass the last one seen to go on from there.
    #[serde(default)]
    pub cursor: u64,
    /// When it happened.
    pub at: Timestamp,
    /// The launch.
    pub launch_id: String,
    /// Its short address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Its runtime, as it was asked for.
    pub runtime: String,
    /// A session or a task.
    pub kind: Kind,
    /// The new state.
    pub state: State,
    /// The state before, unless the launch is new.
    pub previous: Option<State>,
    /// A turn ended with this change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn_ended: bool,
    /// What a `waiting` session waits for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Option<WaitingFor>,
    /// Why it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end_reason: Option<EndReason>,
    /// How its job has come out, as of this change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdict: Option<JobVerdict>,
    /// Set only in the stored form, whose `end_reason` is then `stop`.
    #[serde(default, skip_serializing_if = "is_default")]
    is_out_of_memory: bool,
}

impl Event {
    /// A stored event as callers see it.
    pub(crate) fn with_cursor(self, cursor: u64) -> Self {
        let end_reason = match self.verdict {
            _ if self.is_out_of_memory => Some(EndReason::Memory),
            Some(JobVerdict::OverBudget) => Some(EndReason::Budget),
            Some(JobVerdict::Skipped) => Some(EndReason::Skipped),
            _ => self.end_reason,
        };
        Self { cursor, end_reason, is_out_of_memory: false, ..self }
    }

    /// The event that leads from `before` to `after`, if they differ in a way that counts.
    pub(crate) fn between(before: Option<&Entry>, after: &Entry) -> Option<Self> {
        let turn_ended = before.is_some_and(|before| before.turns != after.turns);
        let unchanged = before.is_some_and(|b| b.state() == after.state() && b.waiting_for() == after.waiting_for());
        (turn_ended || !unchanged).then(|| Self {
            cursor: 0,
            at: Timestamp::now(),
            launch_id: after.id.to_string(),
            name: after.address().map(|address| address.display),
            runtime: after.request.runtime.clone(),
            kind: after.request.kind,
            state: after.state(),
            previous: before.map(Entry::state),
            turn_ended,
            waiting_for: after.waiting_for().cloned(),
            // The first release reads events too. `with_cursor` puts the newer words back.
            end_reason: after.ending().map(|ending| ending.reason),
            verdict: after.verdict(),
            is_out_of_memory: after.end_reason() == Some(EndReason::Memory),
        })
    }
}
