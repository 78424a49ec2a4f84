//! The output that is on its way to one terminal.

use std::cell::{Cell, RefCell};
use std::io;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::Console;

/// Past this much unwritten output, the agent is made to wait.
const HIGH_WATER: usize = 64 << 10;
/// How long a terminal may hold the agent up before it is left behind.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

/// A slow terminal slows the agent, as it would without Muster. One that stops reading misses
/// what follows, and is redrawn when it reads again.
#[derive(Default)]
pub(crate) struct OutputQueue {
    queue: RefCell<Vec<u8>>,
    is_writing: Cell<bool>,
    is_behind: Cell<bool>,
    filled: Notify,
    written: Notify,
}

impl OutputQueue {
    pub(super) fn push(&self, bytes: &[u8]) {
        if !self.is_behind.get() {
            self.queue.borrow_mut().extend_from_slice(bytes);
            self.filled.notify_one();
        }
    }

    /// Nothing will be written any more.
    pub fn abandon(&self) {
        self.is_behind.set(true);
        self.queue.take();
        self.written.notify_waiters();
    }

    /// Returns when there is room for more.
    pub(super) async fn room(&self) {
        if !self.wait_until(|| self.queue.borrow().len() < HIGH_WATER).await {
            self.is_behind.set(true);
            self.queue.take();
        }
    }

    /// Returns when all is written, or the terminal has had its time.
    pub async fn flushed(&self) {
        self.wait_until(|| self.is_behind.get() || (self.queue.borrow().is_empty() && !self.is_writing.get())).await;
    }

    async fn wait_until(&self, done: impl Fn() -> bool) -> bool {
        while !done() {
            if timeout(STALL_TIMEOUT, self.written.notified()).await.is_err() {
                return false;
            }
        }
        true
    }

    /// Writes the output with `write`, until that fails.
    pub async fn pump(&self, console: &Console, mut write: impl AsyncFnMut(&[u8]) -> io::Result<()>) -> io::Error {
        loop {
            let bytes = if self.is_behind.take() { console.redraw() } else { self.queue.take() };
            self.is_writing.set(!bytes.is_empty());
            self.written.notify_waiters();
            if bytes.is_empty() {
                self.filled.notified().await;
            }
            // In pieces, so that a slow terminal can be told from one that has stopped.
            for piece in bytes.chunks(8 << 10) {
                if let Err(error) = write(piece).await {
                    self.abandon();
                    return error;
                }
                self.written.notify_waiters();
            }
        }
    }
}
