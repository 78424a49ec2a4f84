//! A cluster's registry. SQLite cannot share a file between nodes, so each process has a database in memory, and they
//! share a text file: a header, and then a line of JSON for each transaction.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};

use super::queries::read_entry;
use super::{Fault, Store, save_row};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::sys::files::{lock_file, private_file, replace_durably};

const VERSION: u32 = 1;
/// The file is written anew once it is this many times as long as it began, and longer than [`SMALL`].
const GROWTH: u64 = 3;
const SMALL: u64 = 1 << 20;

/// Notes what a transaction has changed.
const TRIGGERS: &str = "
    CREATE TABLE changed (id TEXT);
    CREATE TRIGGER added AFTER INSERT ON launches BEGIN INSERT INTO changed VALUES (new.id); END;
    CREATE TRIGGER updated AFTER UPDATE ON launches BEGIN INSERT INTO changed VALUES (new.id); END;
    CREATE TRIGGER removed AFTER DELETE ON launches BEGIN INSERT INTO changed VALUES (old.id); END;
    CREATE TABLE changed_keys (requester TEXT, key TEXT);
    CREATE TRIGGER bound AFTER INSERT ON request_keys BEGIN INSERT INTO changed_keys VALUES (new.requester, new.key); END;
    CREATE TRIGGER freed AFTER DELETE ON request_keys BEGIN INSERT INTO changed_keys VALUES (old.requester, old.key); END;";
const FORGET_CHANGES: &str = "DELETE FROM changed; DELETE FROM changed_keys;";
const NOTE_EVERYTHING: &str =
    "INSERT INTO changed SELECT id FROM launches; INSERT INTO changed_keys SELECT requester, key FROM request_keys;";

pub(super) struct Journal {
    path: PathBuf,
    /// The header of the file that the database reflects, and how many of its bytes have been read.
    read: Mutex<(Option<Header>, u64)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Header {
    version: u32,
    /// It differs each time that the file is written anew.
    edition: uuid::Uuid,
    /// The length of the first line below, which holds all that came before.
    first_bytes: u64,
    /// No event is given this cursor again, nor a lower one.
    last_cursor: i64,
}

/// One transaction. Entries and events are the text that a registry holds, so nothing of a newer Muster's is lost.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Change {
    /// By launch id. `None` removes it, with its events.
    entries: Vec<(String, Option<String>)>,
    /// The cursor, the launch and the event.
    events: Vec<(i64, String, String)>,
    /// The requester and the key, with the fingerprint and the launch unless the key is free again.
    keys: Vec<(String, String, Option<String>, Option<String>)>,
}

fn last_cursor(db: &Connection) -> rusqlite::Result<i64> {
    db.query_row("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'events'", [], |row| row.get(0))
}

impl Change {
    /// What the triggers have noted, and the events after `cursor`.
    fn take(db: &Connection, cursor: i64) -> rusqlite::Result<Self> {
        fn rows<T>(db: &Connection, sql: &str) -> rusqlite::Result<Vec<T>>
        where
            T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
        {
            db.prepare(sql)?.query_map([], |row| T::try_from(row))?.collect()
        }
        let change = Self {
            entries: rows(
                db,
                "SELECT id, entry FROM (SELECT DISTINCT id FROM changed) LEFT JOIN launches USING (id) ORDER BY seq",
            )?,
            events: rows(db, &format!("SELECT cursor, launch_id, event FROM events WHERE cursor > {cursor}"))?,
            keys: rows(
                db,
                "SELECT requester, key, fingerprint, launch_id FROM changed_keys LEFT JOIN request_keys USING (requester, key)",
            )?,
        };
        db.execute_batch(FORGET_CHANGES).map(|()| change)
    }

    fn apply(&self, db: &Connection) -> Result<(), Fault> {
        for (id, json) in &self.entries {
            if let Some(json) = json {
                save_row(db, &read_entry(json.as_bytes())?, json)?;
            } else {
                db.prepare_cached("DELETE FROM launches WHERE id = ?")?.execute([id])?;
                db.prepare_cached("DELETE FROM events WHERE launch_id = ?")?.execute([id])?;
            }
        }
        for (cursor, id, event) in &self.events {
            db.prepare_cached("INSERT OR REPLACE INTO events VALUES (?, ?, ?)")?.execute(params![cursor, id, event])?;
        }
        for (requester, key, fingerprint, id) in &self.keys {
            db.prepare_cached("DELETE FROM request_keys WHERE requester = ? AND key = ?")?.execute([requester, key])?;
            if id.is_some() {
                db.prepare_cached("INSERT INTO request_keys VALUES (?, ?, ?, ?)")?.execute(params![
                    requester,
                    key,
                    fingerprint,
                    id
                ])?;
            }
        }
        Ok(())
    }
}

