//! One launch in an attendant's care, from the queue to the commands that follow its end.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{Shared, retry};
use crate::control::listener::Listener;
use crate::error::{Result, Trace};
use crate::launch::Submission;
use crate::launch::handover::Attended;
use crate::model::choice::State;
use crate::model::entry::Entry;
use crate::model::id::{LaunchId, Process};
use crate::model::job::Rerun;
use crate::process_tree::{Members, end_all};
use crate::sys::files::discard_file;
use crate::sys::time::{sleep_until_clock, wait_at_most};

/// How long the supervisor of the run before gets to leave.
const LEAVING_TIME: Duration = Duration::from_secs(60);

pub(super) struct Attendant {
    pub shared: Rc<Shared>,
    pub id: LaunchId,
    pub submission: Box<Submission>,
    has_gateway: bool,
    listener: Cell<Option<Box<Listener>>>,
    is_capped: Cell<bool>,
    /// The dead supervisor whose processes it has ended.
    ended_for: Cell<Option<Process>>,
}

impl Attendant {
    /// `None` if the launch has been pruned.
    pub fn new(shared: &Rc<Shared>, Attended { submission, has_gateway }: Attended) -> Result<Option<Self>> {
        let id = submission.request.id;
        let Some(entry) = shared.muster.open_or_create_store()?.find(id)? else { return Ok(None) };
        let attendant = Self {
            shared: Rc::clone(shared),
            id,
            is_capped: Cell::new(submission.is_capped()),
            submission: Box::new(submission),
            has_gateway,
            listener: Cell::default(),
            ended_for: Cell::default(),
        };
        // Its launcher is about to start it, and the fence can admit only a socket that exists.
        if entry.holds_slot() {
            attendant.listener.set(attendant.listen()?);
        }
        Ok(Some(attendant))
    }

    fn listen(&self) -> Result<Option<Box<Listener>>> {
        if !self.has_gateway {
            return Ok(None);
        }
        let run_dir = &self.shared.muster.caller_context.run_dir;
        run_dir.create()?;
        discard_file(&run_dir.gateway_socket(self.id));
        Listener::bind(run_dir, run_dir.gateway_socket(self.id)).map(|listener| Some(Box::new(listener)))
    }

    /// Thousands may wait here, so all that comes after the queue is boxed.
    pub async fn attend(self) -> Result<()> {
        let entry = self.shared.muster.open_or_create_store()?.get(self.id)?;
        let waits_in_line = entry.state() == State::Queued && entry.job.rerun.is_none();
        drop(entry);
        if waits_in_line {
            self.shared.line.wait(self.id).await;
        }
        if self.forget_if_moved()? {
            return Ok(());
        }
        self.shared.active.send_modify(|active| *active += 1);
        let life = async { self.follow_end(&self.run_to_end().await?).await };
        let (followed, notified) = Box::pin(async { tokio::join!(life, self.notify()) }).await;
        self.shared.active.send_modify(|active| *active -= 1);
        followed.and(notified)
    }

    fn forget_if_moved(&self) -> Result<bool> {
        let muster = &self.shared.muster;
        let store = muster.open_or_create_store()?;
        let entry = store.get(self.id)?;
        if entry.job.is_moved {
            crate::cleanup::forget_or_trace(&store, &muster.caller_context.home, std::slice::from_ref(&entry))?;
        }
        Ok(entry.job.is_moved)
    }

