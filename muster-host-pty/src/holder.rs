//! The process that keeps a terminal open, until its command exits or it is told to close.

use std::error::Error;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use portable_pty::{CommandBuilder, MasterPty, PtySize, native_pty_system};

/// Its first line of output, when the command runs. Any other line is an error.
pub(crate) const READY: &str = "ready";
/// Sent on its socket, this closes the terminal. A caller that sends nothing only looked.
pub(crate) const CLOSE: &[u8] = b"x";

const SIZE: PtySize = PtySize { rows: 35, cols: 120, pixel_width: 0, pixel_height: 0 };

/// The arguments are the socket to listen at, and then the command.
pub(crate) fn serve(args: &[String]) -> ExitCode {
    let Some((socket, argv)) = args.split_first() else { return ExitCode::FAILURE };
    match open(socket, argv) {
        Ok((master, listener)) => {
            // The launcher may be gone by now, and that is no reason to close.
            let _ = nix::unistd::write(std::io::stdout(), format!("{READY}\n").as_bytes());
            let _closer_waits_for_this = hold(&*master, &listener);
            let _removed_by_muster = std::fs::remove_file(socket);
            drop((listener, master));
            ExitCode::SUCCESS
        }
        Err(cause) => {
            println!("{}", cause.to_string().replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

fn open(socket: &str, argv: &[String]) -> Result<(Box<dyn MasterPty + Send>, UnixListener), Box<dyn Error>> {
    nix::unistd::setsid()?;
    let pair = native_pty_system().openpty(SIZE)?;
    let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
    command.cwd("/");
    command.env("TERM", "xterm-256color");
    let listener = UnixListener::bind(socket)?;
    pair.slave.spawn_command(command).inspect_err(|_| drop(std::fs::remove_file(socket)))?;
    Ok((pair.master, listener))
}

/// Discards the output. Returns when the terminal is deserted, or with the caller that closed it.
fn hold(master: &dyn MasterPty, listener: &UnixListener) -> Option<UnixStream> {
    // SAFETY: `master` owns the descriptor, and outlives this function.
    let terminal = unsafe { BorrowedFd::borrow_raw(master.as_raw_fd()?) };
    let mut callers: Vec<UnixStream> = Vec::new();
    let mut buffer = [0; 16 << 10];
    loop {
        let watched = [terminal, listener.as_fd()].into_iter().chain(callers.iter().map(AsFd::as_fd));
        let mut watched: Vec<PollFd> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _interrupted = poll(&mut watched, PollTimeout::NONE);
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
