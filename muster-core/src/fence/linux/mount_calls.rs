//! Single operations on mounts. Each is async-signal-safe.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use nix::libc;
use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};

/// A copy of the mounts at a path, which can be put back after that path has been covered.
pub(super) struct Subtree(OwnedFd);

impl Subtree {
    const COPY: OpenTreeFlags =
        OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC).union(OpenTreeFlags::AT_RECURSIVE);

    pub fn of(path: &CStr) -> io::Result<Self> {
        Ok(Self(open_tree(CWD, path, Self::COPY)?))
    }

    pub fn of_open(file: &OwnedFd) -> io::Result<Self> {
        Ok(Self(open_tree(file, c"", Self::COPY | OpenTreeFlags::AT_EMPTY_PATH)?))
    }

    pub fn put_at(&self, path: &CStr) -> io::Result<()> {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        Ok(move_mount(&self.0, c"", CWD, path, flags)?)
    }
}

/// Makes a recursive bind mount.
pub(super) fn bind(from: &CStr, to: &CStr) -> io::Result<()> {
    Subtree::of(from)?.put_at(to)
}

pub(super) fn tmpfs(at: &CStr, options: &CStr) -> io::Result<()> {
    Ok(mount(c"tmpfs", at, c"tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options)?)
}

/// Mounts a new instance of the pty file system at `/dev/pts`.
pub(super) fn devpts() -> io::Result<()> {
    let options = c"newinstance,ptmxmode=0666,mode=0620";
    Ok(mount(c"devpts", c"/dev/pts", c"devpts", MountFlags::NOSUID | MountFlags::NOEXEC, options)?)
}

/// Makes the mount at `path` read-only, and leaves those below it as they are.
pub(super) fn make_read_only(path: &CStr) -> io::Result<()> {
    set_attributes(path, libc::MOUNT_ATTR_RDONLY, 0)
}

/// Makes every mount read-only. That would not keep anyone from writing to a device, so those cannot be opened.
pub(super) fn lock_down_everything() -> io::Result<()> {
    set_attributes(c"/", libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV, libc::AT_RECURSIVE)
}

fn set_attributes(path: &CStr, attr_set: u64, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: the path ends in NUL, and the call reads one `mount_attr` of the size given.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    };
    nix::Error::result(status)?;
    Ok(())
}
