//! Killing a child together with whatever it started.
//!
//! It is below `host` because installed hosts need it, and they are built without the launcher too.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Child;

/// Kills the group of `leader`, a child that was started with `process_group(0)`. The child must not have been reaped
/// yet, or the number could be another group's.
pub(crate) fn kill(leader: u32) {
    let Some(group) = Pid::from_raw(leader.cast_signed()) else { return };
    match kill_process_group(group, Signal::KILL) {
        Ok(()) | Err(Errno::SRCH) => {}
        // macOS also gives this for a group in which only zombies are left.
        Err(Errno::PERM) => tracing::debug!(leader, "no member of a process group may be killed"),
        Err(cause) => tracing::warn!(%cause, leader, "a process group cannot be killed"),
    }
}

/// A child that leads a process group. Dropping it kills the group, unless the child has been waited for.
pub(crate) struct GroupLeader(pub Child);

impl Drop for GroupLeader {
    fn drop(&mut self) {
        // There is an id only until the child is reaped.
        if let Some(leader) = self.0.id() {
            kill(leader);
        }
    }
}
