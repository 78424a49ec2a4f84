//! The fixed sets of words that a user chooses from.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, choose_from};

/// Defines an enum that reads its words in any letter case, and names them all when refusing one.
macro_rules! string_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident($what:literal) {
        $($(#[$variant_meta:meta])* $variant:ident = $word:literal $(| $alias:literal)*,)+
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, schemars::JsonSchema)]
        #[schemars(inline)]
        #[non_exhaustive]
        $vis enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every word that names a value.
            pub const WORDS: &'static [&'static str] = &[$($word),+];

            /// The word that names this value.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(Error::usage(format!("`{text}` is not {}", $what), choose_from(text, Self::WORDS))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

string_enum! {
    /// Whose repository a launch's worktree has.
    #[derive(Default)]
    pub enum GitMode("a kind of git") {
        /// The checkout's: it is a linked worktree.
        #[default]
        Shared = "shared",
        /// One of its own, which borrows the checkout's objects.
        Private = "private",
    }
}

string_enum! {
    /// What a run of a batch did with one job, or would do.
    pub enum BatchAction("an action of a batch") {
        /// It is new, and is queued.
        Start = "start",
        /// It was cut off, and is queued to go on.
        Resume = "resume",
        /// It was under way already.
        Running = "running",
        /// It was over already.
        Done = "done",
        /// Its machine did not answer.
        Unsent = "unsent",
    }
}

string_enum! {
    /// What became of one launch's work in a merge, or would in a dry run.
    pub enum MergeOutcome("an outcome of a merge") {
        /// It is in the checkout now.
        Merged = "merged",
        /// The checkout had all of it already.
        UpToDate = "up-to-date",
        /// It conflicts with the checkout's branch.
        Conflict = "conflict",
        /// Something else is in the way.
        Refused = "refused",
        /// It is in the group, and its verdict is not a good one.
        LeftOut = "left-out",
    }
}

string_enum! {
    /// Whether a launch is talked to, or runs once.
    #[derive(Default)]
    pub enum Kind("a kind of launch") {
        /// Runs in a terminal until it is stopped.
        #[default]
        Session = "session",
        /// Works through one prompt, with no terminal, and exits.
        Task = "task",
    }
}

string_enum! {
    /// A named pair of permissions and sandbox.
    pub enum Level("a level") {
        /// Reads anything, writes only to scratch, and never asks.
        Read = "read",
        /// Also writes in its directory; the agent decides when to ask.
        Work = "work",
        /// Writes as at `work`, and never asks. Only inside Muster's own fence.
        Unattended = "unattended",
        /// Unconfined, with the user's own agent settings, as if started by hand.
        Normal = "normal",
        /// Unconfined, and never asks.
        Open = "open",
    }
}

string_enum! {
    /// When the agent asks before it uses a tool.
    pub enum Permissions("a permission mode") {
        /// Never asks; what would need asking is denied.
        Deny = "deny",
        /// The agent's own reviewer decides.
        Auto = "auto",
        /// As the user's own agent settings say.
        Normal = "normal",
        /// Never asks; everything is allowed.
        Bypass = "bypass",
    }
}

string_enum! {
    /// What the kernel lets the agent write.
    pub enum Sandbox("a sandbox") {
        /// Scratch alone.
        ReadOnly = "read-only",
        /// Scratch, its directory, and what building and committing need.
        WorkspaceWrite = "workspace-write",
        /// As the user's own agent settings say.
        Normal = "normal",
        /// Anything that the user can write.
        FullAccess = "full-access" | "danger-full-access",
    }
}

string_enum! {
    /// What holds an agent to its sandbox, weakest first.
    pub enum Enforcement("an enforcement") {
        /// Nothing.
        None = "none",
        /// The agent's own rules about its tools.
        ToolPolicy = "tool-policy",
        /// The kernel; a write outside the grants was seen to fail.
        Kernel = "kernel",
    }
}

