//! From a prepared launch to one that holds a slot, or a place in the queue.

use std::process::Stdio;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::handover::{self, AttendantInit, Attended};
use super::{CallerContext, Launcher, OnStep, Prepared, Step, Submission, executable};
use crate::config::Config;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::budget::DayCap;
use crate::model::choice::{EndReason, GitMode};
use crate::model::entry::{Ending, Entry, Phase};
use crate::model::id::{LaunchId, Process};
use crate::model::record::Executable;
use crate::process_tree::ATTEND;
use crate::slurm::Cluster;
use crate::store::{Key, Reservation, Store, legacy};
use crate::sys::{checkpoint, os};

pub(crate) enum Reserved {
    /// It holds a slot, and is to be started.
    Slot(ReservationGuard),
    /// Its attendant will start it.
    Queued(Box<Entry>),
    /// Its request key already stands for this launch.
    Repeated(Box<Entry>),
}

/// Fails a launch whose caller gives up before a supervisor has it.
pub(crate) struct ReservationGuard {
    store: Arc<Store>,
    id: LaunchId,
    is_armed: bool,
}

impl ReservationGuard {
    /// The launch is in other hands now.
    pub fn release(mut self) {
        self.is_armed = false;
    }
}

impl Drop for ReservationGuard {
    fn drop(&mut self) {
        if self.is_armed {
            // If this fails too, any reader ends the launch once this process has exited.
            let cancelled = Error::new(ErrorKind::LaunchFailed, "the launch was cancelled");
            fail(&self.store, self.id, &cancelled).or_trace("record the cancellation");
        }
    }
}

/// Records `error`, unless the launch has been claimed, or is no longer this process's.
pub(super) fn fail(store: &Store, id: LaunchId, error: &Error) -> Result<Entry> {
    let mut has_failed = false;
    let entry = store.update(id, |entry| {
        has_failed = entry.is_unclaimed() && entry.owner().is_some_and(|owner| owner.pid == std::process::id() as i32);
        if has_failed {
            entry.end(Ending::because(EndReason::Startup, error));
        }
    })?;
    if has_failed {
        store.log("failure", id, json!({"error": entry.error().filter(|_| entry.caller.requester().is_none())}));
    }
    Ok(entry)
}

/// A queued launch checks its servers again when it starts, and one that fails now may answer then.
fn has_gateway(submission: &Submission, prepared: &Prepared, is_queued: bool) -> bool {
    prepared.plan.preparation.provisions.has_relay || (is_queued && !submission.request.mcp.is_empty())
}

impl Launcher {
    fn key(&self, submission: &Submission) -> Option<Key> {
        Some(Key {
            requester: self.caller_context.caller.key_space(),
            key: submission.asked.request_key.clone()?,
            fingerprint: submission.fingerprint.clone(),
        })
    }

    /// The launch that the request's key already stands for.
    pub fn bound_launch(&self, submission: &Submission) -> Result<Option<Entry>> {
        let Some(key) = self.key(submission) else { return Ok(None) };
        let CallerContext { home, caller, .. } = &*self.caller_context;
        let earlier = self.store.open()?.bound_to(&key)?;
        if earlier.is_none() && caller.parent().is_none() {
            legacy::refuse_key(home, caller.requester(), &key.key)?;
        }
        Ok(earlier)
    }

    /// Records the launch, and starts its attendant if it needs one.
    pub async fn reserve(
        &self,
        config: &Config,
        submission: &Submission,
        prepared: &Prepared,
        on_step: OnStep<'_>,
    ) -> Result<Reserved> {
        let id = submission.request.id;
        let store = self.store.open_or_create()?;
        let entry = self.new_entry(submission, prepared)?;
        self.caller_context.run_dir.create()?;
        let day = DayCap::new(config.budget.per_day, &self.caller_context.env);
        let can_wait = submission.asked.queue || submission.job.after.is_some();
        if let Some(day) = day.as_ref().filter(|_| !can_wait && submission.request.limits.budget.per_day.is_some())
            && store.is_day_spent(day)?
        {
            return Err(Error::refused(
                day.notice(),
                "Pass `--queue` to wait for tomorrow, or raise `[budget] per_day` in config.toml.",
            ));
        }
        let _submitting_guard = self.cluster.as_deref().map(Cluster::begin_submitting).transpose()?;
        // A cluster has its own queue.
        let cap = if self.cluster.is_some() { 0 } else { config.max_concurrent() };
        let is_queued = match store.reserve(&entry, self.key(submission).as_ref(), cap, day.as_ref())? {
            Reservation::Repeated(earlier) => return Ok(Reserved::Repeated(earlier)),
            reservation => matches!(reservation, Reservation::Queued),
        };
        let guard = ReservationGuard { store: Arc::clone(&store), id, is_armed: true };
        self.log_intent(&store, submission);
        on_step(Step { launch_id: id.to_string(), text: "reserving".into() });
        checkpoint::reach(&self.caller_context.env, "reserved").await;

        let has_hooks = submission.on_exit.is_some() || config.notify.is_some();
        let attended =
            Attended { submission: submission.clone(), has_gateway: has_gateway(submission, prepared, is_queued) };
        let outlasts_supervisor = has_hooks || submission.job.may_run_again() || submission.is_capped();
        if (is_queued || attended.has_gateway || outlasts_supervisor)
            && let Err(error) = self.attend(config, vec![attended], has_hooks).await
        {
            fail(&store, id, &error)?;
            return Err(error.of_kind(ErrorKind::LaunchFailed));
        }
        if !is_queued {
            return Ok(Reserved::Slot(guard));
        }
        guard.release();
        Ok(Reserved::Queued(Box::new(store.get(id)?)))
    }

