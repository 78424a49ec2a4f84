//! QEMU and Debian's kernels, unpacked into the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian::{output, second_words, unpack, unpack_with_dependencies};
use crate::tools;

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
        tools::cached("vm-2", fill).map(Self)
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
    unpack_with_dependencies(&PROGRAMS, &dir.join("programs"))?;
    for (version, package) in KERNELS {
        let depends = output(Command::new("apt-cache").args(["depends", package]))?;
        let image = second_words(&depends, "Depends:").next().with_context(|| format!("apt has no {package}"))?;
        let wanted = ["./boot/vmlinuz*", "*/9p/*", "*/drivers/virtio/*", "*/fs/[nf][es][tc][fa]*"];
        let for_disk = ["*/virtio_blk.ko*", "*/fs/ext4/*", "*/fs/jbd2/*", "*/mbcache.ko*", "*/crc16.ko*", "*/crc32c*"];
        unpack(&[image], &dir.join(version), &[&wanted[..], &for_disk].concat())?;
    }
    Ok(())
}
