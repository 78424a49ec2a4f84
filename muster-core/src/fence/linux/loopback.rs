//! A network namespace with nothing but a loopback, which all of a launch's processes share.
//!
//! No process holds it open: Muster keeps its descriptors, and enters it for a moment to make a socket there.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use nix::libc;
use nix::sched::{CloneFlags, setns};
use rustix::fs::{Mode, OFlags, open};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::namespace::{self, IdMaps};
use super::steps::Steps;
use crate::error::{Error, ErrorContext, Result};
use crate::fence::{Kernel, Namespace};

const READ: OFlags = OFlags::RDONLY.union(OFlags::CLOEXEC);

#[derive(Clone)]
pub(crate) struct Loopback(Arc<Namespaces>);

struct Namespaces {
    network: OwnedFd,
    /// The user namespace that owns `network`, unless root has made that directly.
    user: Option<OwnedFd>,
}

impl Loopback {
    /// Whether it is separate from the machine's own loopback.
    pub const IS_PRIVATE: bool = true;

    pub fn new(kernel: &Kernel) -> Result<Self> {
        let (how, ids) = (kernel.namespace().unwrap_or(Namespace::User), IdMaps::new());
        let made = namespace::in_child(CloneFlags::CLONE_FILES, || {
            namespace::unshare_as(how, CloneFlags::CLONE_NEWNET, &ids)?;
            bring_up()?;
            let user =
                (how == Namespace::User).then(|| open(c"/proc/self/ns/user", READ, Mode::empty())).transpose()?;
            Ok(Namespaces { network: open(c"/proc/self/ns/net", READ, Mode::empty())?, user })
        });
        made.flatten().map(|namespaces| Self(Arc::new(namespaces))).map_err(|cause| {
            Error::unavailable(
                format!("an allow-list takes a network namespace, and none could be made: {cause}"),
                "Nothing was run. docs/systems.md says how to allow namespaces; `--network off` needs none.",
            )
        })
    }

    /// By these numbers another of the user's processes can [join](Self::of_process) it.
    pub fn descriptors(&self) -> Vec<i32> {
        [&self.0.network].into_iter().chain(&self.0.user).map(AsRawFd::as_raw_fd).collect()
    }

    pub fn of_process(pid: i32, descriptors: &[i32]) -> Result<Self> {
        let open = |fd: &i32| open(format!("/proc/{pid}/fd/{fd}"), READ, Mode::empty());
        let both = || {
            let network = open(descriptors.first().ok_or(io::ErrorKind::InvalidData)?)?;
            io::Result::Ok(Namespaces { network, user: descriptors.get(1).map(open).transpose()? })
        };
        Ok(Self(Arc::new(both().context("join the launch's network")?)))
    }

    /// A TCP socket in this network namespace.
    pub fn socket(&self, is_ipv6: bool) -> io::Result<OwnedFd> {
        let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
        namespace::in_child(CloneFlags::CLONE_FILES, || {
            self.enter()?;
            Ok(socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
        })?
    }

    /// After this step a process has the right to make a mount namespace.
    pub(super) fn add_step(&self, steps: &mut Steps) {
        let loopback = self.clone();
        steps.add("enter the launch's network", move || loopback.enter());
    }

    /// It is async-signal-safe.
    fn enter(&self) -> io::Result<()> {
        if let Some(user) = &self.0.user {
            setns(user.as_fd(), CloneFlags::CLONE_NEWUSER)?;
        }
        Ok(setns(self.0.network.as_fd(), CloneFlags::CLONE_NEWNET)?)
    }
}

/// It is async-signal-safe.
fn bring_up() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: it holds only integers and pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as _;
    // SAFETY: the call reads one structure of this type.
    nix::Error::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })?;
    Ok(())
}
