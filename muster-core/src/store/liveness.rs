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
use crate::model::job::{Attendants, Job};
use crate::process_tree::Members;
use crate::sys::os;

/// How long a reader waits to record a death that it has found. The next reader would find it again.
const CORRECTION_TIMEOUT: Duration = Duration::from_millis(250);

impl Entry {
    /// Whether it is in a cluster's journal. Its Slurm job reports on it, and its processes are not to be looked for.
    pub fn is_copy(&self) -> bool {
        self.report_read.is_some()
    }

    fn is_of_this_boot(&self) -> bool {
        self.boot == os::boot() && !self.is_copy()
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

    /// Its attendant if that lives, or else its standby.
    pub fn live_attendant(&self) -> Option<Process> {
        let Attendants { main, standby } = self.job.attendant.filter(|_| self.is_of_this_place())?;
        [main].into_iter().chain(standby).find(|process| process.is_alive())
    }

    /// Queues a retry for a supervisor that died in a turn, if one is left and somebody can start it.
    fn retry_after_crash(&mut self) -> bool {
        let was_in_a_turn = !matches!(self.phase, Phase::Running { activity: Activity::Idle, .. });
        let due = self
            .job
            .retries
            .filter(|_| was_in_a_turn && !self.job.has_lost_count_of_cost(self.usage))
            .and_then(|retries| retries.next(None));
        due.zip(self.live_attendant()).map(|(at, waiter)| self.queue_retry(waiter, "a crash", at)).is_some()
    }

    /// The finder of its processes, if it can have any.
    pub fn members(&self) -> Option<Members> {
        let tree = self.tree().filter(|_| self.is_of_this_place())?;
        Some(Members { launch: self.id, tree, spare_launches: !self.sandbox.confines() })
    }

    /// Puts right an entry whose owner has died.
    fn mark_dead(&mut self) {
        let members = self.members();
        let has_survivors = || members.is_some_and(|members| !members.anywhere().is_empty());
        let was_attendants = self.job.attendant.is_some_and(|attendant| Some(attendant.main) == self.owner());
        if let Some(standby) = self.live_attendant().filter(|_| self.is_unclaimed() && was_attendants) {
            self.phase = Phase::Queued { waiter: standby, held: self.waiting_for().cloned() };
            return;
        }
        match self.phase {
            Phase::Queued { .. } | Phase::Reserved { .. } if self.job.rerun.is_some() => {
                self.end(Ending::because(EndReason::Lost, "the process that was to run it again died"));
            }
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
            Phase::Running { tree, ref activity } if has_survivors() => {
                if *activity == Activity::Idle {
                    // It would look like a task at work from here on.
                    self.job.give_up_retries();
                }
                self.phase = Phase::Running { tree, activity: Activity::Running }
            }
            Phase::Running { .. } => {
                if !self.retry_after_crash() {
                    self.end(Ending::because(EndReason::Lost, "the supervisor died"));
                }
            }
            Phase::Unknown { .. } | Phase::Ended { .. } => {}
        }
    }
}

/// What `entry` should become, if its owner has died and that changes anything.
fn correction(entry: &Entry, home: &Path) -> Option<Entry> {
    if entry.ending().is_some() || entry.is_copy() || entry.live_owner().is_some() || entry.is_elsewhere(home) {
        return None;
    }
    let mut dead = entry.clone();
    dead.mark_dead();
    if entry.limits.allow_hosts.is_some() && entry.tree().is_some() {
        dead.limit_use.network_error = Some("its proxy has died with its supervisor".to_owned());
    }
    (dead.phase != entry.phase || dead.limit_use != entry.limit_use).then_some(dead)
}

/// The owner may have moved the entry on just before it exited; then that stands.
fn correct(db: &Connection, seen: &Entry, dead: &Entry) -> Result<Entry, Fault> {
    update(db, seen.id, |entry| {
        if entry.phase == seen.phase {
            entry.phase = dead.phase.clone();
            entry.limit_use.network_error.clone_from(&dead.limit_use.network_error);
            let Job { retries, rerun, is_blocked, .. } = dead.job.clone();
            entry.job = Job { retries, rerun, is_blocked, ..entry.job.clone() };
        }
    })
}

pub(super) fn reconcile_within(db: &Connection, entry: Entry) -> Result<Entry, Fault> {
    let home = db.path().and_then(|path| Path::new(path).parent()).unwrap_or("".as_ref());

    match correction(&entry, home) {
        Some(dead) => correct(db, &entry, &dead),
        None => Ok(entry),
    }
}

impl Store {
    /// The entry as it truly is.
    pub fn reconcile(&self, mut entry: Entry) -> Result<Entry> {
        while let Some(dead) = correction(&entry, self.home.local_dir()) {
            match self.write_with(Setting::LockTimeout(CORRECTION_TIMEOUT), |db| correct(db, &entry, &dead)) {
                // Neither a full disk nor a held lock may keep anyone from seeing the truth, or from stopping the rest.
                Err(error) if matches!(error.kind(), ErrorKind::Registry | ErrorKind::RegistryBusy) => {
                    return Ok(dead);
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
