//! Directories that must still be the ones that were checked.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::files::resolve;
use crate::error::{Error, Result};

/// A path, and what it led to when it was checked.
///
/// While a launch is queued, another launch that can write a parent directory could replace the path with a link or
/// with a different directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Anchor {
    named: PathBuf,
    resolved: PathBuf,
    /// `None` unless it was a directory: an editor may replace a file by rename, and a missing path may be created.
    identity: Option<Identity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Identity {
    device: u64,
    inode: u64,
    /// Tells a new directory from a removed one whose inode number it has reused.
    created: Option<SystemTime>,
}

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        let found = path.symlink_metadata().ok().filter(|found| found.is_dir())?;
        Some(Self { device: found.dev(), inode: found.ino(), created: found.created().ok() })
    }
}

impl Anchor {
    /// For a path that may hold links.
    pub fn of_named(named: &Path) -> Self {
        Self { named: named.to_owned(), ..Self::of_resolved(&resolve(named)) }
    }

    /// For a path whose links were resolved when it was checked. It is not resolved again, since it may be a link by now.
    pub fn of_resolved(path: &Path) -> Self {
        Self { named: path.to_owned(), resolved: path.to_owned(), identity: Identity::of(path) }
    }

    /// For a directory that Muster itself may remove and make again meanwhile.
    pub fn of_place(path: &Path) -> Self {
        Self { named: path.to_owned(), resolved: path.to_owned(), identity: None }
    }

    /// For another node, which numbers the same shared directory differently.
    pub fn forget_identity(&mut self) {
        self.identity = None;
    }

    pub fn verify(&self) -> Result<()> {
        let now = resolve(&self.named);
        let change = if now != self.resolved {
            format!("it now leads to {}", now.display())
        } else if now.is_symlink() {
            "it is now a link".to_owned()
        } else if self.identity.is_some() && Identity::of(&now) != self.identity {
            "it was removed or replaced".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::refused(
            format!("{} is no longer the directory that was checked: {change}", self.named.display()),
            "Nothing was run there. See what changed it, and launch again.",
        ))
    }
}
