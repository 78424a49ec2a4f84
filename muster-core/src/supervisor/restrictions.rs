//! Puts a launch's hosts and resources in force, and records how it meets them.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Supervisor;
use crate::control::NetworkState;
use crate::error::{Error, Result, Trace};
use crate::limits::{Enforcer, LimitPlan};
use crate::model::choice::EndReason;
use crate::model::entry::Ending;
use crate::model::hosts::AllowedHost;
use crate::model::limits::LimitUse;
use crate::network::{self, Proxy};
use crate::resources::Limiter;
use crate::sys::os;

const NAMED_REFUSALS: usize = 20;
/// The least time between two writes of the traffic.
const SAVE_PAUSE: Duration = Duration::from_secs(1);

/// What the registry was last told.
#[derive(Default)]
pub(super) struct Recorded(RefCell<LimitUse>);

impl Supervisor {
    fn proxy(&self) -> Option<&Proxy> {
        self.context.enforcer.get()?.proxy.as_ref()
    }

    pub(super) async fn enforce_limits(&self, mut plan: LimitPlan) -> Result<()> {
        let (id, mut earlier) = (self.claimed.id, Vec::new());
        if let Some(proxy) = &mut plan.proxy {
            // A person may have admitted more during an earlier run.
            proxy.hosts.extend(self.claimed.limits.allow_hosts.iter().flatten().cloned());
            earlier = network::load_traffic(&self.home.state(id).traffic())
                .or_trace("read the traffic so far")
                .unwrap_or_default();
        }
        let enforcer = Enforcer::start(plan, id, earlier).await?;
        self.context.enforcer.get_or_init(|| enforcer);
        self.record_limit_use();
        Ok(())
    }

    fn limiter(&self) -> Option<&Limiter> {
        self.context.enforcer.get()?.limiter.as_ref()
    }

    /// The processes that run by now are the agent itself.
    pub(super) fn protect_agent(&self) {
        if let Some(limiter) = self.limiter() {
            limiter.protect(os::children(self.recorder.tree().supervisor.pid));
        }
    }

    pub(super) async fn watch_limits(&self) -> Infallible {
        let Some(enforcer) = self.context.enforcer.get() else { return std::future::pending().await };
        let keep_traffic = async {
            let Some(proxy) = &enforcer.proxy else { return std::future::pending().await };
            loop {
                proxy.changed().await;
                self.save_traffic();
                self.record_limit_use();
                sleep(SAVE_PAUSE).await;
            }
        };
        tokio::select! {
            never = enforcer.watch(|| self.members().below_supervisor(), || self.record_limit_use()) => never,
            never = keep_traffic => never,
        }
    }

    fn save_traffic(&self) {
        if let Some(proxy) = self.proxy() {
            network::save_traffic(&self.home.state(self.claimed.id).traffic(), proxy.traffic())
                .or_trace("save the traffic");
        }
    }

    /// What the launch has used of its limits, in this run and earlier ones.
    fn limit_use(&self) -> LimitUse {
        let mut used = LimitUse { network_error: None, ..self.claimed.limit_use.clone() };
        if let Some(proxy) = self.proxy() {
            used.refused_hosts = proxy.refused(NAMED_REFUSALS);
            used.network_error = proxy.error();
        }
        if let Some(limiter) = self.limiter() {
            let counts = limiter.counts();
            used.cgroup = limiter.cgroup().map(|cgroup| cgroup.dir().to_owned());
            used.by = Some(limiter.by());
            used.peak_memory = used.peak_memory.max(Some(counts.peak_memory));
            used.memory_kills += counts.memory_kills;
            used.processes_refused += counts.processes_refused;
        }
        used
    }

    /// The peak is written only once it has grown by an eighth, and exactly at the end.
    pub(super) fn record_limit_use(&self) {
        let (now, mut recorded) = (self.limit_use(), self.recorded_limits.0.borrow_mut());
        let has_grown = now.peak_memory > recorded.peak_memory.map(|peak| peak + peak / 8);
        if has_grown || now != (LimitUse { peak_memory: now.peak_memory, ..recorded.clone() }) {
            recorded.clone_from(&now);
            self.recorder.writer.submit(move |row| {
                row.update(|entry| entry.limit_use.clone_from(&now)).or_trace("record how the launch meets its limits");
            });
        }
    }

    /// Makes memory the reason for the end, if the agent has died at that limit.
    pub(super) fn blame_memory(&self, ending: &mut Ending) {
        let Some(limiter) = self.limiter() else { return };
        limiter.look(Vec::new);
        let root_exit = self.root.borrow().as_ref().and_then(|root| root.exit.now());
        let has_failed = ending.error.is_some() || root_exit.is_some_and(|exit| !exit.is_success());
        let is_own_end = matches!(ending.reason, EndReason::Exit | EndReason::Error | EndReason::Startup);
        if let Some(limit) =
            self.claimed.limits.memory.filter(|_| is_own_end && has_failed && limiter.has_just_killed())
        {
            ending.reason = EndReason::Memory;
            ending.error = Some(format!(
                "{} was killed at its limit of {limit} of memory; `--memory` raises that",
                self.context.title
            ));
        }
    }

    /// Once no process is left: closes the proxy, removes the cgroup, and gives what is to be recorded.
    pub(super) fn finish_limits(&self) -> LimitUse {
        // An unconfined agent may have started other launches, which are in its cgroup too.
        let finish = |enforcer: &Enforcer| enforcer.finish(self.claimed.id, self.claimed.sandbox.confines());
        let is_clean = self.context.enforcer.get().is_some_and(finish);
        self.save_traffic();
        let used = self.limit_use();
        LimitUse { cgroup: used.cgroup.clone().filter(|_| !is_clean), ..used }
    }

    pub(super) fn network_state(&self) -> Result<NetworkState> {
        let proxy = self.proxy().ok_or_else(no_list)?;
        Ok(NetworkState { traffic: proxy.traffic(), ports: proxy.ports(), descriptors: proxy.loopback().descriptors() })
    }

    pub(super) async fn allow_host(&self, host: AllowedHost) -> Result<()> {
        self.proxy().ok_or_else(no_list)?.allow(&host)?;
        let change = move |entry: &mut crate::model::entry::Entry| {
            let hosts = entry.limits.allow_hosts.get_or_insert_default();
            hosts.extend((!hosts.contains(&host)).then(|| host.clone()));
        };
        self.recorder.writer.run(move |row| row.update(change).map(drop)).await
    }
}

fn no_list() -> Error {
    Error::new(crate::ErrorKind::WrongState, "its proxy does not run yet").with_cure("Try again once it has started.")
}
