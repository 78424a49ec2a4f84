//! The reducer: the one place where events become a launch's state, answer and usage. It does no I/O.

#[cfg(test)]
mod tests;

use super::{AgentEvent, Answered, TaskExit, TurnResult, Unexpected};
use crate::error::{Error, ErrorKind};
use crate::model::choice::Outcome;
use crate::model::entry::{Activity, Conversation, Exit};
use crate::model::record::{TurnEnd, Usage};
use crate::model::text::output_tail;
use crate::model::turn::Turn;

/// All that is recorded about a working agent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Status {
    pub activity: Activity,
    pub conversation: Option<Conversation>,
    pub version: Option<String>,
    pub usage: Option<Usage>,
    pub turns: u64,
    pub last_turn: Option<TurnEnd>,
}

/// Counts the messages of a launch. A key may be used again, and a number is not.
pub(crate) type MessageNumber = u64;

/// What an event means for those who wait.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Delivered(MessageNumber),
    NotDelivered(MessageNumber, Error),
    /// The agent dropped a message that it had accepted. No turn took place.
    Unanswered(MessageNumber, Turn),
    TurnEnded(Vec<MessageNumber>, Turn),
}

pub(crate) struct State {
    /// What messages call the agent.
    title: String,
    /// With the activity as the agent reported it.
    reported: Status,
    messages: Vec<PendingMessage>,
    message_count: MessageNumber,
    turn: OpenTurn,
}

/// A message that was handed to the agent and has not been answered.
struct PendingMessage {
    number: MessageNumber,
    key: String,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Sent,
    Accepted,
    Consumed,
}

#[derive(Default)]
struct OpenTurn {
    /// The id and the text of each part of the newest reply.
    parts: Vec<(String, String)>,
    stated_answer: Option<String>,
    denied_tools: Vec<String>,
    task_result: Option<TurnResult>,
}

