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
