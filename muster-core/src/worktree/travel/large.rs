//! The LFS objects that commits point to.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{ErrorContext, Result};
use crate::sys::files::open_untrusted;
use crate::worktree::lfs;
use crate::worktree::repo::{Repo, revisions};

/// The sizes that a pointer can have.
const POINTER_BYTES: std::ops::Range<u64> = 100..1024;
/// How many small files are read at once.
const BATCH: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct LargeFile {
    pub(super) id: String,
    pub(super) size: u64,
}

impl LargeFile {
    pub(super) fn is_in(&self, store: &Path) -> bool {
        lfs::place(store, &self.id).and_then(|path| path.metadata().ok()).is_some_and(|found| found.len() == self.size)
    }
}

/// The large files of the commits that `git rev-list` gives for `options`, `tips` and `known`.
pub(super) fn pointed_to(repo: &Repo, options: &[&str], tips: &[String], known: &[String]) -> Result<Vec<LargeFile>> {
    let objects = repo.commits_beyond(&[&["--objects", "--no-object-names"], options].concat(), tips, known)?;
    let format = "--batch-check=%(objecttype) %(objectsize) %(objectname)";
    let small = |line: &String| {
        let (size, id) = line.strip_prefix("blob ")?.split_once(' ')?;
        POINTER_BYTES.contains(&size.parse().ok()?).then(|| id.to_owned())
    };
    let small: Vec<String> =
        repo.lines(&[], &["cat-file", format], &revisions(&objects, []))?.iter().filter_map(small).collect();
    let mut files = BTreeSet::new();
    for ids in small.chunks(BATCH) {
        let lines = repo.lines(&[], &["cat-file", "--batch"], &revisions(ids, []))?;
        files.extend(lines.windows(2).filter_map(|pair| {
            let id = pair[0].strip_prefix("oid sha256:").filter(|id| lfs::place("".as_ref(), id).is_some())?;
            Some(LargeFile { id: id.to_owned(), size: pair[1].strip_prefix("size ")?.parse().ok()? })
        }));
    }
    Ok(files.into_iter().collect())
}

/// Writes the contents of `files`, which `store` has, one after another.
pub(super) fn write(store: &Path, files: &[LargeFile], out: &mut dyn Write) -> Result<()> {
    for path in files.iter().filter_map(|file| lfs::place(store, &file.id)) {
        let copied = open_untrusted(&path).and_then(|mut content| io::copy(&mut content, out));
        copied.context(format_args!("send the large file {}", path.display()))?;
    }
    Ok(())
}

/// Adds `files` to `store`, if their `contents` are what their names say.
pub(super) fn read(store: &Path, files: &[LargeFile], mut contents: File) -> Result<()> {
    contents.rewind().context("read the large files")?;
    for file in files.iter().filter(|file| lfs::place(store, &file.id).is_some()) {
        lfs::add(store, &file.id, (&contents).take(file.size))
            .context(format_args!("take the large file {}", file.id))?;
    }
    Ok(())
}
