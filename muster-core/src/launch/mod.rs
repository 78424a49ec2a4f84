//! From a request to a running supervisor, in five steps:
//!
//! 1. [`resolve`] checks the request, and fills in every default.
//! 2. [`probe`] reads what the launch depends on, off the event loop.
//! 3. [`plan`] decides the fence and the command, as a pure function.
//! 4. [`reserve`] takes a slot, or a place in the queue.
//! 5. [`start`] hands the plan to a supervisor.

mod explain;
pub(crate) mod handover;
mod host;
mod plan;
mod prepare;
mod preview;
mod probe;
mod reserve;
mod resolve;
mod start;
mod submit;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::explain::Explanation;
pub(crate) use self::explain::explain;
pub(crate) use self::host::{check_host, choose_host};
pub use self::plan::Hidden;
pub(crate) use self::plan::{Plan, Preparation, SETUP_TIME, Setup};
pub(crate) use self::prepare::{Prepared, plan_command};
pub use self::preview::Preview;
pub(crate) use self::probe::login_check;
pub(crate) use self::reserve::Reserved;
pub(crate) use self::resolve::{Submission, existing_dir, group_name, resolve_writable};
pub(crate) use self::start::OnStep;
pub use self::start::Step;
pub(crate) use self::submit::JobOrder;
use crate::config::Config;
use crate::error::{ErrorContext, Result};
use crate::host::{Context, Description, Hosts};
use crate::model::caller::Caller;
use crate::model::id::LaunchId;
use crate::model::{Env, OpaqueEnv};
use crate::runtime::Runtimes;
use crate::scratch::{self, Scratch};
use crate::slurm::Cluster;
use crate::store::LazyStore;
use crate::sys::os;
use crate::sys::paths::{Home, RunDir};
use crate::worktree::Git;

/// Launches for one caller. Clones are cheap, and share the open registry.
#[derive(Clone)]
pub(crate) struct Launcher {
    pub caller_context: Arc<CallerContext>,
    pub hosts: Hosts,
    pub runtimes: Runtimes,
    pub store: LazyStore,
    /// Set if each launch is to be a Slurm job.
    pub cluster: Option<Arc<Cluster>>,
}

/// Who calls, and from where. It holds the whole environment, and is never stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CallerContext {
    pub home: Home,
    pub run_dir: RunDir,
    pub env: Env,
    pub opaque_env: OpaqueEnv,
    pub cwd: Option<PathBuf>,
    pub caller: Caller,
    /// The arguments that make this program serve MCP for a launch, whose id follows them.
    pub delegation: Option<Vec<String>>,
}

/// Where, and with what settings, a caller works.
#[derive(Clone, Copy)]
pub(crate) struct LaunchEnv<'a> {
    pub home: &'a Home,
    pub run_dir: &'a RunDir,
    pub config: &'a Config,
    pub hosts: &'a Hosts,
    pub runtimes: &'a Runtimes,
    pub variables: &'a Env,
    pub opaque_env: &'a OpaqueEnv,
    pub executable: &'a Path,
}

impl LaunchEnv<'_> {
    pub fn context(&self, host: &Description) -> Context {
        Context::new(host, self.executable, self.config.host_settings(host), self.variables)
    }

    fn user_home(&self) -> Option<PathBuf> {
        crate::sys::paths::user_home(self.variables)
    }
}

impl CallerContext {
    /// MCP servers run outside the fence, so they start where no agent can write.
    pub fn server_dir(&self) -> &Path {
        if self.home.path().is_dir() { self.home.path() } else { "/".as_ref() }
    }
}

impl Launcher {
    pub fn env<'a>(&'a self, config: &'a Config, executable: &'a Path) -> LaunchEnv<'a> {
        let CallerContext { home, run_dir, env, opaque_env, .. } = &*self.caller_context;
        LaunchEnv {
            home,
            run_dir,
            config,
            hosts: &self.hosts,
            runtimes: &self.runtimes,
            variables: env,
            opaque_env,
            executable,
        }
    }

    /// Lends `work` a temporary directory that git may write.
    pub fn with_spare_dir<T>(&self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let id = LaunchId::random();
        let spare = Scratch::of(&self.caller_context.home, &self.caller_context.run_dir, "git", id);
        let result = spare.create(id).and_then(|()| work(&spare.writable()));
        let removed = scratch::remove(&spare.dir);
        result.and_then(|value| removed.map(|()| value))
    }

    /// Git inside a fence, or without one if there is none and none is needed.
    pub fn git(&self, config: &Config, needs_fence: bool) -> Result<Git> {
        let git = probe::git(self.env(config, &executable()?), needs_fence)?;
        let parent = self.caller_context.caller.parent().map(|parent| self.store.open()?.get(parent)).transpose()?;
        Ok(match parent.filter(|parent| parent.limits.limit_access()) {
            Some(parent) => git.for_helper(&parent.reach.hidden),
            None => git,
        })
    }
}

/// Runs `work`, which blocks, off the event loop.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.context("finish")?
}

/// A path by which other processes can start the executable that this one runs.
pub(crate) fn executable() -> Result<PathBuf> {
    let path = std::env::current_exe().context("find Muster's executable")?;
    // An upgrade may have replaced it.
    Ok(os::own_executable_link().filter(|_| !path.exists()).unwrap_or(path))
}
