//! Takes back what a merge that was cut short has written, so that it can be written again.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::error::{Error, ErrorContext, Result};
use crate::sys::files::{open_untrusted, remove_file, resolve};
use crate::worktree::git::PATHS_PER_COMMAND;
use crate::worktree::repo::{PathChange, Repo, TreeEntry, items, nul_terminated, path_of};

pub(super) enum Progress {
    /// No file is as the merge would leave it.
    Untouched,
    Begun,
}

/// What a file, or its entry in the index, holds.
#[derive(Clone, Copy, PartialEq)]
enum Version {
    Old,
    /// The new one, or the start of it.
    New,
    /// The file is missing, as it is just before it is written, or outside a sparse checkout.
    Absent,
    /// The user has changed it since.
    Other,
}

/// If the move to the commit `to` has begun, removes each file of `changes` and puts its old entry back in the index.
/// Git has all that this removes. A file that holds anything else is an error, and then nothing is changed.
pub(super) fn undo(checkout: &Repo, to: &str, changes: &[PathChange], writable: &[&Path]) -> Result<Progress> {
    let indexed = index_entries(checkout)?;
    let hashes = hash_files(checkout, changes, writable)?;
    let mut versions = Vec::new();
    for change in changes {
        let in_index = match indexed.get(&change.path) {
            id if id == change.old.as_ref().map(|old| &old.id) => Version::Old,
            id if id == change.new.as_ref().map(|new| &new.id) => Version::New,
            _ => Version::Other,
        };
        versions
            .push((&change.path, [in_index, file_version(checkout, to, change, hashes.get(&change.path), writable)?]));
    }
    let is_written = |[in_index, in_file]: &[Version; 2]| *in_index == Version::New || *in_file == Version::New;
    let is_lost = |(_, [_, in_file]): &(_, [Version; 2])| *in_file == Version::Absent;
    if !versions.iter().any(|version| is_written(&version.1) || is_lost(version)) {
        return Ok(Progress::Untouched);
    }
    let edited = versions.iter().filter(|(_, found)| found.contains(&Version::Other));
    let edited: Vec<String> = edited.map(|(path, _)| path.display().to_string()).collect();
    if !edited.is_empty() {
        let message = format!("an earlier merge was cut short, and you have since changed {}", super::some_of(&edited));
        return Err(Error::refused(message, "Move those files out of the checkout, unstage them, and merge again."));
    }

    let mut entries = Vec::new();
    // Deletions go first, since a file may take the place of a directory.
    for has_old in [false, true] {
        for change in changes.iter().filter(|change| change.old.is_some() == has_old) {
            let entry = match &change.old {
                Some(TreeEntry { mode, id }) => format!("{mode} {id}\t"),
                None => format!("0 {}\t", "0".repeat(to.len())),
            };
            entries.extend([entry.as_bytes(), &nul_terminated([&change.path])].concat());
        }
    }
    checkout.run(writable, &["update-index", "-z", "--index-info"], &entries)?;
    for file in changes.iter().filter_map(|change| file_of(checkout, change)) {
        remove_file(&file)?;
    }
    Ok(Progress::Begun)
}

/// As [`undo`], and then writes the old files again.
pub(super) fn restore(checkout: &Repo, to: &str, changes: &[PathChange], writable: &[&Path]) -> Result<()> {
    if let Progress::Untouched = undo(checkout, to, changes, writable)? {
        return Ok(());
    }
    for added in changes.iter().filter(|change| change.old.is_none()) {
        // Its directories go too, up to the first that is not empty.
        for dir in added.path.ancestors().skip(1).filter(|dir| !dir.as_os_str().is_empty()) {
            let dir = checkout.top().join(dir);
            if resolve(&dir) != dir || std::fs::remove_dir(&dir).is_err() {
                break;
            }
        }
    }
    let old = changes.iter().filter(|change| change.old.as_ref().is_some_and(|old| !old.is_submodule()));
    let paths = nul_terminated(old.map(|change| &change.path));
    checkout.run(writable, &["checkout-index", "--force", "--index", "-z", "--stdin"], &paths).map(drop)
}

/// The file or link at the change's path, unless the way there leads through a link.
fn file_of(checkout: &Repo, change: &PathChange) -> Option<PathBuf> {
    let path = checkout.top().join(&change.path);
    let is_reached_plainly = path.parent().is_some_and(|dir| resolve(dir) == dir);
    (is_reached_plainly && path.symlink_metadata().is_ok_and(|found| !found.is_dir())).then_some(path)
}

fn file_version(
    checkout: &Repo,
    to: &str,
    change: &PathChange,
    hash: Option<&String>,
    writable: &[&Path],
) -> Result<Version> {
    let [old, new] = [&change.old, &change.new].map(|entry| entry.as_ref().filter(|entry| !entry.is_submodule()));
    let Some(file) = file_of(checkout, change) else {
        return Ok(if old.is_none() { Version::Old } else { Version::Absent });
    };
    let reading = || format!("read {}", file.display());
    let is = |entry: Option<&TreeEntry>| match (entry, file.read_link()) {
        (None, _) => Ok(false),
        (Some(entry), Ok(target)) => Ok(path_of(&checkout.run(&[], &["cat-file", "blob", &entry.id], &[])?) == target),
        (Some(entry), Err(_not_a_link)) => Ok::<_, Error>(hash == Some(&entry.id)),
    };
    if is(old)? {
        return Ok(Version::Old);
    }
    if is(new)? {
        return Ok(Version::New);
    }
    if new.is_none() || file.is_symlink() {
        return Ok(Version::Other);
    }
    let mut name = OsString::from(format!("{to}:"));
    name.push(&change.path);
    let whole = checkout.run(writable, &[OsStr::new("cat-file"), OsStr::new("--filters"), &name], &[])?;
    let mut written = Vec::new();
    open_untrusted(&file)
        .and_then(|file| file.take(whole.len() as u64 + 1).read_to_end(&mut written))
        .context(reading())?;
    Ok(if whole.starts_with(&written) { Version::New } else { Version::Other })
}

fn index_entries(checkout: &Repo) -> Result<HashMap<PathBuf, String>> {
    let printed = checkout.run(&[], &["ls-files", "-z", "--stage"], &[])?;
    let entry = |line: &[u8]| {
        let (about, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        Some((path_of(&path[1..]), String::from_utf8_lossy(about).split(' ').nth(1)?.to_owned()))
    };
    Ok(items(&printed).filter_map(entry).collect())
}

/// The id that git would give each plain file of `changes`.
pub(super) fn hash_files<'a>(
    checkout: &Repo,
    changes: impl IntoIterator<Item = &'a PathChange>,
    writable: &[&Path],
) -> Result<HashMap<PathBuf, String>> {
    let is_plain =
        |change: &&PathChange| file_of(checkout, change).is_some_and(|file| file.is_file() && !file.is_symlink());
    let paths: Vec<&Path> = changes.into_iter().filter(is_plain).map(|change| &*change.path).collect();
    let mut hashes = HashMap::new();
    for batch in paths.chunks(PATHS_PER_COMMAND) {
        let args = [&["hash-object", "--"].map(Path::new), batch].concat();
        let printed = String::from_utf8_lossy(&checkout.run(writable, &args, &[])?).into_owned();
        hashes.extend(batch.iter().map(|path| path.to_path_buf()).zip(printed.lines().map(str::to_owned)));
    }
    Ok(hashes)
}
