//! `batch`. A job is known by its worktree, which is named after its group and itself, so a second run finds the first one's.

mod file;
mod mover;
mod spread;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::file::{BatchFile, FileJob};
pub(crate) use self::mover::{ROLE as MOVER_ROLE, serve as move_jobs};
use super::Muster;
use super::chain::{Chain, chains};
use super::worktree::usable_manifest;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::launch::{Prepared, Submission, group_name};
use crate::model::choice::{BatchAction, EndReason, JobVerdict, Network, State};
use crate::model::entry::{Ending, Entry, Exit};
use crate::model::id::LaunchId;
use crate::model::is_default;
use crate::model::limits::LimitOptions;
use crate::model::request::Request;
use crate::model::retry::passing_fault;
use crate::model::text::digest;
use crate::store::Key;
use crate::sys::files::{expand_tilde, lock_file};
use crate::sys::paths::user_home;
use crate::worktree::Manifest;
use crate::worktree::start::Source;

/// How to run a batch.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct BatchOptions {
    /// What is set here takes the place of the file's `[defaults]`. Its `group` names the batch, and its `on` may name
    /// several machines, with commas between them.
    pub defaults: Request,
    /// Only checks it, and says what would start.
    pub dry_run: bool,
}

/// What a run of a batch did, or would do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Batch {
    /// The group of its launches.
    pub group: String,
    /// Nothing was really queued.
    pub dry_run: bool,
    /// Its jobs, in the order of the queue.
    pub jobs: Vec<BatchJob>,
    /// The last event before it, from which to follow it.
    pub cursor: u64,
    /// What a person should know, though it stops nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

/// One job of a batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BatchJob {
    /// Its name in the batch.
    pub name: String,
    /// The machine that has it, if the batch is on more than this one. While it is queued it may move to another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Option<String>,
    /// What this run did with it.
    pub action: BatchAction,
    /// Its latest launch, unless that is yet to be made or has been pruned.
    pub launch_id: Option<String>,
    /// How it came out, if it is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verdict: Option<JobVerdict>,
    /// Its runtime.
    pub runtime: String,
    /// Its check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// The job that it comes after.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<String>,
}

/// Jobs that differ only in their names and prompts are checked once.
#[derive(Default)]
struct Checked {
    is_dry_run: bool,
    /// By shape: the part of a request that such jobs share, as JSON.
    prepared: HashMap<String, Prepared>,
    /// The commit that each new worktree starts from, by directory and `base`.
    starts: HashMap<(Option<PathBuf>, Option<String>), Option<String>>,
    /// The branches that each checkout had.
    branches: HashMap<PathBuf, HashSet<String>>,
    warnings: Vec<String>,
}

/// Whether a job ended for a reason that was not its own, and may be over by now.
fn was_cut_off(entry: &Entry, again: &Submission) -> bool {
    match (entry.verdict(), entry.end_reason()) {
        (Some(JobVerdict::OverBudget), _) => again.job.caps.reached_by(entry.spent()).is_none(),
        (Some(JobVerdict::Stopped), reason) => {
            !matches!(reason, Some(EndReason::Ttl | EndReason::IdleTimeout | EndReason::TimeLimit))
        }
        (Some(JobVerdict::Failed), Some(EndReason::Exit)) => {
            entry.ending().is_some_and(|ending| matches!(ending.exit, Some(Exit::Signal(_))))
                || entry.last_turn.as_ref().and_then(passing_fault).is_some()
        }
        (verdict, _) => verdict == Some(JobVerdict::Failed),
    }
}

impl Muster {
    /// Queues the jobs of a batch file, or of a directory of prompt files, that are neither done nor under way.
    ///
    /// All are checked first, and if one is wrong none is queued.
    pub async fn batch(&self, path: &Path, options: &BatchOptions) -> Result<Batch> {
        self.require_local("run a batch")?;
        let home = user_home(&self.caller_context.env);
        let file = file::read(&expand_tilde(path, home.as_deref()), home.as_deref(), &options.defaults)?;
        if self.is_spread(&file)? {
            let options = options.clone();
            return self.blocking(move |muster| muster.spread(file, &options)).await;
        }
        self.queue_batch(file, &options.defaults.limits, options.dry_run).await
    }

    /// The file that is locked while a batch queues its jobs.
    pub(super) fn batch_lock(&self) -> PathBuf {
        self.caller_context.home.path().join("batch.lock")
    }

