//! Timing, and the rows of the table.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use muster_testbed::{Finished, TestEnv};

/// Lets the work that follows a command, such as a process exiting, stay out of the next measurement.
const REST: Duration = Duration::from_millis(30);

/// Milliseconds from a command's start to its exit, with its output read.
pub fn time(mut command: Command) -> f64 {
    std::thread::sleep(REST);
    let began = Instant::now();
    let output = command.stderr(Stdio::inherit()).output().expect("the command starts");
    let taken = since(began);
    Finished::from(output).exits(0);
    taken
}

pub fn since(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e3
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// tmux, with a server of its own and no config.
pub fn bare_tmux(env: &TestEnv, args: &[&str]) -> Command {
    let mut tmux = env.command(which::which("tmux").expect("tmux is installed"));
    tmux.args(["-u", "-L", "bare", "-f", "/dev/null"]).args(args);
    tmux
}

/// Keeps the bare server warm, until this is dropped.
pub struct Warm<'a>(&'a TestEnv);

impl<'a> Warm<'a> {
    pub fn new(env: &'a TestEnv) -> Self {
        time(bare_tmux(env, &["new-session", "-d", "cat"]));
        Self(env)
    }
}

impl Drop for Warm<'_> {
    fn drop(&mut self) {
        Finished::of(&mut bare_tmux(self.0, &["kill-server"]));
    }
}

/// Measures `count` pairs, taking turns to go first, after one that is thrown away.
pub fn in_pairs<T>(count: usize, mut ours: impl FnMut() -> T, mut theirs: impl FnMut() -> T) -> Vec<(T, T)> {
    let pair = |index: usize| match index % 2 {
        0 => (ours(), theirs()),
        _ => {
            let theirs = theirs();
            (ours(), theirs)
        }
    };
    let mut pairs: Vec<(T, T)> = (0..=count).map(pair).collect();
    pairs.remove(0);
    pairs
}

/// Measures milliseconds [in pairs](in_pairs), and prints their row.
pub fn compare(names: [&str; 2], target: f64, count: usize, ours: impl FnMut() -> f64, theirs: impl FnMut() -> f64) {
    report_ratio(names, target, &in_pairs(count, ours, theirs));
}

/// Prints the median of each side, and the median of the pairs' ratios.
pub fn report_ratio([work, against]: [&str; 2], target: f64, pairs: &[(f64, f64)]) {
    let [ours, theirs, ratio] = [|(ours, _)| ours, |(_, theirs)| theirs, |(ours, theirs)| ours / theirs]
        .map(|of: fn((f64, f64)) -> f64| median(pairs.iter().copied().map(of)));
    println!(
        "| {work} | {ours:.1} ms | {against}: {theirs:.1} ms | {ratio:.2}× | ≤ {target}× | {} |",
        verdict(ratio, target)
    );
}

/// Prints a figure that has a target of its own.
pub fn report(work: &str, figure: f64, target: f64, unit: &str) {
    let digits = if target < 10.0 || figure < 1.0 { 2 } else { 0 };
    println!("| {work} | | | {figure:.digits$} {unit} | ≤ {target} {unit} | {} |", verdict(figure, target));
}

/// Prints a figure that has no target.
pub fn state(work: &str, figure: f64, unit: &str) {
    println!("| {work} | | | {figure:.0} {unit} | | |");
}

fn verdict(figure: f64, target: f64) -> &'static str {
    if figure <= target { "yes" } else { "**no**" }
}