impl State {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.to_owned(),
            reported: Status::default(),
            messages: Vec::new(),
            message_count: 0,
            turn: OpenTurn::default(),
        }
    }

    pub fn status(&self) -> Status {
        let mut status = self.reported.clone();
        // Agents look idle for a moment between taking a message and starting on it.
        if status.activity == Activity::Idle && self.has_unanswered() {
            status.activity = Activity::Busy;
        }
        status
    }

    /// Whether the agent has taken a message and not yet answered it.
    pub fn has_unanswered(&self) -> bool {
        self.messages.iter().any(|message| message.step != Step::Sent)
    }

    pub fn is_pending(&self, number: MessageNumber) -> bool {
        self.messages.iter().any(|message| message.number == number)
    }

    /// The number of the message that was sent last.
    pub fn newest_message(&self) -> MessageNumber {
        self.message_count
    }

    /// The agent, by name and version.
    pub fn agent(&self) -> String {
        match &self.reported.version {
            Some(version) => format!("{} {version}", self.title),
            None => self.title.clone(),
        }
    }

    /// The error for an agent whose interface is not what Muster knows.
    pub fn protocol_error(&self, Unexpected { step, what }: &Unexpected) -> Error {
        Error::new(ErrorKind::Agent, format!("{} did not behave as expected while {step}: {what}", self.agent()))
            .with_cure("If it was updated lately, try a version that docs/runtimes.md lists as tested.")
    }

    pub fn apply(&mut self, event: AgentEvent) -> Vec<Effect> {
        match event {
            AgentEvent::Version(version) => self.reported.version = Some(version),
            AgentEvent::Conversation(conversation) => self.reported.conversation = Some(conversation),
            AgentEvent::Activity(activity) => self.reported.activity = activity,

            AgentEvent::MessageSent(key) => {
                self.messages.retain(|message| message.step != Step::Sent);
                self.message_count += 1;
                self.messages.push(PendingMessage { number: self.message_count, key, step: Step::Sent });
            }
            AgentEvent::MessageAccepted(key) => return self.advance(&key, Step::Accepted),
            AgentEvent::MessageConsumed(key) => return self.advance(&key, Step::Consumed),
            AgentEvent::MessageDropped { key, error } => return self.drop_message(&key, &error),

            AgentEvent::Usage(more) => *self.reported.usage.get_or_insert_default() += more,
            AgentEvent::UsageTotal(total) => self.reported.usage = Some(total),

            AgentEvent::ReplyBegan => self.turn.forget_answer(),
            AgentEvent::Text { part, text } => {
                self.turn.parts.retain(|(id, _)| *id != part);
                self.turn.parts.push((part, text));
            }
            AgentEvent::MoreText(more) => match self.turn.parts.last_mut() {
                Some((_, text)) => text.push_str(&more),
                None => self.turn.parts.push((String::new(), more)),
            },
            AgentEvent::Answer(answer) => self.turn.stated_answer = Some(answer),
            AgentEvent::ToolDenied(tool) => self.turn.denied_tools.push(tool),
            AgentEvent::ToolCall { .. } | AgentEvent::Notice(_) | AgentEvent::Unreadable(_) => {}

            AgentEvent::TurnEnded { result, then, answered } => {
                self.reported.activity = then;
                let turn = std::mem::take(&mut self.turn).close(result);
                return self.end_turn(turn, answered);
            }
            AgentEvent::TaskResult(result) => self.turn.task_result = result,
            AgentEvent::TaskExited(exit) => {
                let turn = self.close_task(exit);
                return self.end_turn(turn, Answered::Consumed);
            }

            AgentEvent::Unreachable(unexpected) => {
                self.reported.activity = Activity::Unreachable(self.protocol_error(&unexpected).to_string());
            }
            AgentEvent::Lost(unexpected) => self.abandon(self.protocol_error(&unexpected).to_string()),
            AgentEvent::Panicked { task, cause } => {
                self.abandon(format!(
                    "Muster failed while {task}: {cause}. Stop and resume the launch, and report this."
                ));
            }
        }
        Vec::new()
    }

    fn advance(&mut self, key: &str, step: Step) -> Vec<Effect> {
        let found = self.messages.iter_mut().find(|message| message.key == key && message.step != Step::Consumed);
        let Some(message) = found else { return Vec::new() };
        match std::mem::replace(&mut message.step, step) {
            Step::Sent => vec![Effect::Delivered(message.number)],
            _ => Vec::new(),
        }
    }

    fn drop_message(&mut self, key: &str, error: &Error) -> Vec<Effect> {
        let effect = |message: PendingMessage| match message.step {
            Step::Sent => Effect::NotDelivered(message.number, error.clone()),
            _ => Effect::Unanswered(message.number, Turn::failed(error.message())),
        };
        self.messages.extract_if(.., |message| message.key == key).map(effect).collect()
    }

    fn abandon(&mut self, why: String) {
        self.messages.clear();
        self.reported.activity = Activity::Unreachable(why);
    }

    fn end_turn(&mut self, turn: Turn, answered: Answered) -> Vec<Effect> {
        self.reported.turns += 1;
        self.reported.last_turn = Some(turn.end.clone());
        let is_answered = |message: &mut PendingMessage| match answered {
            Answered::Consumed => message.step == Step::Consumed,
            Answered::Accepted => message.step != Step::Sent,
        };
        let numbers = self.messages.extract_if(.., is_answered).map(|message| message.number).collect();
        vec![Effect::TurnEnded(numbers, turn)]
    }

    /// A task has succeeded only if both its agent and its exit status say so.
    fn close_task(&mut self, task: TaskExit) -> Turn {
        let mut turn = std::mem::take(&mut self.turn);
        let has_succeeded = task.exit == Some(Exit::Code(0));
        let how = format!("{} {}", self.agent(), task.exit.as_ref().map_or("was lost".to_owned(), Exit::to_string));
        if !task.has_decoder {
            turn.stated_answer = Some(task.output.trim_end_matches(['\r', '\n']).to_owned());
            let mut turn = turn.close(match (task.was_stopped, has_succeeded) {
                (true, _) => TurnResult::Interrupted,
                (false, true) => TurnResult::Completed,
                (false, false) => TurnResult::failed(how),
            });
            turn.end.answer_truncated |= task.is_output_cut;
            return turn;
        }
        match turn.task_result.take().filter(|_| task.exit.is_some()) {
            Some(result) if has_succeeded || matches!(result, TurnResult::Failed { .. }) => turn.close(result),
            _ => {
                turn.forget_answer();
                turn.close(if task.was_stopped {
                    TurnResult::Interrupted
                } else if has_succeeded {
                    let unexpected = Unexpected::new("ending its task", "it reported no result");
                    TurnResult::failed(self.protocol_error(&unexpected).to_string())
                } else {
                    TurnResult::failed(format!("{how}:\n{}", output_tail(&task.output)))
                })
            }
        }
    }
}

impl OpenTurn {
    fn forget_answer(&mut self) {
        self.parts.clear();
        self.stated_answer = None;
    }

    fn close(self, result: TurnResult) -> Turn {
        let reply = || self.parts.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n");
        let mut turn = match result {
            TurnResult::Completed => Turn::new(Outcome::Completed, &self.stated_answer.unwrap_or_else(reply)),
            TurnResult::Interrupted => Turn::new(Outcome::Interrupted, &self.stated_answer.unwrap_or_else(reply)),
            TurnResult::Failed { error, is_rate_limited } => {
                let mut turn = Turn::new(Outcome::Failed, &self.stated_answer.unwrap_or_default()).because(&error);
                turn.end.rate_limited = is_rate_limited;
                turn
            }
        };
        turn.end.denied_tools = self.denied_tools;
        turn
    }
}
