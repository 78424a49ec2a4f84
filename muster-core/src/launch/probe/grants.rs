//! What a confined launch's tools may write.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::git::Repository;
use crate::launch::{LaunchEnv, Submission};
use crate::model::choice::Sandbox;

use crate::provision::tools::PackageCache;
use crate::runtime::{ProbeContext, Requirements};
use crate::sys::files::resolve;
use crate::sys::paths::Home;

#[derive(Default)]
pub(crate) struct Grants {
    /// With their links resolved.
    pub writable: Vec<PathBuf>,
    /// Those of them that `--writable` or `[fence] writable` names. They are made if they are missing.
    pub configured: Vec<PathBuf>,

    pub cache: Option<PackageCache>,
    /// The agents' settings in the project that git tracks. If they were read-only, git could not change branches.
    pub tracked_settings: Vec<PathBuf>,
    /// Those of them that are links, which could lead anywhere.
    pub tracked_links: Vec<PathBuf>,
}

impl Grants {
    pub fn probe(
        env: LaunchEnv,
        submission: &Submission,
        context: &ProbeContext,
        requirements: &Requirements,
        has_worktree: bool,
    ) -> Result<Self> {
        let mut grants = Self::default();
        let worktree = context.request.worktree.as_ref().filter(|_| has_worktree);
        if !context.request.sandbox.confines() {
            return Ok(grants);
        }
        refuse_in_home(context.home, context.cwd)?;
        // No launch can write in Muster's home above its own part, so a link there is the user's.
        grants.writable.extend(context.scratch.map(|scratch| resolve(&scratch.writable())));
        grants.configured.clone_from(&context.request.writable);
        if context.request.sandbox == Sandbox::WorkspaceWrite {
            let cache = PackageCache::of(context.home, &context.project(), context.env);
            grants.writable.push(worktree.map_or_else(|| context.cwd.to_owned(), |worktree| resolve(&worktree.path)));
            if let Some(repository) = context.repository {
                if worktree.is_none() {
                    submission.require_same_repository(repository)?;
                }
                // An agent could have left a link in the place of its own repository.
                let is_link = |dir: &PathBuf| repository.lender.is_some() && (dir.is_symlink() || !dir.is_dir());
                grants.writable.extend(repository.writable().into_iter().filter(|dir| !is_link(dir)));
                grants.tracked_settings = tracked_settings(env, context, repository);
                grants.tracked_links =
                    grants.tracked_settings.iter().filter(|path| path.is_symlink()).cloned().collect();
            }
            grants.writable.extend(cache.writable().map(|dir| resolve(&dir)));
            let configured = context.config.fence.writable.iter().map(|dir| dir.resolved(Some(context.user_home)));
            grants.configured.extend(configured);
            grants.cache = Some(cache);
        }
        for dir in &grants.configured {
            refuse_in_home(context.home, dir)?;
        }
        grants.writable.extend(grants.configured.iter().chain(&requirements.tool_writable).cloned());
        let mut seen = std::collections::HashSet::new();
        grants.writable.retain(|dir| seen.insert(dir.clone()));
        Ok(grants)
    }
}

fn tracked_settings(env: LaunchEnv, context: &ProbeContext, repository: &Repository) -> Vec<PathBuf> {
    let mut present = env.runtimes.trusted_files(context);
    present.retain(|path| path.starts_with(context.cwd) && path.exists());
    if present.is_empty() {
        return present;
    }
    match super::git(env, true).and_then(|git| git.distrusting().tracked(&repository.top, &present)) {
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
