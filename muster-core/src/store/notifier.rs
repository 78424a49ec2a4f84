//! Wakes the processes that wait for the registry to change, with no daemon and no polling.
//!
//! It uses a FIFO that nothing is ever written to. A writer opens and closes it, and every
//! reader then sees a hang-up.

use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::select_all;
use nix::libc;
use nix::sys::stat::Mode;
use tokio::net::unix::pipe;
use tokio::time::sleep;

use super::Store;
use crate::error::{Tolerate, Trace};
use crate::model::entry::Entry;
use crate::sys::os;
use crate::sys::paths::Home;

/// How often to look when nothing will tell: the FIFO cannot be made, or a launch has no owner.
const POLL: Duration = Duration::from_millis(100);

fn path(home: &Home) -> PathBuf {
    home.path().join("registry.bell")
}

pub(super) fn notify(home: &Home) {
    match std::fs::OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(path(home)) {
        // Nobody listens, or nobody ever has.
        Err(cause) if !matches!(cause.raw_os_error(), Some(libc::ENXIO | libc::ENOENT)) => {
            tracing::warn!(%cause, "a change of the registry was not announced");
        }
        _ => {}
    }
}

/// Take one before reading the registry, and wait on it after: no change in between is missed.
pub(crate) struct ChangeNotifier(Option<pipe::Receiver>);

impl Store {
    pub fn notifier(&self) -> ChangeNotifier {
        let path = path(&self.home);
        let made = nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR);
        made.tolerate(std::io::ErrorKind::AlreadyExists).or_trace(format_args!("make {}", path.display()));
        ChangeNotifier(pipe::OpenOptions::new().open_receiver(path).ok())
    }
}

impl ChangeNotifier {
    /// Returns when the registry may have changed, or the owner of one of `entries` has died.
    pub async fn changed(self, entries: &[Entry]) {
        let owners: Vec<_> = entries.iter().filter(|entry| entry.owner().is_some()).map(Entry::live_owner).collect();
        let backstop = if self.0.is_none() || owners.contains(&None) { POLL } else { os::NOTIFIER_POLL_INTERVAL };
        // Each takes a descriptor; the backstop covers the rest.
        let exits: Vec<_> = owners.into_iter().flatten().take(128).map(|owner| Box::pin(owner.exited())).collect();
        tokio::select! {
            Some(_) = async { Some(self.0.as_ref()?.readable().await) } => {}
            _ = async { select_all(exits).await }, if !exits.is_empty() => {}
            () = sleep(backstop) => {}
        }
    }
}
