//! Removing a worktree.

use super::ref_lock::RefLock;
use super::{Git, Manifest, ready_marker};
use crate::error::{ErrorContext, Result};
use crate::sys::files::{remove_durable, remove_file, remove_tree, resolve};

impl Manifest {
    /// Removes the worktree and its branch, whatever they hold. A branch that is checked out elsewhere stays.
    pub fn remove(&self, git: &Git) -> Result<()> {
        self.remove_tree(git)?;
        let checkout = self.checkout_repo(git);
        if self.has_checkout()
            && let Err(error) = RefLock::take(&self.worktree)?.delete_branch(&checkout, &self.worktree.branch)
            && checkout
                .refs(&[&self.branch_ref()])?
                .get(&self.branch_ref())
                .is_some_and(|branch| !branch.is_checked_out)
        {
            return Err(error);
        }
        remove_durable(&self.file())
    }

    pub(super) fn remove_tree(&self, git: &Git) -> Result<()> {
        let path = &self.worktree.path;
        remove_tree(path).context(format_args!("remove {}", path.display()))?;
        remove_file(&ready_marker(&self.worktree))?;
        if self.is_private() {
            return self.return_borrowed(git);
        }
        let forget = ["worktree", "remove", "--force", "--force", &path.to_string_lossy()];
        match git.change(&self.common_dir, &[&self.common_dir], &forget) {
            Err(error) if self.is_known_to_git(git)? => Err(error),
            _ => Ok(()),
        }
    }

    fn is_known_to_git(&self, git: &Git) -> Result<bool> {
        if !self.has_checkout() {
            return Ok(false);
        }
        let listed = git.read(&self.common_dir, &["worktree", "list", "--porcelain"])?;
        Ok(listed.contains(&format!("worktree {}\n", resolve(&self.worktree.path).display())))
    }
}