fn line(value: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

impl Journal {
    /// `db` is empty.
    pub fn open(db: &Connection, path: PathBuf) -> Result<Self, Fault> {
        db.execute_batch(TRIGGERS)?;
        Ok(Self { path, read: Mutex::default() })
    }

    fn position(&self) -> MutexGuard<'_, (Option<Header>, u64)> {
        self.read.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Registry, format!("the journal {} cannot be read: {cause}", self.path.display()))
            .with_cure(
                "If a newer Muster wrote it, use that version. If not, take that line out, or move the file away.",
            )
    }

    /// Applies what others have written since the last call. A line that has no end yet is left.
    fn catch_up(&self, db: &Connection) -> Result<(), Fault> {
        let reading = || format!("read {}", self.path.display());
        // Opened each time: only then does NFS look for another node's writes.
        let mut file = match File::open(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => BufReader::new(opened.context(reading())?),
        };
        let mut text = Vec::new();
        file.read_until(b'\n', &mut text).context(reading())?;
        let header: Header = serde_json::from_slice(&text).map_err(|cause| self.damaged(cause))?;
        if header.version != VERSION {
            return Err(self.damaged(format_args!("it is of version {}", header.version)).into());
        }
        let transaction = db.unchecked_transaction()?;
        let (known, mut offset) = self.position().clone();
        if known.as_ref() != Some(&header) {
            db.execute_batch(
                "DELETE FROM launches; DELETE FROM events; DELETE FROM request_keys; DELETE FROM sqlite_sequence",
            )?;
            db.execute("INSERT INTO sqlite_sequence VALUES ('events', ?)", [header.last_cursor])?;
            offset = text.len() as u64;
        }
        file.seek(SeekFrom::Start(offset)).context(reading())?;
        loop {
            text.clear();
            file.read_until(b'\n', &mut text).context(reading())?;
            // NFS shows zeroes where another node's write has yet to arrive.
            if !text.ends_with(b"\n") || text.contains(&0) {
                break;
            }
            let damaged = |cause| self.damaged(format_args!("at byte {offset}, {cause}"));
            serde_json::from_slice::<Change>(&text).map_err(damaged)?.apply(db)?;
            offset += text.len() as u64;
        }
        db.execute_batch(FORGET_CHANGES)?;
        transaction.commit()?;
        *self.position() = (Some(header), offset);
        Ok(())
    }

    /// One transaction, on all that was written before it. It counts once its line is on the disk.
    pub fn transact<T>(
        &self,
        db: &Connection,
        change: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let _lock_guard = lock_file(&self.path.with_extension("lock"))?;
        self.catch_up(db)?;
        let (header, offset) = self.position().clone();
        if header.is_none_or(|header| offset > SMALL.max(header.first_bytes * GROWTH)) {
            self.write_anew(db)?;
        }
        let transaction = db.unchecked_transaction()?;
        let cursor = last_cursor(db)?;
        let value = change(db)?;
        let changed = Change::take(db, cursor)?;
        if !changed.entries.is_empty() || !changed.keys.is_empty() {
            let (text, offset) = (line(&changed)?, self.position().1);
            let append = |file: File| {
                // A writer that was killed may have left half a line.
                file.set_len(offset)?;
                file.write_all_at(&text, offset)?;
                file.sync_data()
            };
            private_file().open(&self.path).and_then(append).context(format_args!("write {}", self.path.display()))?;
            self.position().1 += text.len() as u64;
        }
        transaction.commit()?;
        Ok(value)
    }

    fn write_anew(&self, db: &Connection) -> Result<(), Fault> {
        db.execute_batch(NOTE_EVERYTHING)?;
        let all = line(&Change::take(db, 0)?)?;
        let header = Header {
            version: VERSION,
            edition: uuid::Uuid::new_v4(),
            first_bytes: all.len() as u64,
            last_cursor: last_cursor(db)?,
        };
        let text = [line(&header)?, all].concat();
        replace_durably(&self.path, &text)?;
        *self.position() = (Some(header), text.len() as u64);
        Ok(())
    }
}

impl Store {
    /// Reads what other processes have added to a cluster's journal.
    pub fn catch_up(&self) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let read = || self.read(|db| journal.catch_up(db));
        // On NFS a read fails if another node writes the file anew meanwhile.
        read().or_trace("read the journal").map_or_else(read, Ok)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;
    use std::sync::Arc;

    use super::*;
    use crate::store::LazyStore;
    use crate::sys::paths::Home;

    /// As another process sees it.
    fn open(dir: &Path) -> Arc<Store> {
        let home = Home::locate(&[("MUSTER_HOME".to_owned(), dir.to_str().unwrap().to_owned())].into()).unwrap();
        LazyStore::of_journal(&home, dir.join("journal.jsonl")).unwrap().open().unwrap()
    }

    fn set(store: &Store, key: &str, value: &str) {
        let sql = "INSERT OR REPLACE INTO request_keys VALUES ('', ?, ?, 'launch')";
        store.write(|db| Ok(db.execute(sql, [key, value])?)).unwrap();
    }

    fn keys(store: &Store) -> Result<String> {
        store.catch_up()?;
        let sql = "SELECT group_concat(key || length(fingerprint), ' ' ORDER BY key) FROM request_keys";
        store.read(|db| Ok(db.query_row(sql, [], |row| row.get(0))?))
    }

    #[test]
    fn it_stays_short_and_a_reader_follows_it_when_it_is_written_anew() {
        let dir = tempfile::tempdir().unwrap();
        let (writer, reader) = (open(dir.path()), open(dir.path()));
        set(&writer, "a", "x");
        assert_eq!(keys(&reader).unwrap(), "a1");
        (0..25).for_each(|round| set(&writer, "b", &"x".repeat(100_000 + round)));
        assert!(dir.path().join("journal.jsonl").metadata().unwrap().len() < SMALL + 200_000);
        set(&reader, "c", "x");
        assert_eq!([keys(&reader).unwrap(), keys(&writer).unwrap()], ["a1 b100024 c1"; 2]);
    }

    #[test]
    fn half_a_line_is_dropped_and_a_damaged_one_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let append = |text: &str| {
            let mut file = File::options().append(true).open(dir.path().join("journal.jsonl")).unwrap();
            file.write_all(text.as_bytes()).unwrap();
        };
        set(&open(dir.path()), "a", "x");
        append(r#"{"keys":[["","lost","#);
        set(&open(dir.path()), "b", "x");
        assert_eq!(keys(&open(dir.path())).unwrap(), "a1 b1");
        append("rubbish\n");
        assert!(keys(&open(dir.path())).unwrap_err().to_string().contains("journal.jsonl cannot be read: at byte"));
    }
}
