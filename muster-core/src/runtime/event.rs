//! What an agent does, in terms that are the same for every agent.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::model::entry::{Activity, Conversation, Exit};
use crate::model::record::{CheckResult, Usage};
use crate::model::text::head;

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
    MessageSent {
        key: String,
        text: String,
    },
    /// The agent has the message, perhaps in a queue.
    MessageAccepted(String),
    /// The message is part of the running turn.
    MessageConsumed(String),
    /// A message that was typed into the agent is part of the running turn. It is Muster's, if Muster has typed one.
    TypedConsumed(String),
    /// The agent will not act on the message.
    MessageDropped {
        key: String,
        error: Error,
    },

    /// Tokens to add to the launch's count.
    Usage(Usage),

    /// The launch's check has run. `output` is the end of what it printed.
    Checked {
        command: String,
        result: CheckResult,
        output: String,
    },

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
    ToolDenied(String),
    Item(Item),
    /// The work of the subagent that the tool call `call` started.
    SubagentItem {
        call: String,
        item: Item,
    },

    /// All that now runs in the background. A turn that has begun some of it lasts until that is over.
    Background(Vec<Work>),
    /// The agent is at work again, though no message asked it to. Its next [`Self::TurnEnded`] ends the turn.
    Resumed,
    /// The commands in the background have been waited for long enough.
    WaitOver,
    TurnEnded {
        result: TurnResult,
        /// What the agent does next.
        then: Activity,
        answered: Answered,
    },
    /// What a task's agent says of its work so far. The turn ends only with [`Self::TaskExited`].
    TaskResult(Option<TurnResult>),
    TaskExited(TaskExit),
    /// The launch is over. A turn that is still open ends with this result.
    Ended(TurnResult),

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

/// What only the transcript needs to know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    /// A message that Muster did not send.
    Message(String),
    Thought(String),
    /// Text that cannot be the answer.
    Text(String),
    ToolCall {
        id: String,
        tool: String,
        detail: String,
    },
    ToolResult {
        id: String,
        text: String,
        has_failed: bool,
    },
    /// A permission for this tool was granted.
    Approved(Option<String>),
    Compaction,
    /// A trouble that does not end the turn, such as a retry.
    Error(String),
}

/// Something that runs in the background.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    pub id: String,
    /// What a person knows it by.
    pub label: String,
    /// It could be meant to go on, as a server is, and so is waited for only so long.
    pub may_not_end: bool,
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
    /// The agent has dropped its queue too. Those whose messages were in it get a failure or an interruption.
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

impl Work {
    /// A subagent, or a call that will return.
    pub fn call(id: &str, label: &str) -> Self {
        Self { id: id.to_owned(), label: head(label, 200).to_owned(), may_not_end: false }
    }

    pub fn command(id: &str, label: &str) -> Self {
        Self { may_not_end: true, ..Self::call(id, label) }
    }
}

impl TurnResult {
    pub fn cut_short() -> Self {
        Self::failed("the model ran into its limit on output; `muster transcript` has what it wrote")
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self::Failed { error: error.into(), is_rate_limited: false }
    }
}

impl AgentEvent {
    /// The end of a turn after which the agent is idle, and goes on with any message in its queue.
    pub fn turn_ended(result: TurnResult) -> Self {
        Self::TurnEnded { result, then: Activity::Idle, answered: Answered::Consumed }
    }

    /// `item`, as the work of the subagent that `call` started, or else of the agent itself.
    pub fn item_of(call: Option<&str>, item: Item) -> Self {
        match call {
            Some(call) => Self::SubagentItem { call: call.to_owned(), item },
            None => Self::Item(item),
        }
    }
}
