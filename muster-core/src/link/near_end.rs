//! The near end of a link. Nothing that it reads is trusted.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::ReadHalf;
use tokio::time::{Instant, sleep, timeout};

use super::frame::Decoder;
use super::{DATA_LIMIT, Frame, Hello, PROTOCOL, REPLY_LIMIT, Route, Streams, lock};
use crate::error::{Error, ErrorContext, ErrorKind, Trace};
use crate::model::text::{output_tail, spell_out_controls, tail};
use crate::sys::files::expand_tilde;
use crate::sys::paths::user_home;

/// The far side closes a link that has been idle for twice as long.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// How much may come before the hello, and how much of the command's standard error is kept.
const BANNER_LIMIT: usize = 64 << 10;
/// The longest call that is also given as an argument.
const ARGUMENT_LIMIT: usize = 1024;
/// How long a command that has closed its output gets to exit, and to say why.
const EXIT_GRACE: Duration = Duration::from_millis(300);

/// Why a call has no result.
pub(crate) enum Fault {
    /// The far side never had the call.
    NotSent(Error),
    /// It may have acted on it.
    Lost(Error),
    /// It has replied with this error.
    Refused(Error),
    /// The caller's own output failed.
    Output(io::Error),
}

/// The links to one machine. Each call has one to itself, and leaves it for the next.
pub(crate) struct Links {
    pub route: Route,
    idle: Mutex<Vec<(Link, SystemTime)>>,
}

struct Link {
    child: Option<Child>,
    socket: UnixStream,
    decoder: Decoder,
    is_greeted: bool,
    /// What came before the hello.
    banner: String,
    /// The end of the command's standard error.
    stderr_tail: Arc<Mutex<String>>,
    stderr_reader: std::thread::JoinHandle<()>,
}

impl Links {
    pub fn new(route: Route) -> Self {
        Self { route, idle: Mutex::default() }
    }

    /// Makes a call. One that `only_reads` goes out through ssh before the hello has come, which saves round trips.
    pub async fn call(&self, call: Value, only_reads: bool, streams: &mut Streams<'_>) -> Result<Value, Fault> {
        let call = Frame::Call(call).encode().context("describe the call").map_err(Fault::NotSent)?;
        let is_early = only_reads && self.route.ssh.is_some();
        let open = || Link::open(&self.route, is_early.then_some(&call)).map_err(Fault::NotSent);
        let mut link = self.take_idle().map_or_else(open, Ok)?;
        let (reply, is_reusable) = link.exchange(&self.route, &call, is_early, streams).await?;
        if is_reusable {
            // By the wall clock, which runs on while this machine sleeps.
            lock(&self.idle).push((link, SystemTime::now()));
        }
        reply.map_err(Fault::Refused)
    }

    fn take_idle(&self) -> Option<Link> {
        let mut idle = lock(&self.idle);
        idle.retain_mut(|(link, since)| since.elapsed().is_ok_and(|time| time < IDLE_TIME) && link.is_open());
        idle.pop().map(|(link, _)| link)
    }
}

