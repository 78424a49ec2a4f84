//! Ending a launch so that nothing of it is left.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::row::Row;
use super::{Supervisor, request_stop};
use crate::cleanup;
use crate::control::StartupEvent;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::choice::{EndReason, Kind, Outcome};
use crate::model::entry::{Activity, Ending, Entry, Exit, Phase};
use crate::model::text::output_tail;
use crate::process_tree::Members;
use crate::runtime::{AgentEvent, Child, Prompt, TurnResult};
use crate::scratch;
use crate::sys::checkpoint;
use crate::sys::files::remove_tree;
use crate::sys::process::{Stat, lineage};
use crate::sys::time::wait_at_most;

impl Supervisor {
    pub(super) fn members(&self) -> Members {
        Members {
            launch: self.claimed.id,
            tree: self.recorder.tree(),
            spare_launches: !self.claimed.sandbox.confines(),
        }
    }

    /// The processes in the process session that `child` leads, and all below those.
    pub(super) fn members_led_by(&self, child: &Child) -> Vec<Stat> {
        let mut members = self.members().below_supervisor();
        members.retain(|member| lineage(member.pid).any(|above| above.session == child.process.pid));
        members
    }

    pub(super) async fn end(&self, outcome: Result<Ending>) {
        let id = self.claimed.id;
        let was_ready = self.recorder.begin_ending();
        let may_have_acted = self.context.prompt.get() != Prompt::Held;
        let reason = if may_have_acted { EndReason::Error } else { EndReason::Startup };
        let mut ending = outcome.clone().unwrap_or_else(|error| Ending::because(reason, error));
        self.blame_memory(&mut ending);
        request_stop(&self.stop, ending.clone());
        if let Some(console) = &self.context.console
            && self.runtime.features().clears_screen_at_exit
            && outcome.as_ref().is_ok_and(|ending| ending.reason != EndReason::Exit)
        {
            console.catch_up();
            console.screen_mut().freeze();
        }
        if let Some(session) = self.session.get() {
            if ending.reason == EndReason::Budget && self.context.tracker.activity() == Activity::Busy {
                // Some agents go on calling the model for as long as they are given to exit.
                wait_at_most(Duration::from_secs(1), async {
                    session.interrupt().await.or_trace("interrupt the turn")
                })
                .await;
            }
            session.close().await;
        }
        let members = self.members();
        let mut survivors = members.end_below_supervisor(&self.context.reaper).await;
        checkpoint::reach(&self.own_env, "swept").await;

        if ending.reason == EndReason::TerminalClosed {
            ending.reason = self.why_the_terminal_closed().await;
        }
        let root = self.root.borrow().clone();
        if let Some(root) = root.filter(|_| ending.exit.is_none() && survivors.is_empty()) {
            // On macOS a process is out of sight for a moment before it can be reaped.
            ending.exit = timeout(Duration::from_millis(500), root.exit.wait()).await.ok();
        }
        if self.sync.is_some() && survivors.is_empty() && self.root.borrow().is_some() {
            self.sync_work().await;
            survivors = members.end_below_supervisor(&self.context.reaper).await;
        }
        let limit_use = self.finish_limits();
        let was_cut_short = self.is_in_a_round();
        let lost = self.finish_turn(&ending).await;
        let mut rerun = self.rerun_after(&ending).filter(|_| was_ready && survivors.is_empty());
        // An agent that keeps its own cap fails its turn there.
        let has_failed = self.context.tracker.status().last_turn.is_some_and(|turn| turn.outcome == Outcome::Failed);
        if ending.reason == EndReason::Exit
            && (rerun.is_some() || has_failed)
            && let Some(reached) = self.reached_cap().await
        {
            ending = Ending { exit: ending.exit, ..Ending::because(EndReason::Budget, reached) };
            rerun = None;
        }
        ending.error = ending.error.or(lost.map(|cause| format!("some of the output was lost: {cause}")));
        if let Some(terminal) = &self.terminal {
            terminal.close().await;
        }
        if outcome.is_err() && self.claimed.caller.requester().is_some() {
            // What an agent printed may hold the prompt.
            ending.error = Some("it failed to start; its requester was told why".into());
            remove_tree(self.home.state(id).path()).or_trace("remove the output");
        }
        drop(self.lease.take());
        self.run_dir.clear(id);
        let is_over = survivors.is_empty();
        let is_scratch_gone = is_over && self.limits.keep_scratch.is_none() && self.remove_scratch();
        ending.at = Timestamp::now();
        let scratch_until = self.limits.keep_scratch.filter(|_| is_over).map(|keep| ending.at + keep);
        let (tree, recorded) = (members.tree, ending.clone());
        self.record_end(&ending, was_ready, move |entry| {
            entry.job.was_cut_short |= was_cut_short;
            entry.limit_use.clone_from(&limit_use);
            match rerun.as_ref().zip(entry.live_attendant()) {
                _ if !is_over => entry.phase = Phase::Unknown { tree },
                Some((rerun, attendant)) => entry.run_again(attendant, rerun),
                None => entry.set_ended(Some(tree), recorded.clone()),
            }
            entry.scratch.take_if(|_| is_scratch_gone);
            entry.scratch_until = scratch_until.filter(|_| entry.scratch.is_some());
        })
        .await;
        self.recorder.release_all();

        let outcome =
            outcome.map_err(|error| match ending.error.as_ref().filter(|_| ending.reason == EndReason::Memory) {
                Some(why) => Error::new(ErrorKind::LaunchFailed, why),
                None => error,
            });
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
        self.reporter.tell(StartupEvent::Failed(failure));
    }

