//! The MCP servers that agents can be given.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Config;

/// The name under which an agent gets Muster's own tools.
pub(crate) const OWN_SERVER: &str = "muster";

/// An MCP server. It has either a `command` or a `url`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct McpServer {
    /// The program of a server that speaks on its standard streams.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<String>,
    /// Variables to set for it.
    pub env: BTreeMap<String, String>,
    /// Variables of the caller to pass to it.
    pub env_vars: Vec<String>,
    /// The address of a server that speaks HTTP.
    pub url: Option<String>,
    /// The variable that holds its bearer token.
    pub bearer_token_env_var: Option<String>,
    /// The only tools that the agent sees. Unset, it sees all.
    pub tools: Option<Vec<String>>,
    /// Refuses the launch if it fails, even as one of `default_mcp`.
    pub required: bool,
    /// Seconds that it gets to list its tools, up to 60. The default is 10.
    pub startup_timeout_sec: Option<f64>,
    /// Seconds that it gets to answer one call, up to 86400. The default is 600.
    pub tool_timeout_sec: Option<f64>,
}

impl McpServer {
    pub fn start_time(&self) -> Duration {
        Duration::from_secs_f64(self.startup_timeout_sec.unwrap_or(10.0))
    }

    pub fn call_time(&self) -> Duration {
        Duration::from_secs_f64(self.tool_timeout_sec.unwrap_or(600.0))
    }

    fn fault(&self) -> Option<&'static str> {
        let has_process_keys = !(self.args.is_empty() && self.env.is_empty() && self.env_vars.is_empty());
        let is_web = |url: &String| url.starts_with("http://") || url.starts_with("https://");
        let faults = [
            (self.command.is_some() == self.url.is_some(), "give it either `command` or `url`"),
            (self.url.is_some() && has_process_keys, "`args`, `env` and `env_vars` go with `command`, not `url`"),
            (self.url.is_none() && self.bearer_token_env_var.is_some(), "`bearer_token_env_var` goes with `url`"),
            (!self.url.iter().all(is_web), "`url` must start with http:// or https://"),
            (self.tools.as_ref().is_some_and(Vec::is_empty), "`tools` must name at least one tool"),
            (
                self.startup_timeout_sec.is_some_and(|seconds| !(seconds > 0.0 && seconds <= 60.0)),
                "`startup_timeout_sec` must be above 0 and at most 60",
            ),
            (
                self.tool_timeout_sec.is_some_and(|seconds| !(seconds > 0.0 && seconds <= 86_400.0)),
                "`tool_timeout_sec` must be above 0 and at most 86400",
            ),
        ];
        faults.into_iter().find_map(|(is_at_fault, fault)| is_at_fault.then_some(fault))
    }
}

impl Config {
    pub(super) fn check_mcp(&self) -> Result<(), String> {
        if let Some((name, fault)) = self.mcp_servers.iter().find_map(|(name, server)| Some((name, server.fault()?))) {
            return Err(format!("`mcp_servers.{name}`: {fault}"));
        }
        if let Some(name) = self.default_mcp.iter().find(|name| !self.mcp_servers.contains_key(*name)) {
            return Err(format!("`default_mcp` names `{name}`, which is not under [mcp_servers]"));
        }
        Ok(())
    }
}
