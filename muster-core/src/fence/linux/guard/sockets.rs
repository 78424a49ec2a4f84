//! What the guard binds and connects. A launch reaches the sockets that it has bound itself, and those that it was given.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::fs::{Mode, OFlags, ResolveFlags, StatVfsMountFlags, fchmod, fstat, fstatvfs, open, openat2};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, acceptfrom_with, bind, connect, getsockname, listen,
    socket_with, socketpair,
};

use super::calls::Call;
use crate::fence::os::landlock;
use crate::fence::os::steps::Steps;
use crate::fence::{Layer, Spec};
use crate::sys::process::is_own_descendant;

/// Each of a launch's own sockets takes a descriptor here, so only the newest ones stay reachable.
const MOST_OWN: usize = 256;
/// It holds until the confined process calls `listen` with a backlog of its own.
const BACKLOG: i32 = 128;
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(super) struct Sockets {
    abi: u8,
    layer: Layer,
    given: Vec<PathBuf>,
    own: Mutex<VecDeque<Own>>,
}

enum Own {
    /// It is held open, so that no other file can get its inode's number.
    File(OwnedFd),
    Abstract(Vec<u8>),
}

/// One end of a pair. It can never be connected to anything else.
pub(super) fn placeholder(call: &Call) -> io::Result<OwnedFd> {
    let kind = SocketType::from_raw(call.argument(1) & 0xf);
    Ok(socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)?.0)
}

impl Sockets {
    pub fn new(abi: u8, spec: &Spec) -> Self {
        Self {
            abi,
            layer: Layer::new(spec.outer.writable.clone(), spec.outer.network),
            given: spec.sockets.clone(),
            own: Mutex::default(),
        }
    }

    /// Gives a socket and the flags for it. The socket listens already, since one that is only bound could still
    /// connect.
    ///
    /// It confines the calling thread for good.
    pub fn bind(&self, call: &Call, kind: SocketType) -> io::Result<(OwnedFd, OFlags)> {
        let (flags, address) = (call.descriptor_flags()?, call.address()?);
        let socket = new_socket(kind, true)?;
        let own = match path_in(&address) {
            Some(path) => {
                let (_dir_guard, path) = place_to_bind(call, path)?;
                fchmod(&socket, Mode::from_raw_mode(0o777 & !call.octal_field("status", "Umask:")?))?;
                self.confine_this_thread()?;
                bind(&socket, &SocketAddrUnix::new(&path)?)?;
                listen(&socket, BACKLOG)?;
                let file = open(&path, PATH_ONLY, Mode::empty())?;
                prove_bound(&socket, kind, &file)?;

                Own::File(file)
            }
            None => {
                let name =
                    address.get(1..).map_or(Ok(SocketAddrUnix::new_unnamed()), SocketAddrUnix::new_abstract_name);
                bind(&socket, &name?)?;
                listen(&socket, BACKLOG)?;
                let bound = SocketAddrUnix::try_from(getsockname(&socket)?)?;
                Own::Abstract(bound.abstract_name().unwrap_or_default().to_vec())
            }
        };
        let mut all = self.own();
        all.retain(|own| !matches!(own, Own::File(file) if fstat(file).is_ok_and(|found| found.st_nlink == 0)));
        all.push_front(own);
        all.truncate(MOST_OWN);
        Ok((socket, flags))
    }

    /// Gives a connected socket, and the flags for it.
    pub fn connect(&self, call: &Call, kind: SocketType) -> io::Result<(OwnedFd, OFlags)> {
        let (flags, address) = (call.descriptor_flags()?, call.address()?);
        let socket = new_socket(kind, true)?;
        let connect_to = |target: &SocketAddrUnix| loop {
            match connect(&socket, target) {
                // The server's backlog is full. A blocking call could not notice that the caller has gone.
                Err(Errno::AGAIN) if !flags.contains(OFlags::NONBLOCK) && call.is_waiting() => sleep(RETRY_INTERVAL),
                connected => return connected,
            }
        };
        let Some(path) = path_in(&address) else {
            let name = address.get(1..).ok_or(Errno::INVAL)?;
            if !self.own().iter().any(|own| matches!(own, Own::Abstract(own) if own == name)) {
                return Err(Errno::CONNREFUSED.into());
            }
            connect_to(&SocketAddrUnix::new_abstract_name(name)?)?;
            // An outside program may have taken the name since.
            let server = getsockopt(&socket, PeerCredentials)?.pid();
            let is_own = server == std::process::id() as i32 || is_own_descendant(server);
            return if is_own { Ok((socket, flags)) } else { Err(Errno::ACCESS.into()) };
        };
        let file = open_as_caller(call, path)?;
        let target = SocketAddrUnix::new(by_descriptor(&file))?;
        if !self.allows(&file)? {
            // Programs tell a stale socket by this error. The wrong type finds that out without making a connection.
            let is_stale = connect(new_socket(SocketType::DGRAM, true)?, &target) == Err(Errno::CONNREFUSED);
            return Err(if is_stale { Errno::CONNREFUSED } else { Errno::ACCESS }.into());
        }
        connect_to(&target)?;
        Ok((socket, flags))
    }

