//! Containment, against the real kernel and the real programs.

#[macro_use]
extern crate muster_testbed;

mod sandbox;
mod scratch;

#[cfg(target_os = "linux")]
mod agents;
#[cfg(target_os = "linux")]
mod browser;
#[cfg(target_os = "linux")]
mod choice;
#[cfg(target_os = "linux")]
mod explain;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
mod inherited;
#[cfg(target_os = "linux")]
mod keys;
#[cfg(target_os = "linux")]
mod limited_agents;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod logins;
#[cfg(target_os = "linux")]
mod memory;
#[cfg(target_os = "linux")]
mod packages;
#[cfg(target_os = "linux")]
mod proxied_tools;
#[cfg(target_os = "linux")]
mod resources;
#[cfg(target_os = "linux")]
mod secrets;
#[cfg(target_os = "linux")]
mod shortcuts;
#[cfg(target_os = "linux")]
mod sweep;
#[cfg(target_os = "linux")]
mod systems;
#[cfg(target_os = "linux")]
mod table;
#[cfg(target_os = "linux")]
mod work;

use muster_testbed::{Finished, TestEnv};
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

fn test_env() -> TestEnv {
    TestEnv::new(env!("CARGO_BIN_EXE_muster"))
}

/// Runs a script under `muster sandbox`. It stops at the first command that fails.
fn fenced(env: &TestEnv, options: &str, script: &str) -> Finished {
    env.run_with(&format!("sandbox {options} -- sh -ec"), &[script])
}

/// Runs a task that must succeed, and gives its record.
#[track_caller]
fn task(env: &TestEnv, runtime_and_options: &str, prompt: &str) -> Value {
    env.ok_with(&format!("run {runtime_and_options} --kind task --wait --timeout 100 --prompt"), &[prompt])
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
fn texts(list: &Value) -> Vec<&str> {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter().map(text).collect()
}
