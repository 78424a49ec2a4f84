//! Makes a private repository work again after its agent has deleted or broken it. No file of the work is touched.

use std::path::Path;

use crate::error::Result;
use crate::sys::files::read_untrusted;
use crate::worktree::ref_lock::RefLock;
use crate::worktree::repo::Repo;
use crate::worktree::{Git, Manifest};

impl Manifest {
    /// Call it only between turns: an agent at work may be about to do the same. Says whether there was damage.
    pub(in crate::worktree) fn repair(&self, git: &Git, spare: &Path) -> Result<bool> {
        self.require_checkout()?;
        if !self.is_private() || !self.is_usable() || self.is_sound(git) {
            return Ok(false);
        }
        let checkout = crate::worktree::start::checkout(git, &self.worktree.repository)
            .unwrap_or_else(|_moved| self.checkout_repo(git));
        let lock = RefLock::take(&self.worktree)?;
        let mut borrowed = self.borrowed()?;
        let lent = self.lend(&lock, &checkout, &mut borrowed)?;
        drop(lock);

        let own = Repo::new(&git.distrusting(), self.private_repository());
        let top = own.top();
        own.git.run_script(include_str!("clear.sh"), top, &[top], &[self.alternates()])?;
        self.initialize(&git.distrusting(), &checkout, &lent, &borrowed.branch_at, spare)?;
        let args = [&self.branch_ref(), &borrowed.branch_at];
        own.git.run_script(include_str!("reset.sh"), top, &[top], &args)?;

        Ok(true)
    }

    fn is_sound(&self, git: &Git) -> bool {
        let Ok(own) = self.own_repo(git) else { return false };
        let dir = &own.place.git_dir;
        read_untrusted(&dir.join("objects/info/alternates")).is_ok_and(|listed| listed.contains(&self.alternates()))
            && dir.join("commondir").symlink_metadata().is_err()
            && read_index_start(dir).is_some_and(|start| start == *b"DIRC")
            && own.resolve(["HEAD^{tree}"]).is_ok_and(|[tree]| tree.is_some())
    }
}

fn read_index_start(git_dir: &Path) -> Option<[u8; 4]> {
    let mut start = [0; 4];
    let mut index = crate::sys::files::open_untrusted(&git_dir.join("index")).ok()?;
    std::io::Read::read_exact(&mut index, &mut start).ok().map(|()| start)
}
