//! Reads the events of `codex exec --json`.

use serde_json::Value;

use super::ADDRESS;
use super::observer::{failed_turn, usage};
use crate::model::choice::Outcome;
use crate::model::entry::{Conversation, Exit};
use crate::model::turn::Turn;
use crate::runtime::{SessionTracker, TaskReader};

/// What it logs when it refuses a tool call. No event tells of that.
const REFUSALS: [&str; 2] = ["approval policy is Never", "rejected by user approval settings"];

#[derive(Default)]
pub(super) struct Reader {
    answer: String,
    denied: Vec<String>,
    turn: Option<Turn>,
}

impl TaskReader for Reader {
    fn read(&mut self, event: &Value, tracker: &SessionTracker) -> Option<String> {
        let item = &event["item"];
        match (event["type"].as_str()?, item["type"].as_str()) {
            ("thread.started", _) => {
                let names = Conversation {
                    runtime: ADDRESS.into(),
                    id: event["thread_id"].as_str()?.into(),
                    is_thread: true,
                    ..Default::default()
                };
                tracker.update(|status| status.conversation = Some(names));
            }
            ("item.completed", Some("agent_message")) => {
                self.answer = item["text"].as_str()?.to_owned();
                return Some(self.answer.clone());
            }
            ("item.completed", Some(tool)) if item["status"] == "declined" => self.denied.push(tool.to_owned()),
            ("item.started", Some(tool)) => {
                return Some(format!(
                    "[{tool}] {}",
                    item["command"].as_str().or(item["tool"].as_str()).unwrap_or_default()
                ));
            }
            ("error", _) => return event["message"].as_str().map(|message| format!("[error] {message}")),
            ("turn.completed", _) => {
                let used = &event["usage"];
                tracker.update(|status| {
                    status.usage =
                        Some(usage(&used["input_tokens"], &used["cached_input_tokens"], &used["output_tokens"]))
                });
                self.turn = Some(Turn::new(Outcome::Completed, &self.answer));
            }
            ("turn.failed", _) => self.turn = Some(failed_turn(&event["error"])),
            _ => {}
        }
        None
    }

    fn read_text(&mut self, line: &str) {
        if REFUSALS.iter().any(|sign| line.contains(sign)) {
            self.denied.push(if line.contains("patch") { "file_change" } else { "command_execution" }.to_owned());
        }
    }

    fn finish(&mut self, _: &Exit) -> Option<Turn> {
        let mut turn = self.turn.take()?;
        turn.end.denied_tools = std::mem::take(&mut self.denied);
        Some(turn)
    }
}
