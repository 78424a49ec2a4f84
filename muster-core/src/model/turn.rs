//! A turn: one message, and all that the agent does until it has answered.

use serde::{Deserialize, Serialize};

use super::choice::Outcome;
use super::record::{CheckResult, TurnEnd};
use super::text::{MESSAGE_LIMIT, head, tail};

/// A turn that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Turn {
    pub end: TurnEnd,
    pub answer: String,
    /// The check that followed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckResult>,
}

impl Turn {
    pub fn new(outcome: Outcome, answer: &str) -> Self {
        let answer_truncated = answer.len() > MESSAGE_LIMIT;
        let end = TurnEnd {
            outcome,
            error: None,
            denied_tools: Vec::new(),
            rate_limited: false,
            answer_truncated,
            merged: false,
            unfinished: Vec::new(),
        };
        Self { end, answer: tail(answer, MESSAGE_LIMIT).to_owned(), check: None }
    }

    pub fn failed(error: &str) -> Self {
        Self::new(Outcome::Failed, "").because(error)
    }

    /// The result for a message that was still in the agent's queue, and was dropped when this turn ended.
    pub fn for_a_message_passed_over(&self) -> Self {
        let mut turn = match &self.end.error {
            Some(error) => Self::failed(error),
            None => Self::new(Outcome::Interrupted, ""),
        };
        turn.end.rate_limited = self.end.rate_limited;
        turn
    }

    pub fn because(mut self, error: &str) -> Self {
        self.end.error = Some(head(error, 2000).to_owned());
        self
    }
}
