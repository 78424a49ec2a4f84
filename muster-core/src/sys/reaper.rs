//! Collects the exits of a supervisor's children, adopted ones included.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use nix::sys::signal::Signal;
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, kill_process_group, wait, waitpid};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::model::entry::Exit;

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
    /// The reaper, and the future that must run for as long as it is used.
    pub fn new() -> io::Result<(Rc<Self>, impl Future<Output = ()>)> {
        let mut child_changed = signal(SignalKind::child())?;
        let reaper = Rc::new(Self::default());
        let background = Rc::clone(&reaper);
        let task = async move {
            while child_changed.recv().await.is_some() {
                background.reap();
            }
        };
        Ok((reaper, task))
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
        let _pause_guard = Pause(self);
        work.await
    }

    /// Collects each child that has exited. Returns whether any child is left.
    pub fn reap(&self) -> bool {
        if self.pauses.get() > 0 {
            let pids: Vec<Pid> = self.expected.borrow().keys().copied().filter_map(Pid::from_raw).collect();
            for pid in pids {
                if let Err(cause) = self.collect(Some(pid)) {
                    tracing::warn!(%cause, %pid, "a child cannot be waited for");
                }
            }
            return true;
        }
        loop {
            match self.collect(None) {
                Ok(true) | Err(Errno::INTR) => {}
                Ok(false) => return true,
                Err(Errno::CHILD) => return false,
                Err(cause) => {
                    tracing::warn!(%cause, "children cannot be waited for");
                    return true;
                }
            }
        }
    }

    /// Takes one change of state, of `child` or else of any child, and says whether there was one.
    fn collect(&self, child: Option<Pid>) -> rustix::io::Result<bool> {
        // nix's `waitpid` reaps a child that a real-time signal has killed, and then fails because it has no name for it.
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        let change = if child.is_some() { waitpid(child, options)? } else { wait(options)? };
        let Some((child, status)) = change else { return Ok(false) };
        let pid = child.as_raw_pid();
        if let Some(exit) = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(killed_by)) {
            if let Some(waiter) = self.expected.borrow_mut().remove(&pid) {
                waiter.send_replace(Some(exit));
            }
        } else if self.expected.borrow().contains_key(&pid) {
            // An agent that suspends itself on Ctrl-Z has no shell to bring it back.
            match kill_process_group(child, rustix::process::Signal::CONT) {
                Ok(()) | Err(Errno::SRCH) => {}
                Err(cause) => tracing::warn!(%cause, pid, "a suspended child cannot be continued"),
            }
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
