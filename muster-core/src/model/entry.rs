//! A launch as the registry stores it.
//!
//! Every later release must read what this one writes. Add fields with a default; never rename
//! or retype one without a migration. And the first release's processes, still running after an upgrade,
//! read what a later one writes: they keep a top-level field that they do not know, but cannot read a
//! new word in an old field. So whatever is new goes into a new field of [`Entry`]. Later releases read
//! and keep both, as `store::json` describes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::address::Address;
use super::caller::Caller;
use super::choice::{EndReason, Enforcement, Gap, GitMode, Kind, Level, Network, Permissions, Sandbox, State};
use super::id::{LaunchId, Process};
use super::is_default;
use super::job::Job;
use super::limits::{LimitOptions, LimitUse, Reach};
use super::record::{
    Changes, Dropped, Executable, FenceReport, HookRun, LOCAL, Record, SlurmJob, TurnEnd, Usage, WaitingFor, Worktree,
};
use super::request::Request;
use crate::host::{Capabilities, Context, Terminal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub id: LaunchId,
    pub created_at: Timestamp,
    /// The boot in which its processes were started. After another, none of them lives.
    pub boot: String,
    /// The pid namespace in which they were started, where that is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid_namespace: Option<u32>,
    /// The private directory that holds its sockets.
    pub run_dir: PathBuf,
    /// The request as it was resolved, with only the fields of version 1 and without its prompt.
    /// [`Entry::whole_request`] has the rest.
    pub request: Request,
    pub cwd: PathBuf,
    pub permissions: Permissions,
    pub sandbox: Sandbox,
    pub executable: Executable,
    pub phase: Phase,
    /// Set once a write outside the grants was seen to fail, and not before. It has only the gaps
    /// of version 1; [`Entry::fence`] has the rest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub measured: Option<FenceStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scratch: Option<PathBuf>,
    /// When a scratch directory that is kept past the end may go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scratch_until: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub model: Option<Model>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub conversation: Option<Conversation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub turns: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_turn: Option<TurnEnd>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_exit: Option<HookRun>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub caller: Caller,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mcp_warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<Worktree>,
    /// The viewer that was opened onto it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub opened: Option<String>,
    /// The conversation holds a message, so there is something to resume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_history: bool,
    /// The launch that went on with its conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resumed_by: Option<LaunchId>,
    /// The gaps that version 1 has no word for. They are text, so that a later word can be passed over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_gaps: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropped: Vec<Dropped>,
    /// The request's `writable`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub writable: Vec<PathBuf>,
    /// The request's `unsealed`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsealed: bool,
    /// The worktree's `git`, which the first release would drop from there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_private_git: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Option<Changes>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// What was said about its worktree at the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// What went wrong when its worktree and its checkout were last brought up to date with each other.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sync_warnings: Vec<String>,
    /// What the agent's own settings keep its commands from reading.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unreadable: Vec<PathBuf>,
    /// The launch that this one follows up on, with a new prompt. The two are one job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<LaunchId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub job: Job,
    /// The limits that apply, with the config's and those of its caller.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: LimitOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limit_use: LimitUse,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reach: Reach,
    #[serde(default, skip_serializing_if = "is_default")]
    pub slurm: Option<SlurmJob>,
    /// Set in a cluster's journal, where an entry is a copy of the one on a node: how many bytes of its job's report
    /// have been read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub report_read: Option<u64>,
    /// The places, as JSON pointers, that a newer Muster wrote and this one cannot read. They are left out, or hold a
    /// stand-in.
    #[serde(skip)]
    pub unread: Vec<String>,
}

/// Where a launch is in its life, with what is known only there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// It waits for a slot. Only `waiter` knows its prompt and environment.
    Queued {
        waiter: Process,
        held: Option<WaitingFor>,
    },
    /// It holds a slot, and no process but its launcher exists.
    Reserved {
        launcher: Process,
    },
    /// A supervisor has claimed it, so an agent may exist.
    Starting {
        tree: Tree,
    },
    Running {
        tree: Tree,
        activity: Activity,
    },
    /// The supervisor died during the start.
    Unknown {
        tree: Tree,
    },
    Ended {
        tree: Option<Tree>,
        ending: Ending,
    },
}

