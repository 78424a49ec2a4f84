//! What makes a launch a job that can run unwatched: its check, its retries, its caps and its place in the order.
//!
//! One launch may run its agent several times. Between two runs its entry goes back to the queue, or for another attempt
//! keeps its slot, and its attendant starts it again.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::budget::Caps;
use super::choice::{EndReason, State};
use super::duration::TimeLimit;
use super::entry::{Entry, Phase};
use super::id::{LaunchId, Process};
use super::is_default;
use super::record::{CheckResult, Usage, WaitingFor};

/// The queue of the launches that cannot start yet, even if a slot is free. Queues are named after accounts, so every
/// release reads this one as an account that is held.
pub(crate) const BLOCKED: &str = "(blocked)";
/// The queue of those that have waited out a retry's pause. A rate limit's hold does not make them wait again.
const RETRYING: &str = "(retrying)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Job {
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub after: Option<LaunchId>,
    #[serde(skip_serializing_if = "is_default")]
    pub check: Option<CheckPlan>,
    #[serde(skip_serializing_if = "is_default")]
    pub checked: Option<CheckResult>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: Option<Retries>,
    #[serde(skip_serializing_if = "is_default")]
    pub caps: Caps,
    /// For a helper, caps of the launches above it.
    #[serde(skip_serializing_if = "is_default")]
    pub caps_above: Caps,
    /// What its helpers have used.
    #[serde(skip_serializing_if = "is_default")]
    pub helpers_used: Option<Usage>,
    /// What the launches used that a batch has replaced with this one.
    #[serde(skip_serializing_if = "is_default")]
    pub used_before: Option<Usage>,
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// Set from the end of one run until the next has had its turn.
    #[serde(skip_serializing_if = "is_default")]
    pub rerun: Option<Rerun>,
    /// It waits for the job before it, or for a retry's time.
    #[serde(skip_serializing_if = "is_default")]
    pub is_blocked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub attendant: Option<Attendants>,
    /// The last event that `[notify]` has been run for.
    #[serde(skip_serializing_if = "is_default")]
    pub notified: u64,
    /// Its latest turn was over, and was stopped before its check or its retry was.
    #[serde(skip_serializing_if = "is_default")]
    pub was_cut_short: bool,
    /// The reason for its end, if version 1 has no word for it. The ending itself then says `stop`.
    #[serde(skip_serializing_if = "is_default")]
    pub end_reason: Option<EndReason>,
    /// `muster merge` has taken its work.
    #[serde(skip_serializing_if = "is_default")]
    pub is_merged: bool,
    /// It was taken out of the queue for another machine. No hook is told, and its record goes.
    #[serde(skip_serializing_if = "is_default")]
    pub is_moved: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CheckPlan {
    pub command: String,
    pub attempts: u32,
    pub timeout: TimeLimit,
    /// It is from `.muster.toml`, and so runs inside a fence even if the launch has none.
    pub is_projects: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retries {
    pub most: u32,
    pub used: u32,
    pub first_pause: Duration,
}

/// Why the agent is run again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Rerun {
    FailedCheck,
    /// `cause` completes "cut off by".
    Retry {
        cause: String,
        at: Timestamp,
    },
}

/// The launch's attendant, which is woken by SIGCONT, and the process that takes its place if it dies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attendants {
    pub main: Process,
    pub standby: Option<Process>,
}

impl CheckPlan {
    /// What the agent is told when the check has failed. `output` is the end of what that printed.
    pub fn feedback(&self, result: CheckResult, output: &str) -> String {
        let how = result
            .exit_code
            .map_or(format!("did not finish within {}", self.timeout), |code| format!("exited with code {code}"));
        let (command, attempts, output) = (&self.command, self.attempts, output.trim_end().replace('\0', ""));
        format!(
            "The check of your work failed (attempt {} of {attempts}). Find the cause and mend it; do not weaken the check.\n\n\
             `{command}` {how}. The end of its output:\n\n{output}",
            result.attempts
        )
    }
}

/// What the agent is told when it is to go on. `cause` completes "cut off by".
pub(crate) fn go_on_message(cause: &str) -> String {
    format!("Your work was cut off by {cause}. Go on from where you stopped, and do not repeat what is done.")
}

