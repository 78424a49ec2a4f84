//! Starts the processes of a launch, inside its fence.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{SigHandler, Signal, signal};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;

use super::{AgentContext, Confinement};
use crate::error::{ErrorContext, Result, Tolerate, Trace};
use crate::fence::Spec;
use crate::model::entry::Exit;
use crate::model::id::Process;
use crate::model::text::output_tail;
use crate::sys::os;
use crate::sys::reaper::ExitWatch;
use crate::sys::terminal::take_control_of_stdin;

/// The most that is kept of a captured command's output.
const CAPTURE_LIMIT: u64 = 16 << 20;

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

    /// Runs a command to its end. Returns its standard output, or else how it failed.
    pub async fn capture(&self, command: Command, input: &str) -> Result<Result<String, String>> {
        Ok(self.capture_within(command, self.command_spec.confinement.spec(), input.to_owned())?.1.await)
    }

    /// As [`Self::capture`], in a fence that is not the agent's. Returns the child at once, with its result to await.
    pub fn capture_within(
        &self,
        command: Command,
        fence: Option<&Spec>,
        input: String,
    ) -> Result<(Child, impl Future<Output = Result<String, String>> + use<>)> {
        let (errors, stderr) = error_pipe()?;
        let Piped { child, stdin, stdout } = self.spawn_piped_within(command, fence, Some(stderr))?;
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
        let enforcer = self.enforcer.get().expect("it is set before the first process starts");
        let pid = enforcer.spawn(command, fence, adjust)?.id() as i32;
        let exit = self.reaper.expect(pid);
        // macOS does not describe a child that has already exited; no process has the start time 0.
        Ok(Child { process: Process::with_pid(pid).unwrap_or(Process { pid, start: 0 }), exit })
    }
}

/// A pipe for a child's standard error: the end to read, and the end to give to the child.
pub(crate) fn error_pipe() -> Result<(pipe::Receiver, OwnedFd)> {
    let (reader, writer) = io::pipe().context("make a pipe")?;
    Ok((pipe::Receiver::from_owned_fd(reader.into()).context("make a pipe")?, writer.into()))
}

/// Writes a child's whole input, and closes it. The child need not read it.
pub(crate) async fn write_input(mut stdin: pipe::Sender, input: String) {
    stdin.write_all(input.as_bytes()).await.tolerate(io::ErrorKind::BrokenPipe).or_trace("write a child's input");
}

async fn read_all(mut stream: impl AsyncRead + Unpin) -> String {
    let mut bytes = Vec::new();
    (&mut stream).take(CAPTURE_LIMIT).read_to_end(&mut bytes).await.or_trace("read a command's output");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Runs in the child, between fork and exec.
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
