//! The config's nested tables. An unknown key in any of them is an error.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{ConfigPath, Name, SocketName};
use crate::model::choice::{Fence, Gap, GitMode, LimitedBy, Network, Occasion};
use crate::model::duration::TimeLimit;
use crate::model::hosts::AllowedHost;
use crate::model::limits::Size;

/// Defaults for sessions.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SessionConfig {
    /// Stops a session after this long with no input, output, turn or viewer.
    pub idle_timeout: TimeLimit,
    /// Stops a session this long after its start.
    pub ttl: TimeLimit,
    /// How long a turn waits for a command that the agent left running in the background. The default is 10m.
    pub background_wait: Option<TimeLimit>,
    /// Lets the agent set its terminal's title.
    pub title_from_agent: bool,
}

/// Containment.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct FenceConfig {
    /// The default for `--fence`.
    pub by: Fence,
    /// The default for `--network`. Unset, it is off at `read` and on at `work`.
    pub network: Option<Network>,
    /// More directories that tool commands may write at `work`.
    pub writable: Vec<ConfigPath>,
    /// Paths to hide. A fence that cannot hide them is refused.
    pub hide: Vec<ConfigPath>,
    /// The only hosts that a confined launch can reach, beside its agent's model and `--allow-host`. It may be empty.
    pub allow_hosts: Option<Vec<AllowedHost>>,
    /// Makes `--hide-secrets` hold for every confined launch.
    pub hide_secrets: bool,
    /// Paths and variables that are not hidden as secrets.
    pub reveal: Vec<String>,
    /// Unix sockets of outside programs that stay reachable: a path, `$VAR`, `ssh-agent` or `gpg-agent`.
    pub sockets: Vec<SocketName>,
    /// Refuses a launch whose fence would leave any of these open.
    pub refuse_gaps: Vec<Gap>,
    /// Set it to false to do without a mount namespace.
    pub namespace: Option<bool>,
    /// Uses no Landlock rights beyond this ABI, as an older kernel would.
    pub landlock_abi: Option<u8>,
    /// Set it to false to do without the socket guard, which closes the gap `unix-sockets` below Landlock ABI 9.
    pub guard_sockets: Option<bool>,
}

/// What the processes of each launch may use.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LimitsConfig {
    /// The default for `--memory`, such as `4G`.
    pub memory: Option<Size>,
    /// The default for `--cpus`.
    pub cpus: Option<f64>,
    /// The default for `--max-processes`.
    pub max_processes: Option<u32>,
    /// Uses only this. By default it is a cgroup where one is to be had, and else the watchdog.
    pub by: Option<LimitedBy>,
    /// A cgroup that is delegated to you, in which to make those of the launches.
    pub cgroup: Option<ConfigPath>,
}

/// Each launch's private temporary directory.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ScratchConfig {
    /// Set it to false to give unconfined launches none.
    pub enabled: Option<bool>,
    /// Keeps it for this long after the launch ends.
    pub keep: TimeLimit,
}

/// Terminal windows for `--open`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OpenConfig {
    /// More terminal apps, by name.
    pub apps: BTreeMap<Name, OpenApp>,
}

/// A terminal app.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpenApp {
    /// Opens a window. The word `{attach}` stands for the command that attaches to the session.
    pub command: Vec<String>,
}

impl OpenApp {
    pub(super) fn names_the_session(&self) -> bool {
        self.command.iter().any(|word| word == "{attach}" || word.contains("{target}"))
    }
}

/// New git worktrees.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct WorktreeConfig {
    /// The default for `--git`: `shared` or `private`.
    pub git: Option<GitMode>,
    /// Glob patterns, from the top of the checkout, of ignored files to copy into each.
    pub copy: Vec<String>,
    /// A shell command to run in each, inside the fence of the level `work`.
    pub setup: Option<String>,
}

/// Launches that wait for a slot.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct QueueConfig {
    /// How long a rate limit first holds an agent's queued launches. The default is 5m.
    pub rate_limit_hold: Option<TimeLimit>,
    /// The pause before the first retry. Each later one is three times as long, up to an hour. The default is 10s.
    pub retry_pause: Option<TimeLimit>,
}

/// What all launches of this home may cost.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BudgetConfig {
    /// US dollars, from midnight to midnight in your time zone.
    pub per_day: Option<f64>,
}

/// A command to run when a launch needs attention.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NotifyConfig {
    /// It gets the event as JSON on its standard input, and in `MUSTER_` variables.
    pub command: CommandLine,
    /// When to run it. The default is on all three occasions.
    pub on: Option<Vec<Occasion>>,
}

/// A command for `/bin/sh`, or a program and its arguments.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a shell command, or a list of a program and its arguments")]
#[schemars(inline)]
pub(crate) enum CommandLine {
    Script(String),
    Argv(Vec<String>),
}

/// The records and output of launches that have ended.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HistoryConfig {
    /// Drops them this long after the end. By default they are kept.
    pub keep: TimeLimit,
    /// How many MiB of a task's output are kept. Of the rest, only the last 512 KiB are. The default is 1024.
    pub max_output_mb: Option<u32>,
}
