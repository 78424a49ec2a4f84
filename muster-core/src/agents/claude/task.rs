//! Decodes the events of `claude -p --output-format stream-json`.

use super::ADDRESS;
use super::wire::{Block, TaskEvent, TaskNotice, TaskOutcome};
use crate::model::entry::Conversation;
use crate::model::record::Usage;
use crate::runtime::{AgentEvent, Decoder, Situation, TaskLine, TurnResult, parse};

#[derive(Default)]
pub(super) struct TaskDecoder;

impl Decoder for TaskDecoder {
    type Input = TaskLine;

    fn decode(&mut self, line: TaskLine, _: Situation, events: &mut Vec<AgentEvent>) {
        let TaskLine::Event(event) = line else { return };
        match parse("task event", event, events) {
            Some(TaskEvent::System(TaskNotice::Init { session_id, claude_code_version })) => {
                events.extend(claude_code_version.map(AgentEvent::Version));
                let conversation = Conversation { runtime: ADDRESS.into(), id: session_id, ..Conversation::default() };
                events.push(AgentEvent::Conversation(conversation));
            }
            Some(TaskEvent::System(TaskNotice::ApiRetry { error_status })) => {
                events.push(AgentEvent::Notice(match error_status {
                    Some(status) => format!("[retrying after status {status}]"),
                    None => "[retrying]".to_owned(),
                }));
            }
            Some(TaskEvent::Assistant { message, parent_tool_use_id: None }) => {
                events.push(AgentEvent::ReplyBegan);
                events.push(AgentEvent::Text { part: message.id, text: message.content.text() });
                for block in message.content.into_blocks() {
                    if let Block::ToolUse(tool) = block {
                        events.push(AgentEvent::ToolCall { detail: tool.detail(), tool: tool.name });
                    }
                }
            }
            Some(TaskEvent::Result(outcome)) => take_outcome(outcome, events),
            _ => {}
        }
    }
}

fn take_outcome(outcome: TaskOutcome, events: &mut Vec<AgentEvent>) {
    events.push(AgentEvent::UsageTotal(Usage { cost_usd: outcome.total_cost_usd, ..outcome.usage.into() }));
    // A denied tool still ends in success, and with the exit code 0.
    events.extend(outcome.permission_denials.into_iter().map(|denial| AgentEvent::ToolDenied(denial.tool_name)));
    let said = outcome.result.or(outcome.errors.into_iter().next()).unwrap_or_default();
    if outcome.is_error {
        let failure = TurnResult::Failed { error: said, is_rate_limited: outcome.api_error_status == Some(429) };
        events.extend([AgentEvent::ReplyBegan, AgentEvent::TaskResult(Some(failure))]);
    } else {
        events.extend([AgentEvent::Answer(said), AgentEvent::TaskResult(Some(TurnResult::Completed))]);
    }
}
