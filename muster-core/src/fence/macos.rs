//! The fence on macOS: `sandbox-exec` with a generated profile.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use super::{Kernel, Layer, Spec, seatbelt};
use crate::config::FenceConfig;
use crate::error::{Error, Result};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

/// Succeeds only if the file `$1` cannot be made.
const MEASURE: &str = r#"if (: >"$1") 2>/dev/null; then rm -f "$1"; exit 1; fi"#;

pub(crate) fn kernel(_config: &FenceConfig) -> Result<Kernel, String> {
    if Path::new(SANDBOX_EXEC).exists() { Ok(Kernel::Seatbelt) } else { Err(format!("{SANDBOX_EXEC} is missing")) }
}

/// A seatbelt goes by paths, on any file system.
pub(crate) fn fit_kernel<'a>(
    kernel: Kernel,
    _writable: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<Kernel, String> {
    Ok(kernel)
}

/// A seatbelt needs no namespace.
pub(crate) fn namespace_cure(_executable: &Path) -> String {
    "docs/containment.md says what the fence needs.".to_owned()
}

/// Starts `command` inside the fence, after seeing the same profile refuse an outside write.
/// `adjust` sets its streams and whatever must come first.
pub(crate) fn confine(
    command: Command,
    spec: &Spec,
    _loopback: Option<&Loopback>,
    adjust: impl FnOnce(&mut Command),
) -> Result<io::Result<Child>> {
    let profile = seatbelt::profile(spec);
    let fenced = || {
        let mut fenced = Command::new(SANDBOX_EXEC);
        fenced.args(["-p", &profile, "--"]).env_clear();
        fenced
    };
    let canary = spec.canary.join(format!("canary-{}", std::process::id()));
    let measured = fenced().args(["/bin/sh", "-c", MEASURE, "sh"]).arg(canary).output();
    if !measured.as_ref().is_ok_and(|output| output.status.success()) {
        let cause = measured
            .map_or_else(|cause| cause.to_string(), |output| String::from_utf8_lossy(&output.stderr).into_owned());
        return Err(Error::unavailable(
            format!("the fence was not seen to refuse an outside write. {}", cause.trim()),
            "Nothing was run. A seatbelt cannot start inside another; try `--fence runtime`.",
        ));
    }
    // `sandbox-exec` itself would start, and only then fail.
    let path = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    if which::which_in(command.get_program(), path, command.get_current_dir().unwrap_or(".".as_ref())).is_err() {
        return Ok(Err(io::Error::from_raw_os_error(nix::libc::ENOENT)));
    }
    let mut inside = fenced();
    inside.arg(command.get_program()).args(command.get_args());
    inside.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    if let Some(cwd) = command.get_current_dir() {
        inside.current_dir(cwd);
    }
    adjust(&mut inside);
    Ok(inside.spawn())
}

pub(super) fn enter_tool_layer(_kernel: &Kernel, _layer: &Layer) -> Result<()> {
    Err(Error::unavailable("a seatbelt cannot be put inside another", "Tool commands share the agent's fence here."))
}

/// The machine's own loopback, of which the profile admits a few ports.
#[derive(Clone)]
pub(crate) struct Loopback;

impl Loopback {
    /// Whether it is separate from the machine's own loopback.
    pub const IS_PRIVATE: bool = false;

    pub fn new(_kernel: &Kernel) -> Result<Self> {
        Ok(Self)
    }

    pub fn descriptors(&self) -> Vec<i32> {
        Vec::new()
    }

    pub fn of_process(_pid: i32, _descriptors: &[i32]) -> Result<Self> {
        Ok(Self)
    }

    pub fn socket(&self, is_ipv6: bool) -> io::Result<std::os::fd::OwnedFd> {
        let socket = if is_ipv6 { tokio::net::TcpSocket::new_v6() } else { tokio::net::TcpSocket::new_v4() };
        std::os::fd::AsFd::as_fd(&socket?).try_clone_to_owned()
    }
}
