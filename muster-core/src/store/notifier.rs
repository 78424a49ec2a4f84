//! Wakes the processes that wait for the registry to change, with no daemon and no polling.
//!
//! It uses a FIFO that nothing is ever written to. A writer opens and closes it, and every
//! reader then sees a hang-up. macOS does not report that, so there the writer writes to a file that readers watch.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use futures_util::future::{OptionFuture, select_all};
use nix::libc;
use nix::sys::stat::Mode;
use tokio::net::unix::pipe;
use tokio::time::sleep;

use super::Store;
use crate::error::{Tolerate, Trace};
use crate::model::choice::State;
use crate::model::entry::Entry;
use crate::sys::os;
use crate::sys::paths::Home;

/// How often to look when nothing will tell: the FIFO cannot be made, or a launch has no owner.
const POLL: Duration = Duration::from_millis(100);

/// How often to look in any case.
const BACKSTOP: Duration = Duration::from_secs(5);
const WATCHED_IN_QUEUE: usize = 16;
const FIFO: &str = "registry.bell";
const FILE: &str = "registry.changed";

pub(super) fn notify(home: &Home) {
    let announced = if os::REPORTS_FIFO_HANG_UP { hang_up(home.local_dir()) } else { write_file(home.local_dir()) };
    match announced {
        // Nobody listens, or nobody ever has.
        Err(cause) if !matches!(cause.raw_os_error(), Some(libc::ENXIO | libc::ENOENT)) => {
            tracing::warn!(%cause, "a change of the registry was not announced");
        }
        _ => {}
    }
}

fn hang_up(home: &Path) -> io::Result<()> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(home.join(FIFO)).map(drop)
}

fn write_file(home: &Path) -> io::Result<()> {
    File::options().write(true).open(home.join(FILE))?.write_all_at(b"\n", 0)
}

enum Listener {
    Fifo(pipe::Receiver),
    File(os::FileWatch),
}

impl Listener {
    fn fifo(home: &Path) -> io::Result<Self> {
        let path = home.join(FIFO);
        nix::unistd::mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR).tolerate(io::ErrorKind::AlreadyExists)?;
        pipe::OpenOptions::new().open_receiver(path).map(Self::Fifo)
    }

    fn file(home: &Path) -> io::Result<Self> {
        let path = home.join(FILE);
        File::create_new(&path).tolerate(io::ErrorKind::AlreadyExists)?;
        let mut watch = os::FileWatch::new();
        watch.add(&path);
        Ok(Self::File(watch))
    }

    async fn heard(&self) {
        match self {
            Self::Fifo(fifo) => drop(fifo.readable().await.or_trace("wait for a change of the registry")),
            Self::File(watch) => watch.changed().await,
        }
    }
}

/// Take one before reading the registry, and wait on it after: no change in between is missed.
pub(crate) struct ChangeNotifier(Option<Listener>);

impl Store {
    pub fn notifier(&self) -> ChangeNotifier {
        // Nothing tells one node that another has written a journal.
        if self.journal.is_some() { ChangeNotifier(None) } else { ChangeNotifier::of(&self.home) }
    }
}

impl ChangeNotifier {
    pub fn of(home: &Home) -> Self {
        let listen = if os::REPORTS_FIFO_HANG_UP { Listener::fifo } else { Listener::file };
        Self(listen(home.local_dir()).or_trace("listen for changes of the registry"))
    }

    /// Returns when the registry may have changed, or the owner of one of `entries` has died.
    pub async fn changed(self, entries: &[Entry]) {
        let (queued, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.state() == State::Queued);
        // The attendants of a long queue watch each other.
        let watched = others.into_iter().chain(queued.into_iter().take(WATCHED_IN_QUEUE));
        let owners: Vec<_> = watched.filter(|entry| entry.owner().is_some()).map(Entry::live_owner).collect();
        let backstop = if self.0.is_none() || owners.contains(&None) { POLL } else { BACKSTOP };
        // Each takes a descriptor; the backstop covers the rest.
        let exits: Vec<_> = owners.into_iter().flatten().take(128).map(|owner| Box::pin(owner.exited())).collect();
        tokio::select! {
            Some(()) = OptionFuture::from(self.0.as_ref().map(Listener::heard)) => {}
            _ = async { select_all(exits).await }, if !exits.is_empty() => {}
            () = sleep(backstop) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_write_to_the_file_is_heard_and_nothing_before_it() {
        let home = tempfile::tempdir().unwrap();
        let listener = Listener::file(home.path()).unwrap();
        assert_eq!(listener.heard().now_or_never(), None);
        write_file(home.path()).unwrap();
        listener.heard().await;
    }
}
