//! Getting back a server whose socket was deleted, as cleaners of `/tmp` do.
//!
//! Without this, tmux would start a second server, and nobody could attach to the sessions of the first. The server
//! is found through `/proc`, so on other systems nothing is recovered.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getuid};
use tokio::time::sleep;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The flags of a listening socket in `/proc/net/unix`.
const LISTENING: &str = "00010000";

/// If `socket` is missing and its server lives, has the server make it again. The caller limits the time.
pub(crate) async fn restore_socket(socket: &Path) -> io::Result<()> {
    if socket.exists() {
        return Ok(());
    }
    let Some(server) = find_server(socket) else { return Ok(()) };
    let dir = socket.parent().expect("the socket is in tmux's directory");
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let found = dir.symlink_metadata()?;
    // The server checks its directory only when it starts, and someone else may have made this one since.
    if !found.is_dir() || found.uid() != getuid().as_raw() || found.mode() & 0o007 != 0 {
        return Err(io::Error::other(format!("{} is not a private directory of this user", dir.display())));
    }
    // Each signal makes the server replace its socket, so only one caller may send one.
    let _lock_guard = lock(dir).await?;
    if socket.exists() || !is_own_server(&process_dir(server)) {
        return Ok(());
    }
    match kill(server, Signal::SIGUSR1) {
        Ok(()) | Err(Errno::ESRCH) => {}
        Err(cause) => return Err(cause.into()),
    }
    // It may also exit meanwhile, with its last session.
    while UnixStream::connect(socket).is_err() && is_own_server(&process_dir(server)) {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn lock(dir: &Path) -> io::Result<File> {
    let file = File::open(dir)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => sleep(POLL_INTERVAL).await,
            Err(TryLockError::Error(cause)) => return Err(cause),
        }
    }
}

/// The tmux server that listens on a socket that was bound at `socket`.
fn find_server(socket: &Path) -> Option<Pid> {
    let listeners = listeners(socket);
    if listeners.is_empty() {
        return None;
    }
    for process in fs::read_dir("/proc").ok()?.flatten() {
        if let Ok(pid) = process.file_name().to_string_lossy().parse()
            && is_own_server(&process.path())
            && holds_any(&process.path(), &listeners)
        {
            return Some(Pid::from_raw(pid));
        }
    }
    None
}

/// The sockets that listen at `path`, named as in `/proc/PID/fd`. The kernel keeps the path after the file is deleted.
fn listeners(path: &Path) -> Vec<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let ending = format!(" {}", path.display());
    let mut listeners = Vec::new();
    for line in String::from_utf8_lossy(&table).lines() {
        let Some(columns) = line.strip_suffix(&ending) else { continue };
        if let [_, _, _, LISTENING, _, _, inode] = columns.split_whitespace().collect::<Vec<_>>()[..] {
            listeners.push(format!("socket:[{inode}]").into());
        }
    }
    listeners
}

fn process_dir(pid: Pid) -> PathBuf {
    format!("/proc/{pid}").into()
}

/// Whether `process` is a live tmux server of this user. In another mount namespace, the same path is another file.
fn is_own_server(process: &Path) -> bool {
    let mounts = |process: &Path| process.join("ns/mnt").read_link().ok();
    fs::read(process.join("comm")).is_ok_and(|name| name.starts_with(b"tmux"))
        && process.metadata().is_ok_and(|found| found.uid() == getuid().as_raw())
        && mounts(process) == mounts(Path::new("/proc/self"))
}

fn holds_any(process: &Path, sockets: &[PathBuf]) -> bool {
    let Ok(descriptors) = fs::read_dir(process.join("fd")) else { return false };
    descriptors.flatten().any(|fd| fd.path().read_link().is_ok_and(|target| sockets.contains(&target)))
}
