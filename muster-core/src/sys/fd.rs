//! Descriptors that tokio has no type for: terminals, pipes and pidfds.

use std::io::{self, BufRead};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::error::Trace;

/// A descriptor that is read and written without blocking the thread.
pub(crate) struct Fd(AsyncFd<OwnedFd>);

impl Fd {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        let fd = Self::register(fd, Interest::READABLE | Interest::WRITABLE)?;
        fcntl(&fd, FcntlArg::F_SETFL(status_flags(&fd)? | OFlag::O_NONBLOCK))?;
        Ok(fd)
    }

    /// For a descriptor that is only waited on.
    pub fn read_only(fd: OwnedFd) -> io::Result<Self> {
        Self::register(fd, Interest::READABLE)
    }

    fn register(fd: OwnedFd, interest: Interest) -> io::Result<Self> {
        // SAFETY: the `AsyncFd` owns the descriptor, and nothing here replaces or closes it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(fd, interest) }?))
    }

    pub async fn readable(&self) {
        self.0.readable().await.or_trace("wait for a descriptor");
    }

    /// Reads what there is. A terminal whose other side is gone reads as the end.
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.async_io(Interest::READABLE, |_| self.read_now(buffer)).await
    }

    /// Reads what there is, or fails with `WouldBlock`.
    pub fn read_now(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match nix::unistd::read(self, buffer) {
            Err(nix::Error::EIO) => Ok(0),
            result => Ok(result?),
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let mut ready = self.0.writable().await?;
            let hung_up = ready.ready().is_write_closed();
            match ready.try_io(|fd| Ok(nix::unistd::write(fd.get_ref(), bytes)?)) {
                Ok(written) => bytes = &bytes[written?..],
                Err(_) if hung_up => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(_would_block) => {}
            }
        }
        Ok(())
    }
}

impl AsFd for Fd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

pub(crate) fn status_flags(fd: impl AsFd) -> io::Result<OFlag> {
    Ok(OFlag::from_bits_retain(fcntl(fd, FcntlArg::F_GETFL)?))
}

pub(crate) fn close_on_exec(fd: impl AsFd) -> io::Result<()> {
    fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(())
}

/// Closes whatever this process inherited beyond its standard streams, so that a long-lived
/// helper holds no pipe or lock of its caller. Call it before opening anything.
pub(crate) fn close_inherited() {
    // SAFETY: nothing in this process owns a descriptor yet.
    unsafe { close_fds::close_open_fds(3, &[]) };
}

/// Not `io::copy`: on Linux that splices, and a splice that waits for a socket locks the pipe against its reader.
pub(crate) fn pass_on(from: impl io::Read, to: &mut impl io::Write) -> io::Result<()> {
    let mut from = io::BufReader::new(from);
    while let bytes @ [_, ..] = from.fill_buf()? {
        let length = bytes.len();
        to.write_all(bytes).and_then(|()| to.flush())?;
        from.consume(length);
    }
    Ok(())
}
