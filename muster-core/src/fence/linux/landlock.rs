//! Landlock's rules. Reads are restricted only to hide secrets: a rule follows the inode, so a file that is
//! replaced by rename beside a secret becomes unreadable.
//!
//! The parent creates an empty ruleset. The steps add the rules, since those must refer to the child's own mounts and
//! streams. They call the kernel directly, because the `landlock` crate does not promise to be async-signal-safe.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use landlock::{ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, RulesetAttr, Scope};
use nix::libc;
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2, readlinkat_raw};
use rustix::io::Errno;
use rustix::path::DecInt;
use rustix::stdio::{stderr, stdout};

use super::steps::{Steps, c_path};
use crate::error::{ErrorContext, Result};
use crate::fence::{HARMLESS_DEVICES, Layer};

/// The newest ABI whose rights are used.
const NEWEST_ABI: u8 = 9;
const APPLY: &str = "apply Landlock";
const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The kernel's ABI, or 0 if it has no Landlock.
pub(super) fn abi() -> u8 {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no ruleset, and wants a null pointer and no size.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_VERSION) };
    u8::try_from(version).unwrap_or(0)
}

/// Adds the steps that limit writes to the layer's grants. `sockets` is given for the outer layer, which also closes
/// signals and all other outside sockets, where the ABI can.
pub(super) fn add_steps(steps: &mut Steps, abi: u8, layer: &Layer, sockets: Option<&[PathBuf]>) -> Result<()> {
    let is_outer = sockets.is_some();
    let ruleset = Ruleset::new(ABI::from(i32::from(abi.min(NEWEST_ABI))), is_outer, !layer.unreadable.is_empty());
    let ruleset = Arc::new(ruleset.context(APPLY)?);
    let readable = super::readable::roots(layer).iter().map(|path| c_path(path)).collect::<Result<Vec<_>>>()?;
    for path in &layer.writable {
        let grant = c_path(path)?;
        let ruleset = Arc::clone(&ruleset);
        steps
            .add(format!("grant {}", path.display()), move || ruleset.grant(&grant, is_outer))
            .explain(Errno::LOOP, "it has been replaced with a link");
    }
    let devices = HARMLESS_DEVICES.iter().map(|path| c_path(Path::new(path))).collect::<Result<Vec<_>>>()?;
    let sockets = sockets.filter(|_| !ruleset.connect.is_empty()).unwrap_or_default();
    let sockets = sockets.iter().map(|path| c_path(path)).collect::<Result<Vec<_>>>()?;
    steps.add(APPLY, move || {
        // A device or a socket that cannot be opened gets no rule, and so stays closed.
        for device in &devices {
            if let Ok(device) = open(device, PATH_ONLY, Mode::empty()) {
                ruleset.allow_reads(&device)?;
                ruleset.allow_writes(device)?;
            }
        }
        for path in &readable {
            // What a link leads to has its own rule, or is a secret.
            if let Ok(file) = open_without_links(path) {
                ruleset.allow_reads(&file)?;
            }
        }
        for socket in &sockets {
            if let Ok(socket) = open(socket, PATH_ONLY, Mode::empty()) {
                ruleset.add_rule(socket, ruleset.connect)?;
            }
        }
        ruleset.allow_output_streams()?;
        ruleset.enforce()
    });
    Ok(())
}

/// A ruleset in the kernel, and the rights that its rules give. Each method but `new` is async-signal-safe.
struct Ruleset {
    fd: OwnedFd,
    on_file: BitFlags<AccessFs>,
    on_directory: BitFlags<AccessFs>,
    /// Empty unless connecting to sockets is restricted.
    connect: BitFlags<AccessFs>,
    /// Empty unless reading is restricted.
    read: BitFlags<AccessFs>,
}

