//! Codex makes no item of a command that its sandbox has refused something. Only its rollout has the call and the result.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::runtime::{AgentEvent, Item};

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct RefusedCommand {
    pub thread: String,
    id: String,
    command: String,
    output: String,
}

/// The command of each call that has had neither an item nor a result yet, by the call's id.
#[derive(Default)]
pub(super) struct OpenCommands(HashMap<String, String>);

impl OpenCommands {
    /// Takes the next row of the rollout of `thread`.
    pub fn take(&mut self, thread: &str, row: &Value) -> Option<RefusedCommand> {
        let payload = &row["payload"];
        match payload["type"].as_str()? {
            "function_call" if payload["name"] == "exec_command" => {
                let arguments: Value = payload["arguments"].as_str()?.parse().ok()?;
                self.0.insert(payload["call_id"].as_str()?.to_owned(), arguments["cmd"].as_str()?.to_owned());
                None
            }
            "item_completed" => self.0.remove(payload["item"]["id"].as_str()?).and(None),
            "function_call_output" => {
                let (id, command) = self.0.remove_entry(payload["call_id"].as_str()?)?;
                let (header, output) = payload["output"].as_str()?.split_once("\nOutput:\n")?;
                let has_failed = header.contains("exited with code") && !header.contains("exited with code 0");
                has_failed.then(|| RefusedCommand { thread: thread.to_owned(), id, command, output: output.to_owned() })
            }
            _ => None,
        }
    }
}

impl RefusedCommand {
    /// `subagent` is the call that started its thread, unless that is the agent's own.
    pub fn events(self, subagent: Option<&str>) -> [AgentEvent; 2] {
        let call = Item::ToolCall { id: self.id.clone(), tool: "exec_command".to_owned(), detail: self.command };
        let result = Item::ToolResult { id: self.id, text: self.output, has_failed: true };
        [call, result].map(|item| AgentEvent::item_of(subagent, item))
    }
}
