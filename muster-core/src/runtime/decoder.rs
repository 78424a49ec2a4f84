//! Decoders turn an agent's own messages into [`AgentEvent`]s. They do no I/O and read no clock, so a recording of
//! their input replays them exactly.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AgentEvent;
use crate::model::entry::Activity;
use crate::model::record::WaitingFor;

pub(crate) trait Decoder {
    /// A message of the agent's, or something that Muster did or saw.
    type Input: Serialize + DeserializeOwned;

    fn decode(&mut self, input: Self::Input, situation: Situation, events: &mut Vec<AgentEvent>);
}

/// What a decoder is told with each input.
#[derive(Clone, Copy)]
pub(crate) struct Situation {
    pub now: Timestamp,
    /// Whether the agent has taken a message of Muster's and not yet answered it.
    pub has_unanswered: bool,
}

impl Situation {
    /// The time since `then`. If the clock was set back, a wait ends early and not late.
    pub fn since(&self, then: Timestamp) -> Duration {
        self.now.duration_since(then).unsigned_abs()
    }
}

/// One line of a task's output, or of its logs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TaskLine {
    /// A JSON object.
    Event(Value),
    Text(String),
    /// A row from its [`TaskLog`].
    Log(Value),
    /// Nothing more will come.
    Closed,
}

/// The files in which a task's agent tells what its output leaves out.
pub(crate) trait TaskLog {
    /// The next row, if there is one now, or `null` for a row to pass over.
    ///
    /// `conversation` is the agent's id for the task's conversation, once that is known.
    fn next_row(&mut self, conversation: Option<&str>, moment: Moment) -> Option<Value>;
}

/// Why a [`TaskLog`] is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    /// A line of output has come. That happens often, so the read must be cheap.
    Output,
    /// Some time has passed.
    Tick,
    /// The agent has gone.
    End,
}

pub(crate) type TaskDecoder = Box<dyn Decoder<Input = TaskLine>>;

/// Reads a message of the agent's as `T`, or reports it as unreadable. A field that is `null` counts as missing.
///
/// Only `kind` is reported, since the message itself may hold a key.
pub(crate) fn parse<T: DeserializeOwned>(kind: &str, mut message: Value, events: &mut Vec<AgentEvent>) -> Option<T> {
    remove_nulls(&mut message);
    let parsed = serde_json::from_value(message).ok();
    if parsed.is_none() {
        events.push(AgentEvent::Unreadable(kind.to_owned()));
    }
    parsed
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// What to report if an agent will try a refused request again at `next`. A short wait is part of its work.
pub(crate) fn rate_limit(why: &str, next: Timestamp, situation: Situation) -> Option<Activity> {
    const LONG_WAIT: SignedDuration = SignedDuration::from_secs(10);
    (next.duration_since(situation.now) >= LONG_WAIT)
        .then(|| Activity::Waiting(WaitingFor::rate_limit(why, Some(next))))
}
