//! Where a launch can get a cgroup: from systemd, or in a directory that is the user's.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::cgroup::controllers;
use crate::error::{Error, ErrorContext, Result};
use crate::model::id::LaunchId;
use crate::model::limits::Resources;
use crate::model::text::output_tail;
use crate::model::{Env, var};

const ROOT: &str = "/sys/fs/cgroup";
const SYSTEMD_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Delegation {
    /// systemd is asked for a scope, on the bus at this socket.
    Systemd {
        busctl: PathBuf,
        bus: PathBuf,
    },
    Directory(PathBuf),
}

/// The cgroup that this process is in.
fn own_cgroup() -> Option<PathBuf> {
    let text = fs::read_to_string("/proc/self/cgroup").ok()?;
    Some(Path::new(ROOT).join(text.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// Says which controller `dir` lacks.
fn require_controllers(dir: &Path, limits: Resources) -> Result<(), String> {
    let offered = fs::read_to_string(dir.join("cgroup.controllers"));
    let offered = offered.map_err(|_| format!("{} is no cgroup of version 2", dir.display()))?;
    match controllers(limits).find(|name| !offered.split_whitespace().any(|found| found == *name)) {
        Some(name) => Err(format!("{} lacks the controller `{name}`", dir.display())),
        None => Ok(()),
    }
}

impl Delegation {
    /// The first way that can hold `limits`, or why there is none. It changes nothing.
    pub fn find(env: &Env, limits: Resources) -> Result<Self, String> {
        let own = own_cgroup().filter(|own| own.join("cgroup.controllers").exists());
        let own = own.ok_or("this system has no cgroups of version 2")?;
        if Path::new("/run/systemd/system").is_dir() {
            return Self::of_systemd(env, limits);
        }
        // Root owns every cgroup, so for root that does not show that one is delegated.
        let user = Some(geteuid()).filter(|user| !user.is_root()).map(|user| user.as_raw());
        let is_users = |dir: &&Path| fs::metadata(dir).is_ok_and(|found| Some(found.uid()) == user);
        let top = own.ancestors().take_while(is_users).last();
        Self::in_directory(top.ok_or("this system has no systemd, and no cgroup is delegated to you")?, limits)
    }

    pub fn in_directory(dir: &Path, limits: Resources) -> Result<Self, String> {
        require_controllers(dir, limits)?;
        let is_writable = |path: PathBuf| access(path, Access::WRITE_OK).is_ok();
        let own = own_cgroup().unwrap_or_default();
        let common = dir.ancestors().find(|above| own.starts_with(above)).unwrap_or(dir);
        if !is_writable(dir.join("cgroup.subtree_control")) || !is_writable(common.join("cgroup.procs")) {
            return Err(format!("{} is not delegated to you, or Muster runs outside it", dir.display()));
        }
        // Only the root of them all, which has no type, may have both processes and limited children.
        let has_processes = fs::read(dir.join("cgroup.procs")).is_ok_and(|members| !members.is_empty());
        if has_processes && dir.join("cgroup.type").exists() {
            return Err(format!("{} has processes of its own, so no cgroup in it can have limits", dir.display()));
        }
        Ok(Self::Directory(dir.to_owned()))
    }

    fn of_systemd(env: &Env, limits: Resources) -> Result<Self, String> {
        let user = geteuid().as_raw();
        let (bus, top) = match user {
            0 => ("/run/dbus/system_bus_socket".to_owned(), String::new()),
            _ => (format!("/run/user/{user}/bus"), format!("user.slice/user-{user}.slice/user@{user}.service")),
        };
        if !Path::new(&bus).exists() {
            return Err(format!("systemd has no bus for you at {bus}"));
        }
        require_controllers(&Path::new(ROOT).join(top), limits)?;
        // It runs unconfined, and a `PATH` may have a project's directories first.
        let path = format!("/usr/bin:/bin:{}", var(env, "PATH").unwrap_or_default());
        let busctl = which::which_in("busctl", Some(path), "/").map_err(|_| "`busctl` was not found")?;
        Ok(Self::Systemd { busctl, bus: bus.into() })
    }

    /// The directory to make the launch's cgroup in. This process stays outside that one.
    pub(super) async fn parent(self, id: LaunchId) -> Result<PathBuf> {
        let (busctl, bus) = match self {
            Self::Directory(dir) => return Ok(dir),
            Self::Systemd { busctl, bus } => (busctl, bus),
        };
        let enter = async {
            let scope = enter_scope(&busctl, &bus, id).await?;
            // A cgroup that has limited children can have no processes.
            fs::create_dir(scope.join("supervisor"))?;
            fs::write(scope.join("supervisor/cgroup.procs"), "0")?;
            Ok(scope)
        };
        let entered =
            timeout(SYSTEMD_TIME, enter).await.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut)));
        entered.context("get a cgroup from systemd").map_err(|error| {
            let cure = "Nothing was run. See whether `systemd-run --user --scope true` works, or set `by = \"watchdog\"` under [limits].";
            Error::unavailable(error.message(), cure)
        })
    }
}

/// Moves this process into a scope of its own, which systemd removes once it is empty.
async fn enter_scope(busctl: &Path, bus: &Path, id: LaunchId) -> io::Result<PathBuf> {
    let pid = std::process::id().to_string();
    let unit = format!("muster-{}-{pid}.scope", id.short());
    let mut command = Command::new(busctl);
    command.env_clear().arg(format!("--address=unix:path={}", bus.display())).stdin(Stdio::null());
    command.args(["call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]);
    // In a delegated scope, systemd leaves the rest running when one process is killed for memory.
    command.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "3", "PIDs", "au", "1", &pid]);
    command.args(["Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "0"]);
    // It blocks, so that no other task reaps the child.
    let said = command.output()?;
    if !said.status.success() {
        return Err(io::Error::other(output_tail(&String::from_utf8_lossy(&said.stderr))));
    }
    loop {
        match own_cgroup() {
            Some(scope) if scope.ends_with(&unit) => return Ok(scope),
            _ => sleep(Duration::from_millis(1)).await,
        }
    }
}
