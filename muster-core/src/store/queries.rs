//! Reading the registry. Entries come as stored; `liveness` checks them against the system.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::PoisonError;

use jiff::Timestamp;
use rusqlite::{Connection, Params};

use super::{Fault, Store, json};
use crate::error::{Error, ErrorKind, Result};
use crate::model::entry::Entry;
use crate::model::event::Event;
use crate::model::id::LaunchId;

pub(super) fn missing(id: LaunchId) -> Error {
    Error::new(ErrorKind::NotFound, format!("the launch {id} is no longer in the registry"))
}

pub(super) fn read_entry(stored: &[u8]) -> serde_json::Result<Entry> {
    json::read(stored).map(|(entry, unread)| Entry { unread, ..entry })
}

/// The rows that hold no record that can be read, each with its launch's id and the cause.
type Unreadable = Vec<(String, serde_json::Error)>;

fn each(db: &Connection, clause: &str, params: impl Params, mut take: impl FnMut(Entry)) -> Result<Unreadable, Fault> {
    let mut statement = db.prepare_cached(&format!("SELECT entry, id FROM launches {clause}"))?;
    let (mut rows, mut unreadable) = (statement.query(params)?, Vec::new());
    while let Some(row) = rows.next()? {
        match read_entry(row.get_ref(0)?.as_bytes().unwrap_or_default()) {
            Ok(entry) => take(entry),
            Err(cause) => {
                let id: String = row.get(1)?;
                tracing::warn!(%cause, id, "a record cannot be read");
                unreadable.push((id, cause));
            }
        }
    }
    Ok(unreadable)
}

/// The entries that can be read.
pub(super) fn select(db: &Connection, clause: &str, params: impl Params) -> Result<Vec<Entry>, Fault> {
    let mut entries = Vec::new();
    each(db, clause, params, |entry| entries.push(entry))?;
    Ok(entries)
}

/// Fails if one cannot be read, for a caller that must not take that for its absence.
pub(super) fn select_all(db: &Connection, clause: &str, params: impl Params) -> Result<Vec<Entry>, Fault> {
    let mut entries = Vec::new();
    match each(db, clause, params, |entry| entries.push(entry))?.pop() {
        Some((_, cause)) => Err(cause.into()),
        None => Ok(entries),
    }
}

pub(super) const LIVE: &str = "WHERE ended_at IS NULL ORDER BY seq";

