//! macOS: libproc and kqueue. There is no subreaper, so an orphan is found only by its process
//! group, its session or its environment.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use libproc::bsd_info::BSDInfo;
use libproc::file_info::{ListFDs, ProcFDType, pidfdinfo};
use libproc::net_info::{SocketFDInfo, SocketInfo, SocketInfoKind, TcpSIState};
use libproc::pid_rusage::{RUsageInfoV2, pidrusage};
use libproc::proc_pid::{kproc_info_raw, listpidinfo, pidinfo};
use libproc::processes::{ProcFilter, pids_by_type};
use libproc::task_info::TaskInfo;
use nix::libc;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::unistd::{Pid, getsid};
use notify::{KqueueWatcher, RecursiveMode, Watcher};
use rustix::process::{Signal, kill_process};
use tokio::sync::Notify;

use super::fd::Fd;
use super::process::{Load, Stat};
use super::time::wait_at_most;
use crate::error::Trace;

/// Whether a FIFO's reader is told when its last writer leaves. kqueue tells only of bytes.
pub(crate) const REPORTS_FIFO_HANG_UP: bool = false;
/// macOS has no path that follows a replaced executable.
pub(crate) const RUNNING_EXECUTABLE: Option<&str> = None;
/// Whether [`adopt_orphans`] has any effect.
pub(crate) const CAN_ADOPT_ORPHANS: bool = false;

/// macOS has no path that follows a replaced executable.
pub(crate) fn own_executable_link() -> Option<PathBuf> {
    None
}

/// Unlike `pidinfo`, this also describes another user's process, such as a command under `sudo`.
pub(crate) fn stat(pid: i32) -> Option<Stat> {
    // Pid 0 is the kernel, but to `getsid` it means the caller.
    if pid <= 0 {
        return None;
    }
    let info = kproc_info_raw(pid).ok()?;
    let started = info.kp_proc.p_un;
    Some(Stat {
        pid,
        is_zombie: info.kp_proc.p_stat as u32 == libc::SZOMB,
        is_suspended: info.kp_proc.p_stat as u32 == libc::SSTOP,
        parent: info.kp_eproc.e_ppid,
        group: info.kp_eproc.e_pgid,
        session: getsid(Some(Pid::from_raw(pid))).map_or(0, Pid::as_raw),
        has_terminal: info.kp_eproc.e_tdev != -1,
        start: started.tv_sec as u64 * 1_000_000 + started.tv_usec as u64,
    })
}

/// A descriptor that can be waited on, for the terminal on standard input. kqueue refuses `/dev/tty`, so for that it
/// opens the device behind it.
pub(crate) fn open_own_terminal() -> io::Result<OwnedFd> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    let device = |path: &Path| path.metadata().map(|found| found.rdev()).ok();
    if device("/dev/tty".as_ref()) != Some(rustix::fs::fstat(&input)?.st_rdev as u64) {
        return Ok(input);
    }
    let own: BSDInfo = pidinfo(std::process::id() as i32, 0).map_err(io::Error::other)?;
    let is_own =
        |path: &PathBuf| path.to_string_lossy().starts_with("/dev/ttys") && device(path) == Some(u64::from(own.e_tdev));
    let path = super::files::list_dir("/dev".as_ref()).into_iter().find(is_own);
    let path = path.ok_or_else(|| io::Error::other("the device behind /dev/tty is not in /dev"))?;
    Ok(File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path)?.into())
}

pub(crate) fn load(pid: i32) -> Option<Load> {
    let threads = pidinfo::<TaskInfo>(pid, 0).ok()?.pti_threadnum.try_into().ok()?;
    Some(Load { memory: pidrusage::<RUsageInfoV2>(pid).ok()?.ri_phys_footprint, threads })
}

/// The footprint that [`load`] gives counts no page twice.
pub(crate) fn share_of_memory(_pid: i32) -> Option<u64> {
    None
}

