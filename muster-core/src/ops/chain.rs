//! The launches that make up a job: the first, and those that follow up on it or resume it.

use std::collections::HashMap;

use super::Muster;
use crate::error::{Result, Trace};
use crate::model::choice::{Kind, State};
use crate::model::entry::Entry;
use crate::model::id::LaunchId;
use crate::model::record::CheckResult;

/// The launches of one job.
pub(super) struct Chain {
    /// Oldest first.
    pub earlier: Vec<Entry>,
    /// The one that the job is judged by.
    pub latest: Entry,
}

impl Chain {
    pub fn launches(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.earlier.iter().chain([&self.latest])
    }
}

/// The jobs of `entries`, which come oldest first, in the order in which they began.
pub(super) fn chains(entries: Vec<Entry>) -> Vec<Chain> {
    let (mut chains, mut places) = (Vec::<Chain>::new(), HashMap::<LaunchId, usize>::new());
    for mut entry in entries {
        let found = entry.follows.and_then(|id| places.get(&id)).or(places.get(&entry.id)).copied();
        places.extend([entry.id].into_iter().chain(entry.resumed_by).map(|id| (id, found.unwrap_or(chains.len()))));
        let Some(Chain { earlier, latest }) = found.map(|place| &mut chains[place]) else {
            chains.push(Chain { earlier: Vec::new(), latest: entry });
            continue;
        };
        // Two kinds of launch leave the job's verdict as it was: a session that was opened and given no message, and a
        // follow-up on good work that could not start.
        let was_looked_at = entry.request.kind == Kind::Session
            && entry.ending().is_some()
            && entry.turns == 0
            && entry.usage.is_none();
        let is_good = latest.verdict().is_some_and(|verdict| verdict.is_good());
        if !(was_looked_at && latest.turns > 0 || entry.state() == State::Failed && is_good) {
            std::mem::swap(latest, &mut entry);
        }
        earlier.push(entry);
    }
    chains
}

/// The command that gives `request` to the launch `name`.
pub(super) fn follow_up_command((name, has_ended): &(String, bool), request: &str) -> Option<String> {
    let request = shlex::try_quote(request).ok()?;
    Some(match has_ended {
        true => format!("muster resume {name} --wait --prompt {request}"),
        false => format!("muster send {name} --wait {request}"),
    })
}

impl Muster {
    /// The launch, after those that it follows up on.
    pub(super) fn launches_of_job(&self, entry: &Entry) -> Result<Vec<Entry>> {
        let (store, mut chain) = (self.store()?, vec![entry.clone()]);
        while let Some(earlier) =
            chain.last().and_then(|last| last.follows).map(|id| store.find(id)).transpose()?.flatten()
        {
            chain.push(earlier);
        }
        chain.reverse();
        Ok(chain)
    }

    /// The latest check of the launch's job, if that failed.
    pub(super) fn failed_check(&self, entry: &Entry) -> Result<Option<CheckResult>> {
        let launches = [self.launches_of_job(entry)?, self.later_launches(entry)?].concat();
        Ok(launches.iter().rev().find_map(|launch| launch.job.checked).filter(|check| !check.passed))
    }

    /// Its name, unless that now stands for another launch.
    pub(super) fn name_in_commands(&self, entry: &Entry) -> String {
        let name = entry.address().map(|address| address.display);
        name.filter(|name| self.find(name).is_ok_and(|found| found.id == entry.id)).unwrap_or_else(|| entry.id.short())
    }

    /// The list ends at one that has been pruned.
    fn later_launches(&self, entry: &Entry) -> Result<Vec<Entry>> {
        let store = self.store()?;
        let mut later = Vec::new();
        while let Some(id) = later.last().unwrap_or(entry).resumed_by
            && let Some(found) = store.find(id)?
        {
            later.push(store.reconcile(found)?);
        }
        Ok(later)
    }

    pub(super) fn latest_of_job(&self, entry: &Entry) -> Entry {
        let later = self.later_launches(entry).or_trace("read the later launches of a job");
        later.and_then(|mut later| later.pop()).unwrap_or_else(|| entry.clone())
    }

    /// What to call the latest launch of the job, and whether that has ended.
    pub(super) fn latest_in_commands(&self, entry: &Entry) -> (String, bool) {
        let latest = self.latest_of_job(entry);
        (self.name_in_commands(&latest), latest.ending().is_some())
    }

    /// The command that gives `request` to the latest launch of the job.
    pub(super) fn follow_up(&self, entry: &Entry, request: &str) -> Option<String> {
        follow_up_command(&self.latest_in_commands(entry), request)
    }
}
