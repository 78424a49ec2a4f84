//! A task that is a session of one turn, with no terminal and nobody to ask.

use std::rc::Rc;

use tokio::time::timeout_at;

use super::Supervisor;
use crate::error::{Result, Trace};
use crate::model::choice::{EndReason, Outcome};
use crate::model::entry::{Activity, Ending, Exit};
use crate::runtime::{AgentEvent, Prompt, Session, TurnResult};

impl Supervisor {
    pub(super) fn is_session_task(&self) -> bool {
        self.context.is_task() && self.runtime.features().tasks_are_sessions
    }

    /// Returns once the agent's process exists, as for any task. What goes wrong later fails the turn.
    pub(super) async fn start_session_task(self: &Rc<Self>) -> Result<()> {
        self.recorder.open_output(self.limits.max_output, true)?;
        let supervisor = Rc::clone(self);
        let mut starting = Box::pin(async move {
            let context = &supervisor.context;
            let started = timeout_at(context.deadline.get(), supervisor.runtime.start_session(context)).await;
            started.unwrap_or_else(|_| Err(supervisor.stalled()))
        });
        let mut root = self.root.clone();
        let started = tokio::select! {
            biased;
            _ = root.wait_for(Option::is_some) => None,
            session = &mut starting => Some(session),
        };
        let started = match started {
            Some(Err(error)) if self.root.borrow().is_none() => return Err(error),
            started => started,
        };
        self.context.prompt.set(Prompt::Out);
        let supervisor = Rc::clone(self);
        self.context.spawn_supervised("running the task", async move {
            let started = match started {
                Some(started) => started,
                None => starting.await,
            };
            match started {
                Ok(session) => {
                    let session = &**supervisor.session.get_or_init(|| session);
                    let why = tokio::select! {
                        why = supervisor.refuse_requests(session) => why,
                        error = session.lost() => error.to_string(),
                    };
                    if supervisor.is_turn_open() && supervisor.claimed.job.retries.is_some() {
                        supervisor.note_lost_session().await;
                    }
                    supervisor.fail_task(why);
                }
                Err(error) => supervisor.fail_task(error.to_string()),
            }
        });
        Ok(())
    }

    fn is_turn_open(&self) -> bool {
        let status = self.context.tracker.status();
        self.stop.borrow().is_none()
            && (status.turns == 0 || (self.is_in_a_round() && status.activity != Activity::Idle))
    }

    fn fail_task(&self, error: String) {
        if self.is_turn_open() {
            self.context.tracker.emit(AgentEvent::turn_ended(TurnResult::failed(error)));
        }
    }

    /// Returns once the agent is unreachable, with the reason.
    async fn refuse_requests(&self, session: &dyn Session) -> String {
        let mut changes = self.context.tracker.changes();
        loop {
            let activity = changes.borrow_and_update().activity.clone();
            let refused = match &activity {
                Activity::Waiting(what) if what.is_rate_limit() => Ok(()),
                Activity::Waiting(what) if what.request.is_some() => session.decide(what, false).await,
                Activity::Waiting(_) => session.dismiss().await,
                Activity::Unreachable(why) => return why.clone(),
                _ => Ok(()),
            };
            refused.or_trace("refuse a request of the task's");
            changes.wait_for(|now| now.activity != activity).await.expect("the tracker holds the sender");
        }
    }

    /// Its agent does not exit by itself, so the exit code comes from the turn's outcome.
    pub(super) fn session_task_ending(&self) -> Ending {
        let tracker = &self.context.tracker;
        let has_completed = tracker.status().last_turn.is_some_and(|turn| turn.outcome == Outcome::Completed);
        Ending { exit: Some(Exit::Code(if has_completed { 0 } else { 1 })), ..Ending::now(EndReason::Exit) }
    }
}
