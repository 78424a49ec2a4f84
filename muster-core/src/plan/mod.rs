//! Deciding: a request, the config and facts about the system become a [`Plan`].
//!
//! Nothing here records or starts a launch. It reads files, and tries fences out.

mod containment;
mod directory;
mod environment;
mod explain;
mod grants;
mod level;
mod options;
mod policy;
mod preview;
mod probe;
mod resolve;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::containment::bare_fence;
pub(crate) use self::directory::{existing as existing_dir, resolve_writable};
pub use self::explain::Explanation;
pub(crate) use self::explain::explain;
use self::grants::Grants;
pub(crate) use self::policy::CallerPolicy;
pub use self::preview::Preview;
pub(crate) use self::resolve::ResolvedRequest;
use crate::config::{Config, CustomRuntime, OWN_SERVER};
use crate::error::{Error, Result};
use crate::git::packed_refs;
use crate::host::{Context, Description, Hosts};
use crate::identity::Identity;
use crate::model::choice::{Kind, Level, Sandbox};
use crate::model::command::SlashCommand;
use crate::model::duration::TimeLimit;
use crate::model::entry::{Model, Placement};
use crate::model::record::Dropped;
use crate::model::{Env, OpaqueEnv};
use crate::provision::Provisions;
use crate::provision::sockets;
use crate::runtime::{self, CommandSpec, LoginCheck, McpRelay, PlanContext, Runtime};
use crate::scratch::Scratch;
use crate::sys::anchor::Anchor;
use crate::sys::files::resolve;
use crate::sys::paths::{Home, RunDir};
use crate::worktree;

/// The first argument of the process through which an agent reaches an MCP server.
pub(crate) const RELAY_ROLE: &str = "mcp-relay";
/// How long a worktree's setup command may take.
pub(crate) const SETUP_TIME: Duration = Duration::from_secs(20 * 60);
const FIRST_HOLD: Duration = Duration::from_secs(5 * 60);

/// Where, and with what settings, a caller works.
#[derive(Clone, Copy)]
pub(crate) struct PlanEnv<'a> {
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
pub(crate) struct Probes {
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
    pub command_spec: CommandSpec,
    pub kind: Kind,
    pub model: Option<Model>,
    pub login: LoginCheck,
    pub dropped: Vec<Dropped>,
    /// The grants, which must be the same directories when a process starts.
    pub anchors: Vec<Anchor>,
    pub custom: Option<CustomRuntime>,
    pub provisions: Provisions,
    pub stale_files: Vec<String>,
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
    pub command_spec: CommandSpec,
    /// The file to make once it has succeeded.
    pub marker: PathBuf,
}

/// What a launcher hands to a supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SupervisorInit {
    pub home: Home,
    pub run_dir: RunDir,
    pub plan: Plan,
    pub placement: Option<Placement>,
    /// The caller's variables that concern Muster itself.
    pub own_env: Env,
}

impl PlanEnv<'_> {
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
    fn of(plan_env: PlanEnv, resolved: &ResolvedRequest, probes: &Probes) -> Result<Self> {
        let (config, name) = (plan_env.config, &resolved.request.runtime);
        let custom = config.runtimes.get(name.as_str()).cloned();
        let runtime = runtime::get(name, custom.as_ref()).expect("a settled request names a runtime");
        let has_scratch = resolved.sandbox.confines() || config.scratch.enabled != Some(false);
        let own_scratch = || has_scratch.then(|| Scratch::of(plan_env.home, plan_env.run_dir, name, resolved.id));
        let scratch = probes.scratch.clone().or_else(own_scratch);
        let cwd = if probes.has_worktree { resolved.working_dir() } else { resolved.cwd.clone() };
        let (inherited, identity) = environment::inherited(plan_env, resolved, probes, &*runtime)?;
        let relays = relays(plan_env, resolved, probes, scratch.as_ref());
        Ok(Self { runtime, custom, scratch, cwd, inherited, identity, relays })
    }

    fn context<'a>(
        &'a self,
        plan_env: PlanEnv<'a>,
        resolved: &'a ResolvedRequest,
        probes: &'a Probes,
    ) -> PlanContext<'a> {
        PlanContext {
            id: resolved.id,
            request: &resolved.request,
            config: plan_env.config,
            home: plan_env.home,
            env: &self.inherited,
            cwd: &self.cwd,
            permissions: resolved.permissions,
            sandbox: resolved.sandbox,
            is_unsealed: resolved.is_unsealed && self.runtime.account().is_some(),
            options: resolved.options,
            scratch: self.scratch.as_ref(),
            mcp: &self.relays,
            earlier_state: probes.earlier_state.as_deref(),
        }
    }
}

