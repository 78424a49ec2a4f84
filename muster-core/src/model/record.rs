//! A launch as callers see it. Its JSON is a public format.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::choice::{
    EndReason, Enforcement, Fence, Gap, GitMode, JobVerdict, Kind, Level, Network, Outcome, Permissions, Sandbox, State,
};
use super::is_default;
use super::limits::LimitReport;
use crate::host::Capabilities;

/// The name of this machine.
pub(crate) const LOCAL: &str = "local";

/// Everything that is known about one launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The agent's own id for a session that became reachable; otherwise `launch_id`.
    pub id: String,
    /// Names the launch for good. For a launch on another machine, it and `id` end in `@` and that machine's name.
    pub launch_id: String,
    /// The machine that it is on, by its name in the config, or `local`.
    pub machine: String,
    /// Its Slurm job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slurm: Option<SlurmJob>,
    /// A session or a task.
    pub kind: Kind,
    /// The runtime. A Claude session that became reachable says `claude-code`.
    pub runtime: String,
    /// Where the launch is in its life.
    pub state: State,
    /// How its job came out. It is `None` while that runs.
    pub verdict: Option<JobVerdict>,
    /// The check of its latest turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<CheckResult>,
    /// How often it has gone on after a rate limit, an overloaded model or a crash.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Its cap in US dollars.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_cost: Option<f64>,
    /// Its cap in tokens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// Its group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// The launch that it comes after.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<String>,
    /// What a `waiting` launch waits for, or what holds a `queued` launch back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_for: Option<WaitingFor>,
    /// The short address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The full address of a session.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canonical_id: Option<String>,
    /// The agent's id of the conversation, unless it calls that a thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_id: Option<String>,
    /// The agent's id of the conversation, if it calls that a thread.
    #[serde(default, skip_serializing_if = "is_default")]
    pub thread_id: Option<String>,
    /// Where the agent's own server listens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_url: Option<String>,
    /// The title that was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub title: Option<String>,
    /// The directory that the agent works in.
    pub cwd: PathBuf,
    /// The agent's process for a session, the supervisor's for a task.
    pub pid: Option<i32>,
    /// The supervisor's process.
    pub supervisor_pid: Option<i32>,
    /// The level that `permissions` and `sandbox` amount to, if any.
    pub level: Option<Level>,
    /// When the agent asks before it uses a tool.
    pub permissions: Permissions,
    /// What the agent may write.
    pub sandbox: Sandbox,
    /// What holds it to that. `none` until it has been measured.
    pub enforcement: Enforcement,
    /// The fence that was reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fence: Option<FenceReport>,
    /// What it may reach and use, and how it met that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Option<LimitReport>,
    /// The launch's scratch directory, while it exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scratch: Option<PathBuf>,
    /// The MCP servers that the agent was given.
    pub mcp: Vec<String>,
    /// Why default MCP servers were left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp_warnings: Vec<String>,
    /// What works when the agent is started by hand, and was left out of this launch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: Vec<Dropped>,
    /// The account that it runs under.
    #[serde(default, skip_serializing_if = "is_default")]
    pub identity: Option<String>,
    /// Its git worktree.
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<Worktree>,
    /// What the worktree held beyond its start, when the latest turn or the launch ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Option<Changes>,
    /// The first of ten ports that no other live launch has. A launch in a worktree gets them when it starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// What a person should know about its worktree, though it stops nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The launch that this one follows up on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<String>,
    /// The launch whose agent asked for this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<String>,
    /// The remote caller that asked for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requester: Option<Requester>,
    /// The model that was asked for.
    pub model: Option<String>,
    /// Who asked for it: `request` or `config`.
    pub model_source: Option<String>,
    /// The agent's program.
    pub executable: Executable,
    /// The host of a session.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// What that host can do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: Option<Capabilities>,
    /// A shell command that attaches a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attach_hint: Option<String>,
    /// A window was opened onto it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminal_opened: bool,
    /// The app of that window.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminal: Option<String>,
    /// The idle timeout, in seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_timeout: Option<u64>,
    /// The time to live, in seconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<u64>,
    /// The options that were asked for, apart from metadata.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launch_options: Vec<String>,
    /// The caller's own notes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
    /// How many turns have ended.
    pub turns: u64,
    /// How the latest of them ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_turn: Option<TurnEnd>,
    /// What the agent has used so far.
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    /// When it was recorded.
    pub created_at: Timestamp,
    /// When its agent first had its prompt, or could be reached.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// When it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// Why it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end_reason: Option<EndReason>,
    /// The agent's exit code.
    pub exit_code: Option<i32>,
    /// The signal that ended the agent, such as `SIGTERM`.
    pub signal: Option<String>,
    /// What went wrong.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The run of the command that was to follow the end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_exit: Option<HookRun>,
    /// The last answer, for a caller that waited for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer: Option<String>,
}

