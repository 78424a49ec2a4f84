//! Pidfds, the mark of a confined process, and shared ports.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, sockopt};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{Idle, own_pid};
use crate::sys::os;

/// Runs `work` on a thread on which the system call `call` fails with `errno`.
fn with_refused(call: libc::c_long, errno: i32, work: impl FnOnce() + Send) {
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let refusal = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, refusal, architecture);
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            work();
        });
    });
}

#[track_caller]
fn assert_kills_without(call: libc::c_long, errno: i32) {
    let mut child = Idle::start(&mut Command::new("cat"));
    let process = child.process();
    with_refused(call, errno, || process.signal(&[Signal::SIGKILL]));
    assert_eq!(child.finish(), Some(libc::SIGKILL), "call {call}, errno {errno}");
}

#[test]
fn a_signal_is_not_addressed_by_pid() {
    assert_kills_without(libc::SYS_kill, libc::EPERM);
}

#[test]
fn a_signal_arrives_where_pidfds_are_refused() {
    for errno in [libc::EPERM, libc::ENOSYS] {
        assert_kills_without(libc::SYS_pidfd_open, errno);
        assert_kills_without(libc::SYS_pidfd_send_signal, errno);
    }
}

#[test]
fn the_mark_outlasts_an_exec_and_a_low_soft_limit_is_none() {
    let mut marked = Command::new("cat");
    // SAFETY: `mark_confined` is async-signal-safe.
    let marked = Idle::start(unsafe { marked.pre_exec(os::mark_confined) });
    assert!(os::is_marked_confined(marked.pid()));

    let soft_only = rustix::process::Rlimit { current: Some(0), maximum: None };
    let lower = move || Ok(rustix::process::setrlimit(rustix::process::Resource::Locks, soft_only)?);
    let mut unmarked = Command::new("cat");
    // SAFETY: the closure makes one system call.
    let unmarked = Idle::start(unsafe { unmarked.pre_exec(lower) });
    assert!(!os::is_marked_confined(unmarked.pid()));
}

/// A listener that shares its port, and that port.
fn shared_listener(port: u16) -> (OwnedFd, u16) {
    let listener = socket::socket(AddressFamily::Inet, SockType::Stream, SockFlag::SOCK_CLOEXEC, None).unwrap();
    socket::setsockopt(&listener, sockopt::ReusePort, &true).unwrap();
    socket::bind(listener.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))).unwrap();
    socket::listen(&listener, Backlog::MAXCONN).unwrap();
    let port = socket::getsockname::<SockaddrIn>(listener.as_raw_fd()).unwrap().port();
    (listener, port)
}

#[test]
fn a_port_that_is_shared_with_a_stranger_does_not_count() {
    let (own, port) = shared_listener(0);
    let stranger = Idle::start(Command::new("cat").stdout(shared_listener(port).0));
    assert!(!os::listens_on_loopback(port, &[stranger.pid()]));
    assert!(os::listens_on_loopback(port, &[stranger.pid(), own_pid()]));
    drop(own);
}

#[test]
fn the_last_setting_of_logind_that_is_no_comment_counts() {
    assert!(!os::kills_user_processes("[Login]\n#KillUserProcesses=yes\n"));
    assert!(os::kills_user_processes("KillUserProcesses=no\n[Login]\nKillUserProcesses = yes\r\n"));
    assert!(!os::kills_user_processes("KillUserProcesses=yes\nKillUserProcesses=no"));
}
