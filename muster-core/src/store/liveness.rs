//! Checks entries against the processes that exist, and records what a crash left unrecorded.

use rusqlite::Connection;
use std::path::Path;
use std::time::Duration;

use super::queries::{LIVE, select_all};
use super::{Fault, Setting, Store, presence, update};
use crate::error::{ErrorKind, Result};
use crate::model::choice::EndReason;
use crate::model::entry::{Activity, Ending, Entry, Phase};
use crate::model::id::{LaunchId, Process};
use crate::process_tree::Members;
use crate::sys::os;

/// How long a reader waits to record a death that it has found. The next reader would find it again.
const CORRECTION_TIMEOUT: Duration = Duration::from_millis(250);

impl Entry {
    fn is_of_this_boot(&self) -> bool {
        self.boot == os::boot()
    }

    /// The pid namespace of its processes, if they are of this boot and cannot be seen from here.
    fn other_namespace(&self) -> Option<u32> {
        self.pid_namespace.filter(|own| self.is_of_this_boot() && os::pid_namespace().is_some_and(|here| here != *own))
    }

    fn is_of_this_place(&self) -> bool {
        self.is_of_this_boot() && self.other_namespace().is_none()
    }

    /// Whether it is live in another container, or outside this one. Only a Muster there can tell more, or end it.
    pub fn is_elsewhere(&self, home: &Path) -> bool {
        self.ending().is_none() && self.other_namespace().is_some_and(|theirs| presence::is_used_from(home, theirs))
    }

    /// The process that will move the entry on, if it lives.
    pub fn live_owner(&self) -> Option<Process> {
        self.owner().filter(|owner| self.is_of_this_place() && owner.is_alive())
    }

    /// The finder of its processes, if it can have any.
    pub fn members(&self) -> Option<Members> {
        let tree = self.tree().filter(|_| self.is_of_this_place())?;
        Some(Members { launch: self.id, tree, spare_launches: !self.sandbox.confines() })
    }

    /// Puts right an entry whose owner has died.
    fn mark_dead(&mut self) {
        let has_survivors = || self.members().is_some_and(|members| !members.anywhere().is_empty());
        match self.phase {
            Phase::Queued { .. } => {
                self.end(Ending::because(EndReason::Startup, "the process that kept its place in the queue died"));
            }
            Phase::Reserved { .. } => {
                self.end(Ending::because(EndReason::Startup, "the launcher died before anything was started"));
            }
            Phase::Starting { .. } | Phase::Running { .. } | Phase::Unknown { .. } if !self.is_of_this_boot() => {
                self.end(Ending::because(EndReason::Lost, "the machine was restarted"));
            }
            Phase::Starting { .. } | Phase::Running { .. } | Phase::Unknown { .. } if !self.is_of_this_place() => {
                self.end(Ending::because(EndReason::Lost, "no Muster is left in the container that it ran in"));
            }
            Phase::Starting { tree } => self.phase = Phase::Unknown { tree },
            Phase::Running { tree, .. } if has_survivors() => {
                self.phase = Phase::Running { tree, activity: Activity::Running }
            }
            Phase::Running { .. } => self.end(Ending::because(EndReason::Lost, "the supervisor died")),
            Phase::Unknown { .. } | Phase::Ended { .. } => {}
        }
    }
}

/// What `entry` should become, if its owner has died and that changes anything.
fn correction(entry: &Entry, home: &Path) -> Option<Phase> {
    if entry.ending().is_some() || entry.live_owner().is_some() || entry.is_elsewhere(home) {
        return None;
    }
    let mut dead = entry.clone();
    dead.mark_dead();
    (dead.phase != entry.phase).then_some(dead.phase)
}

/// The owner may have moved the entry on just before it exited; then that stands.
fn correct(db: &Connection, seen: &Entry, phase: Phase) -> Result<Entry, Fault> {
    update(db, seen.id, |entry| {
        if entry.phase == seen.phase {
            entry.phase = phase;
        }
    })
}

pub(super) fn reconcile_within(db: &Connection, entry: Entry) -> Result<Entry, Fault> {
    let home = db.path().and_then(|path| Path::new(path).parent()).unwrap_or("".as_ref());

    match correction(&entry, home) {
        Some(phase) => correct(db, &entry, phase),
        None => Ok(entry),
    }
}

impl Store {
    /// The entry as it truly is.
    pub fn reconcile(&self, mut entry: Entry) -> Result<Entry> {
        while let Some(phase) = correction(&entry, self.home.path()) {
            match self.write_with(Setting::LockTimeout(CORRECTION_TIMEOUT), |db| correct(db, &entry, phase.clone())) {
                // Neither a full disk nor a held lock may keep anyone from seeing the truth, or from stopping the rest.
                Err(error) if matches!(error.kind(), ErrorKind::Registry | ErrorKind::RegistryBusy) => {
                    return Ok(Entry { phase, ..entry });
                }
                corrected => entry = corrected?,
            }
        }
        Ok(entry)
    }

    pub fn current(&self, id: LaunchId) -> Result<Entry> {
        self.reconcile(self.get(id)?)
    }

    /// The launches that have not ended, oldest first.
    pub fn live(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.each_live(|entry| entries.push(entry))?;
        Ok(entries)
    }

    /// As [`Self::live`], with only one in memory at a time for as long as none needs a correction.
    pub fn each_live(&self, mut take: impl FnMut(Entry)) -> Result<()> {
        let mut rest = Vec::new();
        self.each_unended(|entry| {
            if rest.is_empty() && entry.live_owner().is_some() { take(entry) } else { rest.push(entry) }
        })?;
        for entry in rest {
            let entry = self.reconcile(entry)?;
            if entry.ending().is_none() {
                take(entry);
            }
        }
        Ok(())
    }

    /// The supervisors of the confined launches that have not ended. It fails if any such record cannot be read.
    pub fn confined_supervisors(&self) -> Result<Vec<Process>> {
        let entries = self.read(|db| select_all(db, LIVE, []))?;
        Ok(entries
            .iter()
            .filter(|entry| entry.sandbox.confines())
            .filter_map(|entry| Some(entry.tree()?.supervisor))
            .collect())
    }
}
