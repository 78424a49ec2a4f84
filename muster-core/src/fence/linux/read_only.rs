//! The fence where Landlock is missing or too old: every mount is read-only, but for the grants.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountPropagationFlags, mount_change};

use super::mount_calls::{Subtree, bind, lock_down_everything};
use super::steps::{Slot, Steps, c_path};
use crate::error::Result;
use crate::fence::{HARMLESS_DEVICES, Layer};

/// Adds the steps that come first in the namespace. The private `/dev/pts` and `/dev/shm` are mounted later.
pub(super) fn add_steps(steps: &mut Steps, layer: &Layer) -> Result<()> {
    // What is mounted outside later would otherwise appear here, and be writable.
    let private = MountPropagationFlags::REC | MountPropagationFlags::PRIVATE;
    steps.add("shut out new mounts", move || Ok(mount_change(c"/", private)?));
    let devices = HARMLESS_DEVICES.iter().map(Path::new).filter(|path| !path.ends_with("shm"));
    let mut paths: Vec<&Path> = layer.writable.iter().map(Path::new).chain(devices).collect();
    paths.sort_unstable();
    let mut restores = Vec::new();
    for path in paths {
        let (target, tree) = (c_path(path)?, Slot::<Subtree>::default());
        restores.push((path, target.clone(), Arc::clone(&tree)));
        let save = move || {
            if let Some(file) = open_grant(&target)? {
                let copy = Subtree::of_open(&file)?;
                tree.get_or_init(|| copy);
            }
            Ok(())
        };
        steps.add(format!("grant {}", path.display()), save).explain(Errno::LOOP, "it has been replaced with a link");
    }
    steps.add("make everything read-only", lock_down_everything);
    for (path, target, tree) in restores {
        steps.add(format!("grant {}", path.display()), move || tree.get().map_or(Ok(()), |tree| tree.put_at(&target)));
    }
    Ok(())
}

/// Adds the step that follows the private `/dev/pts`. A `/dev/ptmx` that is a mount of its own would not find that.
pub(super) fn add_last_step(steps: &mut Steps) {
    steps.add("provide /dev/ptmx", || bind(c"/dev/pts/ptmx", c"/dev/ptmx"));
}

/// `None` if there is no such file.
fn open_grant(path: &CStr) -> io::Result<Option<OwnedFd>> {
    // In a container this is a link into `/dev/pts`.
    if path == c"/dev/ptmx" {
        return Ok(None);
    }
    match openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Ok(file) => Ok(Some(file)),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => Ok(None),
        Err(other) => Err(other.into()),
    }
}
