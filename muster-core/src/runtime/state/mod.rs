//! The reducer: the one place where events become a launch's state, answer, usage and transcript. It does no I/O.

mod background;
mod entries;
mod open_turn;
#[cfg(test)]
mod tests;

use self::background::Background;
pub(crate) use self::background::Hold;
use self::entries::Entries;
use self::open_turn::OpenTurn;
use super::{AgentEvent, Answered, Item, TYPED, TaskExit, TurnResult, Unexpected};
use crate::error::{Error, ErrorKind};
use crate::model::budget::Price;
use crate::model::entry::{Activity, Conversation, Exit};
use crate::model::record::{TurnEnd, Usage};
use crate::model::text::output_tail;
use crate::model::transcript::{TranscriptEntry, kind};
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
    /// Set while the agent has answered, and only its background work keeps the turn open.
    pub hold: Option<Hold>,
}

impl Status {
    /// Whether a message would begin a turn now. One that waits only for commands ends with the next message.
    pub fn takes_a_new_turn(&self) -> bool {
        self.activity == Activity::Idle
            || (self.activity == Activity::Busy && matches!(self.hold, Some(Hold::Commands(_))))
    }
}

/// Numbers the messages of a launch. Unlike a key, a number is never used twice.
pub(crate) type MessageNumber = u64;

/// What an event means for those who wait.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    Delivered(MessageNumber),
    NotDelivered(MessageNumber, Error),
    /// The agent had accepted the message, and no turn took it in.
    Unanswered(MessageNumber, Turn),
    TurnEnded(Vec<MessageNumber>, Turn),
}

pub(crate) struct State {
    /// What messages call the agent.
    title: String,
    /// The status as the agent reported it, which [`Self::status`] corrects.
    reported: Status,
    messages: Vec<PendingMessage>,
    message_count: MessageNumber,
    turn: OpenTurn,
    background: Background,
    entries: Entries,
    /// Why Muster itself can no longer follow the agent. Nothing that the agent reports takes that back.
    own_fault: Option<String>,
    pub price: Option<Price>,
    /// The tokens since the agent last told a cost.
    unpriced: Usage,
    /// The latest turn failed because the agent's process went without a word.
    pub has_crashed: bool,
}

/// A message that was handed to the agent and has not been answered.
struct PendingMessage {
    number: MessageNumber,
    key: String,
    /// It is kept until the transcript has it.
    text: String,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Sent,
    Accepted,
    Consumed,
}

