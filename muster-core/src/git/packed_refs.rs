//! Lets git lock `packed-refs` from a confined, linked worktree.
//!
//! Git takes that lock to delete any ref, which every rebase and cherry-pick does. The lock is a new file beside
//! `packed-refs`, and a grant for that directory would open the checkout's config, hooks and index too. But git
//! follows a link before it locks. So while a launch needs it, the file lives in a directory of its own:
//!
//! ```text
//! .git/packed-refs -> packed-refs.d/packed-refs
//! ```
//!
//! Every git, confined or not, then takes the same lock. Each step leaves a valid repository, so a crash leaves
//! at most the link, which the next launch there takes away when it ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{AT_FDCWD, OFlag, renameat};

use crate::error::{Error, ErrorContext, Result};

const NAME: &str = "packed-refs";
const DIRECTORY: &str = "packed-refs.d";
const TARGET: &str = "packed-refs.d/packed-refs";
/// How long a git that holds the lock is waited for.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The directory to grant, unless the repository has no such file, or links it elsewhere itself.
pub(crate) fn directory(common_dir: &Path) -> Option<PathBuf> {
    let is_foreign = common_dir.join(NAME).read_link().is_ok_and(|target| target != Path::new(TARGET));
    (!is_foreign && !common_dir.join("reftable").is_dir()).then(|| common_dir.join(DIRECTORY))
}

/// Whether `dir` is such a directory. It comes and goes with the launches that use it.
pub(crate) fn is_directory(dir: &Path) -> bool {
    dir.ends_with(DIRECTORY)
}

/// Keeps the file in its directory. The last one that is dropped puts it back.
pub(crate) struct Lease {
    common_dir: PathBuf,
    /// The git directory, which each lease holds with a shared `flock`.
    holders: File,
}

impl Lease {
    pub fn take(common_dir: &Path) -> Result<Self> {
        let holders = File::open(common_dir).and_then(|dir| dir.lock_shared().map(|()| dir));
        let holders = holders.context(format_args!("lock {}", common_dir.display()))?;
        let lease = Self { common_dir: common_dir.to_owned(), holders };
        match move_in(common_dir) {
            Err(cause) if cause.kind() == ErrorKind::TimedOut => Err(Error::unavailable(
                format!("{} is held", lock_path(&common_dir.join(NAME)).display()),
                "Wait for the git command that runs there. If none does, remove that file.",
            )),
            moved => moved.map(|()| lease).context(format_args!("make {} writable", common_dir.join(NAME).display())),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Unlock first, so that of two launches that end together, one gets the exclusive lock.
        let moved = self.holders.unlock().and_then(|()| match self.holders.try_lock() {
            Ok(()) => move_out(&self.common_dir),
            Err(TryLockError::WouldBlock) => Ok(()),
            Err(TryLockError::Error(cause)) => Err(cause),
        });
        if let Err(cause) = moved {
            tracing::warn!(%cause, dir = %self.common_dir.display(), "packed-refs stays a link");
        }
    }
}

fn is_moved(common_dir: &Path) -> bool {
    common_dir.join(NAME).read_link().is_ok_and(|target| target == Path::new(TARGET))
}

/// Fails on a link, which a launch in the checkout could have put there to lead into another repository.
fn open_directory(common_dir: &Path) -> io::Result<File> {
    let flags = OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
    File::options().read(true).custom_flags(flags.bits()).open(common_dir.join(DIRECTORY))
}

fn move_in(common_dir: &Path) -> io::Result<()> {
    let (file, dir) = (common_dir.join(NAME), common_dir.join(DIRECTORY));
    if is_moved(common_dir) {
        return fs::create_dir_all(&dir).and_then(|()| open_directory(common_dir).map(drop));
    }
    let _lock_guard = GitLock::take(&file)?;
    if is_moved(common_dir) {
        return Ok(());
    }
    // What is there is stale: a move was cut short, or a tool has replaced the link with a file.
    crate::sys::files::remove_tree(&dir)?;
    fs::create_dir(&dir)?;
    if file.exists() {
        fs::hard_link(&file, common_dir.join(TARGET))?;
    }
    let link = dir.join("link");
    std::os::unix::fs::symlink(TARGET, &link)?;
    fs::rename(link, file)
}

fn move_out(common_dir: &Path) -> io::Result<()> {
    let (file, target) = (common_dir.join(NAME), common_dir.join(TARGET));
    if !is_moved(common_dir) {
        return Ok(());
    }
    let dir = open_directory(common_dir)?;
    let _outer_guard = GitLock::take(&file)?;
    let inner = GitLock::take(&target)?;
    match target.symlink_metadata() {
        Ok(found) if found.is_file() => renameat(&dir, NAME, AT_FDCWD, &file)?,
        // If a link stayed, the user's own git would write wherever it leads.
        Ok(_) => {
            tracing::warn!(path = %target.display(), "a launch replaced the file with something else, which is removed");
            fs::remove_file(&file)?;
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => fs::remove_file(&file)?,
        Err(cause) => return Err(cause),
    }
    drop(inner);
    crate::sys::files::remove_tree(&common_dir.join(DIRECTORY))
}

fn lock_path(file: &Path) -> PathBuf {
    file.with_added_extension("lock")
}

/// The lock that git itself takes on a file.
struct GitLock(PathBuf);

impl GitLock {
    fn take(file: &Path) -> io::Result<Self> {
        let (path, deadline) = (lock_path(file), Instant::now() + LOCK_TIMEOUT);
        loop {
            match File::create_new(&path) {
                Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
                Err(_) if Instant::now() >= deadline => return Err(ErrorKind::TimedOut.into()),
                Err(_) => std::thread::sleep(POLL_INTERVAL),
                Ok(_) => return Ok(Self(path)),
            }
        }
    }
}

impl Drop for GitLock {
    fn drop(&mut self) {
        if let Err(cause) = fs::remove_file(&self.0) {
            tracing::warn!(%cause, path = %self.0.display(), "a lock of git's was not released");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn git_dir() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(NAME), "refs").unwrap();
        dir
    }

    #[test]
    fn the_last_lease_puts_the_file_back() {
        let dir = git_dir();
        let [first, second] = [Lease::take(dir.path()).unwrap(), Lease::take(dir.path()).unwrap()];
        fs::write(dir.path().join(TARGET), "changed").unwrap();
        drop(first);
        assert!(is_moved(dir.path()));
        drop(second);
        assert_eq!(fs::read_to_string(dir.path().join(NAME)).unwrap(), "changed");
        assert_eq!(crate::sys::files::list_dir(dir.path()), [dir.path().join(NAME)]);
    }

    #[test]
    fn a_link_in_place_of_the_directory_is_not_followed() {
        let (dir, other) = (git_dir(), git_dir());
        let lease = Lease::take(dir.path()).unwrap();
        fs::remove_dir_all(dir.path().join(DIRECTORY)).unwrap();
        symlink(other.path(), dir.path().join(DIRECTORY)).unwrap();
        drop(lease);
        assert!(Lease::take(dir.path()).is_err());
        assert!(other.path().join(NAME).is_file());
    }

    #[test]
    fn a_link_in_place_of_the_file_does_not_stay() {
        let dir = git_dir();
        let lease = Lease::take(dir.path()).unwrap();
        fs::remove_file(dir.path().join(TARGET)).unwrap();
        symlink("/nowhere", dir.path().join(TARGET)).unwrap();
        drop(lease);
        assert!(crate::sys::files::list_dir(dir.path()).is_empty());
    }
}
