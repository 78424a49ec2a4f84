//! Qwen Code puts its usage and its notices into chunks of text, and takes turns of its own for work in the background.

use serde::Deserialize;
use serde_json::Value;

use crate::acp::{Dialect, Sign};
use crate::runtime::{TurnResult, Work};

const COMPACTION_NOTICE: &str = "IMPORTANT: This conversation approached the input token limit";

#[derive(Default)]
pub(super) struct Qwen {
    /// By the id of the call that began each.
    running: Vec<Work>,
    /// The calls whose end the model is being told of, in a turn of Qwen Code's own.
    told: Vec<String>,
    /// The command of each call that asks for the background and has no result yet.
    asked: Vec<(String, String)>,
}

impl Dialect for Qwen {
    fn read(&mut self, message: &Value) -> Vec<Sign> {
        let params = &message["params"];
        match message["method"].as_str() {
            Some("session/update") => self.read_update(&params["update"]),
            Some("_qwencode/start_turn") => {
                self.told.extend(self.call_of(params));
                vec![Sign::OwnTurnBegan]
            }
            Some("_qwencode/end_turn") => {
                let told = std::mem::take(&mut self.told);
                self.running.retain(|work| !told.contains(&work.id));
                let result = match params["reason"].as_str() {
                    Some("end_turn") => TurnResult::Completed,
                    Some("cancelled") => TurnResult::Interrupted,
                    reason => {
                        TurnResult::failed(format!("Qwen Code ended its turn for `{}`", reason.unwrap_or_default()))
                    }
                };
                vec![Sign::OwnTurnEnded(result), self.background()]
            }
            _ => Vec::new(),
        }
    }
}

impl Qwen {
    fn background(&self) -> Sign {
        Sign::Background(self.running.clone())
    }

    /// The call that began some work in the background. The notice of a command's end names none, so the newest
    /// command is assumed: an older one that still runs is likely a server.
    fn call_of(&self, task: &Value) -> Option<String> {
        let newest_command = || self.running.iter().rfind(|work| work.may_not_end && !self.told.contains(&work.id));
        task["toolUseId"].as_str().map(str::to_owned).or_else(|| Some(newest_command()?.id.clone()))
    }

    fn read_update(&mut self, update: &Value) -> Vec<Sign> {
        if let Some(call) = update["toolCallId"].as_str() {
            return self.read_call(call, update);
        }
        let meta = &update["_meta"];
        let mut signs: Vec<Sign> = Deserialize::deserialize(&meta["usage"]).into_iter().map(Sign::Usage).collect();
        match meta["source"].as_str() {
            Some("background_notification") if meta["backgroundTurn"].is_null() => {
                // The model hears of it within the running turn.
                let call = self.call_of(&meta["backgroundTask"]);
                self.running.retain(|work| Some(&work.id) != call.as_ref());
                signs.extend([Sign::Skip, self.background()]);
            }
            Some("background_notification") => {
                self.told.extend(meta["backgroundTask"]["toolUseId"].as_str().map(str::to_owned));
                signs.push(Sign::Skip);
            }
            Some("background_task_completed") => signs.push(Sign::Skip),
            _ if update["content"]["text"].as_str().is_some_and(|text| text.starts_with(COMPACTION_NOTICE)) => {
                signs.extend([Sign::Skip, Sign::Compaction]);
            }
            _ => {}
        }
        signs
    }

    fn read_call(&mut self, call: &str, update: &Value) -> Vec<Sign> {
        let input = &update["rawInput"];
        if let Some(command) = input["command"].as_str().filter(|_| input["is_background"] == true) {
            self.asked.push((call.to_owned(), command.to_owned()));
        }
        let has_completed = update["status"] == "completed";
        if !has_completed && update["status"] != "failed" {
            return Vec::new();
        }
        let command = self.asked.extract_if(.., |(id, _)| id == call).last();
        let said = update["content"][0]["content"]["text"].as_str().unwrap_or_default();
        self.running.push(match command {
            Some((_, command)) if has_completed => Work::command(call, &command),
            _ if said.starts_with("Background agent launched") => Work::call(call, "a subagent"),
            _ => return Vec::new(),
        });
        vec![self.background()]
    }
}
