//! What a confined launch's tools may write.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::model::choice::Sandbox;
use crate::model::record::Worktree;
use crate::resources::cache::PackageCache;
use crate::resources::git::Repository;
use crate::runtime::{Needs, Wish};
use crate::sys::paths::Home;

#[derive(Default)]
pub(super) struct Grants {
    pub writable: Vec<PathBuf>,
    /// Those of them that `[fence] writable` names. They are made if they are missing.
    pub configured: Vec<PathBuf>,
    pub repository: Option<Repository>,
    pub cache: Option<PackageCache>,
}

impl Grants {
    pub fn of(wish: &Wish, needs: &Needs, worktree: Option<&Worktree>) -> Result<Self> {
        let mut grants = Self { repository: Repository::containing(wish.cwd), ..Self::default() };
        if !wish.sandbox.confines() {
            return Ok(grants);
        }
        refuse_in_home(wish.home, wish.cwd)?;
        grants.writable.extend(wish.scratch.map(|scratch| scratch.writable()));
        if wish.sandbox == Sandbox::WorkspaceWrite {
            let project = grants.repository.as_ref().map_or(wish.cwd, Repository::main_checkout);
            let cache = PackageCache::of(wish.home, project, wish.env);
            grants.writable.push(worktree.map_or(wish.cwd, |worktree| &worktree.path).to_owned());
            grants.writable.extend(grants.repository.iter().flat_map(Repository::written_by_commit));
            grants.writable.extend(cache.writable());
            for dir in wish.config.fence.writable.iter().map(|dir| dir.resolved(Some(&wish.user_home()))) {
                refuse_in_home(wish.home, &dir)?;
                grants.configured.push(dir);
            }
            grants.writable.extend(grants.configured.iter().cloned());
            grants.cache = Some(cache);
        }
        grants.writable.extend(needs.tool_writable.iter().cloned());
        let mut seen = std::collections::HashSet::new();
        grants.writable.retain(|dir| seen.insert(dir.clone()));
        Ok(grants)
    }
}

/// Of Muster's home, only the inside of a worktree is a place to work.
fn refuse_in_home(home: &Home, dir: &Path) -> Result<()> {
    let is_in_worktree = dir.strip_prefix(home.worktrees()).is_ok_and(|below| below.components().count() >= 2);
    if !dir.starts_with(home.path()) || is_in_worktree {
        return Ok(());
    }
    let message = format!("{} is in Muster's home, which a confined launch may not use", dir.display());
    Err(Error::refused(message, "Name another directory, or move MUSTER_HOME."))
}
