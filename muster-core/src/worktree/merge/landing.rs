//! Moves the checkout to a new commit: first its files, then its index, then its branch.
//!
//! A journal says what is under way, so that the next merge can finish one that was killed.

use std::fs::{self, File};
use std::io::{ErrorKind::AlreadyExists, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::obstacles;
use super::recovery::{self, Progress};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::record::Worktree;
use crate::model::text::digest;
use crate::sys::files::{discard_file, lock_file, private_file, read_untrusted, remove_file};
use crate::worktree::git::Input;
use crate::worktree::index;
use crate::worktree::ref_lock::{RefChange, RefLock};
use crate::worktree::repo::{PathChange, Repo};

const JOURNAL_VERSION: u32 = 1;
/// In the git directory, the index that git works on. `index.lock` is a link to it, which tells that lock from git's own.
const NEW_INDEX: &str = "muster-merge-index";

#[derive(Serialize, Deserialize)]
pub(super) struct Move {
    version: u32,
    branch: String,
    from: String,
    to: String,
    /// For the reflog.
    reason: String,
}

impl Move {
    pub fn new(branch: &str, from: &str, to: &str, reason: String) -> Self {
        Self { version: JOURNAL_VERSION, branch: branch.into(), from: from.into(), to: to.into(), reason }
    }
}

/// The right to change one checkout. No other merge has it, nor a git that a killed one has left running.
pub(super) struct Landing {
    checkout: Repo,
    /// Any worktree of the project.
    worktree: Worktree,
    journal: PathBuf,
    lock: File,
}

impl Landing {
    pub fn open(checkout: &Repo, worktree: &Worktree) -> Result<Self> {
        let key = digest(checkout.top().as_os_str().as_encoded_bytes());
        let journal = worktree.path.with_file_name(format!(".merge-{key:.12}"));
        let lock = lock_file(&journal.with_added_extension("lock"))?;
        let mut checkout = checkout.clone();
        checkout.git = checkout.git.protecting(checkout.place.trusted_files());
        let index_lock = checkout.place.git_dir.join("index.lock");
        if index_lock.read_link().is_ok_and(|target| target == Path::new(NEW_INDEX)) {
            // A killed merge has left it. Dropping the lock removes its files.
            drop(IndexLock(checkout.place.git_dir.clone()));
        }
        Ok(Self { checkout, worktree: worktree.clone(), journal, lock })
    }

    /// Finishes a move that was cut short, unless the user has gone on without it. Says whether it did.
    pub fn recover(&self, spare: &Path) -> Result<bool> {
        if !self.journal.exists() {
            return Ok(false);
        }
        // Taking it clears the locks that a killed git has left.
        RefLock::take(&self.worktree).map(drop)?;
        let text = read_untrusted(&self.journal).context(format_args!("read {}", self.journal.display()))?;
        // The journal is written first, so if it is not whole, nothing else has been changed.
        let unfinished = serde_json::from_str::<Move>(&text).ok();
        if unfinished.as_ref().is_some_and(|found| found.version != JOURNAL_VERSION) {
            return Err(Error::refused(
                "a newer Muster has left a merge unfinished",
                "Run it again with that version.",
            ));
        }
        let mut has_finished = false;
        if let Some(unfinished) = unfinished
            && self.checkout.commit(&unfinished.to)?.is_some()
            && self.is_at(&unfinished)?
        {
            let changes = self.checkout.changes(&unfinished.from, &unfinished.to)?;
            let (index_lock, checkout) = self.lock_index()?;
            if let Progress::Begun = recovery::undo(&checkout, &unfinished.to, &changes, &self.writable())? {
                has_finished =
                    self.finish(index_lock, &checkout, &unfinished, spare)?.or_trace("finish a merge").is_some();
            }
        }
        remove_file(&self.journal).map(|()| has_finished)
    }

    /// Makes the move, unless files of the user's are in the way. Gives those.
    pub fn land(&self, planned: &Move, changes: &[PathChange], spare: &Path) -> Result<Vec<PathBuf>> {
        self.recover(spare)?;
        let (index_lock, checkout) = self.lock_index()?;
        if !self.is_at(planned)? {
            return Err(Error::new(ErrorKind::WrongState, "the checkout moved on meanwhile").with_cure("Try again."));
        }
        let in_the_way = obstacles::find(&checkout, changes, &self.writable(), spare)?;
        if !in_the_way.is_empty() {
            return Ok(in_the_way);
        }
        let write = || {
            let mut file = private_file().truncate(true).open(&self.journal)?;
            file.write_all(&serde_json::to_vec(planned)?).and_then(|()| file.sync_data())
        };
        write().context(format_args!("write {}", self.journal.display()))?;
        checkout.git.checkpoint("merge-noted");
        let finished = self.finish(index_lock, &checkout, planned, spare).map_err(|error| {
            let cure = "Remove that cause, and run the merge again: it goes on from where it stopped.";
            error.reworded(|why| format!("the checkout is half updated: {why}")).with_cure(cure)
        })?;
        remove_file(&self.journal)?;
        finished.map(|()| Vec::new()).map_err(|error| {
            let error = error.reworded(|why| format!("its files could not be checked out: {why}"));
            error.with_cure("The checkout is as it was. Remove that cause, and merge again.")
        })
    }

    /// The inner error is one after which the checkout was put back as it was.
    fn finish(&self, index_lock: IndexLock, checkout: &Repo, planned: &Move, spare: &Path) -> Result<Result<()>> {
        let Move { branch, from, to, reason, .. } = planned;
        let update = ["read-tree", "-m", "-u", "--no-recurse-submodules", from, to];
        let writable = [&self.writable()[..], &[spare]].concat();
        crate::sys::files::private_dir(spare)?;
        if let Err(error) =
            checkout.git.pipe(checkout.top(), &writable, &update, Input::Lock(&self.lock), &mut std::io::sink())
        {
            recovery::restore(checkout, to, &checkout.changes(from, to)?, &writable)?;
            return index_lock.commit().map(|()| Err(error));
        }
        checkout.git.checkpoint("merge-files");
        index_lock.commit()?;
        checkout.git.checkpoint("merge-index");
        let changes = [RefChange::replace(branch, Some(from.clone()), to), RefChange::set("ORIG_HEAD", from)];
        RefLock::take(&self.worktree)?.update(&self.checkout, &changes, Some(reason))?;
        checkout.git.checkpoint("merge-branch");
        Ok(Ok(()))
    }

    fn is_at(&self, planned: &Move) -> Result<bool> {
        let branch = self.checkout.refs(&[&planned.branch])?.remove(&planned.branch);
        Ok(branch.is_some_and(|branch| branch.value == planned.from)
            && self.checkout.current_branch()?.as_ref() == Some(&planned.branch))
    }

    fn writable(&self) -> [&Path; 3] {
        let place = &self.checkout.place;
        [&place.top, &place.git_dir, &place.common_dir]
    }

    /// Gives the checkout with a copy of its index.
    fn lock_index(&self) -> Result<(IndexLock, Repo)> {
        let git_dir = &self.checkout.place.git_dir;
        let (path, copy) = (git_dir.join("index.lock"), git_dir.join(NEW_INDEX));
        match std::os::unix::fs::symlink(NEW_INDEX, &path) {
            Err(cause) if cause.kind() == AlreadyExists => {
                let cure = "Wait for the git command that runs there. If none does, remove that file.";
                return Err(Error::unavailable(format!("{} is held", path.display()), cure));
            }
            made => made.context(format_args!("create {}", path.display()))?,
        }
        let lock = IndexLock(git_dir.clone());
        lock.discard_copy();
        index::copy(&git_dir.join("index"), &copy).context("copy the checkout's index")?;
        let mut checkout = self.checkout.clone();
        let variables = [("GIT_INDEX_FILE", copy.to_string_lossy().into_owned()), ("GIT_OPTIONAL_LOCKS", "1".into())];
        checkout.git = checkout.git.with(variables);
        Ok((lock, checkout))
    }
}

/// The lock that git itself takes on the index of the git directory that it names.
struct IndexLock(PathBuf);

impl IndexLock {
    fn commit(&self) -> Result<()> {
        fs::rename(self.0.join(NEW_INDEX), self.0.join("index")).context("replace the checkout's index")
    }

    fn discard_copy(&self) {
        discard_file(&self.0.join(NEW_INDEX));
        discard_file(&self.0.join(NEW_INDEX).with_added_extension("lock"));
    }
}

impl Drop for IndexLock {
    fn drop(&mut self) {
        self.discard_copy();
        discard_file(&self.0.join("index.lock"));
    }
}
