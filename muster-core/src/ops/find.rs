//! From what a user typed to the launch that they mean.

use super::Muster;
use crate::error::{Error, ErrorKind, Result, suggestion};
use crate::model::address;
use crate::model::choice::State;
use crate::model::entry::Entry;
use crate::model::record::LOCAL;

/// How much of a name must be typed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Names {
    Whole,
    Prefix,
}

impl Muster {
    pub(super) fn find(&self, id: &str) -> Result<Entry> {
        self.find_by(id, Names::Prefix)
    }

    pub(super) fn find_by(&self, id: &str, names: Names) -> Result<Entry> {
        match (self.find_here(id, names), id.trim().to_lowercase().strip_suffix(&format!("@{LOCAL}"))) {
            (Err(error), Some(id)) if error.kind() == ErrorKind::NotFound => self.find_here(id, names),
            (found, _) => found,
        }
    }

    fn find_here(&self, id: &str, names: Names) -> Result<Entry> {
        let (store, typed) = (self.store()?, id.trim().to_lowercase());
        let visible = |mut entries: Vec<Entry>| {
            entries.retain(|entry| self.caller_context.caller.sees(entry));
            entries
        };
        let by_id = if typed.is_empty() { Vec::new() } else { visible(store.with_id_prefix(&typed)?) };
        if let [entry] = &by_id[..]
            && entry.id.to_string() == typed
        {
            return store.reconcile(entry.clone());
        }
        let slug = typed.rsplit(':').next().and_then(|rest| rest.split('.').next()).unwrap_or_default();
        let mut exact = visible(store.with_agent_id(&typed)?);
        if exact.is_empty() {
            exact = visible(store.with_slug(slug)?);
            exact.retain(|entry| entry.address().is_some_and(|address| address.is(&typed)));
        }
        if exact.is_empty() {
            exact = visible(store.with_slug(&address::slug(&typed))?);
            exact.retain(|entry| entry.request.name.as_ref().is_some_and(|name| name.trim().to_lowercase() == typed));
        }
        let exact = exact.into_iter().map(|entry| store.reconcile(entry)).collect::<Result<Vec<_>>>()?;
        let (ended, live): (Vec<_>, Vec<_>) = exact.into_iter().partition(|entry| entry.ending().is_some());
        // A resume that failed does not take the name from the launch that holds the work.
        let rank = |entry: &Entry| (entry.state() != State::Failed || entry.request.resume.is_none(), entry.created_at);
        if let Some(entry) = only(id, live)?.or_else(|| ended.into_iter().max_by_key(rank)) {
            return Ok(entry);
        }
        let live = visible(store.live()?);
        let mut partial = by_id;
        let by_name = live.iter().filter(|entry| entry.address().is_some_and(|address| address.starts_with(&typed)));
        let by_name: Vec<&Entry> = by_name.filter(|entry| partial.iter().all(|found| found.id != entry.id)).collect();
        // A name that also begins an id is ambiguous, even where it could not be used by itself.
        if names == Names::Prefix || !partial.is_empty() {
            partial.extend(by_name.into_iter().cloned());
        }
        match only(id, partial)? {
            Some(entry) => store.reconcile(entry),
            None => Err(unknown(id, &live)),
        }
    }
}

fn only(typed: &str, mut found: Vec<Entry>) -> Result<Option<Entry>> {
    if found.len() < 2 {
        return Ok(found.pop());
    }
    let form = |entry: &Entry| {
        entry
            .address()
            .map_or_else(|| entry.id.to_string(), |address| format!("{} ({})", address.qualified, entry.id.short()))
    };
    let forms: Vec<String> = found.iter().take(10).map(form).collect();
    Err(Error::usage(format!("`{typed}` is ambiguous"), format!("It could be {}.", forms.join(", "))))
}

fn unknown(typed: &str, live: &[Entry]) -> Error {
    let label = |entry: &Entry| entry.address().map_or_else(|| entry.id.short(), |address| address.display);
    let labels: Vec<String> = live.iter().map(label).collect();
    let list = match labels.len() {
        0 => "Nothing is live; `muster list` shows what has ended.".to_owned(),
        1..=10 => format!("Live: {}.", labels.join(", ")),
        _ => "`muster list` shows them all.".to_owned(),
    };
    let list = match typed.rsplit_once('@') {
        Some((_, machine)) => format!("Nor is `{machine}` a machine in config.toml; `muster machines` lists those."),
        None => list,
    };
    let nearest = suggestion(typed, labels.iter().map(String::as_str)).map(|nearest| nearest + " ").unwrap_or_default();
    Error::new(ErrorKind::NotFound, format!("no launch is called `{typed}`")).with_cure(nearest + &list)
}
