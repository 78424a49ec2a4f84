//! Where Muster keeps things.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};

use super::files::{expand_tilde, private_dir, resolve};
use crate::error::{Error, ErrorContext, Result};
use crate::model::address::slug;
use crate::model::id::LaunchId;
use crate::model::text::{digest, head};
use crate::model::{Env, var};

/// The longest link to a scratch directory that leaves room for the sockets made below it.
const LINK_LIMIT: usize = 48;

/// Muster's home: the config, the registry, and what launches leave on purpose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Home {
    path: PathBuf,
    place: Place,
}

/// How a process uses the home. A cluster's nodes share theirs, and SQLite cannot share a file between machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Place {
    /// The registry is in the home.
    Machine,
    /// It submits Slurm jobs, and follows them in a journal.
    LoginNode,
    /// It is in a Slurm job, whose registry and scratch are in this directory of its node.
    Job(PathBuf),
}

/// Set for the processes of a Slurm job, to the job's directory on its node.
pub(crate) const JOB_DIR_VARIABLE: &str = "MUSTER_JOB_DIR";

impl Home {
    pub fn locate(env: &Env) -> Result<Self> {
        let user = user_home(env);
        let path = match (var(env, "MUSTER_HOME"), &user) {
            (Some(path), _) => expand_tilde(Path::new(path), user.as_deref()),
            (None, Some(user)) => user.join(".muster"),
            (None, None) => {
                return Err(Error::usage("the user's home directory is not known", "Set HOME or MUSTER_HOME."));
            }
        };
        let path = resolve(&std::path::absolute(path).context("find Muster's home")?);
        Ok(Self { path, place: var(env, JOB_DIR_VARIABLE).map_or(Place::Machine, |dir| Place::Job(dir.into())) })
    }

    pub fn on_login_node(&self) -> Self {
        Self { path: self.path.clone(), place: Place::LoginNode }
    }

    /// Whether its launches are Slurm jobs.
    pub fn is_for_slurm(&self) -> bool {
        self.place != Place::Machine
    }

    pub fn job_dir(&self) -> Option<&Path> {
        match &self.place {
            Place::Job(dir) => Some(dir),
            _ => None,
        }
    }