/// The process's own time, and that of the children that it has waited for.
pub(crate) fn processor_time(pid: i32) -> Option<Duration> {
    unsafe extern "C" {
        fn mach_timebase_info(numerator_and_denominator: *mut [u32; 2]) -> c_int;
    }
    let used = pidrusage::<RUsageInfoV2>(pid).ok()?;
    let ticks = used.ri_user_time + used.ri_system_time + used.ri_child_user_time + used.ri_child_system_time;
    let mut scale = [1, 1];
    // SAFETY: the call fills in two 32-bit integers.
    unsafe { mach_timebase_info(&raw mut scale) };
    Some(Duration::from_nanos(ticks.saturating_mul(scale[0].into()).checked_div(scale[1].into())?))
}

pub(crate) fn all_pids() -> Vec<i32> {
    let pids = pids_by_type(ProcFilter::All).or_trace("list the processes").unwrap_or_default();
    pids.into_iter().map(u32::cast_signed).collect()
}

pub(crate) fn children(pid: i32) -> Vec<i32> {
    all_pids().into_iter().filter(|&other| stat(other).is_some_and(|stat| stat.parent == pid)).collect()
}

/// The arguments and the environment. The kernel gives their count, the program's path, padding,
/// and then the strings.
fn start_strings(pid: i32) -> Option<(Vec<String>, Vec<String>)> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut buffer = vec![0u8; 1 << 20];
    let mut length = buffer.len();
    // SAFETY: `name` has three integers, and `buffer` has `length` bytes.
    let status =
        unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer.as_mut_ptr().cast(), &mut length, std::ptr::null_mut(), 0) };
    let (count, strings) = buffer.get(..length).filter(|_| status == 0)?.split_first_chunk::<4>()?;
    let strings = String::from_utf8_lossy(strings);
    let mut strings = strings.split('\0').skip(1).skip_while(|text| text.is_empty()).map(str::to_owned);
    let argv = strings.by_ref().take(i32::from_ne_bytes(*count).max(0) as usize).collect();
    Some((argv, strings.collect()))
}

pub(crate) fn argv(pid: i32) -> Vec<String> {
    start_strings(pid).unwrap_or_default().0
}

/// The `NAME=value` strings that the process was started with.
pub(crate) fn environment(pid: i32) -> Vec<String> {
    start_strings(pid).unwrap_or_default().1
}

/// Start times are wall-clock times here, so boots need not be told apart.
pub(crate) fn boot() -> &'static str {
    ""
}

pub(crate) fn pid_namespace() -> Option<u32> {
    None
}

pub(crate) fn logout_ends_processes() -> bool {
    false
}

pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// The system's allocator returns freed memory by itself.
pub(crate) fn trim_heap() {}

pub(crate) fn share_heap() {}

/// HTTPS uses the system's own TLS here.
pub(crate) fn prepare_tls() {}

/// Does nothing: a seatbelt is inherited and cannot be left, so it is its own mark.
pub(crate) fn mark_confined() -> io::Result<()> {
    Ok(())
}

/// Whether the process is in a seatbelt, be it Muster's or any other. One that cannot be examined counts as marked.
pub(crate) fn is_marked_confined(pid: i32) -> bool {
    const NO_FILTER: c_int = 0;
    // libSystem exports it, though no public header declares it.
    unsafe extern "C" {
        fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
    }
    // SAFETY: with no operation and no filter, it reads no further argument and says whether there is a sandbox.
    let answer = unsafe { sandbox_check(pid, std::ptr::null(), NO_FILTER) };
    answer != 0 || stat(pid).is_none()
}

/// Whether one of `pids` holds a TCP socket that listens on `127.0.0.1:port`.
pub(crate) fn listens_on_loopback(port: u16, pids: &[i32]) -> bool {
    pids.iter().flat_map(|&pid| sockets(pid)).any(|socket| is_loopback_listener(&socket, port))
}

