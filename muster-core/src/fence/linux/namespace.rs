//! Entering a mount namespace, and finding out whether this system allows one.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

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

const PROBE_STACK_BYTES: usize = 64 << 10;

/// Maps the user's own ids to themselves.
struct IdMaps {
    user: String,
    group: String,
}

impl IdMaps {
    fn new() -> Self {
        Self { user: format!("{0} {0} 1", geteuid()), group: format!("{0} {0} 1", getegid()) }
    }
}

pub(super) fn add_step(steps: &mut Steps, how: Namespace) {
    let ids = IdMaps::new();
    steps.add("make a mount namespace", move || enter(how, &ids));
}

/// It is async-signal-safe.
fn enter(how: Namespace, ids: &IdMaps) -> io::Result<()> {
    if how == Namespace::User {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
        let files = [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &ids.user),
            (c"/proc/self/gid_map", &ids.group),
        ];
        for (path, content) in files {
            rustix::io::write(open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, content.as_bytes())?;
        }
    } else {
        unshare(CloneFlags::CLONE_NEWNS)?;
    }
    Ok(mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?)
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
    let has_entered = AtomicBool::new(false);
    let attempt = Box::new(|| {
        has_entered.store(enter(how, &ids).is_ok(), Ordering::Release);
        0
    });
    let mut stack = vec![0; PROBE_STACK_BYTES];
    // Sharing the memory saves copying the page tables, which is most of the cost of a fork.
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // The child inherits the mask. A signal handler that ran in it would work on this process's memory.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the child makes only system calls, on a stack of its own and with signals blocked, and this thread is
    // suspended until it has exited.
    let child = unsafe { clone(attempt, &mut stack, flags, None) };
    if let Ok(child) = child {
        // With no exit signal, it is left to this call even where SIGCHLD is ignored or another thread reaps children.
        waitpid(child, Some(WaitPidFlag::__WCLONE)).or_trace("reap the child that tested for a mount namespace");
    }
    mask.thread_set_mask()?;
    match child {
        // A passing shortage of processes or memory must not select the weaker fence.
        Err(shortage @ (Errno::EAGAIN | Errno::ENOMEM)) => Err(shortage.into()),
        _ => Ok(has_entered.load(Ordering::Acquire)),
    }
}
