//! What stays after a launch has ended, and its removal.

pub(crate) mod sweep;

use std::time::Duration;

use jiff::Timestamp;

use crate::error::{Error, ErrorContext, Result, Trace};
use crate::model::entry::Entry;
use crate::model::id::LaunchId;
use crate::resources::cgroup;
use crate::scratch;
use crate::store::Store;
use crate::sys::files::remove_tree;
use crate::sys::paths::{Home, RunDir};

/// Removes the sockets and the scratch directory of a launch in which nothing runs.
pub(crate) fn release(store: &Store, entry: &Entry) -> Result<()> {
    RunDir(entry.run_dir.clone()).clear(entry.id);
    if let Some(dir) = &entry.limit_use.cgroup {
        // Another launch, which an unconfined agent has started, may still be in it.
        cgroup::remove(dir, entry.id).or_trace("remove the launch's cgroup");
    }
    let Some(dir) = &entry.scratch else { return Ok(()) };
    scratch::remove(dir)?;
    store.update(entry.id, |entry| {
        entry.scratch = None;
        entry.scratch_until = None;
    })?;
    Ok(())
}

/// Removes ended launches with their output. Their request keys stay. Returns the launches that could not be
/// removed, each with the reason.
pub(crate) fn forget(store: &Store, home: &Home, entries: &[Entry]) -> Result<Vec<(LaunchId, Error)>> {
    let (mut gone, mut kept) = (Vec::new(), Vec::new());
    for entry in entries {
        let state = home.state(entry.id);
        let remove = |()| remove_tree(state.path()).context(format_args!("remove {}", state.path().display()));
        match release(store, entry).and_then(remove) {
            Ok(()) => gone.push(entry.id),
            Err(error) => kept.push((entry.id, error)),
        }
    }
    // The records go last: they are the proof that the directories are Muster's.
    store.forget(&gone).map(|()| kept)
}

/// As [`forget`], where nobody waits to hear of the launches that stay.
pub(crate) fn forget_or_trace(store: &Store, home: &Home, entries: &[Entry]) -> Result<()> {
    for (id, error) in forget(store, home, entries)? {
        tracing::warn!(%id, %error, "could not remove an ended launch");
    }
    Ok(())
}

/// Removes scratch directories and launches whose time to be kept is over. Worktrees are left to `prune`.
pub(crate) fn expire(store: &Store, home: &Home, history: Option<Duration>) -> Result<()> {
    for entry in store.with_expired_scratch()? {
        release(store, &entry).or_trace("remove an expired scratch directory");
    }
    match history {
        Some(keep) => forget_or_trace(store, home, &store.plainly_expired(Timestamp::now() - keep)?),
        None => Ok(()),
    }
}
