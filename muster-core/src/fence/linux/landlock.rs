//! Landlock's write rules. Reads are not restricted: a rule follows the inode, so a file that is
//! replaced by rename would become unreadable.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, open, openat2};
use nix::libc;
use nix::sys::stat::Mode;

use crate::error::{ErrorContext, Result};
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
    let mut granted = Vec::new();
    for path in &layer.writable {
        // A grant was resolved when it was checked, so a link in it was put there since.
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        match openat2(AT_FDCWD, path, how) {
            Ok(fd) => granted.push(File::from(fd)),
            // A tool layer is put up for each command, which can do without a grant that has gone since.
            Err(Errno::ELOOP) if sockets.is_none() => {}
            Err(Errno::ELOOP) => {
                return Err(io::Error::other("it has been replaced with a link"))
                    .context(format_args!("grant {}", path.display()));
            }
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES) => {}
            Err(other) => return Err(other).context(format_args!("grant {}", path.display())),
        }
    }
    let devices =
        HARMLESS_DEVICES.iter().filter_map(|path| open(*path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok());
    granted.extend(devices.map(File::from));
    apply(ABI::from(i32::from(abi.min(NEWEST_ABI))), granted, sockets)
        .map_err(io::Error::other)
        .context("apply Landlock")
}

fn apply(abi: ABI, granted: Vec<File>, sockets: Option<&[PathBuf]>) -> Result<(), RulesetError> {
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
    for file in granted {
        let rights = if file.metadata().is_ok_and(|found| found.is_dir()) { on_directory } else { on_file };
        rules = rules.add_rule(PathBeneath::new(file, rights))?;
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
