//! An agent's start, first turn and end, under Muster and by hand.

use std::cell::Cell;
use std::time::{Duration, Instant};

use muster_testbed::{Finished, Model, TestEnv, eventually};

use super::measure::{in_pairs, median, report_ratio, since, state, time};

const PAIRS: usize = 11;
/// Both sides leave the agent alone for this long after the model has answered, so that it is idle at the end.
pub const IDLE_TIME: Duration = Duration::from_secs(1);

/// In milliseconds.
pub struct Visit {
    /// From the start until the model has the prompt.
    pub until_heard: f64,
    /// From being told to end until it has.
    pub ending: f64,
}

/// Prints the rows of `agent`, which call the two sides `label` and `bare`. `by_hand` is given a prompt.
pub fn compare_visits(
    env: &TestEnv,
    model: &Model,
    agent: &str,
    [label, bare]: [&str; 2],
    by_hand: impl Fn(&str) -> Visit,
) {
    env.ok("run shell");
    let at_rest = env.processes().len();
    let serial = Cell::new(0);
    let visit = |side: &mut dyn FnMut(&str) -> Visit| {
        let visit = side(&format!("prompt {} here", serial.replace(serial.get() + 1)));
        eventually("the agent to exit", || (env.processes().len() <= at_rest).then_some(()));
        visit
    };
    let mut returns = Vec::new();
    let mut launch = |prompt: &str| {
        let began = Instant::now();
        let launcher = env.spawn("run --name a --prompt", &[prompt, agent]);
        let returning = std::thread::spawn(move || (Finished::after(launcher).exits(0), since(began)).1);
        model.heard(prompt);
        let until_heard = since(began);
        returns.push(returning.join().expect("it is launched"));
        env.ok("wait a --until idle");
        std::thread::sleep(IDLE_TIME);
        Visit { until_heard, ending: time(env.muster("stop a", &[])) }
    };
    let pairs = in_pairs(PAIRS, || visit(&mut launch), || visit(&mut |prompt| by_hand(prompt)));
    let figures = |of: fn(&Visit) -> f64| Vec::from_iter(pairs.iter().map(|(ours, theirs)| (of(ours), of(theirs))));
    let until_heard = format!("{label}: from `run` until the model has the prompt");
    report_ratio([&until_heard, bare], 1.1, &figures(|visit| visit.until_heard));
    state(&format!("{label}: until `run` returns"), median(returns.split_off(1)), "ms");
    report_ratio([&format!("{label}: `stop` while idle"), "told to quit"], 1.1, &figures(|visit| visit.ending));
}
