//! Where a new worktree starts, and on which branch.

use std::path::Path;

use super::repo::{Repo, items};
use super::{Git, lfs};
use crate::error::{Error, Result};
use crate::git::Repository;

/// The checkout that a worktree is to be made from.
pub(crate) struct Source(Repo);

pub(super) fn checkout(git: &Git, top: &Path) -> Result<Repo> {
    let gone = || Error::usage(format!("{} is no longer a git checkout", top.display()), "Restore it.");
    Ok(Repo::new(git, Repository::containing(top).filter(|found| found.top == top).ok_or_else(gone)?))
}

/// The commit that a checkout is at.
pub(super) fn head(checkout: &Repo) -> Result<String> {
    checkout.commit("HEAD")?.ok_or_else(|| {
        let message = format!("git finds no commit to start from in {}", checkout.top().display());
        Error::usage(message, "Commit something there; `git log` must work.")
    })
}

/// Git keeps a branch as a file, so neither it nor a part of its name may be another branch.
pub(super) fn require_free_branch(checkout: &Repo, branch: &str) -> Result<()> {
    let first = format!("refs/heads/{}", branch.split('/').next().unwrap_or_default());
    for (name, found) in checkout.refs(&[&first])? {
        let other = name.trim_start_matches("refs/heads/");
        if other == branch {
            let state = if found.is_checked_out { "is checked out" } else { "exists" };
            let cure = format!(
                "Name another worktree or `--branch`, or merge and delete that one. `--base {branch}` starts from it."
            );
            return Err(Error::refused(format!("the branch {branch} {state} already"), cure));
        }
        if Path::new(branch).starts_with(other) || Path::new(other).starts_with(branch) {
            let message = format!("git cannot make the branch {branch} beside the branch {other}");
            let cure =
                format!("Name another with `--branch`, or rename that one with `git branch -m {other} NEW-NAME`.");
            return Err(Error::refused(message, cure));
        }
    }
    Ok(())
}

/// The branch that a checkout is on, by its whole name. `remedy` is added to the cure if it is on none.
pub(super) fn require_branch(checkout: &Repo, remedy: &str) -> Result<String> {
    let top = checkout.top().display();
    if let Some(command) = checkout.place.unfinished() {
        let cure =
            format!("Finish it with `git {command} --continue`, or undo it with `git {command} --abort`.{remedy}");
        return Err(Error::refused(format!("the checkout {top} is in the middle of a `git {command}`"), cure));
    }
    checkout.current_branch()?.ok_or_else(|| {
        let message = format!("the checkout {top} has a detached HEAD");
        Error::refused(message, format!("Go to a branch with `git switch BRANCH`.{remedy}"))
    })
}

impl Source {
    pub fn at(git: &Git, top: &Path) -> Result<Self> {
        checkout(git, top).map(Self)
    }

    pub fn repository(&self) -> &Repository {
        &self.0.place
    }

    pub fn head(&self) -> Result<String> {
        head(&self.0)
    }

    /// Refuses a checkout that has a detached `HEAD`, or is in the middle of a merge, a rebase or the like.
    pub fn require_settled(&self) -> Result<()> {
        require_branch(&self.0, " Or say where to start, with `--base`; `--base HEAD` starts here.").map(drop)
    }

    pub fn require_free_branch(&self, branch: &str) -> Result<()> {
        require_free_branch(&self.0, branch)
    }

    pub fn check_branch_name(&self, branch: &str) -> Result<()> {
        let is_plain = !branch.starts_with('-') && !branch.contains('\0') && branch.len() <= 200;
        let is_taken_by_git = ["HEAD", "@"].contains(&branch) || branch.starts_with("refs/");
        let check = ["check-ref-format", &format!("refs/heads/{branch}")];
        if is_plain && !is_taken_by_git && self.0.git.ask(self.0.top(), &[], &check)?.0 {
            return Ok(());
        }
        let cure = "Use at most 200 bytes, with no space, `..` or any of `~^:?*[\\`, as in feature/ABC-1.";
        Err(Error::usage(format!("`{branch}` is not a name for a branch"), cure))
    }

    /// The commit that git knows by `name`, or else the branch of that name on the one remote that has it.
    pub fn find(&self, name: &str) -> Result<Option<String>> {
        if let Some(commit) = self.0.commit(name)? {
            return Ok(Some(commit));
        }
        let mut remote = self.0.refs(&["refs/remotes"])?;
        remote.retain(|whole, _| whole.splitn(4, '/').nth(3) == Some(name));
        Ok(remote.pop_first().filter(|_| remote.is_empty()).map(|(_, found)| found.value))
    }

    /// The files and directories that git ignores.
    pub fn ignored(&self) -> Result<Vec<String>> {
        self.0.git.list(self.0.top(), &["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"])
    }

    /// The names of its branches.
    pub fn branches(&self) -> Result<std::collections::HashSet<String>> {
        Ok(self
            .0
            .refs(&["refs/heads/"])?
            .keys()
            .filter_map(|name| name.strip_prefix("refs/heads/"))
            .map(str::to_owned)
            .collect())
    }

    /// What `git remote -v` prints.
    pub fn remotes(&self) -> Result<String> {
        self.0.git.read(self.0.top(), &["remote", "-v"])
    }

    /// The paths with changes that are not committed. `spare` is a directory to work in.
    pub fn uncommitted(&self, spare: &Path) -> Result<Vec<String>> {
        if self.0.place.is_beside_its_worktrees() {
            return Ok(Vec::new());
        }
        let storage = lfs::spare_store_setting(spare);
        let status = ["-c", &storage, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal"];
        let printed = self.0.run(&[spare], &status, &[])?;
        Ok(items(&printed).filter_map(|line| line.get(3..)).map(|path| String::from_utf8_lossy(path).into()).collect())
    }
}