string_enum! {
    /// Whose sandbox confines the agent.
    #[derive(Default)]
    pub enum Fence("a fence") {
        /// Muster chooses.
        #[default]
        Auto = "auto",
        /// Landlock on Linux, seatbelt on macOS, around the whole process tree.
        Muster = "muster",
        /// The agent's own sandbox.
        Runtime = "runtime",
    }
}

string_enum! {
    /// Whether tool commands may use the network.
    pub enum Network("a network setting") {
        /// They may not.
        Off = "off",
        /// They may.
        On = "on",
    }
}

string_enum! {
    /// Something that a fence leaves open.
    pub enum Gap("a gap") {
        /// Tool commands have the network although it was to be off.
        Network = "network",
        /// Unix sockets of outside programs can be reached.
        UnixSockets = "unix-sockets",
        /// The user's other processes can be signalled.
        Signals = "signals",
        /// The user's other terminals can be written to.
        Terminals = "terminals",
        /// The repository can be made to run code in a later, unconfined git.
        GitHooks = "git-hooks",
        /// Files that a later, unconfined agent loads can be written.
        AgentSettings = "agent-settings",
        /// The agent's tools can overwrite its credentials.
        Credentials = "credentials",
        /// The agent's tools can write its session records and transcripts.
        AgentState = "agent-state",
        /// Modes, times and extended attributes of outside files can be changed.
        FileMetadata = "file-metadata",
        /// The agent's own process, and so its file tools, are not held by the kernel.
        AgentProcess = "agent-process",
        /// From a linked worktree, the checkout's branches, stash and objects can be changed or destroyed.
        SharedGit = "shared-git",
        /// Secrets are hidden, but commands can read the agent's own key.
        OwnKey = "own-key",
        /// Secrets are hidden, but only the agent's own rules keep its file tools from its own key.
        OwnKeyFileTools = "own-key-file-tools",
    }
}

string_enum! {
    /// Where a launch is in its life.
    pub enum State("a state") {
        /// Waits for a free slot.
        Queued = "queued",
        /// Recorded, and not yet reachable.
        Starting = "starting",
        /// A task at work, or processes that have lost their supervisor.
        Running = "running",
        /// A session that waits for a message.
        Idle = "idle",
        /// A session in the middle of a turn.
        Busy = "busy",
        /// A session that waits for a person.
        Waiting = "waiting",
        /// A session whose agent lives, but does not answer.
        Unreachable = "unreachable",
        /// It could not be proved that nothing runs. `stop` ends it.
        Unknown = "unknown",
        /// It ended by itself, or in a crash.
        Exited = "exited",
        /// Muster ended it.
        Stopped = "stopped",
        /// It never became reachable. Nothing runs, and a retry is safe.
        Failed = "failed",
    }
}

string_enum! {
    /// Why a launch ended.
    pub enum EndReason("a reason to end") {
        /// The agent exited.
        Exit = "exit",
        /// Someone stopped it.
        Stop = "stop",
        /// It was idle for longer than its idle timeout.
        IdleTimeout = "idle-timeout",
        /// Its time to live ran out.
        Ttl = "ttl",
        /// The caller that waited for it ran out of time.
        Timeout = "timeout",
        /// It was to run for one turn.
        Once = "once",
        /// Its terminal was closed.
        TerminalClosed = "terminal-closed",
        /// Its supervisor was told to terminate, as at a shutdown.
        Signal = "signal",
        /// The launch that started it ended.
        ParentEnded = "parent-ended",
        /// Its start went wrong after the agent may have had the prompt.
        Error = "error",
        /// It failed to start.
        Startup = "startup",
        /// A crash or a reboot took its supervisor, or the holder of its terminal.
        Lost = "lost",
        /// It reached a cap on its tokens or its cost, or the day's.
        Budget = "budget",
        /// It never started, since the job that it came after did not go well.
        Skipped = "skipped",
        /// Its agent was killed at the limit on its memory.
        Memory = "memory",
        /// Its Slurm job was cancelled.
        Cancelled = "cancelled",
        /// Its Slurm job reached its time limit.
        TimeLimit = "time-limit",
        /// Its Slurm job had to make room for another.
        Preempted = "preempted",
        /// The node of its Slurm job failed.
        NodeFailure = "node-failure",
    }
}

