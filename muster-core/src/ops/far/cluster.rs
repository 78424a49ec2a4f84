//! What the verbs do differently on a cluster's login node. Most do nothing differently: they read its journal, and the
//! files in the shared home.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::call::Call;
use super::machine::Client;
use super::remote::Remote;
use crate::config::SlurmConfig;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::link::{self, Route, Streams};
use crate::model::address::is_name;
use crate::model::choice::{Kind, State};
use crate::model::entry::{Ending, Entry};
use crate::model::id::LaunchId;
use crate::model::record::SlurmJob;
use crate::ops::find::Names;
use crate::ops::wait::within;
use crate::ops::worktree::usable_manifest;
use crate::ops::{Muster, Stopped};
use crate::slurm::Cluster;
use crate::sys::paths::{JOB_DIR_VARIABLE, RunDir};

/// How often the jobs' reports are read, at most.
const READ_INTERVAL: Duration = Duration::from_millis(200);
/// How long `srun` gets to start a step, and that step to answer.
const STEP_TIME: Duration = Duration::from_secs(30);
/// How long a job gets to end when it is asked to, and then again when it is cancelled.
const ENDING_TIME: Duration = Duration::from_secs(90);

/// The steps that this process has started, by launch. Each costs the controller a request, so they are kept.
static NODES: LazyLock<Mutex<HashMap<LaunchId, Arc<Remote>>>> = LazyLock::new(Mutex::default);

impl Muster {
    /// For a near side that calls this machine `name`. With `slurm`, each launch is a job.
    pub(super) fn serving(&self, name: &str, slurm: Option<SlurmConfig>) -> Result<Self> {
        let mut muster = self.alone();
        let Some(slurm) = slurm else { return Ok(muster) };
        if !is_name(name) {
            return Err(Error::usage(format!("`{name}` is not a name for a machine"), "Use letters, digits, - and _."));
        }
        let context = Arc::make_mut(&mut muster.caller_context);
        context.home = context.home.on_login_node();
        let cluster = Cluster::open(&context.home, name, slurm, &context.env)?;
        muster.store = cluster.store.clone();
        muster.fleet.cluster = Some(Arc::new(cluster));
        Ok(muster)
    }

    /// Brings the journal up to date. It blocks.
    pub(super) fn follow_cluster(&self) -> Result<()> {
        let Some(cluster) = &self.fleet.cluster else { return Ok(()) };
        for entry in cluster.follow()? {
            if let Some(manifest) = entry.worktree.as_ref().and_then(usable_manifest) {
                self.record_work(&entry, &manifest).or_trace("record the launch's work");
            }
        }
        Ok(())
    }

