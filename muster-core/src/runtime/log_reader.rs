//! Reads a file of JSON lines that an agent writes, as it grows.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use serde_json::Value;

use crate::error::Trace;
use crate::sys::files::open_untrusted;

/// The agent writes the file, so a row may have any length. One with pasted images has a few megabytes.
const ROW_LIMIT: usize = 64 << 20;

pub(crate) struct LogReader {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl LogReader {
    pub fn open(path: &Path) -> Option<Self> {
        let file = open_untrusted(path).or_trace("open a log of the agent's")?;
        Some(Self { file: BufReader::new(file), line: Vec::new() })
    }

    /// Goes on from an earlier [`Self::position`].
    pub fn open_at(path: &Path, position: u64) -> Option<Self> {
        let mut log = Self::open(path)?;
        log.file.seek(SeekFrom::Start(position)).or_trace("go on in a log")?;
        Some(log)
    }

    /// Where the next row starts.
    pub fn position(&mut self) -> Option<u64> {
        Some(self.file.stream_position().or_trace("find the place in a log")?.saturating_sub(self.line.len() as u64))
    }

    /// Reads to the end, and gives the last row that starts with `start`.
    pub fn last_row_starting(&mut self, start: &str) -> Option<Value> {
        let lines = std::iter::from_fn(|| self.next_bytes());
        serde_json::from_slice(&lines.filter(|line| line.starts_with(start.as_bytes())).last()?).ok()
    }

    /// The next row that has been written whole. One that is not JSON, or is past [`ROW_LIMIT`], comes as `null`.
    pub fn next_row(&mut self) -> Option<Value> {
        Some(serde_json::from_slice(&self.next_bytes()?).unwrap_or_default())
    }

    fn next_bytes(&mut self) -> Option<Vec<u8>> {
        let room = ROW_LIMIT - self.line.len();
        (&mut self.file).take(room as u64).read_until(b'\n', &mut self.line).or_trace("read a log")?;
        if self.line.ends_with(b"\n") {
            return Some(std::mem::take(&mut self.line));
        }
        if self.line.len() < ROW_LIMIT {
            return None;
        }
        // No JSON starts with this byte, so the rest of the line is skipped too.
        self.line = vec![0];
        Some(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_endless_row_is_not_kept_and_the_next_is_read() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut log = LogReader::open(file.path()).unwrap();
        let mut rows = || std::iter::from_fn(|| log.next_row()).filter(|row| !row.is_null()).collect::<Vec<_>>();
        file.as_file().set_len(ROW_LIMIT as u64 + 100).unwrap();
        assert!(rows().is_empty());
        file.seek(SeekFrom::End(0)).unwrap();
        file.write_all(b"\n{\"type\": \"system\"}\n").unwrap();
        assert_eq!(rows(), [serde_json::json!({"type": "system"})]);
        file.as_file().set_len(2 * ROW_LIMIT as u64 + 200).unwrap();
        assert!(rows().is_empty());
        assert!(log.line.len() < 1000);
    }
}
