//! Muster as an MCP server, the servers that it gives to agents, and the accounts and callers behind a launch.

#[macro_use]
extern crate muster_testbed;

mod bad_input;
mod client;
mod delegation;
mod doctor;
mod identities;
mod install;
mod plugins;
mod requesters;
mod server;
mod servers;
mod ssh;

use std::path::Path;
use std::process::Command;

use muster_testbed::{Model, TestEnv, program, skip};
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

fn test_env() -> TestEnv {
    TestEnv::new(env!("CARGO_BIN_EXE_muster"))
}

/// An environment with the real agents.
fn agents() -> Option<(TestEnv, Model)> {
    let mut env = test_env();
    let model = env.with_agents()?;
    Some((env, model))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// The field `name` of each item of `list`.
#[track_caller]
fn each<'a>(list: &'a Value, name: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| text(&item[name])).collect()
}

#[track_caller]
fn assert_holds(whole: &str, part: &str) {
    assert!(whole.contains(part), "`{part}` is not in: {whole}");
}

/// Runs a task to a good end, and gives its record with the answer.
#[track_caller]
fn task(env: &TestEnv, line: &str, prompt: &str) -> Value {
    env.ok_with(&format!("run {line} --kind task --wait --timeout 2m --prompt"), &[prompt])
}

/// The command line of a fixture that is written on the MCP TypeScript SDK.
fn sdk_script(name: &str) -> Option<Vec<String>> {
    let modules = std::env::var("MUSTER_TEST_NODE_MODULES").ok();
    let modules = modules.or_else(|| skip("the MCP TypeScript SDK comes with `cargo xtask test`"))?;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mcp/fixtures").join(name);
    Some(vec![program("node")?.display().to_string(), script.display().to_string(), modules])
}

fn command(env: &TestEnv, argv: &[String]) -> Command {
    let mut command = env.command(&argv[0]);
    command.args(&argv[1..]);
    command
}

/// Asserts that `secret` is in no process's arguments, in no record, and in no file of Muster's but an identity's.
#[track_caller]
fn assert_kept(env: &TestEnv, secret: &str) {
    let argv = env.processes().into_iter().map(|(_, argv)| argv);
    for shown in argv.chain(["list", "events", "identities"].map(|line| env.run(line).exits(0).out)) {
        assert!(!shown.contains(secret), "{shown}");
    }
    let mut files = env.files_holding(secret);
    files.retain(|file| !file.contains("/identities/") && !file.ends_with("/.muster/config.toml"));
    assert_eq!(files, [""; 0]);
}
