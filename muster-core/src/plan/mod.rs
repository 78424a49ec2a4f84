//! Deciding: a request, the config and facts about the system become a [`Plan`].
//!
//! Nothing here records or starts a launch. It reads files, and tries fences out.

mod bounds;
mod containment;
mod directory;
mod environment;
mod explain;
mod grants;
mod level;
mod options;
mod preview;
mod probe;
mod settle;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::bounds::Bounds;
pub(crate) use self::containment::bare_fence;
pub(crate) use self::directory::{existing as existing_dir, resolve_writable};
pub use self::explain::Explanation;
pub(crate) use self::explain::explain;
use self::grants::Grants;
pub use self::preview::Preview;
pub(crate) use self::settle::Settled;
use crate::config::{Config, CustomRuntime, OWN_SERVER};
use crate::error::{Error, Result};
use crate::host::{Context, Description, Hosts};
use crate::model::choice::{Kind, Level, Sandbox};
use crate::model::command::SlashCommand;
use crate::model::duration::TimeLimit;
use crate::model::entry::{Model, Placement};
use crate::model::record::Dropped;
use crate::model::{Env, OpaqueEnv};
use crate::resources::identity::Identity;
use crate::resources::provisions::Provisions;
use crate::resources::scratch::Scratch;
use crate::resources::{packed_refs, sockets, worktree};
use crate::runtime::{self, LoginCheck, McpRelay, Order, Runtime, Wish};
use crate::sys::anchor::Anchor;
use crate::sys::files::resolve;
use crate::sys::paths::{Home, RunDir};

/// The first argument of the process through which an agent reaches an MCP server.
pub(crate) const RELAY_ROLE: &str = "mcp-relay";
/// How long a worktree's setup command may take.
pub(crate) const SETUP_TIME: Duration = Duration::from_secs(20 * 60);
const FIRST_HOLD: Duration = Duration::from_secs(5 * 60);

/// Where, and with what settings, a caller works.
#[derive(Clone, Copy)]
pub(crate) struct Setting<'a> {
    pub home: &'a Home,
    pub run_dir: &'a RunDir,
    pub config: &'a Config,
    pub hosts: &'a Hosts,
    pub env: &'a Env,
    pub opaque_env: &'a OpaqueEnv,
    pub executable: &'a Path,
}

/// What was found out for one launch, beyond its request.
#[derive(Default)]
pub(crate) struct Facts {
    /// The sockets of its host, if that is not among the registered ones.
    pub host_sockets: Vec<PathBuf>,
    pub terminal_variables: Vec<String>,
    /// The selected MCP servers that answered.
    pub mcp: Vec<String>,
    /// The agent state of an earlier launch of the conversation that it resumes.
    pub earlier_state: Option<PathBuf>,
    /// Its worktree exists. Until then it is planned as if in the checkout.
    pub has_worktree: bool,
    /// A scratch directory to share, in place of one of its own.
    pub scratch: Option<Scratch>,
}

/// All that a supervisor is to do. It holds secrets, and is never stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub order: Order,
    pub kind: Kind,
    pub model: Option<Model>,
    pub login: LoginCheck,
    pub dropped: Vec<Dropped>,
    /// The grants, which must be the same directories when a process starts.
    pub anchors: Vec<Anchor>,
    pub custom: Option<CustomRuntime>,
    pub provisions: Provisions,
    pub litter: Vec<String>,
    pub setup: Option<Setup>,
    pub start_time: Duration,
    pub keep_scratch: Option<Duration>,
    pub keep_history: Option<Duration>,
    pub rate_limit_hold: Option<Duration>,
    pub title_from_agent: bool,
    /// The variables that the agent takes from its host's terminal.
    pub terminal_variables: Vec<String>,
}

/// A new worktree's setup command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub order: Order,
    /// The file to make once it has succeeded.
    pub marker: PathBuf,
}

/// What a launcher hands to a supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Briefing {
    pub home: Home,
    pub run_dir: RunDir,
    pub plan: Plan,
    pub placement: Option<Placement>,
    /// The caller's variables that concern Muster itself.
    pub own_env: Env,
}

impl Setting<'_> {
    pub fn context(&self, host: &Description) -> Context {
        Context::new(host, self.executable, self.config.host_settings(host), self.env)
    }

    fn user_home(&self) -> Option<PathBuf> {
        crate::sys::paths::user_home(self.env)
    }
}

