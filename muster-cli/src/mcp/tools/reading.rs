//! The longer of the tools that only read.

use std::collections::VecDeque;

use muster_core::{Error, ErrorKind, Kind, Muster, ReportOptions, Result, Until};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{One, Timeout, duration, waited};
use crate::mcp::tool::Call;
use crate::results::{self, is_in, listed, scope};

/// The most of an output or a diff that a result holds. Escaped twice, it still fits a message.
const TEXT_LIMIT: usize = 512 << 10;
/// About as many records as fit a message.
const LIST_LIMIT: usize = 1000;

/// Another machine may take seconds to answer, and other calls must go on meanwhile.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::new(ErrorKind::System, cause.to_string()))?
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Report {
    /// Only this group's jobs, in place of those of the last 24 hours.
    group: Option<String>,
    /// The machine, by its name in the config, or `all`. The default is this one.
    on: Option<String>,
}

pub(super) async fn report(call: Call, Report { group, on }: Report) -> Result<Value> {
    let mut options = ReportOptions::default();
    options.group = group;
    let muster = scope(&call.muster, on.as_deref(), None)?;
    let mut report = blocking(move || muster.report(&options)).await?;
    // The totals still count them all.
    report.jobs.truncate(LIST_LIMIT / 2);
    Ok(json!(report))
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct List {
    kind: Option<Kind>,
    /// Leaves out those that have ended.
    #[serde(default)]
    live: bool,
    /// Only so many of the newest. Without it, more than 1000 are refused.
    limit: Option<usize>,
    /// Only the launches of this group.
    group: Option<String>,
    /// The machine, by its name in the config, or `all`. The default is this one.
    on: Option<String>,
}

pub(super) async fn list(call: Call, args: List) -> Result<Value> {
    blocking(move || list_now(&call.muster, args)).await
}

fn list_now(muster: &Muster, List { kind, live, limit, group, on }: List) -> Result<Value> {
    let muster = scope(muster, on.as_deref(), group.as_deref())?;
    let mut records = match &group {
        _ if live => muster.list_live(),
        Some(_) => muster.list(),
        None => muster.list_newest(limit.unwrap_or(LIST_LIMIT + 1), kind),
    }?;
    records.retain(|record| kind.is_none_or(|kind| record.kind == kind) && is_in(record, group.as_deref()));
    if limit.is_none() && records.len() > LIST_LIMIT {
        let message = format!("there are more launches than the limit of {LIST_LIMIT}");
        return Err(Error::new(ErrorKind::Refused, message).with_cure("Give `live` or `limit`."));
    }
    Ok(listed(&records[records.len().saturating_sub(limit.unwrap_or(LIST_LIMIT))..], &muster.take_unreachable()))
}

/// Keeps the end of what is written to it.
#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl std::io::Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(TEXT_LIMIT);
        self.bytes.drain(..excess);
        self.is_cut |= excess > 0;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Tail {
    fn result(mut self, id: &str, field: &str) -> Value {
        json!({"id": id, field: String::from_utf8_lossy(self.bytes.make_contiguous()), "truncated": self.is_cut})
    }
}

pub(super) async fn output(call: Call, One { id }: One) -> Result<Value> {
    let (record, mut tail) = (call.muster.show(&id)?, Tail::default());
    call.muster.output_tail(&record.launch_id, TEXT_LIMIT as u64 + 1, &mut tail).await?;
    Ok(tail.result(&record.id, "output"))
}

pub(super) async fn diff(call: Call, One { id }: One) -> Result<Value> {
    let diff = move || {
        let (record, mut tail) = (call.muster.show(&id)?, Tail::default());
        call.muster.diff(&record.launch_id, &mut tail)?;
        Ok(tail.result(&record.id, "diff"))
    };
    blocking(diff).await
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Wait {
    /// The launch to wait for.
    id: Option<String>,
    /// Several, in place of `id`. The result is then a list, unless `any` is set.
    #[serde(default)]
    ids: Vec<String>,
    /// The jobs of this group, in place of `id`.
    group: Option<String>,
    until: Option<Until>,
    /// Returns with the first that gets there.
    #[serde(default)]
    any: bool,
    /// Gives up after this long, and sets `timed_out`. Seconds, or a duration such as `10m`.
    timeout: Option<Timeout>,
}

pub(super) async fn wait(call: Call, args: Wait) -> Result<Value> {
    let (as_list, until, timeout) =
        (args.id.is_none() && !args.any, args.until.unwrap_or_default(), duration(args.timeout)?);
    let ids: Vec<String> = args.id.into_iter().chain(args.ids).collect();
    if ids.is_empty() && args.group.is_none() {
        return Err(Error::new(ErrorKind::Usage, "there is nothing to wait for").with_cure("Give `id` or `ids`."));
    }
    let wait = results::Wait { ids, group: args.group.as_deref(), until, any: args.any, timeout };
    Ok(waited(results::wait(&call.muster, wait).await?, as_list))
}
