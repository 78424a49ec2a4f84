//! The messages of OpenCode that Muster reads: its server's replies and events, and a task's events.
//!
//! Unknown kinds and fields are skipped, and a missing field has a default unless the message means nothing without.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::model::record::Usage;
use crate::runtime::TurnResult;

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
pub(super) struct StatusChange {
    #[serde(rename = "sessionID")]
    pub session: String,
    pub status: Status,
}

#[derive(Deserialize)]
pub(super) struct Status {
    #[serde(rename = "type")]
    pub kind: StatusKind,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum StatusKind {
    #[serde(alias = "retry")]
    Busy,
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
    metadata: ToolInput,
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
}

/// In milliseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct MessageTime {
    pub created: i64,
    pub completed: Option<i64>,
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
    pub tool: String,
    state: ToolState,
    tokens: Tokens,
    cost: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ToolState {
    input: ToolInput,
    error: String,
}

/// A tool of an MCP server may use these names for values of any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ToolInput {
    command: serde_json::Value,
    file_path: serde_json::Value,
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

/// One line of `opencode run --format json`.
#[derive(Deserialize)]
pub(super) struct TaskEvent {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "sessionID")]
    pub session: Option<String>,
    #[serde(default)]
    pub part: Part,
    #[serde(default)]
    pub error: Failure,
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
    pub models: BTreeMap<String, IgnoredAny>,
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
        self.title.clone().filter(|title| !title.starts_with("New session"))
    }
}

impl Failure {
    pub fn is_abort(&self) -> bool {
        self.name.as_deref() == Some("MessageAbortedError")
    }
}

impl From<Failure> for TurnResult {
    fn from(failure: Failure) -> Self {
        Self::Failed {
            error: failure.data.message.or(failure.name).unwrap_or_else(|| "the turn failed".to_owned()),
            is_rate_limited: failure.data.status_code == Some(429),
        }
    }
}

impl Permission {
    pub fn detail(&self) -> &str {
        self.metadata.command.as_str().or(self.patterns.first().map(String::as_str)).unwrap_or_default()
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

    /// The command or the file of a tool call.
    pub fn detail(&self) -> String {
        let input = &self.state.input;
        input.command.as_str().or(input.file_path.as_str()).unwrap_or_default().to_owned()
    }
}