string_enum! {
    /// What holds a launch's processes to their limits.
    pub enum LimitedBy("a way to hold limits") {
        /// The kernel, through a cgroup.
        Cgroup = "cgroup",
        /// Muster looks many times a second, and kills what is over.
        Watchdog = "watchdog",
        /// Slurm, as the limits of the launch's job. The watchdog looks too.
        Slurm = "slurm",
    }
}

string_enum! {
    /// How a turn ended.
    pub enum Outcome("an outcome") {
        /// The agent finished.
        Completed = "completed",
        /// The model or the command failed.
        Failed = "failed",
        /// Someone cut it short.
        Interrupted = "interrupted",
    }
}

string_enum! {
    /// When `[notify]` runs its command.
    pub(crate) enum Occasion("an occasion") {
        /// A session waits for a person.
        Waiting = "waiting",
        /// A session finished a turn.
        Turn = "turn",
        /// A launch ended.
        End = "end",
    }
}

string_enum! {
    /// What to wait for.
    #[derive(Default)]
    pub enum Until("something to wait for") {
        /// The end of the launch.
        #[default]
        Ended = "ended",
        /// The end of the turn, a wait for a person, or the end of the launch.
        Idle = "idle",
    }
}

impl Level {
    /// The permissions and the sandbox that this level stands for.
    pub fn pair(self) -> (Permissions, Sandbox) {
        match self {
            Self::Read => (Permissions::Deny, Sandbox::ReadOnly),
            Self::Work => (Permissions::Auto, Sandbox::WorkspaceWrite),
            Self::Unattended => (Permissions::Bypass, Sandbox::WorkspaceWrite),
            Self::Normal => (Permissions::Normal, Sandbox::Normal),
            Self::Open => (Permissions::Bypass, Sandbox::FullAccess),
        }
    }

    /// The level that stands for this pair, if one does.
    pub(crate) fn of(permissions: Permissions, sandbox: Sandbox) -> Option<Self> {
        [Self::Read, Self::Work, Self::Unattended, Self::Normal, Self::Open]
            .into_iter()
            .find(|level| level.pair() == (permissions, sandbox))
    }
}

impl Sandbox {
    pub(crate) fn confines(self) -> bool {
        matches!(self, Self::ReadOnly | Self::WorkspaceWrite)
    }
}

impl Gap {
    /// Whether every release can read this word in a stored fence report.
    pub(crate) fn is_in_version_1(self) -> bool {
        self <= Self::AgentProcess
    }
}

impl State {
    /// Whether the launch is over for good.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Exited | Self::Stopped | Self::Failed)
    }
}

string_enum! {
    /// How a job came out. They are in the order in which they need a person.
    pub enum JobVerdict("a verdict") {
        /// It waits for a person, was denied a tool, or cannot be followed.
        NeedsYou = "needs-you",
        /// Its check failed at the last attempt.
        CheckFailed = "check-failed",
        /// It could not start, its agent failed, or it was lost in a crash.
        Failed = "failed",
        /// It reached a cap.
        OverBudget = "over-budget",
        /// It was cut short, by a person or a time limit.
        Stopped = "stopped",
        /// The job that it came after did not go well.
        Skipped = "skipped",
        /// It changed nothing in its worktree.
        NoChanges = "no-changes",
        /// Its agent finished, and there was no check.
        Unchecked = "unchecked",
        /// Its check passed.
        Passed = "passed",
    }
}

impl JobVerdict {
    /// Whether nothing is known to be wrong with the work, so that another job may build on it.
    pub fn is_good(self) -> bool {
        matches!(self, Self::Passed | Self::Unchecked | Self::NoChanges)
    }
}