/// Those of `pids` that hold a listening TCP socket.
pub(crate) fn servers_among(mut pids: Vec<i32>) -> Vec<i32> {
    let listens = |socket: &SocketInfo| {
        matches!(socket.soi_kind.into(), SocketInfoKind::Tcp)
            // SAFETY: the socket's kind says that the union holds the description of a TCP socket.
            && matches!(unsafe { socket.soi_proto.pri_tcp }.tcpsi_state.into(), TcpSIState::Listen)
    };
    pids.retain(|&pid| sockets(pid).iter().any(listens));
    pids
}

/// The sockets of a process. It is empty if the process is gone or may not be examined.
fn sockets(pid: i32) -> Vec<SocketInfo> {
    let Ok(process) = pidinfo::<BSDInfo>(pid, 0) else { return Vec::new() };
    let mut descriptors = listpidinfo::<ListFDs>(pid, process.pbi_nfiles as usize).unwrap_or_default();
    descriptors.retain(|fd| matches!(fd.proc_fdtype.into(), ProcFDType::Socket));
    descriptors.iter().filter_map(|fd| pidfdinfo::<SocketFDInfo>(pid, fd.proc_fd).ok()).map(|info| info.psi).collect()
}

fn is_loopback_listener(socket: &SocketInfo, port: u16) -> bool {
    if socket.soi_family != libc::AF_INET || !matches!(socket.soi_kind.into(), SocketInfoKind::Tcp) {
        return false;
    }
    // SAFETY: the socket's kind says that the union holds the description of a TCP socket.
    let tcp = unsafe { socket.soi_proto.pri_tcp };
    // SAFETY: the socket's family says that the union holds an IPv4 address.
    let address = unsafe { tcp.tcpsi_ini.insi_laddr.ina_46.i46a_addr4.s_addr };
    matches!(tcp.tcpsi_state.into(), TcpSIState::Listen)
        && Ipv4Addr::from(u32::from_be(address)) == Ipv4Addr::LOCALHOST
        && u16::from_be(tcp.tcpsi_ini.insi_lport as u16) == port
}

/// A process by its pid alone. macOS has nothing like a pidfd to signal through.
pub(crate) struct ProcessHandle(rustix::process::Pid);

impl ProcessHandle {
    pub fn open(pid: rustix::process::Pid) -> Self {
        Self(pid)
    }

    pub fn signal(&self, signal: Signal) -> rustix::io::Result<()> {
        kill_process(self.0, signal)
    }
}

/// A descriptor that becomes readable when the process exits.
pub(crate) fn exit_notice(pid: i32) -> Option<Fd> {
    let queue = Kqueue::new().ok()?;
    let exit = KEvent::new(pid as usize, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    queue.kevent(&[exit], &mut [], None).ok()?;
    Fd::read_only(queue.as_fd().try_clone_to_owned().ok()?).ok()
}

/// Tells when files change. It uses kqueue, since FSEvents may hold back the writes to a file until that is closed.
pub(crate) struct FileWatch {
    /// `None` if there is no kqueue to be had, or a path cannot be watched. It then polls.
    watcher: Option<KqueueWatcher>,
    changes: Arc<Notify>,
}

impl FileWatch {
    pub fn new() -> Self {
        let changes = Arc::new(Notify::new());
        let sender = Arc::clone(&changes);
        // An error wakes the reader too, since a change may have been missed.
        let on_event = move |_: notify::Result<notify::Event>| sender.notify_one();
        let config = notify::Config::default().with_follow_symlinks(false);
        Self { watcher: KqueueWatcher::new(on_event, config).or_trace("watch files"), changes }
    }

    /// Also watches `path`, a file or the files in a directory.
    pub fn add(&mut self, path: &Path) {
        // Only a recursive watch reports the writes to a directory's files.
        if self.watcher.as_mut().is_some_and(|watcher| watcher.watch(path, RecursiveMode::Recursive).is_err()) {
            self.watcher = None;
        }
    }

    /// Returns when something may have changed.
    pub async fn changed(&self) {
        // kqueue takes a descriptor for each file, so a new file goes unwatched when those run out.
        let poll_interval = if self.watcher.is_some() { Duration::from_secs(1) } else { Duration::from_millis(50) };
        wait_at_most(poll_interval, self.changes.notified()).await;
    }
}
