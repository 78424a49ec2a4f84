//! One line of a launch's transcript. Its JSON is a public format.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::record::{TurnEnd, Usage};
use super::text::{MESSAGE_LIMIT, head};

/// The most bytes that are kept of anything but what a person or the agent said.
const DETAIL_LIMIT: usize = 64 << 10;

/// The words for [`TranscriptEntry::kind`].
pub(crate) mod kind {
    pub const MESSAGE: &str = "message";
    pub const THOUGHT: &str = "thought";
    pub const TEXT: &str = "text";
    pub const TOOL_CALL: &str = "tool-call";
    pub const TOOL_RESULT: &str = "tool-result";
    pub const PERMISSION: &str = "permission";
    pub const APPROVED: &str = "approved";
    pub const DENIED: &str = "denied";
    pub const WAITING: &str = "waiting";
    pub const COMPACTION: &str = "compaction";
    pub const ERROR: &str = "error";
    pub const ANSWER: &str = "answer";
    pub const USAGE: &str = "usage";
    pub const CHECK: &str = "check";
}

/// One thing that happened in a conversation.
///
/// It displays as text for a person, without its time. That text is the agent's, and may hold control characters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TranscriptEntry {
    /// When Muster saw it.
    pub at: Timestamp,
    /// `message`, `thought`, `text`, `tool-call`, `tool-result`, `permission`, `approved`, `denied`, `waiting`,
    /// `compaction`, `error`, `answer`, `usage` or `check`. A later release may add words.
    pub kind: String,
    /// What was said, asked or returned.
    #[serde(default)]
    pub text: String,
    /// How many bytes were cut off the end of `text`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut_bytes: u64,
    /// The tool, by the agent's name for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// The same for a tool call and its result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<String>,
    /// The tool call failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// For a subagent's work, the call that started the subagent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    /// 1 for a subagent's work, 2 for that of a subagent's subagent, and so on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depth: u8,
    /// How the turn ended, on the `answer` or the `error` that ends one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: Option<TurnEnd>,
    /// What was used since the last entry that has this field.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
}

impl TranscriptEntry {
    pub(crate) fn new(kind: &str, text: &str) -> Self {
        let is_said = [kind::MESSAGE, kind::TEXT, kind::ANSWER].contains(&kind);
        let kept = head(text, if is_said { MESSAGE_LIMIT } else { DETAIL_LIMIT });
        let cut_bytes = (text.len() - kept.len()) as u64;
        Self { kind: kind.to_owned(), text: kept.to_owned(), cut_bytes, ..Self::default() }
    }

    /// What a task's output shows of it.
    pub(crate) fn output_line(&self) -> Option<String> {
        let text = self.text.trim_end();
        match self.kind.as_str() {
            _ if self.depth > 0 => None,
            kind::TEXT | kind::ANSWER if !text.is_empty() => Some(text.to_owned()),
            kind::TOOL_CALL => Some(format!("[{}] {text}", self.tool.as_deref().unwrap_or_default())),
            // Its later lines may quote the output itself.
            kind::ERROR => Some(format!("[error] {}", text.lines().next().unwrap_or_default())),
            _ => None,
        }
    }

    /// The remarks that follow its text.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        notes.extend(self.failed.then(|| "failed".to_owned()));
        notes.extend((self.cut_bytes > 0).then(|| format!("{} more bytes were cut", self.cut_bytes)));
        if let Some(turn) = &self.turn {
            notes.push(turn.outcome.to_string());
            notes.extend(turn.answer_truncated.then(|| "its start was cut".to_owned()));
            notes.extend(turn.merged.then(|| "answers several messages".to_owned()));
            notes.extend(turn.unfinished.iter().map(|work| format!("unfinished: {work}")));
        }
        notes.extend(self.usage.map(|usage| usage.to_string()));
        notes
    }
}

impl fmt::Display for TranscriptEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let margin = "│ ".repeat(self.depth.into());
        let text = match (&self.tool, self.text.trim_end()) {
            (Some(tool), "") => tool.clone(),
            (Some(tool), text) => format!("{tool}: {text}"),
            (None, text) => text.to_owned(),
        };
        let notes = Some(self.notes()).filter(|notes| !notes.is_empty()).map(|notes| format!("[{}]", notes.join("; ")));
        let mut lines = text.lines().chain(notes.iter().flat_map(|notes| notes.lines()));
        write!(f, "{margin}{:12}{}", self.kind, lines.next().unwrap_or_default())?;
        lines.try_for_each(|line| write!(f, "\n{margin}{:12}{line}", ""))
    }
}
