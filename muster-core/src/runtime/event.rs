//! What an agent does, in terms that are the same for every agent.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::model::entry::{Activity, Conversation, Exit};
use crate::model::record::Usage;

/// One step of a launch. A launch's state, answer and usage all come from these, through [`State`](super::State).
///
/// A message is known by a key that its runtime chooses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AgentEvent {
    Version(String),
    Conversation(Conversation),
    Activity(Activity),

    /// Muster is about to hand the agent a message. It gives up on any earlier one that was never accepted.
    MessageSent(String),
    /// The agent has the message, perhaps in a queue.
    MessageAccepted(String),
    /// The message is part of the running turn.
    MessageConsumed(String),
    /// The agent will not act on the message.
    MessageDropped {
        key: String,
        error: Error,
    },

    /// Tokens to add to the launch's count.
    Usage(Usage),
    /// The launch's whole count so far.
    UsageTotal(Usage),

    /// The model began a new reply, so the text before it is not the answer.
    ReplyBegan,
    /// The whole text of one part of the reply. It replaces an earlier text of that part.
    Text {
        part: String,
        text: String,
    },
    /// Text that continues the reply's last part.
    MoreText(String),
    /// The answer, where the agent states it apart from its replies. Unlike theirs, it is kept if the turn fails.
    Answer(String),
    ToolCall {
        tool: String,
        detail: String,
    },
    ToolDenied(String),
    /// A line about the agent's own troubles, such as a retry.
    Notice(String),

    TurnEnded {
        result: TurnResult,
        /// What the agent does next.
        then: Activity,
        answered: Answered,
    },
    /// What a task's agent says of its work so far. The turn ends only with [`Self::TaskExited`].
    TaskResult(Option<TurnResult>),
    TaskExited(TaskExit),

    /// A message of this kind did not have the form that Muster knows, and was skipped.
    Unreadable(String),
    /// The agent's state is not known, until it reports one again.
    Unreachable(Unexpected),
    /// The agent can no longer be followed, so nobody is to wait for an answer.
    Lost(Unexpected),
    /// As [`Self::Lost`], through a fault of Muster's.
    Panicked {
        task: String,
        cause: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TurnResult {
    Completed,
    Interrupted,
    Failed { error: String, is_rate_limited: bool },
}

/// Which senders get a turn as their answer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answered {
    /// Those whose messages the turn took in.
    Consumed,
    /// Those whose messages are still in the agent's queue as well, since it will not get to them.
    Accepted,
}

/// How a task's process ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskExit {
    /// `None` if the process could not be ended.
    pub exit: Option<Exit>,
    pub was_stopped: bool,
    /// Whether its output was decoded. If not, the output is the answer.
    pub has_decoder: bool,
    /// The end of its output.
    pub output: String,
    /// Whether there was more output before that.
    pub is_output_cut: bool,
}

/// Behaviour of the agent's that Muster does not know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unexpected {
    /// Completes "did not behave as expected while".
    pub step: String,
    pub what: String,
}

impl Unexpected {
    pub fn new(step: &str, what: impl std::fmt::Display) -> Self {
        Self { step: step.to_owned(), what: what.to_string() }
    }
}

impl TurnResult {
    pub fn failed(error: impl Into<String>) -> Self {
        Self::Failed { error: error.into(), is_rate_limited: false }
    }
}

impl AgentEvent {
    /// The end of a turn after which the agent is idle, and goes on with any message in its queue.
    pub fn turn_ended(result: TurnResult) -> Self {
        Self::TurnEnded { result, then: Activity::Idle, answered: Answered::Consumed }
    }

    /// What a task's output shows of this event.
    pub fn output_line(&self) -> Option<String> {
        match self {
            Self::Text { text, .. } | Self::Notice(text) if !text.is_empty() => Some(text.clone()),
            Self::ToolCall { tool, detail } => Some(format!("[{tool}] {detail}")),
            _ => None,
        }
    }
}
