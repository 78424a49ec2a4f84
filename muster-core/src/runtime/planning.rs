//! What planning tells a runtime, and what the runtime says back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ResolvedRequest;
use crate::config::Config;
use crate::error::Result;
use crate::fence;
use crate::git::Repository;
use crate::model::Env;
use crate::model::choice::{Enforcement, Gap, Kind, Network, Permissions};
use crate::model::entry::FenceStatus;
use crate::model::record::Dropped;
use crate::provision::NewFile;
use crate::provision::tools::ToolEnv;
use crate::scratch::Scratch;
use crate::sys::paths::Home;

/// What planning knows of a launch. None of its methods touches the system.
#[derive(Clone, Copy)]
pub(crate) struct PlanContext<'a> {
    pub request: &'a ResolvedRequest,
    pub config: &'a Config,
    pub home: &'a Home,
    /// The environment that the agent will inherit.
    pub env: &'a Env,
    pub user_home: &'a Path,
    /// Where the agent works.
    pub cwd: &'a Path,
    /// The repository around it.
    pub repository: Option<&'a Repository>,
    pub scratch: Option<&'a Scratch>,
    /// What `[fence] sockets` opens.
    pub sockets: &'a [PathBuf],
    /// The MCP servers to give it.
    pub mcp: &'a [McpRelay],
    /// The agent state of an earlier launch of the conversation that it resumes.
    pub earlier_state: Option<&'a Path>,
}

/// The part of a runtime that plans one launch. It is a pure function of its arguments and of what was probed.
pub(crate) trait Planner: Send {
    /// How to start the agent inside `confinement`, so that its commands get `tools`.
    fn invocation(&self, context: &PlanContext, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation>;
}

/// For a program that is started in the same way whatever confines it.
impl Planner for Invocation {
    fn invocation(&self, _: &PlanContext, _: &Confinement, _: &ToolEnv) -> Result<Invocation> {
        Ok(self.clone())
    }
}

/// An MCP server as the agent sees it: a command that relays to the real one, outside the fence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct McpRelay {
    pub name: String,
    pub program: PathBuf,
    pub args: Vec<String>,
}

/// How an agent's tool commands are confined, compared with its own process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Tools {
    /// There is no agent: the whole tree is tool commands.
    #[default]
    Only,
    /// It runs them through Muster's wrapper, so they can have a narrower fence.
    Wrapped,
    /// They share its fence.
    Shared,
}

/// What an agent needs in order to run confined.
#[derive(Debug, Default)]
pub(crate) struct Requirements {
    pub program: PathBuf,
    pub tools: Tools,
    /// Directories of its own state. They are made if they are missing.
    pub agent_writable: Vec<PathBuf>,
    /// Directories that its tools write too. They are made if they are missing.
    pub tool_writable: Vec<PathBuf>,
    /// Where the user's own agent keeps its login and its conversations.
    pub login_dir: Option<PathBuf>,
    /// Paths that it must see even if they lie in something hidden.
    pub readable: Vec<PathBuf>,
    /// What the user's settings keep its commands from reading. Muster's fence hides these.
    pub unreadable: Vec<Denied>,
    /// Paths that stay read-only in Muster's fence, beside the trusted files of every agent.
    pub read_only: Vec<PathBuf>,
    /// Why it cannot run in Muster's fence.
    pub objection: Option<String>,
    /// What these grants leave open.
    pub gaps: Vec<Gap>,
    /// What else they leave open if its commands cannot have a narrower fence of their own.
    pub gaps_in_one_layer: Vec<Gap>,
    /// Glob patterns of the files that it leaves behind.
    pub stale_files: Vec<String>,
    /// The model that its own settings name.
    pub default_model: Option<String>,
    pub cost_report: CostReport,
    /// It is filled in only if the launch [needs it](PlanContext::limits_access).
    pub access: super::ModelAccess,
}

/// How an agent can be held to a cap on its cost, if the config has no price for its model.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum CostReport {
    /// It cannot be: it tells no cost, or tells it too late.
    #[default]
    TooLate,
    /// It stops by itself at a cap on its own cost, and tells that cost at its end.
    KeepsOwnCap,
    /// It tells the cost of each call to the model.
    EachCall,
}

/// A resolved path that a rule in `file` denies.
#[derive(Clone, Debug)]
pub(crate) struct Denied {
    pub path: PathBuf,
    pub file: PathBuf,
}

/// An agent's own sandbox.
pub(crate) struct OwnFence {
    /// `auto` tries it before Muster's.
    pub is_preferred: bool,
    pub enforcement: Enforcement,
    pub gaps: Vec<Gap>,
    /// Directories that it keeps read-only, whatever it is told.
    pub withheld: Vec<PathBuf>,
    /// Names that it keeps read-only in each writable directory, unless they are granted themselves.
    pub guarded: &'static [&'static str],
    /// Why it will not hold for this launch.
    pub objection: Option<String>,
    /// Given a directory, the start of a command line that runs the rest in this sandbox, with
    /// only that directory writable. A sandbox without one is never `kernel`.
    pub trial: Option<Trial>,
    /// Set if a trial that has passed can stand for the next.
    pub trial_inputs: Option<super::CheckInputs>,
}

