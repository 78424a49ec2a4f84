//! Whether a plugin's file is still what its package holds. No package registry is asked.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use crate::config::Plugin;
use crate::model::{Env, var};
use crate::sys::files::list_dir;
use crate::sys::paths::user_home;

/// Plugins whose package the npm Muster knew without being told.
const KNOWN: [&str; 2] = ["birddog", "tincan"];

/// A plugin's file, against the copy of its package that is installed on this machine.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PluginCheck {
    /// Its name in the config.
    pub name: String,
    /// Its file.
    pub path: PathBuf,
    /// The package that the file is a copy of.
    pub package: Option<String>,
    /// `current`, `stale`, `missing`, or `unchecked` if no copy of the package is installed.
    pub status: String,
    /// When the file last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_mtime: Option<Timestamp>,
}

impl PluginCheck {
    /// Nothing for a plugin that is not a file.
    pub(crate) fn of(name: &str, plugin: &Plugin, env: &Env) -> Option<Self> {
        let path = plugin.path.as_ref()?.expanded(user_home(env).as_deref());
        let known = || KNOWN.contains(&name).then(|| format!("@brutalsystems/{name}-opencode"));
        let package = plugin.published.clone().or_else(known);
        let status = match (std::fs::read(&path), package.as_ref().and_then(|package| installed(package, env))) {
            _ if !path.exists() => "missing",
            (Ok(content), Some(dir)) if holds(&dir, &content) => "current",
            (Ok(_), Some(_)) => "stale",
            _ => "unchecked",
        };
        let local_mtime = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.try_into().ok());
        Some(Self { name: name.to_owned(), path, package, status: status.to_owned(), local_mtime })
    }
}

/// npm keeps global packages in `lib`, beside its `bin`.
fn installed(package: &str, env: &Env) -> Option<PathBuf> {
    let bins = std::env::split_paths(var(env, "PATH")?);
    bins.map(|bin| bin.join("../lib/node_modules").join(package)).find(|dir| dir.is_dir())
}

/// By content, since a copy may have another name, and installing a package resets its dates.
fn holds(dir: &Path, content: &[u8]) -> bool {
    list_dir(dir).iter().any(|path| match path.symlink_metadata() {
        Ok(found) if found.is_dir() => !path.ends_with("node_modules") && holds(path, content),
        Ok(found) if found.is_file() && found.len() == content.len() as u64 => {
            std::fs::read(path).is_ok_and(|theirs| theirs == content)
        }
        _ => false,
    })
}
