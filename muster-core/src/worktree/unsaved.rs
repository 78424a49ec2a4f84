//! What would be lost with a worktree.

use std::collections::HashSet;
use std::path::Path;

use super::merge::some_of;
use super::ref_lock::{RefChange, RefLock};
use super::repo::Repo;
use super::snapshot::Snapshot;
use super::submodules::is_git_dir;
use super::{BRANCH_PREFIX, Git, Manifest, index, lfs};
use crate::error::{ErrorContext, Result};
use crate::git::Repository;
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
        if let Some(path) = self.restore_submodules(git)?.first() {
            return Ok(Some(format!("it has files in {}, a submodule that is not checked out", path.display())));
        }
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
        let mut tips = left_behind(&own.place.git_dir);
        tips.extend(own.commit("HEAD")?.into_iter().chain(checkout.commit(&self.branch_ref())?));
        if self.is_private() {
            // What it has pushed is safe.
            saved.extend(own.refs(&["refs/remotes"])?.into_values().map(|found| found.value));
        }
        if !own.commits_beyond(&["-1", "--glob=refs/worktree"], &tips, &saved)?.is_empty() {
            return Ok(Some("it has commits that no other branch has".to_owned()));
        }
        if let Some(work) = self.work_on_the_side(&own, &saved)? {
            return Ok(Some(work));
        }
        if let Some(work) = self.unsaved_in_submodules(git)? {
            return Ok(Some(work));
        }
        for (index, place) in nested_repositories(own.top())?.into_iter().enumerate() {
            let repo = Repo::new(&git.distrusting().seeing(own.top()), place);
            let (top, mut left) = (repo.top().display(), left_behind(&repo.place.git_dir));
            if !repo.place.is_linked_worktree() {
                if !repo.commits_beyond(&["-1", "--all", "--not", "--remotes"], &left, [])?.is_empty() {
                    return Ok(Some(format!("the repository {top} has commits that were never pushed")));
                }
                continue;
            }
            left.extend(repo.commit("HEAD")?);
            if has_uncommitted_changes(&repo, &spare.join(index.to_string()))?
                || !repo.commits_beyond(&["-1"], &left, &saved)?.is_empty()
            {
                return Ok(Some(format!("its agent's own worktree {top} has work that is not merged")));
            }
        }
        Ok(None)
    }

    /// What the checkout's refs hold, apart from the branches that go with a worktree.
    pub(super) fn saved_commits(&self, checkout: &Repo) -> Result<Vec<String>> {
        let mut refs = checkout.refs(&["refs/heads", "refs/remotes", "refs/tags", super::travel::SENT])?;
        let musters = format!("refs/heads/{BRANCH_PREFIX}");
        refs.retain(|name, _| !name.starts_with(&musters) && *name != format!("refs/heads/{}", self.worktree.branch));
        Ok(refs.into_values().map(|found| found.value).chain(checkout.commit("HEAD")?).collect())
    }

    /// Names the other branches of a private repository, and its stash, that have commits beyond `saved`.
    pub(super) fn work_on_the_side(&self, own: &Repo, saved: &[String]) -> Result<Option<String>> {
        if !self.is_private() {
            return Ok(None);
        }
        let borrowed = self.borrowed()?;
        let mut refs = own.refs(&[])?;
        refs.retain(|name, found| {
            !name.starts_with("refs/remotes/") && !borrowed.is_copy(&found.value) && !saved.contains(&found.value)
        });
        if refs.is_empty() {
            return Ok(None);
        }
        let tips: Vec<String> = refs.values().map(|found| format!("{}^{{commit}}", found.value)).collect();
        let beyond: HashSet<String> = own.commits_beyond(&[], &tips, saved)?.into_iter().collect();
        let mut names = Vec::new();
        for (name, found) in refs.iter().filter(|_| !beyond.is_empty()) {
            if beyond.contains(&found.value) || own.commit(&found.value)?.is_some_and(|commit| beyond.contains(&commit))
            {
                names.push(name.trim_start_matches("refs/").trim_start_matches("heads/").to_owned());
            }
        }
        let cure = "to take them, have its agent merge them into its branch";
        Ok((!names.is_empty()).then(|| format!("its repository has other commits, in {}; {cure}", some_of(&names))))
    }

    /// Keeps, in the reflog of one ref, the commits that reached the checkout and that the agent has since rewritten or
    /// dropped. Git then expires them as it would the user's own.
    pub fn keep_dropped_commits(&self, git: &Git) -> Result<()> {
        if !self.is_private() {
            return Ok(());
        }
        let (checkout, borrowed) = (self.checkout_repo(git), self.borrowed()?);
        let known = [self.saved_commits(&checkout)?, vec![borrowed.branch_at]].concat();
        let published = Vec::from_iter(borrowed.published);
        let dropped = checkout.commits_beyond(&["--reverse"], &published, &known)?;
        let lock = RefLock::take(&self.worktree)?;
        let reason = format!("muster: dropped from {}", self.worktree.branch);
        let keep =
            |commit: &String| lock.update(&checkout, &[RefChange::set("refs/muster/dropped", commit)], Some(&reason));
        dropped.iter().filter(|commit| published.contains(commit)).try_for_each(keep)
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
    let storage = lfs::spare_store_setting(spare);
    let status = ["-c", &storage, "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
    let mut changes = Vec::new();
    let git = index::unmarked_copy(&own.git, &own.place.git_dir, own.top(), spare)?;
    git.stream(own.top(), &[spare], &status, &mut changes)?;
    Ok(!changes.is_empty())
}

/// The commits at which a detached `HEAD` was left, and the older stashes. Only a reflog remembers them.
pub(super) fn left_behind(git_dir: &Path) -> Vec<String> {
    let reflog = read_untrusted(&git_dir.join("logs/HEAD")).unwrap_or_default();
    let is_commit = |name: &&str| name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let left = reflog.lines().filter_map(|entry| {
        entry.split_once("\tcheckout: moving from ")?.1.split(' ').next().filter(is_commit)?;
        entry.split(' ').next().filter(is_commit)
    });
    let stashes = read_untrusted(&git_dir.join("logs/refs/stash")).unwrap_or_default();
    let older = stashes.lines().rev().skip(1).filter_map(|entry| entry.split(' ').nth(1).filter(is_commit));
    left.chain(older).map(str::to_owned).collect()
}

/// The whole repositories and the linked worktrees below `top`, ignored ones included.
fn nested_repositories(top: &Path) -> Result<Vec<Repository>> {
    let mut found = Vec::new();
    let mut pending = vec![top.to_owned()];
    while let Some(dir) = pending.pop() {
        let reading = || format!("look for repositories in {}", dir.display());
        for entry in std::fs::read_dir(&dir).context(reading())? {
            let entry = entry.context(reading())?;
            if entry.file_name() == ".git" {
                let is_whole = |found: &Repository| is_git_dir(&entry.path()) || found.is_linked_worktree();
                found.extend(Repository::containing(&dir).filter(|found| dir != top && is_whole(found)));
            } else if entry.file_type().context(reading())?.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(found)
}
