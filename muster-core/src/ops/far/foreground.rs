//! `attach` and `exec` on another machine. There a process of its own does the verb, on a pty or on pipes, and the link
//! carries the bytes.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::SIGHUP;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::call::Call;
use super::controls::Filter;
use super::machine::Machine;
use crate::config::SlurmConfig;
use crate::error::{ErrorContext, Result, Trace};
use crate::host::Hosts;
use crate::link::{DATA_LIMIT, Frame, Stream, Streams};
use crate::model::id::Process;
use crate::model::limits::LimitOptions;
use crate::model::var;
use crate::ops::attach::LEAVE_SCREEN;
use crate::ops::{Muster, executable};
use crate::screen::RESET;
use crate::sys::process::start_own_session;
use crate::sys::terminal::{Pty, RawTerminal, Size, take_control_of_stdin};

/// The first argument of the process that does the verb. An [`Assignment`] follows it.
pub(crate) const ROLE: &str = "muster-foreground";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::ops) enum Foreground {
    Attach,
    /// Each word is bytes, since it need not be UTF-8.
    Exec {
        limits: LimitOptions,
        argv: Vec<Vec<u8>>,
    },
}

impl Foreground {
    pub fn exec(limits: &LimitOptions, argv: &[OsString]) -> Self {
        Self::Exec { limits: limits.clone(), argv: argv.iter().map(|word| word.as_bytes().to_owned()).collect() }
    }
}

#[derive(Serialize, Deserialize)]
struct Assignment {
    home: std::path::PathBuf,
    /// The name and the settings of the cluster that it is in.
    cluster: Option<(String, SlurmConfig)>,
    id: String,
    /// With it, the command follows as more arguments. Without it, the verb is `attach`.
    limits: Option<LimitOptions>,
}

/// The `main` of the [`ROLE`]. Gives its exit status.
pub(crate) async fn serve(hosts: &Hosts, assignment: &OsString, argv: &[OsString]) -> Result<u8> {
    let Assignment { home, cluster, id, limits } =
        serde_json::from_slice(assignment.as_bytes()).context("read what to do")?;
    let mut env = crate::host::context::process_env();
    env.insert("MUSTER_HOME".into(), home.to_string_lossy().into_owned());
    let mut muster = Muster::with_env(hosts.clone(), env)?;
    if let Some((name, settings)) = cluster {
        muster = muster.serving(&name, Some(settings))?;
        muster.store()?.catch_up()?;
    }
    let Some(limits) = limits else { return muster.attach(&id).await.map(|()| 0) };
    let status = muster.exec(&id, &limits, argv).await;
    for notice in muster.take_notices() {
        writeln!(io::stderr(), "[muster] {notice}").or_trace("pass on a notice");
    }
    status
}

/// Hangs up on a process when the call is given up.
struct HangUp(Option<Process>);

impl Drop for HangUp {
    fn drop(&mut self) {
        if let Some(process) = self.0 {
            process.signal(&[SIGHUP]);
        }
    }
}

impl Muster {
    /// The arguments with which this program attaches to `id`, or runs a command in it.
    pub(in crate::ops) fn foreground_argv(&self, id: &str, what: Foreground) -> Result<Vec<OsString>> {
        let (limits, argv) = match what {
            Foreground::Attach => (None, Vec::new()),
            Foreground::Exec { limits, argv } => (Some(limits), argv),
        };
        let cluster = self.fleet.cluster.as_ref().map(|cluster| (cluster.name.clone(), cluster.config.clone()));
        let assignment =
            Assignment { home: self.caller_context.home.path().to_owned(), cluster, id: id.to_owned(), limits };
        let own = [
            executable()?.into(),
            ROLE.into(),
            serde_json::to_string(&assignment).context("describe what to do")?.into(),
        ];
        Ok(own.into_iter().chain(argv.into_iter().map(OsString::from_vec)).collect())
    }

