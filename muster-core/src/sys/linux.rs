//! Linux: `/proc`, pidfds, resource limits, the subreaper and inotify.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Resource, Rlimit, Signal, kill_process, pidfd_open, pidfd_send_signal, setrlimit,
};

use super::fd::Fd;
use super::process::{Load, Stat};
use crate::error::Trace;

/// Whether a FIFO's reader is told when its last writer leaves.
pub(crate) const REPORTS_FIFO_HANG_UP: bool = true;
/// The file that this process was started from, even after it has been replaced.
pub(crate) const RUNNING_EXECUTABLE: Option<&str> = Some("/proc/self/exe");
/// Whether [`adopt_orphans`] has any effect.
pub(crate) const CAN_ADOPT_ORPHANS: bool = true;

/// A path by which other processes can start this one's executable while it runs, even after that has been replaced.
pub(crate) fn own_executable_link() -> Option<PathBuf> {
    Some(format!("/proc/{}/exe", std::process::id()).into())
}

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
        is_suspended: *fields.first()? == "T",
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        has_terminal: *fields.get(4)? != "0",
        start: fields.get(19)?.parse().ok()?,
    })
}

/// The sum of the numbers that follow `labels` in a file of `/proc`, if it has any.
fn sum_of(text: &str, labels: &[&str]) -> Option<u64> {
    let fields = text.lines().filter_map(|line| line.split_once(':')).filter(|(label, _)| labels.contains(label));
    fields.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).reduce(u64::saturating_add)
}

pub(crate) fn load(pid: i32) -> Option<Load> {
    let read = |dir: String| {
        let status = String::from_utf8_lossy(&fs::read(format!("{dir}/status")).ok()?).into_owned();
        let memory = sum_of(&status, &["RssAnon", "RssShmem", "VmSwap"])? << 10;
        Some(Load { memory, threads: sum_of(&status, &["Threads"])? as u32 })
    };
    // A main thread that has exited shows no memory, while the others may have any amount.
    let of_other_thread = || {
        numbered_entries(&format!("/proc/{pid}/task"))
            .iter()
            .find_map(|thread| read(format!("/proc/{pid}/task/{thread}")))
    };
    read(format!("/proc/{pid}")).or_else(of_other_thread)
}

/// As the memory of [`load`], with each shared page divided among its users. It takes far longer.
pub(crate) fn share_of_memory(pid: i32) -> Option<u64> {
    let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
    Some((sum_of(&totals, &["Pss_Anon", "Pss_Shmem"])? + sum_of(&totals, &["SwapPss"])?) << 10)
}

/// The process's own time, and that of the children that it has waited for.
pub(crate) fn processor_time(pid: i32) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?.split_ascii_whitespace();
    Some(TICK * fields.skip(11).take(4).filter_map(|ticks| ticks.parse::<u32>().ok()).fold(0, u32::saturating_add))
}

fn numbered_entries(dir: &str) -> Vec<i32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A descriptor that can be waited on, for the terminal on standard input.
pub(crate) fn open_own_terminal() -> io::Result<OwnedFd> {
    std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()
}

pub(crate) fn all_pids() -> Vec<i32> {
    numbered_entries("/proc")
}

pub(crate) fn children(pid: i32) -> Vec<i32> {
    static LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*LISTED {
        return all_pids().into_iter().filter(|&other| stat(other).is_some_and(|s| s.parent == pid)).collect();
    }
    let mut found = Vec::new();
    for thread in numbered_entries(&format!("/proc/{pid}/task")) {
        // The thread may have exited since it was listed.
        if let Ok(list) = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")) {
            found.extend(list.split_whitespace().flat_map(str::parse::<i32>));
        }
    }
    found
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

/// The number of this process's pid namespace. Pids from another one mean nothing here.
pub(crate) fn pid_namespace() -> Option<u32> {
    static NUMBER: LazyLock<Option<u32>> =
        LazyLock::new(|| rustix::fs::stat("/proc/self/ns/pid").ok()?.st_ino.try_into().ok());
    *NUMBER
}

/// Whether the user's processes are all ended at logout, whatever their session.
pub(crate) fn logout_ends_processes() -> bool {
    let is_conf = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "conf");
    let mut extras = super::files::list_dir("/etc/systemd/logind.conf.d".as_ref());
    extras.sort_unstable();
    let files = [PathBuf::from("/etc/systemd/logind.conf")].into_iter().chain(extras).filter(is_conf);
    let text = files.filter_map(|path| fs::read_to_string(path).ok()).collect::<Vec<_>>().join("\n");
    // By default root is excepted.
    kills_user_processes(&text) && !rustix::process::geteuid().is_root()
}

/// Reads logind's settings, of which the last one counts.
pub(super) fn kills_user_processes(text: &str) -> bool {
    let mut settings = text.lines().filter_map(|line| line.split_once('='));
    let value = settings.rfind(|(name, _)| name.trim() == "KillUserProcesses").map(|(_, value)| value.trim());
    value.is_some_and(|value| ["yes", "true", "on", "1"].contains(&value))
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
        nix::libc::malloc_trim(0)
    };
}

