//! The submodules of a new worktree.

use std::path::{Path, PathBuf};

use super::Git;
use crate::error::Result;
use crate::git::Repository;

/// Checks out each submodule that `checkout` has checked out, and theirs in turn.
///
/// They are cloned from the checkout's own, which needs no network and has the commits that were never pushed. The
/// checkout's cannot be written meanwhile, so git copies their objects: an agent could write through a hard link.
pub(super) fn fill(git: &Git, checkout: &Path, worktree: &Repository) -> Result<()> {
    let writable = [&*worktree.top, &*worktree.git_dir];
    let git = git.seeing(checkout);
    let mut pending = vec![PathBuf::new()];
    while let Some(below) = pending.pop() {
        let parent = worktree.top.join(&below);
        if !parent.join(".gitmodules").is_file() {
            continue;
        }
        let gitlinks = gitlinks(&git, &parent)?;
        for setting in git.list(&parent, &["config", "-z", "--file=.gitmodules", "--list"])? {
            let Some((name, path)) =
                submodule_path(&setting).filter(|(_, path)| gitlinks.iter().any(|known| known == path))
            else {
                continue;
            };
            let source = checkout.join(&below).join(path);
            if !source.join(".git").exists() {
                continue;
            }
            let settings = [
                ("protocol.file.allow".to_owned(), "always".to_owned()),
                (format!("submodule.{name}.active"), "true".to_owned()),
                (format!("submodule.{name}.url"), source.to_string_lossy().into_owned()),
            ];
            let options = settings.map(|(key, value)| format!("{key}={value}"));
            let options = options.iter().flat_map(|option| ["-c", option]);
            let update = [
                "--literal-pathspecs",
                "submodule",
                "--quiet",
                "update",
                "--checkout",
                "--no-recommend-shallow",
                "--",
                path,
            ];
            git.change(&parent, &writable, &options.chain(update).collect::<Vec<_>>())?;
            let origin = git.read(&source, &["config", "--default=", "remote.origin.url"])?;
            if !origin.is_empty() {
                git.change(&parent.join(path), &writable, &["config", "--", "remote.origin.url", &origin])?;
            }
            pending.push(below.join(path));
        }
    }
    Ok(())
}

/// The name and the path in a line `submodule.NAME.path`, as `git config -z` prints it.
fn submodule_path(setting: &str) -> Option<(&str, &str)> {
    let (key, path) = setting.split_once('\n')?;
    Some((key.strip_prefix("submodule.")?.strip_suffix(".path")?, path))
}

/// The paths at which the index of the repository in `top` has another repository's commit.
pub(super) fn gitlinks(git: &Git, top: &Path) -> Result<Vec<String>> {
    let staged = git.list(top, &["ls-files", "-z", "--stage"])?;
    let paths = staged.iter().filter(|line| line.starts_with("160000 ")).filter_map(|line| line.split_once('\t'));
    let mut paths: Vec<String> = paths.map(|(_, path)| path.to_owned()).collect();
    paths.dedup();
    Ok(paths)
}
