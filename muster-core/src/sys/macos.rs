//! macOS: libproc and kqueue. There is no subreaper, so an orphan is found only by its process
//! group, its session or its environment.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use nix::libc;
use nix::sys::event::{EvFlags, EventFilter, FilterFlag, KEvent, Kqueue};
use nix::unistd::{Pid, getsid};

use super::fd::Fd;
use super::process::Stat;

/// How often to look at the registry; kqueue does not always report a FIFO's last writer leaving.
pub(crate) const NOTIFIER_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// macOS has no path that follows a replaced executable.
pub(crate) const RUNNING_EXECUTABLE: Option<&str> = None;

pub(crate) fn stat(pid: i32) -> Option<Stat> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::zeroed();
    let size = size_of::<libc::proc_bsdinfo>() as i32;
    // SAFETY: the buffer is a `proc_bsdinfo` of the size given.
    let written = unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), size) };
    // SAFETY: it holds only integers, for which zeroes and the kernel's bytes are both valid.
    let info = (written == size).then(|| unsafe { info.assume_init() })?;
    Some(Stat {
        pid,
        is_zombie: info.pbi_status == libc::SZOMB,
        parent: info.pbi_ppid as i32,
        group: info.pbi_pgid as i32,
        session: getsid(Some(Pid::from_raw(pid))).map_or(0, Pid::as_raw),
        has_terminal: info.e_tdev != u32::MAX,
        start: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
    })
}

pub(crate) fn all_pids() -> Vec<i32> {
    // Pids stay below 100,000.
    let mut pids = vec![0i32; 100_000];
    // SAFETY: the buffer has as many bytes as the call is told.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.truncate(count.max(0) as usize);
    pids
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

pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// The system's allocator does so by itself.
pub(crate) fn trim_heap() {}

/// HTTPS is the system's own here.
pub(crate) fn prepare_tls() {}

/// A descriptor that becomes readable when the process exits.
pub(crate) fn exit_notice(pid: i32) -> Option<Fd> {
    let queue = Kqueue::new().ok()?;
    let exit = KEvent::new(pid as usize, EventFilter::EVFILT_PROC, EvFlags::EV_ADD, FilterFlag::NOTE_EXIT, 0, 0);
    queue.kevent(&[exit], &mut [], None).ok()?;
    Fd::read_only(queue.as_fd().try_clone_to_owned().ok()?).ok()
}

/// Tells when files may have changed, by the clock.
pub(crate) struct FileWatch;

impl FileWatch {
    pub fn new() -> Self {
        Self
    }

    pub fn add(&mut self, _path: &Path) {}

    pub async fn changed(&self) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
