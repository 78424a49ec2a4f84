//! The fence on Linux: a mount namespace where there is one, then Landlock, then seccomp.

mod landlock;
mod mounts;
mod seccomp;

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use nix::fcntl::{OFlag, openat};
use nix::libc;
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, geteuid, unlinkat};

use super::{Kernel, Layer, Spec};
use crate::config::FenceConfig;
use crate::error::{Error, ErrorContext, Result};

/// Below this, files outside the grants can still be emptied.
const LEAST_ABI: u8 = 3;

/// What root keeps: the capabilities that concern files, its own ids and low ports. The others
/// would let it undo the mounts, load a module or open a file by handle.
const KEPT_CAPABILITIES: [libc::c_ulong; 8] = [0, 1, 3, 4, 5, 6, 7, 10];

/// Asks the kernel what it offers, or says why that is not enough.
pub(crate) fn kernel(config: &FenceConfig) -> Result<Kernel, String> {
    let abi = landlock::abi().min(config.landlock_abi.unwrap_or(u8::MAX));
    match abi {
        0 => Err("this kernel has no Landlock, or it is not in the `lsm=` boot parameter".to_owned()),
        1..LEAST_ABI => Err(format!("Landlock ABI {abi} lets files be emptied; ABI {LEAST_ABI} (Linux 6.2) is needed")),
        _ => Ok(Kernel::Landlock { abi, namespace: config.namespace.unwrap_or(true).then(mounts::probe).flatten() }),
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
    let (mut complaint, complain) = io::pipe().context("make a pipe")?;
    let (spec, cwd) = (spec.clone(), command.get_current_dir().map(Path::to_owned));
    adjust(&mut command);
    let in_child = move || {
        enter(&spec, cwd.as_deref()).map_err(|error| {
            let _ = (&complain).write_all(error.message().as_bytes());
            io::ErrorKind::PermissionDenied.into()
        })
    };
    // SAFETY: beside system calls the closure only allocates, and the C library leaves its
    // allocator usable in the child of a fork.
    let spawned = unsafe { command.pre_exec(in_child) }.spawn();
    drop(command);
    let mut cause = String::new();
    if spawned.is_err() && complaint.read_to_string(&mut cause).is_ok_and(|length| length > 0) {
        return Err(Error::unavailable(
            format!("the fence could not be put up: {cause}"),
            "Nothing was run. If a mount failed, try `namespace = false` under [fence] in config.toml.",
        ));
    }
    Ok(spawned)
}

fn enter(spec: &Spec, cwd: Option<&Path>) -> Result<()> {
    let Kernel::Landlock { abi, namespace } = spec.kernel else { unreachable!("planned on this system") };
    // Opened before it is hidden, so that only Landlock stands between it and a write.
    let canary = File::open(&spec.canary).context(format_args!("open {}", spec.canary.display()))?;
    if let Some(namespace) = namespace {
        mounts::enter(namespace, spec)?;
        // The old directory still leads to the mounts as they were.
        cwd.map(std::env::set_current_dir).transpose().context("enter the directory inside the fence")?;
    }
    if geteuid().is_root() {
        drop_capabilities();
    }
    landlock::restrict(abi, &spec.outer, Some(&spec.sockets))?;
    seccomp::restrict(spec.outer.network)?;
    measure(&canary)
}

/// Puts this process into the tool layer, inside the outer one.
pub(super) fn enter_tool_layer(kernel: &Kernel, layer: &Layer) -> Result<()> {
    let Kernel::Landlock { abi, .. } = *kernel else { unreachable!("planned on this system") };
    // Sockets and signals stay with the outer layer: each command has a layer of its own, and
    // must still reach a server that an earlier one started.
    landlock::restrict(abi, layer, None)?;
    seccomp::restrict(layer.network)
}

fn drop_capabilities() {
    for capability in (0..64).filter(|capability| !KEPT_CAPABILITIES.contains(capability)) {
        // SAFETY: PR_CAPBSET_DROP takes integers. It fails harmlessly past the last capability.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) };
    }
}

fn measure(canary: &File) -> Result<()> {
    let name = format!("canary-{}", std::process::id());
    match openat(canary, name.as_str(), OFlag::O_CREAT | OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::S_IRUSR) {
        Err(nix::Error::EACCES) => Ok(()),
        Err(other) => Err(other).context("measure it"),
        Ok(_) => {
            let _ = unlinkat(canary, name.as_str(), UnlinkatFlags::NoRemoveDir);
            Err(io::Error::other("a write outside the grants succeeded")).context("trust it")
        }
    }
}
