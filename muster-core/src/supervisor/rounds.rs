//! What follows a turn before its end is recorded: the check, another attempt or a retry, and the sync of the worktree.
//!
//! All the turns that this takes are one round. An agent that is still there is sent a message. One whose process is gone
//! is started again, as [`super::rerun`] decides.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Supervisor;
use crate::error::Trace;
use crate::model::choice::{EndReason, Outcome};
use crate::model::entry::{Activity, Ending, Entry};
use crate::model::job::{Job, Retries, go_on_message};
use crate::model::record::{CheckResult, TurnEnd, WaitingFor};
use crate::model::retry::passing_fault;
use crate::model::turn::Turn;
use crate::runtime::{Message, Status};
use crate::sys::time::sleep_until_clock;

/// How long an agent gets to take one of Muster's own messages.
const DELIVERY_TIME: Duration = Duration::from_secs(75);

pub(super) struct Rounds {
    /// Muster has sent a message since the last round. A turn that a person typed is not checked.
    pub is_ours: Cell<bool>,
    pub is_checking: watch::Sender<bool>,
    pub interrupts: Notify,
    /// The latest check of this round.
    pub checked: Cell<Option<CheckResult>>,
    pub retries: Cell<Option<Retries>>,
    /// How many turns the rounds that are over have had.
    pub settled_turns: Cell<u64>,
    /// The check of the latest round that is over, and its last turn if Muster added that.
    result: RefCell<(Option<CheckResult>, Option<TurnEnd>)>,
}

impl Rounds {
    pub fn new(Entry { job, .. }: &Entry, has_message: bool) -> Self {
        Self {
            is_ours: Cell::new(has_message),
            is_checking: watch::Sender::new(false),
            interrupts: Notify::new(),
            checked: Cell::new(job.checked.filter(|checked| job.has_attempt_after(*checked))),
            retries: Cell::new(job.retries),
            settled_turns: Cell::new(0),
            result: RefCell::default(),
        }
    }
}

/// What comes after a turn.
enum Next {
    Nothing,
    Interrupted,
    Turn,
}

fn is_at_rest(status: &Status) -> bool {
    matches!(status.activity, Activity::Idle | Activity::Unreachable(_))
}

impl Supervisor {
    /// Returns when a task or a `--once` session has had its round.
    pub(super) async fn follow_turns(&self) -> Ending {
        let (tracker, rounds) = (&self.context.tracker, &self.rounds);
        if self.context.is_task() && !self.is_session_task() {
            return std::future::pending().await;
        }
        loop {
            tracker.until(|status| status.turns > rounds.settled_turns.get()).await;
            if self.claimed.job.has_rounds() {
                self.finish_round().await;
            }
            let settled = tracker.status();
            rounds.settled_turns.set(settled.turns);
            // For these, the end of the launch syncs the worktree and records the turn.
            if self.context.is_task() {
                return self.session_task_ending();
            } else if self.limits.once {
                return Ending::now(EndReason::Once);
            }
            rounds.checked.set(None);
            self.sync_work().await;
            self.recorder.release(settled, &tracker.status());
        }
    }

    async fn finish_round(&self) {
        let mut has_added_turns = false;
        let is_cut_short = loop {
            match self.follow_turn().await {
                Next::Turn => has_added_turns = true,
                Next::Nothing => break false,
                Next::Interrupted => break true,
            }
        };
        let checked = self.rounds.checked.get();
        self.change_job(move |job| {
            // A failure stands until a check has passed.
            job.checked = checked.or(job.checked.filter(|earlier| !earlier.passed));
            job.was_cut_short = is_cut_short;
        });
        self.rounds.result.replace((checked, self.context.tracker.status().last_turn.filter(|_| has_added_turns)));
    }

    async fn follow_turn(&self) -> Next {
        let tracker = &self.context.tracker;
        // No message goes in while the files are checked.
        let sending_guard = loop {
            tracker.until(is_at_rest).await;
            let guard = self.sending.lock().await;
            if is_at_rest(&tracker.status()) {
                break guard;
            }
        };
        let is_ours = self.rounds.is_ours.take();
        let Some(turn) = tracker.status().last_turn.filter(|_| is_ours) else { return Next::Nothing };
        if let Some((cause, at)) = passing_fault(&turn).zip(self.retry_time(&turn)) {
            drop(sending_guard);
            return self.retry(cause, at).await;
        }
        let Some(plan) = self.claimed.job.check.as_ref().filter(|_| turn.outcome == Outcome::Completed) else {
            return Next::Nothing;
        };
        match self.run_check().await {
            None => Next::Interrupted,
            Some(result) if self.claimed.job.has_attempt_after(result) => {
                self.tell_agent(plan.feedback(result, &self.home.state(self.claimed.id).check_output())).await
            }
            Some(_) => Next::Nothing,
        }
    }

    async fn retry(&self, cause: &str, at: Timestamp) -> Next {
        let (tracker, rounds) = (&self.context.tracker, &self.rounds);
        let Some(retries) = rounds.retries.get().map(|before| Retries { used: before.used + 1, ..before }) else {
            return Next::Nothing;
        };
        rounds.retries.set(Some(retries));
        self.change_job(move |job| job.retries = Some(retries));
        self.recorder.show_pause(Some(WaitingFor::rate_limit(&retries.describe(cause), Some(at))), &tracker.status());
        let pause = async {
            sleep_until_clock(at).await;
            self.sending.lock().await
        };
        let turns = tracker.status().turns;
        let waited = tokio::select! {
            biased;
            // Another message takes the retry's place.
            () = tracker.until(|now| !is_at_rest(now) || now.turns > turns) => Err(Next::Turn),
            () = rounds.interrupts.notified() => Err(Next::Interrupted),
            guard = pause => Ok(guard),
        };
        self.recorder.show_pause(None, &tracker.status());
        match waited {
            Ok(_sending_guard) => self.tell_agent(go_on_message(cause)).await,
            Err(next) => next,
        }
    }

    /// The caller holds `sending`.
    async fn tell_agent(&self, text: String) -> Next {
        if self.reached_cap().await.is_some() {
            // The watch over the caps ends the launch.
            return std::future::pending().await;
        }
        let message = Message { text, typed: false, deadline: Instant::now() + DELIVERY_TIME };
        let sent = async { self.receptive_session()?.send(&message).await }.await;
        self.rounds.is_ours.set(sent.is_ok());
        sent.or_trace("give the agent another turn").map_or(Next::Nothing, |_| Next::Turn)
    }

    /// What the sender of a message gets, once the round of `turn` is over.
    pub(super) fn answer_of_round(&self, turn: &Turn) -> Turn {
        let (check, added) = self.rounds.result.borrow().clone();
        let Some(end) = added else { return Turn { check, ..turn.clone() } };
        let answer = std::fs::read_to_string(self.home.state(self.claimed.id).answer()).or_trace("read the answer");
        Turn { end, answer: answer.unwrap_or_default(), check }
    }

    /// Whether a turn is over, and its round is not.
    pub(super) fn is_in_a_round(&self) -> bool {
        self.claimed.job.has_rounds() && self.context.tracker.status().turns > self.rounds.settled_turns.get()
    }

    pub(super) fn change_job(&self, change: impl Fn(&mut Job) + Send + 'static) {
        self.recorder.writer.submit(move |row| {
            row.update(|entry| change(&mut entry.job)).or_trace("record a check or a retry");
        });
    }
}
