//! Admitting a launch: its request key and the cap, decided under one lock.

use rusqlite::{Connection, OptionalExtension};

use super::liveness::settle_within;
use super::queries::{LIVE, select};
use super::{Fault, Store, save};
use crate::error::{Error, Result};
use crate::model::entry::Entry;

/// A request key, and a digest of the request that it is bound to.
pub(crate) struct Key {
    /// Whose key it is. Local callers share the empty name.
    pub requester: String,
    pub key: String,
    pub fingerprint: String,
}

pub(crate) enum Reservation {
    Made,
    /// The key already stands for this launch.
    Repeated(Box<Entry>),
}

impl Store {
    pub fn reserve(&self, entry: &Entry, key: Option<&Key>, cap: usize) -> Result<Reservation> {
        // A key that a power cut forgot would let the same work start twice.
        let sync = |mode| self.read(|db| Ok(db.pragma_update(None, "synchronous", mode)?));
        key.map(|_| sync("FULL")).transpose()?;
        let reservation = self.write(|db| {
            if let Some(earlier) = key.map(|key| bound_to(db, key)).transpose()?.flatten() {
                return Ok(Reservation::Repeated(Box::new(earlier)));
            }
            if !has_room(db, cap)? {
                return Err(Error::refused(
                    format!("{cap} launches are running, which is as many as `max_concurrent` allows"),
                    "Stop one (`muster list --live`), or raise the limit in config.toml.",
                )
                .into());
            }
            save(db, None, entry, &serde_json::to_string(entry)?)?;
            if let Some(key) = key {
                let row = [&key.requester, &key.key, &key.fingerprint, &entry.id.to_string()];
                db.execute("INSERT INTO request_keys VALUES (?, ?, ?, ?)", row)?;
            }
            Ok(Reservation::Made)
        });
        key.map(|_| sync("NORMAL")).transpose()?;
        reservation
    }
}

fn bound_to(db: &Connection, key: &Key) -> Result<Option<Entry>, Fault> {
    let sql = "SELECT fingerprint, launch_id FROM request_keys WHERE requester = ? AND key = ?";
    let bound: Option<(String, String)> =
        db.query_row(sql, [&key.requester, &key.key], |row| Ok((row.get(0)?, row.get(1)?))).optional()?;
    let Some((fingerprint, id)) = bound else { return Ok(None) };
    let refuse = |why| Err(Error::refused(format!("the request key `{}` {why}", key.key), "Use a new key.").into());
    if fingerprint != key.fingerprint {
        return refuse(format!("belongs to the launch {id}, which was asked for with different parameters"));
    }
    match select(db, "WHERE id = ?", [&id])?.pop() {
        Some(entry) => Ok(Some(entry)),
        None => refuse(format!("belongs to the launch {id}, which has ended and been pruned")),
    }
}

fn has_room(db: &Connection, cap: usize) -> Result<bool, Fault> {
    let unended: i64 = db.query_row("SELECT count(*) FROM launches WHERE ended_at IS NULL", [], |row| row.get(0))?;
    if (unended as usize) < cap {
        return Ok(true);
    }
    let mut taken = 0;
    for entry in select(db, LIVE, [])? {
        taken += usize::from(settle_within(db, entry)?.holds_slot());
    }
    Ok(taken < cap)
}
