//! `diff`.

use std::io::Write;

use super::Muster;
use super::far::Call;
use crate::error::{Result, Trace};
use crate::worktree::Form;

impl Muster {
    /// Writes, as a patch, all that a launch has changed in its worktree: committed, uncommitted and untracked,
    /// submodules included. What it took in by a merge or a rebase is left out. It blocks while git runs.
    pub fn diff(&self, id: &str, out: &mut dyn Write) -> Result<()> {
        self.diff_with(id, Form::Patch, out)
    }

    /// As [`diff`](Self::diff), but only a line for each file.
    pub fn diff_stat(&self, id: &str, out: &mut dyn Write) -> Result<()> {
        self.diff_with(id, Form::Stat, out)
    }

    fn diff_with(&self, id: &str, form: Form, out: &mut dyn Write) -> Result<()> {
        if let Some((machine, id)) = self.far(id)? {
            machine.download_now(Call::Diff { id: id.clone(), stat: matches!(form, Form::Stat) }, out)?;
            self.fetch_branch(&machine, &id).or_trace("bring the launch's branch back");
            return Ok(());
        }
        // A launch that has not started has changed nothing.
        let Some(manifest) = self.worktree_of(&self.find(id)?)? else { return Ok(()) };
        let git = self.git_for(&manifest)?;
        let is_at_work = self.at_work_in(&manifest)?.is_some();
        self.with_spare_dir(|spare| {
            manifest.catch_up(&git, spare, is_at_work).or_trace("bring the launch's branch up to date");
            manifest.diff(&git, spare, form, out)
        })
    }
}
