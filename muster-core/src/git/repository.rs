//! Where a directory's repository keeps its files.
//!
//! An agent may have written any of them, so git is not run to find out, and a `.git` file is
//! believed only if the repository that it names points back.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::packed_refs;
use crate::error::{ErrorContext, Result};
use crate::sys::files::read_untrusted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// This working tree's own git directory.
    pub git_dir: PathBuf,
    /// The one that all working trees share.
    pub common_dir: PathBuf,
    /// For a launch's private repository, the checkout that it was made from.
    pub lender: Option<PathBuf>,
}

impl Repository {
    /// The repository that `dir`, a resolved path, is in.
    pub fn containing(dir: &Path) -> Option<Self> {
        let (top, found) = dir.ancestors().find_map(|top| Some((top, top.join(".git").symlink_metadata().ok()?)))?;
        let dot_git = top.join(".git");
        let repository = |git_dir: &Path, common_dir: &Path| {
            git_dir.join("HEAD").exists().then(|| Self {
                top: top.into(),
                git_dir: git_dir.into(),
                common_dir: common_dir.into(),
                lender: None,
            })
        };
        if found.is_dir() {
            return repository(&dot_git, &dot_git);
        }
        let git_dir = follow(top, read_untrusted(&dot_git).ok()?.strip_prefix("gitdir:")?)?;
        let is_submodule = || {
            let above = top.parent().and_then(Self::containing);
            above.is_some_and(|above| git_dir.starts_with(above.git_dir.join("modules")))
        };
        // A bare repository beside its worktrees, as `.bare`, is named by a `.git` file in their common parent.
        let is_inside = git_dir.parent() == Some(top) && !git_dir.join("commondir").exists();
        if is_inside || (!git_dir.join("gitdir").exists() && is_submodule()) {
            return repository(&git_dir, &git_dir);
        }
        let points_back = follow(&git_dir, &read_untrusted(&git_dir.join("gitdir")).ok()?)? == dot_git;
        let common_dir = git_dir.parent().filter(|dir| points_back && dir.ends_with("worktrees"))?.parent()?;
        repository(&git_dir, common_dir)
    }

    /// The operation that git has stopped in the middle of, as the name of its command.
    pub fn unfinished(&self) -> Option<&'static str> {
        let signs = [
            ("rebase-apply/applying", "am"),
            ("rebase-apply", "rebase"),
            ("rebase-merge", "rebase"),
            ("MERGE_HEAD", "merge"),
            ("CHERRY_PICK_HEAD", "cherry-pick"),
            ("REVERT_HEAD", "revert"),
        ];
        signs.into_iter().find(|(file, _)| self.git_dir.join(file).exists()).map(|(_, command)| command)
    }

    /// Whether it is a `.bare` repository, named by a `.git` file in the directory that holds its worktrees.
    pub fn is_beside_its_worktrees(&self) -> bool {
        self.git_dir.parent() == Some(&self.top) && !self.git_dir.ends_with(".git")
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// The top of the main working tree, or of the one that a private repository was made from.
    pub fn main_checkout(&self) -> &Path {
        if let Some(checkout) = &self.lender {
            return checkout;
        }
        let beside_git_dir = self.common_dir.parent().filter(|_| self.common_dir.ends_with(".git"));
        beside_git_dir.unwrap_or(&self.top)
    }

    /// What everyday git writes. In a linked worktree that leaves out the hooks, the config and the checkout's index.
    pub fn writable(&self) -> Vec<PathBuf> {
        if !self.is_linked_worktree() {
            return vec![self.git_dir.clone()];
        }
        let present = ["objects", "refs", "reftable", "lfs", "rr-cache"].map(|name| self.common_dir.join(name));
        let made = [self.common_dir.join("logs")].into_iter().chain(packed_refs::directory(&self.common_dir));
        let shared = present.into_iter().filter(|dir| dir.is_dir()).chain(made).filter(|dir| !dir.is_symlink());
        shared.chain([self.git_dir.clone()]).collect()
    }

    /// Makes what is missing of [`Self::writable`].
    pub fn prepare_for_writing(&self) -> Result<Option<packed_refs::Lease>> {
        if !self.is_linked_worktree() {
            return Ok(None);
        }
        let logs = self.common_dir.join("logs");
        std::fs::create_dir_all(&logs).context(format_args!("create {}", logs.display()))?;
        packed_refs::directory(&self.common_dir).map(|_| packed_refs::Lease::take(&self.common_dir)).transpose()
    }

    /// The files that would make a later, unconfined git run code.
    pub fn trusted_files(&self) -> Vec<PathBuf> {
        if self.lender.is_some() {
            // They are the launch's own, and Muster runs git there only inside a fence.
            return Vec::new();
        }
        let mut files =
            vec![self.common_dir.join("hooks"), self.common_dir.join("config"), self.git_dir.join("config.worktree")];
        if self.is_linked_worktree() {
            files.extend([self.top.join(".git"), self.git_dir.join("commondir"), self.git_dir.join("gitdir")]);
        }
        files
    }
}

fn follow(base: &Path, pointer: &str) -> Option<PathBuf> {
    base.join(pointer.trim()).canonicalize().ok()
}
