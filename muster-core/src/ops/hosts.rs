//! `hosts`.

use serde::Serialize;

use super::{Muster, executable};
use crate::error::Result;
use crate::host::{Capabilities, Description};
use crate::launch::{check_host, choose_host};
use crate::placement;

/// A host, and whether it can be used here.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HostStatus {
    /// The value of `--host` that picks it.
    pub name: String,
    /// What it is.
    pub summary: String,
    /// It can start a session now.
    pub available: bool,
    /// Why it cannot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A session that names no host gets this one.
    pub default: bool,
    /// What a session in it can do.
    pub capabilities: Capabilities,
}

impl Muster {
    /// Every host, the one that `auto` tries first at the front.
    pub async fn hosts(&self) -> Result<Vec<HostStatus>> {
        let config = self.config()?;
        let executable = executable()?;
        let launcher = self.launcher();
        let env = launcher.env(&config, &executable);
        let default = choose_host(env, config.host.as_deref()).await.ok().map(|chosen| chosen.description.name);
        let mut statuses = Vec::new();
        for name in placement::names(&self.hosts, &self.caller_context.env) {
            let (description, checked) = match placement::find(&self.hosts, &name, &self.caller_context.env).await {
                Ok(host) => (host.describe(), check_host(env, host).await),
                Err(error) => (Description::default(), Err(error)),
            };
            statuses.push(HostStatus {
                default: default.as_ref() == Some(&name),
                name,
                summary: description.summary,
                available: checked.is_ok(),
                reason: checked.err().map(|error| error.to_string()),
                capabilities: description.capabilities,
            });
        }
        Ok(statuses)
    }
}
