//! The fence on Linux: a mount namespace where there is one, then Landlock or read-only mounts, then seccomp.

mod canary;
mod capabilities;
mod cures;
mod guard;
mod landlock;
mod loopback;
mod mount_calls;
mod mounts;
mod namespace;
mod read_only;
mod readable;
mod seccomp;
mod steps;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{chdir, geteuid};

use self::canary::Canary;
pub(crate) use self::cures::namespace_cure;
use self::guard::Guard;
pub(crate) use self::loopback::Loopback;
use self::seccomp::Limits;
use self::steps::{Failure, Steps, c_path};
use super::{Kernel, Layer, Namespace, SOCKETS_ABI, Spec};
use crate::config::FenceConfig;
use crate::error::{Error, ErrorContext, Result};
use crate::sys::os;

/// Below this, Landlock lets no file be moved from one directory to another.
const LEAST_ABI: u8 = 2;
/// From this on, Landlock keeps files from being emptied.
const TRUNCATE_ABI: u8 = 3;

/// Asks the kernel what it offers, or says why that is not enough.
pub(crate) fn kernel(config: &FenceConfig) -> Result<Kernel, String> {
    let abi = landlock::abi().min(config.landlock_abi.unwrap_or(u8::MAX));
    let namespace = match config.namespace {
        Some(false) => None,
        _ => namespace::probe().map_err(|cause| format!("the test for a mount namespace could not be run: {cause}"))?,
    };
    if abi >= LEAST_ABI {
        let has_guard = abi < SOCKETS_ABI && config.guard_sockets != Some(false) && guard::is_available();
        return Ok(Kernel::Landlock { abi, namespace, has_guard });
    }
    namespace.map(|namespace| Kernel::Mounts { namespace }).ok_or_else(|| {
        let landlock = if abi == 0 { "no Landlock" } else { "only Landlock ABI 1" };
        format!("this system has {landlock}, and allows no mount namespace")
    })
}

/// Uses mounts in place of Landlock if a grant is on 9P, which serves Windows' drives to WSL. A Landlock rule holds for
/// an inode, and 9P makes a new one at each lookup.
pub(crate) fn fit_kernel<'a>(
    kernel: Kernel,
    writable: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Kernel, String> {
    const NINE_P: rustix::fs::FsWord = 0x0102_1997;
    let on_9p = writable.into_iter().find(|path| rustix::fs::statfs(*path).is_ok_and(|found| found.f_type == NINE_P));
    let Some(path) = on_9p else { return Ok(kernel) };
    kernel.namespace().map(|namespace| Kernel::Mounts { namespace }).ok_or_else(|| {
        format!("Landlock cannot grant {}, which is on a 9P file system; move it to a Linux disk", path.display())
    })
}

/// Starts `command` inside the fence. `adjust` sets its streams and whatever must come first.
///
/// The child measures the fence before it runs the program, and does not run it if the fence
/// fails.
pub(crate) fn confine(
    mut command: Command,
    spec: &Spec,
    loopback: Option<&Loopback>,
    adjust: impl FnOnce(&mut Command),
) -> Result<io::Result<Child>> {
    let (steps, guard) = prepare(spec, loopback, command.get_current_dir()).map_err(not_put_up)?;
    let steps = Arc::new(steps);
    let (mut report_reader, report_writer) = io::pipe().context("make a pipe")?;
    adjust(&mut command);
    let child_steps = Arc::clone(&steps);
    let in_child = move || match child_steps.run() {
        Ok(()) => Ok(()),
        Err(failure) => {
            (&report_writer).write_all(&failure.to_bytes())?;
            Err(io::ErrorKind::PermissionDenied.into())
        }
    };
    // SAFETY: the steps and the write to the pipe make only system calls. They allocate nothing and take no lock.
    let spawned = unsafe { command.pre_exec(in_child) }.spawn();
    // This closes the parent's copy of the writer, so the pipe is empty and ends if it was the exec that failed.
    drop(command);
    let mut report = [0; 8];
    if spawned.is_err() && report_reader.read_exact(&mut report).is_ok() {
        return Err(not_put_up(steps.describe(Failure::from_bytes(report))));
    }
    Ok(spawned.and_then(|mut child| match guard.map_or(Ok(()), Guard::start) {
        Ok(()) => Ok(child),
        Err(cause) => child.kill().and(child.wait()).and(Err(cause)),
    }))
}

fn not_put_up(cause: Error) -> Error {
    Error::unavailable(
        format!("the fence could not be put up: {}", cause.message()),
        "Nothing was run. If a mount failed, try `namespace = false` under [fence] in config.toml.",
    )
}

/// The steps that put one child into the outer layer, and the guard to start for it.
fn prepare(spec: &Spec, loopback: Option<&Loopback>, cwd: Option<&Path>) -> Result<(Steps, Option<Guard>)> {
    let mut steps = Steps::default();
    let (abi, has_guard) = match spec.kernel {
        Kernel::Landlock { abi, has_guard, .. } => (Some(abi), has_guard),
        _ => (None, false),
    };
    let namespace = spec.kernel.namespace();
    if let Some(loopback) = loopback {
        loopback.add_step(&mut steps);
        namespace::add_step(&mut steps, Namespace::Privileged);
    } else if let Some(namespace) = namespace {
        namespace::add_step(&mut steps, namespace);
    }
    if abi.is_none() {
        read_only::add_steps(&mut steps, &spec.outer)?;
    }
    // Opened before it is hidden, so that a write there fails only if writes are really limited.
    let canary = Canary::open(&mut steps, &spec.canary)?;
    if namespace.is_some() {
        mounts::add_steps(&mut steps, spec)?;
        // The working directory still refers to the mounts as they were before.
        if let Some(cwd) = cwd {
            let cwd = c_path(cwd)?;
            steps.add("enter the directory inside the fence", move || Ok(chdir(&cwd)?));
        }
    }
    if abi.is_none() {
        read_only::add_last_step(&mut steps);
    }
    steps.add("mark the process as confined", os::mark_confined);
    if geteuid().is_root() {
        steps.add("drop root's capabilities", capabilities::drop_dangerous);
    }
    let mut guard = None;
    if let Some(abi) = abi {
        landlock::add_steps(&mut steps, abi, &spec.outer, Some(&spec.sockets))?;
        guard = has_guard.then(|| Guard::add_step(&mut steps, abi, spec)).transpose()?;
    }
    let stops_truncation = abi.is_some_and(|abi| abi < TRUNCATE_ABI);
    seccomp::add_step(
        &mut steps,
        Limits {
            network: spec.outer.network,
            stops_truncation,
            has_guard,
            is_proxied: loopback.is_some(),
            has_cgroup: spec.has_cgroup,
        },
    )?;
    canary.measure(&mut steps);
    Ok((steps, guard))
}

/// Puts this process into the tool layer, inside the outer one.
pub(super) fn enter_tool_layer(kernel: &Kernel, layer: &Layer) -> Result<()> {
    let Kernel::Landlock { abi, .. } = *kernel else { unreachable!("planned on this system") };
    let mut steps = Steps::default();
    // Sockets and signals stay with the outer layer: each command has a layer of its own, and
    // must still reach a server that an earlier one started.
    landlock::add_steps(&mut steps, abi, layer, None)?;
    // The outer layer's filter has the other limits.
    seccomp::add_step(
        &mut steps,
        Limits {
            network: layer.network,
            stops_truncation: false,
            has_guard: false,
            is_proxied: false,
            has_cgroup: false,
        },
    )?;
    steps.run().map_err(|failure| steps.describe(failure))
}
