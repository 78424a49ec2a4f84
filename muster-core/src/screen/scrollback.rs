//! Scrolled-away text, in numbered files of which the last two are kept.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Tolerate, Trace};
use crate::sys::files::{list_dir, private_file};

const SEGMENT_BYTES: u64 = 4 << 20;
const BUFFER_BYTES: usize = 16 << 10;

/// A place in the scrollback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    segment: u64,
    offset: u64,
}

pub(crate) struct Scrollback {
    dir: PathBuf,
    file: Option<File>,
    written: Position,
    buffer: String,
}

fn segment_path(dir: &Path, segment: u64) -> PathBuf {
    dir.join(format!("scrollback.{segment}.txt"))
}

impl Scrollback {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), file: None, written: Position::default(), buffer: String::new() }
    }

    pub(super) fn push(&mut self, text: &str) {
        self.buffer.push_str(text);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush();
        }
    }

    /// On a full disk the text is lost, and the session goes on.
    pub(super) fn flush(&mut self) -> Position {
        if !self.buffer.is_empty()
            && let Err(cause) = self.write()
        {
            tracing::warn!(%cause, "scrollback was lost");
        }
        self.buffer.clear();
        self.written
    }

    fn write(&mut self) -> io::Result<()> {
        if self.written.offset >= SEGMENT_BYTES {
            if let Some(oldest) = self.written.segment.checked_sub(1) {
                fs::remove_file(segment_path(&self.dir, oldest))
                    .tolerate(io::ErrorKind::NotFound)
                    .or_trace("remove old scrollback");
            }
            self.written = Position { segment: self.written.segment + 1, offset: 0 };
            self.file = None;
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(private_file().open(segment_path(&self.dir, self.written.segment))?),
        };
        let result = file.write_all(self.buffer.as_bytes());
        self.written.offset = file.stream_position()?;
        result
    }
}

/// The numbers of the files that are there, in order.
fn segments(dir: &Path) -> Vec<u64> {
    let number = |name: &str| name.strip_prefix("scrollback.")?.strip_suffix(".txt")?.parse::<u64>().ok();
    let mut segments: Vec<u64> = list_dir(dir).iter().filter_map(|path| number(path.file_name()?.to_str()?)).collect();
    segments.sort_unstable();
    segments
}

pub(crate) fn last_segment(dir: &Path) -> Option<PathBuf> {
    segments(dir).last().map(|&segment| segment_path(dir, segment))
}

/// Copies what is still kept of the scrollback in `dir` between two places, or to its end.
pub(crate) fn copy_scrollback(dir: &Path, from: Position, to: Option<Position>, out: &mut dyn Write) -> io::Result<()> {
    let is_wanted = |&segment: &u64| segment >= from.segment && to.is_none_or(|to| segment <= to.segment);
    for segment in segments(dir).into_iter().filter(is_wanted) {
        let opened = match File::open(segment_path(dir, segment)) {
            // The supervisor has removed it since it was listed.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.or_trace("open a file of the scrollback"),
        };
        let Some(mut file) = opened else { continue };
        let start = if segment == from.segment { from.offset } else { 0 };
        let end = to.filter(|to| to.segment == segment).map_or(u64::MAX, |to| to.offset);
        file.seek(SeekFrom::Start(start))?;
        io::copy(&mut file.take(end.saturating_sub(start)), out)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_of_8_mib_is_kept_and_one_more_byte_drops_the_older_half() {
        let dir = tempfile::tempdir().unwrap();
        let mut scrollback = Scrollback::new(dir.path());
        let kept_after = |bytes: usize| {
            scrollback.push(&"x".repeat(bytes));
            scrollback.flush();
            let mut kept = Vec::new();
            copy_scrollback(dir.path(), Position::default(), None, &mut kept).unwrap();
            kept.len()
        };
        assert_eq!([4 << 20, 4 << 20, 1].map(kept_after), [4 << 20, 8 << 20, (4 << 20) + 1]);
    }
}
