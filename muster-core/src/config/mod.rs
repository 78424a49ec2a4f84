//! `config.toml`: its keys, and reading it. Muster never changes it.

mod load;
mod machines;
mod mcp;
pub(crate) mod project;
mod requesters;
mod runtimes;
mod tables;
mod values;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

pub(crate) use self::load::invalid;
pub(crate) use self::machines::*;
pub(crate) use self::mcp::*;
pub(crate) use self::requesters::*;
pub(crate) use self::runtimes::*;
pub(crate) use self::tables::*;
pub(crate) use self::values::{ConfigPath, Name, Pattern, SocketName};
use crate::host::Description;
use crate::model::budget::Price;
use crate::model::choice::{Level, Permissions, Sandbox};
use crate::model::limits::LimitOptions;

/// Muster's settings. Every key is optional.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Config {
    /// Where sessions run: a host's name, or `auto`.
    pub host: Option<String>,
    /// The app that `--open` uses, or `auto`.
    pub terminal: Option<String>,
    /// Seconds that an agent gets to become reachable, up to 600.
    pub launch_timeout_sec: Option<f64>,
    /// How many launches may run at once, from 1 to 1000. The default is 4.
    pub max_concurrent: Option<u32>,
    /// The default level. Excludes `permissions` and `sandbox`.
    pub level: Option<Level>,
    /// The default permissions.
    pub permissions: Option<Permissions>,
    /// The default sandbox.
    pub sandbox: Option<Sandbox>,
    /// Allows the permissions `bypass` and the sandbox `full-access`.
    pub allow_dangerous_flags: bool,
    /// Set it to false to make `--unsealed` the default for your own launches of agents.
    pub sealed: Option<bool>,
    /// With any root or project set, a launch must start inside one of them.
    pub allowed_roots: Vec<ConfigPath>,
    /// Directories by name, for `--project`.
    pub projects: BTreeMap<Name, ConfigPath>,
    /// The MCP servers that a sealed session gets unless it names others.
    pub default_mcp: Vec<Name>,
    /// MCP servers that agents can be given.
    pub mcp_servers: BTreeMap<Name, McpServer>,
    pub open: OpenConfig,
    /// What remote callers may do.
    pub requester_profiles: BTreeMap<Name, Profile>,
    /// The remote callers, and the profile of each.
    pub requesters: Vec<RequesterEntry>,
    pub worktree: WorktreeConfig,
    pub queue: QueueConfig,
    pub budget: BudgetConfig,
    /// What each model costs, for agents that do not say. No price is built in.
    pub prices: BTreeMap<String, Price>,
    pub notify: Option<NotifyConfig>,
    pub history: HistoryConfig,
    pub session: SessionConfig,
    pub fence: FenceConfig,
    pub limits: LimitsConfig,
    pub scratch: ScratchConfig,
    /// More agents: those that speak ACP, and terminal agents, described as data.
    pub runtimes: BTreeMap<Name, CustomRuntime>,
    /// Other machines to launch on, by name.
    pub machines: BTreeMap<Name, MachineConfig>,
    /// Each host's own settings.
    pub hosts: BTreeMap<Name, Map<String, Value>>,
    /// The keys that are a host's, a runtime's, or unknown.
    #[serde(flatten)]
    #[schemars(skip)]
    other_keys: BTreeMap<String, IgnoredAny>,
    /// Every top-level key, since hosts and runtimes may claim any.
    #[serde(skip)]
    top_level: toml::Table,
    /// The file's text, for a process that must go on with these settings.
    #[serde(skip)]
    pub source: String,
}

impl Config {
    pub fn max_concurrent(&self) -> usize {
        self.max_concurrent.unwrap_or(4) as usize
    }

    /// For a command that runs beside an agent, which may not read `unreadable`. The launch's gaps were accepted already.
    pub fn for_commands(&self, unreadable: &[std::path::PathBuf]) -> Self {
        let mut config = self.clone();
        config.fence.refuse_gaps.clear();
        config.fence.hide.extend(unreadable.iter().filter_map(|path| ConfigPath::try_from(path.clone()).ok()));
        config
    }

    /// What `[fence]` and `[limits]` say of limits.
    pub fn limit_options(&self) -> LimitOptions {
        let (FenceConfig { allow_hosts, hide_secrets, reveal, .. }, limits) = (self.fence.clone(), &self.limits);
        LimitOptions {
            allow_hosts,
            hide_secrets,
            reveal,
            memory: limits.memory,
            cpus: limits.cpus,
            max_processes: limits.max_processes,
        }
    }

    /// The price of `model`, which may be listed without its provider.
    pub fn price(&self, model: &str) -> Option<Price> {
        let listed = |name: &str| self.prices.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        listed(model).or_else(|| listed(model.split_once('/')?.1)).map(|(_, price)| *price)
    }

    /// The host's table, over the top-level keys that it declares.
    pub fn host_settings(&self, host: &Description) -> Map<String, Value> {
        let declared = host.config_keys.iter().filter_map(|key| Some((key.clone(), json!(self.top_level.get(key)?))));
        let table = self.hosts.iter().find(|(name, _)| name.eq_ignore_ascii_case(&host.name));
        declared.chain(table.into_iter().flat_map(|(_, table)| table.clone())).collect()
    }
}
