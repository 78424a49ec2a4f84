//! Gemini CLI tries a failed request again for minutes, and tells of that as if the model had thought it.

use serde_json::Value;

use crate::acp::{Dialect, Sign, tells_of_rate_limit};

#[derive(Default)]
pub(super) struct Gemini;

impl Dialect for Gemini {
    fn read(&mut self, message: &Value) -> Vec<Sign> {
        let update = &message["params"]["update"];
        let thought = update["content"]["text"].as_str().filter(|_| update["sessionUpdate"] == "agent_thought_chunk");
        let Some(retry) = thought.filter(|text| text.starts_with("[Retry ")).map(str::trim) else { return Vec::new() };
        let mut signs = vec![Sign::Skip, Sign::Setback(retry.to_owned())];
        // Its first wait takes about five seconds, which is too short to show.
        if tells_of_rate_limit(retry) && !retry.starts_with("[Retry 1/") {
            signs.push(Sign::RateLimit(retry.to_owned()));
        }
        signs
    }
}
