//! What Landlock cannot close on every kernel: the network, pushing keys into a terminal, emptying a file, and
//! making Unix sockets behind the guard's back.

use std::collections::BTreeMap;
use std::io;

use nix::libc;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use super::steps::Steps;
use crate::error::{ErrorContext, Result};
use crate::model::choice::Network;

/// For each call, the rules of which one must match. A call with none always matches.
type Rules = BTreeMap<i64, Vec<SeccompRule>>;

const BUILD: &str = "build the seccomp filter";
/// The part of a socket's type that is no flag.
const TYPE_MASK: u64 = 0xf;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub network: Network,
    /// The filter must keep files from being emptied, which Landlock does not do below ABI 3.
    pub stops_truncation: bool,
    pub has_guard: bool,
    /// It has a network namespace of its own.
    pub is_proxied: bool,
    pub has_cgroup: bool,
}

pub(super) fn add_step(steps: &mut Steps, limits: Limits) -> Result<()> {
    let programs = filters(limits).map_err(io::Error::other).context(BUILD)?;
    // `apply_filter` makes two system calls and nothing else.
    let apply = |program: &BpfProgram| match seccompiler::apply_filter(program) {
        Ok(()) => Ok(()),
        Err(seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause)) => Err(cause),
        Err(_) => Err(io::Error::from_raw_os_error(libc::EINVAL)),
    };
    steps.add("apply the seccomp filter", move || programs.iter().try_for_each(apply));
    Ok(())
}

/// The filter that passes calls to the socket guard.
pub(super) fn guard_filter() -> Result<BpfProgram> {
    let build = || {
        let unix = rule(&[(0, Eq, libc::AF_UNIX)])?;
        let calls = [(libc::SYS_socket, vec![unix]), (libc::SYS_bind, Vec::new()), (libc::SYS_connect, Vec::new())];
        compile(calls.into(), SeccompAction::Trace(0))
    };
    let mut program = build().map_err(io::Error::other).context(BUILD)?;
    // `seccompiler` has no word for this action.
    for instruction in program.iter_mut().filter(|instruction| instruction.k == libc::SECCOMP_RET_TRACE) {
        instruction.k = libc::SECCOMP_RET_USER_NOTIF;
    }
    Ok(program)
}

fn filters(limits: Limits) -> Result<Vec<BpfProgram>, BackendError> {
    let mut refused = Rules::new();
    let request = |code| rule(&[(1, Eq, code as i32)]);
    refused.insert(libc::SYS_ioctl, vec![request(libc::TIOCSTI)?, request(libc::TIOCLINUX)?]);
    if limits.network == Network::Off {
        refused.insert(libc::SYS_socket, vec![rule(&[(0, Ne, libc::AF_UNIX), (0, Ne, libc::AF_NETLINK)])?]);
    } else if limits.is_proxied {
        // Some other families, such as vsock, know no namespaces.
        let families = [libc::AF_UNIX, libc::AF_NETLINK, libc::AF_INET, libc::AF_INET6];
        refused.insert(libc::SYS_socket, vec![rule(&families.map(|family| (0, Ne, family)))?]);
    }
    if limits.network == Network::Off || limits.is_proxied || limits.stops_truncation || limits.has_guard {
        // io_uring makes sockets and opens files without those system calls.
        refused.insert(libc::SYS_io_uring_setup, Vec::new());
    }
    // These fail with `ENOSYS`, so that programs fall back on older calls.
    let mut missing = Vec::new();
    if limits.has_cgroup {
        // It can start a child in another cgroup, and Landlock does not see that.
        missing.push(libc::SYS_clone3);
    }
    if limits.stops_truncation {
        refuse_truncation(&mut refused)?;
        // Its flags are out of a filter's sight.
        missing.push(libc::SYS_openat2);
    }
    let mut others = missing.clone();
    if limits.has_guard {
        refuse_unguarded_sockets(&mut refused)?;
        others.extend([libc::SYS_bind, libc::SYS_connect]);
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI reaches the same calls under other numbers.
        const X32: i64 = 0x4000_0000;
        const X32_IOCTL: i64 = 514;
        others.extend(refused.keys().map(|&call| if call == libc::SYS_ioctl { X32_IOCTL } else { call }));
        refused.extend(others.into_iter().map(|call| (X32 | call, Vec::new())));
    }
    let mut programs = vec![compile(refused, SeccompAction::Errno(libc::EACCES as u32))?];
    if !missing.is_empty() {
        let calls = missing.into_iter().map(|call| (call, Vec::new())).collect();
        programs.push(compile(calls, SeccompAction::Errno(libc::ENOSYS as u32))?);
    }
    Ok(programs)
}

/// Leaves the ways that take the right to write: `ftruncate`, and `O_TRUNC` on a file that is opened for writing.
fn refuse_truncation(refused: &mut Rules) -> Result<(), BackendError> {
    const MODE_AND_TRUNCATE: SeccompCmpOp = MaskedEq(0b11 | libc::O_TRUNC as u64);
    // The mode 3 asks for neither reading nor writing.
    let without_writing =
        |index| [0, 3].into_iter().map(move |mode| rule(&[(index, MODE_AND_TRUNCATE, mode | libc::O_TRUNC)]));
    refused.insert(libc::SYS_truncate, Vec::new());
    refused.insert(libc::SYS_openat, without_writing(2).collect::<Result<_, _>>()?);
    #[cfg(target_arch = "x86_64")]
    refused.insert(libc::SYS_open, without_writing(1).collect::<Result<_, _>>()?);
    Ok(())
}

fn refuse_unguarded_sockets(refused: &mut Rules) -> Result<(), BackendError> {
    // A datagram can be sent to any address, with no `connect`. A raw Unix socket is the same thing.
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
            refused.entry(call).or_default().push(rule(&[(0, Eq, libc::AF_UNIX), (1, MaskedEq(TYPE_MASK), kind)])?);
        }
    }
    // Once the guard has gone, a listener of the process's own could let its calls through.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
    refused.insert(libc::SYS_seccomp, vec![rule(&[(1, MaskedEq(listener as u64), listener)])?]);
    Ok(())
}

/// Matches if each argument, by its index, compares so.
fn rule(conditions: &[(u8, SeccompCmpOp, i32)]) -> Result<SeccompRule, BackendError> {
    let condition = |(index, op, value): &(u8, SeccompCmpOp, i32)| {
        SeccompCondition::new(*index, SeccompCmpArgLen::Dword, op.clone(), value.cast_unsigned().into())
    };
    SeccompRule::new(conditions.iter().map(condition).collect::<Result<_, _>>()?)
}

fn compile(rules: Rules, action: SeccompAction) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(rules, SeccompAction::Allow, action, std::env::consts::ARCH.try_into()?)?.try_into()
}
