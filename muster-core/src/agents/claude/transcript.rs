//! Reads Claude Code's transcript as it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use crate::error::Trace;
use crate::sys::files::open_untrusted;

/// A file's time can be this much behind the clock.
const CLOCK_TICK: std::time::Duration = std::time::Duration::from_secs(2);
/// The agent can write its transcript, so a row may have any length. One with pasted images has a few megabytes.
const ROW_LIMIT: usize = 64 << 20;

pub(super) struct Transcript {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl Transcript {
    /// A transcript that has not changed since the launch `began` is read from its end.
    pub fn open(path: &Path, began: Timestamp) -> Option<Self> {
        let open = || {
            let mut file = open_untrusted(path)?;
            let modified = Timestamp::try_from(file.metadata()?.modified()?);
            if modified.is_ok_and(|time| time < began - CLOCK_TICK) {
                file.seek(SeekFrom::End(0))?;
            }
            std::io::Result::Ok(Self { file: BufReader::new(file), line: Vec::new() })
        };
        open().or_trace("open the transcript")
    }

    /// The next line, if one has been written whole: its JSON, or `None` if it has none or is past [`ROW_LIMIT`].
    pub fn next_line(&mut self) -> Option<Option<Value>> {
        let room = ROW_LIMIT - self.line.len();
        (&mut self.file).take(room as u64).read_until(b'\n', &mut self.line).or_trace("read the transcript")?;
        if self.line.ends_with(b"\n") {
            return Some(serde_json::from_slice(&std::mem::take(&mut self.line)).ok());
        }
        if self.line.len() < ROW_LIMIT {
            return None;
        }
        // No JSON starts with this byte, so the rest of the line is skipped too.
        self.line = vec![0];
        Some(None)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_endless_row_is_not_kept_and_the_next_is_read() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut transcript = Transcript::open(file.path(), Timestamp::UNIX_EPOCH).unwrap();
        let mut rows = || std::iter::from_fn(|| transcript.next_line()).flatten().collect::<Vec<_>>();
        file.as_file().set_len(ROW_LIMIT as u64 + 100).unwrap();
        assert!(rows().is_empty());
        file.seek(SeekFrom::End(0)).unwrap();
        file.write_all(b"\n{\"type\": \"system\"}\n").unwrap();
        assert_eq!(rows(), [serde_json::json!({"type": "system"})]);
        file.as_file().set_len(2 * ROW_LIMIT as u64 + 200).unwrap();
        assert!(rows().is_empty());
        assert!(transcript.line.len() < 1000);
    }
}
