//! What a supervisor lends to a runtime: the means to start processes, a console, and a record.

use std::cell::{Cell, OnceCell};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use nix::sys::signal::{SigHandler, Signal, signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::{AgentEvent, Confinement, Message, Receipt, Session, SessionTracker, Status, Ticket, Unexpected};
use crate::console::Console;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate, Trace};
use crate::fence::Spec;
use crate::limits::Enforcer;
use crate::model::choice::Kind;
use crate::model::command::SlashCommand;
use crate::model::entry::Exit;
use crate::model::id::{LaunchId, Process};
use crate::model::text::{head, output_tail};
use crate::model::{Env, OpaqueEnv};
use crate::scratch::Scratch;
use crate::sys::os;
use crate::sys::reaper::{ExitWatch, Reaper};
use crate::sys::terminal::take_control_of_stdin;
use crate::sys::time::wait_at_most;

/// The most that is kept of a helper's output.
const CAPTURE_LIMIT: u64 = 16 << 20;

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

#[derive(Clone)]
pub(crate) struct Child {
    pub process: Process,
    pub exit: ExitWatch,
}

/// A child whose streams lead to the supervisor.
pub(crate) struct Piped {
    pub child: Child,
    pub stdin: pipe::Sender,
    /// Has its standard error too, unless that was asked for apart.
    pub stdout: pipe::Receiver,
}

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

    /// Starts a process whose standard error goes to `stderr`, or else along with its output.
    pub fn spawn_piped(&self, command: Command, stderr: Option<OwnedFd>) -> Result<Piped> {
        self.spawn_piped_within(command, self.command_spec.confinement.spec(), stderr)
    }

    /// As [`Self::spawn_piped`], in a fence that is not the agent's.
    pub fn spawn_piped_within(&self, command: Command, fence: Option<&Spec>, stderr: Option<OwnedFd>) -> Result<Piped> {
        let connect = || {
            let ((input, stdin), (stdout, output)) = (io::pipe()?, io::pipe()?);
            let stderr = stderr.map_or_else(|| output.try_clone().map(OwnedFd::from), Ok)?;
            let ours = (pipe::Sender::from_owned_fd(stdin.into())?, pipe::Receiver::from_owned_fd(stdout.into())?);
            io::Result::Ok((ours, [input.into(), output.into(), stderr.into()]))
        };
        let ((stdin, stdout), streams) = connect().context("make a pipe")?;
        Ok(Piped { child: self.spawn(command, fence, streams, false)?, stdin, stdout })
    }

    /// Runs a helper to its end. Returns its standard output, or else how it failed.
    pub async fn capture(&self, command: Command, input: &str) -> Result<Result<String, String>> {
        Ok(self.capture_within(command, self.command_spec.confinement.spec(), input.to_owned())?.1.await)
    }

    /// As [`Self::capture`], in a fence that is not the agent's. It gives the helper at once.
    pub fn capture_within(
        &self,
        command: Command,
        fence: Option<&Spec>,
        input: String,
    ) -> Result<(Child, impl Future<Output = Result<String, String>> + use<>)> {
        let (errors, stderr) = io::pipe().context("make a pipe")?;
        let errors = pipe::Receiver::from_owned_fd(errors.into()).context("make a pipe")?;
        let Piped { child, stdin, stdout } = self.spawn_piped_within(command, fence, Some(stderr.into()))?;
        let exit = child.exit.clone();
        let captured = async move {
            let ((), output, errors, exit) =
                tokio::join!(write_input(stdin, input), read_all(stdout), read_all(errors), exit.wait());
            match exit {
                Exit::Code(0) => Ok(output),
                exit => Err(format!("{exit}:\n{}", output_tail(&format!("{output}\n{errors}")))),
            }
        };
        Ok((child, captured))
    }

    /// Every process of a launch starts here: inside the fence, leading a session of its own.
    pub(super) fn spawn(
        &self,
        command: Command,
        fence: Option<&Spec>,
        streams: [Stdio; 3],
        has_terminal: bool,
    ) -> Result<Child> {
        let is_in_own_sandbox = matches!(self.command_spec.confinement, Confinement::Runtime { .. });
        let adjust = |command: &mut Command| {
            let [stdin, stdout, stderr] = streams;
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            // SAFETY: `detach` makes only system calls.
            unsafe { command.pre_exec(move || detach(has_terminal, is_in_own_sandbox)) };
        };
        let pid = self.enforcer.get().expect("the start begins with that").spawn(command, fence, adjust)?.id() as i32;
        let exit = self.reaper.expect(pid);
        // macOS does not describe a child that has already exited; no process has the start time 0.
        Ok(Child { process: Process::with_pid(pid).unwrap_or(Process { pid, start: 0 }), exit })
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
        timeout_at(deadline, idle)
            .await
            .map_err(|_| Error::new(ErrorKind::NotDelivered, "the agent did not become idle in time"))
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

/// Waits for a task that reads what a dead agent has left. A process that was spared could keep it reading.
pub(crate) async fn join_briefly(reading: Option<JoinHandle<()>>) {
    if let Some(reading) = reading {
        wait_at_most(Duration::from_secs(2), reading).await;
    }
}

/// Writes a child's whole input, and closes it. The child need not read it.
pub(crate) async fn write_input(mut stdin: pipe::Sender, input: String) {
    stdin.write_all(input.as_bytes()).await.tolerate(io::ErrorKind::BrokenPipe).or_trace("write a child's input");
}

async fn read_all(mut stream: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    (&mut stream).take(CAPTURE_LIMIT).read_to_end(&mut bytes).await.or_trace("read a helper's output");
    String::from_utf8_lossy(&bytes).into_owned()
}

fn detach(has_terminal: bool, is_in_own_sandbox: bool) -> io::Result<()> {
    // Muster's fence sets this mark itself.
    if is_in_own_sandbox {
        os::mark_confined()?;
    }
    // Hosts and callers such as `nohup` leave signals ignored, and that is inherited.
    for each in Signal::iterator().filter(|each| !matches!(each, Signal::SIGKILL | Signal::SIGSTOP)) {
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(each, SigHandler::SigDfl) }?;
    }
    nix::unistd::setsid()?;
    if has_terminal { take_control_of_stdin() } else { Ok(()) }
}

/// How far the launch's prompt has got. Unless it is held, a start that goes wrong is not safe to repeat.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Prompt {
    #[default]
    Held,
    /// In the arguments of an agent that has not been seen to start. It may be answering, unless it gives up by itself.
    InArguments,
    Out,
}
