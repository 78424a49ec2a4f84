//! Admitting a launch: its request key, what it must have to itself, and the cap, under one lock.

use std::collections::HashSet;

use rusqlite::{Connection, OptionalExtension};

use super::holds::hold_on;
use super::liveness::reconcile_within;
use super::queries::{LIVE, select, select_all};
use super::{Fault, Setting, Store, dependents, queue, save, update};
use crate::error::{Error, Result};
use crate::model::budget::DayCap;
use crate::model::choice::EndReason;
use crate::model::entry::{Ending, Entry, Phase};
use crate::model::id::LaunchId;
use crate::model::job::BLOCKED;
use crate::model::record::WaitingFor;

/// A request key, and a digest of the request that it is bound to.
pub(crate) struct Key {
    /// Whose key it is. Local callers share the empty name.
    pub requester: String,
    pub key: String,
    pub fingerprint: String,
}

pub(crate) enum Reservation {
    Made,
    Queued,
    /// The key already stands for this launch.
    Repeated(Box<Entry>),
}

impl Store {
    /// The launch that `key` stands for. A key that was used for another request is refused.
    pub fn bound_to(&self, key: &Key) -> Result<Option<Entry>> {
        self.read(|db| bound_to(db, key))
    }

    /// Gives the launch the port that `choose` picks, knowing those of the other live launches.
    pub fn assign_port(&self, id: LaunchId, choose: impl FnOnce(&HashSet<u16>) -> Option<u16>) -> Result<u16> {
        self.write(|db| {
            let taken = select(db, NOT_QUEUED, [])?.into_iter().filter_map(|entry| entry.port).collect();
            let port = choose(&taken).ok_or_else(|| {
                Error::unavailable("no ten ports in a row are free from 20000 to 32759", "Stop a launch or a server.")
            })?;
            update(db, id, |entry| entry.port = Some(port)).map(|_| port)
        })
    }

    /// Records `entry`, which is [`Phase::Reserved`]. With a `cap` of 0 it is queued in any case.
    pub fn reserve(&self, entry: &Entry, key: Option<&Key>, cap: usize, day: Option<&DayCap>) -> Result<Reservation> {
        let reserve = |db: &Connection| {
            if let Some(earlier) = key.map(|key| bound_to(db, key)).transpose()?.flatten() {
                return Ok(Reservation::Repeated(Box::new(earlier)));
            }
            refuse_rivals(db, entry)?;
            let must_wait = cap == 0
                || entry.job.after.is_some()
                || (entry.request.queue && hold_on(db, &entry.account(), day)?.is_some());
            if !must_wait && has_room(db, cap - queue::ready_count(db, cap, day)?)? {
                return insert(db, entry, key).map(|()| Reservation::Made);
            }
            if !entry.request.queue && !must_wait {
                return Err(Error::refused(
                    format!("`max_concurrent` is {cap}, and every slot is taken"),
                    "Pass `--queue` to wait for one, stop a launch (`muster list --live`), or raise the limit in config.toml.",
                )
                .into());
            }
            enqueue(db, entry.clone(), key, day).map(|()| Reservation::Queued)
        };
        // A key that a power cut forgot would let the same work start twice.
        if key.is_some() { self.write_with(Setting::Synced, reserve) } else { self.write(reserve) }
    }

    /// Queues all of `entries`, or none. Each must be listed after the one that it waits for.
    pub fn reserve_all(&self, entries: Vec<(Entry, Key)>, day: Option<&DayCap>) -> Result<()> {
        self.write_with(Setting::Synced, |db| {
            let in_use: HashSet<_> =
                select(db, LIVE, [])?.into_iter().filter_map(|entry| Some(entry.worktree?.path)).collect();
            for (entry, key) in entries {
                if entry.worktree.as_ref().is_some_and(|worktree| in_use.contains(&worktree.path)) {
                    refuse_rivals(db, &entry)?;
                }
                enqueue(db, entry, Some(&key), day)?;
            }
            Ok(())
        })
    }

    /// Takes a job that has never started out of the queue, unless another comes after it. Says whether it did.
    pub fn withdraw(&self, id: LaunchId) -> Result<bool> {
        self.write_with(Setting::Synced, |db| {
            let is_needed = has_dependents(db, id)?;
            let entry = update(db, id, |entry| {
                if entry.can_move() && !is_needed {
                    entry.job.is_moved = true;
                    entry.end(Ending::because(EndReason::Stop, "it has gone to a machine with a free slot"));
                }
            })?;
            if entry.job.is_moved {
                db.execute("DELETE FROM request_keys WHERE requester = 'batch' AND launch_id = ?", [id.to_string()])?;
            }
            Ok(entry.job.is_moved)
        })
    }