/// The processes from which all the others of a launch descend.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub supervisor: Process,
    pub root: Option<Process>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activity {
    /// A task, or processes that no supervisor observes.
    #[default]
    Running,
    Idle,
    Busy,
    Waiting(WaitingFor),
    Unreachable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub reason: EndReason,
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit: Option<Exit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

/// How a process ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Exit {
    Code(i32),
    Signal(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FenceStatus {
    pub enforcement: Enforcement,
    pub fence: FenceReport,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Model {
    Request(String),
    Config(String),
}

/// The terminal that a session was given, and all that its host needs to find it again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub host: String,
    pub capabilities: Capabilities,
    pub headless: bool,
    pub closes_itself: bool,
    pub context: Context,
    pub terminal: Terminal,
}

/// The agent's own names for what it is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Conversation {
    /// What addresses call the runtime, which may differ from its name in a request.
    pub runtime: String,
    pub id: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_thread: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_url: Option<String>,
}

impl Activity {
    pub fn rate_limit(&self) -> Option<&WaitingFor> {
        match self {
            Self::Waiting(what) if what.is_rate_limit() => Some(what),
            _ => None,
        }
    }
}

impl Ending {
    pub fn now(reason: EndReason) -> Self {
        Self { reason, at: Timestamp::now(), exit: None, error: None }
    }

    pub fn because(reason: EndReason, error: impl ToString) -> Self {
        Self { error: Some(error.to_string()), ..Self::now(reason) }
    }
}

impl Exit {
    /// The exit status, as a shell gives it.
    pub fn status(&self) -> i32 {
        match self {
            Self::Code(code) => *code,
            Self::Signal(name) => 128 + name.parse::<nix::sys::signal::Signal>().map_or(0, |signal| signal as i32),
        }
    }

    pub fn is_success(&self) -> bool {
        *self == Self::Code(0)
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by {signal}"),
        }
    }
}

impl Model {
    pub fn name(&self) -> &str {
        let (Self::Request(name) | Self::Config(name)) = self;
        name
    }
}

impl Entry {
    /// Enough to make the launch again, apart from its first message.
    pub fn whole_request(&self) -> Request {
        let worktree = self.whole_worktree();
        Request {
            writable: self.writable.clone(),
            unsealed: self.unsealed,
            git: worktree.as_ref().map(|worktree| worktree.git),
            branch: worktree.map(|worktree| worktree.branch),
            // Never unset, or `.muster.toml` would supply a check, and the agent may have written that file since.
            check: Some(self.job.check.as_ref().map(|check| check.command.clone()).unwrap_or_default()),
            attempts: self.job.check.as_ref().map(|check| check.attempts),
            check_timeout: self.job.check.as_ref().map(|check| check.timeout),
            retries: self.job.retries.map(|retries| retries.most),
            max_cost: self.job.caps.cost,
            max_tokens: self.job.caps.tokens,
            group: self.job.group.clone(),
            limits: self.limits.clone(),
            network: self.network(),
            ..self.request.clone()
        }
    }

    /// The network setting that it had, or else asked for.
    fn network(&self) -> Option<Network> {
        let measured = self.measured.as_ref().map(|measured| measured.fence.network);
        // Left unset, the hosts on its list would turn the network on.
        let stays_off = self.limits.allow_hosts.is_some() && self.sandbox == Sandbox::ReadOnly;
        measured.or(self.request.network).or(stays_off.then_some(Network::Off))
    }

    fn whole_worktree(&self) -> Option<Worktree> {
        let git = if self.has_private_git { GitMode::Private } else { GitMode::Shared };
        Some(Worktree { git, ..self.worktree.clone()? })
    }

    pub fn set_worktree(&mut self, worktree: Option<Worktree>) {
        self.has_private_git = worktree.as_ref().is_some_and(|worktree| worktree.git == GitMode::Private);
        self.worktree = worktree;
    }

    /// Whether its agent may be changing files at this moment.
    pub fn is_at_work(&self) -> bool {
        !self.state().has_ended() && self.state() != State::Idle
    }

    pub fn set_fence_status(&mut self, measured: Option<&FenceStatus>) {
        self.measured = measured.cloned();
        self.more_gaps.clear();
        if let Some(measured) = &mut self.measured {
            let newer = measured.fence.gaps.extract_if(.., |gap| !gap.is_in_version_1());
            self.more_gaps.extend(newer.map(|gap| gap.to_string()));
        }
    }

    /// The fence that was measured, with all of its gaps that this release knows.
    pub fn fence(&self) -> Option<FenceReport> {
        let mut fence = self.measured.as_ref()?.fence.clone();
        fence.gaps.extend(self.more_gaps.iter().filter_map(|word| word.parse::<Gap>().ok()));
        Some(fence)
    }

