//! Runs a launch's events through the reducer, and wakes whoever waits for the result.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use jiff::Timestamp;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use super::recording::{Line, Recording};
use super::state::{Effect, MessageNumber};
use super::{AgentEvent, Decoder, Situation, State, Status, Unexpected};
use crate::error::{Error, Result};
use crate::model::budget::Price;
use crate::model::entry::Activity;
use crate::model::transcript::TranscriptEntry;
use crate::model::turn::Turn;

/// Where a tracker stores what it learns. It is told before anyone is woken.
pub(crate) trait StatusSink {
    fn save_status(&self, status: &Status);

    /// Comes before the status that counts the turn. No answer stays in memory.
    fn save_answer(&self, answer: &str);

    /// Comes before the status that it leads to.
    fn save_entry(&self, entry: &TranscriptEntry);
}

pub(crate) struct SessionTracker {
    state: RefCell<State>,
    senders: RefCell<HashMap<MessageNumber, Sender>>,
    published: watch::Sender<Status>,
    sink: Rc<dyn StatusSink>,
    recording: Recording,
    /// Shows the conversation, for an agent that does not do so itself.
    display: OnceCell<Display>,
}

type Display = Box<dyn Fn(Shown)>;

/// What a display is given.
pub(crate) enum Shown<'a> {
    Entry(&'a TranscriptEntry),
    /// A piece of the reply, as it streams. An entry repeats it later.
    Text(&'a str),
}

/// The tracker's end of a [`Ticket`].
struct Sender {
    accepted: Option<oneshot::Sender<Result<()>>>,
    answered: oneshot::Sender<Rc<Turn>>,
}

/// The sender's end of a message.
pub(crate) struct Ticket {
    accepted: oneshot::Receiver<Result<()>>,
    pub answered: oneshot::Receiver<Rc<Turn>>,
}

impl Ticket {
    /// Whether the agent took the message, or `None` if that is not known by `deadline`.
    pub async fn accepted(&mut self, deadline: Instant) -> Option<Result<()>> {
        timeout_at(deadline, &mut self.accepted).await.ok()?.ok()
    }
}

fn tell<T>(sender: oneshot::Sender<T>, value: T) {
    if sender.send(value).is_err() {
        tracing::trace!("the sender of a message no longer waits");
    }
}

impl SessionTracker {
    pub fn new(title: &str, sink: Rc<dyn StatusSink>, recording: Recording) -> Self {
        Self {
            state: RefCell::new(State::new(title)),
            senders: RefCell::default(),
            published: watch::Sender::default(),
            sink,
            recording,
            display: OnceCell::new(),
        }
    }

    /// Gives a cost to the tokens for which the agent tells none.
    pub fn with_price(self, price: Option<Price>) -> Self {
        self.state.borrow_mut().price = price;
        self
    }

    /// Whether the latest turn failed because the agent's process went without a word.
    pub fn has_crashed(&self) -> bool {
        self.state.borrow().has_crashed
    }

    pub fn display_with(&self, display: impl Fn(Shown) + 'static) {
        self.display.get_or_init(|| Box::new(display));
    }

    pub fn status(&self) -> Status {
        self.published.borrow().clone()
    }

    pub fn activity(&self) -> Activity {
        self.published.borrow().activity.clone()
    }

    pub fn changes(&self) -> watch::Receiver<Status> {
        self.published.subscribe()
    }

    /// Returns once `is_reached` holds.
    pub async fn until(&self, is_reached: impl FnMut(&Status) -> bool) {
        self.changes().wait_for(is_reached).await.expect("the tracker holds the sender");
    }

    /// Whether the agent has taken a message and not yet answered it.
    pub fn has_unanswered(&self) -> bool {
        self.state.borrow().has_unanswered()
    }

    /// The agent, by name and version.
    pub fn agent(&self) -> String {
        self.state.borrow().agent()
    }

    pub fn protocol_error(&self, unexpected: &Unexpected) -> Error {
        self.state.borrow().protocol_error(unexpected)
    }

    /// Takes an event that needs no decoding.
    pub fn emit(&self, event: AgentEvent) {
        self.recording.add(&Line::<(), _>::Event(&event));
        self.apply(event);
    }

    /// Decodes `input`, and takes its events.
    pub fn feed<D: Decoder + ?Sized>(&self, decoder: &mut D, input: D::Input) {
        let situation = Situation { now: Timestamp::now(), has_unanswered: self.has_unanswered() };
        self.recording.add(&Line::<_, ()>::Input(situation.now, &input));
        let mut events = Vec::new();
        decoder.decode(input, situation, &mut events);
        for event in events {
            self.apply(event);
        }
    }

    /// Notes a message, by a key of the runtime's choosing, just before it is handed over.
    pub fn expect(&self, key: &str, text: &str) -> Ticket {
        self.emit(AgentEvent::MessageSent { key: key.to_owned(), text: text.to_owned() });
        let (accept, accepted) = oneshot::channel();
        let (answer, answered) = oneshot::channel();
        let sender = Sender { accepted: Some(accept), answered: answer };
        self.senders.borrow_mut().insert(self.state.borrow().newest_message(), sender);
        Ticket { accepted, answered }
    }

    /// Runs `work` as a task of its own. If that panics, the session becomes unreachable, with the cause.
    /// `task` completes "Muster failed while".
    pub async fn supervise<T: 'static>(&self, task: &str, work: impl Future<Output = T> + 'static) -> Option<T> {
        match tokio::task::spawn_local(work).await {
            Ok(value) => return Some(value),
            Err(failure) if failure.is_panic() => {
                tracing::error!(%failure, task, "a task of the supervisor's panicked");
                self.emit(AgentEvent::Panicked { task: task.to_owned(), cause: failure.to_string() });
            }
            Err(cancelled) => tracing::debug!(%cancelled, task),
        }
        None
    }

    fn apply(&self, event: AgentEvent) {
        let show = |shown: Shown| self.display.get().map_or((), |display| display(shown));
        match &event {
            AgentEvent::Unreadable(kind) => tracing::debug!(kind, "a message of the agent's was skipped"),
            AgentEvent::MoreText(text) => show(Shown::Text(text)),
            _ => {}
        }
        let effects = self.state.borrow_mut().apply(event);
        let entries = self.state.borrow_mut().take_entries();
        for entry in entries {
            let entry = TranscriptEntry { at: Timestamp::now(), ..entry };
            self.sink.save_entry(&entry);
            show(Shown::Entry(&entry));
        }
        for effect in &effects {
            if let Effect::TurnEnded(_, turn) = effect {
                self.sink.save_answer(&turn.answer);
            }
        }
        let status = self.state.borrow().status();
        if *self.published.borrow() != status {
            self.sink.save_status(&status);
            self.published.send_replace(status);
        }
        for effect in effects {
            match effect {
                Effect::Delivered(number) => self.confirm(number, Ok(())),
                Effect::NotDelivered(number, error) => self.confirm(number, Err(error)),
                Effect::Unanswered(number, turn) => self.answer(&[number], turn),
                Effect::TurnEnded(numbers, turn) => self.answer(&numbers, turn),
            }
        }
        self.senders.borrow_mut().retain(|&number, _| self.state.borrow().is_pending(number));
    }

    fn confirm(&self, number: MessageNumber, result: Result<()>) {
        if let Some(sender) = self.senders.borrow_mut().get_mut(&number).and_then(|sender| sender.accepted.take()) {
            tell(sender, result);
        }
    }

    fn answer(&self, numbers: &[MessageNumber], turn: Turn) {
        let turn = Rc::new(turn);
        for sender in numbers.iter().filter_map(|number| self.senders.borrow_mut().remove(number)) {
            tell(sender.answered, Rc::clone(&turn));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unsaved;

    impl StatusSink for Unsaved {
        fn save_status(&self, _: &Status) {}
        fn save_answer(&self, _: &str) {}
        fn save_entry(&self, _: &TranscriptEntry) {}
    }

    #[tokio::test]
    async fn a_task_that_panics_makes_the_session_unreachable_and_frees_its_senders() {
        let tracker = SessionTracker::new("Agent", Rc::new(Unsaved), Recording::default());
        let ticket = tracker.expect("message", "");
        tracker.emit(AgentEvent::MessageAccepted("message".into()));
        let tasks = tokio::task::LocalSet::new();
        tasks.run_until(tracker.supervise("idling", async {})).await;
        assert_eq!(tracker.activity(), Activity::Running);
        tasks.run_until(tracker.supervise::<()>("following the agent", async { panic!("an empty list") })).await;
        tracker.emit(AgentEvent::Activity(Activity::Idle));
        let Activity::Unreachable(why) = tracker.activity() else { panic!("{:?}", tracker.activity()) };
        assert!(why.contains("following the agent") && why.contains("an empty list"), "{why}");
        assert!(ticket.answered.await.is_err());
    }
}
