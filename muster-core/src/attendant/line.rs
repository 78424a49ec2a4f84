//! An attendant's launches that wait for a slot. `store::queue` says who watches and who sleeps.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::{Shared, retry};
use crate::config::Config;
use crate::error::{Error, ErrorContext, Result, Trace};
use crate::model::budget::DayCap;
use crate::model::choice::State;
use crate::model::id::LaunchId;
use crate::ops::Muster;
use crate::store::{Advance, Holder, Store, Wait};
use crate::sys::time::wait_at_most;

/// How long a free slot is left to the launch ahead, whose attendant may be frozen.
const OVERTAKE_TIME: Duration = Duration::from_secs(3);
/// How often every launch is looked at, for what an earlier release has done without a signal.
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
/// Up to this many launches are read directly, and more by their events.
const FEW: usize = 8;

pub(super) struct Line {
    /// Each with the order in which it came, and the way to tell it that it has left the queue.
    waiting: RefCell<HashMap<LaunchId, (Instant, oneshot::Sender<()>)>>,
    joined: Notify,
    woken: tokio::sync::Mutex<Signal>,
    /// The config as it is now, with the time of its file. Raising a limit is how a person hurries a queue along.
    config: RefCell<(Arc<Config>, Option<SystemTime>)>,
}

impl Line {
    /// From here on, the signal that wakes an attendant is not missed.
    pub fn new(config: &Arc<Config>) -> Result<Self> {
        let woken = signal(SignalKind::from_raw(nix::libc::SIGCONT)).context("handle signals")?;
        let config = RefCell::new((Arc::clone(config), None));
        Ok(Self { waiting: RefCell::default(), joined: Notify::new(), woken: woken.into(), config })
    }

    /// Returns once the launch has a slot, or has left the queue in another way.
    pub async fn wait(&self, id: LaunchId) {
        let (left, has_left) = oneshot::channel();
        self.waiting.borrow_mut().insert(id, (Instant::now(), left));
        self.joined.notify_one();
        has_left.await.or_trace("wait in the queue");
    }

    pub fn config(&self, muster: &Muster) -> Arc<Config> {
        let (config, read_at) = &mut *self.config.borrow_mut();
        let modified = modified(muster);
        if std::mem::replace(read_at, modified) != modified
            && let Some(newer) = muster.config().or_trace("read the config again")
        {
            *config = Arc::new(newer);
        }
        Arc::clone(config)
    }

    /// Runs until the registry can no longer be used.
    pub async fn dispatch(&self, shared: &Shared) -> Error {
        let Err(error) = self.run(shared).await;
        error
    }

    async fn run(&self, shared: &Shared) -> Result<std::convert::Infallible> {
        let store = shared.muster.open_or_create_store()?;
        let mut woken = self.woken.lock().await;
        let (mut cursor, mut swept_at) = (None, Instant::now());
        // The launch that has left a free slot untaken, and since when.
        let mut overdue: Option<(LaunchId, Instant)> = None;
        loop {
            let first = self.waiting.borrow().iter().min_by_key(|(_, (since, _))| *since).map(|(id, _)| *id);
            let Some(first) = first else {
                self.joined.notified().await;
                continue;
            };
            let notifier = store.notifier();
            let config = self.config(&shared.muster);
            let day = DayCap::new(config.budget.per_day, &shared.muster.caller_context.env);
            let may_overtake = overdue.is_some_and(|(_, since)| since.elapsed() >= OVERTAKE_TIME);
            let holder = Holder {
                process: shared.process,
                first,
                cap: config.max_concurrent(),
                day: day.as_ref(),
                may_overtake,
            };
            let Advance { admitted, wait } = retry(async || store.advance(&holder)).await?;
            if swept_at.elapsed() >= SWEEP_INTERVAL {
                cursor = None;
                swept_at = Instant::now();
            }
            cursor = Some(retry(async || self.let_go(&store, &admitted, cursor)).await?);
            if !self.waiting.borrow().contains_key(&first) {
                continue;
            }
            let due = if let Wait::AtFront { due, .. } = &wait { *due } else { None };
            overdue = due.map(|id| overdue.filter(|(earlier, _)| *earlier == id).unwrap_or((id, Instant::now())));
            let changed = async {
                match wait {
                    Wait::AtFront { behind, until, due } => {
                        let hold =
                            until.map(|until| until.duration_since(Timestamp::now()).try_into().unwrap_or_default());
                        let limit = hold.into_iter().chain(due.map(|_| OVERTAKE_TIME)).min().unwrap_or(SWEEP_INTERVAL);
                        wait_at_most(limit + Duration::from_millis(1), notifier.changed(&behind)).await;
                    }
                    Wait::Behind(ahead) => {
                        drop(notifier);
                        match ahead {
                            Some(ahead) => wait_at_most(SWEEP_INTERVAL, ahead.exited()).await,
                            None => sleep(SWEEP_INTERVAL).await,
                        };
                    }
                }
            };
            tokio::select! {
                _ = woken.recv() => {}
                () = self.joined.notified() => {}
                () = changed => {}
            }
        }
    }

    /// Tells each launch that is no longer queued. Without a `cursor`, all are looked at. Gives the next one.
    fn let_go(&self, store: &Store, admitted: &[LaunchId], cursor: Option<u64>) -> Result<u64> {
        let mut waiting = self.waiting.borrow_mut();
        let is_sweep = cursor.is_none();
        let (mut ids, cursor) = match cursor.filter(|_| waiting.len() > FEW) {
            Some(cursor) => store.changed_after(cursor)?,
            None => (waiting.keys().copied().collect(), store.last_cursor()?),
        };
        ids.extend(admitted);
        for id in ids {
            if !waiting.contains_key(&id) {
                continue;
            }
            match store.find(id)?.filter(|entry| entry.state() == State::Queued) {
                Some(entry) if is_sweep && entry.job.is_blocked => store.check_after(&entry)?,
                Some(_) => {}
                None => {
                    let told = waiting.remove(&id).map(|(_, left)| left.send(()));
                    tracing::debug!(%id, is_heard = told.is_some_and(|told| told.is_ok()), "a launch has left the queue");
                }
            }
        }
        Ok(cursor)
    }
}

fn modified(muster: &Muster) -> Option<SystemTime> {
    muster.caller_context.home.config().metadata().and_then(|file| file.modified()).ok()
}
