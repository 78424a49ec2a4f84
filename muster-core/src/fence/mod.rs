//! Kernel containment: what a launch may write, what that leaves open, and putting it in force.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod os;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
pub(crate) mod secrets;
pub(crate) mod ssh;
pub(crate) mod tool;

use std::path::PathBuf;
use std::process::{Child, Command};

use serde::{Deserialize, Serialize};

pub(crate) use self::os::{Loopback, fit_kernel, kernel, namespace_cure};
use crate::error::{Error, Result};
use crate::model::choice::{Gap, Network};

/// What every launch may write.
pub(crate) const HARMLESS_DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

/// From this on, Landlock closes outside Unix sockets.
const SOCKETS_ABI: u8 = 9;

/// What this system offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kernel {
    Landlock {
        abi: u8,
        namespace: Option<Namespace>,
        /// Muster makes the launch's Unix sockets for it, and so can refuse those that Landlock cannot.
        #[serde(default)]
        has_guard: bool,
    },
    /// Read-only mounts, in place of Landlock.
    Mounts {
        namespace: Namespace,
    },
    Seatbelt,
}

/// How a mount namespace is entered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Namespace {
    /// Directly, as root.
    Privileged,
    /// Inside a user namespace.
    User,
}

impl std::fmt::Display for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Landlock { abi, namespace, has_guard } => {
                let namespace = if namespace.is_some() { "in a" } else { "with no" };
                let guard = if *has_guard { ", and a socket guard" } else { "" };
                write!(f, "Landlock ABI {abi} {namespace} mount namespace{guard}")
            }
            Self::Mounts { .. } => f.write_str("read-only mounts, without Landlock"),
            Self::Seatbelt => f.write_str("seatbelt"),
        }
    }
}

impl Kernel {
    /// Whether a second, narrower fence can be put up inside the first.
    pub fn nests(&self) -> bool {
        matches!(self, Self::Landlock { .. })
    }

    /// Whether a path inside a writable directory can be hidden or kept read-only.
    pub fn makes_exceptions(&self) -> bool {
        self.namespace().is_some() || *self == Self::Seatbelt
    }

    pub fn namespace(&self) -> Option<Namespace> {
        match *self {
            Self::Landlock { namespace, .. } => namespace,
            Self::Mounts { namespace } => Some(namespace),
            Self::Seatbelt => None,
        }
    }

    /// What it leaves open, whatever the grants.
    pub fn gaps(&self) -> Vec<Gap> {
        match *self {
            Self::Landlock { abi, namespace, has_guard } => {
                let mut gaps = Vec::new();
                if abi < SOCKETS_ABI && !has_guard {
                    gaps.push(Gap::UnixSockets);
                }
                if abi < 6 {
                    gaps.push(Gap::Signals);
                }
                if namespace.is_none() {
                    gaps.push(Gap::Terminals);
                }
                gaps.push(Gap::FileMetadata);
                gaps
            }
            Self::Mounts { .. } => vec![Gap::UnixSockets, Gap::Signals],
            Self::Seatbelt => vec![Gap::Terminals],
        }
    }
}

/// One layer of the fence. Every path in a fence is absolute, with its links resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layer {
    pub writable: Vec<PathBuf>,
    pub network: Network,
    /// Secrets, which it cannot read even if they are made or replaced later.
    #[serde(default)]
    pub unreadable: Vec<PathBuf>,
    /// Paths inside the unreadable ones that it can still read. Its grants are readable too.
    #[serde(default)]
    pub readable: Vec<PathBuf>,
}

impl Layer {
    pub fn new(writable: Vec<PathBuf>, network: Network) -> Self {
        Self { writable, network, unreadable: Vec::new(), readable: Vec::new() }
    }
}

/// Muster's fence around one process tree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub kernel: Kernel,
    /// Confines the whole tree.
    pub outer: Layer,
    /// Confines tool commands, inside the outer layer, where the agent runs them through a wrapper.
    pub tools: Option<Layer>,
    /// Outside sockets that stay reachable.
    pub sockets: Vec<PathBuf>,
    /// Paths to hide, if the kernel [makes exceptions](Kernel::makes_exceptions).
    pub hidden: Vec<PathBuf>,
    /// Paths inside hidden ones that stay visible, though read-only unless they are granted.
    pub visible: Vec<PathBuf>,
    /// Paths inside writable ones that stay read-only.
    pub read_only: Vec<PathBuf>,
    /// Root's files that a program reads only if root or the user owns them. In a user namespace their owner shows as
    /// `nobody`, so each is covered with a copy that the user owns.
    #[serde(default)]
    pub copied: Vec<PathBuf>,
    /// A directory outside every grant. Creating a file in it must be seen to fail.
    pub canary: PathBuf,
    /// Set if its only way out is a proxy. Where it has no [`Loopback`] of its own, it can reach just these ports.
    #[serde(default)]
    pub proxied: Option<Vec<u16>>,
    /// It must not leave the cgroup that it starts in.
    #[serde(default)]
    pub has_cgroup: bool,
}

/// Starts `command` inside the fence, if there is one. `adjust` sets its streams and whatever
/// must come first.
pub(crate) fn spawn(command: Command, spec: Option<&Spec>, adjust: impl FnOnce(&mut Command)) -> Result<Child> {
    spawn_on(None, command, spec, adjust)
}

/// As [`spawn`], for a fence that may have a proxy on `loopback`.
pub(crate) fn spawn_on(
    loopback: Option<&Loopback>,
    mut command: Command,
    spec: Option<&Spec>,
    adjust: impl FnOnce(&mut Command),
) -> Result<Child> {
    let no_proxy = || Error::unavailable("the launch's proxy does not run", "Nothing was run. Launch again.");
    let loopback = spec.and_then(|spec| spec.proxied.as_ref()).map(|_| loopback.ok_or_else(no_proxy)).transpose()?;
    let program = PathBuf::from(command.get_program());
    let place = command.get_current_dir().map(|cwd| format!(" in {}", cwd.display())).unwrap_or_default();
    let spawned = match spec {
        Some(spec) => os::confine(command, spec, loopback, adjust)?,
        None => {
            adjust(&mut command);
            command.spawn()
        }
    };
    spawned.map_err(|cause| {
        let message = format!("could not start {}{place}: {cause}", program.display());
        Error::unavailable(message, "Check that the program, its interpreter and the directory exist.")
    })
}
