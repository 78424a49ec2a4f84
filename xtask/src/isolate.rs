//! A network namespace with loopback alone, so that a real agent can reach only the scripted model.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools;

pub const INSIDE: &str = "MUSTER_XTASK_ISOLATED";

/// Whether this is a task that [`restart`] started.
pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Makes sure that this task runs inside, with the pinned tools: if it does not, it is run again
/// there, and this process exits with its status.
pub fn restart() -> Result<()> {
    if is_inside() {
        return Ok(());
    }
    let mut again = command(std::env::current_exe()?);
    tools::install()?.add_to_path(&mut again)?;
    check()?;
    std::process::exit(again.args(std::env::args_os().skip(1)).env(INSIDE, "1").status()?.code().unwrap_or(1));
}

/// Fails, with the cure, where [`command`] would.
pub fn check() -> Result<()> {
    let tried = command("true").output()?;
    ensure!(
        tried.status.success(),
        "the tests need a network namespace, so that no agent can reach a real model: {}\n\
         On Ubuntu, allow that until the next boot with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. \
         `muster doctor --self-test` needs no namespace.",
        String::from_utf8_lossy(&tried.stderr).trim()
    );
    Ok(())
}

/// A command that runs in a new namespace. macOS has none, so real agents do not run there.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    if !cfg!(target_os = "linux") {
        return Command::new(program);
    }
    let mut command = Command::new("unshare");
    let script = if nix::unistd::geteuid().is_root() {
        r#"ip link set lo up && exec "$@""#
    } else {
        command.args(["--user", "--map-current-user", "--keep-caps"]);
        r#"ip link set lo up && exec setpriv --ambient-caps=-all --inh-caps=-all "$@""#
    };
    command.args(["--net", "sh", "-c", script, "sh"]).arg(program);
    command
}
