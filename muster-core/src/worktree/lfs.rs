//! The stores of git-lfs: where they are, and copying large files from an agent's into the checkout's.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, renameat, unlinkat};
use sha2::{Digest, Sha256};

use super::repo::Repo;
use crate::error::{ErrorContext, Result, Tolerate};
use crate::sys::files::{list_dir, open_untrusted};

/// Copies each object of the store `from` that the repository `to` lacks, if its content is what its name says.
pub(super) fn copy(from: &Path, to: &Repo) -> Result<()> {
    let below = |dir: PathBuf| if dir.is_symlink() { Vec::new() } else { list_dir(&dir) };
    let objects: Vec<PathBuf> = below(from.join("objects")).into_iter().flat_map(below).flat_map(below).collect();
    if objects.is_empty() {
        return Ok(());
    }
    let store = store_of(to)?;
    for object in objects {
        let id = object.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        if place(&store, id).is_some_and(|place| !place.exists()) {
            let added = open_untrusted(&object).and_then(|source| add(&store, id, source));
            added.context(format_args!("copy the large file {}", object.display()))?;
        }
    }
    Ok(())
}

pub(super) fn store_of(repo: &Repo) -> Result<PathBuf> {
    Ok(repo.place.common_dir.join(repo.read(&["config", "--type=path", "--default=lfs", "lfs.storage"])?))
}

/// A store in `spare`, for a git that must leave the repository's own as it is.
pub(super) fn spare_store(spare: &Path) -> PathBuf {
    spare.join("lfs")
}

/// The setting, for `git -c`, that has git use the [`spare_store`].
pub(super) fn spare_store_setting(spare: &Path) -> String {
    format!("lfs.storage={}", spare_store(spare).display())
}

/// Where a store has the object `id`, if that is the name of one.
pub(super) fn place(store: &Path, id: &str) -> Option<PathBuf> {
    let is_named_well = id.len() == 64 && super::repo::is_object_id(id);
    is_named_well.then(|| store.join(format!("objects/{}/{}/{id}", &id[..2], &id[2..4])))
}

/// `id` has a [`place`].
pub(super) fn add(store: &Path, id: &str, source: impl io::Read) -> io::Result<()> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    std::fs::create_dir_all(store)?;
    let top = openat(CWD, store, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let dir = ["objects", &id[..2], &id[2..4]].into_iter().try_fold(top, |dir, name| enter(&dir, name))?;
    let side = format!("{id}.{}.tmp", uuid::Uuid::new_v4().simple());
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
    let mut copy = File::from(openat(&dir, &side, flags, Mode::from_raw_mode(0o666))?);
    match copy_hashing(&mut source, &mut copy) {
        Ok(hash) if hash == id => copy.sync_data().and_then(|()| Ok(renameat(&dir, &side, &dir, id)?)),
        copied => {
            unlinkat(&dir, &side, AtFlags::empty())?;
            copied.and(Err(io::Error::other("its content is not what its name says")))
        }
    }
}

/// A launch that shares the checkout's git can write the store, and could have put a link there.
fn enter(dir: &OwnedFd, name: &str) -> io::Result<OwnedFd> {
    mkdirat(dir, name, Mode::from_raw_mode(0o777)).tolerate(io::ErrorKind::AlreadyExists)?;
    Ok(openat(dir, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

fn copy_hashing(from: &mut impl BufRead, to: &mut File) -> io::Result<String> {
    let mut hash = Sha256::new();
    while let piece @ [_, ..] = from.fill_buf()? {
        hash.update(piece);
        to.write_all(piece)?;
        let length = piece.len();
        from.consume(length);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
