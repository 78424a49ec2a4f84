//! `stop` closes one terminal, and no other.

use crate::conformance::bench::Bench;
use crate::conformance::probe::Request;
use crate::conformance::{Verdict, require};

const STILL_OPEN: &str = "`is_open` is still true after `stop`";

pub async fn stop_ends_the_session(bench: &Bench) -> Verdict {
    let mut session = bench.start("1").await?;
    bench.stop(&session.terminal).await?;
    bench.wait_while(async || session.is_running().await, "the command still runs after `stop`").await?;
    bench.wait_while(async || bench.is_open(&session.terminal).await, STILL_OPEN).await
}

pub async fn stop_succeeds_after_the_end(bench: &Bench) -> Verdict {
    let mut session = bench.start("1").await?;
    session.request(Request::Exit).await?;
    bench.stop(&session.terminal).await?;
    bench.wait_while(async || bench.is_open(&session.terminal).await, STILL_OPEN).await?;
    bench.stop(&session.terminal).await
}

/// The first id is a prefix of the second. A host that matches loosely finds the second once
/// the first is gone, so the first is stopped twice.
pub async fn stop_spares_other_sessions(bench: &Bench) -> Verdict {
    let (mut first, mut second) = (bench.start("1").await?, bench.start("12").await?);
    bench.stop(&first.terminal).await?;
    bench.wait_while(async || first.is_running().await, "the command still runs after `stop`").await?;
    bench.stop(&first.terminal).await?;
    require(bench.is_intact(&mut second).await?, "`stop` ended another session, whose id starts alike")?;
    bench.wait_while(async || bench.is_open(&first.terminal).await, "`is_open` answers for another session").await
}