    /// Starts it each time that it is this process's to start, and serves its MCP meanwhile.
    async fn run_to_end(&self) -> Result<Entry> {
        let (muster, ids) = (&self.shared.muster, [self.id]);
        let is_ours = |entry: &Entry| entry.is_unclaimed() && entry.owner() == Some(self.shared.process);
        let mut entry = retry(async || muster.open_or_create_store()?.current(self.id)).await?;
        // The supervisor of the run before, which clears the launch's sockets as it leaves.
        let mut previous = None;
        while entry.ending().is_none() {
            if entry.state() == State::Queued && is_ours(&entry) {
                self.wait_to_retry(&entry).await?;
                entry = retry(async || muster.open_or_create_store()?.get(self.id)).await?;
                continue;
            }
            let must_start = is_ours(&entry);
            if must_start && self.shared.is_shutting_down.get() {
                return std::future::pending().await;
            }
            if let Some(supervisor) = previous.take().filter(|_| must_start) {
                wait_at_most(LEAVING_TIME, Process::exited(supervisor)).await;
            }

            let listener = match self.listener.take() {
                None => self.listen().or_trace("serve MCP").flatten(),
                bound => bound,
            };
            let supervisor = Cell::new(None);
            let is_over = |entries: &[Entry]| {
                supervisor.set(entries[0].tree().map(|tree| tree.supervisor).or(supervisor.get()));
                entries[0].ending().is_some() || is_ours(&entries[0]) || self.unmetered(&entries[0]).is_some()
            };
            let run = async {
                if must_start {
                    let config = self.config_for_start();
                    // The day's cap may have been set while it was queued.
                    self.is_capped.set(self.is_capped.get() || muster.is_under_day_cap(&config, &self.submission));
                    // The record has the error too.
                    Box::pin(muster.start_from_queue(&config, &self.submission)).await.or_trace("start");
                }
                retry(async || muster.watch(&ids, is_over).await).await
            };
            entry = Box::pin(self.serve_mcp(listener.map(|listener| *listener), run)).await?.remove(0);
            previous = supervisor.get();
            if let Some(members) = self.unmetered(&entry) {
                self.ended_for.set(Some(members.tree.supervisor));
                for survivor in end_all(|| members.anywhere()).await {
                    tracing::warn!(pid = survivor.pid, "a process of a launch with a cap cannot be ended");
                }
            }
        }
        Ok(entry)
    }

    /// The processes of a launch with a cap, if its supervisor has died. Nobody would count what they spend.
    fn unmetered(&self, entry: &Entry) -> Option<Members> {
        let members = entry.members().filter(|_| self.is_capped.get() && entry.ending().is_none())?;
        let supervisor = members.tree.supervisor;
        (self.ended_for.get() != Some(supervisor) && !supervisor.is_alive()).then_some(members)
    }

    /// The settings that it was asked for with, but today's prices and budget, by which the queue let it through.
    fn config_for_start(&self) -> Arc<crate::config::Config> {
        let (then, now) = (&self.shared.config, self.shared.line.config(&self.shared.muster));
        if then.budget.per_day == now.budget.per_day && then.prices == now.prices {
            return Arc::clone(then);
        }
        let mut config = crate::config::Config::clone(then);
        config.budget = now.budget.clone();
        config.prices.extend(now.prices.clone());
        Arc::new(config)
    }

    /// Waits out the pause before a retry, and then for a slot. It returns early if the launch is stopped.
    async fn wait_to_retry(&self, entry: &Entry) -> Result<()> {
        let (muster, ids) = (&self.shared.muster, [self.id]);
        if let Some(Rerun::Retry { at, .. }) = &entry.job.rerun {
            tokio::select! {
                () = sleep_until_clock(*at) => {}
                left = retry(async || muster.watch(&ids, |now| now[0].state() != State::Queued).await) => return left.map(drop),
            }
        }
        if retry(async || muster.open_or_create_store()?.update(self.id, Entry::unblock)).await?.state()
            == State::Queued
        {
            self.shared.line.wait(self.id).await;
        }
        Ok(())
    }

    async fn follow_end(&self, entry: &Entry) -> Result<()> {
        let muster = &self.shared.muster;
        discard_file(&muster.caller_context.run_dir.gateway_socket(entry.id));
        if entry.job.rerun.is_some() {
            crate::cleanup::release(&*muster.open_or_create_store()?, entry).or_trace("clear up after an earlier run");
        }
        let helpers_ended = if entry.request.allow_launch { muster.end_helpers(entry.id).await } else { Ok(()) };
        self.run_on_exit(entry).await.and(helpers_ended)
    }
}
