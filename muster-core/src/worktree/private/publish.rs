//! Sets the launch's branch in the checkout to the one in its private repository.

use std::path::Path;

use crate::error::{Error, Result};
use crate::worktree::ref_lock::{RefChange, RefLock};
use crate::worktree::repo::Repo;
use crate::worktree::{Git, Manifest, lfs};

impl Manifest {
    /// The branch is never deleted, and its reflog keeps what the agent has rewritten. Says why it was left as it is,
    /// if the user is working on it.
    pub(in crate::worktree) fn publish(&self, git: &Git, spare: &Path) -> Result<Option<Error>> {
        if !self.is_private() {
            return Ok(None);
        }
        let (own, checkout) = (self.own_repo(git)?, self.checkout_repo(git));
        // These come first, so that the branch is whole as soon as it shows.
        lfs::copy(&own.place.git_dir.join("lfs"), &checkout)?;
        self.bring_submodules(git, spare)?;
        let branch_at = self.borrowed()?.branch_at;
        let Some(tip) = self.tip(&own)?.filter(|tip| *tip != branch_at) else { return Ok(None) };
        checkout.fetch(&own, &tip, spare)?;

        let lock = RefLock::take(&self.worktree)?;
        let mut borrowed = self.borrowed()?;
        let (name, branch) = (self.branch_ref(), &self.worktree.branch);
        let present = checkout.refs(&[&name])?.remove(&name);
        if let Some(present) = &present {
            let behind = |why: &str, cure: String| {
                let message = format!("the branch {branch} lacks the launch's latest commits, since {why}");
                Ok(Some(Error::refused(message, format!("`muster merge` takes them all the same. {cure}"))))
            };
            if present.is_checked_out && present.value != tip {
                return behind("it is checked out", "It catches up once you are on another branch.".into());
            }
            if !borrowed.published.contains(&present.value) && !checkout.contains(&tip, &present.value)? {
                let cure = format!("It catches up after `git branch -m {branch} NEW-NAME`.");
                return behind("it has commits of yours", cure);
            }
        }
        // The agent's own `git gc` drops its copy of whatever the checkout has.
        borrowed.published.insert(tip.clone());
        self.pin(&lock, &checkout, &borrowed)?;
        let change = RefChange::replace(name, present.map(|present| present.value), &tip);
        lock.update(&checkout, &[change], Some("muster: from its launch"))?;
        borrowed.branch_at = tip;
        self.save_borrowed(&lock, &borrowed).map(|()| None)
    }

    /// The launch's branch, or `HEAD` if the agent has renamed that branch or gone on from it under another name.
    fn tip(&self, own: &Repo) -> Result<Option<String>> {
        Ok(match own.resolve(["HEAD^{commit}", &format!("{}^{{commit}}", self.branch_ref())])? {
            [Some(head), Some(branch)] => {
                let is_unused = Some(&branch) == self.worktree.base.as_ref();
                Some(if is_unused || own.contains(&head, &branch)? { head } else { branch })
            }
            [head, branch] => head.or(branch),
        })
    }
}
