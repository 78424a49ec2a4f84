//! Whether a launch whose agent has gone is to run again.

use jiff::Timestamp;

use super::Supervisor;
use crate::model::budget::zone;
use crate::model::choice::{EndReason, Outcome};
use crate::model::entry::{Activity, Ending, Exit};
use crate::model::job::Rerun;
use crate::model::record::TurnEnd;
use crate::model::retry::{passing_fault, time_named_in};
use crate::runtime::Status;

/// The exit statuses for SIGHUP, SIGINT and SIGTERM, with which a person ends a program.
const ENDED_BY_A_PERSON: [i32; 3] = [129, 130, 143];

/// How long after its connection is lost an agent's process may take to exit.
const EXIT_TIME: std::time::Duration = std::time::Duration::from_millis(500);

impl Supervisor {
    /// When the retry after `turn` is due, if one is left.
    pub(super) fn retry_time(&self, turn: &TurnEnd) -> Option<Timestamp> {
        let retries = self.rounds.retries.get()?;
        let now = Timestamp::now().to_zoned_datetime(zone(&self.own_env));
        let named = turn.error.as_deref().and_then(|error| time_named_in(error, &now));
        retries.next(named.max(self.recorder.limited_until()))
    }

    /// With retries, an agent that stops answering in one of Muster's turns has crashed, whether or not its process is gone.
    pub(super) async fn session_lost(&self) -> Ending {
        let (Some(session), tracker) = (self.session.get(), &self.context.tracker) else {
            return std::future::pending().await;
        };
        if self.claimed.job.retries.is_some() && !self.context.is_task() {
            let is_unreachable = |status: &Status| matches!(status.activity, Activity::Unreachable(_));
            tokio::select! {
                () = tracker.until(is_unreachable) => {}
                _ = session.lost() => {}
            }
            let has_retry = self.rounds.retries.get().is_some_and(|retries| retries.next(None).is_some());
            if has_retry && self.rounds.is_ours.get() {
                self.note_lost_session().await;
                return Ending {
                    exit: Some(Exit::Code(1)),
                    ..Ending::because(EndReason::Exit, "its agent stopped answering")
                };
            }
            self.recorder.show_unreachable(&tracker.status());
        }
        Ending::because(EndReason::Exit, session.lost().await)
    }

    /// Notes the loss, and waits a moment: if the agent's process is exiting, its exit status tells more.
    pub(super) async fn note_lost_session(&self) {
        self.has_lost_session.set(true);
        tokio::time::sleep(EXIT_TIME).await;
    }

    pub(super) fn rerun_after(&self, ending: &Ending) -> Option<Rerun> {
        let tracker = &self.context.tracker;
        let was_ended = ending.exit.as_ref().is_some_and(|exit| ENDED_BY_A_PERSON.contains(&exit.status()));
        if ending.reason != EndReason::Exit || self.was_told_to_stop.get() || was_ended {
            return None;
        }
        let turn = tracker.status().last_turn?;
        let is_process = self.context.is_task() && !self.is_session_task();
        if is_process && turn.outcome == Outcome::Completed {
            let checked = self.rounds.checked.get()?;
            return self.claimed.job.has_attempt_after(checked).then_some(Rerun::FailedCheck);
        }
        let has_crashed = tracker.has_crashed() || self.has_lost_session.get();
        if self.claimed.job.has_lost_count_of_cost(tracker.status().usage) {
            return None;
        }
        let cause = passing_fault(&turn).filter(|_| is_process).or(has_crashed.then_some("a crash"))?;
        Some(Rerun::Retry { cause: cause.to_owned(), at: self.retry_time(&turn)? })
    }
}
