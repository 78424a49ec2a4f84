//! The limits that end a launch: its time to live, its idle timeout, and `--once`.

use std::future::pending;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::Supervisor;
use crate::model::choice::EndReason;
use crate::model::entry::Activity;
use crate::runtime::Limits;

impl Supervisor {
    pub(super) async fn limit_reached(&self) -> EndReason {
        let Limits { ttl, idle_timeout, once, .. } = self.limits;
        // It counts from the launch's first run.
        let lived = self.claimed.job.started_at.and_then(|at| at.duration_until(Timestamp::now()).try_into().ok());
        let ttl = ttl.map(|ttl| ttl.saturating_sub(lived.unwrap_or_default()));
        let once = once && !self.claimed.job.has_rounds();
        tokio::select! {
            () = tokio::time::sleep(ttl.unwrap_or_default()), if ttl.is_some() => EndReason::Ttl,
            () = self.idle_for(idle_timeout.unwrap_or_default()), if idle_timeout.is_some() => EndReason::IdleTimeout,
            () = self.context.tracker.until(|status| status.turns > 0), if once => EndReason::Once,
            else => pending().await,
        }
    }

    /// Returns after `limit` with no output, input, turn or viewer.
    async fn idle_for(&self, limit: Duration) {
        let tracker = &self.context.tracker;
        // A viewer that comes and goes between two polls, and types nothing, is missed.
        let poll_interval = (limit / 6).clamp(Duration::from_millis(200), Duration::from_secs(300));
        let output = self.context.console.as_ref().map(|console| console.changes());
        let mut status = tracker.changes();
        let mut active = Instant::now();
        loop {
            sleep_until((active + limit).min(Instant::now() + poll_interval)).await;
            let has_changed = status.has_changed().unwrap_or(false);
            status.mark_unchanged();
            if has_changed || tracker.activity() == Activity::Busy || self.is_in_a_round() || self.is_watched().await {
                active = Instant::now();
            }
            if let Some(output) = &output {
                active = active.max(*output.borrow());
            }
            if active.elapsed() >= limit {
                return;
            }
        }
    }

    pub(super) async fn is_watched(&self) -> bool {
        let Some(placement) = &self.claimed.placement else { return false };
        if self.context.console.as_ref().is_some_and(|console| console.has_viewers()) {
            return true;
        }
        let ask = async {
            placement.find_host(&self.hosts).await.ok()?.is_attached(&placement.context, &placement.terminal).await.ok()
        };
        timeout(Duration::from_secs(30), self.context.reaper.pause_reaping(ask)).await == Ok(Some(true))
    }
}
