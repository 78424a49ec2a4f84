//! Replays the recordings of real agents that `cargo xtask record` writes.

#[cfg(test)]
mod checks;

use std::marker::PhantomData;

use serde_json::Value;

#[cfg(test)]
pub(crate) use self::checks::{input_at, replay_tests};
use super::recording::Line;
use super::state::Effect;
use super::{AgentEvent, Decoder, Situation, State, Status};
use crate::model::transcript::TranscriptEntry;
use crate::model::turn::Turn;

pub(crate) struct Replay<D> {
    lines: Vec<Value>,
    decoder: PhantomData<D>,
}

/// What a replay came to.
#[cfg_attr(not(test), expect(dead_code, reason = "the fuzzer looks at a part of it"))]
pub(crate) struct Replayed<D> {
    pub decoder: D,
    pub status: Status,
    pub events: Vec<AgentEvent>,
    pub turns: Vec<Turn>,
    /// How many messages got a turn as their answer.
    pub answered: usize,
    pub entries: Vec<TranscriptEntry>,
}

impl<D: Decoder + Default> Replay<D> {
    #[cfg(test)]
    pub fn of(recording: &str) -> Self {
        Self::of_lines(recording.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub fn of_lines(lines: Vec<Value>) -> Self {
        Self { lines, decoder: PhantomData }
    }

    /// Skips a line that cannot be read as an input or an event, as happens when a test damages one of Muster's fields.
    pub fn run(&self) -> Replayed<D> {
        let (mut decoder, mut state) = (D::default(), State::new("Agent"));
        let (mut all_events, mut turns, mut answered) = (Vec::new(), Vec::new(), 0);
        for line in &self.lines {
            let mut events = Vec::new();
            match serde::Deserialize::deserialize(line) {
                Ok(Line::Input(now, input)) => {
                    decoder.decode(input, Situation { now, has_unanswered: state.has_unanswered() }, &mut events);
                }
                Ok(Line::Event(event)) => events.push(event),
                Err(_) => continue,
            }
            for effect in events.iter().flat_map(|event| state.apply(event.clone())) {
                if let Effect::TurnEnded(messages, turn) = effect {
                    answered += messages.len();
                    turns.push(turn);
                }
            }
            all_events.extend(events);
        }
        Replayed { decoder, status: state.status(), events: all_events, turns, answered, entries: state.take_entries() }
    }

    /// Replays whatever lines of `bytes` are JSON. An agent has no say in the times, so each gets a valid one.
    pub fn fuzz(bytes: &[u8]) {
        let mut lines: Vec<Value> = bytes.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect();
        for (time, second) in lines.iter_mut().filter_map(|line| line.pointer_mut("/input/0")).zip(1_800_000_000..) {
            *time = serde_json::json!(jiff::Timestamp::from_second(second).expect("it is a time of these years"));
        }
        let replayed = Self::of_lines(lines).run();
        assert_eq!(replayed.status.turns as usize, replayed.turns.len());
    }
}

/// Stretches of recordings that are short enough to be tried quickly. Each has its recording's first lines too.
pub(crate) fn stretches(recordings: [&str; 3]) -> Vec<String> {
    let of = |recording: &str| {
        let lines: Vec<&str> = recording.lines().collect();
        let (start, rest) = lines.split_at(lines.len().min(4));
        rest.chunks(16).map(|stretch| [start, stretch].concat().join("\n")).collect::<Vec<_>>()
    };
    recordings.into_iter().flat_map(of).collect()
}

/// Registers the calling agent's decoders for fuzzing, with the recordings in its folder as samples.
macro_rules! fuzz_target {
    ($name:literal, $($decoder:ty),+) => {
        inventory::submit!($crate::fuzz::Target {
            name: $name,
            samples: || {
                $crate::runtime::replay::stretches([
                    include_str!("recordings/session.jsonl"),
                    include_str!("recordings/task.jsonl"),
                    include_str!("recordings/limited_task.jsonl"),
                ])
            },
            read: |bytes| {
                $($crate::runtime::replay::Replay::<$decoder>::fuzz(bytes);)+
            },
        });
    };
}
pub(crate) use fuzz_target;
