//! A launch's own cgroup, of version 2.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use super::Counts;
use crate::error::{Error, Result, Tolerate};
use crate::model::id::LaunchId;
use crate::model::limits::Resources;
use crate::sys::process::Stat;

/// Processor time is shared out over this many microseconds.
const PERIOD: f64 = 100_000.0;

pub(crate) struct Cgroup {
    dir: PathBuf,
    /// Opened outside the fence. The kernel goes by the rights of whoever opened it.
    members: Arc<File>,
}

/// The controllers that `limits` take. Memory is always measured.
pub(super) fn controllers(limits: Resources) -> impl Iterator<Item = &'static str> {
    [Some("memory"), limits.cpus.map(|_| "cpu"), limits.max_processes.map(|_| "pids")].into_iter().flatten()
}

fn name(id: LaunchId) -> String {
    format!("muster-{id}")
}

impl Cgroup {
    pub(super) fn create(parent: &Path, id: LaunchId, limits: Resources) -> Result<Self> {
        let dir = parent.join(name(id));
        let create = || {
            let enabled: Vec<String> = controllers(limits).map(|name| format!("+{name}")).collect();
            fs::write(parent.join("cgroup.subtree_control"), enabled.join(" "))?;
            // A run that was killed has left it, with its counts.
            remove(&dir, id)?;
            fs::create_dir(&dir)?;
            if let Some(memory) = limits.memory {
                fs::write(dir.join("memory.max"), memory.bytes().to_string())?;
                // Otherwise a greedy command would fill the swap. A kernel without swap has no such file.
                let swap = File::options().write(true).open(dir.join("memory.swap.max"));
                swap.and_then(|mut file| file.write_all(b"0")).tolerate(ErrorKind::NotFound)?;
            }
            if let Some(cpus) = limits.cpus {
                fs::write(dir.join("cpu.max"), format!("{:.0} {PERIOD}", cpus * PERIOD))?;
            }
            if let Some(most) = limits.max_processes {
                fs::write(dir.join("pids.max"), most.to_string())?;
            }
            File::options().write(true).open(dir.join("cgroup.procs"))
        };
        match create() {
            Ok(members) => Ok(Self { dir, members: Arc::new(members) }),
            Err(cause) => {
                let cause = remove(&dir, id).err().unwrap_or(cause);
                Err(Error::unavailable(
                    format!("could not make a cgroup in {}: {cause}", parent.display()),
                    "Nothing was run. Name one that is delegated to you as `cgroup` under [limits], or set `by = \"watchdog\"`.",
                ))
            }
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn admit(&self, command: &mut Command) {
        let members = Arc::clone(&self.members);
        // SAFETY: it makes one system call. The pid 0 stands for the writer.
        unsafe { command.pre_exec(move || (&*members).write_all(b"0")) };
    }

    /// Brings `counts` up to date, and gives the memory that the kernel could not take back.
    pub(super) fn measure(&self, counts: &mut Counts) -> io::Result<u64> {
        let read = |file: &str| fs::read_to_string(self.dir.join(file));
        let number = |text: &str| text.trim().parse::<u64>().map_err(io::Error::other);
        let field = |text: &str, key: &str| {
            text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok()).unwrap_or(0)
        };
        // Linux has kept the peak since 5.19.
        counts.peak_memory = counts.peak_memory.max(number(&read("memory.peak").or_else(|_| read("memory.current"))?)?);
        counts.memory_kills = field(&read("memory.events")?, "oom_kill");
        counts.processes_refused = read("pids.events").map_or(0, |events| field(&events, "max"));
        let parts = read("memory.stat")?;
        Ok(field(&parts, "anon") + field(&parts, "shmem"))
    }
}

/// Has the kernel kill this process before the agent, however small it is.
pub(super) fn prefer_for_oom_kill(command: &Stat) {
    if let Err(cause) = fs::write(format!("/proc/{}/oom_score_adj", command.pid), "1000") {
        tracing::trace!(%cause, "a command has gone, or is not the user's");
    }
}

/// Kills whatever is in the cgroup of the launch `id`, in one step that no fork escapes.
pub(crate) fn kill(dir: &Path, id: LaunchId) -> io::Result<()> {
    let file = File::options().write(true).open(own(dir, id)?.join("cgroup.kill"));
    file.and_then(|mut file| file.write_all(b"1")).tolerate(ErrorKind::NotFound)
}

/// Removes the cgroup of the launch `id`, once what was killed in it is gone.
pub(crate) fn remove(dir: &Path, id: LaunchId) -> io::Result<()> {
    let remove = || fs::remove_dir(own(dir, id)?).tolerate(ErrorKind::NotFound);
    for _ in 0..100 {
        match remove() {
            Err(cause) if cause.kind() == ErrorKind::ResourceBusy => std::thread::sleep(Duration::from_millis(5)),
            removed => return removed,
        }
    }
    remove()
}

fn own(dir: &Path, id: LaunchId) -> io::Result<&Path> {
    if dir.ends_with(name(id)) { Ok(dir) } else { Err(io::Error::other("it is not the launch's cgroup")) }
}
