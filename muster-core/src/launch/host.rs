//! Choosing a session's host, and getting a terminal from it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::LaunchEnv;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{Context, Description, Host, Launch};
use crate::model::entry::Placement;
use crate::placement::{self, explain};

/// How often to ask whether the terminal of a supervisor that has not called is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Chosen {
    pub host: Arc<dyn Host>,
    pub description: Description,
    pub context: Context,
}

pub(crate) async fn check_host(env: LaunchEnv<'_>, host: Arc<dyn Host>) -> Result<Chosen> {
    let description = host.describe();
    let context = env.context(&description);
    host.check(&context).await.map_err(|error| explain(&format!("the host {}", description.name), error))?;
    Ok(Chosen { host, description, context })
}

/// The host called `name`. Without a name, or for `auto`, the first that is available.
pub(crate) async fn choose_host(env: LaunchEnv<'_>, name: Option<&str>) -> Result<Chosen> {
    if let Some(name) = name.map(str::trim).filter(|name| !name.eq_ignore_ascii_case("auto")) {
        return check_host(env, placement::find(env.hosts, name, env.variables).await?).await;
    }
    let mut reasons = vec!["no host is available".to_owned()];
    for host in env.hosts.iter().filter(|host| host.describe().rank.is_some()).cloned().collect::<Vec<_>>() {
        match check_host(env, host).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => reasons.push(error.to_string()),
            chosen => return chosen,
        }
    }
    Err(Error::unavailable(reasons.join("; "), "`muster hosts` lists them; a task (`--kind task`) needs none."))
}

impl Chosen {
    pub(super) async fn open_terminal(&self, launch: &Launch) -> Result<Placement> {
        let Self { host, description, context } = self;
        let terminal = host.start(context, launch).await;
        Ok(Placement {
            terminal: terminal.map_err(|error| explain(&format!("the host {}", description.name), error))?,
            host: description.name.clone(),
            capabilities: description.capabilities,
            headless: description.headless,
            closes_itself: description.closes_itself,
            context: context.clone(),
        })
    }

    /// Returns when the terminal is seen to be gone.
    pub(super) async fn closed(&self, placement: &Placement) {
        loop {
            sleep(POLL_INTERVAL).await;
            if self.host.is_open(&self.context, &placement.terminal).await == Ok(false) {
                return;
            }
        }
    }
}
