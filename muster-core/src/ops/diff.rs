//! `diff`.

use std::io::Write;

use super::{Muster, executable};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::model::id::LaunchId;
use crate::plan::bare_fence;
use crate::resources::scratch::{self, Scratch};
use crate::resources::worktree::{Git, Manifest};

impl Muster {
    /// Writes, as a patch, all that has changed in a launch's worktree since it was made:
    /// committed, uncommitted and untracked. It blocks while git runs.
    pub fn diff(&self, id: &str, out: &mut dyn Write) -> Result<()> {
        self.diff_with(id, &["--binary"], out)
    }

    /// As [`diff`](Self::diff), but only a line for each file.
    pub fn diff_stat(&self, id: &str, out: &mut dyn Write) -> Result<()> {
        self.diff_with(id, &["--stat"], out)
    }

    fn diff_with(&self, id: &str, options: &[&str], out: &mut dyn Write) -> Result<()> {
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
        let git = self.git(&self.config()?)?;
        let spare_id = LaunchId::random();
        let spare = Scratch::of(&self.origin.home, &self.origin.run_dir, "git", spare_id);
        let written = spare.create(spare_id).and_then(|()| manifest.diff(&git, &spare.writable(), options, out));
        written.and(scratch::remove(&spare.dir))
    }

    pub(super) fn git(&self, config: &Config) -> Result<Git> {
        self.origin.run_dir.create()?;
        Git::new(bare_fence(self.setting(config, &executable()?))?, &self.origin.env)
    }
}
