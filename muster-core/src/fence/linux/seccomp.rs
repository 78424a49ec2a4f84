//! What Landlock cannot close on every kernel: the network, and pushing keys into a terminal.

use std::collections::BTreeMap;
use std::io;

use nix::libc;
use seccompiler::SeccompCmpOp::{Eq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::steps::Steps;
use crate::error::{ErrorContext, Result};
use crate::model::choice::Network;

pub(super) fn add_step(steps: &mut Steps, network: Network) -> Result<()> {
    let program = filter(network).map_err(io::Error::other).context("build the seccomp filter")?;
    // `apply_filter` makes two system calls and nothing else.
    steps.add("apply the seccomp filter", move || match seccompiler::apply_filter(&program) {
        Ok(()) => Ok(()),
        Err(seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause)) => Err(cause),
        Err(_) => Err(io::Error::from_raw_os_error(libc::EINVAL)),
    });
    Ok(())
}

fn filter(network: Network) -> Result<BpfProgram, BackendError> {
    let argument = |index, op, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value);
    let request = |code| SeccompRule::new(vec![argument(1, Eq, u64::from(code as u32))?]);
    let mut refused = BTreeMap::from([(libc::SYS_ioctl, vec![request(libc::TIOCSTI)?, request(libc::TIOCLINUX)?])]);
    if network == Network::Off {
        let not_local = vec![argument(0, Ne, libc::AF_UNIX as u64)?, argument(0, Ne, libc::AF_NETLINK as u64)?];
        refused.insert(libc::SYS_socket, vec![SeccompRule::new(not_local)?]);
        // io_uring can make sockets without the `socket` system call.
        refused.insert(libc::SYS_io_uring_setup, Vec::new());
    }
    if cfg!(target_arch = "x86_64") {
        // The x32 ABI reaches the same calls under other numbers.
        const X32: i64 = 0x4000_0000;
        const X32_IOCTL: i64 = 514;
        let numbers: Vec<i64> =
            refused.keys().map(|&call| if call == libc::SYS_ioctl { X32_IOCTL } else { call }).collect();
        refused.extend(numbers.into_iter().map(|call| (X32 | call, Vec::new())));
    }
    let deny = SeccompAction::Errno(libc::EACCES as u32);
    SeccompFilter::new(refused, SeccompAction::Allow, deny, std::env::consts::ARCH.try_into()?)?.try_into()
}
