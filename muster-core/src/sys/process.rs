//! Single processes: who they are, whether they live, and signalling them.

use std::io;
use std::time::Duration;

use nix::sys::signal::Signal;
use rustix::io::Errno;
use rustix::process::Pid;

use super::os;
use crate::error::Tolerate;
use crate::model::id::Process;

/// What the kernel says about a process.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stat {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub start: u64,
    pub has_terminal: bool,
    pub is_zombie: bool,
    pub is_suspended: bool,
}

/// What a process uses.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// In bytes, without the files that it has mapped.
    pub memory: u64,
    pub threads: u32,
}

impl Stat {
    pub fn process(&self) -> Process {
        Process { pid: self.pid, start: self.start }
    }
}

impl Process {
    pub fn with_pid(pid: i32) -> Option<Self> {
        os::stat(pid).map(|stat| stat.process())
    }

    pub fn current() -> io::Result<Self> {
        Self::with_pid(std::process::id() as i32)
            .ok_or_else(|| io::Error::other("the system does not describe this process; is /proc mounted?"))
    }

    /// A zombie is dead, whether or not anything reaps it.
    pub fn is_alive(self) -> bool {
        os::stat(self.pid).is_some_and(|stat| stat.start == self.start && !stat.is_zombie)
    }

    /// Signals this process, and not one that has since been given its pid. Where there are no pidfds, the pid could
    /// still be reused in the moment between the check and the signal.
    pub fn signal(self, signals: &[Signal]) {
        if self.pid <= 1 {
            return;
        }
        // Opened before the check: if the process is still alive then, the handle cannot be another's.
        let handle = os::ProcessHandle::open(Pid::from_raw(self.pid).expect("it is positive"));
        if !self.is_alive() {
            return;
        }
        for &signal in signals {
            let named = rustix::process::Signal::from_named_raw(signal as i32).ok_or(Errno::INVAL);
            match named.and_then(|named| handle.signal(named)) {
                Ok(()) | Err(Errno::SRCH) => {}
                // Callers signal again and again, and report the processes that survive.
                Err(cause) => tracing::debug!(%cause, pid = self.pid, %signal, "a process cannot be signalled"),
            }
        }
    }

    /// Returns once the process is dead. It need not be a child.
    pub async fn exited(self) {
        if let Some(notice) = os::exit_notice(self.pid)
            && self.is_alive()
        {
            return notice.readable().await;
        }
        while self.is_alive() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

/// The process `pid`, its parent, and so on up.
pub(crate) fn lineage(pid: i32) -> impl Iterator<Item = Stat> {
    let parent = |stat: &Stat| if stat.parent > 0 { os::stat(stat.parent) } else { None };
    // The bound only guards against a loop made of reused pids.
    std::iter::successors(os::stat(pid), parent).take(100_000)
}

/// Whether the process `pid` descends from this one.
pub(crate) fn is_own_descendant(pid: i32) -> bool {
    lineage(pid).any(|stat| stat.parent == std::process::id() as i32)
}

/// The processes that descend from this one.
pub(crate) fn own_descendants() -> Vec<i32> {
    let mut found = os::children(std::process::id() as i32);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(os::children(parent));
        next += 1;
    }
    found
}

/// Leaves the caller's session and terminal, unless this process leads a session or a group already.
pub(crate) fn start_own_session() -> io::Result<()> {
    rustix::process::setsid().tolerate(io::ErrorKind::PermissionDenied)
}
