//! Makes the transcript's entries.

use std::collections::HashMap;

use crate::model::record::{Usage, WaitingFor};
use crate::model::text::head;
use crate::model::transcript::{TranscriptEntry, kind};
use crate::model::turn::Turn;
use crate::runtime::Item;

/// The most bytes in the name of a tool or the id of a call.
const NAME_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct Entries {
    new: Vec<TranscriptEntry>,
    /// The depth of each call that a subagent has made in this turn, since it may start another.
    depths: HashMap<String, u8>,
    /// What the entries so far account for.
    usage: Usage,
}

pub(super) fn waiting(what: &WaitingFor) -> TranscriptEntry {
    if what.request.is_some() {
        return TranscriptEntry { tool: what.tool.clone(), ..TranscriptEntry::new(kind::PERMISSION, &what.detail) };
    }
    let until = what.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    TranscriptEntry::new(kind::WAITING, &format!("{}{until}: {}", what.kind, what.detail))
}

impl Entries {
    pub fn take(&mut self) -> Vec<TranscriptEntry> {
        std::mem::take(&mut self.new)
    }

    pub fn add(&mut self, entry: TranscriptEntry) {
        self.new.push(entry);
    }

    /// `parent` is the call that started the subagent whose work it is.
    pub fn add_item(&mut self, parent: Option<String>, item: Item) {
        let name = |name: &str| Some(head(name, NAME_BYTES).to_owned());
        let entry = match item {
            Item::Thought(text) | Item::Text(text) if text.trim().is_empty() => return,
            Item::Message(text) => TranscriptEntry::new(kind::MESSAGE, &text),
            Item::Thought(text) => TranscriptEntry::new(kind::THOUGHT, &text),
            Item::Text(text) => TranscriptEntry::new(kind::TEXT, &text),
            Item::ToolCall { id, tool, detail } => {
                TranscriptEntry { call: name(&id), tool: name(&tool), ..TranscriptEntry::new(kind::TOOL_CALL, &detail) }
            }
            Item::ToolResult { id, text, has_failed } => TranscriptEntry {
                call: name(&id),
                failed: has_failed,
                ..TranscriptEntry::new(kind::TOOL_RESULT, &text)
            },
            Item::Approved(tool) => TranscriptEntry { tool, ..TranscriptEntry::new(kind::APPROVED, "") },
            Item::Compaction => TranscriptEntry::new(kind::COMPACTION, ""),
            Item::Error(text) => TranscriptEntry::new(kind::ERROR, &text),
        };
        let parent = parent.and_then(|parent| name(&parent));
        let depth = parent.as_ref().map_or(0, |parent| self.depths.get(parent).unwrap_or(&0).saturating_add(1));
        if let Some(call) = entry.call.clone().filter(|_| depth > 0) {
            self.depths.insert(call, depth);
        }
        self.add(TranscriptEntry { parent, depth, ..entry });
    }

    /// `total` is the launch's usage so far.
    pub fn add_end(&mut self, turn: &Turn, total: Option<Usage>) {
        self.depths.clear();
        let entry = match &turn.end.error {
            Some(error) => {
                self.add_item(None, Item::Text(turn.answer.clone()));
                TranscriptEntry::new(kind::ERROR, error)
            }
            None => TranscriptEntry::new(kind::ANSWER, &turn.answer),
        };
        let usage = self.account_for(total);
        self.add(TranscriptEntry { turn: Some(turn.end.clone()), usage, ..entry });
    }

    /// Some agents give their exact count only as they exit.
    pub fn add_late_usage(&mut self, total: Option<Usage>) {
        if let Some(usage) = self.account_for(total) {
            self.add(TranscriptEntry { usage: Some(usage), ..TranscriptEntry::new(kind::USAGE, "") });
        }
    }

    fn account_for(&mut self, total: Option<Usage>) -> Option<Usage> {
        let total = total?;
        Some(total.since(std::mem::replace(&mut self.usage, total))).filter(|more| !more.is_nothing())
    }
}
