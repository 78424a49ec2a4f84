//! What a runtime reports as its agent works, and the messages that are on their way through it.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};

use crate::error::{Error, ErrorKind, Result};
use crate::model::entry::{Activity, Conversation};
use crate::model::record::{TurnEnd, Usage};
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

pub(crate) struct SessionTracker {
    /// As the runtime reported it.
    reported: RefCell<Status>,
    pending: RefCell<Vec<PendingMessage>>,
    published: watch::Sender<Status>,
    /// Called before anyone is woken, so that whoever acts on a change finds it recorded.
    record: Box<dyn Fn(&Status)>,
    /// Called with each answer before its turn is recorded. No answer stays in memory.
    save_answer: Box<dyn Fn(&str)>,
}

/// A message that was handed to the agent and has not been answered.
struct PendingMessage {
    key: String,
    step: Step,
    answered: oneshot::Sender<Rc<Turn>>,
}

enum Step {
    Sent(oneshot::Sender<Result<()>>),
    /// The agent has it, perhaps in a queue.
    Accepted,
    /// It is part of the running turn.
    Consumed,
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

impl SessionTracker {
    pub fn new(record: impl Fn(&Status) + 'static, save_answer: impl Fn(&str) + 'static) -> Self {
        Self {
            reported: RefCell::default(),
            pending: RefCell::default(),
            published: watch::Sender::default(),
            record: Box::new(record),
            save_answer: Box::new(save_answer),
        }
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
        let mut changes = self.changes();
        let _sender_outlives_this = changes.wait_for(is_reached).await;
    }

    pub fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.reported.borrow_mut());
        let mut status = self.reported.borrow().clone();
        // Agents look idle for a moment between taking a message and starting on it.
        if status.activity == Activity::Idle && self.has_unanswered() {
            status.activity = Activity::Busy;
        }
        if *self.published.borrow() != status {
            (self.record)(&status);
            self.published.send_replace(status);
        }
    }

    pub fn set_activity(&self, activity: Activity) {
        self.update(|status| status.activity = activity);
    }

    pub fn add_usage(&self, more: Usage) {
        self.update(|status| *status.usage.get_or_insert_default() += more);
    }

    /// Whether the agent has taken a message and not yet answered it.
    pub fn has_unanswered(&self) -> bool {
        self.pending.borrow().iter().any(|message| !matches!(message.step, Step::Sent(_)))
    }

    /// Notes a message, by a key of the runtime's choosing, just before it is handed over.
    pub fn expect(&self, key: &str) -> Ticket {
        let ((accept, accepted), (answer, answered)) = (oneshot::channel(), oneshot::channel());
        let mut pending = self.pending.borrow_mut();
        pending.retain(|message| !matches!(&message.step, Step::Sent(sender) if sender.is_closed()));
        pending.push(PendingMessage { key: key.to_owned(), step: Step::Sent(accept), answered: answer });
        Ticket { accepted, answered }
    }

    pub fn accepted(&self, key: &str) {
        self.advance(key, Step::Accepted);
    }

    pub fn consumed(&self, key: &str) {
        self.advance(key, Step::Consumed);
    }

    fn advance(&self, key: &str, step: Step) {
        let mut pending = self.pending.borrow_mut();
        let message = pending.iter_mut().find(|message| message.key == key && !matches!(message.step, Step::Consumed));
        let before = message.map(|message| std::mem::replace(&mut message.step, step));
        drop(pending);
        self.update(|_| {});
        if let Some(Step::Sent(sender)) = before {
            let _sender_gave_up = sender.send(Ok(()));
        }
    }

    /// The agent will not act on this message.
    pub fn dropped(&self, key: &str, why: &str) {
        let pending: Vec<PendingMessage> =
            self.pending.borrow_mut().extract_if(.., |message| message.key == key).collect();
        self.update(|_| {});
        for message in pending {
            match message.step {
                Step::Sent(sender) => drop(sender.send(Err(Error::new(ErrorKind::NotDelivered, why)))),
                _ => drop(message.answered.send(Rc::new(Turn::failed(why)))),
            }
        }
    }

    /// The agent can no longer be followed, so nobody is to wait for it.
    pub fn abandon(&self, why: &str) {
        self.pending.take();
        self.set_activity(Activity::Unreachable(why.to_owned()));
    }

    /// Runs `work` as a task of its own. If that panics, the session becomes unreachable, with the cause.
    pub async fn supervise(&self, what: &str, work: impl Future<Output = ()> + 'static) {
        if let Err(failure) = tokio::task::spawn_local(work).await
            && failure.is_panic()
        {
            tracing::error!(%failure, what, "a task of the supervisor's panicked");
            self.abandon(&format!(
                "Muster failed while {what}: {failure}. Stop and resume the launch, and report this."
            ));
        }
    }

    /// Records a turn, and gives it to the senders of the messages that it took in.
    pub fn turn_ended(&self, turn: Turn, then: Activity) {
        self.end_turn(turn, then, |step| matches!(step, Step::Consumed));
    }

    /// As [`Self::turn_ended`], when the messages in the agent's queue are over as well.
    pub fn all_ended(&self, turn: Turn, then: Activity) {
        self.end_turn(turn, then, |step| !matches!(step, Step::Sent(_)));
    }

    fn end_turn(&self, turn: Turn, then: Activity, is_over: fn(&Step) -> bool) {
        (self.save_answer)(&turn.answer);
        let turn = Rc::new(turn);
        let pending: Vec<PendingMessage> =
            self.pending.borrow_mut().extract_if(.., |message| is_over(&message.step)).collect();
        self.update(|status| {
            status.turns += 1;
            status.last_turn = Some(turn.end.clone());
            status.activity = then;
        });
        for message in pending {
            let _nobody_waits = message.answered.send(Rc::clone(&turn));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_makes_the_session_unreachable_and_frees_its_senders() {
        let tracker = SessionTracker::new(|_| {}, |_| {});
        let ticket = tracker.expect("message");
        tracker.accepted("message");
        let tasks = tokio::task::LocalSet::new();
        tasks.run_until(tracker.supervise("idling", async {})).await;
        assert_eq!(tracker.activity(), Activity::Running);
        tasks.run_until(tracker.supervise("following the agent", async { panic!("an empty list") })).await;
        let Activity::Unreachable(why) = tracker.activity() else { panic!("{:?}", tracker.activity()) };
        assert!(why.contains("following the agent") && why.contains("an empty list"), "{why}");
        assert!(ticket.answered.await.is_err());
    }
}
