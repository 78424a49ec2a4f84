//! The results that the command and the MCP server both give, and for which the core has no type.

use std::time::{Duration, Instant};

use muster_core::{ErrorKind, Muster, Record, Result, State, Unreachable, Until, Waited};
use serde_json::{Value, json};

use crate::print::tell;

pub(crate) async fn interrupt(muster: &Muster, id: &str) -> Result<Value> {
    let record = muster.show(id)?;
    Ok(json!({"id": record.id, "interrupted": muster.interrupt(&record.launch_id).await?}))
}

pub(crate) async fn decide(muster: &Muster, id: &str, request: Option<&str>, approve: bool) -> Result<Value> {
    let Record { id, launch_id, .. } = muster.show(id)?;
    let answered =
        if approve { muster.approve(&launch_id, request).await } else { muster.deny(&launch_id, request).await }?;
    Ok(json!({"id": id, "approved": approve, "request": answered}))
}

pub(crate) fn opened(record: &Record) -> Value {
    json!({"id": record.id, "opened": true, "terminal": record.terminal})
}

pub(crate) fn titled(record: &Record) -> Value {
    json!({"id": record.id, "title": record.title})
}

/// For the machine `on`, or else for those that have the group.
pub(crate) fn scope(muster: &Muster, on: Option<&str>, group: Option<&str>) -> Result<Muster> {
    match (on, group) {
        (Some(name), _) => muster.on(name),
        // A list is empty for a name that no group can have.
        (None, Some(group)) => muster.on_machines_of(group).or_else(|error| match error.kind() {
            ErrorKind::Usage => Ok(muster.clone()),
            _ => Err(error),
        }),
        (None, None) => Ok(muster.clone()),
    }
}

/// The records, and after them an entry for each machine that is missing, so that it cannot pass for an idle one.
pub(crate) fn listed(records: &[Record], unreachable: &[Unreachable]) -> Value {
    let missing =
        |away: &Unreachable| json!({"machine": away.machine, "state": State::Unreachable, "error": away.error});
    records.iter().map(|record| json!(record)).chain(unreachable.iter().map(missing)).collect()
}

/// What to wait for.
pub(crate) struct Wait<'a> {
    pub ids: Vec<String>,
    pub group: Option<&'a str>,
    pub until: Until,
    pub any: bool,
    pub timeout: Option<Duration>,
}

/// Waits for launches, and for a group's jobs. A queued job may move to another machine, where it is a new launch.
pub(crate) async fn wait(muster: &Muster, Wait { ids, group, until, any, timeout }: Wait<'_>) -> Result<Waited> {
    let began = Instant::now();
    let left = || timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
    let can_move =
        group.map(|group| muster.on_machines_of(group)).transpose()?.is_some_and(|on| on.machine_names().len() > 1);
    let mut earlier: Option<(Vec<String>, Result<Waited>)> = None;
    let mut has_told = false;
    loop {
        let jobs = match group.map(|group| muster.group(group)).transpose() {
            Err(error) if error.kind() == ErrorKind::Unreachable && left() != Some(Duration::ZERO) => {
                if !std::mem::replace(&mut has_told, true) {
                    tell(format_args!("{}; trying again", error.message()));
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
                continue;
            }
            jobs => jobs?.unwrap_or_default(),
        };
        let all: Vec<String> = ids.iter().cloned().chain(jobs.into_iter().map(|job| job.launch_id)).collect();
        if let Some((_, waited)) = earlier.filter(|(waited_for, _)| *waited_for == all) {
            return waited;
        }
        let waited =
            if any { muster.wait_any(&all, until, left()).await } else { muster.wait(&all, until, left()).await };
        if !can_move || waited.as_ref().is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            return waited;
        }
        earlier = Some((all, waited));
    }
}

/// Whether `record` is in the group, if one is given.
pub(crate) fn is_in(record: &Record, group: Option<&str>) -> bool {
    group.is_none_or(|group| record.group.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(group.trim())))
}
