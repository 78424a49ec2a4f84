//! What must hold of a recording: whole, and damaged in every small way.

use proptest::prelude::*;
use serde_json::Value;

use super::{Replay, Replayed};
use crate::model::choice::Outcome;
use crate::model::entry::Activity;
use crate::model::transcript::TranscriptEntry;
use crate::runtime::recording::Line;
use crate::runtime::{AgentEvent, Decoder};

/// The tokens that the scripted model reports for each reply.
const OUTPUT_TOKENS_PER_REPLY: u64 = 10;

/// How many times a recording is replayed with one sort of damage.
const STRIDE: usize = 16;

impl<D: Decoder + Default> Replay<D> {
    /// Checks the recording `session`, whose steps `xtask/src/record.rs` lists.
    pub fn assert_is_the_scripted_session(&self) {
        use Outcome::{Completed, Failed, Interrupted};
        let replayed = self.run_whole();
        let turns = &replayed.turns;
        let outcomes: Vec<Outcome> = turns.iter().map(|turn| turn.end.outcome).collect();
        assert_eq!(outcomes[..3], [Completed; 3], "{turns:?}");
        assert_eq!(outcomes[4..], [Interrupted, Failed, Completed], "{turns:?}");
        assert_eq!([&turns[0].answer, &turns[6].answer], ["one", "last"]);
        assert!(turns[1].answer.contains("two"), "{turns:?}");
        let denials: Vec<usize> = turns.iter().map(|turn| turn.end.denied_tools.len()).collect();
        assert_eq!(denials, [0, 0, 0, 1, 0, 0, 0]);
        assert!(turns[5].end.error.as_ref().unwrap().contains("scripted failure 400"), "{turns:?}");
        assert_eq!(replayed.answered, 7);
        let count = |kind| replayed.entries.iter().filter(|entry| entry.kind == kind).count();
        assert_eq!(["message", "answer", "tool-call", "denied"].map(count), [7, 6, 3, 1], "{:#?}", replayed.entries);
        assert_eq!(replayed.status.activity, Activity::Idle);
        assert!(replayed.status.usage.unwrap().output_tokens >= 7 * OUTPUT_TOKENS_PER_REPLY);
        for command in ["touch approved", "touch denied"] {
            let asks = |event: &AgentEvent| match event {
                AgentEvent::Activity(Activity::Waiting(what)) => {
                    what.request.is_some() && what.detail.contains(command)
                }
                _ => false,
            };
            assert!(replayed.events.iter().any(asks), "it never asked for `{command}`");
        }
    }

    /// Checks the recording `task`.
    pub fn assert_is_the_scripted_task(&self) {
        let replayed = self.run_whole();
        let [turn] = &replayed.turns[..] else { panic!("{:?}", replayed.turns) };
        assert_eq!((turn.end.outcome, turn.answer.as_str()), (Outcome::Completed, "finished"));
        assert_eq!(replayed.status.usage.unwrap().output_tokens, 2 * OUTPUT_TOKENS_PER_REPLY);
        let shown: Vec<String> = replayed.entries.iter().filter_map(TranscriptEntry::output_line).collect();
        assert!(shown[0].starts_with('[') && shown[0].contains("echo two"), "{shown:?}");
        assert_eq!(shown[1..], ["finished"]);
    }

    /// Checks the recording `limited_task`.
    pub fn assert_is_the_rate_limited_task(&self) {
        let replayed = self.run_whole();
        let [turn] = &replayed.turns[..] else { panic!("{:?}", replayed.turns) };
        assert_eq!((turn.end.outcome, turn.end.rate_limited, turn.answer.as_str()), (Outcome::Failed, true, ""));
    }

    fn run_whole(&self) -> Replayed<D> {
        for line in &self.lines {
            serde_json::from_value::<Line<D::Input, AgentEvent>>(line.clone()).unwrap();
        }
        let replayed = self.run();
        let unreadable = replayed.events.iter().find(|event| matches!(event, AgentEvent::Unreadable(_)));
        assert_eq!(unreadable, None);
        assert!(!replayed.status.conversation.as_ref().unwrap().id.is_empty());
        replayed
    }

    /// Cut in two, its start gives the turns that were over by then, and no others.
    pub fn assert_survives_cuts(&self) {
        let whole = self.run();
        for length in (0..self.lines.len()).step_by(self.lines.len() / STRIDE + 1) {
            let (start, rest) = self.lines.split_at(length);
            assert!(whole.turns.starts_with(&Self::of_lines(start.to_vec()).run().turns), "cut after {length} lines");
            Self::of_lines(rest.to_vec()).run().assert_invents_no_answer(&whole, &format!("without {length} lines"));
        }
    }

