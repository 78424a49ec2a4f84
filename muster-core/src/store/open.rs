//! Opening the registry, and bringing its schema up to date.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::journal::Journal;
use super::{Fault, Store, database_path};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::sys::files::{private_dir, private_file};
use crate::sys::paths::Home;

const LOCK_TIMEOUT: Duration = Duration::from_secs(30);

/// Step `n` leads from version `n` to the next. A released step never changes, and a new one
/// must leave the statements of older supervisors working.
const MIGRATIONS: &[&str] = &[
    "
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
",
    "
    ALTER TABLE launches ADD COLUMN in_group TEXT;
    ALTER TABLE launches ADD COLUMN after_id TEXT;
    CREATE INDEX by_group ON launches (in_group, seq) WHERE in_group IS NOT NULL;
    CREATE INDEX by_after_id ON launches (after_id) WHERE after_id IS NOT NULL;
    CREATE INDEX by_queue ON launches (queued_for, seq) WHERE queued_for IS NOT NULL;
    CREATE INDEX unqueued ON launches (seq) WHERE ended_at IS NULL AND queued_for IS NULL;
    CREATE TABLE spending (quarter INTEGER PRIMARY KEY, dollars REAL NOT NULL);
    INSERT INTO holds VALUES ('(blocked)', 253402207200000, 0, 0, 'it waits for another launch, or for a retry');
",
];

/// Versions below this only add to the schema, so a launch that was queued before an upgrade still
/// starts. A release that older ones must keep out of sets a version from here up.
const FIRST_INCOMPATIBLE: usize = 1000;

/// A home's registry, which is opened when it is first needed. Clones share it.
#[derive(Clone)]
pub(crate) struct LazyStore {
    home: Home,
    lock_timeout: Duration,
    opened: Arc<OnceLock<Arc<Store>>>,
}

impl LazyStore {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), lock_timeout: LOCK_TIMEOUT, opened: Arc::default() }
    }

    /// The registry of a cluster, which is kept in the journal at `path`.
    pub fn of_journal(home: &Home, path: PathBuf) -> Result<Self> {
        let store = Store::in_memory(home, LOCK_TIMEOUT)?;
        let journal = store.read(|db| Journal::open(db, path))?;
        let opened = OnceLock::from(Arc::new(Store { journal: Some(journal), ..store }));
        Ok(Self { opened: Arc::new(opened), ..Self::new(home) })
    }

    /// The same registry, by a connection that waits no longer than `limit` for another process.
    pub fn with_lock_timeout(&self, limit: Duration) -> Self {
        Self { lock_timeout: limit.min(LOCK_TIMEOUT), ..Self::new(&self.home) }
    }

    /// For a caller that is about to add to it.
    pub fn open_or_create(&self) -> Result<Arc<Store>> {
        if let Some(store) = self.opened.get() {
            return Ok(Arc::clone(store));
        }
        let store = Arc::new(Store::open_with(&self.home, self.lock_timeout)?);
        Ok(Arc::clone(self.opened.get_or_init(|| store)))
    }

    /// For any other caller. A home with no registry is left without, and reads as empty.
    pub fn open(&self) -> Result<Arc<Store>> {
        let path = database_path(&self.home);
        if self.opened.get().is_some()
            || path.try_exists().context(format_args!("look into {}", self.home.local_dir().display()))?
        {
            return self.open_or_create();
        }
        Store::in_memory(&self.home, self.lock_timeout).map(Arc::new)
    }

    pub fn warning(&self) -> Option<String> {
        self.opened.get()?.warning()
    }
}

impl Store {
    /// Opens the registry, making it and the home if they are new.
    pub fn open(home: &Home) -> Result<Self> {
        Self::open_with(home, LOCK_TIMEOUT)
    }

    fn open_with(home: &Home, lock_timeout: Duration) -> Result<Self> {
        if !database_path(home).exists() {
            private_dir(home.local_dir())?;
        }
        super::presence::announce(home.local_dir())?;
        let connection = connect(home, lock_timeout).map_err(|fault| fault.explain(home))?;
        Ok(Self::new(home, connection, lock_timeout))
    }

    fn in_memory(home: &Home, lock_timeout: Duration) -> Result<Self> {
        let empty = Connection::open_in_memory().and_then(|db| db.execute_batch(&MIGRATIONS.concat()).map(|()| db));
        Ok(Self::new(home, empty.map_err(|cause| Fault::from(cause).explain(home))?, lock_timeout))
    }

    fn new(home: &Home, connection: Connection, lock_timeout: Duration) -> Self {
        let connection = Mutex::new(connection);
        Self { home: home.clone(), connection, lock_timeout, unreadable: Mutex::default(), journal: None }
    }
}

/// The settings that a connection has between transactions.
pub(super) fn configure(db: &Connection, lock_timeout: Duration) -> rusqlite::Result<()> {
    db.busy_timeout(lock_timeout)?;
    db.pragma_update(None, "synchronous", "NORMAL")
}

fn version(db: &Connection) -> rusqlite::Result<usize> {
    db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0)).map(|version| version as usize)
}

fn connect(home: &Home, lock_timeout: Duration) -> Result<Connection, Fault> {
    let path = database_path(home);
    if !path.exists() {
        // SQLite gives its other files this one's mode.
        private_file().open(&path).context(format_args!("create {}", path.display()))?;
    }
    let db = Connection::open(&path)?;
    db.busy_timeout(lock_timeout)?;
    // A checkpoint at each close would put a disk sync into every command; see `Store::checkpoint_wal`.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if cfg!(target_os = "macos") {
        // There, a plain sync stops at the disk's cache.
        db.execute_batch("PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON;")?;
    }
    if !(MIGRATIONS.len()..FIRST_INCOMPATIBLE).contains(&version(&db)?) {
        migrate(&db, home)?;
    }
    configure(&db, lock_timeout)?;
    Ok(db)
}

fn migrate(db: &Connection, home: &Home) -> Result<(), Fault> {
    // Changing the journal mode fails at once when another process does the same, whatever the
    // busy timeout, so they take turns.
    let lock_path = home.local_dir().join("registry.db.lock");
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
