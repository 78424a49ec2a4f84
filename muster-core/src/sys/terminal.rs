//! Pseudo-terminals, and the terminal that this process runs in.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, FlushArg, InputFlags, LocalFlags, SetArg, Termios};
use rustix::termios::{tcgetwinsize, tcsetwinsize};
use serde::{Deserialize, Serialize};

use super::fd::{Fd, close_on_exec, status_flags};
use crate::error::Trace;

/// A terminal's size in cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub cols: u16,
    pub rows: u16,
}

impl Size {
    /// For a terminal that does not know its size.
    const FALLBACK: Self = Self { cols: 120, rows: 35 };

    pub fn of(terminal: impl AsFd) -> Self {
        match tcgetwinsize(terminal) {
            Ok(size) if size.ws_col > 0 && size.ws_row > 0 => Self { cols: size.ws_col, rows: size.ws_row },
            _ => Self::FALLBACK,
        }
    }
}

/// The terminal that an agent runs in.
pub(crate) struct Pty {
    pub master: Fd,
    /// Kept open, so that the agent's modes and unread input can be looked at.
    pub slave: OwnedFd,
}

impl Pty {
    pub fn open(size: Size) -> io::Result<Self> {
        let pty = openpty(&Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
        close_on_exec(&pty.master)?;
        close_on_exec(&pty.slave)?;
        let mut modes = termios::tcgetattr(&pty.slave)?;
        modes.input_flags |= InputFlags::IUTF8;
        termios::tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        Ok(Self { master: Fd::new(pty.master)?, slave: pty.slave })
    }

    pub fn resize(&self, size: Size) {
        let size = rustix::termios::Winsize { ws_row: size.rows, ws_col: size.cols, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.master, size).or_trace("resize the agent's terminal");
    }

    /// The process group that holds the terminal.
    pub fn foreground(&self) -> Option<i32> {
        nix::unistd::tcgetpgrp(&self.master).ok().map(|group| group.as_raw())
    }

    /// Whether the kernel gathers input into lines, rather than the program reading keys.
    pub fn reads_lines(&self) -> bool {
        termios::tcgetattr(&self.slave).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
    }

    /// The agent's side, passing each byte through, for when Muster itself draws there.
    pub fn raw_slave(&self) -> io::Result<Fd> {
        let mut modes = termios::tcgetattr(&self.slave)?;
        termios::cfmakeraw(&mut modes);
        termios::tcsetattr(&self.slave, SetArg::TCSANOW, &modes)?;
        Fd::new(self.slave.try_clone()?)
    }

    pub fn has_unread_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.slave).is_ok_and(|count| count > 0)
    }

    pub fn take_back_unread_input(&self) {
        unless_hung_up(termios::tcflush(&self.slave, FlushArg::TCIFLUSH)).or_trace("discard the agent's unread input");
    }
}

/// Counts the error of a terminal that has hung up as success. That is `EIO` on Linux. macOS revokes the descriptor,
/// and gives one of the others.
fn unless_hung_up<T>(result: nix::Result<T>) -> nix::Result<()> {
    match result {
        Ok(_) | Err(Errno::EIO | Errno::ENXIO | Errno::ENOTTY) => Ok(()),
        Err(other) => Err(other),
    }
}

/// Makes standard input this process's controlling terminal. It must lead a new session. It is async-signal-safe.
pub(crate) fn take_control_of_stdin() -> io::Result<()> {
    Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
}

/// The terminal on standard input, passing each byte through until this is dropped.
pub(crate) struct RawTerminal {
    pub fd: Fd,
    modes: Termios,
    flags: OFlag,
}

impl RawTerminal {
    pub fn enter() -> io::Result<Self> {
        let fd = super::os::open_own_terminal()?;
        let modes = termios::tcgetattr(&fd)?;
        let flags = status_flags(&fd)?;
        let mut raw = modes.clone();
        termios::cfmakeraw(&mut raw);
        // Registered first: if that fails, the terminal must stay as it is.
        let terminal = Self { fd: Fd::new(fd)?, modes, flags };
        termios::tcsetattr(&terminal.fd, SetArg::TCSANOW, &raw)?;
        Ok(terminal)
    }

    pub fn restore(&self) {
        unless_hung_up(termios::tcsetattr(&self.fd, SetArg::TCSANOW, &self.modes))
            .or_trace("restore the terminal's modes");
        unless_hung_up(fcntl(&self.fd, FcntlArg::F_SETFL(self.flags))).or_trace("restore the terminal's flags");
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        self.restore();
    }
}