    /// Queues jobs on this machine. `flags` are the user's own limits.
    pub(super) async fn queue_batch(&self, file: BatchFile, flags: &LimitOptions, dry_run: bool) -> Result<Batch> {
        let config = Arc::new(self.config()?);
        let group = group_name(&file.group)?;
        let store = if dry_run { self.store()? } else { self.open_or_create_store()? };
        let lock = self.batch_lock();
        let _lock_guard = if dry_run { None } else { Some(self.blocking(move |_| lock_file(&lock)).await?) };
        store.catch_up()?;
        let mut earlier = self.jobs_by_worktree(&group, dry_run)?;

        let mut batch = Batch { group, dry_run, jobs: Vec::new(), cursor: store.last_cursor()?, warnings: Vec::new() };
        let (mut checked, mut to_queue, mut ids) =
            (Checked { is_dry_run: dry_run, ..Checked::default() }, Vec::new(), Vec::<Option<LaunchId>>::new());
        let (mut checkouts, mut branches) = (HashSet::new(), HashSet::new());
        for job in &file.jobs {
            let mut submission =
                self.resolve_job(&config, &batch.group, job, flags).map_err(|error| job.blame(error))?;
            let tree = submission.request.worktree.clone().expect("every job has one");
            checkouts.insert(tree.repository.clone());
            if !branches.insert((tree.repository.clone(), tree.branch.clone())) {
                let message = format!("another job has the branch `{}` too", tree.branch);
                return Err(job.blame(Error::usage(message, "Give each its own, or leave `branch` out.")));
            }
            let key_parts =
                [tree.path.as_os_str().as_encoded_bytes(), job.request.first_message().unwrap_or_default().as_bytes()];
            let key = Key { requester: "batch".into(), key: digest(&key_parts.join(&0)), fingerprint: String::new() };
            let chain = earlier.remove(&tree.path);
            let latest = chain.as_ref().map(|chain| &chain.latest);
            let first = job.after.map(|index| &batch.jobs[index]);
            let action = match latest {
                None if Manifest::of(&tree.path).is_some() => {
                    let message = format!("the worktree `{}` exists, and is not this batch's", tree.name);
                    return Err(job.blame(Error::refused(message, "Give the batch another `--group`.")));
                }
                None if store.has_key(&key)? => BatchAction::Done,
                None => BatchAction::Start,
                Some(entry) if entry.ending().is_none() => BatchAction::Running,
                Some(entry) if entry.verdict() == Some(JobVerdict::Skipped) => {
                    if first.and_then(|first| first.verdict).is_none_or(JobVerdict::is_good) {
                        BatchAction::Start
                    } else {
                        BatchAction::Done
                    }
                }
                Some(entry) if was_cut_off(entry, &submission) && !entry.job.is_merged => {
                    let has_begun = chain.iter().flat_map(Chain::launches).any(|entry| entry.job.started_at.is_some());
                    if has_begun { BatchAction::Resume } else { BatchAction::Start }
                }
                Some(_) => BatchAction::Done,
            };
            let is_queued = matches!(action, BatchAction::Start | BatchAction::Resume);
            let id = if is_queued { Some(submission.request.id) } else { latest.map(|entry| entry.id) };
            let told = BatchJob {
                name: job.name.clone(),
                machine: None,
                action,
                launch_id: id.filter(|_| !(is_queued && dry_run)).map(|id| id.to_string()),
                verdict: latest.filter(|_| action == BatchAction::Done).and_then(Entry::verdict),
                runtime: submission.request.runtime.clone(),
                check: submission.job.check.as_ref().map(|check| check.command.clone()),
                after: first.map(|first| first.name.clone()),
            };
            batch.jobs.push(told);
            ids.push(id);
            if is_queued {
                submission.job.after = job.after.filter(|_| action == BatchAction::Start).and_then(|index| ids[index]);
                let shape = checked.add(self, &config, &mut submission).await.map_err(|error| job.blame(error))?;
                if let Some(chain) = &chain {
                    self.continue_job(&config, &mut submission, chain)?;
                    if submission.job.has_lost_count_of_cost(chain.latest.usage) {
                        let name = &job.name;
                        checked
                            .warnings
                            .push(format!("{name} was cut off before it told its cost, so its cap counts from now"));
                    }
                }
                to_queue.push((submission, shape, key));
            }
        }
        // `merge --group` and `prune --group` would reach into both.
        if let Some(other) = earlier
            .values()
            .filter_map(|chain| chain.latest.worktree.as_ref())
            .find(|tree| !checkouts.contains(&tree.repository) && tree.path.exists())
        {
            let message = format!("the group `{}` still has work on {}", batch.group, other.repository.display());
            return Err(Error::refused(message, "Give this batch another `--group`, or prune that one."));
        }
        batch.warnings = checked.warnings;
        if !dry_run && !to_queue.is_empty() {
            let successors: HashMap<LaunchId, LaunchId> =
                to_queue.iter().filter_map(|(new, ..)| Some((new.follows?, new.request.id))).collect();
            let launches =
                to_queue.into_iter().map(|(submission, shape, key)| (submission, &checked.prepared[&shape], key));
            self.launcher().reserve_all(&config, launches.collect()).await?;
            store.update_each(&Vec::from_iter(successors.keys().copied()), |entry| {
                entry.resumed_by = successors.get(&entry.id).copied()
            })?;
        }
        Ok(batch)
    }

