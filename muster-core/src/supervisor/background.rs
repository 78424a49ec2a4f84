//! Ends the wait of a turn for commands that the agent left running.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::Supervisor;
use crate::runtime::{AgentEvent, Hold};
use crate::sys::os;
use crate::sys::process::{lineage, own_descendants};

/// A process that listens on a port both before and after this time is taken for a server.
const SERVING_TIME: Duration = Duration::from_secs(2);

impl Supervisor {
    /// A server does not end by itself, so it is not waited for. Any other command is, up to the limit.
    pub(super) async fn limit_background_waits(&self) -> Infallible {
        let tracker = &self.context.tracker;
        // The agent may listen too, and so may the servers of earlier turns.
        let mut known = if self.session.get().is_some() { own_descendants() } else { Vec::new() };
        let mut turns = tracker.status().turns;
        loop {
            tracker.until(|status| matches!(status.hold, Some(Hold::Commands(_))) || status.turns != turns).await;
            let before = tracker.status();
            if std::mem::replace(&mut turns, before.turns) != before.turns {
                known = own_descendants();
            }
            let Some(Hold::Commands(count)) = before.hold else { continue };
            let limit = self.limits.background_wait;
            tokio::select! {
                biased;
                () = tracker.until(|now| (now.hold, now.turns) != (before.hold, before.turns)) => {}
                () = servers_found(count, &known) => tracker.emit(AgentEvent::WaitOver),
                () = sleep(limit.unwrap_or_default()), if limit.is_some() => tracker.emit(AgentEvent::WaitOver),
            }
        }
    }
}

/// Returns once `count` processes that are not `known` are servers.
async fn servers_found(count: usize, known: &[i32]) {
    loop {
        let mut new = own_descendants();
        new.retain(|pid| !known.contains(pid));
        let listening = os::servers_among(new);
        sleep(SERVING_TIME).await;
        if listening.len() >= count {
            // A server's workers listen too.
            let still = os::servers_among(listening);
            let is_worker = |pid: i32| lineage(pid).skip(1).any(|above| still.contains(&above.pid));
            if still.iter().filter(|&&pid| !is_worker(pid)).count() >= count {
                return;
            }
        }
    }
}
