//! Entering a mount namespace, and finding out whether this system allows one.

use std::io;

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone, unshare};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{getegid, geteuid};
use rustix::fs::{Mode, OFlags, open};
use rustix::mount::{MountPropagationFlags, mount_change};

use super::steps::Steps;
use crate::error::Trace;
use crate::fence::Namespace;

const CHILD_STACK_BYTES: usize = 64 << 10;

/// Maps the user's own ids to themselves.
pub(super) struct IdMaps {
    user: String,
    group: String,
}

impl IdMaps {
    pub fn new() -> Self {
        Self { user: format!("{0} {0} 1", geteuid()), group: format!("{0} {0} 1", getegid()) }
    }
}

pub(super) fn add_step(steps: &mut Steps, how: Namespace) {
    let ids = IdMaps::new();
    steps.add("make a mount namespace", move || enter(how, &ids));
}

/// It is async-signal-safe.
fn enter(how: Namespace, ids: &IdMaps) -> io::Result<()> {
    unshare_as(how, CloneFlags::CLONE_NEWNS, ids)?;
    Ok(mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?)
}

/// Enters a new namespace of this `kind`. It is async-signal-safe.
pub(super) fn unshare_as(how: Namespace, kind: CloneFlags, ids: &IdMaps) -> io::Result<()> {
    if how == Namespace::User {
        unshare(CloneFlags::CLONE_NEWUSER | kind)?;
        let files = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &ids.user),
            (c"/proc/self/gid_map", &ids.group),
        ];
        for (path, content) in files {
            rustix::io::write(open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, content.as_bytes())?;
        }
    } else {
        unshare(kind)?;
    }
    Ok(())
}

/// How a namespace can be entered here, if at all. It is tried in a child, since containers and some distributions
/// forbid it in ways that nothing else shows.
pub(super) fn probe() -> io::Result<Option<Namespace>> {
    if geteuid().is_root() && works(Namespace::Privileged)? {
        return Ok(Some(Namespace::Privileged));
    }
    Ok(works(Namespace::User)?.then_some(Namespace::User))
}

fn works(how: Namespace) -> io::Result<bool> {
    let ids = IdMaps::new();
    match in_child(CloneFlags::empty(), || enter(how, &ids)) {
        // A passing shortage of processes or memory must not select the weaker fence.
        Err(shortage) if matches!(shortage.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory) => {
            Err(shortage)
        }
        tried => Ok(tried.flatten().is_ok()),
    }
}

/// Runs `work` in a process of its own, since one with several threads cannot enter a user namespace. `work` must be
/// async-signal-safe. The outer error means that the process could not be started.
pub(super) fn in_child<T>(also_shared: CloneFlags, work: impl Fn() -> io::Result<T>) -> io::Result<io::Result<T>> {
    let mut result = Err(Errno::EINTR.into());
    let attempt = Box::new(|| {
        result = work();
        0
    });
    let mut stack = vec![0; CHILD_STACK_BYTES];
    // Sharing the memory saves copying the page tables, which is most of the cost of a fork.
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK | also_shared;
    // The child inherits the mask. A signal handler that ran in it would work on this process's memory.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child makes only system calls, on a stack of its own and with signals blocked, and this thread is
    // suspended until it has exited.
    let child = unsafe { clone(attempt, &mut stack, flags, None) };
    if let Ok(child) = child {
        // With no exit signal, it is left to this call even where SIGCHLD is ignored or another thread reaps children.
        waitpid(child, Some(WaitPidFlag::__WCLONE)).or_trace("reap the child that entered a namespace");
    }
    mask.thread_set_mask()?;
    Ok(child.map(|_| result)?)
}
