//! `[worktree] copy`: the ignored files that a new worktree gets.

use std::path::{Path, PathBuf};

use glob::Pattern;

use super::Git;
use super::git::PATHS_PER_COMMAND;
use crate::error::{Error, Result};
use crate::sys::files::{list_dir, resolve};

/// Copies each path in `$@` from the directory `$0`, unless git put something there.
const SCRIPT: &str = r#"for path; do
    [ -e "./$path" ] || [ -L "./$path" ] || { mkdir -p "./$(dirname "./$path")" && cp -pRP "$0/$path" "./$path"; } || exit
done"#;

fn refuse(pattern: &str, why: &str) -> Error {
    Error::usage(format!("`worktree.copy` holds `{pattern}`, which {why}"), "Use glob patterns inside the checkout.")
}

/// The pattern for each name on the way down.
fn parse(pattern: &str) -> Result<Vec<Pattern>> {
    let names = || pattern.split('/').filter(|name| !["", "."].contains(name));
    if pattern.starts_with(['/', '~']) || names().any(|name| name == "..") {
        return Err(refuse(pattern, "leads outside the checkout"));
    }
    names()
        .map(|name| Pattern::new(name).map_err(|cause| refuse(pattern, &format!("is no pattern: {}", cause.msg))))
        .collect()
}

pub(crate) fn check(pattern: &str) -> Result<()> {
    parse(pattern).map(drop)
}

/// The paths below `top` that match, from there. No link that leads outside is followed, and `.git` is not entered.
fn matches(top: &Path, pattern: &str) -> Result<Vec<PathBuf>> {
    let mut found = vec![top.to_owned()];
    for name in parse(pattern)? {
        let is_literal = Pattern::escape(name.as_str()) == name.as_str();
        found.retain(|dir| dir.is_dir());
        if let Some(link) = found.iter().find(|dir| !pattern.contains('*') && !resolve(dir).starts_with(top)) {
            return Err(refuse(pattern, &format!("leads outside the checkout, through the link {}", link.display())));
        }
        found.retain(|dir| resolve(dir).starts_with(top));
        let is_match = |path: &PathBuf| path.file_name().is_some_and(|own| name.matches(&own.to_string_lossy()));
        found = match name.as_str() {
            "**" => with_dirs_below(found),
            literal if is_literal => found.iter().map(|dir| dir.join(literal)).collect(),
            _ => found.iter().flat_map(|dir| list_dir(dir)).filter(is_match).collect(),
        };
        found.retain(|path| !path.ends_with(".git") && path.symlink_metadata().is_ok());
        found.sort_unstable();
        found.dedup();
    }
    let below = found.iter().filter(|path| *path != top).filter_map(|path| path.strip_prefix(top).ok());
    Ok(below.map(Path::to_owned).collect())
}

fn with_dirs_below(mut pending: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut found = std::collections::BTreeSet::new();
    while let Some(dir) = pending.pop() {
        if found.insert(dir.clone()) {
            let is_entered =
                |path: &PathBuf| !path.ends_with(".git") && path.symlink_metadata().is_ok_and(|it| it.is_dir());
            pending.extend(list_dir(&dir).into_iter().filter(is_entered));
        }
    }
    found.into_iter().collect()
}

pub(super) fn copy(git: &Git, checkout: &Path, worktree: &Path, patterns: &[String]) -> Result<()> {
    for pattern in patterns {
        for paths in matches(checkout, pattern)?.chunks(PATHS_PER_COMMAND) {
            git.seeing(checkout).run_script(
                SCRIPT,
                worktree,
                &[worktree],
                &[&[checkout.to_owned()], paths].concat(),
            )?;
        }
    }
    Ok(())
}
