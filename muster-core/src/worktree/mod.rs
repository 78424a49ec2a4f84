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
mod manifest;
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

use std::fs::File;
use std::path::{Path, PathBuf};

pub(crate) use self::create::provide;
pub(crate) use self::diff::Form;
pub(crate) use self::git::Git;
pub(crate) use self::manifest::Manifest;
use crate::error::{Error, Result};
use crate::git::Repository;
use crate::model::address::{is_name, slug};
use crate::model::choice::GitMode;
use crate::model::record::Worktree;
use crate::model::text::head;
use crate::sys::files::{list_dir, lock_file, read_untrusted, replace, resolve};
use crate::sys::paths::Home;

const LOCK_FILE: &str = "locked";
const BRANCH_PREFIX: &str = "muster/";
/// A worktree can be made from another. No chain of them is followed further than this.
const MOST_NESTED: usize = 32;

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
