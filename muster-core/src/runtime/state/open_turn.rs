//! What is known of the turn that has not ended yet.

use crate::model::choice::Outcome;
use crate::model::text::{MESSAGE_LIMIT, tail};
use crate::model::turn::Turn;
use crate::runtime::TurnResult;

/// A record names no more denied tools than this.
const DENIAL_LIMIT: usize = 100;

#[derive(Default)]
pub(super) struct OpenTurn {
    /// Something has begun it.
    pub is_open: bool,
    /// The agent has answered, and the turn waits for its background work.
    pub is_held: bool,
    /// How many messages it has taken in.
    pub messages: u32,
    pub stated_answer: Option<String>,
    /// The answer has lost its start.
    pub is_cut: bool,
    pub task_result: Option<TurnResult>,
    /// The id and the text of each part of the newest reply.
    parts: Vec<(String, String)>,
    /// How many bytes of that reply the transcript has.
    written: usize,
    denied_tools: Vec<String>,
}

impl OpenTurn {
    pub fn resume(&mut self) {
        self.is_open = true;
        self.is_held = false;
    }

    pub fn forget_answer(&mut self) {
        self.parts.clear();
        self.written = 0;
        self.is_cut = false;
        self.stated_answer = None;
    }

    pub fn set_part(&mut self, id: String, text: String) {
        match self.parts.iter_mut().rev().find(|(known, _)| *known == id) {
            Some((_, earlier)) => *earlier = text,
            None => self.parts.push((id, text)),
        }
    }

    /// Only the end of an endless reply is kept.
    pub fn append(&mut self, more: &str) {
        let Some((_, text)) = self.parts.last_mut() else { return self.parts.push((String::new(), more.to_owned())) };
        text.push_str(more);
        if text.len() > 2 * MESSAGE_LIMIT {
            let excess = text.len() - tail(text, MESSAGE_LIMIT).len();
            text.drain(..excess);
            self.written = self.written.saturating_sub(excess);
            self.is_cut = true;
        }
    }

    pub fn note_denial(&mut self, tool: String) {
        if self.denied_tools.len() < DENIAL_LIMIT {
            self.denied_tools.push(tool);
        }
    }

    fn reply(&self) -> String {
        let texts = self.parts.iter().map(|(_, text)| text.as_str()).filter(|text| !text.is_empty());
        texts.collect::<Vec<_>>().join("\n")
    }

    /// The part of the reply that the transcript does not have yet.
    pub fn take_unwritten(&mut self) -> Option<String> {
        let reply = self.reply();
        let start = std::mem::replace(&mut self.written, reply.len());
        Some(reply.get(start..)?.trim().to_owned()).filter(|text| !text.is_empty())
    }

    pub fn close(mut self, result: TurnResult) -> Turn {
        let stated = self.stated_answer.take();
        let mut turn = match result {
            TurnResult::Completed => Turn::new(Outcome::Completed, &stated.unwrap_or_else(|| self.reply())),
            TurnResult::Interrupted => Turn::new(Outcome::Interrupted, &stated.unwrap_or_else(|| self.reply())),
            TurnResult::Failed { error, is_rate_limited } => {
                let mut turn = Turn::new(Outcome::Failed, &stated.unwrap_or_default()).because(&error);
                turn.end.rate_limited = is_rate_limited;
                turn
            }
        };
        turn.end.answer_truncated |= self.is_cut && !turn.answer.is_empty();
        turn.end.denied_tools = self.denied_tools;
        turn.end.merged = self.messages > 1;
        turn
    }
}
