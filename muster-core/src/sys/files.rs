//! Reading what users saved, and writing what only they may read.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use nix::libc;

use crate::error::{Error, ErrorContext, Result, Tolerate, Trace};
use crate::model::text::{MESSAGE_LIMIT, too_long};

/// Makes a directory, and those above it, for the user alone.
pub(crate) fn private_dir(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).context(format_args!("create {}", path.display()))
}

/// Options for a file that the user alone can read, and that is never reached through a link.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).write(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    options
}

/// Replaces a file in one step, so that a reader sees the old content or the new.
pub(crate) fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let side = path.with_added_extension(format!("{}.tmp", uuid::Uuid::new_v4().simple()));
    let written = private_file().create_new(true).open(&side).and_then(|mut file| file.write_all(content));
    let renamed = written.and_then(|()| fs::rename(&side, path)).inspect_err(|_| discard_file(&side));
    renamed.context(format_args!("write {}", path.display()))
}

/// As [`replace`], and the content survives a power cut. The caller holds a lock on it.
pub(crate) fn replace_durably(path: &Path, content: &[u8]) -> Result<()> {
    let side = durable_side(path);
    let write = |mut file: File| file.write_all(content).and_then(|()| file.sync_data());
    let written = private_file().truncate(true).open(&side).and_then(write);
    let renamed = written.and_then(|()| fs::rename(&side, path)).inspect_err(|_| discard_file(&side));
    renamed
        .and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all())
        .context(format_args!("write {}", path.display()))
}

/// Removes a file of [`replace_durably`], with what a killed writer has left beside it.
pub(crate) fn remove_durable(path: &Path) -> Result<()> {
    remove_file(&durable_side(path)).and_then(|()| remove_file(path))
}

fn durable_side(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// A file in `dir` that goes when it is closed.
pub(crate) fn unnamed_file(dir: &Path) -> Result<File> {
    private_dir(dir)?;
    let path = dir.join(format!("{}.tmp", uuid::Uuid::new_v4().simple()));
    let file =
        private_file().read(true).create_new(true).open(&path).context(format_args!("create {}", path.display()))?;
    remove_file(&path).map(|()| file)
}

/// Opens a file that an agent could have replaced, without ever blocking on a FIFO.
pub(crate) fn open_untrusted(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// Text as editors save it: UTF-8, or UTF-16 with a byte order mark, with any line ending.
/// Fails with `FileTooLarge` past `limit` bytes, without reading the rest.
pub(crate) fn read_text(source: impl Read, limit: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // Most files need no change, and are not copied.
    let bytes = match String::from_utf8(bytes) {
        Ok(text) if !text.starts_with('\u{feff}') && memchr::memchr(b'\r', text.as_bytes()).is_none() => {
            return Ok(text);
        }
        Ok(text) => text.into_bytes(),
        Err(not_utf8) => not_utf8.into_bytes(),
    };
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n").replace('\r', "\n")),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text; save it as UTF-8")),
    }
}

/// The text of a file that an agent could have replaced, if it is there and at most 64 MiB.
pub(crate) fn read_untrusted(path: &Path) -> io::Result<String> {
    read_text(open_untrusted(path)?, 64 << 20)
}

/// Reads a prompt or a message from `path`, or from standard input if that is `-`.
pub fn read_message(path: &Path) -> Result<String> {
    let text = if path == Path::new("-") {
        read_text(io::stdin().lock(), MESSAGE_LIMIT)
    } else {
        let path = expand_tilde(path, std::env::home_dir().as_deref());
        File::open(path).and_then(|file| read_text(file, MESSAGE_LIMIT))
    };
    text.map_err(|cause| match cause.kind() {
        io::ErrorKind::FileTooLarge => too_long("prompt file"),
        _ => Error::usage(
            format!("could not read the prompt file {}: {cause}", path.display()),
            "Give a text file, or `-` for standard input.",
        ),
    })
}

/// The last `limit` bytes of a file as text, and whether there was more before them.
pub(crate) fn read_tail(path: &Path, limit: usize) -> io::Result<(String, bool)> {
    let mut file = File::open(path)?;
    let skipped = file.metadata()?.len().saturating_sub(limit as u64);
    file.seek(SeekFrom::Start(skipped))?;
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok((String::from_utf8_lossy(&bytes).into_owned(), skipped > 0))
}

pub(crate) fn expand_tilde(path: &Path, home: Option<&Path>) -> PathBuf {
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// An absolute path with the links resolved in as much of it as exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    // `exists` is one system call, where `canonicalize` makes one for each directory before it fails.
    if path.exists()
        && let Ok(real) = path.canonicalize()
    {
        return real;
    }
    match (path.parent(), path.components().next_back()) {
        (Some(parent), Some(Component::Normal(name))) => resolve(parent).join(name),
        (Some(parent), Some(Component::ParentDir)) => resolve(parent).parent().unwrap_or(parent).to_owned(),
        _ => path.to_owned(),
    }
}

/// Copies a plain file, or the directories and plain files of a tree. Links are left out.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let found = from.symlink_metadata()?;
    if found.is_file() {
        fs::copy(from, to)?;
    } else if found.is_dir() {
        DirBuilder::new().recursive(true).mode(0o700).create(to)?;
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            copy_tree(&entry.path(), &to.join(entry.file_name()))?;
        }
    }
    Ok(())
}

/// What is directly in a directory, if that exists.
pub(crate) fn list_dir(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_unstable();
    paths
}

/// Removes a file if it is there.
pub(crate) fn remove_file(path: &Path) -> Result<()> {
    fs::remove_file(path).tolerate(io::ErrorKind::NotFound).context(format_args!("remove {}", path.display()))
}

/// Opens a file, which is made if it is missing, and waits for an exclusive lock on it.
pub(crate) fn lock_file(path: &Path) -> Result<File> {
    path.parent().map(private_dir).transpose()?;
    let locked = private_file().read(true).open(path).and_then(|file| file.lock().map(|()| file));
    locked.context(format_args!("lock {}", path.display()))
}

/// Removes a file if it is there. A failure is only logged.
pub(crate) fn discard_file(path: &Path) {
    fs::remove_file(path).tolerate(io::ErrorKind::NotFound).or_trace(format_args!("remove {}", path.display()));
}

/// Removes a directory tree without following links, even where its owner made it read-only.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut pending = vec![path.to_owned()];
            while let Some(dir) = pending.pop() {
                if dir.symlink_metadata()?.is_dir() {
                    fs::set_permissions(&dir, fs::Permissions::from_mode(0o700))?;
                    pending.extend(fs::read_dir(&dir)?.flatten().map(|entry| entry.path()));
                }
            }
            fs::remove_dir_all(path)
        }
        result => result,
    }
}
