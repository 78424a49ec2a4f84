//! What keeps a whole queue from starting: a rate limit of its account, or the day's budget.
//!
//! When a rate limit's hold runs out, one launch goes ahead as a trial and the hold starts again. If that launch
//! finishes a turn the hold is lifted; if it too is limited, the hold doubles.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Fault, Store, spending};
use crate::error::Result;
use crate::model::budget::DayCap;
use crate::model::record::WaitingFor;

const LONGEST_HOLD_MS: i64 = 3_600_000;

/// The queue whose launches cost nothing.
const WITHOUT_A_MODEL: &str = "shell";

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Until when `queue` is held, and what its launches show meanwhile.
pub(super) fn hold_on(
    db: &Connection,
    queue: &str,
    day: Option<&DayCap>,
) -> Result<Option<(Timestamp, WaitingFor)>, Fault> {
    if let Some(day) = day.filter(|_| queue != WITHOUT_A_MODEL)
        && spending::is_day_spent(db, day)?
    {
        let (until, detail) = (day.today().1, format!("{}; `[budget] per_day` in config.toml raises it", day.notice()));
        return Ok(Some((until, WaitingFor { until: Some(until), ..WaitingFor::other("budget", &detail) })));
    }
    let mut statement = db.prepare_cached("SELECT until, why FROM holds WHERE account = ? AND until > ?")?;
    let hold: Option<(i64, String)> =
        statement.query_row(params![queue, now()], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    Ok(hold.map(|(until, why)| {
        let until = Timestamp::from_millisecond(until).unwrap_or_default();
        (until, WaitingFor::other("rate-limit", &format!("{queue} is held until {until:.0} for a rate limit: {why}")))
    }))
}

/// A launch of `account` has been given a slot. If the account was held, this launch is the trial.
pub(super) fn start_probe(db: &Connection, account: &str) -> Result<(), Fault> {
    db.execute("DELETE FROM holds WHERE until < ?", [now() - LONGEST_HOLD_MS])?;
    db.execute("UPDATE holds SET until = ? + length, is_probing = 1 WHERE account = ?", params![now(), account])?;
    Ok(())
}

impl Store {
    /// Holds the queued launches of `account`, at first for `length`.
    pub fn hold(&self, account: &str, length: Duration, why: &str) -> Result<()> {
        let sql = "INSERT INTO holds VALUES (?1, ?2 + ?3, ?3, 0, ?4) ON CONFLICT DO UPDATE
                   SET length = max(?3, min(length * (1 + is_probing), ?5)),
                       until = ?2 + max(?3, min(length * (1 + is_probing), ?5)), is_probing = 0, why = ?4";
        let params = params![account, now(), length.as_millis() as i64, why, LONGEST_HOLD_MS];
        self.write(|db| Ok(db.execute(sql, params).map(drop)?))
    }

    /// A turn of `account` went through. If that turn `was_limited` itself, the limit is certainly over.
    pub fn lift_hold(&self, account: &str, was_limited: bool) -> Result<()> {
        let sql = "DELETE FROM holds WHERE account = ? AND (is_probing OR until <= ? OR ?)";
        self.write(|db| Ok(db.execute(sql, params![account, now(), was_limited]).map(drop)?))
    }
}
