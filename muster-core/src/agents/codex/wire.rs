//! The messages of Codex that Muster reads: those of its app-server, and a task's events.
//!
//! Unknown kinds and fields are skipped, and a missing field has a default unless the message means nothing without.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::record::Usage;
use crate::runtime::TurnResult;

/// A notification of the app-server's or, with an `id`, a request.
#[derive(Deserialize)]
pub(super) struct Notice {
    pub id: Option<Value>,
    pub method: String,
    /// Its form depends on `method`.
    #[serde(default)]
    pub params: Value,
}

/// The parameters of the notifications about a thread. Each has only some of them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ThreadNews {
    pub thread_id: String,
    pub thread: Option<Thread>,
    pub thread_name: Option<String>,
    pub status: Option<ThreadStatus>,
    pub token_usage: Option<TokenUsage>,
    pub turn_id: Option<String>,
    pub turn: Option<Turn>,
    pub item: Option<Item>,
    pub request_id: Option<Value>,
}

/// The parameters of the server's requests.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Request {
    /// A string, or in older requests a list of words.
    command: Value,
    reason: Option<String>,
    message: Option<String>,
    questions: Vec<Question>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Question {
    question: String,
}

#[derive(Deserialize)]
pub(super) struct Greeting {
    #[serde(rename = "userAgent")]
    user_agent: String,
    #[serde(rename = "codexHome")]
    pub home: Option<std::path::PathBuf>,
}

/// An entry of `codex mcp list --json`.
#[derive(Deserialize)]
pub(super) struct ListedServer {
    pub name: String,
    pub enabled: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Page<T> {
    #[serde(default = "Vec::new")]
    pub data: Vec<T>,
}

#[derive(Deserialize)]
pub(super) struct ThreadReply {
    pub thread: Thread,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Thread {
    pub id: String,
    pub name: Option<String>,
    #[serde(default)]
    pub status: ThreadStatus,
    #[serde(default)]
    ephemeral: bool,
    /// A word, or an object for a subagent's thread.
    #[serde(default)]
    source: Value,
    can_accept_direct_input: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ThreadStatus {
    #[serde(rename = "type")]
    pub kind: ThreadState,
}

#[derive(Clone, Debug, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ThreadState {
    /// After an error the thread takes messages as an idle one does.
    #[serde(alias = "systemError")]
    Idle,
    Active,
    NotLoaded,
    #[serde(untagged)]
    Unknown(String),
}

impl Default for ThreadState {
    fn default() -> Self {
        Self::Unknown(String::new())
    }
}

#[derive(Deserialize)]
pub(super) struct Turn {
    pub id: String,
    pub status: Option<TurnStatus>,
    #[serde(default)]
    pub items: Vec<Item>,
    #[serde(default)]
    pub error: TurnError,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum TurnStatus {
    InProgress,
    Completed,
    Interrupted,
    #[serde(other)]
    Failed,
}

#[derive(Default, Deserialize)]
pub(super) struct TurnError {
    message: Option<String>,
    #[serde(flatten)]
    details: Map<String, Value>,
}

/// A message, or a tool call. Its `kind` is in camel case from the app-server, and in snake case from a task.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Item {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Option<String>,
    pub client_id: Option<String>,
    pub text: String,
    pub review: String,
    command: Option<String>,
    tool: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct TokenUsage {
    pub total: Tokens,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Tokens {
    #[serde(alias = "inputTokens")]
    input_tokens: u64,
    #[serde(alias = "cachedInputTokens")]
    cached_input_tokens: u64,
    #[serde(alias = "outputTokens")]
    output_tokens: u64,
}

/// One line of `codex exec --json`.
#[derive(Deserialize)]
#[serde(tag = "type")]
pub(super) enum TaskEvent {
    #[serde(rename = "thread.started")]
    ThreadStarted { thread_id: String },
    #[serde(rename = "item.started")]
    ItemStarted { item: Item },
    #[serde(rename = "item.completed")]
    ItemCompleted { item: Item },
    #[serde(rename = "error")]
    Error { message: String },
    #[serde(rename = "turn.completed")]
    TurnCompleted {
        #[serde(default)]
        usage: Tokens,
    },
    #[serde(rename = "turn.failed")]
    TurnFailed {
        #[serde(default)]
        error: TurnError,
    },
    #[serde(other)]
    Other,
}

impl Request {
    /// What a person needs to know of the request.
    pub fn detail(&self) -> &str {
        let question = self.questions.first().map(|first| first.question.as_str());
        let said = self.command.as_str().or(self.reason.as_deref()).or(self.message.as_deref()).or(question);
        said.unwrap_or("see its terminal")
    }
}

impl Greeting {
    /// Its user agent reads `NAME/VERSION (SYSTEM)`.
    pub fn version(&self) -> Option<&str> {
        self.user_agent.split(['/', ' ']).nth(1)
    }
}

impl Thread {
    /// Whether a person can talk in it now, as opposed to a subagent's or one for making a title.
    pub fn is_conversation(&self) -> bool {
        let is_helper = self.ephemeral || self.source.is_object() || self.can_accept_direct_input == Some(false);
        !is_helper && self.status.kind != ThreadState::NotLoaded
    }
}

impl Item {
    pub fn is_declined(&self) -> bool {
        self.status.as_deref() == Some("declined")
    }

    /// The command, or the name of the MCP tool.
    pub fn detail(&self) -> String {
        self.command.clone().or(self.tool.clone()).unwrap_or_default()
    }
}

impl From<TurnError> for TurnResult {
    /// A task's error has only a message, so a rate limit is known by its words.
    fn from(error: TurnError) -> Self {
        const SIGNS: [&str; 6] =
            ["rate limit", "ratelimit", "usage limit", "usagelimit", "too many requests", "statuscode\":429"];
        let message = error.message.unwrap_or_else(|| "the turn failed".to_owned());
        let said = format!("{message} {}", Value::from(error.details)).to_lowercase();
        Self::Failed { error: message, is_rate_limited: SIGNS.iter().any(|sign| said.contains(sign)) }
    }
}

impl From<Tokens> for Usage {
    /// Codex counts cached tokens among the input.
    fn from(tokens: Tokens) -> Self {
        Self {
            input_tokens: tokens.input_tokens.saturating_sub(tokens.cached_input_tokens),
            cached_input_tokens: tokens.cached_input_tokens,
            output_tokens: tokens.output_tokens,
            cost_usd: None,
        }
    }
}
