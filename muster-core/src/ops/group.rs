//! Groups: the jobs that share a label, on whichever machines they are.

use super::chain::chains;
use super::far::{Answers, Call, Ledger};
use super::{Muster, Stopped};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::group_name;
use crate::model::choice::EndReason;
use crate::model::entry::Entry;
use crate::model::record::Record;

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

    /// Fails if a job of the group is missing from `records`, which are all that its machines have. A caller who has
    /// named the machines expects only some of the jobs, so nothing is checked then.
    pub(super) fn require_all_placed(&self, group: &str, records: &[Record]) -> Result<()> {
        if self.in_scope().is_some() {
            return Ok(());
        }
        Ledger::require_all_placed(&self.caller_context.home, group, records)
    }

    /// Asks each machine of a group, and lets no job move meanwhile. `None` if the group is only on this one.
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

    /// The launches of a group that the caller may see. It fails if there is none.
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
