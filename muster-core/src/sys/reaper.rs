//! Collects the exits of a supervisor's children, adopted ones included.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::model::entry::Exit;

const ANY_CHILD: i32 = -1;

/// The only caller of `wait` in a supervisor.
#[derive(Default)]
pub(crate) struct Reaper {
    expected: RefCell<HashMap<i32, watch::Sender<Option<Exit>>>>,
    /// How many callers are waiting for a child of their own, whose exit must be left to them.
    pauses: Cell<usize>,
}

/// The future exit of one child.
#[derive(Clone)]
pub(crate) struct ExitWatch(watch::Receiver<Option<Exit>>);

impl ExitWatch {
    pub fn now(&self) -> Option<Exit> {
        self.0.borrow().clone()
    }

    pub async fn wait(&self) -> Exit {
        let exit = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
        match exit {
            Some(exit) => exit,
            None => std::future::pending().await,
        }
    }
}

impl Reaper {
    pub fn start() -> io::Result<Rc<Self>> {
        let mut child_changed = signal(SignalKind::child())?;
        let reaper = Rc::new(Self::default());
        let background = Rc::clone(&reaper);
        tokio::task::spawn_local(async move {
            while child_changed.recv().await.is_some() {
                background.reap();
            }
        });
        Ok(reaper)
    }

    /// Call it straight after the spawn, before anything is awaited.
    pub fn expect(&self, pid: i32) -> ExitWatch {
        let (sender, receiver) = watch::channel(None);
        self.expected.borrow_mut().insert(pid, sender);
        ExitWatch(receiver)
    }

    /// Runs `work`, which may start children and wait for them itself.
    pub async fn pause_reaping<T>(&self, work: impl Future<Output = T>) -> T {
        struct Pause<'a>(&'a Reaper);
        impl Drop for Pause<'_> {
            fn drop(&mut self) {
                self.0.pauses.set(self.0.pauses.get() - 1);
                self.0.reap();
            }
        }
        self.pauses.set(self.pauses.get() + 1);
        let _pause = Pause(self);
        work.await
    }

    /// Collects each child that has exited. Returns whether any child is left.
    pub fn reap(&self) -> bool {
        if self.pauses.get() > 0 {
            let pids: Vec<i32> = self.expected.borrow().keys().copied().collect();
            for pid in pids {
                if let Err(cause) = self.collect(pid) {
                    tracing::warn!(%cause, pid, "a child cannot be waited for");
                }
            }
            return true;
        }
        loop {
            match self.collect(ANY_CHILD) {
                Ok(true) | Err(Errno::EINTR) => {}
                Ok(false) => return true,
                Err(Errno::ECHILD) => return false,
                Err(cause) => {
                    tracing::warn!(%cause, "children cannot be waited for");
                    return true;
                }
            }
        }
    }

    /// Takes one change of state, and says whether there was one.
    fn collect(&self, pid: i32) -> nix::Result<bool> {
        // nix's `waitpid` reaps a child that a real-time signal has killed, and then fails because it has no name for it.
        let mut raw = 0;
        // SAFETY: `raw` is an integer that outlives the call.
        let pid = Errno::result(unsafe { libc::waitpid(pid, &raw mut raw, libc::WNOHANG | libc::WUNTRACED) })?;
        if pid == 0 {
            return Ok(false);
        }
        let status = ExitStatus::from_raw(raw);
        match status.code().map(Exit::Code).or(status.signal().map(killed_by)) {
            Some(exit) => {
                if let Some(waiter) = self.expected.borrow_mut().remove(&pid) {
                    waiter.send_replace(Some(exit));
                }
            }
            // An agent that suspends itself on Ctrl-Z has no shell to bring it back.
            None if self.expected.borrow().contains_key(&pid) => match killpg(Pid::from_raw(pid), Signal::SIGCONT) {
                Ok(()) | Err(Errno::ESRCH) => {}
                Err(cause) => tracing::warn!(%cause, pid, "a suspended child cannot be continued"),
            },
            None => {}
        }
        Ok(true)
    }
}

/// A signal that has no name is called by its number, as in `SIG40`.
fn killed_by(signal: i32) -> Exit {
    Exit::Signal(Signal::try_from(signal).map_or_else(|_| format!("SIG{signal}"), |known| known.as_str().to_owned()))
}

/// The status that a shell reports for `exit`.
pub(crate) fn shell_status(exit: &Exit) -> u8 {
    match exit {
        Exit::Code(code) => *code as u8,
        Exit::Signal(name) => {
            let named = name.parse::<Signal>().ok().map(|signal| signal as u8);
            128 + named.or_else(|| name.strip_prefix("SIG")?.parse().ok()).unwrap_or(0)
        }
    }
}
