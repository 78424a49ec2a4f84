//! Where there is no cgroup, Muster measures a launch's processes and kills those that take it over a limit.

use std::cmp::Reverse;
use std::collections::HashMap;

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};

use super::Counts;
use crate::model::limits::Resources;
use crate::sys::os;
use crate::sys::process::{Load, Stat};

/// Gives the memory that is in use.
pub(super) fn enforce(
    limits: Resources,
    members: Vec<Stat>,
    is_command: impl Fn(&Stat) -> bool,
    counts: &mut Counts,
) -> u64 {
    let mut members: Vec<(Stat, Load)> =
        members.into_iter().filter_map(|stat| Some((stat, os::load(stat.pid)?))).collect();
    let memory = |members: &[(Stat, Load)]| members.iter().map(|(_, load)| load.memory).sum::<u64>();
    let limit = limits.memory.map_or(u64::MAX, |limit| limit.bytes());
    if memory(&members) > limit {
        // The quick figure counts the pages that a child shares with its parent twice.
        for (stat, load) in &mut members {
            load.memory = os::share_of_memory(stat.pid).unwrap_or(load.memory);
        }
    }
    let used = memory(&members);
    counts.peak_memory = counts.peak_memory.max(used);
    let for_memory = for_memory(&members, used.saturating_sub(limit), limit, &is_command);
    let threads: u32 = members.iter().map(|(_, load)| load.threads).sum();
    let for_number =
        for_number(&members, threads.saturating_sub(limits.max_processes.unwrap_or(u32::MAX)), &is_command);
    if !for_memory.is_empty() {
        tracing::debug!(?members, ?for_memory, "the launch is over its memory");
    }
    counts.memory_kills += for_memory.len() as u64;
    counts.processes_refused += for_number.len() as u64;
    // All are stopped first, so that none can use the room that the death of another leaves.
    for signal in [SIGSTOP, SIGKILL] {
        for_memory.iter().chain(&for_number).for_each(|victim| victim.process().signal(&[signal]));
    }
    used
}

/// The largest commands, until `excess` bytes are free. A command that is small beside the limit is not to blame.
fn for_memory(members: &[(Stat, Load)], excess: u64, limit: u64, is_command: impl Fn(&Stat) -> bool) -> Vec<Stat> {
    let of_commands: u64 = members.iter().filter(|(stat, _)| is_command(stat)).map(|(_, load)| load.memory).sum();
    let blames_commands = of_commands >= excess.max(limit / 10);
    let mut candidates: Vec<_> = members.iter().filter(|(stat, _)| !blames_commands || is_command(stat)).collect();
    candidates.sort_by_key(|(_, load)| Reverse(load.memory));
    until_freed(candidates, excess, |load| load.memory)
}

/// The whole command with the most threads, since what is left of one that forks without end would grow again. If no
/// command is to blame, the newest processes.
fn for_number(members: &[(Stat, Load)], excess: u32, is_command: impl Fn(&Stat) -> bool) -> Vec<Stat> {
    let mut groups: HashMap<i32, u32> = HashMap::new();
    for (stat, load) in members.iter().filter(|(stat, _)| is_command(stat)) {
        *groups.entry(stat.group).or_default() += load.threads;
    }
    if let Some((group, _)) =
        groups.into_iter().max_by_key(|(_, threads)| *threads).filter(|(_, most)| (1..=*most).contains(&excess))
    {
        return members.iter().map(|(stat, _)| *stat).filter(|stat| stat.group == group).collect();
    }
    let mut candidates: Vec<_> = members.iter().collect();
    candidates.sort_by_key(|(stat, _)| Reverse((is_command(stat), stat.start, stat.pid)));
    until_freed(candidates, excess.into(), |load| load.threads.into())
}

fn until_freed(candidates: Vec<&(Stat, Load)>, mut excess: u64, size: impl Fn(&Load) -> u64) -> Vec<Stat> {
    let mut victims = Vec::new();
    for (stat, load) in candidates {
        if excess == 0 {
            break;
        }
        excess = excess.saturating_sub(size(load));
        victims.push(*stat);
    }
    victims
}
