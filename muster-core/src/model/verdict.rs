//! How a job came out. It follows from the entry alone, so the launches of every release have one.

use super::choice::{EndReason, JobVerdict, Outcome, State};
use super::entry::Entry;

impl Entry {
    /// `None` while it runs. A session between turns has the verdict of its latest turn.
    pub fn verdict(&self) -> Option<JobVerdict> {
        let Some(reason) = self.end_reason() else {
            return match self.state() {
                State::Waiting if self.waiting_for().is_some_and(|what| what.is_rate_limit()) => None,
                State::Waiting | State::Unreachable | State::Unknown => Some(JobVerdict::NeedsYou),
                State::Idle if self.turns > 0 && self.job.rerun.is_none() => {
                    Some(self.verdict_of_turn(JobVerdict::Stopped))
                }
                _ => None,
            };
        };
        Some(match reason {
            EndReason::Skipped => JobVerdict::Skipped,
            EndReason::Budget => JobVerdict::OverBudget,
            EndReason::Startup | EndReason::Error | EndReason::Lost | EndReason::Memory | EndReason::NodeFailure => {
                JobVerdict::Failed
            }
            _ => {
                let ending = self.ending()?;
                let has_crashed = ending.error.is_some() || ending.exit.as_ref().is_some_and(|exit| !exit.is_success());
                self.verdict_of_turn(if reason == EndReason::Exit && has_crashed {
                    JobVerdict::Failed
                } else {
                    JobVerdict::Stopped
                })
            }
        })
    }

    /// `unfinished` is for a job that has no whole turn to be judged by.
    fn verdict_of_turn(&self, unfinished: JobVerdict) -> JobVerdict {
        let is_whole = !self.job.was_cut_short && self.job.rerun.is_none();
        let Some(turn) = self.last_turn.as_ref().filter(|turn| is_whole && turn.outcome != Outcome::Interrupted) else {
            return unfinished;
        };
        let has_changed_nothing = self.changes.is_some_and(|changes| changes.files == 0);
        match self.job.checked.map(|check| check.passed) {
            _ if turn.outcome == Outcome::Failed => JobVerdict::Failed,
            Some(false) => JobVerdict::CheckFailed,
            Some(true) if !has_changed_nothing => JobVerdict::Passed,
            _ if !turn.denied_tools.is_empty() => JobVerdict::NeedsYou,
            _ if has_changed_nothing => JobVerdict::NoChanges,
            _ => JobVerdict::Unchecked,
        }
    }

    /// The verdict, once a job that comes after this one need not wait any longer.
    pub fn final_verdict(&self) -> Option<JobVerdict> {
        self.verdict().filter(|_| self.ending().is_some() || self.state() == State::Idle)
    }
}
