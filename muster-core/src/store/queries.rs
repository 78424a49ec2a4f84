//! Reading the registry. Entries come as stored; `liveness` checks them against the system.

use jiff::Timestamp;
use rusqlite::{Connection, Params};

use super::{Fault, Store};
use crate::error::{Error, ErrorKind, Result};
use crate::model::entry::Entry;
use crate::model::event::Event;
use crate::model::id::LaunchId;

pub(super) fn missing(id: LaunchId) -> Error {
    Error::new(ErrorKind::NotFound, format!("the launch {id} is no longer in the registry"))
}

fn each(db: &Connection, clause: &str, params: impl Params, mut take: impl FnMut(Entry)) -> Result<(), Fault> {
    let mut statement = db.prepare_cached(&format!("SELECT entry FROM launches {clause}"))?;
    let mut rows = statement.query(params)?;
    while let Some(row) = rows.next()? {
        take(serde_json::from_slice(row.get_ref(0)?.as_bytes().unwrap_or_default())?);
    }
    Ok(())
}

pub(super) fn select(db: &Connection, clause: &str, params: impl Params) -> Result<Vec<Entry>, Fault> {
    let mut entries = Vec::new();
    each(db, clause, params, |entry| entries.push(entry))?;
    Ok(entries)
}

pub(super) const LIVE: &str = "WHERE ended_at IS NULL ORDER BY seq";

impl Store {
    fn select(&self, clause: &str, params: impl Params) -> Result<Vec<Entry>> {
        self.read(|db| select(db, clause, params))
    }

    pub fn find(&self, id: LaunchId) -> Result<Option<Entry>> {
        Ok(self.select("WHERE id = ?", [id.to_string()])?.pop())
    }

    pub fn get(&self, id: LaunchId) -> Result<Entry> {
        self.find(id)?.ok_or_else(|| missing(id))
    }

    /// Every entry, oldest first.
    pub fn each(&self, take: impl FnMut(Entry)) -> Result<()> {
        self.read(|db| each(db, "ORDER BY seq", [], take))
    }

    /// The entries that are not known to have ended, oldest first.
    pub fn unended(&self) -> Result<Vec<Entry>> {
        self.select(LIVE, [])
    }

    pub(super) fn each_unended(&self, take: impl FnMut(Entry)) -> Result<()> {
        self.read(|db| each(db, LIVE, [], take))
    }

    /// A few of the entries whose id starts with `prefix`.
    pub fn with_id_prefix(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.select("WHERE id >= ?1 AND id < ?1 || '~' LIMIT 8", [prefix])
    }

    /// The entries of the conversation that the agent calls `id`, newest first.
    pub fn with_agent_id(&self, id: &str) -> Result<Vec<Entry>> {
        self.select("WHERE agent_id = ? ORDER BY seq DESC", [id.to_lowercase()])
    }

    /// The entries with this slug: those that have not ended, and then the newest.
    pub fn with_slug(&self, slug: &str) -> Result<Vec<Entry>> {
        self.select("WHERE slug = ? ORDER BY ended_at IS NOT NULL, seq DESC LIMIT 1000", [slug])
    }

    pub fn last_ended(&self, count: u32) -> Result<Vec<Entry>> {
        self.select("WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?", [count])
    }

    /// A few of the entries that ended before `time` and have no worktree.
    pub fn plainly_expired(&self, time: Timestamp) -> Result<Vec<Entry>> {
        self.select("WHERE ended_at <= ? AND entry ->> 'worktree' IS NULL LIMIT 50", [time.as_millisecond()])
    }

    /// The entries whose scratch directory was kept for a time that is over.
    pub fn with_expired_scratch(&self) -> Result<Vec<Entry>> {
        self.select("WHERE scratch_until <= ?", [Timestamp::now().as_millisecond()])
    }

    /// The next events after `cursor`, of one launch or of all, in order; at most a thousand.
    pub fn events_after(&self, cursor: u64, of: Option<LaunchId>) -> Result<Vec<Event>> {
        self.read(|db| {
            let whose = if of.is_some() { "launch_id = ?2" } else { "?2 IS NULL" };
            let sql =
                format!("SELECT cursor, event FROM events WHERE cursor > ?1 AND {whose} ORDER BY cursor LIMIT 1000");
            let mut statement = db.prepare_cached(&sql)?;
            let params = (i64::try_from(cursor).unwrap_or(i64::MAX), of.map(|id| id.to_string()));
            let rows = statement.query_map(params, |row| Ok((row.get::<_, i64>(0)?, row.get::<_, String>(1)?)))?;
            rows.map(|row| {
                let (cursor, json) = row?;
                Ok(Event { cursor: cursor as u64, ..serde_json::from_str(&json)? })
            })
            .collect()
        })
    }

    /// The cursor of the newest event.
    pub fn last_cursor(&self) -> Result<u64> {
        self.read(|db| {
            Ok(db.query_row("SELECT coalesce(max(cursor), 0) FROM events", [], |row| row.get::<_, i64>(0))? as u64)
        })
    }

    /// Removes ended launches and their events. Their request keys stay.
    pub fn forget(&self, ids: &[LaunchId]) -> Result<()> {
        let ids = serde_json::json!(ids).to_string();
        self.write(|db| {
            db.execute("DELETE FROM events WHERE launch_id IN (SELECT value FROM json_each(?))", [&ids])?;
            db.execute("DELETE FROM launches WHERE id IN (SELECT value FROM json_each(?))", [&ids])?;
            Ok(())
        })
    }
}