    /// Takes in the agent's last words, and ends a turn that is still open. Says what was lost of a task's output.
    async fn finish_turn(&self, ending: &Ending) -> Option<String> {
        let tracker = &self.context.tracker;
        let was_stopped = !matches!(ending.reason, EndReason::Exit | EndReason::Memory);
        let lost = self.finish_task(ending.exit.clone(), was_stopped).await.or(self.lost_output.take());
        if let Some(session) = self.session.get() {
            session.finish().await;
        }
        let result = match (&ending.error, &ending.exit) {
            _ if was_stopped => TurnResult::Interrupted,
            (Some(error), _) => TurnResult::failed(error),
            (None, exit) => {
                let how = exit.as_ref().map_or("was lost".to_owned(), Exit::to_string);
                TurnResult::failed(format!("{} {how} before the turn was over", tracker.agent()))
            }
        };
        if self.is_session_task() && self.root.borrow().is_some() && tracker.status().turns == 0 {
            tracker.emit(AgentEvent::Resumed);
        }
        let result = match result {
            TurnResult::Failed { error, .. } if self.is_session_task() => {
                TurnResult::failed(format!("{error}\n{}", output_tail(&self.output_tail().0)).trim_end())
            }
            result => result,
        };
        tracker.emit(AgentEvent::Ended(result));
        let lost_later = self.recorder.flush_output();
        lost.or(lost_later)
    }

    async fn why_the_terminal_closed(&self) -> EndReason {
        // At a shutdown the signal may come a moment later, or still be with another thread's handler.
        let mut stop = self.stop.subscribe();
        let signalled = stop.wait_for(|stop| stop.as_ref().is_some_and(|ending| ending.reason == EndReason::Signal));
        wait_at_most(Duration::from_millis(250), signalled).await;
        match (self.stop.borrow().as_ref().map(|ending| ending.reason), &self.claimed.placement) {
            (Some(EndReason::Signal), _) => EndReason::Signal,
            // Nobody sees a headless terminal, so no person has closed it.
            (_, Some(placement)) if placement.headless => EndReason::Lost,
            _ => EndReason::TerminalClosed,
        }
    }

    fn remove_scratch(&self) -> bool {
        let Some(scratch) = &self.context.command_spec.scratch else { return true };
        scratch::remove(&scratch.dir).or_trace("remove the scratch directory").is_some()
    }

    async fn record_end(&self, ending: &Ending, was_ready: bool, change: impl Fn(&mut Entry) + Send + 'static) {
        let mut ended: Entry = self.claimed.clone();
        ended.end(ending.clone());
        let event = match (ending.reason, self.claimed.request.kind) {
            (EndReason::Startup | EndReason::Error, _) => "failure",
            (EndReason::Exit, Kind::Task) => "task_exit",
            (EndReason::Exit, Kind::Session) => "exit",
            _ => "stopped",
        };
        let record = ended.record();
        let error = record.error.filter(|_| record.requester.is_none());
        let details =
            json!({"reason": ending.reason, "exit_code": record.exit_code, "signal": record.signal, "error": error});
        let status = was_ready.then(|| self.context.tracker.status());
        let job = move |row: &mut Row| {
            let recorded = row.end(&ended.account(), status.as_ref(), change);
            let is_to_run_again = recorded.as_ref().is_ok_and(Entry::is_unclaimed);
            row.store.log(if is_to_run_again { "rerun" } else { event }, ended.id, details);
            recorded
        };
        self.recorder.writer.run(job).await.or_trace("record the end");
    }

    /// Removes expired launches, and closes the host's terminal. If `stop` waits for the exit, the write-ahead log is
    /// emptied only when that is overdue.
    pub(super) async fn leave(&self, is_awaited: bool) {
        let home = self.home.clone();
        let keep_history = self.limits.keep_history;
        let job = move |row: &mut Row| {
            let expired = cleanup::expire(&row.store, &home, keep_history);
            if !is_awaited || row.store.is_overdue() {
                row.store.checkpoint_wal();
            }
            expired
        };
        self.recorder.writer.run(job).await.or_trace("remove old launches");
        // Callers that are owed an answer get it first.
        tokio::task::yield_now().await;
        if let Some(placement) = self.claimed.placement.as_ref().filter(|placement| !placement.closes_itself) {
            let close = self.context.reaper.pause_reaping(placement.close(&self.hosts));
            let closed = timeout(Duration::from_secs(30), close).await.context("wait for the host");
            closed.flatten().or_trace("close the terminal");
        }
    }
}
