//! Git worktrees that Muster makes for launches.
//!
//! ```text
//! worktrees/<project>/NAME/        the working tree; with private git, its repository too
//! worktrees/<project>/NAME.json    the manifest, which no launch can write
//! worktrees/<project>/NAME.ready   the setup command has succeeded
//! worktrees/<project>/NAME.refs    what a private repository has borrowed and given back
//! worktrees/<project>/NAME@M.json  the manifest of a worktree on the machine M
//! worktrees/mirrors/<key>/         what another machine has sent of its checkout
//! ```

pub(crate) mod copy;
mod create;
mod diff;
mod git;
mod index;
mod lfs;
pub(crate) mod merge;
mod orphans;
pub(crate) mod ports;
mod private;
mod ref_lock;
mod remove;
mod repo;
mod settings;
mod snapshot;
pub(crate) mod start;
mod submodules;
pub(crate) mod sync;
mod transfer;
pub(crate) mod travel;
mod unsaved;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(crate) use self::create::provide;
pub(crate) use self::diff::Form;
pub(crate) use self::git::Git;
use self::merge::History;
use self::ref_lock::RefLock;
use self::repo::Repo;
use crate::error::{Error, ErrorContext, Result, Trace};
use crate::git::Repository;
use crate::model::address::{is_name, slug};
use crate::model::caller::Caller;
use crate::model::choice::GitMode;
use crate::model::is_default;
use crate::model::record::Worktree;
use crate::model::text::head;
use crate::sys::files::{list_dir, lock_file, read_untrusted, replace, replace_durably, resolve};
use crate::sys::paths::Home;

/// For a linked worktree on `muster/NAME`.
const PLAIN_VERSION: u32 = 1;
/// For any other. A Muster that reads only version 1 leaves it alone, where it would take its work for merged.
const VERSION: u32 = 2;
const LOCK_FILE: &str = "locked";
const BRANCH_PREFIX: &str = "muster/";

/// The proof that Muster made a worktree, and all that it believes about it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u32,
    pub worktree: Worktree,
    /// The checkout's.
    common_dir: PathBuf,
    /// Unset until git has made it.
    git_dir: Option<PathBuf>,
    caller: Caller,
    /// It has been used only on a system without a fence, and so by no confined launch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_had_no_fence: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    history: History,
    /// The secrets that were hidden from its launches.
    #[serde(default, skip_serializing_if = "is_default")]
    secrets: Vec<PathBuf>,
    /// A limited agent has asked for it, and may have written the config of its checkout.
    #[serde(default, skip_serializing_if = "is_default")]
    distrusts_checkout: bool,
    /// Set if the worktree is on another machine. Here there is then only this file.
    #[serde(default, skip_serializing_if = "is_default")]
    away: Option<travel::Away>,
}

/// The worktree `name` of `source`: as it is if it exists, and else as it would be by default.
pub(crate) fn locate(home: &Home, source: &Repository, name: &str) -> Result<Worktree> {
    if !is_name(name) || name.len() > 100 || name.starts_with('-') {
        let cure = "Use at most 100 letters, digits, - and _.";
        return Err(Error::usage(format!("`{name}` is not a name for a worktree"), cure));
    }
    let path = home.worktrees().join(crate::sys::paths::project_key(source.main_checkout())).join(name);
    let (branch, git) = match Manifest::of(&path) {
        Some(Manifest { worktree, .. }) => (worktree.branch, worktree.git),
        None => (format!("{BRANCH_PREFIX}{name}"), GitMode::Shared),
    };
    Ok(Worktree { name: name.to_owned(), path, branch, repository: source.top.clone(), base: None, git })
}

/// A name for a worktree that was given none. `unique` starts with eight hexadecimal digits.
pub(crate) fn made_up_name(label: &str, unique: &str) -> String {
    format!("{}-{unique:.8}", head(&slug(label), 40))
}

/// Whether a launch can start in it.
pub(crate) fn is_made(worktree: &Worktree) -> bool {
    worktree.path.join(".git").exists()
        || Manifest::of(&worktree.path).is_some_and(|it| it.is_private() && it.is_usable())
}

/// The repository that `dir`, a resolved path, is in. A private one is known by its manifest, since its agent may have
/// deleted `.git`.
pub(crate) fn repository_at(home: &Home, dir: &Path) -> Option<Repository> {
    let found = Repository::containing(dir);
    match Manifest::around(home, dir).filter(Manifest::is_private) {
        Some(manifest) => {
            let is_inner =
                |inner: &Repository| inner.top.parent().is_some_and(|above| above.starts_with(&manifest.worktree.path));
            found.filter(is_inner).or_else(|| Some(manifest.private_repository()))
        }
        None => found,
    }
}

/// The user's own checkout: `top`, or if that is a worktree of Muster's, the one that it was made from.
pub(crate) fn users_checkout(home: &Home, top: &Path) -> PathBuf {
    let source = |top: &PathBuf| Manifest::around(home, top).map(|manifest| manifest.worktree.repository);
    std::iter::successors(Some(top.to_owned()), source).take(MOST_NESTED).last().expect("it has a first")
}

