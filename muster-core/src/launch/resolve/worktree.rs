//! Which worktree a request is for, and with what settings.

use super::LaunchEnv;
use crate::config::WorktreeConfig;
use crate::config::project::Project;
use crate::error::{Error, Result};
use crate::git::Repository;
use crate::model::id::LaunchId;
use crate::model::record::Worktree;
use crate::model::request::Request;
use crate::worktree::{self, Manifest};

/// The project's file. It is read from the user's own checkout, and never from a worktree.
pub(super) fn project(env: LaunchEnv, repository: Option<&Repository>) -> Result<Project> {
    repository.map_or(Ok(Project::default()), |found| Project::load(&worktree::users_checkout(env.home, &found.top)))
}

/// The worktree that is asked for. If it has no name yet, `asked` gets one.
pub(super) fn locate(
    env: LaunchEnv,
    asked: &mut Request,
    id: LaunchId,
    repository: Option<&Repository>,
    settings: &WorktreeConfig,
) -> Result<Option<Worktree>> {
    let Some(name) = &mut asked.worktree else { return Ok(None) };
    if name.is_empty() {
        *name = worktree::made_up_name(asked.name.as_ref().unwrap_or(&asked.runtime), &id.short());
    }
    let Some(repository) = repository else {
        let message = format!("{} is not in a git checkout", asked.cwd.clone().unwrap_or_default().display());
        return Err(Error::usage(message, "Leave out `--worktree`, `--git`, `--base` and `--branch`."));
    };
    settings.copy.iter().try_for_each(|pattern| worktree::copy::check(pattern))?;
    let found = worktree::locate(env.home, repository, name)?;
    if !Manifest::of(&found.path).is_some_and(|manifest| manifest.is_usable()) {
        let branch = asked.branch.clone().unwrap_or(found.branch);
        return Ok(Some(Worktree { git: asked.git.or(settings.git).unwrap_or(found.git), branch, ..found }));
    }
    let clash = match (asked.git, &asked.branch) {
        (Some(git), _) if git != found.git => format!("with {} git", found.git),
        (_, Some(branch)) if *branch != found.branch => format!("on the branch {}", found.branch),
        _ => return Ok(Some(found)),
    };
    Err(Error::usage(
        format!("the worktree `{name}` exists, {clash}"),
        "Leave that flag out, or name another worktree.",
    ))
}
