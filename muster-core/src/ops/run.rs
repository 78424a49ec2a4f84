//! `run`.

use std::sync::Arc;

use serde_json::json;

use super::{Muster, executable};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::launch::{OnStep, Prepared, Preview, Reserved, Step, Submission};
use crate::model::choice::{EndReason, State};
use crate::model::entry::{Ending, Entry};

use crate::model::record::Record;
use crate::model::request::Request;

/// What to do if a request key already stands for a launch that is over.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnRepeat {
    RefuseEnded,
    /// The caller has never heard of it.
    Give,
}

impl Muster {
    /// Launches. It returns once a session is reachable, a task has started, or the launch is queued.
    pub async fn run(&self, request: Request) -> Result<Record> {
        self.run_with_steps(request, &|_| {}).await
    }

    /// As [`run`](Self::run), telling `on_step` how far it has come.
    pub async fn run_with_steps(&self, mut request: Request, on_step: &(dyn Fn(Step) + Sync)) -> Result<Record> {
        match self.destination(&mut request)? {
            Some(machine) => Box::pin(self.run_on(machine, request, on_step)).await,
            None => self.launch(request, |_| {}, OnRepeat::RefuseEnded, on_step).await,
        }
    }

    /// `adjust` adds what the request cannot say.
    pub(super) async fn launch(
        &self,
        request: Request,
        adjust: impl FnOnce(&mut Submission),
        on_repeat: OnRepeat,
        on_step: OnStep<'_>,
    ) -> Result<Record> {
        let launcher = self.launcher();
        let config = Arc::new(self.config()?);
        let mut submission = launcher.resolve(&config, request)?;
        adjust(&mut submission);
        if let Some(earlier) = launcher.bound_launch(&submission)? {
            return self.repeat(earlier, on_repeat).await;
        }
        self.resolve_after(&mut submission)?;
        self.check_viewer(&config, &submission).await?;
        let submission = self.choose_start(&config, submission, false).await?;
        let prepared = launcher.prepare(&config, &submission).await?;
        let left_in_checkout = self.left_in_checkout(&config, &submission);
        let (entry, warning) = match launcher.reserve(&config, &submission, &prepared, on_step).await? {
            Reserved::Repeated(earlier) => return self.repeat(*earlier, on_repeat).await,
            Reserved::Queued(entry) => match self.fleet.cluster.as_ref().filter(|_| !submission.asked.queue) {
                Some(cluster) => (self.await_job(cluster, entry.id).await?, left_in_checkout.await),
                None => (*entry, left_in_checkout.await),
            },
            Reserved::Slot(guard) => {
                let start =
                    async { self.start(&config, &submission, prepared, on_step).await.inspect(|_| guard.release()) };
                let (entry, warning) = tokio::join!(start, left_in_checkout);
                (entry?, warning)
            }
        };
        let warn = |warning: String| {
            let warned =
                self.store().and_then(|store| store.update(entry.id, |entry| entry.warnings.push(warning.clone())));
            warned.or_trace("record a warning")
        };
        Ok(warning.and_then(warn).unwrap_or(entry).record())
    }

    /// What [`run`](Self::run) would launch. Nothing is recorded or launched, but another machine is sent the commits.
    pub async fn dry_run(&self, mut request: Request) -> Result<Preview> {
        if let Some(machine) = self.destination(&mut request)? {
            return Box::pin(self.dry_run_on(machine, request)).await;
        }
        let launcher = self.launcher();
        let config = Arc::new(self.config()?);
        let mut submission = launcher.resolve(&config, request)?;
        self.resolve_after(&mut submission)?;
        self.check_viewer(&config, &submission).await?;
        let mut submission = self.choose_start(&config, submission, true).await?;
        let warning = self.left_in_checkout(&config, &submission).await;
        submission.warnings.extend(warning);
        launcher.preview(&config, &submission).await
    }

    /// Starts a launch that this process has reserved, and opens its window if one was asked for.
    pub(crate) async fn start(
        &self,
        config: &Arc<Config>,
        submission: &Submission,
        prepared: Prepared,
        on_step: OnStep<'_>,
    ) -> Result<Entry> {
        let entry = self.launcher().start(config, submission, prepared, on_step).await?;
        if !submission.asked.open {
            return Ok(entry);
        }
        self.open_at_start(config, entry, submission.request.has_first_message()).await
    }

    pub(super) async fn check_viewer(&self, config: &Config, Submission { asked, .. }: &Submission) -> Result<()> {
        if asked.open {
            self.choose_viewer(self.launcher().env(config, &executable()?), asked.terminal.as_deref()).await?;
        }
        Ok(())
    }

    /// The result for a request key that already stands for `earlier`.
    async fn repeat(&self, earlier: Entry, on_repeat: OnRepeat) -> Result<Record> {
        let store = self.open_or_create_store()?;
        let entry = self.watch(&[earlier.id], |entries| entries[0].state() != State::Starting).await?.remove(0);
        let state = entry.state();
        if state == State::Failed && on_repeat == OnRepeat::Give {
            return Err(Error::new(ErrorKind::LaunchFailed, entry.error().unwrap_or_default()));
        }
        if (state.has_ended() && on_repeat == OnRepeat::RefuseEnded) || state == State::Unknown {
            let cure = match state {
                State::Unknown => format!("`muster stop {}` ends it; then use a new key.", entry.id),
                _ => format!("`muster show {}` tells more. To launch again, use a new key.", entry.id),
            };
            return Err(Error::refused(
                format!("that request key belongs to the launch {}, which is {state}", entry.id),
                cure,
            ));
        }
        store.log("deduped", entry.id, json!({}));
        Ok(entry.record())
    }

    /// A window that cannot be opened fails the launch: its caller counts on seeing it.
    async fn open_at_start(&self, config: &Config, entry: Entry, has_prompt: bool) -> Result<Entry> {
        match self.open_entry(config, &entry, entry.request.terminal.as_deref()).await {
            Err(error) if self.open_or_create_store()?.current(entry.id)?.ending().is_none() => {
                let reason = if has_prompt { EndReason::Error } else { EndReason::Startup };
                self.end(entry.id, Ending::because(reason, &error)).await?;
                Err(if has_prompt { error.after_the_prompt() } else { error.of_kind(ErrorKind::LaunchFailed) })
            }
            _ => self.open_or_create_store()?.get(entry.id),
        }
    }
}