    /// With neighbours swapped, and with whole stretches shuffled.
    pub fn assert_survives_reordering(&self) {
        let whole = self.run();
        for first in 1..=STRIDE {
            let mut lines = self.lines.clone();
            (first..lines.len()).step_by(STRIDE).for_each(|at| lines.swap(at - 1, at));
            Self::of_lines(lines).run().assert_invents_nothing(&whole, &format!("lines from {first} on moved up"));
        }
        let config = ProptestConfig { cases: STRIDE as u32, ..crate::seeded() };
        proptest!(config, |(lines in Just(self.lines.clone()).prop_shuffle().no_shrink())| {
            Self::of_lines(lines).run().assert_invents_nothing(&whole, "shuffled");
        });
    }

    /// With each field in turn `null` in every message, which counts as missing, or of another type.
    pub fn assert_survives_missing_fields(&self) {
        let whole = self.run();
        let mut names = std::collections::BTreeSet::new();
        let mut lines = self.lines.clone();
        each_object(&mut lines, &mut |fields| names.extend(fields.keys().cloned()));
        for name in &names {
            for replacement in [Value::Null, serde_json::json!([[]])] {
                let mut lines = self.lines.clone();
                each_object(&mut lines, &mut |fields| {
                    if let Some(field) = fields.get_mut(name) {
                        field.clone_from(&replacement);
                    }
                });
                Self::of_lines(lines).run().assert_invents_nothing(&whole, &format!("`{name}` is {replacement}"));
            }
        }
    }
}

impl<D> Replayed<D> {
    /// Damage may lose a turn. It never makes up an answer or tokens, or answers a message twice.
    fn assert_invents_nothing(&self, whole: &Self, damage: &str) {
        self.assert_invents_no_answer(whole, damage);
        let output_tokens = |replayed: &Self| replayed.status.usage.unwrap_or_default().output_tokens;
        assert!(output_tokens(self) <= output_tokens(whole), "{damage}");
    }

    fn assert_invents_no_answer(&self, whole: &Self, damage: &str) {
        let is_said = |line: &str| {
            whole.events.iter().any(|event| match event {
                AgentEvent::Text { text, .. } | AgentEvent::MoreText(text) | AgentEvent::Answer(text) => {
                    !text.is_empty() && (text.contains(line) || line.contains(text.as_str()))
                }
                _ => false,
            })
        };
        for turn in self.turns.iter().filter(|turn| turn.end.outcome == Outcome::Completed) {
            let is_failure_text = turn.answer.contains("scripted failure");
            assert!(is_failure_text || turn.answer.lines().all(is_said), "{damage}: {turn:?}");
        }
        assert!(self.answered <= whole.answered, "{damage}");
        assert_eq!(self.status.turns as usize, self.turns.len(), "{damage}");
    }
}

fn each_object(values: &mut [Value], visit: &mut impl FnMut(&mut serde_json::Map<String, Value>)) {
    for value in values {
        match value {
            Value::Array(items) => each_object(items, visit),
            Value::Object(fields) => {
                visit(fields);
                for field in fields.values_mut() {
                    each_object(std::slice::from_mut(field), visit);
                }
            }
            _ => {}
        }
    }
}

/// The tests of the three recordings in the calling agent's folder `recordings`.
macro_rules! replay_tests {
    ($session:ty, $task:ty) => {
        $crate::runtime::replay::replay_tests!(session, $session, assert_is_the_scripted_session);
        $crate::runtime::replay::replay_tests!(task, $task, assert_is_the_scripted_task);
        $crate::runtime::replay::replay_tests!(limited_task, $task, assert_is_the_rate_limited_task);
    };
    ($name:ident, $decoder:ty, $check:ident) => {
        mod $name {
            use super::*;

            fn replay() -> $crate::runtime::replay::Replay<$decoder> {
                $crate::runtime::replay::Replay::of(include_str!(concat!("recordings/", stringify!($name), ".jsonl")))
            }

            #[test]
            fn whole() {
                replay().$check();
            }

            #[test]
            fn cut() {
                replay().assert_survives_cuts();
            }

            #[test]
            fn reordered() {
                replay().assert_survives_reordering();
            }

            #[test]
            fn with_fields_missing() {
                replay().assert_survives_missing_fields();
            }
        }
    };
}
pub(crate) use replay_tests;

/// A line of a recording that a test writes itself, `millis` after the start.
pub(crate) fn input_at(millis: i64, input: Value) -> Value {
    serde_json::json!({"input": [jiff::Timestamp::from_millisecond(millis).unwrap(), input]})
}
