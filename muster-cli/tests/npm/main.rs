//! Each command, flag and config key of the npm Muster works, or is refused by name.

mod agent_flags;
mod commands;
mod config;
mod registry;
mod run_flags;

use muster_testbed::{Bed, Model};
use serde_json::Value;

/// A bed whose `claude`, `codex` and `opencode` do nothing, for launches that are only planned or refused.
fn bed() -> Bed {
    let bed = Bed::new(env!("CARGO_BIN_EXE_muster"));
    for agent in ["claude", "codex", "opencode"] {
        bed.install(agent, "#!/bin/sh\nexit 1\n");
    }
    bed
}

/// A bed with the real agents.
fn agents() -> Option<(Bed, Model)> {
    let mut bed = Bed::new(env!("CARGO_BIN_EXE_muster"));
    let model = bed.with_agents()?;
    Some((bed, model))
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
fn assert_refused(bed: &Bed, cases: &[(&str, &str)]) {
    let before = bed.ok("list").as_array().unwrap().len();
    for (line, words) in cases {
        let ran = bed.run(line);
        assert_eq!(ran.code, 1, "{line}: {ran:?}");
        ran.fails_with(&[words]);
    }
    assert_eq!(bed.ok("list").as_array().unwrap().len(), before);
}

/// Puts a terminal app in the config that notes its arguments in the file `opened`.
const NOTING_APP: &str = "[open.apps.note]\ncommand = ['sh', '-c', 'echo \"$@\" >>\"$HOME/../opened\"', 'sh', '{tmux}', '{server}', '{target}']\n";
