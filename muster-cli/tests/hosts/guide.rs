//! The guide to writing a host, followed to the letter in an empty directory.

use std::path::Path;
use std::process::Command;

use muster_testbed::{Finished, program};

use crate::{answering_shell, source, test_env};

/// The code block that starts with a comment naming `file`.
fn listing(file: &str) -> String {
    let guide = std::fs::read_to_string(source("docs/writing-a-host.md")).unwrap();
    let mut blocks = guide.split("```").filter_map(|block| Some(block.split_once('\n')?.1));
    let block =
        blocks.find(|block| block.lines().next().is_some_and(|line| line.trim_matches(['#', '/', ' ']) == file));
    block.unwrap().replace("MUSTER/", &source("").to_string_lossy())
}

#[test]
fn the_guides_host_is_light_conforms_and_is_picked_by_config() {
    let Some(_) = program("tmux") else { return };
    let env = test_env();
    for file in ["Cargo.toml", "src/lib.rs", "src/bin/muster-host-solo.rs", "tests/conformance.rs"] {
        env.write(Path::new("solo").join(file), listing(file));
    }
    // The versions that the workspace has already fetched.
    std::fs::copy(source("Cargo.lock"), env.path("solo/Cargo.lock")).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guide");
    let cargo = |args: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(env.path("solo")).env("CARGO_TARGET_DIR", &target).env("CARGO_PROFILE_DEV_DEBUG", "false");
        Finished::of(cargo.arg("--offline").args(args)).exits(0).out
    };

    let compiled = cargo(&["tree", "--prefix=none", "--format={p}"]);
    assert!(compiled.contains("muster-core"));
    for heavy in ["sqlite", "hyper", "reqwest", "landlock"] {
        assert!(!compiled.contains(heavy), "{compiled}");
    }
    assert!(cargo(&["test", "--test=conformance"]).contains("0 failed; 0 ignored"));

    std::os::unix::fs::symlink(target.join("debug/muster-host-solo"), env.path("bin/muster-host-solo")).unwrap();
    env.config("host = 'solo'\n");
    answering_shell(&env, "solo");
}
