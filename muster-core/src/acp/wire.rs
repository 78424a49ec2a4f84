//! JSON-RPC, and the parts of the protocol that agents fill in differently. The rest has the protocol's own types.

use agent_client_protocol_schema::v1 as acp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::record::Usage;
use crate::runtime::TurnResult;

/// The code of the error by which an agent says that it is not logged in.
const AUTHENTICATION_REQUIRED: i64 = -32000;

/// Stands for the id of a response that could not be read.
pub(super) const UNKNOWN_ID: &str = "unknown";

/// A request, a notification or a response.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Envelope {
    pub id: Option<Value>,
    pub method: Option<String>,
    pub params: Value,
    pub result: Value,
    pub error: Option<Value>,
}

/// An error of the agent's. Some put an HTTP status in place of the code, and the cause in `data`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Refusal {
    code: Value,
    message: String,
    data: Value,
}

impl Refusal {
    fn saying(message: &str) -> Self {
        Self { message: message.to_owned(), ..Self::default() }
    }

    /// An error of any form. Some agents send only its text.
    pub fn of(error: &Value) -> Self {
        Self::deserialize(error).unwrap_or_else(|_| Self::saying(error.as_str().unwrap_or("it gave no reason")))
    }

    pub fn asks_for_login(&self) -> bool {
        self.code == AUTHENTICATION_REQUIRED
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut causes =
            [&self.data, &self.data["details"], &self.data["message"]].into_iter().filter_map(Value::as_str);
        match causes.find(|cause| !self.message.contains(cause)) {
            Some(cause) => write!(f, "{}: {cause}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl From<Refusal> for TurnResult {
    fn from(refusal: Refusal) -> Self {
        let error = refusal.to_string();
        Self::Failed { is_rate_limited: refusal.code == 429 || tells_of_rate_limit(&error), error }
    }
}

/// The protocol has no word for a rate limit.
pub(crate) fn tells_of_rate_limit(error: &str) -> bool {
    let error = error.to_lowercase();
    let mut words = error.split(|c: char| !c.is_ascii_alphanumeric());
    words.any(|word| word == "429" || word == "quota") || error.contains("rate limit")
}

pub(super) fn refusal(id: Value, error: acp::Error) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}

/// Some agents count cached tokens among the input, and thoughts among the output. Their total tells which do.
pub(super) fn usage(usage: &acp::Usage) -> Usage {
    let [read, written, thought] =
        [usage.cached_read_tokens, usage.cached_write_tokens, usage.thought_tokens].map(Option::unwrap_or_default);
    let apart = usage.total_tokens.saturating_sub(usage.input_tokens.saturating_add(usage.output_tokens));
    let cached = read.saturating_add(written);
    let is_thought_apart = apart == thought || apart == cached.saturating_add(thought);
    let is_cache_apart = apart == cached || apart == cached.saturating_add(thought) || usage.input_tokens < read;
    Usage {
        input_tokens: if is_cache_apart {
            usage.input_tokens.saturating_add(written)
        } else {
            usage.input_tokens - read
        },
        cached_input_tokens: read,
        output_tokens: usage.output_tokens.saturating_add(if is_thought_apart { thought } else { 0 }),
        cost_usd: None,
    }
}

/// What stands for a line that starts as a message and cannot be read, so that neither side waits for ever.
/// That is a request with no parameters, or an error in place of a response.
pub(super) fn stand_in(start: &str, why: &str) -> Option<Value> {
    let before_body = ["\"params\"", "\"result\"", "\"error\""].iter().filter_map(|key| start.find(key)).min();
    let envelope = start[..before_body?].trim_end().trim_end_matches(',');
    let Envelope { id, method, .. } = serde_json::from_str(&format!("{envelope}}}")).ok()?;
    Some(match method {
        Some(method) => json!({"id": id?, "method": method}),
        // A notification, whose method comes after its parameters.
        None if id.is_none() && start[before_body?..].starts_with("\"params\"") => return None,
        // A response. If its id comes after its body, it is taken for the prompt's, since no other is ever long.
        None => json!({"id": id.unwrap_or(UNKNOWN_ID.into()), "error": format!("the agent's reply {why}")}),
    })
}
