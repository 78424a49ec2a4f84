//! A test harness that reports a test that could not run as ignored. Rust's own would say `ok`.
//!
//! A test program with `harness = false` has `#[macro_use] extern crate muster_testbed;`, which replaces `#[test]`, and
//! a `main` that calls [`run_tests`].

use std::cell::Cell;
use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

/// A function that has `#[test]`.
pub struct Test {
    /// Its path, from the crate's name on.
    pub path: &'static str,
    /// The function.
    pub body: fn(),
}

inventory::collect!(Test);

thread_local! {
    /// Why this thread's test did not run.
    static REASON: Cell<Option<String>> = const { Cell::new(None) };
}

/// Says what a test lacks in order to run. Under `CI=true` that fails it.
#[track_caller]
pub fn skip<T>(why: &str) -> Option<T> {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test cannot run: {why}");
    does_not_apply(why)
}

/// Says why a test means nothing on this system or for this user, whatever is installed.
pub fn does_not_apply<T>(why: &str) -> Option<T> {
    REASON.set(Some(why.to_owned()));
    None
}

/// Runs this program's tests. Any number of filters may come before the options.
pub fn run_tests() -> ExitCode {
    let mut words = std::env::args().peekable();
    let program = words.next();
    let filters: Vec<String> = std::iter::from_fn(|| words.next_if(|word| !word.starts_with('-'))).collect();
    let mut arguments = Arguments::from_iter(program.into_iter().chain(words));
    if arguments.test_threads.is_none() {
        let threads = std::env::var("RUST_TEST_THREADS").ok();
        arguments.test_threads = threads.map(|count| count.parse().expect("RUST_TEST_THREADS is a number"));
    }
    let mut trials: Vec<Trial> = inventory::iter::<Test>.into_iter().map(trial).collect();
    if !filters.is_empty() {
        let matches = |name: &str, filter: &str| if arguments.exact { name == filter } else { name.contains(filter) };
        trials.retain(|trial| filters.iter().any(|filter| matches(trial.name(), filter)));
    }
    trials.sort_by(|one, other| one.name().cmp(other.name()));
    libtest_mimic::run(&arguments, trials).exit_code()
}

fn trial(test: &'static Test) -> Trial {
    let (_, name) = test.path.split_once("::").expect("a path starts with its crate");
    Trial::ignorable_test(name, move || run(name, test.body))
}

/// Each test has a thread of its own, since some move theirs into a namespace.
fn run(name: &str, body: fn()) -> Result<Completion, Failed> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        body();
        REASON.take().map_or(Completion::Completed, Completion::ignored_with)
    })?;
    Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_does_not_apply_is_ignored_with_its_reason_and_the_next_is_not() {
        let ignored = run("first", || does_not_apply("no moon").unwrap_or(()));
        assert!(matches!(ignored, Ok(Completion::Ignored { reason: Some(reason) }) if reason == "no moon"));
        assert!(matches!(run("second", || {}), Ok(Completion::Completed)));
    }

    #[test]
    #[should_panic = "the test's own message"]
    fn a_failure_is_passed_on() {
        run("failing", || panic!("the test's own message")).unwrap();
    }
}
