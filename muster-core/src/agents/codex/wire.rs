//! The messages of Codex that Muster reads: those of its app-server, and a task's events.
//!
//! Unknown kinds and fields are skipped, and a missing field has a default unless the message means nothing without.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::record::{Usage, WaitingFor};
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
    pub error: Option<TurnError>,
    pub will_retry: bool,
    pub goal: Option<Goal>,
}

/// While one is active, Codex starts further turns by itself.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Goal {
    pub status: String,
}

/// The parameters of the server's requests.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Request {
    pub thread_id: String,
    /// A question may leave the turn running.
    pub is_blocking: Option<bool>,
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
    /// The start of its first message.
    #[serde(default)]
    preview: String,
    forked_from_id: Option<String>,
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

/// A message, or a tool call. The app-server, a task and a rollout each spell its names in their own way.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Item {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Option<String>,
    pub client_id: Option<String>,
    pub phase: String,
    pub tool: String,
    #[serde(alias = "receiver_thread_ids")]
    pub receiver_thread_ids: Vec<String>,
    #[serde(alias = "agent_thread_id")]
    pub agent_thread_id: Option<String>,
    #[serde(alias = "exit_code")]
    pub exit_code: Option<i64>,
    #[serde(alias = "aggregated_output")]
    aggregated_output: String,
    text: String,
    review: String,
    prompt: String,
    query: String,
    /// These differ in form from kind to kind.
    command: Value,
    content: Value,
    #[serde(alias = "summary_text")]
    summary: Value,
    changes: Value,
    result: Value,
    error: Value,
    #[serde(alias = "agents_states")]
    agents_states: Map<String, Value>,
}

/// One line of the file in which Codex keeps a thread.
#[derive(Deserialize)]
#[serde(tag = "type", content = "payload", rename_all = "snake_case")]
pub(super) enum RolloutRow {
    TokenUsageRecord { usage: Tokens },
    EventMsg(RolloutEvent),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum RolloutEvent {
    ItemCompleted {
        item: Box<Item>,
    },
    TaskStarted,
    TaskComplete,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub(super) struct TokenUsage {
    pub total: Tokens,
    /// What the newest request added to it.
    #[serde(default)]
    pub last: Tokens,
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

impl ThreadNews {
    pub fn is_active(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.kind == ThreadState::Active)
    }
}

impl Request {
    /// What it waits for, if that is a person.
    pub fn waiting_for(&self, id: &Value, method: &str) -> Option<WaitingFor> {
        let detail = self.detail();
        let permission =
            |tool| WaitingFor::permission(format!("r{}", id.to_string().trim_matches('"')), Some(tool), detail);
        match method {
            _ if self.is_blocking == Some(false) => None,
            "item/commandExecution/requestApproval" => Some(permission("commandExecution")),
            "item/fileChange/requestApproval" => Some(permission("fileChange")),
            "item/tool/requestUserInput" | "mcpServer/elicitation/request" => {
                Some(WaitingFor::other("question", detail))
            }
            _ if method.ends_with("Approval") => Some(WaitingFor::other("dialog", detail)),
            _ => None,
        }
    }

    /// What a person needs to know of the request.
    fn detail(&self) -> &str {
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
    pub fn has_history(&self) -> bool {
        !self.preview.is_empty() || self.forked_from_id.is_some()
    }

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

    /// Its kind, whoever spelled it.
    pub fn sort(&self) -> String {
        self.kind.replace('_', "").to_lowercase()
    }

    /// What a message or a thought says.
    pub fn text(&self) -> String {
        let stated = [&self.text, &self.review].into_iter().find(|text| !text.is_empty());
        stated.cloned().unwrap_or_else(|| [texts(&self.summary), texts(&self.content)].concat().join("\n"))
    }

    /// What a person needs to know of a tool call.
    pub fn detail(&self) -> String {
        let changed: Vec<&str> = match &self.changes {
            Value::Object(by_path) => by_path.keys().map(String::as_str).collect(),
            changes => changes.as_array().into_iter().flatten().filter_map(|change| change["path"].as_str()).collect(),
        };
        let words = [texts(&self.command), changed, vec![&self.tool, &self.prompt, &self.query]].concat();
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// What a tool call gave.
    pub fn output(&self) -> String {
        let of_subagents = self.agents_states.values().filter_map(|state| state["message"].as_str());
        let own = texts(&self.result["content"]).into_iter().chain(self.error["message"].as_str());
        self.aggregated_output.clone() + &own.chain(of_subagents).collect::<Vec<_>>().join("\n")
    }
}

/// A text, a list of them, or a list of parts that each have one.
fn texts(value: &Value) -> Vec<&str> {
    let parts = value.as_array().into_iter().flatten().filter_map(|part| part.as_str().or(part["text"].as_str()));
    value.as_str().into_iter().chain(parts).collect()
}

impl TurnError {
    /// The message, with the cause that a notice of a retry has apart from it.
    pub fn text(&self) -> String {
        let cause = self.details.get("additionalDetails").and_then(Value::as_str);
        [self.message.as_deref(), cause].into_iter().flatten().collect::<Vec<_>>().join(": ")
    }

    pub fn is_rate_limit(&self) -> bool {
        tells_of_rate_limit(&format!("{} {}", self.text(), Value::from(self.details.clone())))
    }
}

/// A task's error has only a message, so a rate limit is known by its words.
pub(super) fn tells_of_rate_limit(error: &str) -> bool {
    const SIGNS: [&str; 6] = ["ratelimit", "usagelimit", "spendlimit", "quota", "toomanyrequests", "statuscode\":429"];
    let said = error.to_lowercase().replace([' ', '_'], "");
    SIGNS.iter().any(|sign| said.contains(sign))
}

impl From<TurnError> for TurnResult {
    fn from(error: TurnError) -> Self {
        Self::Failed {
            is_rate_limited: error.is_rate_limit(),
            error: error.message.unwrap_or_else(|| "the turn failed".to_owned()),
        }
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
