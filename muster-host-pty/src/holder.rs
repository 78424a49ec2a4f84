//! The process that keeps a terminal open, until its command exits or it is told to close.

use std::error::Error;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use portable_pty::{CommandBuilder, MasterPty, PtySize, native_pty_system};

/// Its first line of output, when the command runs. Any other line is an error.
pub(crate) const READY: &str = "ready";
/// Sent on its socket, this closes the terminal. A caller that only checks for the holder sends nothing.
pub(crate) const CLOSE: &[u8] = b"x";

const SIZE: PtySize = PtySize { rows: 35, cols: 120, pixel_width: 0, pixel_height: 0 };

/// The arguments are the socket to listen at, and then the command.
pub(crate) fn serve(args: &[String]) -> ExitCode {
    let Some((socket, argv)) = args.split_first() else { return ExitCode::FAILURE };
    match open(socket, argv) {
        Ok((master, listener)) => {
            let closer = report_ready().map(|()| hold(&*master, &listener));
            let removed = remove_socket(socket);
            drop(listener);
            drop(master);
            // Only now is `closer` dropped. Its caller takes the hang-up to mean that the terminal is closed.
            if closer.is_ok() && removed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
        }
        Err(cause) => {
            println!("{}", cause.to_string().replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

fn report_ready() -> nix::Result<()> {
    match nix::unistd::write(io::stdout(), format!("{READY}\n").as_bytes()) {
        // The launcher may be gone by now, and that is no reason to close.
        Ok(_) | Err(Errno::EPIPE) => Ok(()),
        Err(cause) => Err(cause),
    }
}

fn remove_socket(socket: &str) -> io::Result<()> {
    match std::fs::remove_file(socket) {
        // The supervisor removes it too, and so may a cleaner of `/tmp`.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn open(socket: &str, argv: &[String]) -> Result<(Box<dyn MasterPty + Send>, UnixListener), Box<dyn Error>> {
    nix::unistd::setsid()?;
    let pair = native_pty_system().openpty(SIZE)?;
    let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
    command.cwd("/");
    command.env("TERM", "xterm-256color");
    let listener = UnixListener::bind(socket)?;
    if let Err(cause) = pair.slave.spawn_command(command) {
        remove_socket(socket).map_err(|also| format!("{cause}; and {socket} could not be removed: {also}"))?;
        return Err(cause.into());
    }
    Ok((pair.master, listener))
}

/// Discards the output. Returns `None` once no process has the terminal open, or else the caller that asked to close it.
fn hold(master: &dyn MasterPty, listener: &UnixListener) -> Option<UnixStream> {
    // SAFETY: `master` owns the descriptor, and outlives this function.
    let terminal = unsafe { BorrowedFd::borrow_raw(master.as_raw_fd()?) };
    let mut callers: Vec<UnixStream> = Vec::new();
    let mut buffer = [0; 16 << 10];
    loop {
        let watched = [terminal, listener.as_fd()].into_iter().chain(callers.iter().map(AsFd::as_fd));
        let mut watched: Vec<PollFd> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match poll(&mut watched, PollTimeout::NONE) {
            Ok(_) => {}
            Err(Errno::EINTR | Errno::EAGAIN | Errno::ENOMEM) => continue,
            Err(_) => return None,
        }
        match watched.iter().rposition(|fd| fd.any().unwrap_or(true)) {
            None => {}
            Some(0) if matches!(nix::unistd::read(terminal, &mut buffer), Ok(1..)) => {}
            Some(0) => return None,
            Some(1) => callers.extend(listener.accept().map(|(caller, _)| caller)),
            Some(index) => {
                let mut caller = callers.swap_remove(index - 2);
                if caller.read(&mut buffer).is_ok_and(|length| &buffer[..length] == CLOSE) {
                    return Some(caller);
                }
            }
        }
    }
}
