//! What a supervisor lends to a runtime: the planned command, a console, and the tracker of the agent's events.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::{
    AgentEvent, Child, Confinement, Message, NOT_IDLE, Receipt, Session, SessionTracker, Status, Ticket, Unexpected,
};
use crate::console::Console;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::limits::Enforcer;
use crate::model::choice::Kind;
use crate::model::command::SlashCommand;
use crate::model::id::LaunchId;
use crate::model::text::head;
use crate::model::{Env, OpaqueEnv};
use crate::scratch::Scratch;
use crate::sys::reaper::Reaper;
use crate::sys::time::wait_at_most;

/// How long the agent gets to print its version.
const VERSION_TIME: Duration = Duration::from_secs(5);

/// The agent to start, exactly.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandSpec {
    pub id: LaunchId,
    /// The runtime's name.
    pub runtime: String,
    pub program: PathBuf,
    pub args: Vec<String>,
    pub env: Env,
    pub opaque_env: OpaqueEnv,
    pub cwd: PathBuf,
    pub prompt: Option<String>,
    /// In place of a prompt.
    pub command: Option<SlashCommand>,
    pub confinement: Confinement,
    pub scratch: Option<Scratch>,
    pub details: serde_json::Value,
}

impl CommandSpec {
    /// Any program, with the agent's environment and directory.
    pub fn command_for(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.opaque_env.iter().cloned()).envs(&self.env).current_dir(&self.cwd);
        command
    }
}

pub(crate) struct AgentContext {
    pub command_spec: CommandSpec,
    pub kind: Kind,
    /// What messages call the agent.
    pub title: String,
    /// Where Muster can leave a file that the agent can read but not change.
    pub notes_dir: PathBuf,
    pub tracker: SessionTracker,
    pub reaper: Rc<Reaper>,
    /// Set before the first process starts.
    pub enforcer: OnceCell<Enforcer>,
    pub console: Option<Rc<Console>>,
    /// When the start must be over.
    pub deadline: Cell<Instant>,
    pub prompt: Cell<Prompt>,
    /// Called with the launch's main process, once it exists.
    pub on_root: Box<dyn Fn(&Child)>,
    /// Called with what the start now waits for.
    pub on_step: Box<dyn Fn(&str)>,
    /// Called with what an agent prints beside its protocol. It goes to a task's output.
    pub on_print: OnPrint,
}

type OnPrint = Box<dyn Fn(&[u8])>;

impl AgentContext {
    /// Starts a task that the session cannot do without. `what` completes "Muster failed while".
    pub fn spawn_supervised(self: &Rc<Self>, what: &'static str, work: impl Future<Output = ()> + 'static) {
        drop(self.spawn_to_join(what, work));
    }

    /// As [`Self::spawn_supervised`], for a task whose end is waited for with [`join_briefly`].
    pub fn spawn_to_join(
        self: &Rc<Self>,
        what: &'static str,
        work: impl Future<Output = ()> + 'static,
    ) -> JoinHandle<()> {
        let context = Rc::clone(self);
        tokio::task::spawn_local(async move {
            context.tracker.supervise(what, work).await;
        })
    }

    pub fn details<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.command_spec.details.clone()).context("read the launch's plan")
    }

    /// The port on which the agent's own server must listen, if the launch has an allow-list.
    pub fn channel_port(&self) -> Option<u16> {
        self.command_spec.confinement.spec()?;
        Some(self.enforcer.get()?.proxy.as_ref()?.channel())
    }

    pub fn is_task(&self) -> bool {
        self.kind == Kind::Task
    }

    pub fn step(&self, step: &str) {
        (self.on_step)(step);
    }

    /// The agent's program, environment and directory, with no arguments.
    pub fn command(&self) -> Command {
        self.command_spec.command_for(&self.command_spec.program)
    }

    /// The agent as it was planned.
    pub fn planned_command(&self) -> Command {
        let mut command = self.command();
        command.args(&self.command_spec.args);
        command
    }

    /// The agent, by name and version.
    pub fn agent(&self) -> String {
        self.tracker.agent()
    }

    /// The error for an agent whose interface is not what Muster knows. `step` follows "while".
    pub fn protocol_error(&self, step: &str, what: impl std::fmt::Display) -> Error {
        self.tracker.protocol_error(&Unexpected::new(step, what))
    }

    /// The receipt, once the agent has shown that it took the message.
    pub async fn confirm(&self, channel: &'static str, mut ticket: Ticket, message: &Message) -> Result<Receipt> {
        match ticket.accepted(message.evidence_deadline()).await {
            Some(accepted) => accepted.map(|()| Receipt { channel, ticket }),
            None => {
                if let Some(console) = self.console.as_ref().filter(|_| message.typed) {
                    console.set_draft(true);
                }
                Err(Error::new(ErrorKind::DeliveryUnknown, format!("{} does not show the message", self.agent())))
            }
        }
    }

    /// Sends the launch's prompt or command, if it has one.
    pub async fn send_prompt(&self, session: &dyn Session, typed: bool) -> Result<()> {
        if self.command_spec.prompt.is_none() && self.command_spec.command.is_none() {
            return Ok(());
        }
        self.step("sending the prompt");
        self.prompt.set(Prompt::Out);
        let text = self.command_spec.prompt.clone().unwrap_or_default();
        let deadline = self.deadline.get();
        let sent = match &self.command_spec.command {
            Some(command) => session.run_command(command, deadline).await,
            None => session.send(&Message { text, typed, deadline }).await,
        };
        let was_held_back = |error: &Error| matches!(error.kind(), ErrorKind::NotDelivered | ErrorKind::Usage);
        if sent.as_ref().is_err_and(was_held_back) {
            self.prompt.set(Prompt::Held);
        }
        sent.map(drop)
    }

    /// Returns once the agent is idle, for a command that must not run during a turn.
    pub async fn until_idle(&self, deadline: Instant) -> Result<()> {
        let idle = self.tracker.until(Status::takes_a_new_turn);
        timeout_at(deadline, idle).await.map_err(|_| Error::new(ErrorKind::NotDelivered, NOT_IDLE))
    }

    /// Asks the program for its version, unless that is known.
    pub async fn learn_version(&self) {
        let mut command = self.command();
        command.arg("--version");
        if self.tracker.status().version.is_none()
            && let Ok(Ok(Ok(said))) = tokio::time::timeout(VERSION_TIME, self.capture(command, "")).await
            && let Some(version) = said.split_whitespace().find(|word| word.starts_with(|c: char| c.is_ascii_digit()))
        {
            self.tracker.emit(AgentEvent::Version(head(version.trim_end_matches('.'), 40).to_owned()));
        }
    }
}

/// Waits a short time for the task that reads an ended agent's last output. A process that outlives the agent could
/// keep the pipe open for ever.
pub(crate) async fn join_briefly(reading: Option<JoinHandle<()>>) {
    if let Some(reading) = reading {
        wait_at_most(Duration::from_secs(2), reading).await;
    }
}

/// How far the launch's prompt has got. A failed start is safe to repeat only while it is `Held`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Prompt {
    /// The agent has not been given it.
    #[default]
    Held,
    /// In the arguments of an agent that has not been seen to start. It may be answering, unless it gives up by itself.
    InArguments,
    /// The agent may have acted on it.
    Out,
}
