//! What Muster's own processes take, all together.

use std::fmt;

use muster_testbed::TestEnv;

use crate::proc::kilobytes;

/// The roles of the processes that last as long as a launch.
const LASTING: [&str; 4] = ["supervise", "host-role", "attend", "mcp-relay"];

#[derive(Clone, Copy)]
pub(super) struct Footprint {
    processes: u64,
    descriptors: u64,
    /// Without the program's own pages.
    kilobytes: u64,
}

impl Footprint {
    pub fn of(env: &TestEnv) -> Self {
        let is_lasting = |argv: &str| argv.split(' ').nth(1).is_some_and(|role| LASTING.contains(&role));
        let pids: Vec<i32> =
            env.processes().into_iter().filter(|(_, argv)| is_lasting(argv)).map(|(pid, _)| pid).collect();
        let descriptors = |pid| std::fs::read_dir(format!("/proc/{pid}/fd")).expect("the process lives").count() as u64;
        Self {
            processes: pids.len() as u64,
            descriptors: pids.iter().map(descriptors).sum(),
            kilobytes: pids.iter().map(|pid| kilobytes(*pid, "status", "RssAnon:")).sum(),
        }
    }

    pub fn median(mut samples: Vec<Self>) -> Self {
        let mut median = |figure: fn(&Self) -> u64| {
            samples.sort_by_key(figure);
            figure(&samples[samples.len() / 2])
        };
        Self {
            processes: median(|sample| sample.processes),
            descriptors: median(|sample| sample.descriptors),
            kilobytes: median(|sample| sample.kilobytes),
        }
    }

    /// A turn that is under way holds a few descriptors, and memory may differ by a tenth.
    pub fn is_level_with(self, earlier: Self) -> bool {
        self.processes == earlier.processes
            && self.descriptors <= earlier.descriptors + self.processes
            && self.kilobytes <= earlier.kilobytes + earlier.kilobytes / 10
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} processes, {} descriptors, {} kB", self.processes, self.descriptors, self.kilobytes)
    }
}
