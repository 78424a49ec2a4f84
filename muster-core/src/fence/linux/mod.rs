//! The fence on Linux: a mount namespace where there is one, then Landlock, then seccomp.

mod canary;
mod capabilities;
mod landlock;
mod mount_calls;
mod mounts;
mod namespace;
mod seccomp;
mod steps;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{chdir, geteuid};

use self::canary::Canary;
use self::steps::{Failure, Steps, c_path};
use super::{Kernel, Layer, Spec};
use crate::config::FenceConfig;
use crate::error::{Error, ErrorContext, Result};
use crate::sys::os;

/// Below this, files outside the grants can still be emptied.
const LEAST_ABI: u8 = 3;

/// Asks the kernel what it offers, or says why that is not enough.
pub(crate) fn kernel(config: &FenceConfig) -> Result<Kernel, String> {
    let abi = landlock::abi().min(config.landlock_abi.unwrap_or(u8::MAX));
    match abi {
        0 => Err("this kernel has no Landlock, or it is not in the `lsm=` boot parameter".to_owned()),
        1..LEAST_ABI => Err(format!("Landlock ABI {abi} lets files be emptied; ABI {LEAST_ABI} (Linux 6.2) is needed")),
        _ if config.namespace == Some(false) => Ok(Kernel::Landlock { abi, namespace: None }),
        _ => match namespace::probe() {
            Ok(namespace) => Ok(Kernel::Landlock { abi, namespace }),
            Err(cause) => Err(format!("the test for a mount namespace could not be run: {cause}")),
        },
    }
}

/// Starts `command` inside the fence. `adjust` sets its streams and whatever must come first.
///
/// The child measures the fence before it runs the program, and does not run it if the fence
/// fails.
pub(crate) fn confine(
    mut command: Command,
    spec: &Spec,
    adjust: impl FnOnce(&mut Command),
) -> Result<io::Result<Child>> {
    let steps = Arc::new(prepare(spec, command.get_current_dir()).map_err(not_put_up)?);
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
    Ok(spawned)
}

fn not_put_up(cause: Error) -> Error {
    Error::unavailable(
        format!("the fence could not be put up: {}", cause.message()),
        "Nothing was run. If a mount failed, try `namespace = false` under [fence] in config.toml.",
    )
}

/// The steps that put one child into the outer layer.
fn prepare(spec: &Spec, cwd: Option<&Path>) -> Result<Steps> {
    let Kernel::Landlock { abi, namespace } = spec.kernel else { unreachable!("planned on this system") };
    let mut steps = Steps::default();
    // Opened before it is hidden, so that only Landlock stands between it and a write.
    let canary = Canary::open(&mut steps, &spec.canary)?;
    if let Some(namespace) = namespace {
        namespace::add_step(&mut steps, namespace);
        mounts::add_steps(&mut steps, spec)?;
        // The working directory still refers to the mounts as they were before.
        if let Some(cwd) = cwd {
            let cwd = c_path(cwd)?;
            steps.add("enter the directory inside the fence", move || Ok(chdir(&cwd)?));
        }
    }
    steps.add("mark the process as confined", os::mark_confined);
    if geteuid().is_root() {
        steps.add("drop root's capabilities", capabilities::drop_dangerous);
    }
    landlock::add_steps(&mut steps, abi, &spec.outer, Some(&spec.sockets))?;
    seccomp::add_step(&mut steps, spec.outer.network)?;
    canary.measure(&mut steps);
    Ok(steps)
}

/// Puts this process into the tool layer, inside the outer one.
pub(super) fn enter_tool_layer(kernel: &Kernel, layer: &Layer) -> Result<()> {
    let Kernel::Landlock { abi, .. } = *kernel else { unreachable!("planned on this system") };
    let mut steps = Steps::default();
    // Sockets and signals stay with the outer layer: each command has a layer of its own, and
    // must still reach a server that an earlier one started.
    landlock::add_steps(&mut steps, abi, layer, None)?;
    seccomp::add_step(&mut steps, layer.network)?;
    steps.run().map_err(|failure| steps.describe(failure))
}