/// Who is launched, and with what of the caller's.
struct Subject {
    runtime: Box<dyn Runtime>,
    custom: Option<CustomRuntime>,
    scratch: Option<Scratch>,
    cwd: PathBuf,
    inherited: Env,
    identity: Option<Identity>,
    relays: Vec<McpRelay>,
}

impl Subject {
    fn of(setting: Setting, settled: &Settled, facts: &Facts) -> Result<Self> {
        let (config, name) = (setting.config, &settled.request.runtime);
        let custom = config.runtimes.get(name.as_str()).cloned();
        let runtime = runtime::get(name, custom.as_ref()).expect("a settled request names a runtime");
        let has_scratch = settled.sandbox.confines() || config.scratch.enabled != Some(false);
        let own_scratch = || has_scratch.then(|| Scratch::of(setting.home, setting.run_dir, name, settled.id));
        let scratch = facts.scratch.clone().or_else(own_scratch);
        let cwd = if facts.has_worktree { settled.working_dir() } else { settled.cwd.clone() };
        let (inherited, identity) = environment::inherited(setting, settled, facts, &*runtime)?;
        let relays = relays(setting, settled, facts, scratch.as_ref());
        Ok(Self { runtime, custom, scratch, cwd, inherited, identity, relays })
    }

    fn wish<'a>(&'a self, setting: Setting<'a>, settled: &'a Settled, facts: &'a Facts) -> Wish<'a> {
        Wish {
            id: settled.id,
            request: &settled.request,
            config: setting.config,
            home: setting.home,
            env: &self.inherited,
            cwd: &self.cwd,
            permissions: settled.permissions,
            sandbox: settled.sandbox,
            is_unsealed: settled.is_unsealed && self.runtime.agent().is_some(),
            options: settled.options,
            scratch: self.scratch.as_ref(),
            mcp: &self.relays,
            earlier_state: facts.earlier_state.as_deref(),
        }
    }
}

/// How a launch of `settled` would find out whether its agent is logged in.
pub(crate) fn login_check(setting: Setting, settled: &Settled) -> Result<LoginCheck> {
    let facts = Facts::default();
    let subject = Subject::of(setting, settled, &facts)?;
    let wish = subject.wish(setting, settled, &facts);
    Ok(subject.runtime.planner(&wish)?.login(&wish))
}

impl Plan {
    pub fn make(setting: Setting, settled: &Settled, facts: &Facts) -> Result<Self> {
        settled.verify_anchors()?;
        let (config, request) = (setting.config, &settled.request);
        let subject = Subject::of(setting, settled, facts)?;
        let (runtime, wish) = (&*subject.runtime, subject.wish(setting, settled, facts));
        environment::require_unicode(setting)?;
        let planner = runtime.planner(&wish)?;
        let mut needs = planner.needs(&wish)?;
        needs.agent_writable = needs.agent_writable.iter().map(|path| resolve(path)).collect();
        if let Some(agent) = runtime.agent().filter(|_| request.executable.is_some()) {
            probe::executable(&needs.program, wish.env, runtime.title(), agent)?;
        }
        let worktree = settled.worktree.as_ref().filter(|_| facts.has_worktree);
        let grants = Grants::of(setting, settled, &wish, &needs, worktree)?;
        let (sockets, missing_sockets) = sockets(setting, &wish);
        let (identity, bounds) = (subject.identity.as_ref(), settled.bounds.as_ref());
        let site = containment::Site { setting, facts, identity, bounds, sockets: &sockets };
        let confinement = containment::decide(&site, &wish, runtime, &*planner, &needs, &grants)?;

        let mut provisions = Provisions { has_relay: !wish.mcp.is_empty(), ..Provisions::default() };
        let tools = environment::for_tools(&wish, &grants, &mut provisions);
        let invocation = planner.invocation(&wish, &confinement, &tools)?;
        let mut env = subject.inherited.clone();
        env.insert("PWD".into(), wish.cwd.to_string_lossy().into_owned());
        tools.apply(&mut env);
        provisions.tool_wrapper = environment::tool_wrapper(&confinement, &env, &invocation);
        env.extend(invocation.env);

        if confinement.spec().is_some() {
            provisions.dirs.extend(needs.agent_writable);
        }
        if confinement.claim().is_some() {
            provisions.dirs.extend([needs.tool_writable, grants.configured].concat());
        }
        provisions.dirs.extend(invocation.dirs);
        provisions.files.extend(invocation.files);
        provisions.copies.extend(invocation.copies);
        provisions.links.extend(invocation.links);
        provisions.repository = grants.repository.filter(|_| grants.cache.is_some());
        if let Some(repository) = &provisions.repository {
            provisions.worktree_locks = worktree::missing_locks(setting.home, repository);
        }
        provisions.cache = grants.cache;

        let granted = confinement.claim().map(|claim| claim.fence.writable.iter().chain(&claim.fence.agent_writable));
        let anchor = |dir: &PathBuf| match packed_refs::is_directory(dir) {
            true => Anchor::of_place(dir),
            false => Anchor::of_resolved(dir),
        };
        let mut plan = Self {
            kind: request.kind,
            model: needs.model,
            login: planner.login(&wish),
            dropped: [invocation.dropped, missing_sockets].concat(),
            anchors: granted.into_iter().flatten().map(anchor).collect(),
            provisions,
            litter: needs.litter,
            setup: None,
            start_time: config.launch_timeout_sec.map_or_else(|| runtime.start_time(), Duration::from_secs_f64),
            keep_scratch: config.scratch.keep.duration(),
            keep_history: config.history.keep.duration(),
            rate_limit_hold: config.queue.rate_limit_hold.map_or(Some(FIRST_HOLD), TimeLimit::duration),
            title_from_agent: config.session.title_from_agent,
            terminal_variables: environment::terminal_variables(&facts.terminal_variables),
            custom: subject.custom.clone(),
            order: Order {
                id: settled.id,
                runtime: request.runtime.clone(),
                program: needs.program,
                args: invocation.args,
                env,
                opaque_env: environment::opaque(setting, settled, &tools),
                cwd: subject.cwd.clone(),
                prompt: request.prompt.clone(),
                command: request.command.as_deref().map(SlashCommand::parse).transpose()?,
                confinement,
                scratch: subject.scratch.clone(),
                details: invocation.details,
            },
        };
        plan.add_setup(setting, settled, facts)?;
        Ok(plan)
    }

