//! Decodes the events of `claude -p --output-format stream-json`.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::ADDRESS;
use super::replies::Replies;
use super::wire::{Message, RateLimitInfo, StreamPiece, TaskEvent, TaskNotice, TaskOutcome, Totals};
use crate::model::entry::{Activity, Conversation};
use crate::runtime::{AgentEvent, Decoder, Item, Situation, TaskLine, TurnResult, parse, rate_limit};

#[derive(Default)]
pub(super) struct TaskDecoder {
    replies: Replies,
    has_begun: bool,
    /// The newest text that is no subagent's.
    last_text: String,
}

impl Decoder for TaskDecoder {
    type Input = TaskLine;

    fn decode(&mut self, line: TaskLine, situation: Situation, events: &mut Vec<AgentEvent>) {
        match line {
            TaskLine::Event(event) => {
                self.has_begun = true;
                if let Some(event) = parse("task event", event, events) {
                    self.take_event(event, situation, events);
                }
            }
            // A row of a subagent's transcript. The stream does not tell how long its replies were.
            TaskLine::Log(row) if row.get("message").is_some() => {
                self.replies.count(&Message::deserialize(&row["message"]).unwrap_or_default(), events);
            }
            // The conversation's totals before the task, and after it.
            TaskLine::Log(row) => match (Totals::deserialize(row).unwrap_or_default().into(), self.has_begun) {
                (before, false) => self.replies = Replies::after(before),
                (after, true) => self.replies.take_total(after, events),
            },
            TaskLine::Text(_) | TaskLine::Closed => {}
        }
    }
}

impl TaskDecoder {
    fn take_event(&mut self, event: TaskEvent, situation: Situation, events: &mut Vec<AgentEvent>) {
        match event {
            // It comes again each time that work in the background wakes the model.
            TaskEvent::System(TaskNotice::Init { session_id, claude_code_version }) => {
                events.extend(claude_code_version.map(AgentEvent::Version));
                let conversation = Conversation { runtime: ADDRESS.into(), id: session_id, ..Conversation::default() };
                events.extend([AgentEvent::Conversation(conversation), AgentEvent::TaskResult(None)]);
            }
            TaskEvent::System(TaskNotice::ApiRetry { error_status, retry_delay_ms }) => {
                let status = error_status.map(|status| format!(" after status {status}")).unwrap_or_default();
                let text = format!("retrying{status}");
                let delay = Duration::try_from_secs_f64(retry_delay_ms / 1000.0).unwrap_or_default();
                let waiting = situation.now.checked_add(delay).ok().and_then(|next| rate_limit(&text, next, situation));
                events.extend([AgentEvent::Item(Item::Error(text)), AgentEvent::Activity(waiting.unwrap_or_default())]);
            }
            TaskEvent::System(TaskNotice::CompactBoundary) => events.push(AgentEvent::Item(Item::Compaction)),
            // The result repeats it.
            TaskEvent::Assistant { error: Some(_), parent_tool_use_id: None, .. } => {}
            TaskEvent::Assistant { message, parent_tool_use_id: subagent, .. } => {
                if subagent.is_none() {
                    self.last_text = message.content.text();
                }
                events.push(AgentEvent::Activity(Activity::Running));
                self.replies.take_reply(subagent.as_deref(), message, events);
            }
            TaskEvent::User { message, parent_tool_use_id: subagent } => {
                self.replies.take_results(subagent.as_deref(), message.content, events);
            }
            TaskEvent::StreamEvent { event: StreamPiece::MessageDelta { usage }, api_message_id: Some(id) } => {
                self.replies.count(&Message { id, usage, ..Message::default() }, events);
            }
            TaskEvent::RateLimitEvent { rate_limit_info: RateLimitInfo { status, resets_at } } => {
                let until = resets_at.filter(|_| status == "rejected").and_then(|at| Timestamp::from_second(at).ok());
                events.extend(
                    until
                        .and_then(|at| rate_limit("its usage limit is reached", at, situation))
                        .map(AgentEvent::Activity),
                );
            }
            TaskEvent::StreamEvent { .. } => {}
            TaskEvent::Result(outcome) => self.take_outcome(outcome, events),
            TaskEvent::System(TaskNotice::Other) | TaskEvent::Other => {}
        }
    }

    fn take_outcome(&mut self, outcome: TaskOutcome, events: &mut Vec<AgentEvent>) {
        self.replies.take_total(outcome.totals.into(), events);
        // A denied tool still ends in success, and with the exit code 0.
        events.extend(outcome.permission_denials.into_iter().map(|denial| AgentEvent::ToolDenied(denial.tool_name)));
        if outcome.is_error {
            let error = outcome.errors.into_iter().next().or(outcome.result).unwrap_or_default();
            let failure = TurnResult::Failed { error, is_rate_limited: outcome.api_error_status == Some(429) };
            return events.extend([AgentEvent::ReplyBegan, AgentEvent::TaskResult(Some(failure))]);
        }
        // The result has only the last piece of a reply, so it counts only where there was no reply.
        events.extend(outcome.result.filter(|_| self.last_text.is_empty()).map(AgentEvent::Answer));
        events.push(AgentEvent::TaskResult(Some(TurnResult::Completed)));
    }
}