    /// Keeps the journal up to date for as long as `work` takes.
    pub(super) async fn following_cluster<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        if self.fleet.cluster.is_none() {
            return work.await;
        }
        self.follow_cluster()?;
        let follow = async {
            let mut taken = Duration::ZERO;
            loop {
                sleep(READ_INTERVAL.max(taken * 10).min(READ_INTERVAL * 25)).await;
                let began = Instant::now();
                self.follow_cluster()?;
                taken = began.elapsed();
            }
        };
        tokio::select! {
            biased;
            result = work => result,
            failed = follow => failed,
        }
    }

    /// Passes a call on to the node that has its launch's processes, if it needs those.
    pub(super) async fn ask_node(&self, call: &mut Call, streams: &mut Streams<'_>) -> Result<Option<Value>> {
        let Some(cluster) = &self.fleet.cluster else { return Ok(None) };
        let (is_stop, is_follow) = (matches!(call, Call::Stop { .. }), matches!(call, Call::Follow { .. }));
        // All that a task has printed is in the shared home.
        let is_screen = is_follow || matches!(call, Call::Screen { .. } | Call::Output { .. });
        let Some(id) = call.id_of_processes() else { return Ok(None) };
        let mut entry = self.find_by(id, if is_stop { Names::Whole } else { Names::Prefix })?;
        if is_follow {
            entry = self.watch(&[entry.id], |now| !now[0].is_unclaimed()).await?.remove(0);
        }
        let is_elsewhere =
            (is_screen && entry.request.kind == Kind::Task) || (is_stop && entry.caller.parent().is_none());
        let Some(job) =
            entry.slurm.as_ref().filter(|job| job.node.is_some() && entry.ending().is_none() && !is_elsewhere)
        else {
            return Ok(None);
        };
        *id = entry.id.to_string();
        match self.node(cluster, &entry, job)?.call(call.clone(), streams).await {
            // The job may have ended just then.
            Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unavailable) && !is_follow => {
                self.follow_cluster()?;
                let has_ended = self.store()?.get(entry.id)?.ending().is_some();
                if has_ended && call.only_reads() { Ok(None) } else { Err(error) }
            }
            reply => reply.map(Some),
        }
    }

    fn node(&self, cluster: &Cluster, entry: &Entry, job: &SlurmJob) -> Result<Arc<Remote>> {
        let mut first = entry.clone();
        while let Some(parent) = first.caller.parent() {
            first = self.store()?.get(parent)?;
        }
        let text = |path: &std::path::Path| path.to_string_lossy().into_owned();
        let mut env = self.caller_context.env.clone();
        env.insert("MUSTER_HOME".into(), text(self.caller_context.home.path()));
        env.insert(JOB_DIR_VARIABLE.into(), text(&RunDir(first.run_dir).job_dir(first.id)));
        let route = Route {
            title: format!("the node {} of the Slurm job {}", job.node.as_deref().unwrap_or_default(), job.job_id),
            argv: [cluster.on_node(job), vec![text(&cluster.files(first.id).executable()?), link::ROLE.into()]]
                .concat(),
            env,
            opaque_env: Vec::new(),
            patience: STEP_TIME,
            ssh: None,
            table: format!("[machines.{}]", cluster.name),
        };
        let mut nodes = NODES.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Arc::clone(nodes.entry(first.id).or_insert_with(|| Arc::new(Remote::of_node(route)))))
    }

    /// Waits until a new launch has started, unless Slurm keeps it waiting.
    pub(in crate::ops) async fn await_job(&self, cluster: &Cluster, id: LaunchId) -> Result<Entry> {
        let ids = [id];
        let has_news = |now: &[Entry]| {
            now[0].report_read != Some(0) || now[0].waiting_for().is_some() || now[0].ending().is_some()
        };
        within(Some(cluster.time_to_first_answer()), self.watch(&ids, has_news)).await.transpose()?;
        let is_started_or_held = |now: &[Entry]| match now[0].state() {
            State::Queued => now[0].report_read == Some(0) || now[0].waiting_for().is_some(),
            state => state != State::Starting,
        };
        let entry = self.watch(&ids, is_started_or_held).await?.remove(0);
        match entry.state() {
            State::Failed => Err(Error::new(ErrorKind::LaunchFailed, entry.error().unwrap_or_default())),
            _ => Ok(entry),
        }
    }

    /// Ends launches with their jobs.
    pub(in crate::ops) async fn end_jobs(
        &self,
        cluster: &Cluster,
        entries: Vec<Entry>,
        ending: Ending,
    ) -> Result<Vec<Stopped>> {
        let ids: Vec<LaunchId> = entries.iter().map(|entry| entry.id).collect();
        let firsts: Vec<Entry> = entries.iter().filter(|entry| entry.caller.parent().is_none()).cloned().collect();
        cluster.stop(&firsts, &ending)?;
        let ended =
            || within(Some(ENDING_TIME), self.watch(&ids, |now| now.iter().all(|entry| entry.ending().is_some())));
        let now = match ended().await {
            Some(now) => now?,
            None => {
                cluster.cancel(&[], &firsts.iter().collect::<Vec<_>>())?;
                ended().await.ok_or_else(|| {
                    Error::new(
                        ErrorKind::LaunchUnknown,
                        "a job was cancelled, and Slurm has yet to say that it is over",
                    )
                    .with_cure("`squeue --me` shows it. Its node may be down.")
                })??
            }
        };
        Ok(entries.iter().zip(now).map(|(before, now)| Stopped::of(&now, before.ending().is_none())).collect())
    }

    pub(super) fn withdraw_job(&self, cluster: &Cluster, entry: &Entry) -> Result<bool> {
        let store = self.store()?;
        if !entry.can_move() || store.has_dependents(entry.id)? || !cluster.files(entry.id).take_back()? {
            return Ok(false);
        }
        let is_withdrawn = store.withdraw(entry.id)?;
        cluster.cancel(&[], &[entry]).or_trace("cancel a pending job");
        if is_withdrawn {
            crate::cleanup::forget_or_trace(&store, &self.caller_context.home, std::slice::from_ref(entry))?;
        }
        Ok(is_withdrawn)
    }
}
