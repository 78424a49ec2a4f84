//! Reads the events of `opencode run --format json`. Its server tells of parts in the same form.

use serde_json::Value;

use super::ADDRESS;
use crate::model::choice::Outcome;
use crate::model::entry::{Conversation, Exit};
use crate::model::record::Usage;
use crate::model::turn::Turn;
use crate::runtime::{CommandSpec, SessionTracker, TaskReader};

pub(super) fn usage(step: &Value) -> Usage {
    let count = |pointer| step["tokens"].pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
    Usage {
        input_tokens: count("/input") + count("/cache/write"),
        cached_input_tokens: count("/cache/read"),
        output_tokens: count("/output") + count("/reasoning"),
        cost_usd: step["cost"].as_f64(),
    }
}

/// Whether a part is a tool call that a person or a rule refused.
pub(super) fn is_denial(part: &Value) -> bool {
    let error = part["state"]["error"].as_str().unwrap_or_default();
    error.contains("rejected permission") || error.contains("rule which prevents")
}

pub(super) fn failed_turn(error: &Value) -> Turn {
    let mut turn =
        Turn::failed(error["data"]["message"].as_str().or(error["name"].as_str()).unwrap_or("the turn failed"));
    turn.end.rate_limited = error["data"]["statusCode"] == 429;
    turn
}

#[derive(Default)]
pub(super) struct Reader {
    texts: Vec<String>,
    denied: Vec<String>,
    has_finished: bool,
    failure: Option<Turn>,
    /// What its log says of an unknown model or command. Its event says only that the error was unexpected.
    logged_cause: Option<String>,
    /// The name of the command that the task is to run.
    command: Option<String>,
}

impl Reader {
    pub fn new(command_spec: &CommandSpec) -> Self {
        Self { command: command_spec.command.as_ref().map(|command| command.name.clone()), ..Self::default() }
    }
}

impl TaskReader for Reader {
    fn read(&mut self, event: &Value, tracker: &SessionTracker) -> Option<String> {
        let part = &event["part"];
        let names =
            Conversation { runtime: ADDRESS.into(), id: event["sessionID"].as_str()?.into(), ..Default::default() };
        tracker.update(|status| _ = status.conversation.get_or_insert(names));
        match event["type"].as_str()? {
            "step_start" => (self.texts, self.has_finished, self.failure) = Default::default(),
            "step_finish" => {
                self.has_finished = true;
                tracker.add_usage(usage(part));
            }
            "text" => {
                self.texts.push(part["text"].as_str()?.to_owned());
                return self.texts.last().cloned();
            }
            "tool_use" => {
                let (tool, input) = (part["tool"].as_str()?, &part["state"]["input"]);
                self.denied.extend(is_denial(part).then(|| tool.to_owned()));
                return Some(format!(
                    "[{tool}] {}",
                    input["command"].as_str().or(input["filePath"].as_str()).unwrap_or_default()
                ));
            }
            "error" => self.failure = Some(failed_turn(&event["error"])),
            _ => {}
        }
        None
    }

    fn read_text(&mut self, line: &str) {
        if let Some((_, rest)) = line.split_once("Model not found: ") {
            let name = rest.split(|c: char| c.is_whitespace() || c == '"' || c == '\\').next().unwrap_or_default();
            self.logged_cause = Some(super::unknown_model(name.trim_end_matches('.'), std::iter::empty()).to_string());
        } else if let Some(name) = &self.command
            && line.contains("error=\"UnknownError")
            && line.contains("at SessionPrompt.command ")
        {
            // Its log has only the place, where it looks up the command and then the command's agent.
            self.logged_cause = Some(format!("OpenCode has no command `/{name}`, or not the agent that it names"));
        }
    }

    fn finish(&mut self, _: &Exit) -> Option<Turn> {
        let failure = self.failure.take().map(|turn| self.logged_cause.as_deref().map_or(turn, Turn::failed));
        let mut turn =
            failure.or_else(|| self.has_finished.then(|| Turn::new(Outcome::Completed, &self.texts.join("\n"))))?;
        turn.end.denied_tools = std::mem::take(&mut self.denied);
        Some(turn)
    }
}
