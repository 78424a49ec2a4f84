//! What would be lost with a worktree.

use std::path::{Path, PathBuf};

use super::{BRANCH_PREFIX, Git, Manifest, index};
use crate::error::{ErrorContext, Result};
use crate::git::Repository;
use crate::sys::files::{list_dir, read_untrusted, resolve};

impl Manifest {
    /// Why the worktree must stay, if it must. `spare` is a directory to work in.
    pub fn unsaved_work(&self, git: &Git, spare: &Path) -> Result<Option<String>> {
        let top = &self.worktree.path;
        let own = git.at(self.git_dir()?, top);
        let storage = format!("lfs.storage={}", spare.join("lfs").display());
        let status = ["-c", &storage, "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"];
        let mut changes = Vec::new();
        index::unmarked_copy(&own, self.git_dir()?, top, spare)?.stream(top, &[spare], &status, &mut changes)?;
        if !changes.is_empty() {
            return Ok(Some("it has uncommitted changes".to_owned()));
        }
        if self.has_unmerged_commits(&own)? {
            return Ok(Some("it has commits that no other branch has".to_owned()));
        }
        if let Some(work) = self.unsaved_in_submodules(git)? {
            return Ok(Some(work));
        }
        for nested in nested_repositories(top)? {
            let git = git.seeing(top).at(&nested.join(".git"), &nested);
            let left = left_behind(&nested.join(".git"));
            let tips =
                ["rev-list", "-1", "--ignore-missing", "--all"].into_iter().chain(left.iter().map(String::as_str));
            if !git.read(&nested, &tips.chain(["--not", "--remotes"]).collect::<Vec<_>>())?.is_empty() {
                return Ok(Some(format!("the repository {} has commits that were never pushed", nested.display())));
            }
        }
        Ok(None)
    }

    fn has_unmerged_commits(&self, git: &Git) -> Result<bool> {
        let top = &self.worktree.path;
        let left = left_behind(self.git_dir()?);
        let own = format!("refs/heads/{}", self.worktree.branch);
        let not_musters = format!("--exclude={BRANCH_PREFIX}*");
        let tips = ["HEAD", &own, "--glob=refs/worktree"].into_iter().chain(left.iter().map(String::as_str));
        let others = ["--not", &not_musters, "--branches", "--remotes", "--tags", "main-worktree/HEAD"];
        let args: Vec<&str> = ["rev-list", "-1", "--ignore-missing"].into_iter().chain(tips).chain(others).collect();
        Ok(!git.read(top, &args)?.is_empty())
    }

    /// A worktree's submodules have repositories of their own, which go with it. Merging its branch brings along
    /// only the names of their commits.
    pub(super) fn unsaved_in_submodules(&self, git: &Git) -> Result<Option<String>> {
        let Some(git_dir) = self.git_dir.as_ref().filter(|dir| dir.is_dir()) else { return Ok(None) };
        let modules = git_dirs_below(&git_dir.join("modules"));
        if modules.is_empty() {
            return Ok(None);
        }
        let at = |dir: &Path| git.at(dir, dir);
        let mut recorded = Vec::new();
        for dir in [git_dir].into_iter().chain(&modules) {
            let since = if dir == git_dir { self.worktree.base.as_deref() } else { None };
            recorded.extend(recorded_commits(&at(dir), dir, since.unwrap_or("--remotes"))?);
        }
        recorded.sort_unstable();
        recorded.dedup();
        let source =
            Repository::containing(&self.worktree.repository).map_or(self.common_dir.clone(), |found| found.git_dir);
        for module in &modules {
            let name = module.strip_prefix(git_dir).unwrap_or(module);
            let checkouts = source.join(name);
            let mut git = at(module);
            let mut saved = String::new();
            if checkouts.join("HEAD").is_file() {
                saved = at(&checkouts)
                    .read(&checkouts, &["rev-parse", "HEAD", "--branches", "--tags", "--glob=refs/muster"])?;
                git = git.with([(
                    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                    serde_json::json!(checkouts.join("objects")).to_string(),
                )]);
            }
            let left = left_behind(module);
            let named = recorded.iter().chain(&left).map(String::as_str);
            let own = ["rev-list", "-1", "--ignore-missing", "--all"].into_iter().chain(named);
            let args: Vec<&str> = own.chain(["--not", "--remotes"]).chain(saved.lines()).collect();
            let commit = git.read(module, &args)?;
            if !commit.is_empty() {
                let fetch = format!(
                    "git fetch {} {commit}:refs/muster/{commit:.12}",
                    shlex::try_quote(&module.to_string_lossy()).unwrap_or_default()
                );
                let name = name.strip_prefix("modules").unwrap_or(name).display();
                return Ok(Some(format!(
                    "its submodule `{name}` has commits that exist nowhere else; in the checkout's, `{fetch}` saves them"
                )));
            }
        }
        Ok(None)
    }
}

/// The commits at which a detached `HEAD` was left. Only its reflog remembers them.
fn left_behind(git_dir: &Path) -> Vec<String> {
    let reflog = read_untrusted(&git_dir.join("logs/HEAD")).unwrap_or_default();
    let is_commit = |name: &&str| name.len() >= 40 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let left = reflog.lines().filter_map(|entry| {
        entry.split_once("\tcheckout: moving from ")?.1.split(' ').next().filter(is_commit)?;
        entry.split(' ').next().filter(is_commit)
    });
    left.map(str::to_owned).collect()
}

/// The submodule commits that the commits of `HEAD` name, apart from those of `since`.
fn recorded_commits(git: &Git, dir: &Path, since: &str) -> Result<Vec<String>> {
    let log = [
        "log",
        "--raw",
        "-m",
        "--no-abbrev",
        "--no-renames",
        "--no-show-signature",
        "--ignore-submodules=none",
        "--format=",
    ];
    let changes = git.read(dir, &[&log[..], &["--ignore-missing", "HEAD", "--not", since, "--"]].concat())?;
    let commit = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, "160000", _, commit, ..] => Some(commit.to_owned()),
        _ => None,
    };
    Ok(changes.lines().filter_map(commit).collect())
}

/// The git directories under a `modules` directory, and under theirs. A submodule's name may hold slashes.
fn git_dirs_below(modules: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![modules.to_owned()];
    while let Some(dir) = pending.pop() {
        if dir.is_symlink() {
            continue;
        }
        if dir.join("HEAD").is_file() && dir.join("objects").is_dir() {
            pending.push(dir.join("modules"));
            found.push(dir);
        } else {
            pending.extend(list_dir(&dir));
        }
    }
    found
}

/// The directories below `top` that have a whole repository in them, ignored ones included.
fn nested_repositories(top: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut pending = vec![resolve(top)];
    while let Some(dir) = pending.pop() {
        let reading = || format!("look for repositories in {}", dir.display());
        for entry in std::fs::read_dir(&dir).context(reading())? {
            let entry = entry.context(reading())?;
            if !entry.file_type().context(reading())?.is_dir() {
                continue;
            }
            if entry.file_name() != ".git" {
                pending.push(entry.path());
            } else if entry.path().join("HEAD").is_file() && entry.path().join("objects").is_dir() {
                found.push(dir.clone());
            }
        }
    }
    Ok(found)
}
