//! The `muster` command, used as a person or a script uses it.

#[macro_use]
extern crate muster_testbed;

mod agents;
mod attaching;
mod batch;
#[cfg(target_os = "linux")]
mod boundaries;
mod checks;
mod claude;
mod custom;
#[cfg(target_os = "linux")]
mod ending;
mod events;
mod fan_out;
#[cfg(target_os = "linux")]
mod formats;
mod limits;
mod looking;
mod merging;
mod naming;
mod newcomer;
#[cfg(target_os = "linux")]
mod overnight;
mod project;
mod queue;
mod report;
mod shell;
mod starting;
#[cfg(target_os = "linux")]
mod supervising;
mod tickets;
mod top;
mod worktrees;

use muster_testbed::TestEnv;
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

const HOSTS: [&str; 2] = ["tmux", "pty"];

fn test_env() -> TestEnv {
    TestEnv::new(env!("CARGO_BIN_EXE_muster"))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
fn pid(value: &Value) -> i32 {
    value.as_i64().unwrap_or_else(|| panic!("{value} is not a pid")) as i32
}

/// The launches in a list, each as one of its fields.
#[track_caller]
fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|record| text(&record[field]).to_owned()).collect()
}

/// Sends a message, and gives the answer of its turn.
#[track_caller]
fn ask(env: &TestEnv, id: &str, message: &str) -> String {
    text(&env.ok_with("send --wait --timeout 100", &[id, "--", message])["answer"]).to_owned()
}

/// A script that runs until the test calls [`release`] with the same `gate`.
fn held(env: &TestEnv, gate: &str) -> String {
    nix::unistd::mkfifo(&env.path(gate), nix::sys::stat::Mode::S_IRWXU).unwrap();
    format!("cat {}", env.path(gate).display())
}

fn release(env: &TestEnv, gate: &str) {
    std::fs::write(env.path(gate), "").unwrap();
}
