//! Which processes belong to a launch, and ending them all.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGCONT, SIGHUP, SIGKILL, SIGTERM};
use tokio::time::Instant;

use crate::model::entry::Tree;
use crate::model::id::{LaunchId, Process};
use crate::sys::os;
use crate::sys::process::Stat;
use crate::sys::reaper::Reaper;
use crate::sys::time::wait_at_most;

/// The first argument of a supervisor.
pub(crate) const SUPERVISE: &str = "supervise";
/// The first argument of an attendant, and of its standby.
pub(crate) const ATTEND: &str = "attend";
/// Marks each process of a launch, for when its supervisor is gone.
pub(crate) const MARKER: &str = "MUSTER_LAUNCH_ID";

/// How long processes get to exit by themselves.
const GRACE: Duration = Duration::from_secs(3);
/// How long to keep killing before admitting that something survives.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest wait between two scans for new processes.
const RESCAN: Duration = Duration::from_millis(25);

/// How often a supervisor that cannot adopt orphans looks for its launch's processes.
const CENSUS_INTERVAL: Duration = Duration::from_secs(1);

thread_local! {
    /// The members that this supervisor saw last, and the leaders of their process sessions.
    static SEEN: RefCell<HashSet<Process>> = RefCell::default();
}

/// Finds the processes of one launch.
#[derive(Clone, Copy)]
pub(crate) struct Members {
    pub launch: LaunchId,
    pub tree: Tree,
    /// Leaves out other launches, which an unconfined agent may have started. A confined agent cannot start any, so
    /// for it a process that looks like a supervisor is ended with the rest.
    pub spare_launches: bool,
}

impl Members {
    /// The live processes below the supervisor. Where it adopts orphans, that is all of them.
    pub fn below_supervisor(&self) -> Vec<Stat> {
        if !os::CAN_ADOPT_ORPHANS {
            return self.anywhere();
        }
        let mut found = Vec::new();
        let mut parents = vec![self.tree.supervisor.pid];
        while let Some(parent) = parents.pop() {
            let children = os::children(parent).into_iter().filter_map(os::stat).filter(|stat| !stat.is_zombie);
            for child in children {
                parents.push(child.pid);
                found.push(child);
            }
        }
        self.without_other_launches(found)
    }

    /// Remembers the launch's processes, so that one is still found after it has lost its parent. macOS hides the marker
    /// in Apple's own programs.
    pub async fn keep_census(self) -> std::convert::Infallible {
        loop {
            self.take_census();
            tokio::time::sleep(CENSUS_INTERVAL).await;
        }
    }

    fn take_census(&self) {
        let members = self.anywhere();
        SEEN.with_borrow_mut(|seen| {
            seen.retain(|leader| members.iter().any(|member| member.session == leader.pid));
            seen.extend(members.iter().map(Stat::process));
        });
    }

    /// Ends the launch from inside its supervisor. Returns the processes that would not end.
    pub async fn end_below_supervisor(&self, reaper: &Reaper) -> Vec<Process> {
        let began = Instant::now();
        let mut previous_children = None;
        loop {
            let survivors = end_all(|| self.below_supervisor()).await;
            // A process that keeps forking and exiting can slip between two scans. The launch has ended only when no
            // child is left, or when the spared children are the same as in the previous pass.
            if !survivors.is_empty() || !reaper.reap() {
                return survivors;
            }
            let children = os::children(self.tree.supervisor.pid);
            if previous_children.as_ref() == Some(&children) {
                return Vec::new();
            }
            if began.elapsed() > GRACE + KILL_TIMEOUT {
                return children.into_iter().filter_map(Process::with_pid).collect();
            }
            previous_children = Some(children);
        }
    }

    /// The live processes that can be proved to belong, with or without a supervisor: the
    /// root's group and session, those that carry the marker, and the descendants of all these.
    pub fn anywhere(&self) -> Vec<Stat> {
        let Tree { supervisor, root } = self.tree;
        let all: Vec<Stat> = os::all_pids()
            .into_iter()
            .filter_map(os::stat)
            .filter(|stat| !stat.is_zombie && stat.start >= supervisor.start)
            .collect();
        // A pid is not reused while it is a group's id, so if another process has the root's pid, the group is gone.
        let still_leads = |leader: &Process| Process::with_pid(leader.pid).is_none_or(|holder| holder == *leader);
        let known = SEEN.with_borrow(|seen| root.into_iter().chain(seen.iter().copied()).collect::<Vec<_>>());
        let leaders: HashSet<i32> = known.into_iter().filter(still_leads).map(|leader| leader.pid).collect();
        let marker = format!("{MARKER}={}", self.launch);
        let proved = all.iter().filter(|stat| {
            stat.process() == supervisor
                || [stat.pid, stat.group, stat.session].iter().any(|id| leaders.contains(id))
                || os::environment(stat.pid).contains(&marker)
        });
        let members = with_descendants(proved.map(|stat| stat.pid).collect(), &all);
        let own = std::process::id() as i32;
        let mut found = all;
        found.retain(|stat| members.contains(&stat.pid) && stat.pid != own && stat.process() != supervisor);
        self.without_other_launches(found)
    }

