//! `title`.

use super::Muster;
use super::call::ask;
use crate::control::Call;
use crate::error::Result;
use crate::model::record::Record;
use crate::model::text;

impl Muster {
    /// Sets the title of a session's terminal.
    pub async fn title(&self, id: &str, title: &str) -> Result<Record> {
        let (entry, text) = (self.live_session(id)?, text::title(title)?);
        ask::<()>(&entry, Call::Title { text }).await?;
        Ok(self.store()?.get(entry.id)?.record())
    }
}
