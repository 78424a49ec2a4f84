//! `events`.

use std::time::{Duration, Instant};

use super::Muster;
use super::far::{Call, Machine};
use crate::error::{Error, Result};
use crate::model::event::Event;

/// How often queued launches are reconciled too, and not only those that have started.
const FULL_LOOK_INTERVAL: Duration = Duration::from_secs(4);

impl Muster {
    /// The next events after `cursor`, in order: at most a thousand, and none if there are no more.
    /// The cursor 0 comes before the first.
    pub fn events(&self, cursor: u64) -> Result<Vec<Event>> {
        self.require_local("read events")?;
        if let Some(machine) = self.machine_of_events()? {
            return machine.ask_now(Call::Events { cursor, waits: false });
        }
        let store = self.store()?;
        store.live()?;
        store.events_after(cursor, None)
    }

    /// As [`events`](Self::events), but waits until there is one.
    pub async fn next_events(&self, cursor: u64) -> Result<Vec<Event>> {
        self.require_local("read events")?;
        if let Some(machine) = self.machine_of_events()? {
            return machine.wait_for(None, |_| Call::Events { cursor, waits: true }).await;
        }
        let store = self.open_or_create_store()?;
        let mut looked_at = Instant::now();
        loop {
            // Reading a long queue at each change would cost more than all else.
            let is_due = looked_at.elapsed() >= FULL_LOOK_INTERVAL;
            let notifier = store.notifier();
            let live = if is_due { store.live()? } else { store.started()? };
            if is_due {
                looked_at = Instant::now();
            }
            let events = store.events_after(cursor, None)?;
            if !events.is_empty() {
                return Ok(events);
            }
            notifier.changed(&live).await;
        }
    }

    /// The cursor of the newest event.
    pub fn last_cursor(&self) -> Result<u64> {
        match self.machine_of_events()? {
            Some(machine) => machine.ask_now(Call::LastCursor),
            None => self.store()?.last_cursor(),
        }
    }

    fn machine_of_events(&self) -> Result<Option<&Machine>> {
        match (self.only_machine(), self.in_scope()) {
            (None, Some(_)) => Err(Error::usage("each machine counts its own events", "Name one.")),
            (machine, _) => Ok(machine),
        }
    }
}
