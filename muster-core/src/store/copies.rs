//! Entries that come from another registry: from a Slurm job's into the cluster's journal, and the other way round.

use super::queries::select_all;
use super::{Store, add_event, save_row};
use crate::error::Result;
use crate::model::entry::Entry;
use crate::model::event::Event;
use crate::model::id::LaunchId;

impl Store {
    /// Adds an entry as it is, with no event.
    pub fn import(&self, entry: &Entry) -> Result<()> {
        self.write(|db| save_row(db, entry, &serde_json::to_string(entry)?))
    }

    /// Takes in the bytes `read` of the report of the Slurm job for `id`, unless another process has done so.
    pub fn take_report(
        &self,
        id: LaunchId,
        read: std::ops::Range<u64>,
        entries: Vec<Entry>,
        events: &[Event],
    ) -> Result<()> {
        self.write(|db| {
            let find = |id: LaunchId| Ok::<_, super::Fault>(select_all(db, "WHERE id = ?", [id.to_string()])?.pop());
            let is_next = |known: &Entry| known.report_read == Some(read.start) && known.ending().is_none();
            if find(id)?.filter(is_next).is_none() {
                return Ok(());
            }
            for entry in entries {
                let entry = Entry { report_read: Some(read.end), scratch: None, scratch_until: None, ..entry };
                save_row(db, &entry, &serde_json::to_string(&entry)?)?;
            }
            super::update_alone(db, id, |entry| entry.report_read = Some(read.end))?;
            events.iter().try_for_each(|event| add_event(db, event))
        })
    }
}