    fn allows(&self, file: &OwnedFd) -> io::Result<bool> {
        let (wanted, path) = (identity(file)?, by_descriptor(file).read_link()?);
        Ok(self.given.iter().any(|given| path.starts_with(given))
            || self.own().iter().any(|own| matches!(own, Own::File(own) if identity(own) == Ok(wanted))))
    }

    /// Lets this thread make a socket's file only where the launch could.
    fn confine_this_thread(&self) -> io::Result<()> {
        let mut steps = Steps::default();
        landlock::add_steps(&mut steps, self.abi, &self.layer, None).map_err(io::Error::other)?;
        steps.run().map_err(|failure| io::Error::other(steps.describe(failure)))
    }

    fn own(&self) -> MutexGuard<'_, VecDeque<Own>> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn new_socket(kind: SocketType, is_nonblocking: bool) -> io::Result<OwnedFd> {
    let flags = if is_nonblocking { SocketFlags::NONBLOCK } else { SocketFlags::empty() };
    Ok(socket_with(AddressFamily::UNIX, kind, flags | SocketFlags::CLOEXEC, None)?)
}

/// `None` for an abstract address.
fn path_in(address: &[u8]) -> Option<&Path> {
    let path = address.split(|byte| *byte == 0).next().filter(|path| !path.is_empty())?;
    Some(Path::new(OsStr::from_bytes(path)))
}

/// Opens what `path` means to the caller, which may have mounts of its own.
fn open_as_caller(call: &Call, path: &Path) -> io::Result<OwnedFd> {
    let in_proc = match path.strip_prefix("/proc/self") {
        Ok(below) => call.proc_path(below),
        Err(_) if path.is_relative() => call.proc_path("cwd").join(path),
        Err(_) => {
            let root = open(call.proc_path("root"), PATH_ONLY, Mode::empty())?;
            let attempts = (0..100).map(|_| openat2(&root, path, PATH_ONLY, Mode::empty(), ResolveFlags::IN_ROOT));
            // It asks to be called again if anything on the system was renamed meanwhile.
            let mut attempts = attempts.filter(|opened| !matches!(opened, Err(Errno::AGAIN)));
            return Ok(attempts.next().ok_or(Errno::AGAIN)??);
        }
    };
    Ok(open(in_proc, PATH_ONLY, Mode::empty())?)
}

/// A path that means here what `path` means to the caller, with the directory that must stay open for that.
fn place_to_bind(call: &Call, path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let dir = open_as_caller(call, parent)?;
    if fstatvfs(&dir)?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        return Err(Errno::ROFS.into());
    }
    // The socket keeps its address as it was given, and programs read that back.
    let is_same = path.is_absolute() && open(parent, PATH_ONLY, Mode::empty()).and_then(identity) == identity(&dir);
    let path = if is_same { path.to_owned() } else { by_descriptor(&dir).join(name) };
    Ok((dir, path))
}

/// Fails unless `file` leads to `socket`. The launch could have made its path lead elsewhere since it was bound.
fn prove_bound(socket: &OwnedFd, kind: SocketType, file: &OwnedFd) -> io::Result<()> {
    let (probe, token) = (new_socket(kind, true)?, uuid::Uuid::new_v4().into_bytes());
    // It is known by its address, so nothing need be sent to what may be an outside program.
    bind(&probe, &SocketAddrUnix::new_abstract_name(&token)?)?;
    connect(&probe, &SocketAddrUnix::new(by_descriptor(file))?)?;
    loop {
        let (_, peer) = acceptfrom_with(socket, SocketFlags::CLOEXEC).map_err(|_| Errno::ACCESS)?;
        if peer == Some(getsockname(&probe)?) {
            return Ok(());
        }
    }
}

fn identity(file: impl AsFd) -> rustix::io::Result<(u64, u64)> {
    fstat(file).map(|found| (found.st_dev, found.st_ino))
}

fn by_descriptor(file: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
