//! Changes to a checkout's refs: one at a time, and with no lock of git's left by a kill.

use std::error::Error;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::git::Killed;
use super::repo::Repo;
use crate::error::{ErrorContext, Result};
use crate::model::record::Worktree;
use crate::sys::files::{lock_file, remove_file, resolve};

/// A git that lives holds the lock on a ref for far less than this.
const STALE_TIME: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// While git changes refs, the locked file lists the lock files that it may make, a line each.
pub(super) struct RefLock(File);

pub(super) struct RefChange {
    pub name: String,
    /// `None` deletes it.
    new: Option<String>,
    /// The value that it must have until then.
    old: Option<String>,
}

impl RefChange {
    pub fn set(name: impl Into<String>, value: &str) -> Self {
        Self { name: name.into(), new: Some(value.to_owned()), old: None }
    }

    /// Sets it only if it is at `old` until then, or with `None`, if it does not exist.
    pub fn replace(name: impl Into<String>, old: Option<String>, value: &str) -> Self {
        Self { old: Some(old.unwrap_or_else(|| "0".repeat(value.len()))), ..Self::set(name, value) }
    }

    pub fn delete(name: impl Into<String>, old: Option<String>) -> Self {
        Self { name: name.into(), new: None, old }
    }

    fn command(&self) -> String {
        let old = self.old.as_ref().map(|old| format!(" {old}")).unwrap_or_default();
        match &self.new {
            Some(new) => format!("update {} {new}{old}\n", self.name),
            None => format!("delete {}{old}\n", self.name),
        }
    }
}

/// Makes all of `changes`, or none. With a `reason`, each ref's reflog keeps its old value.
pub(super) fn update_refs(repo: &Repo, writable: &Path, changes: &[RefChange], reason: Option<&str>) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let log = reason.into_iter().flat_map(|reason| ["--create-reflog", "-m", reason]);
    let args: Vec<&str> = ["update-ref", "--no-deref", "--stdin"].into_iter().chain(log).collect();
    repo.run(&[writable], &args, changes.iter().map(RefChange::command).collect::<String>().as_bytes()).map(drop)
}

impl RefLock {
    /// The lock for the project of `worktree`. It also guards what Muster notes beside the worktrees.
    pub fn take(worktree: &Worktree) -> Result<Self> {
        let lock = Self(lock_file(&worktree.path.with_file_name(".refs.lock"))?);
        let noted = std::io::read_to_string(&lock.0).context("read the lock on the checkout's refs")?;
        let left: Vec<&Path> =
            noted.lines().map(Path::new).filter(|path| path.extension() == Some("lock".as_ref())).collect();
        if !left.is_empty() {
            let deadline = Instant::now() + STALE_TIME;
            while left.iter().any(|path| path.exists()) && Instant::now() < deadline {
                std::thread::sleep(POLL_INTERVAL);
            }
            left.into_iter().try_for_each(remove_file)?;
            lock.note(&[])?;
        }
        Ok(lock)
    }

    /// As [`update_refs`], in one of the checkout's repositories.
    pub fn update(&self, repo: &Repo, changes: &[RefChange], reason: Option<&str>) -> Result<()> {
        let (own, common) = (&repo.place.git_dir, &repo.place.common_dir);
        let is_shared = |change: &RefChange| change.name.starts_with("refs/");
        let files = changes.iter().map(|change| if is_shared(change) { common } else { own }.join(&change.name));
        let packed = changes.iter().any(|change| change.new.is_none()).then(|| packed_refs(repo));
        self.while_noted(repo, files.chain(packed), || update_refs(repo, common, changes, reason))
    }

    /// Deletes a branch of the checkout with its config, unless it is checked out.
    pub fn delete_branch(&self, repo: &Repo, branch: &str) -> Result<()> {
        let common = &repo.place.common_dir;
        let files = [common.join("refs/heads").join(branch), packed_refs(repo), common.join("config")];
        self.while_noted(repo, files, || repo.run(&[common], &["branch", "--quiet", "-D", branch], &[]).map(drop))
    }

    /// Runs a git that may lock `files`. If it is killed, the next holder removes those locks.
    fn while_noted(
        &self,
        repo: &Repo,
        files: impl IntoIterator<Item = PathBuf>,
        git: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let always = [repo.place.git_dir.join("HEAD"), repo.place.common_dir.join("reftable/tables.list")];
        self.note(&files.into_iter().chain(always).map(|file| file.with_added_extension("lock")).collect::<Vec<_>>())?;
        repo.git.checkpoint("refs-noted");
        match git() {
            Err(error) if error.source().is_some_and(|source| source.is::<Killed>()) => Err(error),
            ended => self.note(&[]).and(ended),
        }
    }

    fn note(&self, locks: &[PathBuf]) -> Result<()> {
        let lines: String = locks.iter().map(|path| format!("{}\n", path.display())).collect();
        self.0.set_len(0).and_then(|()| self.0.write_all_at(lines.as_bytes(), 0)).context("note a change of refs")
    }
}

/// Git locks it for each deletion, at the end of any link.
fn packed_refs(repo: &Repo) -> PathBuf {
    resolve(&repo.place.common_dir.join("packed-refs"))
}
