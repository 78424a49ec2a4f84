//! Puts a launch's limits in force, for a supervisor or for one command.

use std::process::{Child, Command};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Result, Trace};
use crate::fence::{self, Loopback, Spec};
use crate::model::id::LaunchId;
use crate::model::limits::HostTraffic;
use crate::network::{self, Proxy};
use crate::resources::{self, Limiter, cgroup};
use crate::sys::process::Stat;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LimitPlan {
    pub proxy: Option<network::Settings>,
    pub resources: Option<resources::Settings>,
}

#[derive(Default)]
pub(crate) struct Enforcer {
    pub proxy: Option<Proxy>,
    /// The network that its fence has: its proxy's, or that of a launch which it has joined.
    pub loopback: Option<Loopback>,
    pub limiter: Option<Limiter>,
}

impl Enforcer {
    /// `earlier` is the traffic of the launch's earlier runs.
    pub async fn start(plan: LimitPlan, id: LaunchId, earlier: Vec<HostTraffic>) -> Result<Self> {
        let proxy = plan.proxy.map(|settings| Proxy::start(settings, earlier)).transpose()?;
        let limiter = match plan.resources {
            Some(settings) => Some(Limiter::start(settings, id).await?),
            None => None,
        };
        Ok(Self { loopback: proxy.as_ref().map(|proxy| proxy.loopback().clone()), proxy, limiter })
    }

    /// As [`fence::spawn`], under the limits.
    pub fn spawn(&self, command: Command, spec: Option<&Spec>, adjust: impl FnOnce(&mut Command)) -> Result<Child> {
        fence::spawn_on(self.loopback.as_ref(), command, spec, |command| {
            if let Some(limiter) = &self.limiter {
                limiter.admit(command);
            }
            adjust(command);
        })
    }

    /// Holds `members` to the limits for as long as it is awaited, and calls `on_look` after each look at them.
    pub async fn watch(&self, members: impl Fn() -> Vec<Stat>, on_look: impl Fn()) -> std::convert::Infallible {
        let Some(limiter) = &self.limiter else { return std::future::pending().await };
        // The first looks come quickly, so that a short command gets a peak too.
        let mut most = Duration::from_millis(5);
        loop {
            let pause = limiter.look(&members);
            on_look();
            tokio::time::sleep(pause.min(most)).await;
            most = most.saturating_mul(2);
        }
    }

    /// What a person should hear about a command that has no record.
    pub fn notices(&self) -> Vec<String> {
        let refused = self.proxy.as_ref().map(|proxy| proxy.refused(20).join(", ")).filter(|hosts| !hosts.is_empty());
        let counts = self.limiter.as_ref().map(Limiter::counts).unwrap_or_default();
        let notices = [
            refused.map(|hosts| format!("refused: {hosts}; `--allow-host` admits a host")),
            (counts.memory_kills > 0).then(|| "a process was killed at the limit on memory".to_owned()),
            (counts.processes_refused > 0).then(|| "the limit on processes was reached".to_owned()),
        ];
        notices.into_iter().flatten().collect()
    }

    /// Closes the proxy and removes the cgroup, once the launch's processes have been ended. With `kills`, whatever is
    /// still in the cgroup is killed. Says whether no cgroup is left.
    pub fn finish(&self, id: LaunchId, kills: bool) -> bool {
        if let Some(proxy) = &self.proxy {
            proxy.close();
        }
        let Some(limiter) = &self.limiter else { return true };
        limiter.look(Vec::new);
        let Some(dir) = limiter.cgroup().map(|cgroup| cgroup.dir()) else { return true };
        let killed = if kills { cgroup::kill(dir, id) } else { Ok(()) };
        killed.and_then(|()| cgroup::remove(dir, id)).or_trace("remove the launch's cgroup").is_some()
    }
}
