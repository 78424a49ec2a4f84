//! A launch's own repository, which borrows the checkout's objects.
//!
//! It starts with copies of the checkout's config, hooks and refs, and reads the objects through
//! `objects/info/alternates`. Its agent can write all of it. So git runs there only inside a fence, and Muster itself
//! writes nothing there.

mod borrowed;
mod publish;
mod refresh;
mod repair;
mod template;

use std::path::Path;

pub(super) use self::borrowed::Borrowed;
use super::ref_lock::{RefChange, RefLock};
use super::repo::Repo;
use super::{Git, Manifest};
use crate::error::Result;

impl Manifest {
    pub(super) fn create_private(&self, git: &Git, checkout: &Repo, base: &str, spare: &Path) -> Result<()> {
        let lock = RefLock::take(&self.worktree)?;
        let mut borrowed = Borrowed::at(base);
        let lent = self.lend(&lock, checkout, &mut borrowed)?;
        let create = RefChange::replace(self.branch_ref(), None, base);
        lock.update(checkout, &[create], Some("muster: created"))?;
        self.save_borrowed(&lock, &borrowed)?;
        drop(lock);
        self.initialize(git, checkout, &lent, base, spare)?;
        // The config is still the user's, and LFS may have to download.
        let own = Repo::new(git, self.private_repository());
        own.run(&[own.top()], &["reset", "--hard", "--quiet", "--no-recurse-submodules"], &[]).map(drop)
    }
}
