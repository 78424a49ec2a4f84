//! Landlock's write rules. Reads are not restricted: a rule follows the inode, so a file that is
//! replaced by rename would become unreadable.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};
use nix::libc;

use crate::error::{Doing, Result};
use crate::fence::{HARMLESS_DEVICES, Layer};

/// The newest ABI whose rights are used.
const NEWEST_ABI: u8 = 9;

/// The kernel's ABI, or 0 if it has no Landlock.
pub(super) fn abi() -> u8 {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no ruleset, and wants a null pointer and no size.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_VERSION) };
    u8::try_from(version).unwrap_or(0)
}

/// With `sockets`, it also closes signals and all other outside sockets, where the ABI can.
pub(super) fn restrict(abi: u8, layer: &Layer, sockets: Option<&[PathBuf]>) -> Result<()> {
    apply(ABI::from(i32::from(abi.min(NEWEST_ABI))), layer, sockets).map_err(io::Error::other).doing("apply Landlock")
}

fn apply(abi: ABI, layer: &Layer, sockets: Option<&[PathBuf]>) -> Result<(), RulesetError> {
    // Device ioctls stay free, for GPUs and the like. Connecting counts as a write from ABI 9 on,
    // and granting it with a directory would open every socket below.
    let write = AccessFs::from_write(abi) & !(AccessFs::ResolveUnix | AccessFs::IoctlDev);
    let connect = sockets.map_or(BitFlags::empty(), |_| AccessFs::from_write(abi) & AccessFs::ResolveUnix);
    let scopes = sockets.map_or(BitFlags::empty(), |_| Scope::from_all(abi));

    let mut ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(write | connect)?;
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    let mut rules = ruleset.create()?;
    let on_file = write & AccessFs::from_file(abi);
    // A device node inside a writable directory would lead to the disk itself.
    let on_directory = write & !(AccessFs::MakeBlock | AccessFs::MakeChar);
    for path in layer.writable.iter().map(PathBuf::as_path).chain(HARMLESS_DEVICES.map(Path::new)) {
        if let Ok(fd) = PathFd::new(path) {
            rules = rules.add_rule(PathBeneath::new(fd, if path.is_dir() { on_directory } else { on_file }))?;
        }
    }
    // `/dev/stdout` leads to the process's own terminal or file, wherever that is.
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        let is_file = nix::sys::stat::fstat(stream)
            .is_ok_and(|stat| stat.st_mode & libc::S_IFMT == libc::S_IFREG && stat.st_nlink > 0);
        if stream.is_terminal() || is_file {
            rules = rules.add_rule(PathBeneath::new(stream, on_file))?;
        }
    }
    for socket in sockets.into_iter().flatten().filter(|_| !connect.is_empty()) {
        if let Ok(fd) = PathFd::new(socket) {
            rules = rules.add_rule(PathBeneath::new(fd, connect))?;
        }
    }
    rules.restrict_self().map(drop)
}
