//! The results that the command and the MCP server both give, and for which the core has no type.

use muster_core::{Muster, Record, Result};
use serde_json::{Value, json};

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

/// `ids`, and those of the group's jobs.
pub(crate) fn with_group(muster: &Muster, mut ids: Vec<String>, group: Option<&str>) -> Result<Vec<String>> {
    ids.extend(
        group.map(|group| muster.group(group)).transpose()?.into_iter().flatten().map(|record| record.launch_id),
    );
    Ok(ids)
}

/// Whether `record` is in the group, if one is given.
pub(crate) fn is_in(record: &Record, group: Option<&str>) -> bool {
    group.is_none_or(|group| record.group.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(group.trim())))
}
