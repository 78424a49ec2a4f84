//! `hosts`, and choosing one for a session.

use std::sync::Arc;

use serde::Serialize;

use super::{Muster, executable};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Capabilities, Context, Description, Host};
use crate::placement::{self, explain};
use crate::plan::PlanEnv;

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

pub(crate) struct Chosen {
    pub host: Arc<dyn Host>,
    pub description: Description,
    pub context: Context,
}

async fn checked(plan_env: PlanEnv<'_>, host: Arc<dyn Host>) -> Result<Chosen> {
    let description = host.describe();
    let context = plan_env.context(&description);
    host.check(&context).await.map_err(|error| explain(&format!("the host {}", description.name), error))?;
    Ok(Chosen { host, description, context })
}

impl Muster {
    /// Every host, the one that `auto` tries first at the front.
    pub async fn hosts(&self) -> Result<Vec<HostStatus>> {
        let (config, executable) = (self.config()?, executable()?);
        let plan_env = self.plan_env(&config, &executable);
        let default = self.choose_host(plan_env, None).await.ok().map(|chosen| chosen.description.name);
        let mut statuses = Vec::new();
        for name in placement::names(&self.hosts, &self.caller_context.env) {
            let (description, checked) = match placement::find(&self.hosts, &name, &self.caller_context.env).await {
                Ok(host) => (host.describe(), checked(plan_env, host).await),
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

    pub(super) async fn choose_host(&self, plan_env: PlanEnv<'_>, asked: Option<&str>) -> Result<Chosen> {
        let name = asked.or(plan_env.config.host.as_deref()).unwrap_or("auto").trim();
        if !name.eq_ignore_ascii_case("auto") {
            return checked(plan_env, placement::find(&self.hosts, name, &self.caller_context.env).await?).await;
        }
        let mut reasons = vec!["no host is available".to_owned()];
        for host in self.hosts.iter().filter(|host| host.describe().rank.is_some()).cloned().collect::<Vec<_>>() {
            match checked(plan_env, host).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => reasons.push(error.to_string()),
                chosen => return chosen,
            }
        }
        Err(Error::unavailable(reasons.join("; "), "`muster hosts` lists them; a task (`--kind task`) needs none."))
    }
}
