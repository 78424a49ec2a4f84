//! Waiting with a limit.

use std::time::Duration;

/// Runs `work` until it is done or `limit` has passed, for a caller that goes on the same way after either.
pub(crate) async fn wait_at_most<T>(limit: Duration, work: impl Future<Output = T>) {
    tokio::select! {
        biased;
        _ = work => {}
        () = tokio::time::sleep(limit) => {}
    }
}

/// Returns at the time `at`. The clock is read again each minute, since a timer stands still while the machine sleeps.
pub(crate) async fn sleep_until_clock(at: jiff::Timestamp) {
    while let Ok(left) = Duration::try_from(at.duration_since(jiff::Timestamp::now())) {
        tokio::time::sleep(left.min(Duration::from_secs(60)) + Duration::from_millis(1)).await;
    }
}
