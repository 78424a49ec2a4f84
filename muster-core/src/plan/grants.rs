//! What a confined launch's tools may write, and why.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Plan;
use crate::error::{Error, Result};
use crate::model::choice::{Level, Sandbox};
use crate::model::record::Worktree;
use crate::resources::cache::PackageCache;
use crate::resources::git::Repository;
use crate::runtime::{Needs, Wish};
use crate::sys::files::resolve;
use crate::sys::paths::Home;

#[derive(Default)]
pub(super) struct Grants {
    pub writable: Vec<PathBuf>,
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
                grants.writable.push(dir);
            }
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

/// Whether a path can be written inside the fence, and why.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The path, with its links resolved.
    pub path: PathBuf,
    /// The level that this holds for.
    pub level: Level,
    /// Whether the fence lets a tool command write it.
    pub writable: bool,
    /// Why.
    pub reason: String,
    /// What would grant it, if anything would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
}

/// `plan` is that of a tool command at `level`.
pub(crate) fn explain(plan: &Plan, home: &Home, level: Level, path: &Path) -> Explanation {
    let cwd = &plan.order.cwd;
    let path = resolve(&cwd.join(path));
    let spec = plan.order.confinement.spec().expect("a tool command is planned inside Muster's fence");
    let nearest = |dirs: &[PathBuf]| {
        dirs.iter().filter(|dir| path.starts_with(dir)).max_by_key(|dir| dir.as_os_str().len()).cloned()
    };
    let exception = |dirs: &[PathBuf]| nearest(dirs).filter(|dir| spec.kernel.makes_exceptions() && dir.exists());
    let (granted, hidden) = (nearest(&spec.outer.writable), exception(&spec.hidden));
    let granted =
        granted.filter(|root| hidden.as_ref().is_none_or(|hidden| root.starts_with(hidden) && root != hidden));
    let (writable, reason, cure) = match (granted, exception(&spec.read_only), hidden) {
        (Some(_), Some(file), _) => {
            let reason =
                format!("{} could make a later, unconfined program run code, so it is read-only", file.display());
            (false, reason, Some("Change it from outside the fence.".to_owned()))
        }
        (Some(root), None, _) => {
            let what = match () {
                () if root == *cwd => "the working directory",
                () if root.starts_with(home.path()) => "the project's package cache",
                () if root.components().any(|part| part.as_os_str() == ".git") => "what git needs to commit",
                () => "named in `[fence] writable`",
            };
            (true, format!("it is within {}, which is {what}", root.display()), None)
        }
        _ if crate::fence::HARMLESS_DEVICES.iter().any(|device| path.starts_with(device)) => {
            (true, "it is a harmless device".to_owned(), None)
        }
        _ if path.starts_with(home.path()) => (false, "Muster's home is never writable".to_owned(), None),
        (None, _, Some(dir)) => {
            let cure = "Take it out of `[fence] hide`; for a socket, name it in `[fence] sockets`.";
            (false, format!("{} is hidden", dir.display()), Some(cure.to_owned()))
        }
        (None, _, None) => {
            let dir = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
            let key = format!("add {} to `writable` under [fence] in config.toml", serde_json::json!(dir));
            let cure = match level {
                Level::Read if path.starts_with(cwd) => "Use `--level work`.".to_owned(),
                Level::Read => format!("Use `--level work`, and {key}."),
                _ => format!("To grant it, {key}."),
            };
            (false, format!("the level `{level}` does not grant it; temporary files belong in $TMPDIR"), Some(cure))
        }
    };
    Explanation { path, level, writable, reason, cure }
}
