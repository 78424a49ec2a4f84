//! The messages of Claude Code that Muster reads: its session record, its transcript, and a task's events.
//!
//! None of these formats is promised, so unknown kinds and fields are skipped, and a missing field has a default.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::model::record::Usage;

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
    /// `shell` is idle with a command running in the background.
    #[serde(alias = "shell")]
    Idle,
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
    },
    #[serde(other)]
    Other,
}

/// Who sent a message.
#[derive(Default, Deserialize)]
pub(super) struct Origin {
    /// The id of a message from the socket.
    pub msg_id: Option<String>,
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
    pub origin: Option<Origin>,
    pub message: Message,
    pub tool_denial_kind: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SystemRow {
    pub subtype: String,
    pub content: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Message {
    pub id: String,
    pub content: Content,
    pub usage: Tokens,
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
    },
    ToolUse(ToolUse),
    ToolResult {
        #[serde(default)]
        tool_use_id: String,
    },
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ToolUse {
    pub id: String,
    pub name: String,
    /// Each tool has a form of its own.
    input: Value,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub(super) struct Tokens {
    input_tokens: u64,
    cache_creation_input_tokens: u64,
    cache_read_input_tokens: u64,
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
    },
    Result(TaskOutcome),
    #[serde(other)]
    Other,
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
    },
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
    pub total_cost_usd: Option<f64>,
    pub usage: Tokens,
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
                    Block::Text { text } => Some(text.as_str()),
                    _ => None,
                });
                texts.collect::<Vec<_>>().join("\n")
            }
        }
    }

    pub fn into_blocks(self) -> Vec<Block> {
        match self {
            Self::Text(text) => vec![Block::Text { text }],
            Self::Blocks(blocks) => blocks,
        }
    }
}

impl ToolUse {
    /// What a person needs to know of the call.
    pub fn detail(&self) -> String {
        let subject = ["command", "file_path", "url"].iter().find_map(|key| self.input.get(key)?.as_str());
        subject.map_or_else(|| self.input.to_string(), str::to_owned)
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
