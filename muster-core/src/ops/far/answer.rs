//! This machine as a client: each call is one of the verbs.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

use super::call::{Call, Load, Text};
use super::machine::Client;
use crate::error::{ErrorContext, Result, Trace};
use crate::link::{Frame, Streams};
use crate::model::entry::Entry;
use crate::model::request::Request;
use crate::ops::Muster;
use crate::ops::batch::BatchFile;
use crate::ops::find::Names;
use crate::ops::run::OnRepeat;
use crate::sys::files::lock_file;

/// A job is not moved until it has been queued for this long, since it may be about to start where it is.
const STARTING_TIME: Duration = Duration::from_secs(2);

fn json(reply: Result<impl Serialize>) -> Result<Value> {
    serde_json::to_value(reply?).context("describe the result")
}

#[async_trait]
impl Client for Muster {
    async fn call(&self, mut call: Call, streams: &mut Streams<'_>) -> Result<Value> {
        if let Some(reply) = self.ask_node(&mut call, streams).await? {
            return Ok(reply);
        }
        match call {
            Call::Ping => Ok(Value::Null),
            Call::Status => json(self.status()),
            Call::List => json(self.list()),
            Call::ListLive => json(self.list_live()),
            Call::ListNewest { count, kind } => json(self.list_newest(count, kind)),
            Call::ListEnded { count } => json(self.list_ended(count)),
            Call::Lost => json(self.lost()),
            Call::Group { name } => json(self.group(&name)),
            Call::Report { options } => json(self.report(&options)),
            Call::ResourceUse => json(self.resource_use()),
            Call::Events { cursor, waits: false } => json(self.events(cursor)),
            Call::Events { cursor, waits: true } => json(self.next_events(cursor).await),
            Call::LastCursor => json(self.last_cursor()),
            Call::Show { id } => json(self.show(&id)),
            Call::Find { id } => json(self.find_by(&id, Names::Whole).map(|entry| entry.record())),
            Call::Answer { id } => json(self.answer(&id).map(|text| Text { text })),
            Call::Screen { id } => json(self.screen(&id).await.map(|text| Text { text })),
            Call::Path { id } => json(self.path(&id)),
            Call::Network { id } => json(self.network(&id).await),
            Call::Details { id, limit } => json(self.job_details(&id, limit)),
            Call::Transcript { id, cursor, waits: false } => json(self.transcript(&id, cursor)),
            Call::Transcript { id, cursor, waits: true } => json(self.next_transcript(&id, cursor).await),
            Call::Output { id, bytes } => json(self.output_tail(&id, bytes, streams).await),
            Call::Follow { id, mark } => json(self.follow_from(&id, mark, streams).await),
            Call::Diff { id, stat: false } => json(self.diff(&id, streams)),
            Call::Diff { id, stat: true } => json(self.diff_stat(&id, streams)),
            Call::Wait { ids, until, any: false, timeout } => json(self.wait(&ids, until, timeout).await),
            Call::Wait { ids, until, any: true, timeout } => json(self.wait_any(&ids, until, timeout).await),
            Call::FirstAnswer { id, timeout } => json(self.first_answer(&id, timeout).await),
            Call::Run { request, on_exit, origin, dry_run, is_retry } => {
                let (mut muster, mut request) = (self.clone(), Request { on_exit, ..*request });
                muster.arrive(&mut request, origin)?;
                if dry_run {
                    return json(muster.dry_run(request).await);
                }
                let output = Mutex::new(&mut *streams.output);
                let on_step = |step| {
                    let mut output = output.lock().unwrap_or_else(PoisonError::into_inner);
                    output(Frame::Note(serde_json::json!(step))).or_trace("tell a step");
                };
                let on_repeat = if is_retry { OnRepeat::Give } else { OnRepeat::RefuseEnded };
                json(muster.launch(request, |_| {}, on_repeat, &on_step).await)
            }
            Call::Resume { id, options } => json(self.resume(&id, &options).await),
            Call::Batch { group, mut jobs, limits, on_exit, dry_run } => {
                let mut muster = self.clone();
                for job in &mut jobs {
                    job.request.on_exit.clone_from(&on_exit);
                    muster.arrive(&mut job.request, job.origin.take())?;
                }
                json(muster.queue_batch(BatchFile { group, jobs }, &limits, dry_run).await)
            }
            Call::Load { group } => json(self.load(group.as_deref())),
            Call::Withdraw { id } => json(self.withdraw(&self.find_by(&id, Names::Whole)?)),
            Call::Send { id, text, options } => json(self.send(&id, &text, &options).await),
            Call::Decide { id, request, approve: true } => json(self.approve(&id, request.as_deref()).await),
            Call::Decide { id, request, approve: false } => json(self.deny(&id, request.as_deref()).await),
            Call::Interrupt { id } => json(self.interrupt(&id).await),
            Call::Title { id, title } => json(self.title(&id, &title).await),
            Call::Allow { id, host } => json(self.allow(&id, &host).await),
            Call::Foreground { id, what, terminal } => json(self.relay(&id, what, terminal, streams).await),
            Call::Stop { id } => json(self.stop(&id).await),
            Call::StopAll => json(self.stop_all().await),
            Call::StopGroup { name } => json(self.stop_group(&name).await),
            Call::Prune { options } => {
                json(self.prune(&options).await.map(|pruned| (pruned.clone(), pruned.worktrees)))
            }
            Call::Mirror { key, request } => json(self.serve_mirror(&key, request, streams).await),
            Call::Work { id, is_whole } => json(self.offer_work(&id, is_whole)),
            Call::Merged { id, receipt, commit } => json(self.note_far_merge(&id, receipt, commit)),
        }
    }
}

impl Muster {
    pub(super) fn load(&self, group: Option<&str>) -> Result<Load> {
        let store = self.store()?;
        let waiting = store.waiting_count()?;
        let (free, slots) = match &self.fleet.cluster {
            Some(cluster) => cluster.slots()?,
            None => {
                let slots = self.config()?.max_concurrent();
                let taken = store.started()?.iter().filter(|entry| entry.holds_slot()).count();
                (if waiting > 0 { 0 } else { slots.saturating_sub(taken) }, slots)
            }
        };
        let mut load = Load { slots, free, waiting, ..Load::default() };
        let Some(group) = group else { return Ok(load) };
        // A batch whose caller has lost its link may still be queueing jobs.
        let lock = self.batch_lock();
        let _lock_guard = lock.exists().then(|| lock_file(&lock)).transpose()?;
        // That batch may also have made the registry.
        let store = self.store()?;
        store.catch_up()?;
        for entry in store.in_group(group)? {
            let Some(name) = entry.request.name.as_ref().map(|name| name.to_ascii_lowercase()) else { continue };
            if entry.can_move() {
                let has_waited = entry.created_at + STARTING_TIME < jiff::Timestamp::now()
                    && (!entry.is_copy() || entry.waiting_for().is_some());
                load.movable.push((name.clone(), has_waited.then(|| entry.id.to_string())));
            }
            load.jobs.push(name);
        }
        Ok(load)
    }

    fn withdraw(&self, entry: &Entry) -> Result<bool> {
        match &self.fleet.cluster {
            Some(cluster) => self.withdraw_job(cluster, entry),
            None => self.store()?.withdraw(entry.id),
        }
    }
}