    /// On the far side.
    pub(super) async fn relay(
        &self,
        id: &str,
        what: Foreground,
        terminal: Option<(Size, Option<String>)>,
        streams: &mut Streams<'_>,
    ) -> Result<u8> {
        let entry = match what {
            Foreground::Attach => self.live_session(id)?,
            Foreground::Exec { .. } => self.find(id)?,
        };
        let argv = self.foreground_argv(&entry.id.to_string(), what)?;
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).envs(&self.caller_context.env);
        let status = match terminal {
            Some((size, name)) => {
                command.envs(name.map(|name| ("TERM", name)));
                on_pty(command, size, streams).await
            }
            None => on_pipes(command, streams).await,
        };
        let status = status.context("run the command")?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}

fn spawn(mut command: Command) -> io::Result<(Child, HangUp)> {
    let child = command.spawn()?;
    let process = child.id().and_then(|pid| Process::with_pid(pid.cast_signed()));
    Ok((child, HangUp(process)))
}

async fn on_pty(
    mut command: Command,
    size: Size,
    Streams { input, output }: &mut Streams<'_>,
) -> io::Result<std::process::ExitStatus> {
    let pty = Pty::open(size)?;
    command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave.try_clone()?);
    // SAFETY: both calls are async-signal-safe.
    unsafe { command.pre_exec(|| start_own_session().and_then(|()| take_control_of_stdin())) };
    let (mut child, _hang_up_guard) = spawn(command)?;
    let keys = async {
        while let Some(frames) = input
            && let Some(frame) = frames.recv().await
        {
            match frame {
                Frame::Data(_, bytes) => pty.master.write_all(&bytes).await?,
                Frame::Resize(size) => pty.resize(size),
                _ => {}
            }
        }
        std::future::pending().await
    };
    let (mut keys, mut bytes) = (std::pin::pin!(keys), vec![0; DATA_LIMIT]);
    let status = loop {
        tokio::select! {
            read = pty.master.read(&mut bytes) => output(Frame::Data(Stream::Main, bytes[..read?].to_vec()))?,
            status = child.wait() => break status?,
            failed = &mut keys => return failed,
        }
    };
    while let Ok(length @ 1..) = pty.master.read_now(&mut bytes) {
        output(Frame::Data(Stream::Main, bytes[..length].to_vec()))?;
    }
    Ok(status)
}

async fn on_pipes(
    mut command: Command,
    Streams { input, output }: &mut Streams<'_>,
) -> io::Result<std::process::ExitStatus> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, _hang_up_guard) = spawn(command)?;
    let (mut stdin, mut stdout, mut stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        while let Some(frames) = input
            && let Some(frame) = frames.recv().await
        {
            let is_taken = match (frame, &mut stdin) {
                (Frame::Data(_, bytes), Some(pipe)) => pipe.write_all(&bytes).await.is_ok(),
                _ => false,
            };
            // The input has ended, or the command wants no more.
            stdin.take_if(|_| !is_taken);
        }
        std::future::pending().await
    };
    let (mut feed, mut main, mut errors) = (std::pin::pin!(feed), vec![0; DATA_LIMIT], vec![0; DATA_LIMIT]);
    while stdout.is_some() || stderr.is_some() {
        tokio::select! {
            Some(read) = async { Some(stdout.as_mut()?.read(&mut main).await) } => match read? {
                0 => stdout = None,
                length => output(Frame::Data(Stream::Main, main[..length].to_vec()))?,
            },
            Some(read) = async { Some(stderr.as_mut()?.read(&mut errors).await) } => match read? {
                0 => stderr = None,
                length => output(Frame::Data(Stream::Errors, errors[..length].to_vec()))?,
            },
            never = &mut feed => never,
        }
    }
    child.wait().await
}

/// One of this process's output streams.
struct Outlet<F> {
    file: F,
    /// Set if it is a terminal.
    filter: Option<Filter>,
}