impl State {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.to_owned(),
            reported: Status::default(),
            messages: Vec::new(),
            message_count: 0,
            turn: OpenTurn::default(),
            background: Background::default(),
            entries: Entries::default(),
            own_fault: None,
            price: None,
            unpriced: Usage::default(),
            has_crashed: false,
        }
    }

    pub fn status(&self) -> Status {
        let mut status = self.reported.clone();
        // Agents look idle for a moment between taking a message and starting on it.
        if status.activity == Activity::Idle && (self.has_unanswered() || self.turn.is_held) {
            status.activity = Activity::Busy;
        }
        if let Some(why) = &self.own_fault {
            status.activity = Activity::Unreachable(why.clone());
        }
        if let Some((usage, price)) = status.usage.as_mut().zip(self.price) {
            *usage.cost_usd.get_or_insert(0.0) += price.of(self.unpriced);
        }
        status.hold = self.background.hold().filter(|_| self.turn.is_held);
        status
    }

    /// The transcript's entries since the last call. They have no time yet.
    pub fn take_entries(&mut self) -> Vec<TranscriptEntry> {
        self.entries.take()
    }

    /// Whether the agent has taken a message and not yet answered it.
    pub fn has_unanswered(&self) -> bool {
        let is_owed = |step| step == Step::Accepted || (step == Step::Consumed && !self.turn.is_held);
        self.messages.iter().any(|message| is_owed(message.step))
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
            AgentEvent::Activity(activity) => self.set_activity(activity),

            AgentEvent::MessageSent { key, text } => {
                self.messages.retain(|message| message.step != Step::Sent);
                self.message_count += 1;
                self.messages.push(PendingMessage { number: self.message_count, key, text, step: Step::Sent });
            }
            AgentEvent::MessageAccepted(key) => return self.advance(&key, Step::Accepted),
            AgentEvent::MessageConsumed(key) => return self.consume(&key, None),
            AgentEvent::TypedConsumed(text) => return self.consume(TYPED, Some(text)),
            AgentEvent::MessageDropped { key, error } => return self.drop_message(&key, &error),

            AgentEvent::Usage(more) => {
                *self.reported.usage.get_or_insert_default() += more;
                let has_cost = more.cost_usd.is_some_and(|cost| cost > 0.0);
                self.unpriced = if has_cost { Usage::default() } else { self.unpriced.plus(Some(more)) };
            }
            AgentEvent::Checked { command, result, output } => {
                let text = format!("`{command}` {result}\n{output}");
                self.write(TranscriptEntry { failed: !result.passed, ..TranscriptEntry::new(kind::CHECK, &text) });
            }

            AgentEvent::ReplyBegan => {
                self.write_reply();
                self.turn.forget_answer();
            }
            AgentEvent::Text { part, text } => self.turn.set_part(part, text),
            AgentEvent::MoreText(more) => self.turn.append(&more),
            AgentEvent::Answer(answer) => self.turn.stated_answer = Some(answer),
            AgentEvent::ToolDenied(tool) => {
                self.write(TranscriptEntry { tool: Some(tool.clone()), ..TranscriptEntry::new(kind::DENIED, "") });
                self.turn.note_denial(tool);
            }
            AgentEvent::Item(Item::Message(text)) => return self.take_in(&text),
            AgentEvent::Item(item) => {
                self.write_reply();
                self.entries.add_item(None, item);
            }
            AgentEvent::SubagentItem { call, item } => self.entries.add_item(Some(call), item),

            AgentEvent::Background(running) => {
                self.background.set(running);
                if self.turn.is_held && self.background.hold().is_none() {
                    return self.close_turn(TurnResult::Completed, Answered::Consumed);
                }
            }
            AgentEvent::Resumed => self.turn.resume(),
            AgentEvent::WaitOver => return self.stop_waiting_for_commands(),
            AgentEvent::TurnEnded { result, then, answered } => {
                self.reported.activity = then;
                if result != TurnResult::Completed || self.background.hold().is_none() {
                    return self.close_turn(result, answered);
                }
                self.write_reply();
                self.turn.is_held = true;
            }
            AgentEvent::TaskResult(result) => self.turn.task_result = result,
            AgentEvent::TaskExited(exit) => return self.close_task(exit),
            AgentEvent::Ended(result) => return self.end_launch(result),

            AgentEvent::Unreadable(_) => {}
            AgentEvent::Unreachable(unexpected) => {
                self.set_activity(Activity::Unreachable(self.protocol_error(&unexpected).to_string()));
            }
            AgentEvent::Lost(unexpected) => {
                self.messages.clear();
                self.reported.activity = Activity::Unreachable(self.protocol_error(&unexpected).to_string());
            }
            AgentEvent::Panicked { task, cause } => {
                self.messages.clear();
                let why = format!("Muster failed while {task}: {cause}. Stop and resume the launch, and report this.");
                self.write(TranscriptEntry::new(kind::ERROR, &why));
                self.own_fault = Some(why);
            }
        }
        Vec::new()
    }

    /// Adds an entry, after what the agent has said so far.
    fn write(&mut self, entry: TranscriptEntry) {
        self.write_reply();
        self.entries.add(entry);
    }

    /// A reply is written only once something follows it. If nothing does, it is written as the answer.
    fn write_reply(&mut self) {
        if let Some(text) = self.turn.take_unwritten() {
            self.entries.add_item(None, Item::Text(text));
        }
    }

    fn set_activity(&mut self, activity: Activity) {
        match (&activity, &self.reported.activity) {
            (Activity::Waiting(now), Activity::Waiting(before))
                if (&now.kind, &now.request) == (&before.kind, &before.request) => {}
            (Activity::Waiting(what), _) => self.write(entries::waiting(what)),
            (Activity::Unreachable(why), before) if activity != *before => {
                self.write(TranscriptEntry::new(kind::ERROR, why));
            }
            _ => {}
        }
        self.reported.activity = activity;
    }

    fn unconsumed(&mut self, key: &str) -> Option<&mut PendingMessage> {
        self.messages.iter_mut().find(|message| message.key == key && message.step != Step::Consumed)
    }

    fn advance(&mut self, key: &str, step: Step) -> Vec<Effect> {
        let Some(message) = self.unconsumed(key) else { return Vec::new() };
        match std::mem::replace(&mut message.step, step) {
            Step::Sent => vec![Effect::Delivered(message.number)],
            _ => Vec::new(),
        }
    }

    /// `typed` is the text as the agent has it, for a message that may be a person's.
    fn consume(&mut self, key: &str, typed: Option<String>) -> Vec<Effect> {
        let own = self.unconsumed(key).map(|message| std::mem::take(&mut message.text));
        let Some(text) = own.or(typed) else { return Vec::new() };
        let mut effects = self.take_in(&text);
        effects.extend(self.advance(key, Step::Consumed));
        effects
    }

    /// A message begins a turn, or joins the open one.
    fn take_in(&mut self, text: &str) -> Vec<Effect> {
        let effects = self.stop_waiting_for_commands();
        self.write(TranscriptEntry::new(kind::MESSAGE, text));
        self.turn.resume();
        self.turn.messages += 1;
        effects
    }

    fn stop_waiting_for_commands(&mut self) -> Vec<Effect> {
        match self.background.hold() {
            Some(Hold::Commands(_)) if self.turn.is_held => self.close_turn(TurnResult::Completed, Answered::Consumed),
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

    fn close_turn(&mut self, result: TurnResult, answered: Answered) -> Vec<Effect> {
        if matches!(result, TurnResult::Failed { .. }) {
            self.write_reply();
        }
        let mut turn = std::mem::take(&mut self.turn).close(result);
        turn.end.unfinished = self.background.release();
        self.entries.add_end(&turn, self.reported.usage);
        self.reported.turns += 1;
        self.reported.last_turn = Some(turn.end.clone());

        let mut take = |step| {
            self.messages
                .extract_if(.., |message| message.step == step)
                .map(|message| message.number)
                .collect::<Vec<_>>()
        };
        let consumed = take(Step::Consumed);
        let passed_over = if answered == Answered::Accepted { take(Step::Accepted) } else { Vec::new() };
        let mut effects: Vec<Effect> = passed_over
            .into_iter()
            .map(|number| Effect::Unanswered(number, turn.for_a_message_passed_over()))
            .collect();
        effects.push(Effect::TurnEnded(consumed, turn));
        effects
    }

    /// Those who wait learn from the registry that the launch has ended.
    fn end_launch(&mut self, result: TurnResult) -> Vec<Effect> {
        let is_open = self.turn.is_open || self.has_unanswered();
        self.has_crashed |= is_open && matches!(result, TurnResult::Failed { .. });
        self.messages.clear();
        let effects = if is_open { self.close_turn(result, Answered::Consumed) } else { Vec::new() };
        self.entries.add_late_usage(self.reported.usage);
        effects
    }

    /// A task has succeeded only if both its agent and its exit status say so.
    fn close_task(&mut self, task: TaskExit) -> Vec<Effect> {
        let has_succeeded = task.exit == Some(Exit::Code(0));
        let how = format!("{} {}", self.agent(), task.exit.as_ref().map_or("was lost".to_owned(), Exit::to_string));
        let was_killed = matches!(task.exit, Some(Exit::Signal(_) | Exit::Code(128..)));
        let is_silent = self.turn.task_result.is_none() && (was_killed || (task.has_decoder && !has_succeeded));
        self.has_crashed = is_silent && !task.was_stopped;
        let result = match self.turn.task_result.take().filter(|_| task.exit.is_some()) {
            _ if !task.has_decoder => {
                self.turn.stated_answer = Some(task.output.trim_end_matches(['\r', '\n']).to_owned());
                self.turn.is_cut = task.is_output_cut;
                match (task.was_stopped, has_succeeded) {
                    (true, _) => TurnResult::Interrupted,
                    (false, true) => TurnResult::Completed,
                    (false, false) => TurnResult::failed(how),
                }
            }
            Some(result) if has_succeeded || matches!(result, TurnResult::Failed { .. }) => result,
            _ => {
                self.write_reply();
                self.turn.forget_answer();
                if task.was_stopped {
                    TurnResult::Interrupted
                } else if has_succeeded {
                    let unexpected = Unexpected::new("ending its task", "it reported no result");
                    TurnResult::failed(self.protocol_error(&unexpected).to_string())
                } else {
                    TurnResult::failed(format!("{how}:\n{}", output_tail(&task.output)))
                }
            }
        };
        self.close_turn(result, Answered::Consumed)
    }
}