    pub fn state(&self) -> State {
        match &self.phase {
            Phase::Queued { .. } => State::Queued,
            Phase::Reserved { .. } | Phase::Starting { .. } => State::Starting,
            Phase::Running { activity, .. } => match activity {
                Activity::Running => State::Running,
                Activity::Idle => State::Idle,
                Activity::Busy => State::Busy,
                Activity::Waiting(_) => State::Waiting,
                Activity::Unreachable(_) => State::Unreachable,
            },
            Phase::Unknown { .. } => State::Unknown,
            Phase::Ended { ending, .. } => match ending.reason {
                EndReason::Exit | EndReason::Lost | EndReason::NodeFailure => State::Exited,
                EndReason::Startup => State::Failed,
                _ => State::Stopped,
            },
        }
    }

    /// Whether it counts toward `max_concurrent`.
    pub fn holds_slot(&self) -> bool {
        matches!(self.phase, Phase::Reserved { .. } | Phase::Starting { .. } | Phase::Running { .. })
    }

    pub fn tree(&self) -> Option<Tree> {
        match self.phase {
            Phase::Queued { .. } | Phase::Reserved { .. } => None,
            Phase::Starting { tree } | Phase::Running { tree, .. } | Phase::Unknown { tree } => Some(tree),
            Phase::Ended { tree, .. } => tree,
        }
    }

