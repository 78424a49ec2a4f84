//! The user's own files that a merge would overwrite.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::recovery::hash_files;
use crate::error::Result;
use crate::sys::files::list_dir;
use crate::worktree::lfs;
use crate::worktree::repo::{PathChange, Repo, items, path_of};

/// Up to this many paths are named to git. Past that it is quicker to look at all.
const FEW: usize = 100;

/// Those of `changes` that have uncommitted changes, and the untracked or ignored files that stand where new ones go.
/// Git itself would overwrite an ignored one.
///
/// If `writable` holds the index of `checkout`, that is refreshed for these paths.
pub(super) fn find(checkout: &Repo, changes: &[PathChange], writable: &[&Path], spare: &Path) -> Result<Vec<PathBuf>> {
    let storage = lfs::spare_store_setting(spare);
    let status = ["-c", &storage, "--literal-pathspecs", "status", "--porcelain", "-z", "--no-renames"];
    let status = status.into_iter().chain(["--untracked-files=no", "--ignore-submodules=all", "--"]).map(OsStr::new);
    let named = changes.iter().filter(|_| changes.len() <= FEW).map(|change| change.path.as_os_str());
    let writable = [writable, &[spare]].concat();
    let list: Vec<&OsStr> = ["--literal-pathspecs", "ls-files", "-z", "-v", "--"]
        .map(OsStr::new)
        .into_iter()
        .chain(named.clone())
        .collect();
    let (printed, listed) = std::thread::scope(|scope| {
        let listing = scope.spawn(|| checkout.run(&[], &list, &[]));
        (
            checkout.run(&writable, &status.chain(named).collect::<Vec<_>>(), &[]),
            listing.join().expect("it does not panic"),
        )
    });
    let (printed, listed) = (printed?, listed?);
    let changed: HashSet<&Path> = changes.iter().map(|change| &*change.path).collect();
    let mut found: Vec<PathBuf> = items(&printed).filter_map(|line| line.get(3..)).map(path_of).collect();
    found.retain(|path| changed.contains(&**path));

    // Status passes over the files that are marked skip-worktree or assume-unchanged.
    let marked: HashSet<PathBuf> =
        items(&listed).filter(|line| !line.starts_with(b"H")).filter_map(|line| line.get(2..)).map(path_of).collect();
    let marked = || changes.iter().filter(|change| marked.contains(&change.path));
    let hashes = hash_files(checkout, marked(), &writable)?;
    let is_edited = |change: &&PathChange| {
        hashes.get(&change.path).is_some_and(|hash| change.old.as_ref().is_none_or(|old| old.id != *hash))
    };
    found.extend(marked().filter(is_edited).map(|change| change.path.clone()));

    // By inode, since the disk may take two spellings for one name.
    let top = checkout.top();
    let inode = |path: &Path| path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()));
    let deleted = changes.iter().filter(|change| change.new.is_none());
    let going: HashSet<(u64, u64)> = deleted.filter_map(|change| inode(&top.join(&change.path))).collect();
    let is_dir = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    let needs_a_free_place = |change: &&PathChange| match (&change.old, &change.new) {
        (None, _) => true,
        (Some(old), Some(new)) => old.is_submodule() && !new.is_submodule(),
        _ => false,
    };
    for change in changes.iter().filter(needs_a_free_place) {
        let mut place = top.to_owned();
        for name in change.path.components() {
            place.push(name);
            if !is_dir(&place) {
                break;
            }
        }
        let mut pending = vec![place];
        while let Some(path) = pending.pop() {
            if is_dir(&path) {
                pending.extend(list_dir(&path));
            } else if inode(&path).is_some_and(|inode| !going.contains(&inode)) {
                found.extend(path.strip_prefix(top).map(Path::to_owned));
            }
        }
    }
    found.sort_unstable();
    found.dedup();
    Ok(found)
}
