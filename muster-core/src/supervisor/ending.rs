//! Ending a launch so that nothing of it is left.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::{Supervisor, request_stop};
use crate::cleanup;
use crate::control::StartupEvent;
use crate::error::{Error, ErrorKind, Result};
use crate::model::choice::{EndReason, Kind};
use crate::model::entry::{Activity, Ending, Entry, Phase};
use crate::process_tree::Members;
use crate::runtime::Prompt;
use crate::scratch;
use crate::sys::checkpoint;
use crate::sys::files::remove_tree;

impl Supervisor {
    pub(super) async fn end(&self, outcome: Result<Ending>) {
        let (id, was_ready) = (self.claimed.id, self.recorder.begin_ending());
        let may_have_acted = self.context.prompt.get() != Prompt::Held;
        let reason = if may_have_acted { EndReason::Error } else { EndReason::Startup };
        let mut ending = outcome.clone().unwrap_or_else(|error| Ending::because(reason, error));
        request_stop(&self.stop, ending.clone());
        let members =
            Members { launch: id, tree: self.recorder.tree(), spare_launches: !self.claimed.sandbox.confines() };
        let survivors = members.end_below_supervisor(&self.context.reaper).await;
        checkpoint::reach(&self.own_env, "swept").await;

        if ending.reason == EndReason::TerminalClosed {
            ending.reason = self.why_the_terminal_closed().await;
        }
        ending.exit = self.root.borrow().as_ref().and_then(|root| root.exit.now());
        if let Some((turn, trouble)) = self.finish_task(ending.exit.as_ref(), ending.reason != EndReason::Exit).await {
            self.context.tracker.turn_ended(turn, Activity::Running);
            ending.error = ending.error.or(trouble);
        }
        if let Some(terminal) = &self.terminal {
            terminal.close().await;
        }
        if outcome.is_err() && self.claimed.caller.requester().is_some() {
            // What an agent printed may hold the prompt.
            ending.error = Some("it failed to start; its requester was told why".into());
            let _never_made = remove_tree(self.home.state(id).path());
        }
        drop(self.lease.take());
        self.run_dir.clear(id);
        let is_scratch_gone = survivors.is_empty() && self.plan.keep_scratch.is_none() && self.remove_scratch();
        ending.at = Timestamp::now();
        let status = self.context.tracker.status();
        self.recorder.end(&self.claimed, was_ready.then_some(&status), |entry| {
            entry.scratch.take_if(|_| is_scratch_gone);
            entry.phase = match survivors.is_empty() {
                true => Phase::Ended { tree: Some(members.tree), ending: ending.clone() },
                false => Phase::Unknown { tree: members.tree },
            };
            let keep = self.plan.keep_scratch.filter(|_| entry.scratch.is_some() && survivors.is_empty());
            entry.scratch_until = keep.map(|keep| ending.at + keep);
        });
        self.log(&ending);

        let failure = match (outcome, survivors.first()) {
            (_, Some(survivor)) => {
                Error::new(ErrorKind::LaunchUnknown, format!("the process {} cannot be ended", survivor.pid))
            }
            (Err(error), None) if may_have_acted => error.after_the_prompt(),
            (Err(error), None) => error.of_kind(ErrorKind::LaunchFailed),
            (Ok(_), None) => Error::new(
                ErrorKind::LaunchFailed,
                format!("the launch was stopped while it started ({})", ending.reason),
            ),
        };
        let _told_already = self.startup.send(StartupEvent::Failed(failure));
    }

    async fn why_the_terminal_closed(&self) -> EndReason {
        // A signal that has come meanwhile is taken in first.
        tokio::time::sleep(Duration::ZERO).await;
        match (self.stop.borrow().as_ref().map(|ending| ending.reason), &self.claimed.placement) {
            (Some(EndReason::Signal), _) => EndReason::Signal,
            // No person can close one that no person sees.
            (_, Some(placement)) if placement.headless => EndReason::Lost,
            _ => EndReason::TerminalClosed,
        }
    }

    fn remove_scratch(&self) -> bool {
        let removed = self.context.command_spec.scratch.iter().try_for_each(|scratch| scratch::remove(&scratch.dir));
        removed.inspect_err(|error| tracing::warn!(%error, "the scratch directory stays")).is_ok()
    }

    fn log(&self, ending: &Ending) {
        let mut ended: Entry = self.claimed.clone();
        ended.end(ending.clone());
        let event = match (ending.reason, self.plan.kind) {
            (EndReason::Startup | EndReason::Error, _) => "failure",
            (EndReason::Exit, Kind::Task) => "task_exit",
            (EndReason::Exit, Kind::Session) => "exit",
            _ => "stopped",
        };
        let record = ended.record();
        let error = record.error.filter(|_| record.requester.is_none());
        let details =
            json!({"reason": ending.reason, "exit_code": record.exit_code, "signal": record.signal, "error": error});
        self.recorder.store.log(event, ended.id, details);
    }

    /// The last chores. If a caller waits for the exit, those that can wait do.
    pub(super) async fn leave(&self, is_awaited: bool) {
        // Callers that are owed an answer get it first.
        tokio::task::yield_now().await;
        let store = &self.recorder.store;
        if let Err(error) = cleanup::expire(store, &self.home, self.plan.keep_history) {
            tracing::warn!(%error, "old launches were not removed");
        }
        if !is_awaited || store.is_overdue() {
            store.checkpoint_wal();
        }
        if let Some(placement) = self.claimed.placement.as_ref().filter(|placement| !placement.closes_itself) {
            let close = self.context.reaper.pause_reaping(placement.close(&self.hosts));
            let _not_ours_to_cure = tokio::time::timeout(Duration::from_secs(30), close).await;
        }
    }
}