impl Ruleset {
    fn new(abi: ABI, is_outer: bool, hides: bool) -> io::Result<Self> {
        let read = if hides { AccessFs::ReadFile.into() } else { BitFlags::empty() };
        // Device ioctls stay free, for GPUs and the like. Connecting counts as a write from ABI 9 on,
        // and granting it with a directory would open every socket below.
        let write = AccessFs::from_write(abi) & !(AccessFs::ResolveUnix | AccessFs::IoctlDev);
        let connect = if is_outer { AccessFs::from_write(abi) & AccessFs::ResolveUnix } else { BitFlags::empty() };
        let scopes = if is_outer { Scope::from_all(abi) } else { BitFlags::empty() };

        let ruleset = landlock::Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let mut ruleset = ruleset.handle_access(write | connect | read).map_err(io::Error::other)?;
        if !scopes.is_empty() {
            ruleset = ruleset.scope(scopes).map_err(io::Error::other)?;
        }
        let fd: Option<OwnedFd> = ruleset.create().map_err(io::Error::other)?.into();
        Ok(Self {
            fd: fd.ok_or(io::ErrorKind::Unsupported)?,
            on_file: write & AccessFs::from_file(abi),
            // A device node inside a writable directory would lead to the disk itself.
            on_directory: write & !(AccessFs::MakeBlock | AccessFs::MakeChar),
            connect,
            read,
        })
    }

    fn grant(&self, path: &CStr, is_outer: bool) -> io::Result<()> {
        // A grant was resolved when it was checked, so a link in it was put there since.
        match open_without_links(path) {
            Ok(file) => self.allow_writes(file),
            // A tool layer is put up for each command, which can do without a grant that has gone since.
            Err(Errno::LOOP) if !is_outer => Ok(()),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => Ok(()),
            Err(other) => Err(other.into()),
        }
    }

    fn allow_reads(&self, file: &OwnedFd) -> io::Result<()> {
        if self.read.is_empty() { Ok(()) } else { self.add_rule(file, self.read) }
    }

    fn allow_writes(&self, file: OwnedFd) -> io::Result<()> {
        let is_dir = FileType::from_raw_mode(fstat(&file)?.st_mode).is_dir();
        self.add_rule(file, if is_dir { self.on_directory } else { self.on_file })
    }

    /// `/dev/stdout` and `/dev/stderr` lead to the process's own terminal or file, wherever that is.
    fn allow_output_streams(&self) -> io::Result<()> {
        for stream in [stdout(), stderr()] {
            let is_file =
                fstat(stream).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_file() && found.st_nlink > 0);
            if is_file || rustix::termios::isatty(stream) {
                self.add_rule(stream, self.on_file)?;
            }
        }
        Ok(())
    }

    fn add_rule(&self, beneath: impl AsFd, rights: BitFlags<AccessFs>) -> io::Result<()> {
        const RULE_PATH_BENEATH: libc::c_int = 1;
        /// The kernel's `landlock_path_beneath_attr`.
        #[repr(C, packed)]
        struct PathBeneath {
            allowed_access: u64,
            parent_fd: i32,
        }
        let rule = PathBeneath { allowed_access: rights.bits(), parent_fd: beneath.as_fd().as_raw_fd() };
        // SAFETY: the call reads one rule of the type given, which `rule` is.
        let status = unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, self.fd.as_raw_fd(), RULE_PATH_BENEATH, &raw const rule, 0)
        };
        nix::Error::result(status)?;
        Ok(())
    }

    fn enforce(&self) -> io::Result<()> {
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the call takes two integers and touches no memory.
        nix::Error::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.fd.as_raw_fd(), 0) })?;
        Ok(())
    }
}

/// Fails with `ELOOP` if there is a link anywhere in `path`. It is async-signal-safe.
fn open_without_links(path: &CStr) -> rustix::io::Result<OwnedFd> {
    match openat2(CWD, path, PATH_ONLY, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // At ABI 2, an outer layer takes that call away.
        Err(Errno::NOSYS) => {
            let file = open(path, PATH_ONLY, Mode::empty())?;
            let descriptors = open(c"/proc/self/fd", PATH_ONLY, Mode::empty())?;
            let mut real = [0; libc::PATH_MAX as usize];
            let length = readlinkat_raw(descriptors, DecInt::from_fd(&file), &mut real[..])?;
            if real[..length] == *path.to_bytes() { Ok(file) } else { Err(Errno::LOOP) }
        }
        opened => opened,
    }
}