/// A worktree can be made from another. No chain of them is followed further than this.
const MOST_NESTED: usize = 32;

/// The git directories whose objects the one at `common_dir` borrows.
pub(crate) fn lenders(common_dir: &Path) -> Vec<PathBuf> {
    let lender = |dir: &PathBuf| Manifest::of(dir.parent()?).filter(Manifest::is_private).map(|found| found.common_dir);
    std::iter::successors(lender(&common_dir.to_owned()), lender).take(MOST_NESTED).collect()
}

/// Exists once the setup command has succeeded in the worktree.
pub(crate) fn ready_marker(worktree: &Worktree) -> PathBuf {
    worktree.path.with_extension("ready")
}

/// Every worktree that Muster can prove it made.
pub(crate) fn all(home: &Home) -> Vec<Manifest> {
    list_dir(&home.worktrees()).iter().flat_map(|project| manifests_in(project)).collect()
}

fn manifests_in(project: &Path) -> Vec<Manifest> {
    let files = list_dir(project).into_iter().filter(|file| file.extension().is_some_and(|end| end == "json"));
    files.filter_map(|file| Manifest::of(&file.with_extension(""))).collect()
}

/// The lock files that Muster's worktrees of `repository` lack, since an earlier release made none.
pub(crate) fn missing_locks(home: &Home, repository: &Repository) -> Vec<PathBuf> {
    let is_musters = |git_dir: &Path| {
        read_untrusted(&git_dir.join("gitdir"))
            .is_ok_and(|place| resolve(&git_dir.join(place.trim())).starts_with(home.worktrees()))
    };
    let unlocked =
        list_dir(&repository.common_dir.join("worktrees")).into_iter().filter(|dir| !dir.join(LOCK_FILE).exists());
    unlocked.filter(|dir| !dir.is_symlink() && is_musters(dir)).map(|dir| dir.join(LOCK_FILE)).collect()
}

/// Does what `git worktree lock` does. A fence hides the other launches' worktrees, and `git worktree prune` or
/// `git gc` in there would take them for deleted.
pub(crate) fn write_lock(path: &Path) -> Result<()> {
    replace(path, b"made by Muster; `muster prune` removes it")
}

/// Makes and removes one project's worktrees one at a time, as git needs.
pub(crate) fn lock(worktree: &Worktree) -> Result<File> {
    lock_file(&worktree.path.with_file_name(".lock"))
}

impl Manifest {
    pub fn of(path: &Path) -> Option<Self> {
        let manifest: Self = serde_json::from_str(&read_untrusted(&path.with_extension("json")).ok()?).ok()?;
        let is_known = [PLAIN_VERSION, VERSION].contains(&manifest.version);
        (is_known && manifest.worktree.path == path && !path.is_symlink()).then_some(manifest)
    }

    /// That of the worktree which `dir` is in.
    fn around(home: &Home, dir: &Path) -> Option<Self> {
        let below = dir.strip_prefix(home.worktrees()).ok()?;
        Self::of(&home.worktrees().join(below.components().take(2).collect::<PathBuf>()))
    }

    fn file(&self) -> PathBuf {
        self.worktree.path.with_extension("json")
    }

    fn to_json(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).context("describe the worktree")
    }

    fn save(&self) -> Result<()> {
        replace_durably(&self.file(), &self.to_json()?)
    }

    /// Changes the manifest as it is on disk by now.
    fn amend(&mut self, change: impl FnOnce(&mut Self)) -> Result<()> {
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
    fn siblings(&self) -> Vec<Self> {
        let mut all = self.worktree.path.parent().map(manifests_in).unwrap_or_default();
        all.retain(|other| other.worktree.path != self.worktree.path);
        all
    }

    fn branch_ref(&self) -> String {
        match &self.away {
            Some(away) => format!("refs/muster/machines/{}/{}", away.machine, self.worktree.name),
            None => format!("refs/heads/{}", self.worktree.branch),
        }
    }

    /// The worktree's own git directory. Its `.git` file is not believed.
    fn git_dir(&self) -> Result<&Path> {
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

    fn require_checkout(&self) -> Result<()> {
        let path = &self.worktree.path;
        if path.is_dir() && !self.common_dir.is_dir() {
            let message = format!("the repository {} has moved or is gone", self.common_dir.display());
            return Err(Error::usage(message, format!("Move it back; the files are still in {}.", path.display())));
        }
        Ok(())
    }

    fn private_repository(&self) -> Repository {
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
    fn own_repo(&self, git: &Git) -> Result<Repo> {
        let (top, git_dir) = (resolve(&self.worktree.path), self.git_dir()?.to_owned());
        let common_dir = if self.is_private() { git_dir.clone() } else { self.common_dir.clone() };
        Ok(Repo::new(&git.distrusting().seeing(&top), Repository { top, git_dir, common_dir, lender: None }))
    }

    /// The checkout's repository.
    fn checkout_repo(&self, git: &Git) -> Repo {
        Repo::without_files(git, &self.common_dir)
    }

    fn has_checkout(&self) -> bool {
        self.common_dir.join("HEAD").exists()
    }
}