/// Has all threads allocate from one heap, which [`trim_heap`] can then shrink.
pub(crate) fn share_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and only changes a setting of the allocator.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1)
    };
}

/// Chooses the cryptography for HTTPS.
#[expect(deprecated, reason = "the other provider takes minutes to build, and only MCP servers are reached by HTTPS")]
pub(crate) fn prepare_tls() {
    if rustls::crypto::ring::default_provider().install_default().is_err() {
        tracing::trace!("a TLS provider is installed already");
    }
}

/// Marks this process, and all that it starts, as confined. It is async-signal-safe.
///
/// The mark is a hard `RLIMIT_LOCKS` of 0. The kernel no longer enforces that limit, but children inherit it, and
/// raising it takes `CAP_SYS_RESOURCE` outside any user namespace.
pub(crate) fn mark_confined() -> io::Result<()> {
    Ok(setrlimit(Resource::Locks, Rlimit { current: Some(0), maximum: Some(0) })?)
}

/// Whether the process bears the mark of [`mark_confined`]. One that cannot be examined counts as marked, since a
/// confined process could otherwise lose the mark by exiting.
pub(crate) fn is_marked_confined(pid: i32) -> bool {
    // `prlimit` would be refused for a process with other user or group ids.
    let Ok(limits) = fs::read_to_string(format!("/proc/{pid}/limits")) else { return true };
    let Some(soft_and_hard) = limits.lines().find_map(|line| line.strip_prefix("Max file locks")) else { return true };
    soft_and_hard.split_whitespace().nth(1).is_none_or(|hard| hard == "0")
}

/// Whether a TCP socket listens on `127.0.0.1:port`, and each one that does is held by one of `pids`.
///
/// A listener sees one connection that sends nothing.
pub(crate) fn listens_on_loopback(port: u16, pids: &[i32]) -> bool {
    // Reading the table of sockets takes milliseconds, and a refused connection microseconds.
    let attempt = TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), Duration::from_millis(10));
    if attempt.is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) {
        return false;
    }
    let address = format!("{:08X}:{port:04X}", u32::from_ne_bytes(Ipv4Addr::LOCALHOST.octets()));
    let listeners = listeners("tcp", |local| local == address);
    let held: HashSet<PathBuf> = pids.iter().flat_map(|&pid| open_files(pid)).collect();
    !listeners.is_empty() && listeners.iter().all(|socket| held.contains(socket))
}

/// Those of `pids` that hold a listening TCP socket.
pub(crate) fn servers_among(mut pids: Vec<i32>) -> Vec<i32> {
    let sockets: HashSet<PathBuf> = ["tcp", "tcp6"].into_iter().flat_map(|table| listeners(table, |_| true)).collect();
    pids.retain(|&pid| open_files(pid).iter().any(|file| sockets.contains(file)));
    pids
}

/// The sockets in `table` that listen on a wanted address, named as in `/proc/PID/fd`. `SO_REUSEPORT` allows several
/// on one.
fn listeners(table: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    const LISTENING: &str = "0A";
    // A kernel without IPv6 has no table for it.
    let file = fs::File::open(format!("/proc/thread-self/net/{table}")).or_trace("read the table of TCP sockets");
    let socket = |line: String| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if is_wanted(local) => {
            Some(format!("socket:[{inode}]").into())
        }
        _ => None,
    };
    file.into_iter().flat_map(|file| BufReader::new(file).lines().map_while(Result::ok)).filter_map(socket).collect()
}

/// What the descriptors of a process refer to. It is empty if the process is gone or may not be examined.
fn open_files(pid: i32) -> Vec<PathBuf> {
    let descriptors = numbered_entries(&format!("/proc/{pid}/fd"));
    descriptors.into_iter().filter_map(|fd| fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()).collect()
}

/// The process that had a pid when this was opened. Signals reach no later holder of that pid, except where pidfds
/// are refused, as by the seccomp profiles of older container runtimes.
pub(crate) struct ProcessHandle {
    pid: Pid,
    pidfd: Option<OwnedFd>,
}

impl ProcessHandle {
    pub fn open(pid: Pid) -> Self {
        Self { pid, pidfd: pidfd_open(pid, PidfdFlags::empty()).ok() }
    }

    pub fn signal(&self, signal: Signal) -> rustix::io::Result<()> {
        match self.pidfd.as_ref().map(|pidfd| pidfd_send_signal(pidfd, signal)) {
            // A seccomp profile can allow the one call and refuse the other.
            None | Some(Err(Errno::NOSYS | Errno::PERM)) => kill_process(self.pid, signal),
            Some(result) => result,
        }
    }
}

/// A descriptor that becomes readable when the process exits.
pub(crate) fn exit_notice(pid: i32) -> Option<Fd> {
    let pidfd = pidfd_open(Pid::from_raw(pid.max(0))?, PidfdFlags::empty()).ok()?;
    Fd::read_only(pidfd).ok()
}

/// Tells when files change.
pub(crate) struct FileWatch {
    /// `None` once the user's inotify instances are used up, or a path cannot be watched. It then polls.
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
        if let Some((_, ready)) = &self.inotify
            && ready.read(&mut [0; 4096]).await.or_trace("read inotify's events").is_some()
        {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
