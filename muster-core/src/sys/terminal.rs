//! Pseudo-terminals, and the terminal that this process runs in.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::pty::{Winsize, openpty};
use nix::sys::termios::{self, FlushArg, InputFlags, LocalFlags, SetArg, Termios};
use serde::{Deserialize, Serialize};

use super::fd::{Fd, close_on_exec, status_flags};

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
        let mut size = Self::FALLBACK.winsize();
        // SAFETY: TIOCGWINSZ writes one `winsize`, which `size` is.
        unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
        if size.ws_col == 0 || size.ws_row == 0 {
            Self::FALLBACK
        } else {
            Self { cols: size.ws_col, rows: size.ws_row }
        }
    }

    fn winsize(self) -> Winsize {
        Winsize { ws_row: self.rows, ws_col: self.cols, ws_xpixel: 0, ws_ypixel: 0 }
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
        let pty = openpty(&size.winsize(), None)?;
        close_on_exec(&pty.master)?;
        close_on_exec(&pty.slave)?;
        let mut modes = termios::tcgetattr(&pty.slave)?;
        modes.input_flags |= InputFlags::IUTF8;
        termios::tcsetattr(&pty.slave, SetArg::TCSANOW, &modes)?;
        Ok(Self { master: Fd::new(pty.master)?, slave: pty.slave })
    }

    pub fn resize(&self, size: Size) {
        // SAFETY: TIOCSWINSZ reads one `winsize`, which lives until the call returns.
        unsafe { libc::ioctl(self.master.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size.winsize()) };
    }

    /// The process group that holds the terminal.
    pub fn foreground(&self) -> Option<i32> {
        nix::unistd::tcgetpgrp(&self.master).ok().map(|group| group.as_raw())
    }

    /// Whether the kernel gathers input into lines, rather than the program reading keys.
    pub fn reads_lines(&self) -> bool {
        termios::tcgetattr(&self.slave).is_ok_and(|modes| modes.local_flags.contains(LocalFlags::ICANON))
    }

    pub fn has_unread_input(&self) -> bool {
        let mut count: libc::c_int = 0;
        // SAFETY: FIONREAD writes one `int`, which `count` is.
        unsafe { libc::ioctl(self.slave.as_raw_fd(), libc::FIONREAD, &mut count) };
        count > 0
    }

    pub fn take_back_unread_input(&self) {
        let _hung_up = termios::tcflush(&self.slave, FlushArg::TCIFLUSH);
    }
}

/// Makes standard input this process's controlling terminal. It must lead a new session.
pub(crate) fn take_control_of_stdin() -> io::Result<()> {
    // SAFETY: TIOCSCTTY takes an integer and touches no memory.
    nix::Error::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY as _, 0) })?;
    Ok(())
}

/// The terminal on standard input, passing each byte through until this is dropped.
pub(crate) struct RawTerminal {
    pub fd: Fd,
    modes: Termios,
    flags: OFlag,
}

impl RawTerminal {
    pub fn enter() -> io::Result<Self> {
        let fd = io::stdin().as_fd().try_clone_to_owned()?;
        let (modes, flags) = (termios::tcgetattr(&fd)?, status_flags(&fd)?);
        let mut raw = modes.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(&fd, SetArg::TCSANOW, &raw)?;
        Ok(Self { fd: Fd::new(fd)?, modes, flags })
    }

    pub fn restore(&self) {
        // Both fail only on a terminal that has hung up.
        let _ = termios::tcsetattr(&self.fd, SetArg::TCSANOW, &self.modes);
        let _ = fcntl(&self.fd, FcntlArg::F_SETFL(self.flags));
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        self.restore();
    }
}
