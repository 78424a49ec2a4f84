//! Whether a plugin's file is still what its package holds. No package registry is asked.

use std::path::{Path, PathBuf};

use super::own_keys::{OwnKeys, Plugin};
use crate::model::diagnosis::{Check, Findings, PluginCheck, Verdict};
use crate::model::{Env, var};
use crate::sys::files::list_dir;
use crate::sys::paths::user_home;

/// Plugins that need no `published` in the config, since their package follows from their name.
const KNOWN: [&str; 2] = ["birddog", "tincan"];

pub(super) fn diagnose(keys: &OwnKeys, env: &Env, findings: &mut Findings) {
    for found in keys.plugins.iter().filter_map(|(name, plugin)| examine(name, plugin, env)) {
        findings.checks.push(judge(&found));
        findings.plugins.push(found);
    }
}

fn judge(plugin: &PluginCheck) -> Check {
    let name = format!("plugin {}", plugin.name);
    let path = plugin.path.display();
    match (plugin.status.as_str(), &plugin.package) {
        ("missing", _) => {
            let cure = format!("Put the file back, or correct [plugins.{}] in config.toml.", plugin.name);
            Check::bad(Verdict::Problem, name, format!("there is no {path}"), cure)
        }
        ("stale", Some(package)) => {
            let detail = format!("{path} is stale: the installed {package} has no such file");
            Check::bad(Verdict::Problem, name, detail, "Copy the file from its package again.")
        }
        ("current", Some(package)) => Check::ok(name, format!("{path} is as in the installed {package}")),
        (_, Some(package)) => Check::bad(
            Verdict::Warning,
            name,
            format!("{path} is unchecked: this Muster makes no npm look-ups"),
            format!("Run `npm install -g {package}` to give it a copy to compare with."),
        ),
        (_, None) => Check::ok(name, format!("{path} is there; it names no package to compare with")),
    }
}

/// Nothing for a plugin that is not a file.
fn examine(name: &str, plugin: &Plugin, env: &Env) -> Option<PluginCheck> {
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
    Some(PluginCheck { name: name.to_owned(), path, package, status: status.to_owned(), local_mtime })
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
