//! Finds out all that a plan depends on. It reads files and runs programs, so it blocks; it starts no launch.

mod environment;
mod fence;
mod grants;
mod limits;
mod programs;
mod secrets;

use std::path::PathBuf;

pub(super) use self::environment::terminal_variables;
pub(super) use self::fence::{LaunchFence, SystemFence, git};
pub(super) use self::grants::Grants;

pub(super) use self::programs::try_own_fence;
pub(super) use self::secrets::Secrets;
use super::{LaunchEnv, Submission};
use crate::config::OWN_SERVER;
use crate::error::{Error, Result};
use crate::git::{Repository, packed_refs};
use crate::identity::Identity;
use crate::limits::LimitPlan;
use crate::mcp::relay;
use crate::model::Env;
use crate::model::record::Dropped;
use crate::provision::tools::ToolEnv;
use crate::provision::{Provisions, sockets};
use crate::runtime::{
    AgentProbes, LoginCheck, McpRelay, PassedChecks, PlanContext, ProbeContext, ProgramRuns, ResolvedRequest, Runtime,
};
use crate::scratch::Scratch;
use crate::sys::anchor::Anchor;
use crate::sys::files::resolve;
use crate::worktree;

/// What the launcher knows before it probes.
#[derive(Default)]
pub(super) struct Known {
    /// The sockets of its host, if that is not among the registered ones.
    pub host_sockets: Vec<PathBuf>,
    /// The variables that its host sets.
    pub terminal_variables: Vec<String>,
    /// The selected MCP servers that answered.
    pub mcp: Vec<String>,
    /// The agent state of an earlier launch of the conversation that it resumes.
    pub earlier_state: Option<PathBuf>,
    /// A scratch directory to share, in place of one of its own.
    pub scratch: Option<Scratch>,
    /// The ports of a proxy to share.
    pub ports: Option<crate::network::Ports>,
    pub programs: ProgramRuns,
    pub passed: PassedChecks,
    /// How the trial of the agent's own sandbox went. It is made only once a plan would use that sandbox.
    pub own_fence_trial: Option<Result<(), String>>,
}

/// Where a launch runs, and what it inherits from its caller.
pub(super) struct Site {
    /// Its worktree exists. Until then it is planned as if in the checkout.
    pub has_worktree: bool,
    pub cwd: PathBuf,
    pub repository: Option<Repository>,
    pub user_home: PathBuf,
    pub inherited: Env,
    pub identity: Option<Identity>,
    pub scratch: Option<Scratch>,
    pub relays: Vec<McpRelay>,
    /// The sockets of `[fence] sockets` that are there.
    pub sockets: Vec<PathBuf>,
    pub missing_sockets: Vec<Dropped>,
}

pub(super) struct Probes {
    pub site: Site,
    /// What messages call the agent.
    pub title: String,
    pub agent: AgentProbes,
    pub grants: Grants,
    /// The error says why Muster has no fence here.
    pub system_fence: Result<SystemFence, String>,
    pub launch_fence: LaunchFence,

    pub secrets: Secrets,
    pub limits: LimitPlan,
    pub tools: ToolEnv,
    /// What the tools and the grants need on disk.
    pub provisions: Provisions,
    /// Each directory that a fence could grant, as it is now.
    pub anchors: Vec<(PathBuf, Anchor)>,
}

impl Site {
    fn probe(env: LaunchEnv, submission: &Submission, known: &Known, runtime: &dyn Runtime) -> Result<Self> {
        let request = &submission.request;
        let has_scratch = request.sandbox.confines() || env.config.scratch.enabled != Some(false);
        let own_scratch = || has_scratch.then(|| Scratch::of(env.home, env.run_dir, &request.runtime, request.id));
        let scratch = known.scratch.clone().or_else(own_scratch);
        let has_worktree = request.worktree.as_ref().is_some_and(worktree::is_made);
        let cwd = if has_worktree { request.working_dir() } else { request.cwd.clone() };
        let (inherited, identity) = environment::inherited(env, submission, known, runtime)?;
        let (sockets, missing_sockets) = sockets(env, request);
        Ok(Self {
            sockets,
            missing_sockets,
            has_worktree,
            repository: worktree::repository_at(env.home, &cwd),
            cwd,
            user_home: crate::sys::paths::user_home(&inherited).unwrap_or_else(|| "/".into()),
            inherited,
            identity,
            relays: relays(env, request, known, scratch.as_ref()),
            scratch,
        })
    }

    fn probe_context<'a>(
        &'a self,
        env: LaunchEnv<'a>,
        request: &'a ResolvedRequest,
        known: &'a Known,
    ) -> ProbeContext<'a> {
        ProbeContext { plan: self.context(env, request, known), programs: &known.programs, passed: &known.passed }
    }

    pub fn context<'a>(
        &'a self,
        env: LaunchEnv<'a>,
        request: &'a ResolvedRequest,
        known: &'a Known,
    ) -> PlanContext<'a> {
        PlanContext {
            request,
            config: env.config,
            home: env.home,
            env: &self.inherited,
            user_home: &self.user_home,
            cwd: &self.cwd,
            repository: self.repository.as_ref(),
            scratch: self.scratch.as_ref(),
            sockets: &self.sockets,
            mcp: &self.relays,
            earlier_state: known.earlier_state.as_deref(),
        }
    }
}