/// What a session waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WaitingFor {
    /// `permission`, `question`, `dialog` or `rate-limit`. For a queued launch it may also be `after`, `retry`, `budget` or `slurm`.
    pub kind: String,
    /// Names a permission request for `approve` and `deny`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request: Option<String>,
    /// The tool that asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// What it asks, in the agent's words.
    pub detail: String,
    /// When the agent will try again after a rate limit, if it says so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Timestamp>,
}

/// The fence that a launch reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FenceReport {
    /// Whose fence it is.
    pub by: Fence,
    /// What tool commands may write, apart from harmless devices.
    pub writable: Vec<PathBuf>,
    /// What the agent's own process may write beside that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_writable: Vec<PathBuf>,
    /// Whether tool commands were to have the network.
    pub network: Network,
    /// What it leaves open.
    pub gaps: Vec<Gap>,
}

/// A part of the user's set-up that a launch does without.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dropped {
    /// What it is, such as `hooks`. It names keys and never quotes a value, which may be a secret.
    pub what: String,
    /// The file that has it.
    pub file: PathBuf,
    /// How to get it back.
    pub cure: String,
}

impl Dropped {
    pub(crate) fn new(what: impl Into<String>, file: impl Into<PathBuf>, cure: impl Into<String>) -> Self {
        // A record is JSON, which cannot hold a name that is not UTF-8.
        let file = file.into().to_string_lossy().into_owned().into();
        Self { what: what.into(), file, cure: cure.into() }
    }
}

/// The agent's program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Executable {
    /// Its path.
    pub path: PathBuf,
    /// Its version, once it has told it.
    pub version: Option<String>,
}

/// How a turn ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TurnEnd {
    /// Completed, failed or interrupted.
    pub outcome: Outcome,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The tools that were denied permission.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied_tools: Vec<String>,
    /// The model's provider refused it for going too fast.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rate_limited: bool,
    /// The answer was longer than 512 KiB, and only its end was kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answer_truncated: bool,
    /// The agent took several messages into this turn, and all their senders get this answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merged: bool,
    /// What the turn began in the background and did not see to its end, such as a server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unfinished: Vec<String>,
}

/// What an agent has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent to the model, apart from those read from its cache.
    pub input_tokens: u64,
    /// Tokens read from the model's cache.
    pub cached_input_tokens: u64,
    /// Tokens that the model wrote.
    pub output_tokens: u64,
    /// The cost in US dollars, as the agent reports it or else by the config's `[prices]`.
    #[serde(skip_serializing_if = "is_default")]
    pub cost_usd: Option<f64>,
}

