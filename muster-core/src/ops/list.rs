//! `list` and `show`.

use std::ops::ControlFlow;

use super::Muster;
use super::far::Call;
use crate::error::Result;
use crate::model::caller::Caller;
use crate::model::choice::Kind;
use crate::model::entry::Entry;
use crate::model::record::Record;

impl Muster {
    /// Every launch, oldest first.
    pub fn list(&self) -> Result<Vec<Record>> {
        if let Some(records) = self.records_of_each(&Call::List) {
            return records;
        }
        let store = self.store()?;
        store.live()?;
        let mut records = Vec::new();
        store.each(|entry| records.extend(self.caller_context.caller.sees(&entry).then(|| entry.record())))?;
        Ok(records)
    }

    /// The `count` newest launches, of one kind or of both, oldest first. Older ones are not read.
    pub fn list_newest(&self, count: usize, kind: Option<Kind>) -> Result<Vec<Record>> {
        if let Some(mut records) = self.records_of_each(&Call::ListNewest { count, kind }).transpose()? {
            return Ok(records.split_off(records.len().saturating_sub(count)));
        }
        let store = self.store()?;
        store.live()?;
        let mut records = Vec::new();
        store.each_newest_first(|entry| {
            if records.len() < count
                && self.caller_context.caller.sees(&entry)
                && kind.is_none_or(|kind| entry.request.kind == kind)
            {
                records.push(entry.record());
            }
            if records.len() < count { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        records.reverse();
        Ok(records)
    }

    /// The launches that have not ended, oldest first. It starts no process and asks no agent.
    pub fn list_live(&self) -> Result<Vec<Record>> {
        if let Some(records) = self.records_of_each(&Call::ListLive) {
            return records;
        }
        let mut records = Vec::new();
        self.store()?
            .each_live(|entry| records.extend(self.caller_context.caller.sees(&entry).then(|| entry.record())))?;
        Ok(records)
    }

    /// The `count` launches that ended last, newest first.
    pub fn list_ended(&self, count: u32) -> Result<Vec<Record>> {
        if let Some(mut records) = self.records_of_each(&Call::ListEnded { count }).transpose()? {
            records.sort_by_key(|record| std::cmp::Reverse(record.ended_at));
            records.truncate(count as usize);
            return Ok(records);
        }
        let entries =
            self.store()?.last_ended(if self.caller_context.caller == Caller::Local { count } else { u32::MAX })?;
        Ok(entries
            .iter()
            .filter(|entry| self.caller_context.caller.sees(entry))
            .take(count as usize)
            .map(Entry::record)
            .collect())
    }

    /// One launch.
    pub fn show(&self, id: &str) -> Result<Record> {
        if let Some((machine, id)) = self.far(id)? {
            return machine.ask_now(Call::Show { id });
        }
        self.find(id).map(|entry| entry.record())
    }

    pub(super) fn live_entries(&self) -> Result<Vec<Entry>> {
        let mut entries = self.store()?.live()?;
        entries.retain(|entry| self.caller_context.caller.sees(entry));
        Ok(entries)
    }
}
