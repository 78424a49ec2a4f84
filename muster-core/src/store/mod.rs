//! The registry: every launch, request key and event, in SQLite.

mod copies;
mod dependents;
mod holds;
mod journal;
mod json;
mod launch_log;
pub(crate) mod legacy;
mod liveness;
mod notifier;
mod open;
pub(crate) mod presence;
mod queries;
mod queue;
mod reserve;
mod spending;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior, params};

pub(crate) use self::notifier::ChangeNotifier;
pub(crate) use self::open::LazyStore;
pub(crate) use self::queue::{Advance, Holder, Wait};
pub(crate) use self::reserve::{Key, Reservation};
use crate::error::{Error, ErrorKind, Result, Trace};

use crate::model::entry::Entry;
use crate::model::event::Event;
use crate::model::id::LaunchId;
use crate::sys::paths::Home;

/// The size past which the write-ahead log is emptied. A command that finds nobody else in the registry reads that
/// whole log first.
const WAL_LIMIT: u64 = 256 << 10;

/// Whoever holds the registry for longer may have been suspended.
const USUAL_LOCK_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Store {
    home: Home,
    connection: Mutex<Connection>,
    /// How long a write waits for another process to release the registry.
    lock_timeout: Duration,
    /// The launches that a list has left out, since their records cannot be read.
    unreadable: Mutex<BTreeSet<String>>,
    /// For a cluster. The database is then in memory.
    journal: Option<journal::Journal>,
}

#[derive(Clone, Copy)]
enum Setting {
    /// The transaction survives a power cut.
    Synced,
    LockTimeout(Duration),
}

/// Why a use of the database ended early.
enum Fault {
    Sql(rusqlite::Error),
    Json(serde_json::Error),
    Caller(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Caller(error)
    }
}

fn database_path(home: &Home) -> PathBuf {
    home.local_dir().join("registry.db")
}

impl Fault {
    fn explain(self, home: &Home) -> Error {
        let path = database_path(home);
        let error = |kind, what: &str, cause: &dyn std::fmt::Display| {
            Error::new(kind, format!("the registry {} {what}: {cause}", path.display()))
        };
        match self {
            Self::Caller(error) => error,
            Self::Json(cause) => error(ErrorKind::Registry, "holds a record that cannot be read", &cause)
                .with_cure("If a newer Muster wrote it, use that version.")
                .with_source(cause),
            Self::Sql(cause) => match cause.sqlite_error_code() {
                Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => {
                    error(ErrorKind::RegistryBusy, "is held by another process", &cause).with_cure("Try again.")
                }
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                    error(ErrorKind::Registry, "is damaged", &cause).with_cure(
                        "It was left as it is. Restore it from a backup or with sqlite3's `.recover`, or move \
                         it and its -wal file away to start afresh.",
                    )
                }
                _ => error(ErrorKind::Registry, "cannot be used", &cause)
                    .with_cure("Check that its disk has space and that this user may write there."),
            }
            .with_source(cause),
        }
    }
}

