//! `events`.

use super::Muster;
use crate::error::Result;
use crate::model::event::Event;

impl Muster {
    /// The next events after `cursor`, in order: at most a thousand, and none if there are no more.
    /// The cursor 0 comes before the first.
    pub fn events(&self, cursor: u64) -> Result<Vec<Event>> {
        self.require_local("read events")?;
        let store = self.store()?;
        store.live()?;
        store.events_after(cursor, None)
    }

    /// As [`events`](Self::events), but waits until there is one.
    pub async fn next_events(&self, cursor: u64) -> Result<Vec<Event>> {
        self.require_local("read events")?;
        let store = self.open_or_create_store()?;
        loop {
            let (notifier, live) = (store.notifier(), store.live()?);
            let events = store.events_after(cursor, None)?;
            if !events.is_empty() {
                return Ok(events);
            }
            notifier.changed(&live).await;
        }
    }

    /// The cursor of the newest event.
    pub fn last_cursor(&self) -> Result<u64> {
        self.store()?.last_cursor()
    }
}