pub(crate) type Trial = Box<dyn Fn(&Path) -> Result<Vec<String>, String> + Send>;

/// The fence that a launch will have.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Confinement {
    None,
    Muster { spec: Box<fence::Spec>, fence_status: FenceStatus },
    Runtime { fence_status: FenceStatus },
}

impl Confinement {
    /// What the record may say once the agent has started.
    pub fn fence_status(&self) -> Option<&FenceStatus> {
        match self {
            Self::None => None,
            Self::Muster { fence_status, .. } | Self::Runtime { fence_status } => Some(fence_status),
        }
    }

    pub fn spec(&self) -> Option<&fence::Spec> {
        match self {
            Self::Muster { spec, .. } => Some(spec),
            _ => None,
        }
    }

    /// What is dropped if `file` lets the agent write `dir`, and the fence does not.
    pub fn ungranted(&self, dir: &Path, file: &Path) -> Option<Dropped> {
        let is_granted = self.fence_status()?.fence.writable.iter().any(|root| dir.starts_with(root));
        let cure = format!("Pass `--writable {}`.", dir.display());
        (!is_granted).then(|| Dropped::new(format!("writing in {}", dir.display()), file, cure))
    }

    /// Whether tool commands run through Muster's wrapper.
    pub fn wraps_tools(&self) -> bool {
        self.spec().is_some_and(|spec| spec.tools.is_some())
    }

    /// Whether the kernel keeps tool commands off the network.
    pub fn is_offline(&self) -> bool {
        self.fence_status().is_some_and(|fence_status| {
            fence_status.fence.network == Network::Off && !fence_status.fence.gaps.contains(&Gap::Network)
        })
    }
}

/// How to start an agent.
#[derive(Clone, Debug, Default)]
pub(crate) struct Invocation {
    pub args: Vec<String>,
    /// Variables to add.
    pub env: Env,
    /// The names of those that only the agent is to see. Tool commands get the caller's value.
    pub private_env: Vec<String>,
    /// Paths that the tool wrapper sets as variables.
    pub tool_env: Env,
    pub stand_in: Option<crate::fence::tool::StandIn>,
    /// The shell that the tool wrapper becomes. An agent whose tools are wrapped must name it.
    pub shell: Option<fence::tool::Shell>,
    /// What it does without, of the user's set-up.
    pub dropped: Vec<Dropped>,
    /// Files to write first.
    pub files: Vec<NewFile>,
    /// Directories to make first.
    pub dirs: Vec<PathBuf>,
    /// Files and trees to copy first, each from and to. A missing one is passed over.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// Links to make first, each to a target and at a path.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Whatever else the runtime's supervisor side needs. It may hold secrets.
    pub details: Value,
}

impl PlanContext<'_> {
    pub fn is_task(&self) -> bool {
        self.request.kind == Kind::Task
    }

    /// Whether it has an allow-list or hidden secrets, which must spare the agent's model.
    pub fn limits_access(&self) -> bool {
        self.request.restrictions.limit_access()
    }

    /// Whether the level says when the agent asks, in place of the user's mode and allow rules.
    pub fn has_policy(&self) -> bool {
        self.request.permissions != Permissions::Normal
    }

    /// Whether the user's hooks and MCP servers are left out as well.
    pub fn is_sealed(&self) -> bool {
        self.has_policy() && !self.request.is_unsealed
    }

    /// Whether they are kept, although the level has a policy.
    pub fn keeps_hooks(&self) -> bool {
        self.has_policy() && self.request.is_unsealed
    }

    /// Where Muster can put settings that the agent can read but not change.
    pub fn setup_dir(&self) -> PathBuf {
        self.scratch
            .map_or_else(|| self.home.state(self.request.id).path().to_owned(), |scratch| scratch.dir.clone())
            .join("setup")
    }

    /// Where the agent can keep state for as long as the launch's record.
    pub fn state_dir(&self) -> PathBuf {
        self.home.state(self.request.id).agent()
    }

    /// The working directory and those above it, up to the top of its repository.
    pub fn project_dirs(&self) -> Vec<PathBuf> {
        let top = self.repository.map_or(self.cwd, |repository| &repository.top);
        self.cwd.ancestors().take_while(|dir| dir.starts_with(top)).map(Path::to_owned).collect()
    }

    /// The directory that agents ask whether to trust.
    pub fn project(&self) -> PathBuf {
        self.repository.map_or(self.cwd, Repository::main_checkout).to_owned()
    }
}
