//! QEMU and Debian's kernels, unpacked into the cache. Installing them would change this machine's own packages and boot.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{run, tools};

/// Each kernel, and the package that depends on its newest build.
const KERNELS: [(&str, &str); 2] = [("6.1", "linux-image-amd64"), ("6.12", "linux-image-6.12-amd64")];
const PROGRAMS: [&str; 2] = ["qemu-system-x86", "busybox-static"];

pub(super) struct Packages(PathBuf);

pub(super) fn require_debian() -> Result<()> {
    let release = std::fs::read_to_string("/etc/debian_version").unwrap_or_default();
    ensure!(
        release.starts_with("12.") && cfg!(target_arch = "x86_64"),
        "they take their packages from Debian 12 on x86-64"
    );
    Ok(())
}

impl Packages {
    pub fn fetch() -> Result<Self> {
        require_debian()?;
        tools::cached("vm-1", fill).map(Self)
    }

    /// The top of QEMU's and BusyBox's files.
    pub fn programs(&self) -> PathBuf {
        self.0.join("programs")
    }

    /// The top of a kernel's files.
    pub fn kernel(&self, version: &str) -> PathBuf {
        self.0.join(version)
    }
}

fn fill(dir: &Path) -> Result<()> {
    run(tools::apt().arg("update"))?;
    let simulated =
        output(Command::new("apt-get").args(["install", "--simulate", "--no-install-recommends"]).args(PROGRAMS))?;
    let mut names: Vec<&str> = second_words(&simulated, "Inst").chain(PROGRAMS).collect();
    names.sort_unstable();
    names.dedup();
    unpack(&names, &dir.join("programs"), &[])?;
    for (version, package) in KERNELS {
        let depends = output(Command::new("apt-cache").args(["depends", package]))?;
        let image = second_words(&depends, "Depends:").next().with_context(|| format!("apt has no {package}"))?;
        let wanted = ["./boot/vmlinuz*", "*/9p/*", "*/drivers/virtio/*", "*/fs/[nf][es][tc][fa]*"];
        unpack(&[image], &dir.join(version), &wanted)?;
    }
    Ok(())
}

/// Unpacks the files that match one of `patterns`, or else all.
fn unpack(packages: &[&str], into: &Path, patterns: &[&str]) -> Result<()> {
    std::fs::create_dir_all(into)?;
    let downloads = tempfile::tempdir()?;
    run(Command::new("apt-get").current_dir(&downloads).args(["download", "-qq"]).args(packages))?;
    let script =
        r#"to=$1; shift; for deb in *.deb; do dpkg --fsys-tarfile "$deb" | tar -x -C "$to" --wildcards "$@"; done"#;
    run(Command::new("sh").current_dir(&downloads).args(["-ec", script, "sh"]).arg(into).args(patterns))
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.env("LC_ALL", "C").output()?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn second_words<'a>(text: &'a str, first: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.trim_start().strip_prefix(first)?.split_whitespace().next())
}
