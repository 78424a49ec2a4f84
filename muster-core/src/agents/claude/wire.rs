//! The messages of Claude Code that Muster reads: its session record, its transcript, and a task's events.
//!
//! None of these formats is promised, so unknown kinds and fields are skipped, and a missing field has a default.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::model::record::Usage;

/// How a row of the transcript with [`Totals`] starts.
pub(super) const TOTALS_ROW: &str = r#"{"type":"cost-state""#;

/// `sessions/<pid>.json`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SessionRecord {
    pub session_id: String,
    pub status: Option<SessionStatus>,
    pub messaging_socket_path: Option<PathBuf>,
    pub version: Option<String>,
    pub name: Option<String>,
    pub waiting_for: Option<String>,
    /// In milliseconds, as is `started_at`.
    pub status_updated_at: i64,
    pub started_at: i64,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SessionStatus {
    Idle,
    /// Idle, with a command running in the background.
    Shell,
    Busy,
    Waiting,
    #[serde(untagged)]
    Unknown(String),
}

/// What `claude auth status` prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AuthStatus {
    pub config_directory: PathBuf,
}

/// One line of the transcript.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    pub timestamp: Option<Timestamp>,
    /// It is a subagent's.
    #[serde(default)]
    pub is_sidechain: bool,
    #[serde(flatten)]
    pub body: RowBody,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum RowBody {
    QueueOperation(QueueOperation),
    Attachment {
        attachment: Attachment,
    },
    /// One block of a reply. Each block has a row of its own, and each row repeats the usage.
    Assistant(AssistantRow),
    User(UserRow),
    System(SystemRow),
    /// It is written as Claude Code leaves the conversation.
    CostState(Totals),
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct QueueOperation {
    pub operation: String,
    pub content: Content,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Attachment {
    /// A message that joined the running turn.
    QueuedCommand {
        #[serde(default)]
        origin: Origin,
        #[serde(default)]
        prompt: Content,
    },
    #[serde(other)]
    Other,
}

/// Who sent a message.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Origin {
    pub kind: String,
    /// The id of a message from the socket.
    pub msg_id: Option<String>,
    /// The subagent that sent it.
    #[serde(rename = "senderTaskId")]
    pub subagent: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AssistantRow {
    pub message: Message,
    pub is_api_error_message: bool,
    pub api_error_status: Option<u16>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct UserRow {
    /// The row does not wake the model. An example is the notice of a subagent that has reported already.
    pub queue_transcript_only: bool,
    pub origin: Option<Origin>,
    pub message: Message,
    pub tool_denial_kind: Option<String>,
    /// Each tool has a form of its own.
    pub tool_use_result: Value,
    /// It is a note of Claude Code's own.
    pub is_meta: bool,
    pub is_compact_summary: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SystemRow {
    pub subtype: String,
    pub content: String,
    pub pending_background_agent_count: u32,
    pub pending_workflow_count: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub id: String,
    pub content: Content,
    pub usage: Tokens,
    pub stop_reason: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Content {
    Text(String),
    Blocks(Vec<Block>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Blocks(Vec::new())
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block {
    Text {
        #[serde(default)]
        text: String,
        /// Text that cites a source is a block of its own, even in the middle of a sentence.
        citations: Option<IgnoredAny>,
    },
    Thinking {
        #[serde(default)]
        thinking: String,
    },
    ToolUse(ToolUse),
    ToolResult(ToolResult),
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ToolResult {
    pub tool_use_id: String,
    pub content: Content,
    pub is_error: bool,
}

/// All that a conversation has used, in earlier runs and the ones that it was forked from too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Totals {
    #[serde(rename = "modelUsage")]
    by_model: BTreeMap<String, Tokens>,
    #[serde(alias = "totalCostUSD")]
    total_cost_usd: Option<f64>,
}

/// Beside a subagent's transcript.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SubagentMeta {
    pub tool_use_id: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct ToolUse {
    pub id: String,
    pub name: String,
    /// Each tool has a form of its own.
    pub input: Value,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Tokens {
    #[serde(alias = "inputTokens")]
    input_tokens: u64,
    #[serde(alias = "cacheCreationInputTokens")]
    cache_creation_input_tokens: u64,
    #[serde(alias = "cacheReadInputTokens")]
    cache_read_input_tokens: u64,
    #[serde(alias = "outputTokens")]
    output_tokens: u64,
}

/// One line of `claude -p --output-format stream-json`.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum TaskEvent {
    System(TaskNotice),
    Assistant {
        message: Message,
        /// Set for a subagent's reply.
        parent_tool_use_id: Option<String>,
        /// Set if the text is that of an error.
        error: Option<IgnoredAny>,
    },
    User {
        message: Message,
        parent_tool_use_id: Option<String>,
    },
    StreamEvent {
        event: StreamPiece,
        api_message_id: Option<String>,
    },
    RateLimitEvent {
        rate_limit_info: RateLimitInfo,
    },
    Result(TaskOutcome),
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum StreamPiece {
    MessageDelta {
        usage: Tokens,
    },
    #[serde(other)]
    Other,
}

/// The state of a subscription's limit.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RateLimitInfo {
    pub status: String,
    /// In seconds since 1970.
    pub resets_at: Option<i64>,
}

#[derive(Deserialize)]
#[serde(tag = "subtype", rename_all = "snake_case")]
pub(super) enum TaskNotice {
    Init {
        session_id: String,
        claude_code_version: Option<String>,
    },
    ApiRetry {
        error_status: Option<u16>,
        #[serde(default)]
        retry_delay_ms: f64,
    },
    CompactBoundary,
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TaskOutcome {
    pub result: Option<String>,
    pub errors: Vec<String>,
    pub is_error: bool,
    pub api_error_status: Option<u16>,
    pub permission_denials: Vec<Denial>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Denial {
    pub tool_name: String,
}

impl Content {
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Blocks(blocks) => {
                let texts = blocks.iter().filter_map(|block| match block {
                    Block::Text { text, .. } => Some(text.as_str()),
                    _ => None,
                });
                texts.collect::<Vec<_>>().join("\n")
            }
        }
    }

    pub fn into_blocks(self) -> Vec<Block> {
        match self {
            Self::Text(text) => vec![Block::Text { text, citations: None }],
            Self::Blocks(blocks) => blocks,
        }
    }
}

impl ToolUse {
    /// What a person needs to know of the call.
    pub fn detail(&self) -> String {
        let subject =
            ["command", "file_path", "url", "plan", "prompt"].iter().find_map(|key| self.input.get(key)?.as_str());
        let subject = subject.or_else(|| self.input.pointer("/questions/0/question")?.as_str());
        subject.map_or_else(|| self.input.to_string(), str::to_owned)
    }
}

impl From<Totals> for Usage {
    fn from(totals: Totals) -> Self {
        let mut usage = Self { cost_usd: totals.total_cost_usd, ..Self::default() };
        totals.by_model.into_values().for_each(|tokens| usage += tokens.into());
        usage
    }
}

impl From<Tokens> for Usage {
    fn from(tokens: Tokens) -> Self {
        Self {
            input_tokens: tokens.input_tokens.saturating_add(tokens.cache_creation_input_tokens),
            cached_input_tokens: tokens.cache_read_input_tokens,
            output_tokens: tokens.output_tokens,
            cost_usd: None,
        }
    }
}
