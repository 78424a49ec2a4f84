//! `launches.jsonl`: what was asked for and what came of it, for people and scripts to read.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Store;
use crate::model::id::LaunchId;
use crate::sys::files::private_file;

const ROTATE_BYTES: u64 = 8 << 20;

impl Store {
    /// Appends a line. The registry is the record, so a failure here stops nothing.
    pub fn log(&self, event: &str, id: LaunchId, details: Value) {
        let mut line = json!({"at": jiff::Timestamp::now(), "event": event, "launch_id": id});
        if let (Some(line), Value::Object(details)) = (line.as_object_mut(), details) {
            line.extend(details.into_iter().filter(|(_, value)| !value.is_null()));
        }
        if let Err(cause) = self.append(&format!("{line}\n")) {
            tracing::warn!(%cause, "the launch log was not written");
        }
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let path = self.home.local_dir().join("launches.jsonl");
        let mut file = private_file().append(true).open(&path)?;
        file.write_all(line.as_bytes())?;
        // The second check, under the lock, keeps two writers from both rotating.
        if file.metadata()?.len() > ROTATE_BYTES && file.lock().is_ok() && path.metadata()?.len() > ROTATE_BYTES {
            std::fs::rename(&path, path.with_extension("jsonl.1"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::store::LazyStore;
    use crate::sys::paths::Home;

    #[test]
    fn the_log_is_rotated_past_8_mib() {
        let dir = tempfile::tempdir().unwrap();
        let home = Home::locate(&[("MUSTER_HOME".to_owned(), dir.path().to_str().unwrap().to_owned())].into()).unwrap();
        let store = LazyStore::new(&home).open_or_create().unwrap();
        let size = |name: &str| dir.path().join(name).metadata().ok().map(|found| found.len());
        store.append(&"x".repeat(8 << 20)).unwrap();
        assert_eq!([size("launches.jsonl"), size("launches.jsonl.1")], [Some(8 << 20), None]);
        store.append("x").unwrap();
        assert_eq!([size("launches.jsonl"), size("launches.jsonl.1")], [None, Some((8 << 20) + 1)]);
    }
}
