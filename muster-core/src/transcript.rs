//! A launch's transcript on disk: a line with the version of the format, and then one line of JSON for each entry.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, Result, Trace};
use crate::model::transcript::{TranscriptEntry, kind};
use crate::sys::files::private_file;

const VERSION: u32 = 1;
/// A page ends with the entry that takes it past this many bytes.
const PAGE_BYTES: u64 = 256 << 10;
/// More than the longest entry, with every byte escaped.
const LINE_BYTES: u64 = 8 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
}

/// A stretch of a transcript.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TranscriptPage {
    /// In order. It is empty only at the end.
    pub entries: Vec<TranscriptEntry>,
    /// Pass this to go on from here.
    pub cursor: u64,
    /// There is more already.
    pub more: bool,
}

pub(crate) struct TranscriptWriter {
    file: File,
    /// The last write failed, and may have left half a line.
    is_torn: bool,
    /// Why the entries since the last one that was written are missing.
    loss: Option<io::Error>,
}

impl TranscriptWriter {
    pub fn create(path: &Path) -> Result<Self> {
        let file = private_file().append(true).open(path).context(format_args!("create {}", path.display()))?;
        // An earlier run of the launch has begun it, and may have been killed in the middle of a line.
        let is_begun = file.metadata().is_ok_and(|found| found.len() > 0);
        let mut writer = Self { file, is_torn: is_begun, loss: None };
        if !is_begun {
            writer.write_line(&Header { version: VERSION }).context(format_args!("write {}", path.display()))?;
        }
        Ok(writer)
    }

    /// A full disk costs entries, and not the launch. The next one that is written comes after a note of the loss.
    pub fn add(&mut self, entry: &TranscriptEntry) {
        if let Err(cause) = self.note_loss().and_then(|()| self.write_line(entry)) {
            tracing::warn!(%cause, "could not add to the transcript");
            self.loss = Some(cause);
        }
    }

    fn note_loss(&mut self) -> io::Result<()> {
        if let Some(cause) = self.loss.take() {
            let text = format!("A part of the transcript is missing here, since it could not be written: {cause}");
            self.write_line(&TranscriptEntry::new(kind::ERROR, &text))?;
        }
        Ok(())
    }

    fn write_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = if self.is_torn { vec![b'\n'] } else { Vec::new() };
        serde_json::to_writer(&mut line, value)?;
        line.push(b'\n');
        let written = self.file.write_all(&line);
        self.is_torn = written.is_err();
        written
    }
}

/// The entries after `cursor`, which is 0 or the cursor of an earlier page.
pub(crate) fn read_page(file: File, cursor: u64) -> Result<TranscriptPage> {
    const READING: &str = "read the transcript";
    let mut file = BufReader::new(file);
    let Some(header) = whole_line(&mut file).context(READING)? else { return Ok(TranscriptPage::default()) };
    if !serde_json::from_slice(&header).is_ok_and(|Header { version }| version == VERSION) {
        return Err(Error::unavailable("the transcript is not in a format that this Muster knows", "Use a newer one."));
    }
    let start = if cursor == 0 { header.len() as u64 } else { cursor };
    let starts_a_line =
        file.seek(SeekFrom::Start(start - 1)).is_ok() && whole_line(&mut file).context(READING)? == Some(vec![b'\n']);
    if !starts_a_line {
        return Err(Error::usage(format!("{cursor} is no cursor of this transcript"), "Give 0, or that of a page."));
    }
    let mut page = TranscriptPage { cursor: start, ..TranscriptPage::default() };
    while let Some(line) = whole_line(&mut file).context(READING)? {
        if page.cursor - start >= PAGE_BYTES && !page.entries.is_empty() {
            page.more = true;
            break;
        }
        page.cursor += line.len() as u64;
        page.entries.extend(serde_json::from_slice(&line).or_trace("read an entry of the transcript"));
    }
    Ok(page)
}

/// The next line, unless it is still being written.
fn whole_line(file: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    file.take(LINE_BYTES).read_until(b'\n', &mut line)?;
    Ok((line.ends_with(b"\n") || line.len() as u64 == LINE_BYTES).then_some(line))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn pages_give_each_whole_entry_once_and_pass_over_a_torn_one() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("transcript");
        let page = |cursor| read_page(File::open(&path).unwrap(), cursor);
        let mut writer = TranscriptWriter::create(&path).unwrap();
        let entries: Vec<_> = (0..30).map(|n| TranscriptEntry::new("text", &format!("{n}").repeat(20_000))).collect();
        entries[..29].iter().for_each(|entry| writer.add(entry));
        writer.file.write_all(b"{\"at\":").unwrap();

        let mut pages = vec![page(0).unwrap()];
        while let Some(last) = pages.last().filter(|last| last.more) {
            pages.push(page(last.cursor).unwrap());
        }
        let end = pages.last().unwrap().cursor;
        assert_eq!(pages.len(), 4);
        assert_eq!(pages.into_iter().flat_map(|page| page.entries).collect::<Vec<_>>(), entries[..29]);
        assert_eq!(page(end).unwrap().entries, []);

        writer.is_torn = true;
        writer.add(&entries[29]);
        assert_eq!(page(end).unwrap().entries, entries[29..]);
        for wrong in [3, end + 1, u64::MAX] {
            assert_eq!(page(wrong).unwrap_err().kind(), ErrorKind::Usage);
        }
        std::fs::write(&path, "{\"version\":2}\n").unwrap();
        assert_eq!(page(0).unwrap_err().kind(), ErrorKind::Unavailable);
    }
}