    fn without_other_launches(&self, mut found: Vec<Stat>) -> Vec<Stat> {
        if !self.spare_launches {
            return found;
        }
        let is_own = |pid: i32| pid == self.tree.supervisor.pid || self.tree.root.is_some_and(|root| root.pid == pid);
        let mut spared = Vec::new();
        for stat in found.iter().filter(|stat| !is_own(stat.pid)) {
            match os::argv(stat.pid).as_slice() {
                [_, role, _] if role == SUPERVISE => {
                    spared.push(stat.pid);
                    // The parent of a session's supervisor is its host's server.
                    if stat.has_terminal && stat.session == stat.pid && !is_own(stat.parent) {
                        spared.push(stat.parent);
                    }
                }
                [_, role, _] | [_, role, _, _] if role == ATTEND => spared.push(stat.pid),
                _ => {}
            }
        }
        spared.retain(|pid| found.iter().any(|stat| stat.pid == *pid));
        let spared = with_descendants(spared, &found);
        found.retain(|stat| !spared.contains(&stat.pid));
        found
    }
}

fn with_descendants(mut pending: Vec<i32>, among: &[Stat]) -> HashSet<i32> {
    let mut children: HashMap<i32, Vec<i32>> = HashMap::new();
    for stat in among {
        children.entry(stat.parent).or_default().push(stat.pid);
    }
    let mut found = HashSet::new();
    while let Some(pid) = pending.pop() {
        if found.insert(pid) {
            pending.extend(children.get(&pid).into_iter().flatten());
        }
    }
    found
}

/// Ends every process that `find` gives, until it gives none: with HUP and TERM at first, then with KILL.
/// Returns those that survive.
pub(crate) async fn end_all(mut find: impl FnMut() -> Vec<Stat>) -> Vec<Process> {
    let began = Instant::now();
    let mut asked: HashSet<Process> = HashSet::new();
    loop {
        let mut members = find();
        // One that was found before still belongs, even if it has since lost its parent.
        let known: HashSet<Process> = members.iter().map(Stat::process).collect();
        for process in asked.difference(&known) {
            if process.is_alive() {
                members.extend(os::stat(process.pid));
            }
        }
        let Some(first) = members.first().map(Stat::process) else { return Vec::new() };
        if began.elapsed() > GRACE + KILL_TIMEOUT {
            return members.iter().map(Stat::process).collect();
        }
        let is_first_round = asked.is_empty();
        let pids: HashSet<i32> = members.iter().map(|stat| stat.pid).collect();
        for member in &members {
            if began.elapsed() > GRACE {
                member.process().signal(&[SIGKILL]);
                continue;
            }
            // A new process whose parent still lives may be part of that parent's clean-up.
            let may_be_cleanup = !is_first_round && pids.contains(&member.parent);
            if !may_be_cleanup && asked.insert(member.process()) {
                member.process().signal(&[SIGHUP, SIGTERM, SIGCONT]);
            }
        }
        wait_at_most(RESCAN, first.exited()).await;
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_census_remembers_a_process_that_has_no_marker_and_then_loses_its_parent() {
        // The root stays in this process's group, so only its being the parent proves anything.
        let mut shell = Command::new("sh");
        shell.args(["-c", "sleep 1000 & echo $!; read end"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut root = shell.spawn().unwrap();
        let said = BufReader::new(root.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let orphan = Process::with_pid(said.parse().unwrap()).unwrap();
        let supervisor = Process { pid: i32::MAX, start: 0 };
        let tree = Tree { supervisor, root: Process::with_pid(root.id() as i32) };
        let members = Members { launch: LaunchId::random(), tree, spare_launches: false };
        let is_found = move || members.anywhere().iter().any(|stat| stat.process() == orphan);

        members.take_census();
        root.wait().unwrap();
        let found = [is_found(), std::thread::spawn(is_found).join().unwrap()];
        orphan.signal(&[SIGKILL]);
        assert_eq!(found, [true, false], "with the census, and on a thread that has taken none");
    }
}
