//! The system calls that seccomp holds until the guard has answered them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::net::SocketType;
use seccompiler::BpfProgram;

use crate::error::Trace;

nix::ioctl_readwrite!(receive, b'!', 0, libc::seccomp_notif);
nix::ioctl_readwrite!(respond, b'!', 1, libc::seccomp_notif_resp);
nix::ioctl_write_ptr!(check_waiting, b'!', 2, u64);
nix::ioctl_write_ptr!(add_descriptor, b'!', 3, libc::seccomp_notif_addfd);

pub(super) struct Listener(OwnedFd);

impl From<OwnedFd> for Listener {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    /// Puts the filter on this thread. It is async-signal-safe.
    pub fn install(filter: &BpfProgram) -> io::Result<Self> {
        rustix::thread::set_no_new_privs(true)?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut().cast() };
        // With the second flag, a signal cannot restart a call that the guard has begun to carry out.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        // SAFETY: the call only reads `program` and its instructions, which have the kernel's layout.
        let fd = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) };
        // SAFETY: on success the call has returned a new descriptor.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(Errno::result(fd)? as i32) }))
    }

    /// The next call, or `None` once no process has the filter any more.
    pub fn next(self: &Arc<Self>) -> io::Result<Option<Call>> {
        loop {
            let mut ready = [PollFd::new(self.as_fd(), PollFlags::POLLIN)];
            match poll(&mut ready, PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                polled => polled?,
            };
            if !ready[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN)) {
                return Ok(None);
            }
            // SAFETY: it holds only integers, and the kernel wants them zero.
            let mut held: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the call fills in one structure of this type.
            match unsafe { receive(self.0.as_raw_fd(), &mut held) } {
                Ok(_) => return Ok(Some(Call { listener: Arc::clone(self), held, is_answered: false })),
                // The caller was interrupted or killed meanwhile.
                Err(Errno::ENOENT | Errno::EINTR) => {}
                Err(other) => return Err(other.into()),
            }
        }
    }
}

/// A call of `socket`, `bind` or `connect`. If it is dropped without an answer, it fails with `EAGAIN`.
pub(super) struct Call {
    listener: Arc<Listener>,
    held: libc::seccomp_notif,
    is_answered: bool,
}

impl Call {
    pub fn number(&self) -> libc::c_long {
        self.held.data.nr.into()
    }

    pub fn argument(&self, index: usize) -> u32 {
        self.held.data.args[index] as u32
    }

    /// A path in the caller's directory under `/proc`.
    pub fn proc_path(&self, below: impl AsRef<std::path::Path>) -> PathBuf {
        PathBuf::from(format!("/proc/{}", self.held.pid)).join(below)
    }

    /// The octal number after `label` in one of those files.
    pub fn octal_field(&self, file: &str, label: &str) -> io::Result<u32> {
        let text = std::fs::read(self.proc_path(file))?;
        let text = String::from_utf8_lossy(&text);
        let field = text.lines().find_map(|line| u32::from_str_radix(line.strip_prefix(label)?.trim(), 8).ok());
        field.ok_or_else(|| Errno::EBADF.into())
    }

    /// The flags of the descriptor that is its first argument.
    pub fn descriptor_flags(&self) -> io::Result<OFlags> {
        self.octal_field(&format!("fdinfo/{}", self.argument(0)), "flags:").map(OFlags::from_bits_retain)
    }

    /// The type of that descriptor, if it is a Unix socket and the caller may be inspected.
    pub fn unix_socket_type(&self) -> Option<SocketType> {
        let mut name = [0; 32];
        let descriptor = self.proc_path(format!("fd/{}", self.argument(0)));
        let length = rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut name[..]).ok()?;
        match &name[..length] {
            b"UNIX-STREAM\0" => Some(SocketType::STREAM),
            b"UNIX\0" => Some(SocketType::SEQPACKET),
            _ => None,
        }
    }

    /// The part of its `sockaddr_un` after the family.
    pub fn address(&self) -> io::Result<Vec<u8>> {
        let mut buffer = [0; size_of::<libc::sockaddr_un>()];
        let address = buffer.get_mut(..self.argument(2) as usize).ok_or(Errno::EINVAL)?;
        let memory = File::open(self.proc_path("mem"))?;
        // Otherwise the pid may have been another process's when the file was opened.
        if !self.is_waiting() {
            return Err(Errno::ESRCH.into());
        }
        memory.read_exact_at(address, self.held.data.args[1]).map_err(|_| Errno::EFAULT)?;
        let name = address.strip_prefix(&(libc::AF_UNIX as libc::sa_family_t).to_ne_bytes());
        Ok(name.ok_or(Errno::EINVAL)?.to_vec())
    }

    /// Whether the caller still waits for the answer.
    pub fn is_waiting(&self) -> bool {
        // SAFETY: the call reads one integer.
        unsafe { check_waiting(self.listener.0.as_raw_fd(), &self.held.id) }.is_ok()
    }

    pub fn leave_to_kernel(mut self) {
        self.respond(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    /// Has `socket` return a copy of the descriptor.
    pub fn answer_with_descriptor(mut self, socket: io::Result<OwnedFd>) {
        let flags = OFlags::from_bits_retain(self.argument(1));
        match socket.and_then(|socket| self.hand_over(&socket, flags, libc::SECCOMP_ADDFD_FLAG_SEND as u32, 0)) {
            Ok(()) => self.is_answered = true,
            failed => self.finish(failed),
        }
    }

    /// Has the call succeed, with `socket` in the place of its first argument.
    pub fn answer_by_replacing(mut self, socket: io::Result<(OwnedFd, OFlags)>) {
        let replace = libc::SECCOMP_ADDFD_FLAG_SETFD as u32;
        let replaced = socket.and_then(|(socket, flags)| self.hand_over(&socket, flags, replace, self.argument(0)));
        self.finish(replaced);
    }

    fn hand_over(&self, socket: &OwnedFd, flags: OFlags, how: u32, number: u32) -> io::Result<()> {
        fcntl_setfl(socket, flags & OFlags::NONBLOCK)?;
        let request = libc::seccomp_notif_addfd {
            id: self.held.id,
            flags: how,
            srcfd: socket.as_raw_fd() as u32,
            newfd: number,
            newfd_flags: (flags & OFlags::CLOEXEC).bits(),
        };
        // SAFETY: the call reads one structure of this type.
        Ok(unsafe { add_descriptor(self.listener.0.as_raw_fd(), &request) }.map(drop)?)
    }

    fn finish(&mut self, result: io::Result<()>) {
        self.respond(result.map_or_else(|cause| cause.raw_os_error().unwrap_or(libc::EACCES), |()| 0), 0);
    }

    fn respond(&mut self, errno: i32, flags: u32) {
        self.is_answered = true;
        let mut response = libc::seccomp_notif_resp { id: self.held.id, val: 0, error: -errno, flags };
        // SAFETY: the call reads one structure of this type.
        let sent = unsafe { respond(self.listener.0.as_raw_fd(), &mut response) };
        if sent != Err(Errno::ENOENT) {
            sent.or_trace("answer a confined process's call");
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if !self.is_answered {
            self.respond(libc::EAGAIN, 0);
        }
    }
}
