//! Making a worktree.

use std::path::Path;

use super::manifest::{PLAIN_VERSION, VERSION};
use super::repo::Repo;
use super::{BRANCH_PREFIX, Git, LOCK_FILE, Manifest, copy, lock, start, submodules, write_lock};
use crate::error::{Error, Result, Trace};
use crate::git::Repository;
use crate::model::caller::Caller;
use crate::model::choice::GitMode;
use crate::model::record::Worktree;
use crate::sys::files::{private_dir, resolve};

/// Makes the worktree at the commit `start`, or else at `HEAD`, unless `caller` has it already. `copy` holds patterns of
/// files to bring along, and `spare` is a directory to work in.
pub(crate) fn provide(
    git: &Git,
    wanted: &Worktree,
    start: Option<String>,
    copy: &[String],
    caller: &Caller,
    spare: &Path,
) -> Result<Manifest> {
    let _lock_guard = lock(wanted)?;
    match Manifest::of(&wanted.path) {
        Some(found) if *caller != Caller::Local && found.caller != *caller => {
            return Err(Error::refused(format!("the worktree `{}` is another caller's", wanted.name), "Name another."));
        }
        Some(found)
            if found.is_usable() && (found.worktree.git, &found.worktree.branch) != (wanted.git, &wanted.branch) =>
        {
            let message =
                format!("the worktree `{}` was made meanwhile, with other git or another branch", wanted.name);
            return Err(Error::refused(message, "Name another."));
        }
        Some(mut found) if found.is_usable() => {
            if found.has_had_no_fence && git.is_fenced() {
                found.amend(|manifest| manifest.has_had_no_fence = false)?;
            }
            if found.can_be_read_by(git) {
                found.repair(git, spare)?;
                found.refresh(git).or_trace("bring the checkout's branches into the worktree");
            }
            return Ok(found);
        }
        Some(found) if !found.has_had_no_fence && !git.is_fenced() => {
            let message = format!("{} is gone, and there is no fence in which to clear it up", wanted.path.display());
            return Err(Error::refused(message, "Name another worktree."));
        }
        // No agent has worked in one that a crash left half made.
        Some(found) if found.git_dir.is_none() => found.remove(git)?,
        Some(found) => match found.unsaved_in_submodules(git)? {
            Some(work) => {
                let message = format!("{} is gone, but {work}", wanted.path.display());
                return Err(Error::refused(message, "Name another worktree."));
            }
            None => found.remove_tree(git)?,
        },
        None if wanted.path.symlink_metadata().is_ok() => {
            return Err(Error::refused(format!("{} is not Muster's", wanted.path.display()), "Name another worktree."));
        }
        None => {}
    }
    let checkout = start::checkout(git, &wanted.repository)?;
    start::require_free_branch(&checkout, &wanted.branch)?;
    let base = start.map_or_else(|| start::head(&checkout), Ok)?;
    let is_plain = wanted.git == GitMode::Shared && wanted.branch == format!("{BRANCH_PREFIX}{}", wanted.name);
    let mut manifest = Manifest {
        version: if is_plain { PLAIN_VERSION } else { VERSION },
        worktree: Worktree { base: Some(base.clone()), ..wanted.clone() },
        common_dir: checkout.place.common_dir.clone(),
        git_dir: None,
        caller: caller.clone(),
        has_had_no_fence: !git.is_fenced(),
        secrets: Vec::new(),
        distrusts_checkout: false,
        history: Default::default(),
        away: None,
    };
    manifest.save()?;
    if let Err(error) = manifest.check_out(git, &checkout, &base, copy, spare) {
        manifest.remove(git).or_trace("remove a half-made worktree");
        return Err(error);
    }
    Ok(manifest)
}

impl Manifest {
    fn check_out(&mut self, git: &Git, checkout: &Repo, base: &str, copy: &[String], spare: &Path) -> Result<()> {
        let Worktree { path, branch, repository, .. } = &self.worktree;
        private_dir(path)?;
        let git =
            &super::lenders(&self.common_dir).iter().fold(git.seeing(&self.common_dir), |git, dir| git.seeing(dir));
        if self.is_private() {
            self.create_private(git, checkout, base, spare)?;
        } else {
            let add =
                ["worktree", "add", "--quiet", "--lock", "--no-track", "-b", branch, &path.to_string_lossy(), base];
            git.change(repository, &[&self.common_dir, path], &add)?;
        }
        let made = Repository::containing(path).filter(|made| made.top == resolve(path));
        if let Some(made) = &made {
            if made.is_linked_worktree() {
                write_lock(&made.git_dir.join(LOCK_FILE))?;
            }
            submodules::fill(git, repository, made)?;
        }
        copy::copy(git, repository, path, copy)?;
        self.git_dir = made.map(|made| made.git_dir);
        self.save()
    }
}
