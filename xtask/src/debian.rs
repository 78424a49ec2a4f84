//! Debian's packages, unpacked into a directory. Installing them would change this machine's services and boot.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{run, tools};

/// Unpacks `packages`, with those that they need and this machine lacks.
pub fn unpack_with_dependencies(packages: &[&str], into: &Path) -> Result<()> {
    run(tools::apt().arg("update"))?;
    let simulated =
        output(Command::new("apt-get").args(["install", "--simulate", "--no-install-recommends"]).args(packages))?;
    let mut names: Vec<&str> = second_words(&simulated, "Inst").chain(packages.iter().copied()).collect();
    names.sort_unstable();
    names.dedup();
    unpack(&names, into, &[])
}

/// Unpacks the files that match one of `patterns`, or else all.
pub fn unpack(packages: &[&str], into: &Path, patterns: &[&str]) -> Result<()> {
    std::fs::create_dir_all(into)?;
    let downloads = tempfile::tempdir()?;
    run(Command::new("apt-get").current_dir(&downloads).args(["download", "-qq"]).args(packages))?;
    let script =
        r#"to=$1; shift; for deb in *.deb; do dpkg --fsys-tarfile "$deb" | tar -x -C "$to" --wildcards "$@"; done"#;
    run(Command::new("sh").current_dir(&downloads).args(["-ec", script, "sh"]).arg(into).args(patterns))
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.env("LC_ALL", "C").output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn second_words<'a>(text: &'a str, first: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.trim_start().strip_prefix(first)?.split_whitespace().next())
}