    /// The process that will move the entry on, if it lives.
    pub fn owner(&self) -> Option<Process> {
        match self.phase {
            Phase::Queued { waiter: owner, .. } | Phase::Reserved { launcher: owner } => Some(owner),
            Phase::Starting { tree } | Phase::Running { tree, .. } => Some(tree.supervisor),
            Phase::Unknown { .. } | Phase::Ended { .. } => None,
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.phase {
            Phase::Ended { ending, .. } => Some(ending),
            _ => None,
        }
    }

    pub fn waiting_for(&self) -> Option<&WaitingFor> {
        match &self.phase {
            Phase::Running { activity: Activity::Waiting(what), .. } => Some(what),
            Phase::Queued { held, .. } => held.as_ref(),
            _ => None,
        }
    }

    /// Whether no supervisor has claimed it yet, so that ending the entry ends the launch.
    pub fn is_unclaimed(&self) -> bool {
        matches!(self.phase, Phase::Queued { .. } | Phase::Reserved { .. })
    }

    /// Launches with the same account share a rate limit.
    pub fn account(&self) -> String {
        match &self.request.identity {
            Some(identity) => format!("{} ({identity})", self.request.runtime),
            None => self.request.runtime.clone(),
        }
    }

    /// Ends the entry, unless it has ended already.
    pub fn end(&mut self, ending: Ending) {
        if self.ending().is_none() {
            self.set_ended(self.tree(), ending);
        }
    }

    /// Ends the entry, whatever another process has made of it.
    pub fn set_ended(&mut self, tree: Option<Tree>, mut ending: Ending) {
        // `failed` promises that no prompt was taken, and an earlier run has taken one.
        if ending.reason == EndReason::Startup && self.job.started_at.is_some() && self.has_history {
            ending.reason = EndReason::Error;
        }
        // The first release cannot read these reasons, so they are stored beside a plain `stop`.
        self.job.end_reason = Some(ending.reason)
            .filter(|reason| matches!(reason, EndReason::Budget | EndReason::Skipped | EndReason::Memory));
        if self.job.end_reason.is_some() {
            ending.reason = EndReason::Stop;
        }
        self.phase = Phase::Ended { tree, ending };
    }

    /// The conversation of a session; a task is addressed by its launch.
    fn session(&self) -> Option<&Conversation> {
        self.conversation.as_ref().filter(|_| self.request.kind == Kind::Session)
    }

    pub fn public_id(&self) -> String {
        self.session().map_or_else(|| self.id.to_string(), |session| session.id.clone())
    }

    /// A session that became reachable has an address, and so has anything that was given a name.
    pub fn address(&self) -> Option<Address> {
        let given = self.request.name.as_deref();
        match self.session() {
            Some(session) => Some(Address::new(&session.runtime, given.or(session.name.as_deref()), &session.id)),
            None => given.map(|name| Address::new(&self.request.runtime, Some(name), &self.id.to_string())),
        }
    }

    /// What to call it in a message.
    pub fn label(&self) -> String {
        self.address().map_or_else(|| self.id.to_string(), |address| address.display)
    }

    pub fn error(&self) -> Option<String> {
        match &self.phase {
            Phase::Ended { ending, .. } => ending.error.clone(),
            Phase::Running { activity: Activity::Unreachable(why), .. } => Some(why.clone()),
            Phase::Unknown { .. } => Some(format!(
                "the supervisor died during the start, so an agent may still run. `muster stop {}` ends it.",
                self.id
            )),
            _ => None,
        }
    }

    /// Says that the record is not exact, if it is not.
    pub fn unread_notice(&self) -> Option<String> {
        Some(format!("a newer Muster wrote this record, and this one cannot read `{}` in it", self.unread.first()?))
    }

    fn attach_hint(&self) -> Option<String> {
        let placement = self.placement.as_ref().filter(|_| self.ending().is_none())?;
        match &placement.terminal.attach {
            Some(argv) => shlex::try_join(argv.iter().map(String::as_str)).ok(),
            None => Some(format!("muster attach {}", self.id)),
        }
    }

    pub fn record(&self) -> Record {
        let address = self.address();
        let tree = self.tree();
        let exit = self.ending().and_then(|ending| ending.exit.as_ref());
        let conversation_id =
            |thread| self.conversation.as_ref().filter(|c| c.is_thread == thread).map(|c| c.id.clone());
        let seconds = |limit: Option<super::duration::TimeLimit>| Some(limit?.duration()?.as_secs());
        Record {
            id: self.public_id(),
            launch_id: self.id.to_string(),
            machine: LOCAL.to_owned(),
            slurm: self.slurm.clone(),
            kind: self.request.kind,
            runtime: self.session().map_or(&self.request.runtime, |session| &session.runtime).clone(),
            state: self.state(),
            waiting_for: self.waiting_for().cloned(),
            canonical_id: self.session().and(address.as_ref()).map(|address| address.canonical.clone()),
            name: address.map(|address| address.display),
            session_id: conversation_id(false),
            thread_id: conversation_id(true),
            server_url: self.session().and_then(|session| session.server_url.clone()),
            title: self.request.title.clone(),
            cwd: self.cwd.clone(),
            pid: tree.and_then(|tree| match self.request.kind {
                Kind::Session => tree.root.map(|root| root.pid),
                Kind::Task => Some(tree.supervisor.pid),
            }),
            supervisor_pid: tree.map(|tree| tree.supervisor.pid),
            level: Level::of(self.permissions, self.sandbox),
            permissions: self.permissions,
            sandbox: self.sandbox,
            enforcement: self.measured.as_ref().map_or(Enforcement::None, |measured| measured.enforcement),
            fence: self.fence(),
            limits: self.limits.report(&self.limit_use),
            scratch: self.scratch.clone(),
            mcp: self.mcp.clone(),
            mcp_warnings: self.mcp_warnings.clone(),
            dropped: self.dropped.clone(),
            identity: self.request.identity.clone(),
            worktree: self.whole_worktree(),
            changes: self.changes,
            follows: self.follows.map(|id| id.to_string()),
            port: self.port,
            warnings: [&self.warnings[..], &self.sync_warnings].concat(),
            parent: self.caller.parent().map(|parent| parent.to_string()),
            requester: self.caller.requester().cloned(),
            terminal_opened: self.opened.is_some(),
            terminal: self.opened.clone(),
            model: self.model.as_ref().map(|model| model.name().to_owned()),
            model_source: self.model.as_ref().map(|model| match model {
                Model::Request(_) => "request".to_owned(),
                Model::Config(_) => "config".to_owned(),
            }),
            executable: self.executable.clone(),
            host: self.placement.as_ref().map(|placement| placement.host.clone()),
            capabilities: self.placement.as_ref().map(|placement| placement.capabilities),
            attach_hint: self.attach_hint(),
            idle_timeout: seconds(self.request.idle_timeout),
            ttl: seconds(self.request.ttl),
            launch_options: self.request.options.clone(),
            metadata: self.metadata.clone(),
            turns: self.turns,
            last_turn: self.last_turn.clone(),
            usage: self.usage,
            created_at: self.created_at,
            ended_at: self.ending().map(|ending| ending.at),
            end_reason: self.end_reason(),
            started_at: self.job.started_at,
            verdict: self.verdict(),
            check: self.job.checked,
            retries: self.job.retries.map_or(0, |retries| retries.used),
            max_cost: self.job.caps.cost,
            max_tokens: self.job.caps.tokens,
            group: self.job.group.clone(),
            after: self.job.after.map(|id| id.to_string()),
            exit_code: match exit {
                Some(Exit::Code(code)) => Some(*code),
                _ => None,
            },
            signal: match exit {
                Some(Exit::Signal(signal)) => Some(signal.clone()),
                _ => None,
            },
            error: self.error().or_else(|| self.unread_notice()),
            on_exit: self.on_exit.clone(),
            answer: None,
        }
    }
}
