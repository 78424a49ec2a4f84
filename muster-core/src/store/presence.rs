//! Who else is using this home, on another machine or in another container.
//!
//! Their processes cannot be seen from here, but their locks can. Each process that opens the registry holds a shared
//! lock on one byte of a file, for as long as it lives. The byte's offset stands for its boot and its pid namespace.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::text::digest;
use crate::sys::os;

const FILE: &str = "registry.users";
/// The number of a namespace has 32 bits.
const BYTES_PER_BOOT: i64 = 1 << 32;

/// Closing any descriptor of a file gives up all of a process's locks on it, so each is opened once and kept.
static OPEN: Mutex<Vec<(PathBuf, File)>> = Mutex::new(Vec::new());

fn open_files() -> MutexGuard<'static, Vec<(PathBuf, File)>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Marks the home as in use from here. It is refused while another machine uses it.
pub(super) fn announce(home: &Path) -> Result<()> {
    let mut open = open_files();
    open.retain(|(home, _)| home.join(FILE).exists());
    if open.iter().any(|(known, _)| known == home) {
        return Ok(());
    }
    let path = home.join(FILE);
    let create = |_| File::options().read(true).append(true).create(true).mode(0o600).open(&path);
    // A home that cannot be written, or has no locks, is for SQLite to complain about.
    let Some(file) = File::open(&path).or_else(create).or_trace(format_args!("open {}", path.display())) else {
        return Ok(());
    };
    let own = byte_of(os::pid_namespace().unwrap_or(0));
    fcntl(&file, FcntlArg::F_SETLK(&request(libc::F_RDLCK as _, own))).or_trace("mark the home as in use");
    let first = first_byte_of_boot();
    if is_locked(&file, 0..first) || is_locked(&file, first + BYTES_PER_BOOT..i64::MAX) {
        let message = format!("{} is in use on another machine, and SQLite cannot share a file so", home.display());
        return Err(Error::new(ErrorKind::Registry, message)
            .with_cure("Set MUSTER_HOME to a directory on this machine's own disk."));
    }
    open.push((home.to_owned(), file));
    Ok(())
}

/// Whether a process in `pid_namespace`, which is not this process's, is using the home.
pub(crate) fn is_used_from(home: &Path, pid_namespace: u32) -> bool {
    open_files().iter().any(|(known, file)| known == home && is_locked(file, byte_of(pid_namespace)))
}

fn first_byte_of_boot() -> i64 {
    let number = i64::from_str_radix(&digest(os::boot().as_bytes())[..7], 16).expect("a digest is hexadecimal");
    (number + 1) * BYTES_PER_BOOT
}

fn byte_of(pid_namespace: u32) -> Range<i64> {
    let offset = first_byte_of_boot() + i64::from(pid_namespace);
    offset..offset + 1
}

fn request(kind: libc::c_short, bytes: Range<i64>) -> libc::flock {
    let (l_start, l_len) = (bytes.start, bytes.end - bytes.start);
    libc::flock { l_type: kind, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 }
}

fn is_locked(file: &File, bytes: Range<i64>) -> bool {
    let mut found = request(libc::F_WRLCK as _, bytes);
    let has_looked = fcntl(file, FcntlArg::F_GETLK(&mut found)).or_trace("look for other users of the home").is_some();
    has_looked && found.l_type != libc::F_UNLCK as libc::c_short
}
