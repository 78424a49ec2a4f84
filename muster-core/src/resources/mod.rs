//! Holds a launch's processes to their memory, processors and number.

pub(crate) mod cgroup;
mod delegation;
mod watchdog;

use std::cell::{Cell, RefCell};
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::cgroup::Cgroup;
pub(crate) use self::delegation::Delegation;
use crate::error::{Result, Trace};
use crate::model::choice::LimitedBy;
use crate::model::id::LaunchId;
use crate::model::limits::Resources;
use crate::sys::process::Stat;

/// About as fast as a program can fill memory, in bytes a second.
const FILL_RATE: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often the watchdog counts processes.
const COUNTING_PAUSE: Duration = Duration::from_millis(100);
/// An agent that fails this soon after a kill has died of it.
const RECENT_KILL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub limits: Resources,
    /// Where to get a cgroup. Without it there is only the watchdog.
    pub delegation: Option<Delegation>,
    /// They are the limits of its Slurm job.
    pub is_slurms: bool,
}

impl Settings {
    pub fn by(&self) -> LimitedBy {
        match self.delegation {
            Some(_) => LimitedBy::Cgroup,
            None if self.is_slurms => LimitedBy::Slurm,
            None => LimitedBy::Watchdog,
        }
    }
}

/// What one run of a launch has met.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counts {
    pub peak_memory: u64,
    pub memory_kills: u64,
    pub processes_refused: u64,
}

pub(crate) struct Limiter {
    limits: Resources,
    by: LimitedBy,
    cgroup: Option<Cgroup>,
    counts: Cell<Counts>,
    last_kill: Cell<Option<Instant>>,
    /// The process groups of the agent itself. An agent starts each command in another.
    agent_groups: RefCell<Vec<i32>>,
}

impl Limiter {
    pub async fn start(settings: Settings, id: LaunchId) -> Result<Self> {
        let by = settings.by();
        let Settings { limits, delegation, .. } = settings;
        let cgroup = match delegation {
            Some(delegation) => Some(Cgroup::create(&delegation.parent(id).await?, id, limits)?),
            None => None,
        };
        Ok(Self {
            limits,
            by,
            cgroup,
            counts: Cell::default(),
            last_kill: Cell::default(),
            agent_groups: RefCell::default(),
        })
    }

    pub fn by(&self) -> LimitedBy {
        self.by
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        self.cgroup.as_ref()
    }

    /// Has `command` start under the limits.
    pub fn admit(&self, command: &mut Command) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.admit(command);
        }
    }

    /// From now on these process groups are killed last.
    pub fn protect(&self, groups: Vec<i32>) {
        self.agent_groups.replace(groups);
    }

    /// Looks once, acts on what is over a limit, and says when to look again. `members` finds the launch's processes.
    pub fn look(&self, members: impl Fn() -> Vec<Stat>) -> Duration {
        let agent_groups = self.agent_groups.borrow();
        let is_command = |member: &Stat| !agent_groups.contains(&member.group);
        let mut counts = self.counts.get();
        let (used, longest) = match &self.cgroup {
            Some(cgroup) => {
                let used = cgroup.measure(&mut counts).or_trace("read the launch's cgroup").unwrap_or_default();
                if self.limits.memory.is_some_and(|limit| used > limit.bytes() / 2) {
                    members().iter().filter(|member| is_command(member)).for_each(cgroup::prefer_for_oom_kill);
                }
                (used, LONGEST_PAUSE)
            }
            None => {
                let used = watchdog::enforce(self.limits, members(), is_command, &mut counts);
                (used, if self.limits.max_processes.is_some() { COUNTING_PAUSE } else { LONGEST_PAUSE })
            }
        };
        let before = self.counts.replace(counts);
        if counts.memory_kills > before.memory_kills {
            self.last_kill.set(Some(Instant::now()));
        }
        if self.cgroup.is_none() && counts.processes_refused > before.processes_refused {
            return SHORTEST_PAUSE;
        }
        let room = self.limits.memory.map_or(u64::MAX, |limit| limit.bytes().saturating_sub(used));
        Duration::from_secs_f64(room as f64 / FILL_RATE).clamp(SHORTEST_PAUSE, longest)
    }

    pub fn counts(&self) -> Counts {
        self.counts.get()
    }

    /// Whether a process was killed for memory just now.
    pub fn has_just_killed(&self) -> bool {
        self.last_kill.get().is_some_and(|at| at.elapsed() < RECENT_KILL)
    }
}
