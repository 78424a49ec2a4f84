//! Decodes the events of `codex exec --json`, and the rows of its rollouts, which have what the events leave out.

use serde::Deserialize;
use serde_json::Value;

use super::ADDRESS;
use super::items::{Items, Progress};
use super::refused::RefusedCommand;
use super::wire::{RolloutEvent, RolloutRow, TaskEvent, tells_of_rate_limit};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::{Usage, WaitingFor};
use crate::runtime::{AgentEvent, Decoder, Item, Situation, TaskLine, TurnResult, parse};

/// What it logs when it refuses a tool call. No event tells of that.
const REFUSALS: [&str; 2] = ["approval policy is Never", "rejected by user approval settings"];

#[derive(Default)]
pub(super) struct TaskDecoder {
    thread: String,
    items: Items,
    counted_from: Option<Source>,
    /// The thread's total, which lacks subagents and includes earlier launches.
    stated_usage: Option<Usage>,
}

#[derive(PartialEq)]
enum Source {
    Rollouts,
    Output,
}

/// A row of a rollout, as [`Rollouts`](super::rollouts::Rollouts) gives it.
#[derive(Deserialize)]
#[serde(untagged)]
enum LogRow {
    Refused { refused: RefusedCommand },
    Plain { thread: String, row: Value },
}

impl Decoder for TaskDecoder {
    type Input = TaskLine;

    fn decode(&mut self, line: TaskLine, _: Situation, events: &mut Vec<AgentEvent>) {
        match line {
            TaskLine::Event(event) => {
                if let Some(event) = parse("task event", event, events) {
                    self.take_event(event, events);
                }
            }
            TaskLine::Log(row) => match parse("rollout row", row, events) {
                Some(LogRow::Plain { thread, row }) => {
                    if let Some(row) = parse("rollout row", row, events) {
                        self.take_row(&thread, row, events);
                    }
                }
                Some(LogRow::Refused { refused }) => {
                    let subagent = self.items.starting_call(&refused.thread);
                    events.extend(refused.events(subagent.as_deref()));
                }
                None => {}
            },
            TaskLine::Text(line) if REFUSALS.iter().any(|sign| line.contains(sign)) => {
                let tool = if line.contains("patch") { "file_change" } else { "command_execution" };
                events.push(AgentEvent::ToolDenied(tool.to_owned()));
            }
            TaskLine::Text(_) => {}
            TaskLine::Closed => {
                if let Some(usage) = self.stated_usage.take().filter(|_| self.counted_from.is_none()) {
                    self.counted_from = Some(Source::Output);
                    events.push(AgentEvent::Usage(usage));
                }
                // `exec` does not wait for a subagent that the model did not wait for.
                events.push(AgentEvent::Background(self.items.subagents_at_work()));
            }
        }
    }
}

impl TaskDecoder {
    fn take_event(&mut self, event: TaskEvent, events: &mut Vec<AgentEvent>) {
        let mut activity = Activity::Running;
        match event {
            TaskEvent::ThreadStarted { thread_id } => {
                self.thread.clone_from(&thread_id);
                let names =
                    Conversation { runtime: ADDRESS.into(), id: thread_id, is_thread: true, ..Conversation::default() };
                events.push(AgentEvent::Conversation(names));
            }
            TaskEvent::ItemStarted { item } => self.items.start(None, &item, events),
            TaskEvent::ItemCompleted { item } => self.items.complete(None, item, events),
            // Any other error ends the turn, which then has it.
            TaskEvent::Error { message } if message.starts_with("Reconnecting") => {
                if tells_of_rate_limit(&message) {
                    activity = Activity::Waiting(WaitingFor::rate_limit(&message, None));
                }
                events.push(AgentEvent::Item(Item::Error(message)));
            }
            TaskEvent::TurnCompleted { usage } => {
                self.stated_usage = Some(usage.into());
                events.push(AgentEvent::TaskResult(Some(TurnResult::Completed)));
            }
            TaskEvent::TurnFailed { error } => events.push(AgentEvent::TaskResult(Some(error.into()))),
            TaskEvent::Error { .. } | TaskEvent::Other => {}
        }
        events.push(AgentEvent::Activity(activity));
    }

    fn take_row(&mut self, thread: &str, row: RolloutRow, events: &mut Vec<AgentEvent>) {
        let is_own = thread == self.thread;
        match row {
            RolloutRow::TokenUsageRecord { usage } => {
                if *self.counted_from.get_or_insert(Source::Rollouts) == Source::Rollouts {
                    events.push(AgentEvent::Usage(usage.into()));
                }
            }
            RolloutRow::EventMsg(RolloutEvent::ItemCompleted { item }) if !is_own => {
                let call = self.items.starting_call(thread).unwrap_or_else(|| thread.to_owned());
                self.items.complete(Some(&call), *item, events);
            }
            RolloutRow::EventMsg(RolloutEvent::ItemCompleted { item }) if item.sort() == "contextcompaction" => {
                events.push(AgentEvent::Item(Item::Compaction));
            }
            RolloutRow::EventMsg(RolloutEvent::TaskStarted) if !is_own => {
                self.items.set_progress(thread, Progress::Working)
            }
            RolloutRow::EventMsg(RolloutEvent::TaskComplete) if !is_own => {
                self.items.set_progress(thread, Progress::Done)
            }
            RolloutRow::EventMsg(_) => {}
        }
    }
}
