//! What would be lost with a worktree.

use std::path::{Path, PathBuf};

use super::repo::Repo;
use super::snapshot::Snapshot;
use super::submodules::is_git_dir;
use super::{BRANCH_PREFIX, Git, Manifest, index};
use crate::error::{ErrorContext, Result};
use crate::sys::files::read_untrusted;

impl Manifest {
    /// The worktree that was made from this one, and cannot do without it.
    pub fn dependent(&self) -> Option<String> {
        let other = self.siblings().into_iter().find(|other| other.common_dir.starts_with(&self.worktree.path))?;
        Some(other.worktree.name)
    }

    /// Why the worktree must stay, if it must. `spare` is a directory to work in.
    pub fn unsaved_work(&self, git: &Git, spare: &Path) -> Result<Option<String>> {
        self.catch_up(git, spare, false)?;
        let own = self.own_repo(git)?;
        let checkout = self.checkout_repo(git);
        let mut saved = self.saved_commits(&checkout)?;
        let merges = self.history.landed(&checkout, &saved)?;
        if has_uncommitted_changes(&own, spare)? {
            let take = || Snapshot::take(&own, self.worktree.base.as_deref(), &spare.join("snapshot"));
            let state = if merges.is_empty() { None } else { Some(take()?.fingerprint()) };
            if !merges.iter().any(|merge| Some(&merge.fingerprint) == state.as_ref()) {
                return Ok(Some("it has uncommitted changes".to_owned()));
            }
        }
        saved.extend(merges.iter().flat_map(|merge| merge.heads.clone()));
        if self.has_commits_beyond(&own, &checkout, &saved)? {
            return Ok(Some("it has commits that no other branch has".to_owned()));
        }
        if let Some(work) = self.unsaved_in_submodules(git)? {
            return Ok(Some(work));
        }
        for nested in nested_repositories(own.top())? {
            let repo = Repo::without_files(&git.distrusting().seeing(own.top()), &nested.join(".git"));
            let left = left_behind(&nested.join(".git"));
            if !repo.commits_beyond(&["-1", "--all", "--not", "--remotes"], &left, [])?.is_empty() {
                return Ok(Some(format!("the repository {} has commits that were never pushed", nested.display())));
            }
        }
        Ok(None)
    }

    /// What the checkout's refs hold, apart from the branches that go with a worktree.
    fn saved_commits(&self, checkout: &Repo) -> Result<Vec<String>> {
        let mut refs = checkout.refs(&["refs/heads", "refs/remotes", "refs/tags"])?;
        let musters = format!("refs/heads/{BRANCH_PREFIX}");
        refs.retain(|name, _| !name.starts_with(&musters) && *name != self.branch_ref());
        Ok(refs.into_values().map(|found| found.value).chain(checkout.commit("HEAD")?).collect())
    }

    fn has_commits_beyond(&self, own: &Repo, checkout: &Repo, saved: &[String]) -> Result<bool> {
        let mut tips = left_behind(&own.place.git_dir);
        tips.extend(own.commit("HEAD")?);
        tips.extend(checkout.commit(&self.branch_ref())?);
        if !self.is_private() {
            return Ok(!own.commits_beyond(&["-1", "--glob=refs/worktree"], &tips, saved)?.is_empty());
        }
        // Its other branches and its stash go with it too. Only what it has pushed is safe.
        let copied = self.borrowed()?.copied;
        let (remote, mut local): (Vec<_>, Vec<_>) =
            own.refs(&[])?.into_iter().partition(|(name, _)| name.starts_with("refs/remotes/"));
        local.retain(|(_, found)| !copied.contains(&found.value));
        tips.extend(local.into_iter().map(|(_, found)| found.value));
        let pushed = remote.iter().map(|(_, found)| &found.value);
        Ok(!own.commits_beyond(&["-1"], &tips, saved.iter().chain(pushed))?.is_empty())
    }

    pub(super) fn unsaved_in_submodules(&self, git: &Git) -> Result<Option<String>> {
        Ok(self.modules(git)?.iter().find_map(|module| {
            let commit = module.unsaved.first()?;
            let source = module.repo.top().to_string_lossy();
            let fetch = format!("git fetch {} {commit}:refs/muster/{commit:.12}", shlex::try_quote(&source).ok()?);
            let name = module.name.display();
            Some(format!(
                "its submodule `{name}` has commits that exist nowhere else; in the checkout's, `{fetch}` saves them"
            ))
        }))
    }
}

fn has_uncommitted_changes(own: &Repo, spare: &Path) -> Result<bool> {
    let storage = format!("lfs.storage={}", spare.join("lfs").display());
    let status = ["-c", &storage, "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
    let mut changes = Vec::new();
    let git = index::unmarked_copy(&own.git, &own.place.git_dir, own.top(), spare)?;
    git.stream(own.top(), &[spare], &status, &mut changes)?;
    Ok(!changes.is_empty())
}

/// The commits at which a detached `HEAD` was left. Only its reflog remembers them.
pub(super) fn left_behind(git_dir: &Path) -> Vec<String> {
    let reflog = read_untrusted(&git_dir.join("logs/HEAD")).unwrap_or_default();
    let is_commit = |name: &&str| name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let left = reflog.lines().filter_map(|entry| {
        entry.split_once("\tcheckout: moving from ")?.1.split(' ').next().filter(is_commit)?;
        entry.split(' ').next().filter(is_commit)
    });
    left.map(str::to_owned).collect()
}

/// The directories below `top` that have a whole repository in them, ignored ones included.
fn nested_repositories(top: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        let reading = || format!("look for repositories in {}", dir.display());
        for entry in std::fs::read_dir(&dir).context(reading())? {
            let entry = entry.context(reading())?;
            if !entry.file_type().context(reading())?.is_dir() {
                continue;
            }
            if entry.file_name() != ".git" {
                pending.push(entry.path());
            } else if is_git_dir(&entry.path()) && dir != top {
                found.push(dir.clone());
            }
        }
    }
    Ok(found)
}
