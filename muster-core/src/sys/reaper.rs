//! Collects the exits of a supervisor's children, adopted ones included.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::model::entry::Exit;

/// The only caller of `wait` in a supervisor.
#[derive(Default)]
pub(crate) struct Reaper {
    expected: RefCell<HashMap<i32, watch::Sender<Option<Exit>>>>,
    /// How many callers are waiting for a child of their own, whose exit must be left to them.
    guests: Cell<usize>,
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
    pub async fn make_room_for<T>(&self, work: impl Future<Output = T>) -> T {
        struct Guest<'a>(&'a Reaper);
        impl Drop for Guest<'_> {
            fn drop(&mut self) {
                self.0.guests.set(self.0.guests.get() - 1);
                self.0.reap();
            }
        }
        self.guests.set(self.guests.get() + 1);
        let _guest = Guest(self);
        work.await
    }

    /// Collects each child that has exited. Returns whether any child is left.
    pub fn reap(&self) -> bool {
        if self.guests.get() > 0 {
            let pids: Vec<i32> = self.expected.borrow().keys().copied().collect();
            pids.into_iter().for_each(|pid| _ = self.collect(Some(Pid::from_raw(pid))));
            return true;
        }
        loop {
            match self.collect(None) {
                Ok(WaitStatus::StillAlive) => return true,
                Err(nix::Error::ECHILD) => return false,
                Ok(_) | Err(_) => {}
            }
        }
    }

    fn collect(&self, pid: Option<Pid>) -> nix::Result<WaitStatus> {
        let status = waitpid(pid, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))?;
        let (pid, exit) = match status {
            WaitStatus::Exited(pid, code) => (pid, Exit::Code(code)),
            WaitStatus::Signaled(pid, signal, _) => (pid, Exit::Signal(signal.as_str().to_owned())),
            // An agent that suspends itself on Ctrl-Z has no shell to bring it back.
            WaitStatus::Stopped(pid, _) if self.expected.borrow().contains_key(&pid.as_raw()) => {
                let _gone_meanwhile = killpg(pid, Signal::SIGCONT);
                return Ok(status);
            }
            _ => return Ok(status),
        };
        if let Some(waiter) = self.expected.borrow_mut().remove(&pid.as_raw()) {
            waiter.send_replace(Some(exit));
        }
        Ok(status)
    }
}
