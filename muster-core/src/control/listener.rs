//! A socket in the run directory that comes back after a cleaner of `/tmp` has deleted it.

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::time::sleep;

use crate::error::{ErrorContext, Result};
use crate::sys::connection::listen;
use crate::sys::paths::RunDir;

/// Asks a supervisor to check its socket now. A supervisor of the first release ignores it.
pub(crate) const CHECK_SIGNAL: Signal = Signal::SIGURG;
/// The socket is polled, since a watch would take one of the user's few inotify instances for each session.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// An `accept` fails at once for as long as the process is out of descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub(crate) struct Listener {
    run_dir: RunDir,
    path: PathBuf,
    socket: UnixListener,
    check_requests: unix::Signal,
}

impl Listener {
    pub fn bind(run_dir: &RunDir, path: PathBuf) -> Result<Self> {
        let check_requests = signal(SignalKind::from_raw(CHECK_SIGNAL as i32)).context("handle signals")?;
        Ok(Self { run_dir: run_dir.clone(), socket: listen(&path)?, path, check_requests })
    }

    /// The next connection, or `None` when it is time to call [`Self::restore`].
    pub async fn accept(&mut self) -> Option<UnixStream> {
        let accepted = tokio::select! {
            accepted = self.socket.accept() => accepted,
            _ = self.check_requests.recv() => return None,
            () = sleep(CHECK_INTERVAL) => return None,
        };
        match accepted {
            Ok((stream, _)) => Some(stream),
            Err(cause) => {
                tracing::debug!(%cause, "a connection was not accepted");
                sleep(ACCEPT_BACKOFF).await;
                None
            }
        }
    }

    /// Makes the directory and the socket again if they are gone.
    pub fn restore(&mut self) -> Result<()> {
        // Someone else may have made the directory since, which this refuses.
        self.run_dir.create()?;
        if !self.path.exists() {
            self.socket = listen(&self.path)?;
        }
        Ok(())
    }
}
