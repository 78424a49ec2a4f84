//! Confined, and otherwise as by hand.
//!
//! Each case runs twice, by hand and under Muster, as an ordinary user in a lived-in home. A difference fails the case
//! unless the record names it.
#![cfg_attr(not(target_os = "linux"), allow(unused))]

#[macro_use]
extern crate muster_testbed;

#[cfg(target_os = "linux")]
mod commands;
#[cfg(target_os = "linux")]
mod compare;
#[cfg(target_os = "linux")]
mod git;
#[cfg(target_os = "linux")]
mod grants;
#[cfg(target_os = "linux")]
mod home;
#[cfg(target_os = "linux")]
mod job;
#[cfg(target_os = "linux")]
mod keys;
#[cfg(target_os = "linux")]
mod packages;
#[cfg(target_os = "linux")]
mod private;
#[cfg(target_os = "linux")]
mod refusals;
#[cfg(target_os = "linux")]
mod setup;
#[cfg(target_os = "linux")]
mod tools;
#[cfg(target_os = "linux")]
mod worktrees;

use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

const AGENTS: [&str; 3] = ["claude", "codex", "opencode"];

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
fn assert_holds(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in: {text}");
    }
}

/// A module with one test for each agent.
macro_rules! for_each_agent {
    ($case:ident) => {
        mod $case {
            #[test]
            fn claude() {
                super::$case("claude");
            }
            #[test]
            fn codex() {
                super::$case("codex");
            }
            #[test]
            fn opencode() {
                super::$case("opencode");
            }
        }
    };
}
pub(crate) use for_each_agent;
