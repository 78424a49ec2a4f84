//! The messages of OpenCode that Muster reads: its server's replies and events.
//!
//! Unknown kinds and fields are skipped, and a missing field has a default unless the message needs it to make sense.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::model::record::Usage;
use crate::runtime::{Item, TurnResult};

/// What Muster calls a session that has no title, since the TUI then does not say which one it shows.
pub(super) const STAND_IN_TITLE: &str = "Untitled session";

/// An event of the server's.
#[derive(Deserialize)]
#[serde(tag = "type")]
pub(super) enum Event {
    #[serde(rename = "session.created")]
    SessionCreated { properties: Info<Session> },
    #[serde(rename = "session.updated")]
    SessionUpdated { properties: Info<Session> },
    #[serde(rename = "session.status")]
    SessionStatus { properties: StatusChange },
    #[serde(rename = "session.compacted")]
    SessionCompacted { properties: OfSession },
    #[serde(rename = "session.error")]
    SessionError { properties: SessionError },
    #[serde(rename = "permission.asked")]
    PermissionAsked { properties: Permission },
    #[serde(rename = "question.asked")]
    QuestionAsked { properties: Questions },
    #[serde(rename = "permission.replied", alias = "question.replied", alias = "question.rejected")]
    Replied { properties: Replied },
    #[serde(rename = "message.updated")]
    MessageUpdated { properties: Info<Message> },
    #[serde(rename = "message.part.updated")]
    PartUpdated { properties: PartUpdate },
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct Info<T> {
    pub info: T,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Session {
    pub id: String,
    title: Option<String>,
    /// Set for a subagent's.
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct OfSession {
    #[serde(rename = "sessionID")]
    pub session: String,
}

#[derive(Deserialize)]
pub(super) struct StatusChange {
    #[serde(rename = "sessionID")]
    pub session: String,
    pub status: Status,
}

#[derive(Deserialize)]
pub(super) struct Status {
    #[serde(rename = "type")]
    pub kind: StatusKind,
    /// Why a request will be made again, and when, in milliseconds.
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub next: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum StatusKind {
    Busy,
    Retry,
    Idle,
    #[serde(untagged)]
    Unknown(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SessionError {
    #[serde(rename = "sessionID")]
    pub session: String,
    pub error: Failure,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Failure {
    name: Option<String>,
    data: FailureData,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FailureData {
    message: Option<String>,
    status_code: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Permission {
    pub id: String,
    pub permission: Option<String>,
    patterns: Vec<String>,
    metadata: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Questions {
    pub id: String,
    pub questions: Vec<Question>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Question {
    pub question: String,
}

#[derive(Deserialize)]
pub(super) struct Replied {
    #[serde(rename = "requestID")]
    pub request: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    pub role: String,
    /// The message that a reply answers.
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
    pub time: MessageTime,
    pub finish: Option<String>,
    pub error: Option<Failure>,
    /// `true` for the reply that compacts the conversation. A user's message has an object here.
    pub summary: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MessageTime {
    pub completed: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PartTime {
    end: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct PartUpdate {
    pub part: Part,
}

/// A piece of a message: text, a tool call, or the end of a step.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Part {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    #[serde(rename = "messageID")]
    pub message: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub text: String,
    /// OpenCode wrote it, in the user's name.
    pub synthetic: bool,
    /// For a compaction: nobody asked for it.
    pub auto: bool,
    pub tool: String,
    #[serde(rename = "callID")]
    pub call: String,
    pub state: ToolState,
    time: PartTime,
    tokens: Tokens,
    cost: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ToolState {
    pub status: String,
    input: serde_json::Map<String, serde_json::Value>,
    output: String,
    error: String,
    /// Each tool has a form of its own.
    metadata: serde_json::Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tokens {
    input: u64,
    output: u64,
    reasoning: u64,
    cache: CacheTokens,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CacheTokens {
    read: u64,
    write: u64,
}

/// `/global/health`.
#[derive(Deserialize)]
pub(super) struct Health {
    pub version: Option<String>,
}

/// `/config`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ServerConfig {
    pub server: ServerSettings,
    pub mcp: BTreeMap<String, McpServer>,
    pub model: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServerSettings {
    pub mdns_domain: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct McpServer {
    pub enabled: Option<bool>,
}

/// `/config/providers`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Providers {
    pub providers: Vec<Provider>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Provider {
    pub id: String,
    pub models: BTreeMap<String, ModelInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ModelInfo {
    pub cost: ModelCost,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ModelCost {
    pub output: f64,
}

/// An entry of `/agent` or `/command`.
#[derive(Deserialize)]
pub(super) struct Named<M = IgnoredAny> {
    pub name: String,
    pub model: Option<M>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ModelRef {
    #[serde(rename = "providerID")]
    pub provider: String,
    #[serde(rename = "modelID")]
    pub model: String,
}

/// A reply names its model at the top, and a user's message below `model`.
#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum MessageModel {
    Reply(ModelRef),
    User { model: ModelRef },
}

impl Session {
    /// Its title, once it has more than a placeholder.
    pub fn name(&self) -> Option<String> {
        self.title.clone().filter(|title| !title.starts_with("New session") && title != STAND_IN_TITLE)
    }
}

impl Failure {
    pub fn text(&self) -> String {
        self.data.message.clone().or(self.name.clone()).unwrap_or_else(|| "the turn failed".to_owned())
    }

    pub fn is_abort(&self) -> bool {
        self.name.as_deref() == Some("MessageAbortedError")
    }
}

impl From<Failure> for TurnResult {
    fn from(failure: Failure) -> Self {
        Self::Failed { error: failure.text(), is_rate_limited: failure.data.status_code == Some(429) }
    }
}

impl Permission {
    pub fn detail(&self) -> &str {
        self.metadata["command"].as_str().or(self.patterns.first().map(String::as_str)).unwrap_or_default()
    }
}

impl Part {
    /// What the step that it ends has used.
    pub fn usage(&self) -> Usage {
        let tokens = &self.tokens;
        Usage {
            input_tokens: tokens.input.saturating_add(tokens.cache.write),
            cached_input_tokens: tokens.cache.read,
            output_tokens: tokens.output.saturating_add(tokens.reasoning),
            cost_usd: self.cost,
        }
    }

    /// Whether it is a tool call that a person or a rule refused. Only the words of its error say so.
    pub fn is_denial(&self) -> bool {
        self.state.error.contains("rejected permission") || self.state.error.contains("rule which prevents")
    }

    /// Whether a text or a thought is whole.
    pub fn has_ended(&self) -> bool {
        self.time.end.is_some()
    }

    /// The session of the subagent that a tool call has started.
    pub fn subagent(&self) -> Option<&str> {
        self.state.metadata["sessionId"].as_str()
    }

    pub fn as_call(&self) -> Item {
        let input = &self.state.input;
        let subject = ["prompt", "command", "filePath", "url"].iter().find_map(|key| input.get(*key)?.as_str());
        let detail = subject.map_or_else(|| serde_json::json!(input).to_string(), str::to_owned);
        Item::ToolCall { id: self.call.clone(), tool: self.tool.clone(), detail }
    }

    pub fn into_result(self) -> Item {
        let ToolState { status, output, error, metadata, .. } = self.state;
        let has_failed = status == "error" || metadata["exit"].as_i64().is_some_and(|code| code != 0);
        Item::ToolResult { id: self.call, text: output + &error, has_failed }
    }
}