impl Store {
    fn select(&self, clause: &str, params: impl Params) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.each_where(clause, params, |entry| entries.push(entry))?;
        Ok(entries)
    }

    fn each_where(&self, clause: &str, params: impl Params, take: impl FnMut(Entry)) -> Result<()> {
        let unreadable = self.read(|db| each(db, clause, params, take))?;
        self.unreadable.lock().unwrap_or_else(PoisonError::into_inner).extend(unreadable.into_iter().map(|(id, _)| id));
        Ok(())
    }

    /// Names the launches that were left out of a list so far.
    pub fn warning(&self) -> Option<String> {
        let ids = self.unreadable.lock().unwrap_or_else(PoisonError::into_inner);
        let more = if ids.len() > 1 { format!(", and {} more,", ids.len() - 1) } else { String::new() };
        let cure = "If a newer Muster wrote it, use that version.";
        Some(format!("the record of the launch {}{more} cannot be read, and is left out. {cure}", ids.first()?))
    }

    pub fn find(&self, id: LaunchId) -> Result<Option<Entry>> {
        Ok(self.read(|db| select_all(db, "WHERE id = ?", [id.to_string()]))?.pop())
    }

    pub fn get(&self, id: LaunchId) -> Result<Entry> {
        self.find(id)?.ok_or_else(|| missing(id))
    }

    /// Every entry, oldest first.
    pub fn each(&self, take: impl FnMut(Entry)) -> Result<()> {
        self.each_where("ORDER BY seq", [], take)
    }

    /// The entries from the newest back, for as long as `take` asks for more.
    pub fn each_newest_first(&self, mut take: impl FnMut(Entry) -> ControlFlow<()>) -> Result<()> {
        const PAGE: i64 = 256;
        let newest = "SELECT coalesce(max(seq), 0) FROM launches WHERE seq <= ?";
        let mut last = i64::MAX;
        loop {
            last = self.read(|db| Ok(db.query_row(newest, [last], |row| row.get(0))?))?;
            if last == 0 {
                return Ok(());
            }
            let page = self.select("WHERE seq <= ?1 AND seq > ?1 - ?2 ORDER BY seq DESC", [last, PAGE])?;
            if page.into_iter().try_for_each(&mut take).is_break() {
                return Ok(());
            }
            last -= PAGE;
        }
    }

    /// The entries that are not known to have ended, oldest first.
    pub(super) fn each_unended(&self, take: impl FnMut(Entry)) -> Result<()> {
        self.each_where(LIVE, [], take)
    }

    /// A few of the entries whose id starts with `prefix`.
    pub fn with_id_prefix(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.read(|db| select_all(db, "WHERE id >= ?1 AND id < ?1 || '~' LIMIT 8", [prefix]))
    }

    /// The entries of the conversation that the agent calls `id`, newest first.
    pub fn with_agent_id(&self, id: &str) -> Result<Vec<Entry>> {
        self.select("WHERE agent_id = ? ORDER BY seq DESC", [id.to_lowercase()])
    }

    /// The entries with this slug: those that have not ended, and then the newest.
    pub fn with_slug(&self, slug: &str) -> Result<Vec<Entry>> {
        self.select("WHERE slug = ? ORDER BY ended_at IS NOT NULL, seq DESC LIMIT 1000", [slug])
    }

    /// The entries of a group, oldest first.
    pub fn in_group(&self, group: &str) -> Result<Vec<Entry>> {
        let mut entries = self.select("WHERE in_group = ? ORDER BY seq", [group])?;
        entries.retain(|entry| !entry.job.is_moved);
        Ok(entries)
    }

    pub fn group_names(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT in_group FROM launches WHERE in_group IS NOT NULL LIMIT 50";
        self.read(|db| Ok(db.prepare(sql)?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?))
    }

    /// The launches that are neither queued nor known to have ended, as they truly are.
    pub fn started(&self) -> Result<Vec<Entry>> {
        let entries = self.select(super::reserve::NOT_QUEUED, [])?.into_iter().map(|entry| self.reconcile(entry));
        Ok(entries.collect::<Result<Vec<_>>>()?.into_iter().filter(|entry| entry.ending().is_none()).collect())
    }

    /// The helpers of `parent` that are not known to have ended.
    pub fn helpers_of(&self, parent: LaunchId) -> Result<Vec<Entry>> {
        // Looking for the text first spares the reading of a long queue.
        let mut entries =
            self.select("WHERE ended_at IS NULL AND instr(entry, ?) ORDER BY seq", [parent.to_string()])?;
        entries.retain(|entry| entry.caller.parent() == Some(parent));
        Ok(entries)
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
            let sql = format!("SELECT cursor, event FROM events WHERE cursor > ?1 AND {whose} ORDER BY cursor");
            let mut statement = db.prepare_cached(&sql)?;
            let mut rows = statement.query((i64::try_from(cursor).unwrap_or(i64::MAX), of.map(|id| id.to_string())))?;
            let mut events = Vec::new();
            while events.len() < 1000
                && let Some(row) = rows.next()?
            {
                let cursor = row.get::<_, i64>(0)? as u64;
                match json::read(row.get_ref(1)?.as_bytes().unwrap_or_default()) {
                    Ok((event, _)) => events.push(Event::with_cursor(event, cursor)),
                    Err(cause) => tracing::warn!(%cause, cursor, "an event cannot be read"),
                }
            }
            Ok(events)
        })
    }

    /// The launches that have had an event after `cursor`, and the cursor to go on from.
    pub fn changed_after(&self, cursor: u64) -> Result<(HashSet<LaunchId>, u64)> {
        self.read(|db| {
            let mut statement =
                db.prepare_cached("SELECT cursor, launch_id FROM events WHERE cursor > ? ORDER BY cursor")?;
            let mut rows = statement.query([cursor as i64])?;
            let (mut ids, mut last) = (HashSet::new(), cursor);
            while let Some(row) = rows.next()? {
                last = row.get::<_, i64>(0)? as u64;
                ids.extend(LaunchId::parse(&row.get::<_, String>(1)?));
            }
            Ok((ids, last))
        })
    }

    /// The cursor of the newest event.
    pub fn last_cursor(&self) -> Result<u64> {
        self.read(|db| {
            Ok(db.query_row("SELECT coalesce(max(cursor), 0) FROM events", [], |row| row.get::<_, i64>(0))? as u64)
        })
    }

    /// Removes ended launches and their events. Their request keys stay, but for those of a batch's jobs that never ran.
    pub fn forget(&self, ids: &[LaunchId]) -> Result<()> {
        let ids = serde_json::json!(ids).to_string();
        self.write(|db| {
            let never_ran = "DELETE FROM request_keys WHERE ?1 != '[]' AND requester = 'batch' AND launch_id IN (
                SELECT id FROM launches WHERE id IN (SELECT value FROM json_each(?1)) AND entry ->> '$.job.started_at' IS NULL)";
            db.execute(never_ran, [&ids])?;
            db.execute("DELETE FROM events WHERE launch_id IN (SELECT value FROM json_each(?))", [&ids])?;
            db.execute("DELETE FROM launches WHERE id IN (SELECT value FROM json_each(?))", [&ids])?;
            Ok(())
        })
    }
}