/// How a launch of `settled` would find out whether its agent is logged in.
pub(crate) fn login_check(plan_env: PlanEnv, resolved: &ResolvedRequest) -> Result<LoginCheck> {
    let probes = Probes::default();
    let subject = Subject::of(plan_env, resolved, &probes)?;
    let context = subject.context(plan_env, resolved, &probes);
    Ok(subject.runtime.planner(&context)?.login(&context))
}

impl Plan {
    pub fn make(plan_env: PlanEnv, resolved: &ResolvedRequest, probes: &Probes) -> Result<Self> {
        resolved.verify_anchors()?;
        let (config, request) = (plan_env.config, &resolved.request);
        let subject = Subject::of(plan_env, resolved, probes)?;
        let (runtime, context) = (&*subject.runtime, subject.context(plan_env, resolved, probes));
        environment::require_unicode(plan_env)?;
        let planner = runtime.planner(&context)?;
        let mut requirements = planner.requirements(&context)?;
        requirements.agent_writable = requirements.agent_writable.iter().map(|path| resolve(path)).collect();
        if let Some(agent) = runtime.account().filter(|_| request.executable.is_some()) {
            probe::executable(&requirements.program, context.env, runtime.title(), agent)?;
        }
        let worktree = resolved.worktree.as_ref().filter(|_| probes.has_worktree);
        let grants = Grants::of(plan_env, resolved, &context, &requirements, worktree)?;
        let (sockets, missing_sockets) = sockets(plan_env, &context);
        let (identity, policy) = (subject.identity.as_ref(), resolved.policy.as_ref());
        let site = containment::Site { plan_env, probes, identity, policy, sockets: &sockets };
        let confinement = containment::decide(&site, &context, runtime, &*planner, &requirements, &grants)?;

        let mut provisions = Provisions { has_relay: !context.mcp.is_empty(), ..Provisions::default() };
        let tools = environment::for_tools(&context, &grants, &mut provisions);
        let invocation = planner.invocation(&context, &confinement, &tools)?;
        let mut env = subject.inherited.clone();
        env.insert("PWD".into(), context.cwd.to_string_lossy().into_owned());
        tools.apply(&mut env);
        provisions.tool_wrapper = environment::tool_wrapper(&confinement, &env, &invocation);
        env.extend(invocation.env);

        if confinement.spec().is_some() {
            provisions.dirs.extend(requirements.agent_writable);
        }
        if confinement.fence_status().is_some() {
            provisions.dirs.extend([requirements.tool_writable, grants.configured].concat());
        }
        provisions.dirs.extend(invocation.dirs);
        provisions.files.extend(invocation.files);
        provisions.copies.extend(invocation.copies);
        provisions.links.extend(invocation.links);
        provisions.repository = grants.repository.filter(|_| grants.cache.is_some());
        if let Some(repository) = &provisions.repository {
            provisions.worktree_locks = worktree::missing_locks(plan_env.home, repository);
        }
        provisions.cache = grants.cache;

        let granted = confinement
            .fence_status()
            .map(|fence_status| fence_status.fence.writable.iter().chain(&fence_status.fence.agent_writable));
        let anchor = |dir: &PathBuf| match packed_refs::is_directory(dir) {
            true => Anchor::of_place(dir),
            false => Anchor::of_resolved(dir),
        };
        let mut plan = Self {
            kind: request.kind,
            model: requirements.model,
            login: planner.login(&context),
            dropped: [invocation.dropped, missing_sockets].concat(),
            anchors: granted.into_iter().flatten().map(anchor).collect(),
            provisions,
            stale_files: requirements.stale_files,
            setup: None,
            start_time: config.launch_timeout_sec.map_or_else(|| runtime.start_time(), Duration::from_secs_f64),
            keep_scratch: config.scratch.keep.duration(),
            keep_history: config.history.keep.duration(),
            rate_limit_hold: config.queue.rate_limit_hold.map_or(Some(FIRST_HOLD), TimeLimit::duration),
            title_from_agent: config.session.title_from_agent,
            terminal_variables: environment::terminal_variables(&probes.terminal_variables),
            custom: subject.custom.clone(),
            command_spec: CommandSpec {
                id: resolved.id,
                runtime: request.runtime.clone(),
                program: requirements.program,
                args: invocation.args,
                env,
                opaque_env: environment::opaque(plan_env, resolved, &tools),
                cwd: subject.cwd.clone(),
                prompt: request.prompt.clone(),
                command: request.command.as_deref().map(SlashCommand::parse).transpose()?,
                confinement,
                scratch: subject.scratch.clone(),
                details: invocation.details,
            },
        };
        plan.add_setup(plan_env, resolved, probes)?;
        Ok(plan)
    }