    /// Where the registry and the scratch directories are.
    pub fn local_dir(&self) -> &Path {
        self.job_dir().unwrap_or(&self.path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn config(&self) -> PathBuf {
        self.path.join("config.toml")
    }

    /// What is kept of a launch for as long as its record.
    pub fn state(&self, id: LaunchId) -> StateDir {
        StateDir(self.path.join("state").join(id.to_string()))
    }

    pub fn scratch_root(&self) -> PathBuf {
        self.local_dir().join("scratch")
    }

    pub fn probes(&self) -> PathBuf {
        self.local_dir().join("probes")
    }

    pub fn executable_copies(&self) -> PathBuf {
        self.path.join("executable")
    }

    pub fn worktrees(&self) -> PathBuf {
        self.path.join("worktrees")
    }

    /// What this machine knows of its launches on others.
    pub fn machines(&self) -> PathBuf {
        self.path.join("machines")
    }

    pub fn identities(&self) -> PathBuf {
        self.path.join("identities")
    }
}

pub(crate) fn user_home(env: &Env) -> Option<PathBuf> {
    var(env, "HOME").map(PathBuf::from).or_else(std::env::home_dir)
}

/// The directory that `variable` names, or else `default` in the user's home.
pub(crate) fn user_dir(env: &Env, variable: &str, default: &str) -> PathBuf {
    let home = user_home(env).unwrap_or_else(|| "/".into());
    var(env, variable).map_or_else(|| home.join(default), |dir| expand_tilde(Path::new(dir), Some(&home)))
}

/// One launch's lasting files. The agent can write none of them but those under `agent`.
#[derive(Clone, Debug)]
pub(crate) struct StateDir(PathBuf);

impl StateDir {
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn task_output(&self) -> PathBuf {
        self.0.join("output.txt")
    }

    pub fn answer(&self) -> PathBuf {
        self.0.join("answer.txt")
    }

    pub fn traffic(&self) -> PathBuf {
        self.0.join("network.json")
    }

    pub fn transcript(&self) -> PathBuf {
        self.0.join("transcript.jsonl")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("supervisor.log")
    }

    /// What `--on-exit` and `[notify]` printed.
    pub fn hook_log(&self) -> PathBuf {
        self.0.join("hooks.log")
    }

    /// What the latest check printed.
    pub fn check_log(&self) -> PathBuf {
        self.0.join("check.log")
    }

    /// The end of that, for the agent and the transcript.
    pub fn check_output(&self) -> String {
        let tail = super::files::read_tail(&self.check_log(), 8 << 10);
        crate::error::Trace::or_trace(tail, "read the check's output").unwrap_or_default().0
    }

    /// The start of the worktree's diff, as of the latest turn.
    pub fn patch(&self) -> PathBuf {
        self.0.join("changes.patch")
    }

    /// What [`Self::agent`] held when the launch's previous run ended.
    pub fn earlier_agent(&self) -> PathBuf {
        self.0.join("agent.earlier")
    }

    pub fn agent(&self) -> PathBuf {
        self.0.join("agent")
    }
}

/// The short, private directory for sockets. Socket paths are capped near 104 bytes, which a
/// home directory alone can exceed.
///
/// It is not under `XDG_RUNTIME_DIR`, which is removed at logout while sessions live on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct RunDir(pub PathBuf);

impl RunDir {
    pub fn locate(env: &Env) -> Result<Self> {
        let base = Path::new(var(env, "MUSTER_RUNTIME_DIR").unwrap_or("/tmp"));
        let dir = Self(resolve(base).join(format!("muster-{}", geteuid())));
        let link = dir.link(LaunchId::random());
        if !base.is_absolute() || link.as_os_str().len() > LINK_LIMIT {
            let room = LINK_LIMIT - (link.as_os_str().len() - resolve(base).as_os_str().len());
            return Err(Error::usage(
                format!("{} is too long for sockets, or not absolute", base.display()),
                format!("Set MUSTER_RUNTIME_DIR to an absolute path of at most {room} bytes, or unset it."),
            ));
        }
        Ok(dir)
    }

    /// Makes the directory, and refuses one that someone else could have prepared.
    pub fn create(&self) -> Result<()> {
        private_dir(&self.0)?;
        let found = self.0.symlink_metadata().context(format_args!("inspect {}", self.0.display()))?;
        if found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0 {
            return Ok(());
        }
        Err(Error::refused(
            format!("{} is not a private directory of this user", self.0.display()),
            "Remove it, or set MUSTER_RUNTIME_DIR to another short path.",
        ))
    }

    /// Keeps `systemd-tmpfiles` out of the directory for as long as the file is open, since it spares what is locked.
    pub fn hold(&self) -> std::io::Result<fs::File> {
        let dir = fs::File::open(&self.0)?;
        dir.try_lock_shared()?;
        Ok(dir)
    }

    /// The link to the launch's scratch directory.
    pub fn link(&self, id: LaunchId) -> PathBuf {
        self.0.join(id.short())
    }

    /// Where the launcher waits for the supervisor.
    pub fn start_socket(&self, id: LaunchId) -> PathBuf {
        self.link(id).with_extension("start")
    }

    pub fn control_socket(&self, id: LaunchId) -> PathBuf {
        self.link(id).with_extension("sock")
    }

    /// Where the agent reaches the MCP servers that it was given.
    pub fn gateway_socket(&self, id: LaunchId) -> PathBuf {
        self.link(id).with_extension("mcp")
    }

    pub fn host_socket(&self, id: LaunchId) -> PathBuf {
        self.link(id).with_extension("host")
    }

    /// The directory of the launch's Slurm job, on the job's node.
    pub fn job_dir(&self, id: LaunchId) -> PathBuf {
        self.link(id).with_extension("job")
    }

    /// Removes all that a launch has here, and says what there was.
    pub fn clear(&self, id: LaunchId) -> Vec<PathBuf> {
        self.paths_of(id).into_iter().filter(|path| fs::remove_file(path).is_ok()).collect()
    }

    pub fn paths_of(&self, id: LaunchId) -> [PathBuf; 5] {
        [self.start_socket(id), self.control_socket(id), self.gateway_socket(id), self.host_socket(id), self.link(id)]
    }
}

/// A directory name for what belongs to one project: readable, and unique to its path.
pub(crate) fn project_key(project: &Path) -> String {
    let name = slug(&project.file_name().unwrap_or_default().to_string_lossy());
    format!("{}-{}", head(&name, 40), &digest(project.as_os_str().as_encoded_bytes())[..12])
}
