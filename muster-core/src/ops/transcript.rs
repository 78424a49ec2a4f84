//! `transcript`.

use std::fs::File;
use std::io::ErrorKind::NotFound;

use super::Muster;
use super::far::Call;
use super::output::{grown, has_started, is_over};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::entry::Entry;
use crate::sys::os::FileWatch;
use crate::transcript::{TranscriptPage, read_page};

impl Muster {
    /// The next stretch of a launch's conversation after `cursor`. The cursor 0 comes before the first entry.
    pub fn transcript(&self, id: &str, cursor: u64) -> Result<TranscriptPage> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask_now(Call::Transcript { id, cursor, waits: false });
        }
        self.transcript_of(&self.find(id)?, cursor)
    }

    /// As [`transcript`](Self::transcript), but waits for an entry. A page without one means that the launch is over.
    pub async fn next_transcript(&self, id: &str, cursor: u64) -> Result<TranscriptPage> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.wait_for(None, |_| Call::Transcript { id: id.clone(), cursor, waits: true }).await;
        }
        let ids = [self.find(id)?.id];
        let mut entry = self.watch(&ids, |now| has_started(&now[0])).await?.remove(0);
        let mut growth = FileWatch::new();
        growth.add(&self.caller_context.home.state(entry.id).transcript());
        let mut ended = std::pin::pin!(self.watch(&ids, |now| is_over(&now[0])));
        loop {
            let page = self.transcript_of(&entry, cursor)?;
            if !page.entries.is_empty() || is_over(&entry) {
                return Ok(page);
            }
            tokio::select! {
                () = grown(&entry, &growth) => {}
                ended = &mut ended => entry = ended?.remove(0),
            }
        }
    }

    pub(super) fn transcript_of(&self, entry: &Entry, cursor: u64) -> Result<TranscriptPage> {
        let path = self.caller_context.home.state(entry.id).transcript();
        match File::open(&path) {
            Err(cause) if cause.kind() == NotFound && !has_started(entry) => Ok(TranscriptPage::default()),
            Err(cause) if cause.kind() == NotFound => {
                let label = entry.label();
                let message = format!("{label} has no transcript: it never started, or an earlier Muster launched it");
                Err(Error::new(ErrorKind::WrongState, message)
                    .with_cure(format!("`muster output {label}` shows what it printed.")))
            }
            opened => read_page(opened.context(format_args!("read {}", path.display()))?, cursor),
        }
    }
}
