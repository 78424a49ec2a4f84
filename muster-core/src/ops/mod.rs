//! What a caller can do, one verb to a file. A supervisor is reached only through its socket.

mod attach;
mod base;
mod batch;
mod call;
mod chain;
mod decide;
mod diff;
mod doctor;
mod events;
mod exec;
mod far;
mod find;
mod group;
mod hosts;
mod identities;
mod init;
mod limits;
mod list;
mod login;
mod mcp_client;
mod merge;
mod open;
mod output;
mod prune;
mod queued;
mod report;
mod resume;
mod run;
mod runtimes;
mod sandbox;
mod send;
mod stop;
mod title;
mod transcript;
mod wait;
mod worktree;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::attach::{VIEW_ROLE, view};
pub use self::batch::{Batch, BatchJob, BatchOptions};
pub(crate) use self::batch::{MOVER_ROLE, move_jobs};
pub(crate) use self::far::{FOREGROUND_ROLE, serve_foreground, serve_link};
pub use self::far::{MachineStatus, Unreachable};
pub use self::hosts::HostStatus;
pub use self::identities::{Auth, Identities, IdentityInfo, IdentitySetup, LoginRoute, StaleGrant};
pub use self::init::NewConfig;
pub use self::limits::NetworkReport;
pub use self::mcp_client::McpClient;
pub use self::merge::{MergeOptions, Merged};
pub use self::prune::{Kept, Prune, Pruned};
pub use self::report::{JobDetails, JobReport, Report, ReportOptions, Totals};
pub use self::resume::ResumeOptions;
pub use self::runtimes::{RuntimeInfo, runtimes};
pub use self::sandbox::SandboxRequest;
pub use self::send::{SendOptions, Sent};
pub use self::stop::Stopped;
pub use self::wait::Waited;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::host::Hosts;
use crate::launch::{self, CallerContext, Launcher, executable};
use crate::model::caller::Caller;
use crate::model::id::LaunchId;
use crate::model::record::Requester;
use crate::model::{Env, OpaqueEnv, not_unicode};
use crate::runtime::Runtimes;
use crate::store::{LazyStore, Store, legacy};
use crate::sys::paths::{Home, RunDir};

/// One caller's way into a Muster home. Clones are cheap, and share the open registry.
///
/// Wherever a method takes an `id`, that is a launch id, a unique prefix of one, the agent's own
/// id, or a session's address. With `@NAME` after it, it is a launch on the config's machine `NAME`.
#[derive(Clone)]
pub struct Muster {
    pub(crate) caller_context: Arc<CallerContext>,
    pub(crate) hosts: Hosts,
    runtimes: Runtimes,
    store: LazyStore,
    notices: Arc<std::sync::Mutex<Vec<String>>>,
    fleet: far::Fleet,
}

impl Muster {
    /// For the user, with this process's environment and directory.
    pub fn new(hosts: Hosts) -> Result<Self> {
        Self::with_env(hosts, crate::host::context::process_env())
    }

    fn with_env(hosts: Hosts, env: Env) -> Result<Self> {
        let is_opaque = |(name, value): &(OsString, OsString)| name.to_str().and(value.to_str()).is_none();
        let opaque_env: OpaqueEnv = std::env::vars_os().filter(is_opaque).collect();
        let is_needed = |name: &OsString| ["HOME", "MUSTER_HOME", "MUSTER_RUNTIME_DIR"].iter().any(|own| name == own);
        if let Some((name, _)) = opaque_env.iter().find(|(name, _)| is_needed(name)) {
            return Err(not_unicode(name));
        }
        let home = Home::locate(&env)?;
        let run_dir = RunDir::locate(&env)?;
        let cwd = std::env::current_dir().ok();
        Ok(Self::of(
            CallerContext { home, run_dir, env, opaque_env, cwd, caller: Caller::Local, delegation: None },
            hosts,
        ))
    }

    pub(crate) fn of(caller_context: CallerContext, hosts: Hosts) -> Self {
        let store = LazyStore::new(&caller_context.home);
        Self {
            caller_context: Arc::new(caller_context),
            hosts,
            runtimes: crate::agents::runtimes(),
            store,
            notices: Arc::default(),
            fleet: far::Fleet::default(),
        }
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

    /// Waits no longer than `limit` for another process that holds the registry, in place of 30 seconds. The error then
    /// has the kind [`RegistryBusy`](crate::ErrorKind::RegistryBusy).
    #[doc(hidden)]
    #[must_use]
    pub fn with_lock_timeout(mut self, limit: Duration) -> Self {
        self.store = self.store.with_lock_timeout(limit);
        self
    }

    /// The directory of the config and the registry.
    pub fn home(&self) -> &Path {
        self.caller_context.home.path()
    }

    /// What a person should hear about the config and the home, though it stops nothing.
    pub fn warnings(&self) -> Vec<String> {
        let of_config = self.config().map(|config| self.config_warnings(&config)).unwrap_or_default();
        let of_store = self.store.warning();
        of_config.into_iter().chain(legacy::warning(&self.caller_context.home)).chain(of_store).collect()
    }

    /// Read anew each time, and only where it matters: a broken one must not get in the way of a `stop`.
    pub(crate) fn config(&self) -> Result<Config> {
        self.runtimes.load_config(&self.caller_context.home.config())
    }

    fn config_warnings(&self, config: &Config) -> Vec<String> {
        config.warnings(&self.hosts, || self.runtimes.config_schema())
    }

    /// The registry, for a caller that is about to add to it.
    pub(crate) fn open_or_create_store(&self) -> Result<Arc<Store>> {
        self.store.open_or_create()
    }

    pub(crate) fn store(&self) -> Result<Arc<Store>> {
        self.store.open()
    }

    pub(crate) fn launcher(&self) -> Launcher {
        let Self { caller_context, hosts, runtimes, store, fleet, .. } = self.clone();
        Launcher { caller_context, hosts, runtimes, store, cluster: fleet.cluster }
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
        launch::blocking(move || work(muster)).await
    }
}
