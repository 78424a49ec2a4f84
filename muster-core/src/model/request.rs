//! What a caller asks for.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::choice::{Fence, GitMode, Kind, Level, Network, Permissions, Sandbox};
use super::duration::TimeLimit;
use super::is_default;
use super::limits::LimitOptions;

/// A launch to make. What is left unset comes from the config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    /// A built-in runtime, such as `shell`, or a runtime from the config.
    pub runtime: String,
    /// The first message, at most 512 KiB. A task needs one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompt: Option<String>,
    /// One of the agent's slash commands, such as `/review main`, in place of `prompt`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    /// A session (the default) or a task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Kind,
    /// The directory to work in. The default is the caller's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cwd: Option<PathBuf>,
    /// A directory by its name in the config's `[projects]`, in place of `cwd`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub project: Option<String>,
    /// The machine to launch on, by its name in the config's `[machines]`. In a git checkout, and with neither `cwd` nor
    /// `project`, it implies `worktree`. Without a worktree, those two name a directory on that machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Option<String>,
    /// A name to address the launch by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The title of the session's terminal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: Option<String>,
    /// Where a session runs, or `auto`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// Shows the session in a terminal window once it is reachable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub open: bool,
    /// With `open`: the terminal app, in place of the config's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminal: Option<String>,
    /// How far the agent is trusted. Excludes `permissions` and `sandbox`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub level: Option<Level>,
    /// When the agent asks before it uses a tool.
    #[serde(default, skip_serializing_if = "is_default")]
    pub permissions: Option<Permissions>,
    /// What the kernel lets the agent write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<Sandbox>,
    /// Whose sandbox confines the agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fence: Option<Fence>,
    /// Whether tool commands may use the network.
    #[serde(default, skip_serializing_if = "is_default")]
    pub network: Option<Network>,
    /// More directories that tool commands may write. They are made if they are missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writable: Vec<PathBuf>,
    /// Keeps the agent's hooks and MCP servers, inside Muster's fence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsealed: bool,
    /// The model. OpenCode takes `provider/model`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<String>,
    /// The account to run under, by its name in `muster identities`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity: Option<String>,
    /// The config's MCP servers to give the agent, in place of `default_mcp`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp: Option<Vec<String>>,
    /// The config's OpenCode plugins to load, in place of `default_plugins`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plugin: Option<Vec<String>>,
    /// Gives the agent tools to launch helpers, which get no more than it has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_launch: bool,
    /// Works in the git worktree of this name, which is made if it is new. An empty name makes one up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<String>,
    /// Whether the worktree shares the checkout's repository or has its own. Implies `worktree`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub git: Option<GitMode>,
    /// The commit, branch or launch that a new worktree starts from, in place of `HEAD`. Implies `worktree`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<String>,
    /// A new worktree's branch, in place of `muster/NAME`. Implies `worktree`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
    /// Waits for a slot, rather than being refused at `max_concurrent`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub queue: bool,
    /// A shell command that says whether the work is good. It runs in the launch's fence. An empty one turns the project's off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// How many checks may run, from 1 to 100. After one that fails, its output goes back to the agent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: Option<u32>,
    /// How long a check may take. The default is 20m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_timeout: Option<TimeLimit>,
    /// How often to go on after a rate limit, an overloaded model or a crash, up to 100.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: Option<u32>,
    /// Ends the launch once it has cost this many US dollars.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_cost: Option<f64>,
    /// Ends the launch once it has used this many tokens, cached ones included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// Waits in the queue until this launch is over, and is skipped unless that went well.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<String>,
    /// A label by which several launches can be selected: letters, digits, `-` and `_`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// What it may reach and use.
    #[serde(flatten)]
    pub limits: LimitOptions,
    /// Makes a retry safe: the same key gives the same launch. 1 to 200 characters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_key: Option<String>,
    /// Stops a session that has been idle for this long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_timeout: Option<TimeLimit>,
    /// Stops the launch this long after its start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<TimeLimit>,
    /// Stops a session after its first turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub once: bool,
    /// The agent's id of a conversation to go on with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resume: Option<String>,
    /// With `resume`: goes on in a copy, under a new id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fork_session: bool,
    /// The agent's program, by absolute path, in place of the one on `PATH`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub executable: Option<PathBuf>,
    /// `auto-approve-path`, `accept-bypass-warning`, `accept-cross-session` or `metadata=JSON`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: Vec<String>,
    /// Arguments for the agent, from its allow-list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    /// A shell command to run, unconfined, when the launch ends. It is never read from JSON.
    #[serde(skip)]
    pub on_exit: Option<String>,
}

impl Request {
    /// A session of `runtime`, with everything else left to the config.
    pub fn new(runtime: impl Into<String>) -> Self {
        Self { runtime: runtime.into(), ..Self::default() }
    }

    /// As the registry keeps it: with only the fields of version 1, and without the first message.
    pub(crate) fn as_stored(&self) -> Self {
        Self {
            prompt: None,
            command: None,
            writable: Vec::new(),
            unsealed: false,
            on: None,
            git: None,
            base: None,
            branch: None,
            check: None,
            attempts: None,
            check_timeout: None,
            retries: None,
            max_cost: None,
            max_tokens: None,
            after: None,
            group: None,
            limits: LimitOptions::default(),
            ..self.clone()
        }
    }

    pub(crate) fn names_a_host(&self) -> bool {
        self.limits.allow_hosts.as_ref().is_some_and(|hosts| !hosts.is_empty())
    }

    /// The prompt or the command.
    pub(crate) fn first_message(&self) -> Option<&str> {
        self.prompt.as_deref().or(self.command.as_deref())
    }
}
