//! A copy of a working tree's index, so that looking at the tree changes nothing and misses nothing.

use std::fs::File;
use std::path::Path;

use super::git::PATHS_PER_COMMAND;
use super::{Git, lfs};
use crate::error::{ErrorContext, Result};
use crate::sys::files::{open_untrusted, private_dir};

/// A git that uses a copy in `spare`. In it, no file that exists is marked as one that git need not look at.
pub(super) fn unmarked_copy(git: &Git, git_dir: &Path, top: &Path, spare: &Path) -> Result<Git> {
    private_dir(spare)?;
    let index = spare.join("index");
    copy(&git_dir.join("index"), &index).context("copy the worktree's index")?;
    let git = git.seeing(spare).with([("GIT_INDEX_FILE", index.to_string_lossy().into_owned())]);
    let mut files = Vec::new();
    git.stream(top, &[], &["ls-files", "-z", "-v"], &mut files)?;
    // `S` is skip-worktree, and a small letter is assume-unchanged. A sparse checkout marks the files that it lacks.
    let marked = super::repo::items(&files).filter(|line| matches!(line, [b'S' | b's' | b'h', b' ', ..]));
    let paths = marked.filter_map(|line| std::str::from_utf8(&line[2..]).ok());
    let present: Vec<&str> = paths.filter(|path| top.join(path).exists()).collect();
    // Writing an index can pass a file through the filter of LFS, which stores it.
    let storage = lfs::spare_store_setting(spare);
    for paths in present.chunks(PATHS_PER_COMMAND) {
        for option in ["--no-skip-worktree", "--no-assume-unchanged"] {
            git.change(top, &[spare], &[&["-c", &storage, "update-index", option, "--"], paths].concat())?;
        }
    }
    Ok(git)
}

/// `to` must not exist.
pub(super) fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    let mut real = match open_untrusted(from) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let mut copy = File::create_new(to)?;
    std::io::copy(&mut real, &mut copy)?;
    // Git rereads the files that are as new as the index, so the copy keeps its age.
    copy.set_modified(real.metadata()?.modified()?)
}
