//! The order in which queued launches get a slot.
//!
//! Each account has a queue of its own, and the oldest launch of those that are not held goes first. A queued launch is
//! kept by its attendant, which may keep thousands. Only the attendants of the first few in each queue watch the registry.
//! The others sleep until whoever moves them to the front sends SIGCONT, which also wakes one that is suspended, and which
//! does no harm to the waiting process of an earlier release.

use jiff::Timestamp;
use nix::sys::signal::Signal::SIGCONT;
use rusqlite::{Connection, OptionalExtension, params};

use super::holds::{hold_on, start_probe};
use super::liveness::reconcile_within;
use super::queries::select;
use super::reserve::{NOT_QUEUED, has_room};
use super::{Fault, Store, dependents, update};
use crate::error::Result;
use crate::model::budget::DayCap;
use crate::model::choice::State;
use crate::model::entry::{Entry, Phase};
use crate::model::id::{LaunchId, Process};
use crate::model::job::BLOCKED;
use crate::model::record::WaitingFor;
use crate::sys::os;

/// The attendants of this many launches at the front of each queue watch the registry. If one is frozen, the others
/// still do.
const FRONT: i64 = 3;
/// An earlier release's launches have no attendant on record, and watch for themselves.
const ATTENDED: &str = r#"instr(entry, '"attendant"')"#;

/// An attendant that asks for slots.
pub(crate) struct Holder<'a> {
    pub process: Process,
    /// The oldest launch that it keeps in a queue.
    pub first: LaunchId,
    pub cap: usize,
    pub day: Option<&'a DayCap>,
    /// The launches ahead have left a free slot untaken for too long.
    pub may_overtake: bool,
}

pub(crate) struct Advance {
    /// These now hold a slot.
    pub admitted: Vec<LaunchId>,
    pub wait: Wait,
}

pub(crate) enum Wait {
    /// Ask again when the registry changes, the owner of one of `behind` dies, or at `until`.
    AtFront {
        behind: Vec<Entry>,
        until: Option<Timestamp>,
        /// A slot is free, and it is this launch's turn.
        due: Option<LaunchId>,
    },
    /// Ask again when woken, or when this attendant of a launch ahead dies.
    Behind(Option<Process>),
}

/// The names of the queues that have launches. It takes one step through the index for each.
fn queues(db: &Connection) -> Result<Vec<String>, Fault> {
    let mut next =
        db.prepare_cached("SELECT queued_for FROM launches WHERE queued_for > ? ORDER BY queued_for LIMIT 1")?;
    let mut names: Vec<String> = Vec::new();
    while let Some(name) = next.query_row([names.last().map_or("", String::as_str)], |row| row.get(0)).optional()? {
        names.push(name);
    }
    Ok(names)
}

fn front(db: &Connection, queue: &str) -> Result<Vec<Entry>, Fault> {
    select(db, &format!("WHERE queued_for = ? AND {ATTENDED} ORDER BY seq LIMIT {FRONT}"), [queue])
}

fn wake(entry: &Entry) {
    if let Some(owner) = entry.live_owner().filter(|owner| owner.pid.cast_unsigned() != std::process::id()) {
        owner.signal(&[SIGCONT]);
    }
}

/// Wakes every attendant that is suspended, since one may have been caught in the middle of a write.
pub(super) fn wake_suspended(db: &Connection) -> Result<(), Fault> {
    let attended = select(db, &format!("WHERE ended_at IS NULL AND {ATTENDED}"), [])?;
    let attendants = attended.iter().filter_map(Entry::live_attendant);
    attendants
        .filter(|process| os::stat(process.pid).is_some_and(|stat| stat.is_suspended))
        .for_each(|process| process.signal(&[SIGCONT]));
    Ok(())
}

/// Wakes the attendants that a change concerns. Each of them then waits for this transaction to end.
pub(super) fn wake_for(db: &Connection, before: &Entry, after: &Entry) -> Result<(), Fault> {
    let left = before.queue().filter(|queue| after.queue().as_ref() != Some(queue));
    if left.is_some() && before.job.attendant.is_some() {
        // It may be this very process, whose dispatcher is asleep.
        before.live_owner().inspect(|owner| owner.signal(&[SIGCONT]));
    }
    let concerned = if before.holds_slot() && !after.holds_slot() { queues(db)? } else { Vec::from_iter(left) };
    for queue in concerned {
        front(db, &queue)?.iter().for_each(wake);
    }
    Ok(())
}

/// How many queued launches would take a slot at once, up to `most`.
pub(super) fn ready_count(db: &Connection, most: usize, day: Option<&DayCap>) -> Result<usize, Fault> {
    let mut count = 0;
    for queue in queues(db)? {
        if hold_on(db, &queue, day)?.is_none() {
            for entry in select(db, "WHERE queued_for = ? ORDER BY seq LIMIT ?", params![queue, most as i64])? {
                count += usize::from(reconcile_within(db, entry)?.state() == State::Queued);
            }
        }
    }
    Ok(count.min(most))
}

