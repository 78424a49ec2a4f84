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
pub(crate) use self::directory::existing as existing_dir;
pub use self::explain::Explanation;
pub(crate) use self::explain::explain;
pub use self::preview::Preview;
pub(crate) use self::settle::Settled;
use crate::config::{Config, CustomRuntime, OWN_SERVER};
use crate::error::{Error, Result};
use crate::host::{Context, Description, Hosts};
use crate::model::Env;
use crate::model::choice::{Kind, Level, Sandbox};
use crate::model::duration::TimeLimit;
use crate::model::entry::{Model, Placement};

use crate::resources::browser::Browser;
use crate::resources::provisions::Provisions;
use crate::resources::scratch::Scratch;
use crate::resources::worktree;
use crate::runtime::{self, McpRelay, Order, Wish};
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

impl Plan {
    pub fn make(setting: Setting, settled: &Settled, facts: &Facts) -> Result<Self> {
        let (config, request, id) = (setting.config, &settled.request, settled.id);
        let custom = config.runtimes.get(request.runtime.as_str()).cloned();
        let runtime = runtime::get(&request.runtime, custom.as_ref()).expect("a settled request names a runtime");
        let has_scratch = settled.sandbox.confines() || config.scratch.enabled != Some(false);
        let own_scratch = || has_scratch.then(|| Scratch::of(setting.home, setting.run_dir, &request.runtime, id));
        let scratch = facts.scratch.clone().or_else(own_scratch);
        let cwd = if facts.has_worktree { settled.working_dir() } else { settled.cwd.clone() };
        let (inherited, identity) = environment::inherited(setting, settled, facts, &*runtime)?;
        let relays = relays(setting, settled, facts, scratch.as_ref());
        let wish = Wish {
            id,
            request,
            config,
            home: setting.home,
            env: &inherited,
            cwd: &cwd,
            permissions: settled.permissions,
            sandbox: settled.sandbox,
            options: settled.options,
            scratch: scratch.as_ref(),
            mcp: &relays,
            earlier_state: facts.earlier_state.as_deref(),
        };
        let needs = runtime.needs(&wish)?;
        if let Some(agent) = runtime.agent().filter(|_| request.executable.is_some()) {
            probe::executable(&needs.program, &inherited, runtime.title(), agent)?;
        }
        let grants = grants::Grants::of(&wish, &needs, settled.worktree.as_ref().filter(|_| facts.has_worktree))?;
        let site = containment::Site { setting, facts, identity: identity.as_ref(), bounds: settled.bounds.as_ref() };
        let confinement = containment::decide(&site, &wish, &*runtime, &needs, &grants)?;
        let invocation = runtime.invocation(&wish, &confinement)?;

        let is_confined = confinement.claim().is_some();
        let browser =
            scratch.as_ref().filter(|_| is_confined).and_then(|scratch| Browser::find(&inherited, scratch.bin()));
        let mut env = environment::for_tools(&wish, grants.cache.as_ref(), browser.as_ref());
        let tool_wrapper = environment::tool_wrapper(&confinement, &env, &invocation);
        env.extend(invocation.env);
        let agent_dirs = if confinement.spec().is_some() { needs.agent_writable } else { Vec::new() };
        let tool_dirs = if is_confined { [needs.tool_writable, grants.configured].concat() } else { Vec::new() };
        let mut plan = Self {
            kind: request.kind,
            model: needs.model,
            custom,
            provisions: Provisions {
                copies: invocation.copies,
                links: invocation.links,
                dirs: [agent_dirs, tool_dirs, invocation.dirs].concat(),
                cache: grants.cache,
                browser,
                tool_wrapper,
                has_relay: !relays.is_empty(),
            },
            litter: needs.litter,
            setup: None,
            start_time: config.launch_timeout_sec.map_or_else(|| runtime.start_time(), Duration::from_secs_f64),
            keep_scratch: config.scratch.keep.duration(),
            keep_history: config.history.keep.duration(),
            rate_limit_hold: config.queue.rate_limit_hold.map_or(Some(FIRST_HOLD), TimeLimit::duration),
            title_from_agent: config.session.title_from_agent,
            terminal_variables: environment::terminal_variables(&facts.terminal_variables),
            order: Order {
                id,
                runtime: request.runtime.clone(),
                program: needs.program,
                args: invocation.args,
                env,
                cwd,
                prompt: request.prompt.clone(),
                confinement,
                scratch,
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
        task.bounds = settled.bounds.clone().map(Bounds::environment_only);
        let mut config = setting.config.clone();
        config.fence.refuse_gaps.clear();
        let facts = Facts { scratch: self.order.scratch.clone(), ..Facts::default() };
        let mut setup = Self::make(Setting { config: &config, ..setting }, &task, &facts)?;
        self.provisions.dirs.append(&mut setup.provisions.dirs);
        self.provisions.cache = setup.provisions.cache.take();
        self.provisions.browser = self.provisions.browser.take().or(setup.provisions.browser);
        self.order.scratch = setup.order.scratch.clone();
        self.setup = Some(Setup { order: setup.order, marker });
        Ok(())
    }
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