    /// The setup command is a `shell` task at `work`, in the launch's own scratch directory.
    fn add_setup(&mut self, setting: Setting, settled: &Settled, facts: &Facts) -> Result<()> {
        let (Some(script), Some(tree)) = (&setting.config.worktree.setup, &settled.worktree) else { return Ok(()) };
        let marker = worktree::ready_marker(tree);
        if !facts.has_worktree || marker.exists() {
            return Ok(());
        }
        let mut task = Settled::tool_command(settled.id, tree.path.clone(), Level::Work, settled.request.network);
        task.request.prompt = Some(script.clone());
        task.request.writable.clone_from(&settled.request.writable);
        task.bounds = settled.bounds.clone().map(Bounds::environment_only);
        let mut config = setting.config.clone();
        config.fence.refuse_gaps.clear();
        let facts = Facts { scratch: self.order.scratch.clone(), ..Facts::default() };
        let setup = Self::make(Setting { config: &config, ..setting }, &task, &facts)?;
        self.provisions.include(setup.provisions);
        self.anchors.extend(setup.anchors);
        self.order.scratch = setup.order.scratch.clone();
        self.setup = Some(Setup { order: setup.order, marker });
        Ok(())
    }
}

/// The sockets of `[fence] sockets` that are there, and those that are not.
fn sockets(setting: Setting, wish: &Wish) -> (Vec<PathBuf>, Vec<Dropped>) {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for name in setting.config.fence.sockets.iter().filter(|_| wish.sandbox.confines()) {
        match sockets::locate(name, setting.env) {
            Ok(paths) => found.extend(paths),
            Err(socket) => missing.push(Dropped::new(socket.what, setting.home.config(), socket.cure)),
        }
    }
    (found, missing)
}

fn relays(setting: Setting, settled: &Settled, facts: &Facts, scratch: Option<&Scratch>) -> Vec<McpRelay> {
    let socket = setting.run_dir.gateway_socket(settled.id).to_string_lossy().into_owned();
    let program = scratch.map_or_else(|| setting.executable.to_owned(), Scratch::relay);
    let names = facts.mcp.iter().map(String::as_str).chain(settled.request.allow_launch.then_some(OWN_SERVER));
    let relay = |name: &str| McpRelay {
        name: name.to_owned(),
        program: program.clone(),
        args: vec![RELAY_ROLE.to_owned(), socket.clone(), name.to_owned()],
    };
    names.map(relay).collect()
}

/// Refuses a level at which there is no fence to run a command in.
pub(crate) fn require_fence(level: Level) -> Result<()> {
    match level.pair().1 {
        Sandbox::ReadOnly | Sandbox::WorkspaceWrite => Ok(()),
        _ => Err(Error::usage(format!("the level `{level}` has no fence"), "Use `--level read` or `--level work`.")),
    }
}
