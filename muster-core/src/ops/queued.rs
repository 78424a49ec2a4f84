//! Starts a launch that has waited: for a slot, for the job before it, or to run again.

use std::path::PathBuf;
use std::sync::Arc;

use super::Muster;
use super::find::Names;
use super::worktree::usable_manifest;
use crate::config::Config;
use crate::error::{ErrorContext, Result, Tolerate, Trace};
use crate::launch::Submission;
use crate::model::entry::Entry;
use crate::model::job::{Rerun, go_on_message};
use crate::runtime::Metering;
use crate::sys::files::{list_dir, remove_file, remove_tree};
use crate::worktree::Manifest;

/// `[budget] per_day`, if a runtime that reports its tokens as `metering` says can be held to it.
fn day_cap(config: &Config, metering: Metering) -> Option<f64> {
    config.budget.per_day.filter(|_| metering == Metering::EachCall)
}

impl Muster {
    /// Finds the launch that `--after` names.
    pub(super) fn resolve_after(&self, submission: &mut Submission) -> Result<()> {
        let find = |name: &String| self.find_by(&self.after_on(crate::model::record::LOCAL, name)?, Names::Whole);
        let first = submission.asked.after.as_ref().map(find).transpose()?;
        submission.job.after = first.map(|first| first.id);
        Ok(())
    }

    /// Starts a launch for which this process has been given a slot. A failure is recorded.
    pub(crate) async fn start_from_queue(&self, config: &Arc<Config>, asked: &Submission) -> Result<Entry> {
        let launcher = self.launcher();
        let prepare = async {
            let submission = self.bring_up_to_date(config, asked.clone()).await?;
            // A launch that has waited may have lost its display meanwhile.
            self.check_viewer(config, &submission).await?;
            match (launcher.prepare(config, &submission).await, submission.afresh()) {
                (Err(error), Some(afresh)) => {
                    tracing::warn!(%error, "its conversation cannot be opened, so it starts afresh");
                    Ok((launcher.prepare(config, &afresh).await?, afresh))
                }
                (prepared, _) => Ok((prepared?, submission)),
            }
        };
        match prepare.await {
            Ok((prepared, submission)) => self.start(config, &submission, prepared, &|_| {}).await,
            Err(error) => launcher.give_up(asked, &error).and(Err(error)),
        }
    }

    /// Whether `[budget] per_day` holds for a launch that starts now.
    pub(crate) fn is_under_day_cap(&self, config: &Config, submission: &Submission) -> bool {
        let runtime = self.runtimes.find(&submission.request.runtime, config);
        runtime.is_ok_and(|runtime| day_cap(config, runtime.features().metering).is_some())
    }

    /// Adds what has changed during the wait: the money that is left, an earlier run, and the work of the job before.
    async fn bring_up_to_date(&self, config: &Arc<Config>, mut submission: Submission) -> Result<Submission> {
        let entry = self.store()?.get(submission.request.id)?;
        let features = self.runtimes.find(&submission.request.runtime, config)?.features();
        let budget = &mut submission.request.limits.budget;
        budget.cost_left = entry.job.caps.cost.map(|cap| (cap - entry.spent().cost_usd.unwrap_or(0.0)).max(1e-6));
        budget.per_day = day_cap(config, features.metering);
        budget.needs_cost |= budget.per_day.is_some();
        budget.is_shared |= budget.per_day.is_some();
        if let Some(rerun) = &entry.job.rerun {
            let cause = if let Rerun::Retry { cause, .. } = rerun { cause } else { "a restart" };
            self.clear_earlier_run(&entry).await?;
            self.go_on(&mut submission, &entry, features.resumes, cause);
        }
        let tree = submission
            .request
            .worktree
            .as_ref()
            .filter(|tree| submission.asked.base.is_none() && usable_manifest(tree).is_none());
        if let Some((tree, first)) = tree.zip(entry.job.after) {
            let path = tree.path.clone();
            let start = self.blocking(move |muster| {
                let Some(first) = muster.store()?.find(first)?.filter(|first| first.worktree.is_some()) else {
                    return Ok(None);
                };
                // Without its worktree, which has been merged and pruned or is another repository's, the checkout counts.
                let manifest = first.worktree.as_ref().and_then(|tree| Manifest::of(&tree.path));
                let Some(mut manifest) = manifest.filter(|found| found.worktree.path.parent() == path.parent()) else {
                    return Ok(None);
                };
                let (git, job) = (muster.git_for(&manifest)?, muster.job_of(&first)?);
                muster.with_spare_dir(|spare| manifest.work_as_commit(&git, &job, false, spare)).map(Some)
            });
            submission.start = start.await?;
        }
        Ok(submission)
    }

    /// Has `submission` go on from where the run `earlier` stopped. `cause` completes "cut off by".
    pub(super) fn go_on(&self, submission: &mut Submission, earlier: &Entry, resumes: bool, cause: &str) {
        let conversation = earlier.saved_conversation().filter(|_| resumes);
        match (&earlier.job.rerun, &earlier.job.check, earlier.job.checked) {
            (Some(Rerun::FailedCheck), Some(check), Some(result)) => {
                let output = self.caller_context.home.state(earlier.id).check_output();
                submission.go_on_from(conversation, check.feedback(result, &output), true);
            }
            _ => submission.go_on_from(conversation, go_on_message(cause), false),
        }
    }

    /// Makes room for what the next run creates.
    async fn clear_earlier_run(&self, entry: &Entry) -> Result<()> {
        if let Some(placement) = entry.placement.as_ref().filter(|placement| !placement.closes_itself) {
            placement.close(&self.hosts).await.or_trace("close the terminal of the run before");
        }
        let run_dir = &self.caller_context.run_dir;
        remove_file(&run_dir.control_socket(entry.id))?;
        remove_file(&run_dir.host_socket(entry.id))?;
        if let Some(scratch) = &entry.scratch {
            crate::scratch::remove(scratch)?;
        }
        let state = self.caller_context.home.state(entry.id);
        let make_room = || {
            if state.agent().is_dir() {
                remove_tree(&state.earlier_agent())?;
            }
            std::fs::rename(state.agent(), state.earlier_agent()).tolerate(std::io::ErrorKind::NotFound)?;
            remove_tree(&state.path().join("setup"))
        };
        make_room().context(format_args!("clear {}", state.path().display()))?;
        let is_scrollback =
            |file: &&PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"scrollback."));
        list_dir(state.path()).iter().filter(is_scrollback).try_for_each(|file| remove_file(file))
    }
}