impl Job {
    /// Whether the agent gets to mend its work after `result`.
    pub fn has_attempt_after(&self, result: CheckResult) -> bool {
        !result.passed && self.check.as_ref().is_some_and(|check| result.attempts < check.attempts)
    }

    /// Whether a run that used `usage` was cut off before it told its cost, so that no later run can be held to the cap.
    pub fn has_lost_count_of_cost(&self, usage: Option<Usage>) -> bool {
        self.caps.cost.is_some() && usage.is_some_and(|usage| usage.tokens() > 0 && usage.cost_usd.is_none())
    }

    pub fn give_up_retries(&mut self) {
        if let Some(retries) = &mut self.retries {
            retries.most = retries.used;
        }
    }

    /// Whether a check or a retry may follow a turn.
    pub fn has_rounds(&self) -> bool {
        self.check.is_some() || self.retries.is_some()
    }

    /// Whether its agent may have to be started a second time.
    pub fn may_run_again(&self) -> bool {
        self.retries.is_some() || self.check.as_ref().is_some_and(|check| check.attempts > 1)
    }
}

impl Retries {
    /// What a launch shows during the pause before the latest one.
    pub fn describe(&self, cause: &str) -> String {
        format!("retry {} of {} after {cause}", self.used, self.most)
    }

    /// When the next one is due, if one is left. `named` is the provider's time.
    pub fn next(&self, named: Option<Timestamp>) -> Option<Timestamp> {
        let own = Timestamp::now() + super::retry::pause(self.first_pause, self.used);
        (self.used < self.most).then(|| named.map_or(own, |named| named.max(own)))
    }
}

impl Entry {
    /// All that counts toward its caps.
    pub fn spent(&self) -> Usage {
        Usage::default().plus(self.usage).plus(self.job.helpers_used).plus(self.job.used_before)
    }

    pub fn end_reason(&self) -> Option<EndReason> {
        self.ending().map(|ending| self.job.end_reason.unwrap_or(ending.reason))
    }

    /// The queue that it is in. Each has its own order, and can be held by itself.
    pub fn queue(&self) -> Option<String> {
        (self.state() == State::Queued).then(|| match self.job.rerun {
            _ if self.job.is_blocked => BLOCKED.to_owned(),
            Some(_) => RETRYING.to_owned(),
            None => self.account(),
        })
    }

    /// Puts it back into the queue until `at`, in the care of the attendant `waiter`.
    pub fn queue_retry(&mut self, waiter: Process, cause: &str, at: Timestamp) {
        let Some(retries) = &mut self.job.retries else { return };
        retries.used += 1;
        let detail = retries.describe(cause);
        self.phase =
            Phase::Queued { waiter, held: Some(WaitingFor { until: Some(at), ..WaitingFor::other("retry", &detail) }) };
        self.job.is_blocked = true;
        self.job.rerun = Some(Rerun::Retry { cause: cause.to_owned(), at });
    }

    /// Hands it to `attendant`, to be started again. For another attempt it keeps its slot.
    pub fn run_again(&mut self, attendant: Process, rerun: &Rerun) {
        self.job.was_cut_short = false;
        match rerun {
            Rerun::Retry { cause, at } => self.queue_retry(attendant, cause, *at),
            Rerun::FailedCheck => {
                self.phase = Phase::Reserved { launcher: attendant };
                self.job.rerun = Some(Rerun::FailedCheck);
            }
        }
    }

    /// Whether it is queued, and nothing ties it to this machine.
    pub fn can_move(&self) -> bool {
        let has_past = self.follows.is_some() || self.job.started_at.is_some() || self.job.rerun.is_some();
        self.state() == State::Queued && self.job.after.is_none() && !has_past
    }

    /// Lets it take its place in the queue.
    pub fn unblock(&mut self) {
        if let Phase::Queued { held, .. } = &mut self.phase {
            *held = None;
            self.job.is_blocked = false;
        }
    }

    /// The conversation, if the agent has got far enough to have saved it.
    pub fn saved_conversation(&self) -> Option<&str> {
        let has_begun = self.turns > 0 || self.usage.is_some() || self.request.resume.is_some();
        self.conversation.as_ref().filter(|_| has_begun).map(|conversation| conversation.id.as_str())
    }
}
