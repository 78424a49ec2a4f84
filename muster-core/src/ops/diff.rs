//! `diff`.

use std::io::Write;
use std::path::Path;

use super::Muster;

use crate::error::{Error, ErrorKind, Result};
use crate::model::id::LaunchId;

use crate::scratch::{self, Scratch};
use crate::worktree::{Git, Manifest};

impl Muster {
    /// Writes, as a patch, all that a launch has changed in its worktree: committed, uncommitted and untracked,
    /// submodules included. What it took in by a merge or a rebase is left out. It blocks while git runs.
    pub fn diff(&self, id: &str, out: &mut dyn Write) -> Result<()> {
        self.diff_with(id, false, out)
    }

    /// As [`diff`](Self::diff), but only a line for each file.
    pub fn diff_stat(&self, id: &str, out: &mut dyn Write) -> Result<()> {
        self.diff_with(id, true, out)
    }

    fn diff_with(&self, id: &str, is_stat: bool, out: &mut dyn Write) -> Result<()> {
        let entry = self.find(id)?;
        let refuse = |why: &str, cure: &str| {
            Error::new(ErrorKind::WrongState, format!("{} {why}", entry.label())).with_cure(cure)
        };
        let worktree = entry.worktree.as_ref().ok_or_else(|| refuse("has no worktree", "Launch with `--worktree`."))?;
        // A launch that has not started has changed nothing.
        if worktree.base.is_none() {
            return Ok(());
        }
        let manifest =
            Manifest::of(&worktree.path).ok_or_else(|| refuse("no longer has its worktree", "It was pruned."))?;
        let git = self.git_for(&manifest)?;
        self.with_spare_dir(|spare| manifest.diff(&git, spare, is_stat, out))
    }

    /// Lends `work` a directory that git may write.
    pub(super) fn with_spare_dir<T>(&self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let id = LaunchId::random();
        let spare = Scratch::of(&self.caller_context.home, &self.caller_context.run_dir, "git", id);
        let result = spare.create(id).and_then(|()| work(&spare.writable()));
        let removed = scratch::remove(&spare.dir);
        result.and_then(|value| removed.map(|()| value))
    }

    pub(super) fn git_for(&self, worktree: &Manifest) -> Result<Git> {
        self.launcher().git(&self.config()?, !worktree.has_had_no_fence)
    }
}