    /// The setup command is a `shell` task at `work`, in the launch's own scratch directory.
    fn add_setup(&mut self, plan_env: PlanEnv, resolved: &ResolvedRequest, probes: &Probes) -> Result<()> {
        let (Some(script), Some(tree)) = (&plan_env.config.worktree.setup, &resolved.worktree) else { return Ok(()) };
        let marker = worktree::ready_marker(tree);
        if !probes.has_worktree || marker.exists() {
            return Ok(());
        }
        let mut task =
            ResolvedRequest::tool_command(resolved.id, tree.path.clone(), Level::Work, resolved.request.network);
        task.request.prompt = Some(script.clone());
        task.request.writable.clone_from(&resolved.request.writable);
        task.policy = resolved.policy.clone().map(CallerPolicy::environment_only);
        let mut config = plan_env.config.clone();
        config.fence.refuse_gaps.clear();
        let probes = Probes { scratch: self.command_spec.scratch.clone(), ..Probes::default() };
        let setup = Self::make(PlanEnv { config: &config, ..plan_env }, &task, &probes)?;
        self.provisions.include(setup.provisions);
        self.anchors.extend(setup.anchors);
        self.command_spec.scratch = setup.command_spec.scratch.clone();
        self.setup = Some(Setup { command_spec: setup.command_spec, marker });
        Ok(())
    }
}

/// The sockets of `[fence] sockets` that are there, and those that are not.
fn sockets(plan_env: PlanEnv, context: &PlanContext) -> (Vec<PathBuf>, Vec<Dropped>) {
    let (mut found, mut missing) = (Vec::new(), Vec::new());
    for name in plan_env.config.fence.sockets.iter().filter(|_| context.sandbox.confines()) {
        match sockets::locate(name, plan_env.env) {
            Ok(paths) => found.extend(paths),
            Err(socket) => missing.push(Dropped::new(socket.what, plan_env.home.config(), socket.cure)),
        }
    }
    (found, missing)
}

fn relays(plan_env: PlanEnv, resolved: &ResolvedRequest, probes: &Probes, scratch: Option<&Scratch>) -> Vec<McpRelay> {
    let socket = plan_env.run_dir.gateway_socket(resolved.id).to_string_lossy().into_owned();
    let program = scratch.map_or_else(|| plan_env.executable.to_owned(), Scratch::relay);
    let names = probes.mcp.iter().map(String::as_str).chain(resolved.request.allow_launch.then_some(OWN_SERVER));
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
