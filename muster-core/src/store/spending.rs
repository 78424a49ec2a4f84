//! What has been spent: by the whole home on each day, and by the helpers of each launch.

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::queries::select;
use super::{Fault, Store, update_alone};
use crate::error::Result;
use crate::model::budget::DayCap;
use crate::model::entry::Entry;
use crate::model::id::LaunchId;
use crate::model::record::Usage;

/// Costs are added up by the quarter of an hour, since a day begins at one of those in every time zone.
fn quarter(time: Timestamp) -> i64 {
    time.as_second().div_euclid(15 * 60)
}

/// Passes on what the launch has used between `before` and `after`.
pub(super) fn count(db: &Connection, before: &Entry, after: &Entry) -> Result<(), Fault> {
    let cost = |usage: Option<Usage>| usage.and_then(|usage| usage.cost_usd).unwrap_or(0.0);
    // The cost can fall, when an agent's own figure replaces one that was worked out from the price.
    let dollars = cost(after.usage) - cost(before.usage);
    if dollars != 0.0 {
        let sql = "INSERT INTO spending VALUES (?1, ?2) ON CONFLICT DO UPDATE SET dollars = dollars + ?2";
        db.prepare_cached(sql)?.execute(params![quarter(Timestamp::now()), dollars])?;
    }
    let (was, is) = (before.spent(), after.spent());
    if let Some(parent) = after.caller.parent().filter(|_| was != is)
        && !select(db, "WHERE id = ?", [parent.to_string()])?.is_empty()
    {
        let more = Usage { cost_usd: is.cost_usd.map(|cost| cost - was.cost_usd.unwrap_or(0.0)), ..is.since(was) };
        update_alone(db, parent, |entry| entry.job.helpers_used = Some(more.plus(entry.job.helpers_used)))?;
    }
    Ok(())
}

pub(super) fn is_day_spent(db: &Connection, cap: &DayCap) -> Result<bool, Fault> {
    let sql = "SELECT total(dollars) FROM spending WHERE quarter >= ?";
    Ok(db.prepare_cached(sql)?.query_row([quarter(cap.today().0)], |row| row.get::<_, f64>(0))? >= cap.dollars)
}

impl Store {
    /// Says which cap has been reached, if one has: the day's, the launch's own, or that of a launch above it.
    pub fn reached_cap(&self, id: LaunchId, day: Option<&DayCap>) -> Result<Option<String>> {
        if let Some(day) = day
            && self.is_day_spent(day)?
        {
            return Ok(Some(day.notice()));
        }
        let mut next = Some(id);
        while let Some(entry) = next.map(|id| self.find(id)).transpose()?.flatten() {
            if let Some(reached) = entry.job.caps.reached_by(entry.spent()) {
                let who =
                    if entry.id == id { "it".to_owned() } else { format!("{}, with its helpers,", entry.label()) };
                return Ok(Some(format!("{who} {reached}")));
            }
            next = entry.caller.parent();
        }
        Ok(None)
    }

    pub fn is_day_spent(&self, cap: &DayCap) -> Result<bool> {
        self.read(|db| is_day_spent(db, cap))
    }
}
