//! Decodes the events of `codex exec --json`.

use super::ADDRESS;
use super::wire::TaskEvent;
use crate::model::entry::Conversation;
use crate::runtime::{AgentEvent, Decoder, Situation, TaskLine, TurnResult, parse};

/// What it logs when it refuses a tool call. No event tells of that.
const REFUSALS: [&str; 2] = ["approval policy is Never", "rejected by user approval settings"];

#[derive(Default)]
pub(super) struct TaskDecoder;

impl Decoder for TaskDecoder {
    type Input = TaskLine;

    fn decode(&mut self, line: TaskLine, _: Situation, events: &mut Vec<AgentEvent>) {
        match line {
            TaskLine::Event(event) => {
                if let Some(event) = parse("task event", event, events) {
                    take_event(event, events);
                }
            }
            TaskLine::Text(line) if REFUSALS.iter().any(|sign| line.contains(sign)) => {
                let tool = if line.contains("patch") { "file_change" } else { "command_execution" };
                events.push(AgentEvent::ToolDenied(tool.to_owned()));
            }
            TaskLine::Text(_) => {}
        }
    }
}

fn take_event(event: TaskEvent, events: &mut Vec<AgentEvent>) {
    match event {
        TaskEvent::ThreadStarted { thread_id } => events.push(AgentEvent::Conversation(Conversation {
            runtime: ADDRESS.into(),
            id: thread_id,
            is_thread: true,
            ..Conversation::default()
        })),
        TaskEvent::ItemStarted { item } => events.push(AgentEvent::ToolCall { detail: item.detail(), tool: item.kind }),
        TaskEvent::ItemCompleted { item } if item.kind == "agent_message" => {
            events.extend([AgentEvent::ReplyBegan, AgentEvent::Text { part: item.id, text: item.text }]);
        }
        TaskEvent::ItemCompleted { item } if item.is_declined() => events.push(AgentEvent::ToolDenied(item.kind)),
        TaskEvent::Error { message } => events.push(AgentEvent::Notice(format!("[error] {message}"))),
        TaskEvent::TurnCompleted { usage } => {
            events.extend([AgentEvent::UsageTotal(usage.into()), AgentEvent::TaskResult(Some(TurnResult::Completed))]);
        }
        TaskEvent::TurnFailed { error } => events.push(AgentEvent::TaskResult(Some(error.into()))),
        TaskEvent::ItemCompleted { .. } | TaskEvent::Other => {}
    }
}
