//! Bringing back an agent that has suspended itself on Ctrl-Z.
//!
//! Such an agent puts its terminal into line mode, sends itself SIGTSTP, and waits for SIGCONT. It leads its own
//! session, so its process group is orphaned and the kernel discards the SIGTSTP. The agent never stops, its parent
//! is told nothing, and only the terminal's mode shows what has happened.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getsid};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::sys::terminal::Pty;

/// How long an agent may take to act on the key, and then to come back.
const TIME_LIMIT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Continues the agent after each notice that a person has pressed Ctrl-Z.
pub(super) async fn continue_after_ctrl_z(pty: &Pty, ctrl_z: &Notify) -> std::convert::Infallible {
    ctrl_z.notified().await;
    loop {
        tokio::select! {
            () = continue_agent(pty) => ctrl_z.notified().await,
            // Another press starts the watch again.
            () = ctrl_z.notified() => {}
        }
    }
}

async fn continue_agent(pty: &Pty) {
    let deadline = Instant::now() + TIME_LIMIT;
    while !pty.reads_lines() && Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
    }
    // The agent may not listen for the first signal yet. The pauses grow, for a program that stays in line mode.
    let mut pause = POLL_INTERVAL;
    while pty.reads_lines()
        && Instant::now() < deadline
        && let Some(group) = orphaned_foreground(pty)
    {
        match killpg(group, Signal::SIGCONT) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(cause) => tracing::warn!(%cause, "a suspended agent cannot be continued"),
        }
        sleep(pause).await;
        pause *= 2;
    }
}

/// The foreground process group, if it is the session leader's. Any other is under a shell's job control.
fn orphaned_foreground(pty: &Pty) -> Option<Pid> {
    let group = Pid::from_raw(pty.foreground().filter(|group| *group > 1)?);
    (getsid(Some(group)) == Ok(group)).then_some(group)
}
