//! The file beside a worktree that says what Muster knows of it.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::merge::History;
use super::ref_lock::RefLock;
use super::repo::Repo;
use super::{Git, manifests_in, travel};
use crate::error::{Error, ErrorContext, Result, Trace};
use crate::git::Repository;
use crate::model::caller::Caller;
use crate::model::choice::GitMode;
use crate::model::is_default;
use crate::model::record::Worktree;
use crate::sys::files::{read_untrusted, replace_durably, resolve};
use crate::sys::paths::Home;

/// For a linked worktree on `muster/NAME`.
pub(super) const PLAIN_VERSION: u32 = 1;
/// For any other. A Muster that reads only version 1 then leaves it alone. Otherwise it would take its work for merged.
pub(super) const VERSION: u32 = 2;

/// The proof that Muster made a worktree, and all that it believes about it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(super) version: u32,
    pub worktree: Worktree,
    /// The checkout's.
    pub(super) common_dir: PathBuf,
    /// Unset until git has made it.
    pub(super) git_dir: Option<PathBuf>,
    pub(super) caller: Caller,
    /// It has been used only on a system without a fence, and so by no confined launch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_had_no_fence: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) history: History,
    /// The secrets that were hidden from its launches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) secrets: Vec<PathBuf>,
    /// A limited agent has asked for it, and may have written the config of its checkout.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) distrusts_checkout: bool,
    /// Set if the worktree is on another machine. Here there is then only this file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) away: Option<travel::Away>,
}

impl Manifest {
    pub fn of(path: &Path) -> Option<Self> {
        let manifest: Self = serde_json::from_str(&read_untrusted(&path.with_extension("json")).ok()?).ok()?;
        let is_known = [PLAIN_VERSION, VERSION].contains(&manifest.version);
        (is_known && manifest.worktree.path == path && !path.is_symlink()).then_some(manifest)
    }

    /// That of the worktree which `dir` is in.
    pub(super) fn around(home: &Home, dir: &Path) -> Option<Self> {
        let below = dir.strip_prefix(home.worktrees()).ok()?;
        Self::of(&home.worktrees().join(below.components().take(2).collect::<PathBuf>()))
    }

    pub(super) fn file(&self) -> PathBuf {
        self.worktree.path.with_extension("json")
    }

    pub(super) fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).context("describe the worktree")
    }

    pub(super) fn save(&self) -> Result<()> {
        replace_durably(&self.file(), &self.to_json()?)
    }

    /// Changes the manifest as it is on disk by now.
    pub(super) fn amend(&mut self, change: impl FnOnce(&mut Self)) -> Result<()> {
        let _lock_guard = RefLock::take(&self.worktree)?;
        let pruned =
            || Error::refused(format!("the worktree `{}` was pruned meanwhile", self.worktree.name), "Launch again.");
        *self = Self::of(&self.worktree.path).ok_or_else(pruned)?;
        change(self);
        self.save()
    }

    /// Keeps `secrets` from whatever an agent has made git run, from now on.
    pub fn restrict(&mut self, secrets: &[PathBuf], distrusts_checkout: bool) -> Result<()> {
        let new: Vec<PathBuf> = secrets.iter().filter(|path| !self.secrets.contains(path)).cloned().collect();
        if new.is_empty() && (self.distrusts_checkout || !distrusts_checkout) {
            return Ok(());
        }
        self.amend(|manifest| {
            manifest.secrets.extend(new);
            manifest.distrusts_checkout |= distrusts_checkout;
        })
    }

    /// Whether it was made whole, and is still there.
    pub fn is_usable(&self) -> bool {
        self.git_dir.is_some() && self.worktree.path.is_dir()
    }

    /// Where a confined agent has worked, git runs only inside a fence.
    pub fn can_be_read_by(&self, git: &Git) -> bool {
        self.has_had_no_fence || git.is_fenced()
    }

    pub fn is_private(&self) -> bool {
        self.worktree.git == GitMode::Private
    }

    /// Whether it was made from the repository that `other` is a working tree of.
    pub fn is_from(&self, other: &Repository) -> bool {
        self.common_dir == other.common_dir
    }

    /// Marks it as in use by a command, for as long as the file is open.
    pub fn hold(&self) -> Result<File> {
        let path = &self.worktree.path;
        let dir = File::open(path).context(format_args!("open {}", path.display()))?;
        // An agent can lock its own directory, and then it is in use anyway.
        dir.try_lock_shared().or_trace("lock the worktree");
        Ok(dir)
    }

    pub fn is_held(&self) -> bool {
        File::open(&self.worktree.path).is_ok_and(|dir| matches!(dir.try_lock(), Err(TryLockError::WouldBlock)))
    }

    /// The other worktrees of its project.
    pub(super) fn siblings(&self) -> Vec<Self> {
        let mut all = self.worktree.path.parent().map(manifests_in).unwrap_or_default();
        all.retain(|other| other.worktree.path != self.worktree.path);
        all
    }

    pub(super) fn branch_ref(&self) -> String {
        match &self.away {
            Some(away) => format!("refs/muster/machines/{}/{}", away.machine, self.worktree.name),
            None => format!("refs/heads/{}", self.worktree.branch),
        }
    }

    /// The worktree's own git directory. Its `.git` file is not believed.
    pub(super) fn git_dir(&self) -> Result<&Path> {
        let path = &self.worktree.path;
        self.require_checkout()?;
        let is_there = |dir: &&Path| dir.is_dir() && path.is_dir() && !(self.is_private() && dir.is_symlink());
        self.git_dir.as_deref().filter(is_there).ok_or_else(|| {
            Error::usage(
                format!("{} is no longer a git worktree", path.display()),
                "`muster prune ID --force` discards it.",
            )
        })
    }

    pub(super) fn require_checkout(&self) -> Result<()> {
        let path = &self.worktree.path;
        if path.is_dir() && !self.common_dir.is_dir() {
            let message = format!("the repository {} has moved or is gone", self.common_dir.display());
            return Err(Error::usage(message, format!("Move it back; the files are still in {}.", path.display())));
        }
        Ok(())
    }

    pub(super) fn private_repository(&self) -> Repository {
        let Worktree { path, repository, .. } = &self.worktree;
        let source = self.common_dir.parent().and_then(Self::of).filter(Self::is_private);
        let lender = match source {
            Some(source) => source.private_repository().lender,
            None => Some(
                Repository::containing(repository).map_or(repository.clone(), |found| found.main_checkout().into()),
            ),
        };
        Repository { top: path.clone(), git_dir: path.join(".git"), common_dir: path.join(".git"), lender }
    }

    /// The repository that the agent works in.
    pub(super) fn own_repo(&self, git: &Git) -> Result<Repo> {
        let (top, git_dir) = (resolve(&self.worktree.path), self.git_dir()?.to_owned());
        let common_dir = if self.is_private() { git_dir.clone() } else { self.common_dir.clone() };
        Ok(Repo::new(&git.distrusting().seeing(&top), Repository { top, git_dir, common_dir, lender: None }))
    }

    /// The checkout's repository.
    pub(super) fn checkout_repo(&self, git: &Git) -> Repo {
        Repo::without_files(git, &self.common_dir)
    }

    pub(super) fn has_checkout(&self) -> bool {
        self.common_dir.join("HEAD").exists()
    }
}
