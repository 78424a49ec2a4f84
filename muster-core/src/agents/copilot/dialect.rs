//! Copilot CLI reports running totals, and tells of a failure of its model as if the model had said it.

use serde_json::Value;

use crate::acp::{Dialect, Sign, tells_of_rate_limit};
use crate::runtime::TurnResult;

#[derive(Default)]
pub(super) struct Copilot {
    /// The newest chunk of text, if it reads as an error and nothing has followed it.
    error: Option<String>,
    is_mid_reply: bool,
    total_tokens: u64,
}

impl Dialect for Copilot {
    fn reports_totals(&self) -> bool {
        true
    }

    fn read(&mut self, message: &Value) -> Vec<Sign> {
        let update = &message["params"]["update"];
        match update["sessionUpdate"].as_str() {
            Some("agent_message_chunk") if let Some(retry) = update["content"]["text"].as_str().and_then(retry_in) => {
                self.is_mid_reply = false;
                return vec![Sign::Skip, Sign::Setback(retry.to_owned())];
            }
            Some("agent_message_chunk") => {
                let is_first = !std::mem::replace(&mut self.is_mid_reply, true);
                let error = update["content"]["text"].as_str().and_then(|text| text.strip_prefix("Error: "));
                self.error = error.filter(|error| is_first || names_a_failure(error)).map(str::to_owned);
            }
            // The first comes before each request to the model.
            Some("usage_update" | "tool_call") => (self.error, self.is_mid_reply) = (None, false),
            None if message["result"]["stopReason"].is_string() => return self.end_turn(&message["result"]),
            _ => {}
        }
        Vec::new()
    }
}

impl Copilot {
    fn end_turn(&mut self, result: &Value) -> Vec<Sign> {
        let total = result["usage"]["totalTokens"].as_u64().unwrap_or(self.total_tokens);
        let has_replied = std::mem::replace(&mut self.total_tokens, total) != total;
        self.is_mid_reply = false;
        // A model may begin its answer with that word too.
        let error = self.error.take().filter(|error| !has_replied || names_a_failure(error));
        let failure = |error: String| TurnResult::Failed { is_rate_limited: tells_of_rate_limit(&error), error };
        error.map(failure).map(Sign::Failure).into_iter().collect()
    }
}

/// Whether it starts with an HTTP status, or with Copilot CLI's own words for a request that it gave up on.
fn names_a_failure(error: &str) -> bool {
    let has_status = error
        .split(' ')
        .next()
        .and_then(|word| word.parse().ok())
        .is_some_and(|status: u16| (400..600).contains(&status));
    has_status
        || ["Execution failed", "Failed to get response", "Could not connect"]
            .iter()
            .any(|start| error.starts_with(start))
}

/// Its own note that it tries a request again, which comes as one whole chunk.
fn retry_in(text: &str) -> Option<&str> {
    text.strip_prefix("Info: ").filter(|note| note.ends_with("Retrying..."))
}
