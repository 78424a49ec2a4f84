//! Each command, flag and config key of the npm Muster works, or is refused by name.

#[macro_use]
extern crate muster_testbed;

mod agent_flags;
mod commands;
mod config;
mod registry;
mod run_flags;

use muster_testbed::{Model, TestEnv};
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

/// An environment whose `claude`, `codex` and `opencode` do nothing, for launches that are only planned or refused.
fn test_env() -> TestEnv {
    let env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    for agent in ["claude", "codex", "opencode"] {
        env.install(agent, "#!/bin/sh\nexit 1\n");
    }
    env
}

/// An environment with the real agents.
fn agents() -> Option<(TestEnv, Model)> {
    let mut env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    let model = env.with_agents()?;
    Some((env, model))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[track_caller]
fn assert_holds(whole: &str, part: &str) {
    assert!(whole.contains(part), "`{part}` is not in: {whole}");
}

/// Asserts that `value` has each of the fields that `names` lists.
#[track_caller]
fn assert_has(value: &Value, names: &str) {
    names.split(' ').for_each(|name| assert!(value.get(name).is_some(), "no {name} in {value}"));
}

/// Asserts that each command line fails with its words, and that none leaves a record.
#[track_caller]
fn assert_refused(env: &TestEnv, cases: &[(&str, &str)]) {
    let before = env.ok("list").as_array().unwrap().len();
    for (line, words) in cases {
        let ran = env.run(line);
        assert_eq!(ran.code, 1, "{line}: {ran:?}");
        ran.fails_with(&[words]);
    }
    assert_eq!(env.ok("list").as_array().unwrap().len(), before);
}

/// Puts a terminal app in the config that notes its arguments in the file `opened`.
const NOTING_APP: &str = "[open.apps.note]\ncommand = ['sh', '-c', 'echo \"$@\" >>\"$HOME/../opened\"', 'sh', '{tmux}', '{server}', '{target}']\n";
