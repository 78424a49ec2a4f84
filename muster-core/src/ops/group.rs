//! Groups, and the jobs that launches make up. A job is a launch with those that follow up on it or resume it.

use std::collections::HashMap;

use super::far::{Answers, Call, Ledger};
use super::{Muster, Stopped};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::group_name;
use crate::model::choice::{EndReason, Kind, State};
use crate::model::entry::Entry;
use crate::model::id::LaunchId;
use crate::model::record::Record;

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
        // A follow-up that could not start has left good work as it was. A session that was only looked at has left any.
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

impl Muster {
    /// The jobs of a group, in the order in which they began. Each is given by its latest launch.
    pub fn group(&self, name: &str) -> Result<Vec<Record>> {
        if let Some(answers) = self.jobs_on_machines(name)? {
            let records = answers.whole()?.concat();
            return self.require_all_placed(name, &records).map(|()| records);
        }
        Ok(chains(self.group_entries(name)?).iter().map(|chain| chain.latest.record()).collect())
    }

    /// The jobs that each machine of a group has. `None` if it is only on this one.
    pub(super) fn jobs_on_machines(&self, group: &str) -> Result<Option<Answers<Vec<Record>>>> {
        match self.ask_group(group, &Call::Group { name: group.to_owned() }) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.require_all_placed(group, &[]).and(Err(error)),
            answers => answers,
        }
    }

    /// `records` are all that the group's machines have. It asks nothing of a caller who has named the machines.
    pub(super) fn require_all_placed(&self, group: &str, records: &[Record]) -> Result<()> {
        self.in_scope()
            .map_or_else(|| Ledger::require_all_placed(&self.caller_context.home, group, records), |_| Ok(()))
    }

    /// What the machines of a group say, while none of its jobs is between two. `None` if it is only on this one.
    pub(super) fn ask_group<T: super::far::Reply>(&self, name: &str, call: &Call) -> Result<Option<Answers<T>>> {
        let muster = self.on_machines_of(name)?;
        if muster.in_scope().is_none() {
            return Ok(None);
        }
        let _lock_guard = Ledger::lock_if_moving(&self.caller_context.home, name)?;
        muster.ask_each(call).map(Answers::of_group).transpose()
    }

    /// Stops every launch of a group that has not ended.
    pub async fn stop_group(&self, name: &str) -> Result<Vec<Stopped>> {
        if self.on_machines_of(name)?.in_scope().is_some() {
            let name = name.to_owned();
            let stop = move |muster: Self| {
                Ledger::end_moving(&muster.caller_context.home, Some(&name))?;
                let answers = muster.ask_group::<Vec<Stopped>>(&name, &Call::StopGroup { name: name.clone() })?;
                answers.map_or(Ok(Vec::new()), |answers| answers.whole_after("the group was stopped"))
            };
            return Ok(self.blocking(stop).await?.concat());
        }
        let mut entries = self.group_entries(name)?;
        entries.retain(|entry| entry.ending().is_none());
        self.end_each(entries, EndReason::Stop).await
    }

    /// It fails if there is none.
    pub(super) fn group_entries(&self, typed: &str) -> Result<Vec<Entry>> {
        let (store, caller) = (self.store()?, &self.caller_context.caller);
        store.live()?;
        let mut entries = store.in_group(&group_name(typed)?)?;
        entries.retain(|entry| caller.sees(entry));
        if !entries.is_empty() {
            return Ok(entries);
        }
        let known = if self.require_local("list groups").is_ok() { store.group_names()? } else { Vec::new() };
        let cure = match known.is_empty() {
            true => "`muster batch` and `muster run --group` make one.".to_owned(),
            false => format!("The groups are: {}.", known.join(", ")),
        };
        Err(Error::new(ErrorKind::NotFound, format!("no launch is in the group `{typed}`")).with_cure(cure))
    }
}
