//! The directory in which a launch starts.

use std::path::{Path, PathBuf};

use super::{CallerPolicy, LaunchEnv};
use crate::error::{Error, Result, choose_from};
use crate::model::request::Request;
use crate::sys::files::{self, expand_tilde};

const WRITABLE_LIMIT: usize = 100;

pub(super) fn resolve(
    env: LaunchEnv,
    base: Option<&Path>,
    request: &Request,
    policy: Option<&CallerPolicy>,
) -> Result<PathBuf> {
    let config = env.config;
    let user_home = env.user_home();
    let asked = match (&request.cwd, &request.project) {
        (Some(_), Some(_)) => return Err(Error::usage("`--cwd` and `--project` each name the directory", "Keep one.")),
        (Some(cwd), None) => expand_tilde(cwd, user_home.as_deref()),
        (None, Some(name)) => {
            let projects = || config.projects.iter();
            let found = config.projects.get(name.as_str());
            let found =
                found.or_else(|| projects().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, dir)| dir));
            let names: Vec<_> = config.projects.keys().collect();
            let unknown =
                || Error::usage(format!("`{name}` is not under [projects] in config.toml"), choose_from(name, &names));
            found.ok_or_else(unknown)?.expanded(user_home.as_deref())
        }
        (None, None) => PathBuf::new(),
    };
    let base =
        policy.map(|policy| policy.roots[0].as_path()).or(base).or(asked.is_absolute().then_some(Path::new("/")));
    let base = base.ok_or_else(|| Error::usage("the current directory no longer exists", "Pass `--cwd`."))?;
    let cwd = existing(&base.join(asked))?;

    let roots = allowed_roots(env);
    if !roots.is_empty() && !policy.is_some_and(|policy| policy.is_delegated) {
        require_within(&cwd, &roots, "Start it there, or add the directory to `allowed_roots` in config.toml.")?;
    }
    if let Some(policy) = policy {
        require_within(&cwd, &policy.roots, "Start it there.")?;
    }
    Ok(cwd)
}

fn allowed_roots(env: LaunchEnv) -> Vec<PathBuf> {
    let roots = env.config.allowed_roots.iter().chain(env.config.projects.values());
    roots.map(|root| root.resolved(env.user_home().as_deref())).collect()
}

/// The directories of `--writable`, absolute and with their links resolved. They need not exist.
pub(crate) fn resolve_writable(env: LaunchEnv, base: Option<&Path>, asked: &[PathBuf]) -> Result<Vec<PathBuf>> {
    if asked.len() > WRITABLE_LIMIT {
        let message = format!("`--writable` is given more than {WRITABLE_LIMIT} times");
        return Err(Error::refused(message, "Name a directory that holds them."));
    }
    let mut resolved = Vec::new();
    for dir in asked {
        let refuse = |why| Error::usage(format!("`--writable {}` {why}", dir.display()), "Name a directory.");
        let expanded = expand_tilde(dir, env.user_home().as_deref());
        let base = base.or(expanded.is_absolute().then_some(Path::new("/")));
        let real =
            files::resolve(&base.ok_or_else(|| refuse("is below a directory that no longer exists"))?.join(expanded));
        if dir.as_os_str().is_empty() || real.to_str().is_none() {
            return Err(refuse("is empty, or not UTF-8"));
        }
        if real.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            return Err(refuse("is a file, or a link to nothing"));
        }
        let roots = allowed_roots(env);
        if !roots.is_empty() {
            require_within(
                &real,
                &roots,
                "Add it to `allowed_roots`, or to `writable` under [fence], in config.toml.",
            )?;
        }
        resolved.push(real);
    }
    Ok(resolved)
}

/// A directory with its links resolved.
pub(crate) fn existing(path: &Path) -> Result<PathBuf> {
    let refuse = |why: &dyn std::fmt::Display| {
        let shown: PathBuf = path.components().collect();
        Error::usage(format!("the directory {} cannot be used: {why}", shown.display()), "Create it, or name another.")
    };
    match path.canonicalize().map_err(|cause| refuse(&cause))? {
        real if !real.is_dir() => Err(refuse(&"it is a file")),
        real if real.to_str().is_none() => Err(refuse(&"its name is not UTF-8")),
        real => Ok(real),
    }
}

fn require_within(cwd: &Path, roots: &[PathBuf], cure: &str) -> Result<()> {
    if roots.iter().any(|root| cwd.starts_with(root)) {
        return Ok(());
    }
    let roots: Vec<_> = roots.iter().map(|root| root.to_string_lossy()).collect();
    Err(Error::refused(format!("{} is outside the allowed roots ({})", cwd.display(), roots.join(", ")), cure))
}
