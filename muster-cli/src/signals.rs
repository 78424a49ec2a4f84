//! Being told to end.

use std::mem::MaybeUninit;
use std::task::Poll;

use nix::libc;
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::Exit;

/// Completes, with the exit that a shell would report, when this process is told to end. A signal that
/// its caller ignores, as `nohup` does, stays ignored.
pub(crate) fn signalled() -> std::io::Result<impl Future<Output = Exit>> {
    let heeded = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].into_iter().filter(|&number| !is_ignored(number));
    let listen = |number| Ok((signal(SignalKind::from_raw(number))?, Exit::Status(128 + number as u8)));
    let mut listeners = heeded.map(listen).collect::<std::io::Result<Vec<_>>>()?;
    Ok(std::future::poll_fn(move |context| {
        let mut heard =
            listeners.iter_mut().filter_map(|(signal, exit)| signal.poll_recv(context).is_ready().then_some(*exit));
        heard.next().map_or(Poll::Pending, Poll::Ready)
    }))
}

fn is_ignored(number: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the old one, for which zeroes are valid too.
    unsafe {
        libc::sigaction(number, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}
