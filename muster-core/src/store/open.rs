//! Opening the registry, and bringing its schema up to date.

use std::sync::Mutex;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::{Fault, Store, database_path};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::sys::files::{private_dir, private_file};
use crate::sys::paths::Home;

pub(super) const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Step `n` leads from version `n` to the next. A released step never changes, and a new one
/// must leave the statements of older supervisors working.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE launches (
        seq INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        ended_at INTEGER,
        agent_id TEXT,
        slug TEXT,
        scratch_until INTEGER,
        queued_for TEXT,
        entry TEXT NOT NULL
    );
    CREATE INDEX live ON launches (seq) WHERE ended_at IS NULL;
    CREATE INDEX by_agent_id ON launches (agent_id) WHERE agent_id IS NOT NULL;
    CREATE INDEX by_slug ON launches (slug) WHERE slug IS NOT NULL;
    CREATE INDEX kept_scratch ON launches (scratch_until) WHERE scratch_until IS NOT NULL;
    CREATE INDEX by_end ON launches (ended_at) WHERE ended_at IS NOT NULL;
    CREATE INDEX queue ON launches (seq) WHERE queued_for IS NOT NULL;
    CREATE TABLE holds (
        account TEXT PRIMARY KEY,
        until INTEGER NOT NULL,
        length INTEGER NOT NULL,
        is_probing INTEGER NOT NULL,
        why TEXT NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE request_keys (
        requester TEXT NOT NULL,
        key TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        launch_id TEXT NOT NULL,
        PRIMARY KEY (requester, key)
    ) WITHOUT ROWID;
    CREATE TABLE events (
        cursor INTEGER PRIMARY KEY AUTOINCREMENT,
        launch_id TEXT NOT NULL,
        event TEXT NOT NULL
    );
    CREATE INDEX events_by_launch ON events (launch_id);
"];

/// Versions below this only add to the schema, so a launch that was queued before an upgrade still
/// starts. A release that older ones must keep out of sets a version from here up.
const FIRST_INCOMPATIBLE: usize = 1000;

impl Store {
    /// Opens the registry, making it and the home if they are new.
    pub fn open(home: &Home) -> Result<Self> {
        if !database_path(home).exists() {
            private_dir(home.path())?;
        }
        let connection = connect(home).map_err(|fault| fault.explain(home))?;
        Ok(Self { home: home.clone(), connection: Mutex::new(connection), unreadable: Mutex::default() })
    }

    pub fn exists(home: &Home) -> Result<bool> {
        database_path(home).try_exists().context(format_args!("look into {}", home.path().display()))
    }

    /// A stand-in for a caller that only looks, so that a home with no registry is left without.
    pub fn empty(home: &Home) -> Result<Self> {
        let empty = || {
            let db = Connection::open_in_memory()?;
            db.execute_batch(&MIGRATIONS.concat())?;
            Ok(db)
        };
        let connection = Mutex::new(empty().map_err(|fault: Fault| fault.explain(home))?);
        Ok(Self { home: home.clone(), connection, unreadable: Mutex::default() })
    }
}

fn version(db: &Connection) -> rusqlite::Result<usize> {
    db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|version| version as usize)
}

fn connect(home: &Home) -> Result<Connection, Fault> {
    let path = database_path(home);
    if !path.exists() {
        // SQLite gives its other files this one's mode.
        private_file().open(&path).context(format_args!("create {}", path.display()))?;
    }
    let db = Connection::open(&path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    // A checkpoint at each close would put a disk sync into every command; see `Store::tidy`.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if !(MIGRATIONS.len()..FIRST_INCOMPATIBLE).contains(&version(&db)?) {
        migrate(&db, home)?;
    }
    db.pragma_update(None, "synchronous", "NORMAL")?;
    Ok(db)
}

fn migrate(db: &Connection, home: &Home) -> Result<(), Fault> {
    // Changing the journal mode fails at once when another process does the same, whatever the
    // busy timeout, so they take turns.
    let lock_path = home.path().join("registry.db.lock");
    let turn = private_file().open(&lock_path).context(format_args!("open {}", lock_path.display()))?;
    turn.lock().context(format_args!("lock {}", lock_path.display()))?;
    let found = version(db)?;
    let Some(steps) = MIGRATIONS.get(found..) else {
        let message = format!("{} is of version {found}, from a newer Muster", database_path(home).display());
        return Err(Error::new(ErrorKind::Registry, message).with_cure("Upgrade Muster.").into());
    };
    if !steps.is_empty() {
        db.pragma_update(None, "journal_mode", "WAL")?;
        db.execute_batch(&format!(
            "BEGIN IMMEDIATE; {} PRAGMA user_version = {}; COMMIT;",
            steps.concat(),
            MIGRATIONS.len()
        ))?;
    }
    Ok(())
}
