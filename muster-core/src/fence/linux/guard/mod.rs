//! The socket guard, which closes outside Unix sockets where Landlock cannot: below ABI 9.
//!
//! seccomp cannot read an address, and one that Muster has read could be changed before the kernel uses it. So a confined
//! process never holds a Unix socket that could still connect. `socket` gives it a placeholder. At `bind` or `connect`,
//! a thread outside the fence does the call on a socket of its own, and puts that in the placeholder's place. Any other
//! call is left to the kernel, which is safe whatever its arguments have become.

mod calls;
mod sockets;

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use nix::libc;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};

use self::calls::{Call, Listener};
use self::sockets::Sockets;
use super::seccomp;
use super::steps::Steps;
use crate::error::{ErrorContext, Result, Trace};
use crate::fence::Spec;

/// How many calls may wait at once, each on a thread, for servers that are slow to accept.
const MOST_CALLS: usize = 64;

/// Whether a guard can work here. A process can have only one seccomp listener, and some systems give every process one
/// of their own.
pub(super) fn is_available() -> bool {
    // From 2 on, only root may read the memory of its children.
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || (scope.trim() == "2" && !rustix::process::geteuid().is_root()) {
        return false;
    }
    // A filter holds only for the thread that installs it.
    let attempt = || seccomp::guard_filter().is_ok_and(|filter| Listener::install(&filter).is_ok());
    std::thread::Builder::new().spawn(attempt).is_ok_and(|thread| thread.join().unwrap_or(false))
}

/// A guard whose process has yet to be started.
pub(super) struct Guard {
    handover: UnixDatagram,
    sockets: Sockets,
}

impl Guard {
    /// Adds the step in which the child installs the filter, and hands over its listener.
    pub fn add_step(steps: &mut Steps, abi: u8, spec: &Spec) -> Result<Self> {
        let filter = seccomp::guard_filter()?;
        let (handover, sender) = UnixDatagram::pair().context("make a socket")?;
        steps.add("guard its sockets", move || {
            let listener = Listener::install(&filter)?;
            let (fds, mut space) = ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&fds));
            Ok(sendmsg(&sender, &[IoSlice::new(b".")], &mut control, SendFlags::empty()).map(drop)?)
        });
        Ok(Self { handover, sockets: Sockets::new(abi, spec) })
    }

    /// Serves the child that has run the step, until its last descendant is gone. If this process ends before them,
    /// they can make no more connections of any kind.
    pub fn start(self) -> io::Result<()> {
        let listener = Arc::new(Listener::from(self.receive()?));
        let sockets = Arc::new(self.sockets);
        let serve = move || {
            while let Some(Some(call)) = listener.next().or_trace("wait for a confined process's call") {
                take(call, &sockets);
            }
        };
        std::thread::Builder::new().name("socket guard".into()).spawn(serve).map(drop)
    }

    fn receive(&self) -> io::Result<OwnedFd> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        recvmsg(&self.handover, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
        let received = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        received.ok_or_else(|| io::Error::other("the child handed over no listener"))
    }
}

fn take(call: Call, sockets: &Arc<Sockets>) {
    if call.number() == libc::SYS_socket {
        let placeholder = sockets::placeholder(&call);
        return call.answer_with_descriptor(placeholder);
    }
    let Some(kind) = call.unix_socket_type() else { return call.leave_to_kernel() };
    // A call that is dropped fails with EAGAIN.
    if Arc::strong_count(sockets) <= MOST_CALLS {
        let sockets = Arc::clone(sockets);
        let work = move || {
            let socket = match call.number() {
                libc::SYS_bind => sockets.bind(&call, kind),
                _ => sockets.connect(&call, kind),
            };
            call.answer_by_replacing(socket);
        };
        std::thread::Builder::new().spawn(work).or_trace("start a thread for a confined process's call");
    }
}