impl Usage {
    /// Every token, cached or not.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.cached_input_tokens).saturating_add(self.output_tokens)
    }

    pub(crate) fn plus(mut self, more: Option<Self>) -> Self {
        self += more.unwrap_or_default();
        self
    }

    /// What this total has beyond an earlier one.
    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(earlier.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_sub(earlier.cached_input_tokens),
            output_tokens: self.output_tokens.saturating_sub(earlier.output_tokens),
            cost_usd: self.cost_usd.map(|cost| (cost - earlier.cost_usd.unwrap_or(0.0)).max(0.0)),
        }
    }

    pub(crate) fn is_nothing(self) -> bool {
        Self { cost_usd: self.cost_usd.filter(|cost| *cost > 0.0), ..self } == Self::default()
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} tokens in, {} cached, {} out", self.input_tokens, self.cached_input_tokens, self.output_tokens)?;
        self.cost_usd.map_or(Ok(()), |cost| write!(f, ", ${cost:.4}"))
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.input_tokens = self.input_tokens.saturating_add(more.input_tokens);
        self.cached_input_tokens = self.cached_input_tokens.saturating_add(more.cached_input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(more.output_tokens);
        if let Some(cost) = more.cost_usd {
            *self.cost_usd.get_or_insert(0.0) += cost;
        }
    }
}

/// A git worktree that Muster made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Worktree {
    /// The name by which a later launch can use it again.
    pub name: String,
    /// Where it is.
    pub path: PathBuf,
    /// Its branch.
    pub branch: String,
    /// The checkout that it was made from.
    pub repository: PathBuf,
    /// The commit that it started at, once it exists.
    pub base: Option<String>,
    /// Whether it shares the checkout's repository.
    #[serde(default)]
    pub git: GitMode,
}

/// How a launch's check went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckResult {
    /// Whether the latest run exited 0.
    pub passed: bool,
    /// How many have run.
    pub attempts: u32,
    /// The latest one's exit status, as a shell gives it. It is `None` if the time ran out.
    pub exit_code: Option<i32>,
}

impl std::fmt::Display for CheckResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.exit_code {
            _ if self.passed => f.write_str("passed")?,
            Some(code) => write!(f, "failed with exit code {code}")?,
            None => f.write_str("ran out of time")?,
        }
        if self.attempts > 1 { write!(f, " at attempt {}", self.attempts) } else { Ok(()) }
    }
}

/// The size of a diff.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Changes {
    /// The files that were added, changed or deleted.
    pub files: u64,
    /// The lines that were added.
    pub insertions: u64,
    /// The lines that were deleted.
    pub deletions: u64,
}

impl std::fmt::Display for Changes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.files {
            0 => f.write_str("none"),
            1 => write!(f, "1 file +{} -{}", self.insertions, self.deletions),
            files => write!(f, "{files} files +{} -{}", self.insertions, self.deletions),
        }
    }
}

/// The Slurm job that a launch is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlurmJob {
    /// Its id, as `squeue` shows it.
    pub job_id: u64,
    /// Its node, once it runs.
    pub node: Option<String>,
}

/// A caller on another machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Requester {
    /// Who vouches for the caller.
    pub authority: String,
    /// The caller's name with that authority.
    pub subject: String,
}

/// One run of a user's command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookRun {
    /// When it was started. It is never started twice.
    pub claimed_at: Timestamp,
    /// How it ended, such as `exit status: 0`.
    pub result: Option<String>,
}

impl WaitingFor {
    pub(crate) fn permission(request: impl Into<String>, tool: Option<&str>, detail: &str) -> Self {
        Self { request: Some(request.into()), tool: tool.map(str::to_owned), ..Self::other("permission", detail) }
    }

    pub(crate) fn other(kind: &str, detail: &str) -> Self {
        let detail = super::text::head(detail, 2000).to_owned();
        Self { kind: kind.to_owned(), request: None, tool: None, detail, until: None }
    }

    pub(crate) fn rate_limit(detail: &str, until: Option<Timestamp>) -> Self {
        Self { until, ..Self::other("rate-limit", detail) }
    }

    /// Whether it waits for time to pass, and not for a person.
    pub(crate) fn is_rate_limit(&self) -> bool {
        self.kind == "rate-limit"
    }
}
