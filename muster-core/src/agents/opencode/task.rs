//! Decodes the events of `opencode run --format json`.

use super::ADDRESS;
use super::wire::TaskEvent;
use crate::model::entry::Conversation;
use crate::runtime::{AgentEvent, Decoder, Situation, TaskLine, TurnResult, parse};

#[derive(Default)]
pub(super) struct TaskDecoder {
    /// The name of the slash command that the task is to run.
    command: Option<String>,
    has_conversation: bool,
    has_failed: bool,
    /// What its log says of an unknown model or command. Its event says only that the error was unexpected.
    logged_cause: Option<String>,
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
            TaskLine::Text(line) => {
                let Some(cause) = self.cause_in(&line) else { return };
                if self.has_failed {
                    events.push(AgentEvent::TaskResult(Some(TurnResult::failed(&cause))));
                }
                self.logged_cause = Some(cause);
            }
        }
    }
}

impl TaskDecoder {
    pub fn new(command: Option<String>) -> Self {
        Self { command, ..Self::default() }
    }

    fn take_event(&mut self, TaskEvent { kind, session, part, error }: TaskEvent, events: &mut Vec<AgentEvent>) {
        if let Some(id) = session.filter(|_| !self.has_conversation) {
            self.has_conversation = true;
            events.push(AgentEvent::Conversation(Conversation {
                runtime: ADDRESS.into(),
                id,
                ..Conversation::default()
            }));
        }
        match kind.as_str() {
            "step_start" => {
                self.has_failed = false;
                events.extend([AgentEvent::ReplyBegan, AgentEvent::TaskResult(None)]);
            }
            "step_finish" => {
                events.push(AgentEvent::Usage(part.usage()));
                if !self.has_failed {
                    events.push(AgentEvent::TaskResult(Some(TurnResult::Completed)));
                }
            }
            "text" => events.push(AgentEvent::Text { part: part.id, text: part.text }),
            "tool_use" => {
                if part.is_denial() {
                    events.push(AgentEvent::ToolDenied(part.tool.clone()));
                }
                events.push(AgentEvent::ToolCall { detail: part.detail(), tool: part.tool });
            }
            "error" => {
                self.has_failed = true;
                let failure = self.logged_cause.as_ref().map_or_else(|| error.into(), TurnResult::failed);
                events.push(AgentEvent::TaskResult(Some(failure)));
            }
            _ => {}
        }
    }

    fn cause_in(&self, log_line: &str) -> Option<String> {
        if let Some((_, rest)) = log_line.split_once("Model not found: ") {
            let name = rest.split(|c: char| c.is_whitespace() || c == '"' || c == '\\').next().unwrap_or_default();
            return Some(super::unknown_model(name.trim_end_matches('.'), std::iter::empty()).to_string());
        }
        // Its log has only the place, where it looks up the command and then the command's agent.
        let is_lookup = log_line.contains("error=\"UnknownError") && log_line.contains("at SessionPrompt.command ");
        let name = self.command.as_ref().filter(|_| is_lookup)?;
        Some(format!("OpenCode has no command `/{name}`, or not the agent that it names"))
    }
}
