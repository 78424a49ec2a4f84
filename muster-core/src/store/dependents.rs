//! `--after`: the launches that wait for another are let go, or skipped, in the transaction that ends it.

use rusqlite::Connection;

use super::queries::select;
use super::{Fault, update_alone};
use crate::model::choice::EndReason;
use crate::model::entry::{Ending, Entry};

/// Does nothing unless `first` is over. Those that come after a skipped one are skipped in turn.
pub(super) fn release(db: &Connection, first: &Entry) -> Result<(), Fault> {
    let mut over = Vec::from_iter(first.final_verdict().map(|verdict| (first.id, first.label(), verdict)));
    while let Some((id, label, verdict)) = over.pop() {
        for waiting in select(db, "WHERE after_id = ? AND queued_for IS NOT NULL", [id.to_string()])? {
            if !waiting.job.is_blocked || waiting.job.rerun.is_some() || waiting.is_copy() {
                continue;
            }
            let (_, changed) = update_alone(db, waiting.id, |entry| match verdict.is_good() {
                true => entry.unblock(),
                false => entry
                    .end(Ending::because(EndReason::Skipped, format!("it comes after {label}, which is {verdict}"))),
            })?;
            over.extend(changed.final_verdict().map(|verdict| (changed.id, changed.label(), verdict)));
        }
    }
    Ok(())
}

/// Lets `waiting` go on, or skips it, if the launch that it comes after is over. An earlier release may have ended that
/// launch without doing so.
pub(super) fn check(db: &Connection, waiting: &Entry) -> Result<(), Fault> {
    let Some(after) = waiting.job.after.filter(|_| waiting.job.is_blocked && waiting.job.rerun.is_none()) else {
        return Ok(());
    };
    match select(db, "WHERE id = ?", [after.to_string()])?.pop() {
        Some(first) => release(db, &super::liveness::reconcile_within(db, first)?),
        None => {
            let gone = Ending::because(EndReason::Skipped, "the launch that it comes after has no record any more");
            super::update(db, waiting.id, |entry| entry.end(gone)).map(drop)
        }
    }
}
