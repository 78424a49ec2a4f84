//! A long queue, and the report on it.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use muster_testbed::TestEnv;

use super::crowd::{own_memory, own_processes};
use super::lifecycle::gaps_between_tasks;
use super::measure::{compare, median, report, time};

const LONG: usize = 1000;
/// So many tasks are measured at a time. One that waits at a gate follows them.
const STRETCH: usize = 30;
const PAIRS: usize = 5;
const IDLE_TIME: Duration = Duration::from_secs(20);

/// A queue for one slot, which a task at a gate holds.
struct Queue {
    env: TestEnv,
    is_batch: bool,
    /// How many gates have been queued, and how many reached.
    gates: (usize, usize),
    closed_gate: Option<File>,
}

impl Queue {
    fn new(muster: &Path, is_batch: bool) -> Self {
        let env = TestEnv::new(muster);
        env.config("max_concurrent = 1\nlevel = 'work'");
        env.init_git();
        let mut queue = Self { env, is_batch, gates: (0, 0), closed_gate: None };
        queue.add(1, 0);
        queue.run_to_gate();
        queue
    }

    /// Queues `stretches` of `length` tasks, each with its gate.
    fn add(&mut self, stretches: usize, length: usize) {
        let (group, mut prompts) = (self.gates.0, Vec::new());
        for _ in 0..stretches {
            let gate = self.env.path(format!("gate{}", self.gates.0));
            nix::unistd::mkfifo(&gate, nix::sys::stat::Mode::S_IRWXU).expect("the environment can be written");
            prompts.extend(vec!["true".to_owned(); length].into_iter().chain([format!("cat {}", gate.display())]));
            self.gates.0 += 1;
        }
        if self.is_batch {
            write_batch(&self.env, &prompts);
            self.env.ok(&format!("batch ../jobs.toml --group g{group}"));
        } else {
            prompts
                .iter()
                .for_each(|prompt| drop(self.env.ok_with("run shell --kind task --queue --prompt", &[prompt])));
        }
    }

    /// Opens the gate, and gives the machine's processor time for each task up to the next one, in milliseconds.
    fn run_to_gate(&mut self) -> f64 {
        std::thread::sleep(Duration::from_secs(1));
        let before = crate::proc::busy_time();
        drop(self.closed_gate.take());
        self.closed_gate = Some(File::create(self.env.path(format!("gate{}", self.gates.1))).expect("it was made"));
        self.gates.1 += 1;
        (crate::proc::busy_time() - before).as_secs_f64() * 1e3 / STRETCH as f64
    }

    fn idle_percent(&self) -> f64 {
        std::thread::sleep(Duration::from_secs(2));
        let processes = own_processes(&self.env);
        let used = || processes.iter().map(|pid| crate::proc::cpu_time(*pid)).sum::<Duration>();
        let before = used();
        std::thread::sleep(IDLE_TIME);
        (used() - before).div_duration_f64(IDLE_TIME) * 100.0
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.env.ok("stop --all");
    }
}

fn write_batch(env: &TestEnv, prompts: &[String]) {
    let jobs = prompts.iter().enumerate().map(|(n, prompt)| format!("[[jobs]]\nname = 'j{n}'\nprompt = '{prompt}'\n"));
    env.write("jobs.toml", format!("[defaults]\nruntime = 'shell'\n{}", jobs.collect::<String>()));
}

pub fn waiting(muster: &Path) {
    for (is_batch, what) in [(true, "1,000 jobs of a batch"), (false, "1,000 of `run --queue`")] {
        let (mut long, mut short) = (Queue::new(muster, is_batch), Queue::new(muster, is_batch));
        // At least 1,000 wait at the start of every stretch that is measured.
        long.add(LONG.div_ceil(STRETCH + 1) + PAIRS, STRETCH);
        report(&format!("Processor time while {what} wait"), long.idle_percent(), 0.5, "% of a core");
        if is_batch {
            report(&format!("Memory while {what} wait"), own_memory(&long.env), 50.0, "MB");
        }
        let refilled = || {
            short.add(1, STRETCH);
            short.run_to_gate()
        };
        compare(
            [&format!("Processor time for a task, with {what} waiting"), "with 30"],
            1.5,
            PAIRS,
            || long.run_to_gate(),
            refilled,
        );
        report(
            &format!("From a free slot to the next task running, with {what} waiting"),
            median(gaps_between_tasks(&long.env)),
            100.0,
            "ms",
        );
    }
}

pub fn page(muster: &Path) {
    let env = TestEnv::new(muster);
    env.init_git();
    write_batch(&env, &vec!["seq 200 | tee numbers".to_owned(); LONG]);
    env.ok("batch ../jobs.toml --check 'seq 100' --wait");
    let seconds = median((0..5).map(|_| time(env.muster("report --html ../report.html", &[])))) / 1e3;
    report("`report --html` for 1,000 jobs", seconds, 2.0, "s");
}