    pub fn has_dependents(&self, id: LaunchId) -> Result<bool> {
        self.read(|db| has_dependents(db, id))
    }

    /// How many launches wait for nothing but a slot.
    pub fn waiting_count(&self) -> Result<usize> {
        let sql = "SELECT count(*) FROM launches WHERE queued_for IS NOT NULL AND queued_for != ?";
        self.read(|db| Ok(db.query_row(sql, [BLOCKED], |row| row.get::<_, u32>(0))? as usize))
    }

    /// Whether `key` has ever stood for a launch.
    pub fn has_key(&self, key: &Key) -> Result<bool> {
        let sql = "SELECT 1 FROM request_keys WHERE requester = ? AND key = ?";
        self.read(|db| Ok(db.prepare_cached(sql)?.exists([&key.requester, &key.key])?))
    }
}

fn has_dependents(db: &Connection, id: LaunchId) -> Result<bool, Fault> {
    Ok(db.prepare_cached("SELECT 1 FROM launches WHERE after_id = ?")?.exists([id.to_string()])?)
}

fn insert(db: &Connection, entry: &Entry, key: Option<&Key>) -> Result<(), Fault> {
    save(db, None, entry, &serde_json::to_string(entry)?)?;
    if let Some(key) = key {
        let row = [&key.requester, &key.key, &key.fingerprint, &entry.id.to_string()];
        db.prepare_cached("INSERT OR REPLACE INTO request_keys VALUES (?, ?, ?, ?)")?.execute(row)?;
    }
    Ok(())
}

fn enqueue(db: &Connection, mut entry: Entry, key: Option<&Key>, day: Option<&DayCap>) -> Result<(), Fault> {
    let waiter = entry.owner().expect("a new entry has its launcher");
    let first = entry
        .job
        .after
        .map(|id| select(db, "WHERE id = ?", [id.to_string()]))
        .transpose()?
        .and_then(|mut found| found.pop());
    let held = match first {
        Some(first) => Some(WaitingFor::other("after", &format!("it comes after {}", first.label()))),
        None => hold_on(db, &entry.account(), day)?.map(|(_, held)| held),
    };
    entry.job.is_blocked = entry.job.after.is_some();
    entry.phase = Phase::Queued { waiter, held };
    insert(db, &entry, key)?;
    dependents::check(db, &entry)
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
    match select_all(db, "WHERE id = ?", [&id])?.pop() {
        Some(entry) => Ok(Some(entry)),
        None => refuse(format!("belongs to the launch {id}, which has ended and been pruned")),
    }
}

/// A worktree, and a conversation, have one launch at a time.
fn refuse_rivals(db: &Connection, entry: &Entry) -> Result<(), Fault> {
    let continued = |entry: &Entry| entry.request.resume.clone().filter(|_| !entry.request.fork_session);
    let (conversation, worktree) = (continued(entry), entry.worktree.as_ref());
    if conversation.is_none() && worktree.is_none() {
        return Ok(());
    }
    // Looking for the text first spares the reading of a long queue.
    let sought = [worktree.map(|worktree| &worktree.name), conversation.as_ref()]
        .map(|text| text.map(|text| format!("{text}\"")));
    for other in select(db, "WHERE ended_at IS NULL AND (instr(entry, ?1) OR instr(entry, ?2)) ORDER BY seq", sought)? {
        let holds = other.conversation.as_ref().map(|held| held.id.clone()).or_else(|| continued(&other));
        let (what, instead) = match (worktree, &other.worktree) {
            (Some(ours), Some(theirs)) if ours.path == theirs.path => {
                (format!("worktree `{}`", ours.name), "name another")
            }
            _ if conversation.is_some() && holds == conversation => {
                ("conversation".to_owned(), "pass `--fork-session`")
            }
            _ => continue,
        };
        let other = reconcile_within(db, other)?;
        if other.ending().is_none() {
            let message = format!("the {what} is in use by {}, which is {}", other.label(), other.state());
            return Err(Error::refused(message, format!("Wait for that launch, stop it, or {instead}.")).into());
        }
    }
    Ok(())
}

pub(super) const NOT_QUEUED: &str = "WHERE ended_at IS NULL AND queued_for IS NULL";

pub(super) fn has_room(db: &Connection, cap: usize) -> Result<bool, Fault> {
    let unended: i64 = db.query_row(&format!("SELECT count(*) FROM launches {NOT_QUEUED}"), [], |row| row.get(0))?;
    if (unended as usize) < cap {
        return Ok(true);
    }
    let entries = select(db, NOT_QUEUED, [])?;
    // A launch whose record cannot be read may be running.
    let mut taken = unended as usize - entries.len();
    for entry in entries {
        taken += usize::from(reconcile_within(db, entry)?.holds_slot());
    }
    Ok(taken < cap)
}