impl Store {
    fn lock(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T> {
        query(&self.lock()).map_err(|fault| fault.explain(&self.home))
    }

    /// One transaction.
    fn write<T>(&self, change: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T> {
        self.transact(&self.lock(), self.lock_timeout, change).map_err(|fault| fault.explain(&self.home))
    }

    /// As [`Self::write`], with a setting of the connection's changed for this transaction alone.
    fn write_with<T>(&self, setting: Setting, change: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T> {
        let attempt = || {
            let connection = self.lock();
            let patience = match setting {
                Setting::Synced => connection.pragma_update(None, "synchronous", "FULL").map(|()| self.lock_timeout)?,
                Setting::LockTimeout(limit) => limit.min(self.lock_timeout),
            };
            let result = self.transact(&connection, patience, change);
            open::configure(&connection, self.lock_timeout).or_trace("restore the registry's settings");
            result
        };
        attempt().map_err(|fault| fault.explain(&self.home))
    }

    /// It takes the write lock at once: a reader that upgrades fails without waiting.
    fn transact<T>(
        &self,
        connection: &Connection,
        patience: Duration,
        change: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if let Some(journal) = &self.journal {
            return journal.transact(connection, change);
        }
        let before = connection.total_changes();
        let begin = |limit| {
            connection.busy_timeout(limit)?;
            let begun = Transaction::new_unchecked(connection, TransactionBehavior::Immediate);
            connection.busy_timeout(self.lock_timeout).and(begun)
        };
        let transaction = match begin(patience.min(USUAL_LOCK_TIME)) {
            Err(cause) if cause.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && patience > USUAL_LOCK_TIME => {
                queue::wake_suspended(connection)?;
                begin(patience - USUAL_LOCK_TIME)?
            }
            begun => begun?,
        };
        let value = change(&transaction)?;
        transaction.commit()?;
        if connection.total_changes() != before {
            notifier::notify(&self.home);
        }
        Ok(value)
    }

    /// Changes one entry, and returns it as it then is.
    pub fn update(&self, id: LaunchId, change: impl FnOnce(&mut Entry)) -> Result<Entry> {
        self.write(|db| update(db, id, change))
    }

    /// Changes each of several entries that is still there, in one transaction.
    pub fn update_each(&self, ids: &[LaunchId], change: impl Fn(&mut Entry)) -> Result<()> {
        self.write(|db| {
            for id in ids {
                match update(db, *id, &change) {
                    Err(Fault::Caller(error)) if error.kind() == ErrorKind::NotFound => {}
                    updated => drop(updated?),
                }
            }
            Ok(())
        })
    }

    /// Fails with `RegistryBusy` if another process holds the registry for all of `patience`.
    pub fn check_free(&self, patience: Duration) -> Result<()> {
        self.write_with(Setting::LockTimeout(patience), |_| Ok(()))
    }

    /// Returns once the registry has been held for longer than a write would wait. It blocks no thread.
    pub async fn held_too_long(&self) -> Error {
        const INTERVAL: Duration = Duration::from_millis(500);
        let mut held_for = Duration::ZERO;
        loop {
            tokio::time::sleep(INTERVAL).await;
            match self.check_free(Duration::ZERO) {
                Err(error)
                    if error.kind() == ErrorKind::RegistryBusy && held_for >= self.lock_timeout.max(INTERVAL) =>
                {
                    return error;
                }
                Err(_) => held_for += INTERVAL,
                Ok(()) => held_for = Duration::ZERO,
            }
        }
    }

    fn log_bytes(&self) -> u64 {
        database_path(&self.home).with_extension("db-wal").metadata().map_or(0, |log| log.len())
    }

    /// Whether [`Self::checkpoint_wal`] is worth a caller's wait.
    pub fn is_overdue(&self) -> bool {
        self.log_bytes() > 4 * WAL_LIMIT
    }

    /// Empties a long write-ahead log, unless another process is using the registry. It syncs the disk, so call it
    /// when idle.
    pub fn checkpoint_wal(&self) {
        if self.log_bytes() <= WAL_LIMIT {
            return;
        }
        let db = self.lock();
        // The first write to an emptied log syncs the disk, so that is done here too.
        let sql = "PRAGMA wal_checkpoint(TRUNCATE); PRAGMA application_id = 0";
        match db.busy_timeout(Duration::ZERO).and_then(|()| db.execute_batch(sql)) {
            Err(cause) if cause.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) => {
                tracing::warn!(%cause, "the write-ahead log stays long");
            }
            _ => {}
        }
        db.busy_timeout(self.lock_timeout).or_trace("restore the registry's settings");
    }
}

fn update(db: &Connection, id: LaunchId, change: impl FnOnce(&mut Entry)) -> Result<Entry, Fault> {
    let (before, after) = update_alone(db, id, change)?;
    if before.final_verdict().is_none() {
        dependents::release(db, &after)?;
    }
    Ok(after)
}

/// Gives the entry as it was and as it is. The launches that come after it are not looked at.
fn update_alone(db: &Connection, id: LaunchId, change: impl FnOnce(&mut Entry)) -> Result<(Entry, Entry), Fault> {
    let stored: Option<String> = db
        .prepare_cached("SELECT entry FROM launches WHERE id = ?")?
        .query_row([id.to_string()], |row| row.get(0))
        .optional()?;
    let stored = stored.ok_or_else(|| queries::missing(id))?;
    let before = queries::read_entry(stored.as_bytes())?;
    let mut after = before.clone();
    change(&mut after);
    let known = serde_json::to_string(&before)?;
    let mut json = serde_json::to_string(&after)?;
    if json == known {
        return Ok((before, after));
    }
    if known != stored {
        // A supervisor may be older than the Muster that last wrote its entry, and must lose none of it.
        let parse = serde_json::from_str::<serde_json::Value>;
        json = json::apply_change(parse(&stored)?, &parse(&known)?, parse(&json)?).to_string();
    }
    save(db, Some(&before), &after, &json)?;
    spending::count(db, &before, &after)?;
    queue::wake_for(db, &before, &after)?;
    Ok((before, after))
}

/// Writes an entry, and the event that its change amounts to.
fn save(db: &Connection, before: Option<&Entry>, entry: &Entry, json: &str) -> Result<(), Fault> {
    save_row(db, entry, json)?;
    Event::between(before, entry).map_or(Ok(()), |event| add_event(db, &event))
}

fn add_event(db: &Connection, event: &Event) -> Result<(), Fault> {
    db.prepare_cached("INSERT INTO events (launch_id, event) VALUES (?, ?)")?
        .execute([&event.launch_id, &serde_json::to_string(event)?])?;
    Ok(())
}

/// Writes an entry, and the columns by which it is found.
fn save_row(db: &Connection, entry: &Entry, json: &str) -> Result<(), Fault> {
    db.prepare_cached(
        "INSERT INTO launches (id, ended_at, agent_id, slug, scratch_until, queued_for, entry, in_group, after_id)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
         ON CONFLICT (id) DO UPDATE
         SET ended_at = ?2, agent_id = ?3, slug = ?4, scratch_until = ?5, queued_for = ?6, entry = ?7",
    )?
    .execute(params![
        entry.id.to_string(),
        entry.ending().map(|ending| ending.at.as_millisecond()),
        entry.conversation.as_ref().map(|conversation| conversation.id.to_lowercase()),
        entry.address().map(|address| address.slug),
        entry.scratch_until.map(|until| until.as_millisecond()),
        entry.queue(),
        json,
        entry.job.group,
        entry.job.after.map(|id| id.to_string()),
    ])?;
    Ok(())
}