    /// `flags` are the user's own limits, which a job can only narrow.
    fn resolve_job(&self, config: &Config, group: &str, job: &FileJob, flags: &LimitOptions) -> Result<Submission> {
        if let Some(what) = job.request.limits.beyond(&flags.over(&config.limit_options())) {
            return Err(Error::refused(
                format!("a batch file may not ask for {what}"),
                "Pass that to `muster batch` yourself.",
            ));
        }
        let (worktree, own) = (Some(job.worktree(group)), &job.request.limits);
        let limits =
            LimitOptions { allow_hosts: own.allow_hosts.clone().or(flags.allow_hosts.clone()), ..own.over(flags) };
        let request = Request { worktree, group: Some(group.to_owned()), limits, on: None, ..job.request.clone() };
        let submission = self.launcher().resolve(config, request)?;
        if submission.request.network == Network::On
            && config.fence.network == Some(Network::Off)
            && flags.allow_hosts.is_none()
        {
            return Err(Error::refused(
                "a batch file may not turn on the network, which `[fence] network` turns off",
                "Take `network` and `allow_hosts` out.",
            ));
        }
        if !submission.request.sandbox.confines() {
            return Err(Error::refused("a job of a batch must be confined", "Use the level `work` or `read`."));
        }
        Ok(submission)
    }

    /// The group's jobs so far. One whose supervisor died during its start is over, if nothing of it is left.
    fn jobs_by_worktree(&self, group: &str, is_dry_run: bool) -> Result<HashMap<PathBuf, Chain>> {
        let store = self.store()?;
        let is_gone = |entry: &Entry| {
            entry.state() == State::Unknown && entry.members().is_some_and(|members| members.anywhere().is_empty())
        };
        let end =
            |entry: &mut Entry| entry.end(Ending::because(EndReason::Lost, "the supervisor died during the start"));
        for entry in store
            .live()?
            .iter()
            .filter(|entry| !is_dry_run && entry.job.group.as_deref() == Some(group) && is_gone(entry))
        {
            store.update(entry.id, end)?;
        }
        let mut entries = store.in_group(group)?;
        entries.iter_mut().filter(|entry| is_dry_run && is_gone(entry)).for_each(end);
        Ok(chains(entries)
            .into_iter()
            .filter_map(|chain| Some((chain.latest.worktree.as_ref()?.path.clone(), chain)))
            .collect())
    }

    /// Makes `submission` a follow-up, with the conversation, the attempts and the spending so far.
    fn continue_job(&self, config: &Config, submission: &mut Submission, chain: &Chain) -> Result<()> {
        let latest = &chain.latest;
        submission.follows = Some(latest.id);
        submission.job.used_before = Some(latest.spent()).filter(|spent| !spent.is_nothing());
        submission.job.checked = latest.job.checked.filter(|checked| submission.job.has_attempt_after(*checked));
        let has_worked = |entry: &&Entry| entry.saved_conversation().is_some() || entry.turns > 0;
        if let Some(worked) =
            chain.launches().rfind(has_worked).filter(|entry| entry.request.runtime == submission.request.runtime)
        {
            let resumes = self.runtimes.find(&submission.request.runtime, config)?.features().resumes;
            self.go_on(submission, worked, resumes, "a restart");
        }
        Ok(())
    }
}

impl Checked {
    /// Checks a job as `run` would, and gives its shape.
    async fn add(&mut self, muster: &Muster, config: &Arc<Config>, submission: &mut Submission) -> Result<String> {
        let asked = &submission.asked;
        let shared = Request {
            name: None,
            prompt: None,
            worktree: None,
            branch: None,
            title: None,
            check: None,
            ..asked.clone()
        };
        let shape = serde_json::json!(shared).to_string();
        let start_key = (asked.cwd.clone(), asked.base.clone());
        let tree = submission.request.worktree.clone().expect("every job has one");
        let is_made = usable_manifest(&tree).is_some();
        if !self.branches.contains_key(&tree.repository) {
            let (git, top) = (muster.launcher().git(config, true)?, tree.repository.clone());
            self.branches
                .insert(tree.repository.clone(), muster.blocking(move |_| Source::at(&git, &top)?.branches()).await?);
        }
        let is_usual = asked.branch.is_none() && !self.branches[&tree.repository].contains(&tree.branch);
        if is_made {
            // Its base may be a branch that has moved on since.
            submission.asked.base = None;
        } else if let Some(start) = self.starts.get(&start_key).filter(|_| is_usual) {
            submission.start.clone_from(start);
        } else {
            *submission = muster.choose_start(config, submission.clone(), self.is_dry_run).await?;
            let warning = muster.left_in_checkout(config, submission).await;
            submission.warnings.extend(warning);
            self.starts.insert(start_key, submission.start.clone());
            let new: Vec<String> =
                submission.warnings.drain(..).filter(|warning| !self.warnings.contains(warning)).collect();
            self.warnings.extend(new);
        }
        if !self.prepared.contains_key(&shape) {
            self.prepared.insert(shape.clone(), muster.launcher().prepare(config, submission).await?);
        }
        Ok(shape)
    }
}