pub(super) fn probe(env: LaunchEnv, submission: &Submission, known: &Known, runtime: &dyn Runtime) -> Result<Probes> {
    submission.verify_anchors()?;
    let request = &submission.request;
    let site = Site::probe(env, submission, known, runtime)?;
    let context = site.probe_context(env, request, known);
    environment::require_unicode(env)?;
    let mut agent = runtime.probe(&context)?;
    let requirements = &mut agent.requirements;
    requirements.agent_writable = requirements.agent_writable.iter().map(|path| resolve(path)).collect();
    if let Some(account) = runtime.account().filter(|_| request.executable.is_some()) {
        programs::require_own(&context, &requirements.program, runtime.title(), account)?;
    }
    let grants = Grants::probe(env, submission, &context, requirements, site.has_worktree)?;
    let (system_fence, launch_fence) = match request.sandbox.confines() {
        true => {
            let identity = site.identity.as_ref();
            let own = LaunchFence::probe(env, &context, requirements, &grants, identity, &known.host_sockets);
            (SystemFence::probe(env).and_then(|system| system.fit_to(&grants.writable)), own)
        }
        false => (Err("the launch is not confined".to_owned()), LaunchFence::default()),
    };

    let mut provisions = Provisions { has_relay: !site.relays.is_empty(), ..Provisions::default() };
    let (restrictions, access) = (&request.restrictions, &requirements.access);
    let secrets = match restrictions.hide_secrets {
        true => Secrets::probe(env, &context, runtime, access, site.identity.as_ref()),
        false => Secrets::default(),
    };
    let proxy = system_fence.as_ref().ok().map(|system| limits::proxy(&context, access, &system.kernel, known.ports));
    let limits =
        LimitPlan { proxy: proxy.transpose()?.flatten(), resources: limits::resources(env, restrictions.resources())? };
    let tools = environment::for_tools(&context, &grants, &secrets, limits.proxy.as_ref(), &mut provisions);
    provisions.cache.clone_from(&grants.cache);
    provisions.repository = site.repository.clone().filter(|_| grants.cache.is_some());
    if let Some(repository) = &provisions.repository {
        provisions.worktree_locks = worktree::missing_locks(env.home, repository);
    }
    let grantable = grants.writable.iter().chain(&grants.tracked_settings).chain(&requirements.agent_writable);
    let anchor = |dir: &PathBuf| match packed_refs::is_directory(dir) {
        true => Anchor::of_place(dir),
        false => Anchor::of_resolved(dir),
    };
    let anchors = grantable.map(|dir| (dir.clone(), anchor(dir))).collect();
    let title = runtime.title().to_owned();
    Ok(Probes { site, title, agent, grants, system_fence, launch_fence, secrets, limits, tools, provisions, anchors })
}

/// How the launch would find out whether its agent is logged in.
pub(crate) fn login_check(env: LaunchEnv, submission: &Submission) -> Result<LoginCheck> {
    let runtime = env.runtimes.find(&submission.request.runtime, env.config)?;
    let account = runtime.account().ok_or_else(|| Error::usage("that runtime has no login", "Name an agent."))?;
    let known = Known::default();
    let site = Site::probe(env, submission, &known, &*runtime)?;
    account.login_check(&site.probe_context(env, &submission.request, &known))
}

/// The sockets of `[fence] sockets` that are there, and those that are not.
fn sockets(env: LaunchEnv, request: &ResolvedRequest) -> (Vec<PathBuf>, Vec<Dropped>) {
    let mut found = Vec::new();
    let mut missing = Vec::new();
    for name in env.config.fence.sockets.iter().filter(|_| request.sandbox.confines()) {
        match sockets::locate(name, env.variables) {
            Ok(paths) => found.extend(paths),
            Err(socket) => missing.push(Dropped::new(socket.what, env.home.config(), socket.cure)),
        }
    }
    (found, missing)
}

fn relays(env: LaunchEnv, request: &ResolvedRequest, known: &Known, scratch: Option<&Scratch>) -> Vec<McpRelay> {
    let socket = env.run_dir.gateway_socket(request.id).to_string_lossy().into_owned();
    let program = scratch.map_or_else(|| env.executable.to_owned(), Scratch::relay);
    let names = known.mcp.iter().map(String::as_str).chain(request.allow_launch.then_some(OWN_SERVER));
    let relay = |name: &str| McpRelay {
        name: name.to_owned(),
        program: program.clone(),
        args: vec![relay::ROLE.to_owned(), socket.clone(), name.to_owned()],
    };
    names.map(relay).collect()
}
