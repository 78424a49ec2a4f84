//! Launches on other machines: through a real sshd, through a command, and as the jobs of a real Slurm.

#[macro_use]
extern crate muster_testbed;

mod bad_input;
mod batches;
mod git;
#[cfg(target_os = "linux")]
mod guide;
mod links;
#[cfg(target_os = "linux")]
mod slurm;
mod verbs;

use muster_testbed::{OtherHost, TestEnv};
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

/// A machine that is busy with other tests is not to pass for a dead one.
const BOX: &str = "machines.box = { ssh = 'box', timeout = '60s' }\n";

fn test_env() -> TestEnv {
    TestEnv::new(env!("CARGO_BIN_EXE_muster"))
}

/// This machine, and the machine `box`.
fn pair() -> Option<(TestEnv, OtherHost)> {
    let near = test_env();
    near.config(BOX);
    OtherHost::start(&near, "box", test_env()).map(|far| (near, far))
}

/// As [`pair`], in a checkout.
fn pair_in_checkout() -> Option<(TestEnv, OtherHost)> {
    pair().inspect(|(near, _)| near.init_git())
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// The items of a list, each as one of its fields.
#[track_caller]
fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in: {text}");
    }
}

/// Runs `script` as a task called `name`, to its end.
#[track_caller]
fn work(env: &TestEnv, name: &str, flags: &str, script: &str) -> Value {
    env.ok_with(&format!("run shell --kind task --level work --name {name} --wait {flags} --prompt"), &[script])
}

/// Sends a message, and gives the answer of its turn.
#[track_caller]
fn ask(env: &TestEnv, id: &str, message: &str) -> String {
    text(&env.ok_with("send --wait --timeout 100", &[id, "--", message])["answer"]).to_owned()
}

/// A script that runs until the file `gate` of `env` exists.
fn held(env: &TestEnv, gate: &str) -> String {
    format!("until [ -e {} ]; do sleep 0.05; done", env.path(gate).display())
}