    /// Queues all of `launches` in one transaction, in the care of one attendant.
    pub async fn reserve_all(&self, config: &Config, launches: Vec<(Submission, &Prepared, Key)>) -> Result<()> {
        let store = self.store.open_or_create()?;
        self.caller_context.run_dir.create()?;
        let (mut entries, mut attended) = (Vec::new(), Vec::new());
        for (submission, prepared, key) in launches {
            entries.push((self.new_entry(&submission, prepared)?, key));
            attended.push(Attended { has_gateway: has_gateway(&submission, prepared, true), submission });
        }
        let ids: Vec<LaunchId> = entries.iter().map(|(entry, _)| entry.id).collect();
        let _submitting_guard = self.cluster.as_deref().map(Cluster::begin_submitting).transpose()?;
        store.reserve_all(entries, DayCap::new(config.budget.per_day, &self.caller_context.env).as_ref())?;
        attended.iter().for_each(|launch| self.log_intent(&store, &launch.submission));
        checkpoint::reach(&self.caller_context.env, "reserved").await;
        let Err(error) = self.attend(config, attended, true).await else { return Ok(()) };
        store.update_each(&ids, |entry| {
            // The jobs that Slurm has taken go on.
            if entry.slurm.is_none() {
                entry.end(Ending::because(EndReason::Startup, &error));
            }
        })?;
        Err(error.of_kind(ErrorKind::LaunchFailed))
    }

    fn new_entry(&self, submission: &Submission, prepared: &Prepared) -> Result<Entry> {
        let Submission { request, asked, .. } = submission;
        Ok(Entry {
            id: request.id,
            created_at: Timestamp::now(),
            boot: os::boot().to_owned(),
            pid_namespace: os::pid_namespace(),
            run_dir: self.caller_context.run_dir.0.clone(),
            request: asked.as_stored(),
            cwd: request.working_dir(),
            permissions: request.permissions,
            sandbox: request.sandbox,
            executable: Executable { path: prepared.plan.command_spec.program.clone(), version: None },
            phase: Phase::Reserved { launcher: Process::current().context("identify the launcher")? },
            measured: None,
            scratch: None,
            scratch_until: None,
            model: request.model.clone(),
            metadata: submission.metadata.clone(),
            placement: None,
            conversation: None,
            turns: 0,
            last_turn: None,
            usage: None,
            on_exit: None,
            caller: self.caller_context.caller.clone(),
            mcp: prepared.known.mcp.clone(),
            mcp_warnings: prepared.mcp_warnings.clone(),
            worktree: request.worktree.clone(),
            opened: None,
            has_history: false,
            resumed_by: None,
            more_gaps: Vec::new(),
            dropped: prepared.plan.dropped.clone(),
            writable: asked.writable.clone(),
            unsealed: asked.unsealed,
            has_private_git: request.worktree.as_ref().is_some_and(|worktree| worktree.git == GitMode::Private),
            changes: None,
            port: None,
            warnings: submission.warnings.clone(),
            sync_warnings: Vec::new(),
            unreadable: Vec::new(),
            follows: submission.follows,
            job: submission.job.clone(),
            limits: request.restrictions.clone(),
            limit_use: Default::default(),
            reach: Default::default(),
            slurm: None,
            report_read: self.cluster.as_ref().map(|_| 0),
            unread: Vec::new(),
        })
    }

    fn log_intent(&self, store: &Store, Submission { request, asked, .. }: &Submission) {
        let requester = self.caller_context.caller.requester();
        let details = json!({
            "runtime": request.runtime,
            "kind": request.kind,
            "cwd": request.cwd,
            "permissions": request.permissions,
            "sandbox": request.sandbox,
            "identity": request.identity,
            "requester": requester,
            "parent": self.caller_context.caller.parent(),
            "prompt": asked.first_message().filter(|_| requester.is_none()),
        });
        store.log("intent", request.id, details);
    }

    /// Starts the attendant of `launches`. On a cluster it submits a Slurm job for each instead.
    pub async fn attend(&self, config: &Config, launches: Vec<Attended>, has_standby: bool) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            return launches.into_iter().try_for_each(|launch| self.submit(cluster, launch));
        }
        let label = match &launches[..] {
            [only] => only.submission.request.id.to_string(),
            _ => "batch".to_owned(),
        };
        let init = handover::seal(AttendantInit {
            caller_context: CallerContext::clone(&self.caller_context),
            config: config.source.clone(),
            launches,
            has_standby,
        });
        let mut command = tokio::process::Command::new(executable()?);
        command.args([ATTEND, &label]).env_clear().current_dir("/");
        let exchange = async {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("they were piped");
            stdin.write_all(&serde_json::to_vec(&init)?).await?;
            drop(stdin);
            let mut reply = String::new();
            BufReader::new(stdout).read_line(&mut reply).await?;
            std::io::Result::Ok(serde_json::from_str::<Result<()>>(&reply)?)
        };
        exchange.await.context("start the process that attends the launch")?
    }
}
