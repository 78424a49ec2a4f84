//! Turns the parts of messages into items for the transcript, each once. A part is told again whenever it changes.

use std::collections::{HashMap, HashSet};

use super::wire::{Message, Part};
use crate::runtime::{AgentEvent, Item};

#[derive(Default)]
pub(super) struct Parts {
    /// The ids of the parts, and of the calls, that have been taken in this turn.
    taken: HashSet<String>,
    /// The call that started each subagent, by its session.
    subagents: HashMap<String, String>,
    /// The subagents' messages that are no ordinary replies.
    prompts: HashSet<String>,
    summaries: HashSet<String>,
}

impl Parts {
    pub fn end_turn(&mut self) {
        *self = Self { subagents: std::mem::take(&mut self.subagents), ..Self::default() };
    }

    pub fn add_subagent(&mut self, session: &str) {
        self.subagents.entry(session.to_owned()).or_insert_with(|| session.to_owned());
    }

    /// The call that started `session`, if that is a subagent's.
    pub fn starting_call(&self, session: &str) -> Option<&str> {
        self.subagents.get(session).map(String::as_str)
    }

    pub fn take_subagent_message(&mut self, message: Message) {
        if message.role == "user" {
            self.prompts.insert(message.id);
        } else if message.summary == true {
            self.summaries.insert(message.id);
        }
    }

    /// Takes any part but the text of the agent's own replies and of its user's messages.
    pub fn take(&mut self, part: Part, events: &mut Vec<AgentEvent>) {
        if let Some(session) = part.subagent() {
            self.subagents.insert(session.to_owned(), part.call.clone());
        }
        let call = self.subagents.get(&part.session).cloned();
        let is_prompt = self.prompts.contains(&part.message);
        if part.kind == "tool" && part.state.status != "pending" && self.taken.insert(format!("call {}", part.id)) {
            events.push(AgentEvent::item_of(call.as_deref(), part.as_call()));
        }
        let is_whole = match part.kind.as_str() {
            "tool" => ["completed", "error"].contains(&part.state.status.as_str()),
            "text" | "reasoning" => {
                (is_prompt || part.has_ended()) && !part.synthetic && !self.summaries.contains(&part.message)
            }
            _ => true,
        };
        if !is_whole || !self.taken.insert(part.id.clone()) {
            return;
        }
        let item = match part.kind.as_str() {
            "step-finish" => return events.push(AgentEvent::Usage(part.usage())),
            "compaction" => Item::Compaction,
            "reasoning" => Item::Thought(part.text),
            "text" if is_prompt => Item::Message(part.text),
            "text" => Item::Text(part.text),
            "tool" => {
                events.extend(part.is_denial().then(|| AgentEvent::ToolDenied(part.tool.clone())));
                part.into_result()
            }
            _ => return,
        };
        events.push(AgentEvent::item_of(call.as_deref(), item));
    }
}
