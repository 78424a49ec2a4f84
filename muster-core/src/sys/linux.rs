//! Linux: `/proc`, pidfds, the subreaper and inotify.

use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use nix::libc;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};

use super::fd::Fd;
use super::process::Stat;

/// How often to look at the registry in case its bell was missed.
pub(crate) const NOTIFIER_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// The file that this process was started from, even after it has been replaced.
pub(crate) const RUNNING_EXECUTABLE: Option<&str> = Some("/proc/self/exe");

pub(crate) fn stat(pid: i32) -> Option<Stat> {
    let mut buffer = [0; 1024];
    let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
    // The command name may hold anything, so count from the parenthesis that closes it.
    let after_name = memchr::memrchr(b')', &buffer[..length])? + 1;
    let fields: Vec<&str> = str::from_utf8(&buffer[after_name..length]).ok()?.split_ascii_whitespace().collect();
    // A leader that has exited stays a zombie while its other threads run.
    let is_zombie = matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1");
    Some(Stat {
        pid,
        is_zombie,
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        has_terminal: *fields.get(4)? != "0",
        start: fields.get(19)?.parse().ok()?,
    })
}

fn numbered_entries(dir: &str) -> Vec<i32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub(crate) fn all_pids() -> Vec<i32> {
    numbered_entries("/proc")
}

pub(crate) fn children(pid: i32) -> Vec<i32> {
    static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*LISTED {
        return all_pids().into_iter().filter(|&other| stat(other).is_some_and(|s| s.parent == pid)).collect();
    }
    let lists = numbered_entries(&format!("/proc/{pid}/task"))
        .into_iter()
        .filter_map(|thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok());
    lists.flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<i32>>()).collect()
}

fn nul_separated(path: String) -> Vec<String> {
    let bytes = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

pub(crate) fn argv(pid: i32) -> Vec<String> {
    nul_separated(format!("/proc/{pid}/cmdline"))
}

/// The `NAME=value` strings that the process was started with.
pub(crate) fn environment(pid: i32) -> Vec<String> {
    nul_separated(format!("/proc/{pid}/environ"))
}

/// Differs from one boot to the next. Start times count from the boot, so they could repeat.
pub(crate) fn boot() -> &'static str {
    static BOOT: LazyLock<String> =
        LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned());
    &BOOT
}

/// Makes orphans among this process's descendants its children, so that none can slip away.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(nix::sys::prctl::set_child_subreaper(true)?)
}

/// Returns freed memory to the system. glibc would keep most of it.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes an integer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Chooses the cryptography for HTTPS.
#[expect(deprecated, reason = "the other provider takes minutes to build, and only MCP servers are reached by HTTPS")]
pub(crate) fn prepare_tls() {
    let _chosen_already = rustls::crypto::ring::default_provider().install_default();
}

/// A descriptor that becomes readable when the process exits.
pub(crate) fn exit_notice(pid: i32) -> Option<Fd> {
    // SAFETY: pidfd_open takes two integers and touches no memory.
    let raw = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    // SAFETY: a non-negative result is a new descriptor that nothing else owns.
    let owned = (raw >= 0).then(|| unsafe { OwnedFd::from_raw_fd(raw as i32) })?;
    Fd::read_only(owned).ok()
}

/// Tells when files change.
pub(crate) struct FileWatch {
    /// `None` once the user's inotify instances are used up; then it looks now and then.
    inotify: Option<(Inotify, Fd)>,
}

impl FileWatch {
    pub fn new() -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok().and_then(|inotify| {
            let ready = Fd::new(inotify.as_fd().try_clone_to_owned().ok()?).ok()?;
            Some((inotify, ready))
        });
        Self { inotify }
    }

    /// Also watches `path`, a file or the files directly in a directory.
    pub fn add(&mut self, path: &Path) {
        let changes = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CREATE | AddWatchFlags::IN_MOVED_TO;
        if self.inotify.as_ref().is_some_and(|(inotify, _)| inotify.add_watch(path, changes).is_err()) {
            self.inotify = None;
        }
    }

    /// Returns when something may have changed.
    pub async fn changed(&self) {
        match &self.inotify {
            Some((_, ready)) => drop(ready.read(&mut [0; 4096]).await),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
