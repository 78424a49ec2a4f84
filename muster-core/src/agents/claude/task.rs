//! Reads the events of `claude -p --output-format stream-json`.

use serde_json::Value;

use super::ADDRESS;
use super::transcript::{Reply, usage};
use crate::model::choice::Outcome;
use crate::model::entry::{Conversation, Exit};
use crate::model::record::Usage;
use crate::model::turn::Turn;
use crate::runtime::{SessionTracker, TaskReader};

#[derive(Default)]
pub(super) struct Reader {
    turn: Option<Turn>,
}

impl TaskReader for Reader {
    fn tells_version(&self) -> bool {
        true
    }

    fn read(&mut self, event: &Value, tracker: &SessionTracker) -> Option<String> {
        match (event["type"].as_str()?, event["subtype"].as_str()) {
            ("system", Some("init")) => {
                let names = Conversation {
                    runtime: ADDRESS.into(),
                    id: event["session_id"].as_str()?.into(),
                    ..Default::default()
                };
                let version = event["claude_code_version"].as_str().map(str::to_owned);
                tracker.update(|status| (status.conversation, status.version) = (Some(names), version));
                None
            }
            ("system", Some("api_retry")) => Some(format!("[retrying after status {}]", event["error_status"])),
            ("assistant", _) if event["parent_tool_use_id"].is_null() => {
                let reply = Reply::of(&event["message"]);
                let tools = reply.tools.iter().map(|tool| format!("[{}] {}", tool.name, tool.detail));
                Some(
                    [reply.text]
                        .into_iter()
                        .filter(|text| !text.is_empty())
                        .chain(tools)
                        .collect::<Vec<_>>()
                        .join("\n"),
                )
            }
            ("result", _) => {
                let used = Usage { cost_usd: event["total_cost_usd"].as_f64(), ..usage(&event["usage"]) };
                tracker.update(|status| status.usage = Some(used));
                let said = event["result"].as_str().or(event["errors"][0].as_str()).unwrap_or_default();
                let mut turn =
                    if event["is_error"] == true { Turn::failed(said) } else { Turn::new(Outcome::Completed, said) };
                // A denied tool still ends in success, and with the exit code 0.
                let denials = event["permission_denials"].as_array().into_iter().flatten();
                turn.end.denied_tools =
                    denials.filter_map(|denial| Some(denial["tool_name"].as_str()?.to_owned())).collect();
                turn.end.rate_limited = event["api_error_status"] == 429;
                self.turn = Some(turn);
                None
            }
            _ => None,
        }
    }

    fn finish(&mut self, _: &Exit) -> Option<Turn> {
        self.turn.take()
    }
}
