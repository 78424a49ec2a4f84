//! Turns the model's replies and the tools' results into events, for sessions and tasks alike.

use std::collections::VecDeque;

use super::wire::{Block, Content, Message, ToolResult, ToolUse};
use crate::model::record::Usage;
use crate::runtime::{AgentEvent, Item};

/// How Claude Code asks the model to go on after its limit on output.
const GO_ON: &str = "Output token limit hit";

/// More replies than the agent and all its subagents can have in progress at once.
const REMEMBERED_REPLIES: usize = 256;

#[derive(Default)]
pub(super) struct Replies {
    /// The id of the newest reply that is no subagent's.
    newest: String,
    /// The next text goes on where the last one stopped.
    is_mid_text: bool,
    /// The next reply is the rest of this one.
    is_cut_short: bool,
    blocks: u64,
    /// The newest replies, and what was counted of each. Each block repeats the usage.
    counted_replies: VecDeque<(String, Usage)>,
    /// The sum over all replies.
    in_replies: Usage,
    /// What has been reported: the larger of that sum and Claude Code's own total.
    counted: Usage,
    /// What the conversation had used before this launch.
    baseline: Usage,
}

impl Replies {
    pub fn after(baseline: Usage) -> Self {
        Self { baseline, ..Self::default() }
    }

    /// Takes some blocks of a reply, and gives its tool calls. `subagent` is the call that started its author.
    pub fn take_reply(&mut self, subagent: Option<&str>, reply: Message, events: &mut Vec<AgentEvent>) -> Vec<ToolUse> {
        self.count(&reply, events);
        if subagent.is_none() {
            if self.newest != reply.id && !self.is_cut_short {
                self.is_mid_text = false;
                events.push(AgentEvent::ReplyBegan);
            }
            self.is_mid_text |= self.newest != reply.id && self.is_cut_short;
            self.is_cut_short = reply.stop_reason == "max_tokens";
            self.newest = reply.id;
        }
        let mut calls = Vec::new();
        for block in reply.content.into_blocks() {
            let item = match block {
                Block::Text { text, citations } if subagent.is_none() => {
                    events.push(self.text(text, citations.is_some()));
                    continue;
                }
                Block::Text { text, .. } => Item::Text(text),
                Block::Thinking { thinking } => Item::Thought(thinking),
                Block::ToolUse(call) => {
                    let item = Item::ToolCall { id: call.id.clone(), tool: call.name.clone(), detail: call.detail() };
                    calls.push(call);
                    item
                }
                Block::ToolResult(_) | Block::Other => continue,
            };
            events.push(AgentEvent::item_of(subagent, item));
        }
        calls
    }

    fn text(&mut self, text: String, cites: bool) -> AgentEvent {
        if std::mem::replace(&mut self.is_mid_text, cites) || cites {
            return AgentEvent::MoreText(text);
        }
        self.blocks += 1;
        AgentEvent::Text { part: self.blocks.to_string(), text }
    }

    /// Takes what goes back to the model, and gives the tools' results in it.
    pub fn take_results(
        &mut self,
        subagent: Option<&str>,
        content: Content,
        events: &mut Vec<AgentEvent>,
    ) -> Vec<ToolResult> {
        if subagent.is_none() {
            self.is_cut_short = content.text().starts_with(GO_ON);
        }
        let as_result = |block| if let Block::ToolResult(result) = block { Some(result) } else { None };
        let results: Vec<ToolResult> = content.into_blocks().into_iter().filter_map(as_result).collect();
        for ToolResult { tool_use_id, content, is_error } in &results {
            let item = Item::ToolResult { id: tool_use_id.clone(), text: content.text(), has_failed: *is_error };
            events.push(AgentEvent::item_of(subagent, item));
        }
        results
    }

    /// A message has come, so no reply goes on.
    pub fn begin_afresh(&mut self) {
        self.is_cut_short = false;
    }

    /// Counts the tokens of a reply, once.
    pub fn count(&mut self, reply: &Message, events: &mut Vec<AgentEvent>) {
        if self.counted_replies.iter().all(|(id, _)| *id != reply.id) {
            self.counted_replies.truncate(REMEMBERED_REPLIES);
            self.counted_replies.push_front((reply.id.clone(), Usage::default()));
        }
        let Some((_, counted)) = self.counted_replies.iter_mut().find(|(id, _)| *id == reply.id) else { return };
        let more = Usage::from(reply.usage).since(*counted);
        *counted += more;
        self.in_replies += more;
        self.add(self.in_replies.since(self.counted), events);
    }

    /// Adds what Claude Code's own `total` has beyond the replies: compactions, side requests and the cost.
    pub fn take_total(&mut self, total: Usage, events: &mut Vec<AgentEvent>) {
        self.add(total.since(self.baseline).since(self.counted), events);
    }

    fn add(&mut self, more: Usage, events: &mut Vec<AgentEvent>) {
        if !more.is_nothing() {
            self.counted += more;
            events.push(AgentEvent::Usage(more));
        }
    }
}
