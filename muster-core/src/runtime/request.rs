//! A request with every default filled in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::budget::Price;
use crate::model::choice::{Fence, Kind, Network, Permissions, Sandbox};
use crate::model::command::SlashCommand;
use crate::model::entry::Model;
use crate::model::id::LaunchId;
use crate::model::limits::LimitOptions;
use crate::model::record::Worktree;

/// All that was decided about a launch from its request, its caller and the config. It is known to make sense for its
/// runtime, and nothing later reads the request again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ResolvedRequest {
    pub id: LaunchId,
    /// The runtime's name, as it is registered.
    pub runtime: String,
    pub kind: Kind,
    pub prompt: Option<String>,
    /// In place of a prompt.
    pub command: Option<SlashCommand>,
    pub name: Option<String>,
    pub title: Title,
    /// The directory that was asked for, with its links resolved.
    pub cwd: PathBuf,
    pub worktree: Option<Worktree>,
    /// The first of its ports. Until the launch starts, it is only the first one to try.
    pub port: Option<u16>,
    /// A host's name or `auto`, for a session that has a terminal.
    pub host: Option<String>,
    pub permissions: Permissions,
    pub sandbox: Sandbox,
    pub fence: Fence,
    /// Whether confined tool commands are to have the network.
    pub network: Network,
    pub writable: Vec<PathBuf>,
    /// The agent keeps its hooks and MCP servers.
    pub is_unsealed: bool,
    /// Muster answers the agent's question about trusting the directory.
    pub trust: bool,
    /// Those of the runtime's own options that are on.
    pub switches: Vec<String>,
    pub model: Option<Model>,
    /// The arguments after `--`, as flag and value.
    pub args: Vec<(String, String)>,
    pub executable: Option<PathBuf>,
    pub identity: Option<String>,
    pub resume: Option<String>,
    pub fork_session: bool,
    pub mcp: Vec<McpChoice>,
    pub plugins: Vec<String>,
    pub allow_launch: bool,
    pub limits: Limits,
    /// Its hosts, secrets and resources. Each path to reveal is absolute.
    pub restrictions: LimitOptions,
}

/// An MCP server of the config's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct McpChoice {
    pub name: String,
    /// The launch is refused if it does not answer.
    pub is_required: bool,
}

/// The title of a session's terminal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Title {
    Fixed(String),
    /// The session's name and runtime.
    Name,
    /// The same, until the agent sets one.
    FromAgent,
}

/// How long things may take, and how much is kept.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub start_time: Duration,
    pub ttl: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// How long a turn waits for its background commands.
    pub background_wait: Option<Duration>,
    /// It ends after its first turn.
    pub once: bool,
    /// In bytes.
    pub max_output: u64,
    pub keep_scratch: Option<Duration>,
    pub keep_history: Option<Duration>,
    pub rate_limit_hold: Option<Duration>,
    pub budget: Budget,
}

/// What a launch's use is measured against.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Budget {
    /// How many dollars this run of the agent may cost.
    pub cost_left: Option<f64>,
    /// `[budget] per_day`, unless it has no model.
    pub per_day: Option<f64>,
    /// Some cap is on its cost.
    pub needs_cost: bool,
    /// Some cap also counts what other launches use.
    pub is_shared: bool,
    /// It is found when the launch is planned.
    pub price: Option<Price>,
}

impl ResolvedRequest {
    pub fn has_first_message(&self) -> bool {
        self.prompt.is_some() || self.command.is_some()
    }

    pub fn has_switch(&self, name: &str) -> bool {
        self.switches.iter().any(|switch| switch == name)
    }

    /// The value that `flag` was given last.
    pub fn arg(&self, flag: &str) -> Option<&str> {
        self.args.iter().rev().find(|(known, _)| known == flag).map(|(_, value)| value.as_str())
    }

    pub fn model_name(&self) -> Option<&str> {
        self.model.as_ref().map(Model::name)
    }

    /// Where the agent works: in a worktree, the place that corresponds to the one asked for.
    pub fn working_dir(&self) -> PathBuf {
        let Some(worktree) = &self.worktree else { return self.cwd.clone() };
        let below = self.cwd.strip_prefix(&worktree.repository).into_iter().flat_map(Path::components);
        let dir: PathBuf = worktree.path.components().chain(below).collect();
        // The directory may not be tracked, and an earlier agent may have put a link there.
        let is_lost = worktree.path.exists() && dir.canonicalize().ok().as_ref() != Some(&dir);
        if is_lost { worktree.path.clone() } else { dir }
    }
}
