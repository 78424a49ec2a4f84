//! Formatting, lints and type checks, for each language in the repository.

use std::process::Command;

use anyhow::Result;

use crate::test::EVERYTHING;
use crate::tools::{self, Tools};
use crate::{cargo, root, run as execute};

pub fn run(tools: &Tools) -> Result<()> {
    rust()?;
    let check = |program: &str, args: &[&str], files: &[String]| {
        let mut command = Command::new(program);
        tools.add_to_path(&mut command)?;
        execute(command.current_dir(root()).args(args).args(files))
    };
    let shell = git(&["grep", "-lE", "^#!/bin/(ba)?sh$|^# shellcheck shell=", "--", ":!*.rs", ":!*.md"])?;
    check("shellcheck", &[], &shell)?;
    let python = git(&["ls-files", "*.py"])?;
    check("ruff", &["check", "--no-cache"], &python)?;
    check("mypy", &["--cache-dir=/dev/null", "--check-untyped-defs"], &python)?;
    let javascript = git(&["ls-files", "*.mjs"])?;
    check("oxlint", &["--deny-warnings"], &javascript)?;
    let types = tools.node_modules.join("@types");
    let options =
        ["--noEmit", "--allowJs", "--checkJs", "--strict", "false", "--module", "nodenext", "--types", "node"];
    check("tsc", &[&options[..], &["--typeRoots", &types.to_string_lossy()]].concat(), &javascript)?;
    check("actionlint", &[], &[])
}

fn git(args: &[&str]) -> Result<Vec<String>> {
    let listed = Command::new("git").current_dir(root()).args(args).output()?;
    Ok(String::from_utf8(listed.stdout)?.lines().map(str::to_owned).collect())
}

fn rust() -> Result<()> {
    tools::rust_components()?;
    execute(cargo().args(["fmt", "--all", "--check"]))?;
    execute(cargo().arg("clippy").args(EVERYTHING).args(["--all-targets", "--", "--deny=warnings"]))?;
    // As a host crate sees it.
    execute(cargo().args(["clippy", "--locked", "--package=muster-core", "--", "--deny=warnings"]))?;
    execute(cargo().arg("doc").args(EVERYTHING).args(["--no-deps", "--lib"]).env("RUSTDOCFLAGS", "--deny=warnings"))?;
    if !cfg!(target_os = "macos") {
        let mut check = tools::clippy_for_macos()?;
        // SQLite's C source cannot be compiled for macOS here, and nothing is linked.
        check.env("LIBSQLITE3_SYS_USE_PKG_CONFIG", "1");
        check.env("CARGO_TARGET_DIR", crate::target_dir().join("macos"));
        execute(check.args(EVERYTHING).args([
            "--all-targets",
            "--target",
            tools::MACOS_TARGET,
            "--",
            "--deny=warnings",
        ]))?;
    }
    Ok(())
}
