//! `title`.

use super::call::ask;
use super::{Muster, far};
use crate::control::Call;
use crate::error::Result;
use crate::model::record::Record;
use crate::model::text;

impl Muster {
    /// Sets the title of a session's terminal.
    pub async fn title(&self, id: &str, title: &str) -> Result<Record> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask(far::Call::Title { id, title: title.to_owned() }).await;
        }
        let (entry, text) = (self.live_session(id)?, text::title(title)?);
        ask::<()>(&entry, Call::Title { text }).await?;
        Ok(self.store()?.get(entry.id)?.record())
    }
}
