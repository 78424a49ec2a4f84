//! `network` and `allow`, and what a launch uses at this moment.

use serde::{Deserialize, Serialize};

use super::call::ask;
use super::{Muster, far};
use crate::control::{Call, NetworkState};
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::choice::Network;
use crate::model::entry::Entry;
use crate::model::hosts::AllowedHost;
use crate::model::is_default;
use crate::model::limits::{HostTraffic, LimitOptions, ResourceUse, Size};
use crate::model::record::Record;
use crate::network::load_traffic;
use crate::sys::os;

/// What a launch with an allow-list has reached, and was refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NetworkReport {
    /// The launch.
    pub launch_id: String,
    /// Its list, apart from its agent's own hosts.
    pub allow_hosts: Vec<AllowedHost>,
    /// In the order of their first connections.
    pub hosts: Vec<HostTraffic>,
    /// Why it has no network any more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

fn list_of(entry: &Entry) -> Result<Vec<AllowedHost>> {
    entry.limits.allow_hosts.clone().ok_or_else(|| {
        Error::new(
            ErrorKind::WrongState,
            format!("{} has no allow-list, so its connections pass no proxy", entry.label()),
        )
        .with_cure("Launch with `--allow-host`.")
    })
}

impl Muster {
    /// Lists the hosts that a launch has reached and was refused, during the launch or after its end.
    pub async fn network(&self, id: &str) -> Result<NetworkReport> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask(far::Call::Network { id }).await;
        }
        let entry = self.find(id)?;
        let allow_hosts = list_of(&entry)?;
        let hosts = match self.live_network(&entry).await {
            Some(state) => state.traffic,
            None => load_traffic(&self.caller_context.home.state(entry.id).traffic())?,
        };
        Ok(NetworkReport { launch_id: entry.id.to_string(), allow_hosts, hosts, error: entry.limit_use.network_error })
    }

    pub(super) async fn live_network(&self, entry: &Entry) -> Option<NetworkState> {
        entry.limits.allow_hosts.as_ref().and(entry.tree()).and(entry.live_owner())?;
        ask(entry, Call::Network).await.or_trace("ask the launch's proxy")
    }

    /// Admits a host while the launch runs. Its follow-ups and later helpers have it too. No launch can do this.
    pub async fn allow(&self, id: &str, host: &AllowedHost) -> Result<Record> {
        self.require_local("admit a host")?;
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask(far::Call::Allow { id, host: host.clone() }).await;
        }
        let entry = self.find(id)?;
        let label = entry.label();
        if host.host.is_loopback() && (host.port.is_none() || host.loopback_advice().is_some()) {
            let message = format!("`{host}` cannot be admitted, since the launch has a loopback of its own");
            return Err(Error::usage(message, "Write the address and the port, as in 127.0.0.1:5432."));
        }
        let hosts = [list_of(&entry)?, vec![host.clone()]].concat();
        LimitOptions { allow_hosts: Some(hosts), ..LimitOptions::default() }.check()?;
        let refuse = |why: String, cure: String| {
            Err(Error::new(ErrorKind::WrongState, format!("{label} {why}")).with_cure(cure))
        };
        let again = format!("`muster resume {label} --allow-host {host}` goes on with it.");
        if entry.state().has_ended() {
            return refuse(format!("has ended ({})", entry.state()), again);
        }
        if entry.is_unclaimed() {
            return refuse(format!("is still {}", entry.state()), "Admit the host once it runs.".into());
        }
        if entry.fence().is_some_and(|fence| fence.network == Network::Off) {
            return refuse("has the network off for its commands".into(), format!("Stop it; {again}"));
        }
        ask::<()>(&entry, Call::Allow { host: host.clone() }).await?;
        Ok(self.store()?.current(entry.id)?.record())
    }

    /// What the processes of each launch that runs use at this moment, by its launch id.
    #[doc(hidden)]
    pub fn resource_use(&self) -> Result<Vec<(String, ResourceUse)>> {
        if let Some(answers) = self.ask_each::<Vec<_>>(&far::Call::ResourceUse) {
            return Ok(self.partial(answers)?.concat());
        }
        let measure = |entry: &Entry| {
            let mut used = ResourceUse { memory: Size(0), processor_seconds: 0.0, processes: 0 };
            for member in entry.live_owner().and(entry.members())?.below_supervisor() {
                let Some(load) = os::load(member.pid) else { continue };
                used.memory = Size(used.memory.0 + load.memory);
                used.processes += load.threads;
                used.processor_seconds += os::processor_time(member.pid).unwrap_or_default().as_secs_f64();
            }
            Some((entry.id.to_string(), used))
        };
        Ok(self.live_entries()?.iter().filter_map(measure).collect())
    }
}
