//! `attach`: joins this process's terminal to a session.

mod terminfo;

use std::io::IsTerminal;
use std::path::Path;

use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::Muster;
use crate::control::{Call, Versioned, ViewerInput};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::entry::Entry;
use crate::screen::RESET;
use crate::sys::connection::Connection;
use crate::sys::terminal::{RawTerminal, Size};

/// The first argument of a process that attaches to the control socket that follows it.
pub(crate) const VIEW_ROLE: &str = "view";
/// Leaves the alternate screen, clears the scrolling region, and starts a new line at the bottom.
pub(super) const LEAVE_SCREEN: &str = "\x1b[?1049l\x1b[r\x1b[999;1H\r\n";
/// Ctrl-\, plain and in the two extended encodings that an agent may have asked for.
const DETACH_KEYS: [&[u8]; 3] = [b"\x1c", b"\x1b[92;5u", b"\x1b[27;5;92~"];

impl Muster {
    /// Attaches the terminal on standard input, until the person detaches or the session ends.
    pub async fn attach(&self, id: &str) -> Result<()> {
        self.require_local("attach")?;
        let no_terminal =
            || Error::usage("attaching needs a terminal", "`muster output` and `muster send` work without one.");
        let has_terminal = std::io::stdin().is_terminal().then_some(()).ok_or_else(no_terminal);
        if let Some((machine, id)) = self.far(id)? {
            has_terminal?;
            return match machine.foreground(id, super::far::Foreground::Attach, &self.caller_context.env).await? {
                0 => Ok(()),
                _ => Err(Error::new(ErrorKind::System, format!("attaching failed on the machine `{}`", machine.name))),
            };
        }
        let entry = self.live_session(id)?;
        has_terminal?;
        self.restore_sockets(&entry).await;
        let Some(argv) = entry
            .placement
            .as_ref()
            .and_then(|placement| placement.terminal.attach.as_ref())
            .filter(|argv| !argv.is_empty())
        else {
            return view(&entry.control_socket()).await;
        };
        let mut command = self.attach_command(argv, &entry).await;
        if let Some(term) = terminfo::fallback_term(&self.caller_context.env) {
            command.env("TERM", term);
        }
        match command.status().await.context(format_args!("run {}", argv[0]))? {
            status if status.success() || self.store()?.current(entry.id)?.ending().is_some() => Ok(()),
            status => Err(Error::new(ErrorKind::System, format!("{} failed ({status})", argv[0]))),
        }
    }

    /// Calls the launch's supervisor and its host before an attach, so that each can restore a socket that was deleted.
    pub(super) async fn restore_sockets(&self, entry: &Entry) {
        super::call::connect(entry).await.or_trace("reach the supervisor");
        if let Some(placement) = &entry.placement
            && let Some(host) = placement.find_host(&self.hosts).await.or_trace("find the session's host")
        {
            host.is_open(&placement.context, &placement.terminal).await.or_trace("reach the session's host");
        }
    }

    /// The command for `argv`, without the variables of an enclosing terminal, inside which a host may refuse to attach.
    pub(super) async fn attach_command(&self, argv: &[String], entry: &Entry) -> Command {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]);
        let Some(placement) = &entry.placement else { return command };
        let Ok(host) = placement.find_host(&self.hosts).await else { return command };
        let description = host.describe();
        for name in &description.terminal_variables {
            command.env_remove(name);
        }
        command.envs(description.variables.iter().filter_map(|name| Some((name, placement.context.var(name)?))));
        command
    }
}

/// Attaches through the supervisor.
pub(crate) async fn view(socket: &Path) -> Result<()> {
    let Connection { mut reader, mut writer } = Connection::connect(socket).await.context("reach the session")?;
    let mut resized = signal(SignalKind::window_change()).context("handle signals")?;
    let mut terminated = signal(SignalKind::terminate()).context("handle signals")?;
    let terminal = RawTerminal::enter().context("use the terminal")?;
    writer.send(&Versioned::new(Call::Attach { size: Size::of(&terminal.fd) })).await.context("reach the session")?;
    reader.receive::<Result<()>>().await.context("reach the session")??;
    let show = async {
        let mut output = vec![0; 16 << 10];
        while let Ok(length @ 1..) = reader.bytes.read(&mut output).await
            && terminal.fd.write_all(&output[..length]).await.is_ok()
        {}
    };
    let pass_keys = async {
        let mut keys = [0; 4096];
        loop {
            let (input, is_last) = tokio::select! {
                _ = resized.recv() => (ViewerInput::Resize(Size::of(&terminal.fd)), false),
                read = terminal.fd.read(&mut keys) => {
                    let keys = &keys[..read.unwrap_or(0)];
                    let detach = DETACH_KEYS.iter().find_map(|key| memchr::memmem::find(keys, key));
                    (ViewerInput::Keys(keys[..detach.unwrap_or(keys.len())].to_vec()), detach.is_some() || keys.is_empty())
                }
            };
            if writer.send(&input).await.is_err() || is_last {
                return;
            }
        }
    };
    let farewell = tokio::select! {
        () = show => "the session has ended",
        () = pass_keys => "detached",
        _ = terminated.recv() => "detached",
    };
    let restore = format!("{RESET}{LEAVE_SCREEN}[{farewell}]\r\n");
    terminal.fd.write_all(restore.as_bytes()).await.or_trace("reset the terminal");
    Ok(())
}
