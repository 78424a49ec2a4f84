//! `mcp install`, `uninstall` and `status`.

use super::Muster;
use crate::error::{Error, Result};
use crate::model::Env;
use crate::runtime::ServerList;

/// The user's own agent, as a client of MCP servers. Its methods block.
#[doc(hidden)]
pub struct McpClient {
    title: String,
    servers: &'static dyn ServerList,
    env: Env,
}

impl McpClient {
    /// What to call the agent.
    pub fn title(&self) -> &str {
        &self.title
    }

    /// The command line, or the address, of its server called `name`.
    pub fn server(&self, name: &str) -> Result<Option<Vec<String>>> {
        self.servers.get(&self.env, name)
    }

    /// Gives it a server, for all of the user's projects.
    pub fn add_server(&self, name: &str, argv: &[String]) -> Result<()> {
        self.servers.add(&self.env, name, argv)
    }

    /// Takes such a server away.
    pub fn remove_server(&self, name: &str) -> Result<()> {
        self.servers.remove(&self.env, name)
    }
}

impl Muster {
    /// The agent that `muster mcp install` adds Muster to.
    #[doc(hidden)]
    pub fn mcp_client(&self) -> Result<McpClient> {
        self.require_local("change an agent's servers")?;
        let found = self.runtimes.iter().find_map(|runtime| Some((runtime.title(), runtime.server_list()?)));
        let (title, servers) =
            found.ok_or_else(|| Error::unavailable("no agent's servers are known", "Add Muster to them by hand."))?;
        Ok(McpClient { title: title.to_owned(), servers, env: self.caller_context.env.clone() })
    }
}