impl<F: AsFd + IsTerminal> Outlet<F> {
    fn new(file: F) -> Self {
        Self { filter: file.is_terminal().then(Filter::default), file }
    }

    fn write(&mut self, bytes: Vec<u8>) -> io::Result<()> {
        let bytes = self.filter.as_mut().map(|filter| filter.pass(&bytes).into_bytes()).unwrap_or(bytes);
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match nix::unistd::write(&self.file, rest) {
                Ok(length) => rest = &rest[length..],
                // A terminal that is read without blocking is written so too.
                Err(nix::Error::EAGAIN) => {
                    match poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE) {
                        Ok(_) | Err(nix::Error::EINTR) => {}
                        Err(cause) => return Err(cause.into()),
                    }
                }
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}

impl Machine {
    /// On the near side. Gives the exit status.
    pub async fn foreground(&self, id: String, what: Foreground, env: &crate::model::Env) -> Result<u8> {
        let is_attach = matches!(what, Foreground::Attach);
        let has_terminal = io::stdin().is_terminal() && (is_attach || io::stdout().is_terminal());
        let terminal = has_terminal.then(RawTerminal::enter).transpose().context("use the terminal")?;
        let (sender, mut frames) = mpsc::channel(4);
        let feed = async {
            match &terminal {
                Some(terminal) => pass_keys(terminal, sender).await?,
                None => drop(std::thread::spawn(move || pass_input(&sender).or_trace("pass on the input"))),
            }
            std::future::pending().await
        };
        let (mut main, mut errors) = (Outlet::new(io::stdout()), Outlet::new(io::stderr()));
        let output = &mut |frame| match frame {
            Frame::Data(Stream::Main, bytes) => main.write(bytes),
            Frame::Data(Stream::Errors, bytes) => errors.write(bytes),
            _ => Ok(()),
        };
        let described = terminal.as_ref().map(|terminal| (Size::of(&terminal.fd), var(env, "TERM").map(str::to_owned)));
        let mut streams = Streams { input: Some(&mut frames), output };
        let status = tokio::select! {
            status = self.call(Call::Foreground { id, what, terminal: described }, &mut streams) => status,
            failed = feed => failed,
        };
        if let Some(terminal) = terminal
            .as_ref()
            .filter(|_| status.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Unreachable))
        {
            let restore = format!("{RESET}{LEAVE_SCREEN}");
            terminal.fd.write_all(restore.as_bytes()).await.or_trace("reset the terminal");
        }
        status
    }
}

/// It fails when the terminal is gone, or this process is told to end.
async fn pass_keys(terminal: &RawTerminal, frames: mpsc::Sender<Frame>) -> Result<()> {
    let mut resized = signal(SignalKind::window_change()).context("handle signals")?;
    let mut terminated = signal(SignalKind::terminate()).context("handle signals")?;
    let mut keys = [0; 4096];
    loop {
        let frame = tokio::select! {
            _ = resized.recv() => Ok(Frame::Resize(Size::of(&terminal.fd))),
            _ = terminated.recv() => Err(io::ErrorKind::Interrupted.into()),
            read = terminal.fd.read(&mut keys) => match read {
                Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
                read => read.map(|length| Frame::Data(Stream::Main, keys[..length].to_vec())),
            },
        };
        frames.send(frame.context("read the terminal")?).await.map_err(io::Error::other).context("pass on a key")?;
    }
}

fn pass_input(frames: &mpsc::Sender<Frame>) -> io::Result<()> {
    let mut bytes = vec![0; DATA_LIMIT];
    while let Some(length @ 1..) = io::stdin().read(&mut bytes).or_trace("read the input") {
        frames.blocking_send(Frame::Data(Stream::Main, bytes[..length].to_vec())).map_err(io::Error::other)?;
    }
    frames.blocking_send(Frame::End).map_err(io::Error::other)
}