impl Link {
    fn open(route: &Route, early_call: Option<&[u8]>) -> crate::Result<Self> {
        // ssh joins its last arguments with spaces, and no shell reads anything into these characters.
        let early_call =
            early_call.filter(|call| call.len() <= ARGUMENT_LIMIT).map(|call| URL_SAFE_NO_PAD.encode(call));
        let program = expand_tilde(route.argv[0].as_ref(), user_home(&route.env).as_deref());
        let start = || {
            let (socket, theirs) = UnixStream::pair()?;
            socket.set_nonblocking(true)?;
            let mut command = Command::new(&program);
            command.args(&route.argv[1..]).args(&early_call);
            command.env_clear().envs(&route.env).envs(route.opaque_env.iter().cloned());
            command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(Stdio::piped());
            // Without a terminal it cannot prompt, and Ctrl-C is for this process to act on.
            // SAFETY: `setsid` is async-signal-safe.
            unsafe { command.pre_exec(crate::sys::process::start_own_session) };
            io::Result::Ok((socket, command.spawn()?))
        };
        let (socket, mut child) = start().map_err(|cause| {
            let message =
                format!("{} cannot be reached, since {} cannot be run: {cause}", route.title, program.display());
            Error::unavailable(message, format!("Install it, or correct {} in config.toml.", route.table))
        })?;
        let stderr_tail = Arc::<Mutex<String>>::default();
        let (mut stderr, kept) = (child.stderr.take().expect("it was piped"), Arc::clone(&stderr_tail));
        let stderr_reader = std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = stderr.read(&mut bytes) {
                let mut kept = lock(&kept);
                *kept = tail(&kept, BANNER_LIMIT).to_owned() + &String::from_utf8_lossy(&bytes[..length]);
            }
        });
        let decoder = Decoder::new(REPLY_LIMIT);
        Ok(Self {
            child: Some(child),
            socket,
            decoder,
            is_greeted: false,
            banner: String::new(),
            stderr_tail,
            stderr_reader,
        })
    }

    /// Whether the far side is still there. Between calls only a late sign of life can come.
    fn is_open(&mut self) -> bool {
        let mut byte = [0];
        loop {
            match self.socket.read(&mut byte) {
                Ok(1) if byte == *b"\n" => {}
                read => return read.is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock),
            }
        }
    }

    /// Gives the reply, and whether all was sent that belongs to the call.
    async fn exchange(
        &mut self,
        route: &Route,
        call: &[u8],
        is_early: bool,
        Streams { input, output }: &mut Streams<'_>,
    ) -> Result<(crate::Result<Value>, bool), Fault> {
        let socket = self.socket.try_clone().and_then(tokio::net::UnixStream::from_std);
        let mut socket = socket.context("use a link").map_err(Fault::NotSent)?;
        let (mut reader, mut writer) = socket.split();
        if !is_early {
            self.greet(route, &mut reader).await.map_err(Fault::NotSent)?;
        }
        let is_sent = AtomicBool::new(false);
        let send = async {
            writer.write_all(call).await?;
            while let Some(frames) = input
                && let Some(frame) = frames.recv().await
            {
                writer.write_all(&frame.encode()?).await?;
            }
            is_sent.store(true, Ordering::Relaxed);
            io::Result::Ok(())
        };
        // Why a write has failed is for the reader to find out.
        let send = async {
            send.await.or_trace("write to a link");
            std::future::pending().await
        };
        let receive = async {
            self.greet(route, &mut reader).await.map_err(Fault::NotSent)?;
            loop {
                match self.receive(route, &mut reader).await.map_err(Fault::Lost)? {
                    Frame::Reply(value) => return Ok(Ok(value)),
                    Frame::Failure(error) => return Ok(Err(error)),
                    frame => output(frame).map_err(Fault::Output)?,
                }
            }
        };
        let reply = tokio::select! {
            biased;
            never = send => never,
            reply = receive => reply?,
        };
        Ok((reply, is_sent.into_inner()))
    }

    /// Feeds the decoder once. Says whether there was anything left to read.
    async fn fill(&mut self, reader: &mut ReadHalf<'_>) -> bool {
        let mut bytes = vec![0; DATA_LIMIT];
        let length = reader.read(&mut bytes).await.or_trace("read from a link").unwrap_or(0);
        self.decoder.feed(&bytes[..length]);
        length > 0
    }

    fn is_banner_too_long(&self) -> bool {
        self.banner.len() + self.decoder.unfinished().len() > BANNER_LIMIT
    }

    /// Reads past whatever a login prints, up to the hello.
    async fn greet(&mut self, route: &Route, reader: &mut ReadHalf<'_>) -> crate::Result<()> {
        if self.is_greeted {
            return Ok(());
        }
        let find = async {
            while !self.is_banner_too_long() && self.fill(reader).await {
                while let Ok(Some(line)) = self.decoder.line() {
                    match serde_json::from_slice::<Hello>(line) {
                        Ok(hello) if self.banner.len() <= BANNER_LIMIT => return Some((hello, line.ends_with(b"\r"))),
                        _ => self.banner += &format!("{}\n", String::from_utf8_lossy(line)),
                    }
                }
            }
            None
        };
        let Route { title, table, .. } = route;
        match timeout(route.patience, find).await {
            Ok(Some((_, true))) => Err(Error::unavailable(
                format!("the command of {title} goes through a terminal, which changes what is sent"),
                format!("Take `-t` or `--tty` out of `command` under {table}."),
            )),
            Ok(Some((hello, _))) if hello.protocols.contains(&PROTOCOL) => {
                self.is_greeted = true;
                Ok(())
            }
            Ok(Some((Hello { muster, protocols }, _))) => {
                let side = if protocols.iter().all(|theirs| *theirs < PROTOCOL) { "there" } else { "on this machine" };
                let (theirs, ours) = (spell_out_controls(tail(&muster, 40)), env!("CARGO_PKG_VERSION"));
                let message = format!("{title} has Muster {theirs}, which cannot talk to this one, {ours}");
                Err(Error::unavailable(message, format!("Upgrade Muster {side}.")))
            }
            Ok(None) if self.is_banner_too_long() => Err(Error::unavailable(
                format!("{title} prints more than 64 KiB before its Muster answers"),
                "Have its login scripts print nothing when there is no terminal.",
            )),
            silence => {
                let status = if silence.is_ok() { self.wait_for_exit().await } else { None };
                let prompt = String::from_utf8_lossy(self.decoder.unfinished());
                Err(route.diagnose(&format!("{}{prompt}\n{}", self.banner, lock(&self.stderr_tail)), status))
            }
        }
    }

    async fn receive(&mut self, route: &Route, reader: &mut ReadHalf<'_>) -> crate::Result<Frame> {
        loop {
            let garbled = |cause| {
                Error::new(
                    ErrorKind::Unavailable,
                    format!("{} sent what this Muster cannot read: {cause}", route.title),
                )
                .with_cure("See that both have the same version, and that nothing else prints to the link.")
            };
            if let Some(frame) = self.decoder.frame().map_err(garbled)? {
                return Ok(frame);
            }
            match timeout(route.patience, self.fill(reader)).await {
                Ok(true) => {}
                Ok(false) => {
                    self.wait_for_exit().await;
                    let said = spell_out_controls(&output_tail(&lock(&self.stderr_tail)));
                    let said = said.lines().last().map(|line| format!(" ({})", line.trim_end_matches('.')));
                    return Err(route.unreachable(format_args!("the link was closed{}", said.unwrap_or_default())));
                }
                Err(_elapsed) => {
                    return Err(route.unreachable(format_args!("it has been silent for {:?}", route.patience)));
                }
            }
        }
    }

    /// Gives a command that has closed its output a moment to exit.
    async fn wait_for_exit(&mut self) -> Option<std::process::ExitStatus> {
        let deadline = Instant::now() + EXIT_GRACE;
        let mut status = None;
        // An ssh that stays behind to share the connection may keep the standard error open.
        while (status.is_none() || !self.stderr_reader.is_finished()) && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
            status = status.or_else(|| self.child.as_mut()?.try_wait().or_trace("wait for a link's command")?);
        }
        // Its pid may be another's from here on.
        self.child.take_if(|_| status.is_some());
        status
    }
}

impl Drop for Link {
    /// The command would wait for a far side that may never answer again.
    fn drop(&mut self) {
        let Some(mut child) = self.child.take() else { return };
        if let Err(cause) = kill_process_group(Pid::from_child(&child), Signal::TERM) {
            tracing::debug!(%cause, "a link's command has ended already, or is another user's");
        }
        std::thread::spawn(move || child.wait().or_trace("wait for a link's command"));
    }
}