/// The launch whose turn is next, of those that `is_counted` holds for at the front of each open queue.
fn next(
    db: &Connection,
    day: Option<&DayCap>,
    is_counted: Option<&dyn Fn(&Entry) -> bool>,
) -> Result<Option<Entry>, Fault> {
    let mut heads = Vec::new();
    for queue in queues(db)? {
        if hold_on(db, &queue, day)?.is_some() {
            continue;
        }
        heads.extend(match is_counted {
            Some(is_counted) => front(db, &queue)?.into_iter().find(is_counted),
            None => select(db, "WHERE queued_for = ? ORDER BY seq LIMIT 1", [&queue])?.pop(),
        });
    }
    let ids = serde_json::json!(heads.iter().map(|entry| entry.id).collect::<Vec<_>>()).to_string();
    Ok(select(db, "WHERE id IN (SELECT value FROM json_each(?)) ORDER BY seq LIMIT 1", [ids])?.pop())
}

/// Has the launches of `queue` show `held`, unless its front does so already.
fn show_hold(db: &Connection, queue: &str, held: Option<&WaitingFor>) -> Result<(), Fault> {
    if front(db, queue)?.iter().all(|entry| entry.waiting_for() == held) {
        return Ok(());
    }
    for entry in select(db, &format!("WHERE queued_for = ? AND {ATTENDED}"), [queue])? {
        update(db, entry.id, |entry| {
            if let Phase::Queued { held: shown, .. } = &mut entry.phase {
                *shown = held.cloned();
            }
        })?;
    }
    Ok(())
}

/// The first launches of `queue` whose attendants live.
fn living_front(db: &Connection, queue: &str) -> Result<Vec<Entry>, Fault> {
    loop {
        let seen = front(db, queue)?;
        for entry in &seen {
            dependents::check(db, &reconcile_within(db, entry.clone())?)?;
        }
        let now = front(db, queue)?;
        if now.iter().map(|entry| entry.id).eq(seen.iter().map(|entry| entry.id)) {
            return Ok(now);
        }
    }
}

impl Store {
    /// Gives the free slots to those of the holder's launches whose turn it is.
    pub fn advance(&self, holder: &Holder) -> Result<Advance> {
        let is_own = |entry: &Entry| entry.owner() == Some(holder.process);
        self.write(|db| {
            let mut behind = Vec::new();
            for entry in select(db, NOT_QUEUED, [])? {
                behind.extend(Some(reconcile_within(db, entry)?).filter(|entry| entry.ending().is_none()));
            }
            // One that was suspended just as it got its slot would keep that for ever.
            behind.iter().filter(|entry| entry.is_unclaimed() && entry.job.attendant.is_some()).for_each(wake);
            living_front(db, BLOCKED)?;

            let (mut admitted, mut due) = (Vec::new(), None);
            let mut only_own = holder.may_overtake;
            while let Some(entry) = next(db, holder.day, only_own.then_some(&is_own))? {
                let entry = reconcile_within(db, entry)?;
                if entry.state() != State::Queued {
                    continue;
                }
                if !has_room(db, holder.cap)? {
                    break;
                }
                if !is_own(&entry) {
                    wake(&entry);
                    due = Some(entry.id);
                    behind.push(entry);
                    break;
                }
                update(db, entry.id, |entry| entry.phase = Phase::Reserved { launcher: holder.process })?;
                start_probe(db, &entry.account())?;
                admitted.push(entry.id);
                only_own = false;
            }

            let (mut is_at_front, mut until) = (false, None::<Timestamp>);
            for queue in queues(db)? {
                let front = living_front(db, &queue)?;
                is_at_front |= front.iter().any(is_own);
                behind.extend(front.into_iter().filter(|entry| !is_own(entry)));
                if queue != BLOCKED {
                    let hold = hold_on(db, &queue, holder.day)?;
                    show_hold(db, &queue, hold.as_ref().map(|(_, held)| held))?;
                    until = until.into_iter().chain(hold.map(|(until, _)| until)).min();
                }
            }
            let sql = format!(
                "WHERE queued_for = (SELECT queued_for FROM launches WHERE id = ?1) AND {ATTENDED}
                 AND seq < (SELECT seq FROM launches WHERE id = ?1) ORDER BY seq DESC LIMIT 1"
            );
            let ahead = select(db, &sql, [holder.first.to_string()])?.pop().map(|entry| entry.live_owner());
            // No signal comes from another container.
            let wait = match ahead {
                Some(Some(owner)) if !is_at_front => Wait::Behind(Some(owner).filter(|owner| *owner != holder.process)),
                _ => Wait::AtFront { behind, until, due },
            };
            Ok(Advance { admitted, wait })
        })
    }

    /// Lets the launch go on, or skips it, if the one that it comes after is over.
    pub fn check_after(&self, entry: &Entry) -> Result<()> {
        self.write(|db| dependents::check(db, entry))
    }
}
