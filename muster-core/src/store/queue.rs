//! The order in which queued launches get a slot, and the holds that rate limits put on them.
//!
//! When a hold runs out, one launch goes ahead as a probe and the hold starts again. If that
//! launch finishes a turn the hold is lifted; if it too is limited, the hold doubles.

use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};

use super::liveness::reconcile_within;
use super::queries::select;
use super::reserve::{NOT_QUEUED, has_room};
use super::{Fault, Store, update};
use crate::error::Result;
use crate::model::choice::State;
use crate::model::entry::{Entry, Phase};
use crate::model::id::LaunchId;
use crate::model::record::WaitingFor;

const LONGEST_HOLD_MS: i64 = 3_600_000;
const READY: &str = "WHERE queued_for IS NOT NULL AND queued_for NOT IN (SELECT account FROM holds WHERE until > ?1)";

const AHEAD: &str = "seq < (SELECT seq FROM launches WHERE id = ?2)";

pub(crate) enum Admission {
    /// It now holds a slot.
    Admitted,
    /// It has left the queue some other way.
    Gone,
    /// Ask again when the registry changes, the owner of one of `behind` dies, or `hold` is over.
    Wait { behind: Vec<Entry>, hold: Option<Duration> },
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Until when `account` is held, and why.
pub(super) fn hold_on(db: &Connection, account: &str) -> Result<Option<(i64, String)>, Fault> {
    let mut statement = db.prepare_cached("SELECT until, why FROM holds WHERE account = ? AND until > ?")?;
    Ok(statement.query_row(params![account, now()], |row| Ok((row.get(0)?, row.get(1)?))).optional()?)
}

/// How many queued launches would take a slot at once, up to `most`.
pub(super) fn ready_count(db: &Connection, most: usize) -> Result<usize, Fault> {
    let mut count = 0;
    for entry in select(db, &format!("{READY} LIMIT ?2"), [now(), most as i64])? {
        count += usize::from(reconcile_within(db, entry)?.state() == State::Queued);
    }
    Ok(count)
}

impl Store {
    /// Gives the queued launch `id` a slot, if it is its turn and one is free.
    pub fn admit(&self, id: LaunchId, cap: usize) -> Result<Admission> {
        let entry = self.get(id)?;
        let Phase::Queued { waiter, held: shown } = entry.phase.clone() else { return Ok(Admission::Gone) };
        let hold = self.read(|db| hold_on(db, &entry.account()))?;
        let held = hold.as_ref().map(|(until, why)| {
            let until = Timestamp::from_millisecond(*until).unwrap_or_default();
            let detail = format!("{} is held until {until:.0} for a rate limit: {why}", entry.account());
            WaitingFor::other("rate-limit", &detail)
        });
        if held != shown {
            self.update(id, |entry| {
                if entry.state() == State::Queued {
                    entry.phase = Phase::Queued { waiter, held };
                }
            })?;
        }
        if let Some((until, _)) = hold {
            let hold = Duration::from_millis((until - now()).max(0) as u64 + 1);
            return Ok(Admission::Wait { behind: Vec::new(), hold: Some(hold) });
        }
        let ahead = format!("{READY} AND {AHEAD} ORDER BY seq DESC LIMIT 1");
        while let Some(ahead) = self.read(|db| select(db, &ahead, params![now(), id.to_string()]))?.pop() {
            let ahead = self.reconcile(ahead)?;
            if ahead.state() == State::Queued {
                return Ok(Admission::Wait { behind: vec![ahead], hold: None });
            }
        }
        self.write(|db| {
            if !has_room(db, cap)? {
                return Ok(Admission::Wait { behind: select(db, NOT_QUEUED, [])?, hold: None });
            }
            if hold_on(db, &entry.account())?.is_some() {
                return Ok(Admission::Wait { behind: Vec::new(), hold: Some(Duration::ZERO) });
            }
            let entry = update(db, id, |entry| {
                if entry.state() == State::Queued {
                    entry.phase = Phase::Reserved { launcher: waiter };
                }
            })?;
            db.execute("DELETE FROM holds WHERE until < ?", [now() - LONGEST_HOLD_MS])?;
            let probe = "UPDATE holds SET until = ? + length, is_probing = 1 WHERE account = ?";
            db.execute(probe, params![now(), entry.account()])?;
            Ok(if entry.ending().is_none() { Admission::Admitted } else { Admission::Gone })
        })
    }

    /// How many launches that are not held stand before `id`.
    pub fn places_ahead(&self, id: LaunchId) -> Result<u32> {
        let sql = format!("SELECT count(*) FROM launches {READY} AND {AHEAD}");
        self.read(|db| Ok(db.prepare_cached(&sql)?.query_row(params![now(), id.to_string()], |row| row.get(0))?))
    }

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
