//! What a caller can do, one verb to a file. A supervisor is reached only through its socket.

mod attach;
mod call;
mod decide;
mod diff;
mod doctor;
mod events;
mod find;
mod hosts;
mod identities;
mod list;
mod login;
mod open;
mod output;
mod prune;
mod resume;
mod run;
mod sandbox;
mod send;
mod start;
mod stop;
mod title;
mod wait;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

pub(crate) use self::attach::{VIEW_ROLE, view};
pub use self::doctor::{Check, Diagnosis, Verdict};
pub use self::hosts::HostStatus;
pub use self::identities::{Auth, Identities, IdentityInfo, IdentitySetup, LoginRoute, StaleGrant};
pub use self::prune::{Kept, Prune, Pruned};
pub use self::resume::ResumeOptions;
pub(crate) use self::run::AttendantInit;
pub use self::run::Step;
pub use self::sandbox::SandboxRequest;
pub use self::send::{SendOptions, Sent};
pub use self::stop::Stopped;
pub use self::wait::Waited;
use crate::config::Config;
use crate::error::{Error, ErrorContext, Result};
use crate::host::Hosts;
use crate::model::caller::Caller;
use crate::model::id::LaunchId;
use crate::model::record::Requester;
use crate::model::{Env, OpaqueEnv, not_unicode};
use crate::plan::PlanEnv;
use crate::store::{Store, legacy};
use crate::sys::paths::{Home, RunDir};

/// One caller's way into a Muster home. Clones are cheap, and share the open registry.
///
/// Wherever a method takes an `id`, that is a launch id, a unique prefix of one, the agent's own
/// id, or a session's address.
#[derive(Clone)]
pub struct Muster {
    pub(crate) caller_context: Arc<CallerContext>,
    pub(crate) hosts: Hosts,
    store: Arc<OnceLock<Arc<Store>>>,
}

/// Who calls, and from where. It holds the whole environment, and is never stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CallerContext {
    pub home: Home,
    pub run_dir: RunDir,
    pub env: Env,
    #[serde(default)]
    pub opaque_env: OpaqueEnv,
    pub cwd: Option<PathBuf>,
    pub caller: Caller,
    /// The arguments that make this program serve MCP for a launch, whose id follows them.
    pub delegation: Option<Vec<String>>,
}

impl Muster {
    /// For the user, with this process's environment and directory.
    pub fn new(hosts: Hosts) -> Result<Self> {
        let env = crate::host::context::process_env();
        let is_opaque = |(name, value): &(OsString, OsString)| name.to_str().and(value.to_str()).is_none();
        let opaque_env: OpaqueEnv = std::env::vars_os().filter(is_opaque).collect();
        let is_needed = |name: &OsString| ["HOME", "MUSTER_HOME", "MUSTER_RUNTIME_DIR"].iter().any(|own| name == own);
        if let Some((name, _)) = opaque_env.iter().find(|(name, _)| is_needed(name)) {
            return Err(not_unicode(name));
        }
        let (home, run_dir, cwd) = (Home::locate(&env)?, RunDir::locate(&env)?, std::env::current_dir().ok());
        Ok(Self::of(
            CallerContext { home, run_dir, env, opaque_env, cwd, caller: Caller::Local, delegation: None },
            hosts,
        ))
    }

    pub(crate) fn of(caller_context: CallerContext, hosts: Hosts) -> Self {
        Self { caller_context: Arc::new(caller_context), hosts, store: Arc::default() }
    }

    /// For a remote caller that you have authenticated. It is held to its profile in the config,
    /// and sees only its own launches.
    pub fn for_requester(mut self, authority: &str, subject: &str) -> Result<Self> {
        let requester = Requester { authority: authority.to_owned(), subject: subject.to_owned() };
        self.config()?.profile_of(&requester)?;
        Arc::make_mut(&mut self.caller_context).caller = Caller::Remote(requester);
        Ok(self)
    }

    /// For the agent of the launch `launch_id`, which may start helpers and sees only those.
    pub fn for_parent(mut self, launch_id: &str) -> Result<Self> {
        let unknown = || Error::usage(format!("`{launch_id}` is not a launch id"), "Give it whole.");
        Arc::make_mut(&mut self.caller_context).caller =
            Caller::Launch(LaunchId::parse(launch_id).ok_or_else(unknown)?);
        Ok(self)
    }

    /// Makes [`Request::allow_launch`](crate::Request::allow_launch) possible. Started with `args`
    /// and then a launch id, this program must serve MCP on its standard streams, acting
    /// [`for_parent`](Self::for_parent).
    #[must_use]
    pub fn with_delegation(mut self, args: Vec<String>) -> Self {
        Arc::make_mut(&mut self.caller_context).delegation = Some(args);
        self
    }

    /// The directory of the config and the registry.
    pub fn home(&self) -> &Path {
        self.caller_context.home.path()
    }

    /// What a person should hear about the config and the home, though it stops nothing.
    pub fn warnings(&self) -> Vec<String> {
        let of_config = self.config().map(|config| config.warnings(&self.hosts)).unwrap_or_default();
        let of_store = self.store.get().and_then(|store| store.warning());
        of_config.into_iter().chain(legacy::warning(&self.caller_context.home)).chain(of_store).collect()
    }

    /// Read anew each time, and only where it matters: a broken one must not get in the way of a `stop`.
    pub(crate) fn config(&self) -> Result<Config> {
        Config::load(&self.caller_context.home.config())
    }

    /// The registry, for a caller that is about to add to it.
    pub(crate) fn open_or_create_store(&self) -> Result<Arc<Store>> {
        if let Some(store) = self.store.get() {
            return Ok(Arc::clone(store));
        }
        let store = Arc::new(Store::open(&self.caller_context.home)?);
        Ok(Arc::clone(self.store.get_or_init(|| store)))
    }

    pub(crate) fn store(&self) -> Result<Arc<Store>> {
        match self.store.get().is_some() || Store::exists(&self.caller_context.home)? {
            true => self.open_or_create_store(),
            false => Store::empty(&self.caller_context.home).map(Arc::new),
        }
    }

    fn plan_env<'a>(&'a self, config: &'a Config, executable: &'a Path) -> PlanEnv<'a> {
        let CallerContext { home, run_dir, env, opaque_env, .. } = &*self.caller_context;
        PlanEnv { home, run_dir, config, hosts: &self.hosts, env, opaque_env, executable }
    }

    /// Refuses `what` to any caller but the user.
    fn require_local(&self, what: &str) -> Result<()> {
        match self.caller_context.caller {
            Caller::Local => Ok(()),
            _ => Err(Error::refused(format!("this caller may not {what}"), "Do it on the machine itself.")),
        }
    }

    /// Runs `work`, which blocks, off the event loop.
    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce(Self) -> Result<T> + Send + 'static) -> Result<T> {
        let muster = self.clone();
        tokio::task::spawn_blocking(move || work(muster)).await.context("finish")?
    }
}

/// A path by which other processes can start the executable that this one runs.
pub(crate) fn executable() -> Result<PathBuf> {
    let path = std::env::current_exe().context("find Muster's executable")?;
    let has_been_replaced = crate::sys::os::RUNNING_EXECUTABLE.is_some() && !path.exists();
    Ok(if has_been_replaced { format!("/proc/{}/exe", std::process::id()).into() } else { path })
}
