//! `cargo xtask test`.

use std::process::Command;

use anyhow::Result;

use crate::tools::{self, Tools};
use crate::{cargo, isolate, root, run as execute};

const EVERYTHING: [&str; 3] = ["--locked", "--workspace", "--all-features"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the CLI's tests whose names hold one of these, and no lints
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut tools = tools::install()?;
    let selection: &[&str] = if args.filters.is_empty() { &EVERYTHING } else { &["--package=muster-cli", "--tests"] };
    if args.filters.is_empty() {
        lint(&tools)?;
        tools.add_semver_checks()?;
    }
    execute(cargo().arg("fetch"))?;
    execute(cargo().args(["test", "--no-run"]).args(selection))?;
    let mut tests = isolate::command("cargo");
    tools.lend_to(&mut tests)?;
    tests.current_dir(root()).env("CARGO_NET_OFFLINE", "true").args(["test", "--no-fail-fast"]).args(selection);
    execute(tests.arg("--").args(&args.filters))?;
    if args.filters.is_empty() && cfg!(target_os = "linux") {
        execute(cargo().args(["xtask", "stress", "--quick"]))?;
    }
    Ok(())
}

fn lint(tools: &Tools) -> Result<()> {
    execute(cargo().args(["fmt", "--all", "--check"]))?;
    execute(cargo().arg("clippy").args(EVERYTHING).args(["--all-targets", "--", "--deny=warnings"]))?;
    // As a host crate sees it.
    execute(cargo().args(["clippy", "--locked", "--package=muster-core", "--", "--deny=warnings"]))?;
    execute(cargo().arg("doc").args(EVERYTHING).args(["--no-deps", "--lib"]).env("RUSTDOCFLAGS", "--deny=warnings"))?;
    if !cfg!(target_os = "macos") {
        let mut check = tools::cargo_for_macos()?;
        // SQLite's C source cannot be compiled for macOS here, and nothing is linked.
        check.env("LIBSQLITE3_SYS_USE_PKG_CONFIG", "1").env("RUSTFLAGS", "--deny=warnings");
        check.env("CARGO_TARGET_DIR", crate::target_dir().join("macos"));
        execute(check.arg("check").args(EVERYTHING).args(["--all-targets", "--target", tools::MACOS_TARGET]))?;
    }
    let shell_script = r"^#!/bin/(ba)?sh$|^# shellcheck shell=";
    let listed = Command::new("git")
        .current_dir(root())
        .args(["grep", "-lE", shell_script, "--", ":!*.rs", ":!*.md"])
        .output()?;
    execute(Command::new("shellcheck").current_dir(root()).args(String::from_utf8(listed.stdout)?.lines()))?;
    let mut actionlint = Command::new("actionlint");
    tools.lend_to(&mut actionlint)?;
    execute(actionlint.current_dir(root()))
}
