//! All that must be on disk before a launch's first process starts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::browser::Browser;
use super::cache::PackageCache;
use super::scratch::Scratch;
use crate::error::{Doing, Result};
use crate::fence::tool;
use crate::model::id::LaunchId;
use crate::sys::files::{copy_tree, private_dir};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Provisions {
    /// From and to.
    pub copies: Vec<(PathBuf, PathBuf)>,
    /// A target, and the path of a link to it.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Granted directories. The kernel can grant only what exists.
    pub dirs: Vec<PathBuf>,
    pub cache: Option<PackageCache>,
    pub browser: Option<Browser>,
    pub tool_wrapper: Option<tool::Orders>,
    pub has_relay: bool,
}

impl Provisions {
    pub fn create(&self, id: LaunchId, scratch: Option<&Scratch>) -> Result<()> {
        if let Some(scratch) = scratch {
            scratch.create(id)?;
            self.browser.iter().try_for_each(|browser| browser.install(&scratch.link.join("w")))?;
            self.tool_wrapper.iter().try_for_each(|orders| tool::install(&scratch.tool(), orders))?;
            if self.has_relay {
                tool::pin_executable(&scratch.relay())?;
            }
        }
        // An earlier agent could have left a link where its state was.
        for (from, to) in self.copies.iter().filter(|(from, _)| from.canonicalize().is_ok_and(|real| real == *from)) {
            to.parent().map(private_dir).transpose()?;
            copy_tree(from, to).doing(format_args!("copy {}", from.display()))?;
        }
        for (target, path) in &self.links {
            path.parent().map(private_dir).transpose()?;
            std::os::unix::fs::symlink(target, path).doing(format_args!("create {}", path.display()))?;
        }
        self.cache.iter().try_for_each(PackageCache::create)?;
        self.dirs.iter().filter(|path| !path.exists()).try_for_each(|dir| private_dir(dir))
    }
}
