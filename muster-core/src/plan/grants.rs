//! What a confined launch's tools may write.

use std::path::{Path, PathBuf};

use super::{Setting, Settled, bare_fence};
use crate::error::{Error, Result};
use crate::model::choice::Sandbox;
use crate::model::record::Worktree;
use crate::resources::git::Repository;
use crate::resources::tools::PackageCache;
use crate::resources::worktree::Git;
use crate::runtime::{self, Needs, Wish};
use crate::sys::files::resolve;
use crate::sys::paths::Home;

#[derive(Default)]
pub(super) struct Grants {
    /// With their links resolved.
    pub writable: Vec<PathBuf>,
    /// Those of them that `--writable` or `[fence] writable` names. They are made if they are missing.
    pub configured: Vec<PathBuf>,
    pub repository: Option<Repository>,
    pub cache: Option<PackageCache>,
    /// The agents' settings in the project that git tracks. If they were read-only, git could not change branches.
    pub tracked_settings: Vec<PathBuf>,
}

impl Grants {
    pub fn of(
        setting: Setting,
        settled: &Settled,
        wish: &Wish,
        needs: &Needs,
        worktree: Option<&Worktree>,
    ) -> Result<Self> {
        let mut grants = Self { repository: Repository::containing(wish.cwd), ..Self::default() };
        if !wish.sandbox.confines() {
            return Ok(grants);
        }
        refuse_in_home(wish.home, wish.cwd)?;
        // No launch can write in Muster's home above its own part, so a link there is the user's.
        grants.writable.extend(wish.scratch.map(|scratch| resolve(&scratch.writable())));
        grants.configured.clone_from(&wish.request.writable);
        if wish.sandbox == Sandbox::WorkspaceWrite {
            let project = grants.repository.as_ref().map_or(wish.cwd, Repository::main_checkout);
            let cache = PackageCache::of(wish.home, project, wish.env);
            grants.writable.push(worktree.map_or_else(|| wish.cwd.to_owned(), |worktree| resolve(&worktree.path)));
            if let Some(repository) = &grants.repository {
                if worktree.is_none() {
                    settled.require_same_repository(repository)?;
                }
                grants.writable.extend(repository.writable());
                grants.tracked_settings = tracked_settings(setting, wish, repository);
            }
            grants.writable.extend(cache.writable().map(|dir| resolve(&dir)));
            let configured = wish.config.fence.writable.iter().map(|dir| dir.resolved(Some(&wish.user_home())));
            grants.configured.extend(configured);
            grants.cache = Some(cache);
        }
        for dir in &grants.configured {
            refuse_in_home(wish.home, dir)?;
        }
        grants.writable.extend(grants.configured.iter().chain(&needs.tool_writable).cloned());
        let mut seen = std::collections::HashSet::new();
        grants.writable.retain(|dir| seen.insert(dir.clone()));
        Ok(grants)
    }
}

fn tracked_settings(setting: Setting, wish: &Wish, repository: &Repository) -> Vec<PathBuf> {
    let mut present = runtime::trusted_files(wish);
    present.retain(|path| path.starts_with(wish.cwd) && path.exists());
    if present.is_empty() {
        return present;
    }
    let git = setting.run_dir.create().and_then(|()| Git::new(bare_fence(setting)?, setting.env));
    match git.and_then(|git| git.tracked(&repository.top, &present)) {
        Ok(tracked) => tracked,
        Err(error) => {
            tracing::warn!(%error, "the project's agent settings stay read-only");
            Vec::new()
        }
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
