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
    /// An earlier launch's agent state, and where this launch's copy of it goes.
    pub inherited: Option<(PathBuf, PathBuf)>,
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
        if let Some((from, to)) = &self.inherited {
            copy_tree(from, to).doing(format_args!("copy the conversation from {}", from.display()))?;
        }
        self.cache.iter().try_for_each(PackageCache::create)?;
        self.dirs.iter().filter(|path| !path.exists()).try_for_each(|dir| private_dir(dir))
    }
}
