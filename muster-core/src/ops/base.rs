//! Where a launch's new worktree starts: `--base`, or else the checkout's `HEAD`.

use std::path::Path;
use std::sync::Arc;

use super::Muster;
use super::find::Names;
use super::worktree::usable_manifest;
use crate::config::{Config, project};
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::launch::Submission;
use crate::model::choice::GitMode;
use crate::model::record::Worktree;
use crate::worktree::merge::some_of;
use crate::worktree::start::Source;
use crate::worktree::{self, Git, Manifest};

/// The warning for a checkout that has uncommitted changes in `paths`.
pub(super) fn left_behind(mut paths: Vec<String>) -> Option<String> {
    // It is read from the checkout.
    paths.retain(|path| path != project::FILE);
    (!paths.is_empty()).then(|| format!("the checkout's uncommitted changes do not come along: {}", some_of(&paths)))
}

impl Muster {
    /// Fills in the commit to start from. What is wrong with it or with the branch is refused before anything is made.
    pub(super) async fn choose_start(
        &self,
        config: &Arc<Config>,
        mut submission: Submission,
        is_dry_run: bool,
    ) -> Result<Submission> {
        let Some(wanted) = submission.request.worktree.clone() else { return Ok(submission) };
        let existing = Manifest::of(&wanted.path);
        let usable = existing.as_ref().filter(|manifest| manifest.is_usable());
        submission.start = usable.and_then(|manifest| manifest.worktree.base.clone());
        if usable.is_some() && submission.asked.base.is_none() {
            return Ok(submission);
        }
        let git = self.launcher().git(config, submission.request.sandbox.confines())?;
        let choose = move |muster: &Self, spare: &Path| {
            let (source, asked) = (Source::at(&git, &wanted.repository)?, &submission.asked);
            // What a crash has left of a worktree is cleared up when it is made again, and its branch with it.
            if existing.is_none() {
                source.check_branch_name(&wanted.branch)?;
                source.require_free_branch(&wanted.branch)?;
            }
            let head = muster.fleet.heads.get(&wanted.repository).cloned();
            let start = match (&asked.base, source.require_settled()) {
                (Some(base), _) => muster.find_base(&git, &source, base, is_dry_run, spare)?,
                // Another machine has seen to it that its checkout is settled.
                (None, settled) if settled.is_ok() || head.is_some() => head.map_or_else(|| source.head(), Ok)?,
                (None, Err(error)) if wanted.git == GitMode::Private || asked.branch.is_some() => return Err(error),
                // A plain `--worktree` starts wherever the checkout is.
                (None, settled) => {
                    submission.warnings.extend(
                        settled.err().map(|error| format!("{}, and the worktree starts there", error.message())),
                    );
                    source.head()?
                }
            };
            match submission.start.replace(start.clone()) {
                Some(earlier) if earlier != start => {
                    let message = format!("the worktree `{}` exists, and started from another commit", wanted.name);
                    Err(Error::usage(message, "Leave out `--base`, or name another worktree."))
                }
                _ => Ok(submission),
            }
        };
        self.blocking(move |muster| muster.with_spare_dir(|spare| choose(&muster, spare))).await
    }

    /// A warning about what the new worktree of `submission` will lack. It reads every file's status, which takes a
    /// while, so it can be awaited while the worktree is made.
    pub(super) fn left_in_checkout(
        &self,
        config: &Config,
        submission: &Submission,
    ) -> impl Future<Output = Option<String>> {
        let is_new = |wanted: &&Worktree| usable_manifest(wanted).is_none();
        let repository = submission.request.worktree.as_ref().filter(is_new).map(|wanted| wanted.repository.clone());
        // A mirror has no files.
        let repository = repository.filter(|top| !worktree::travel::is_mirror(&self.caller_context.home, top));
        let confines = submission.request.sandbox.confines();
        async move {
            let (repository, git) = (repository?, self.launcher().git(config, confines));
            let look =
                move |muster: Self| muster.with_spare_dir(|spare| Source::at(&git?, &repository)?.uncommitted(spare));
            left_behind(self.blocking(look).await.or_trace("look for uncommitted changes")?)
        }
    }

    /// A name of git's comes first. A launch's name stands for all of its work, committed or not.
    pub(super) fn find_base(
        &self,
        git: &Git,
        source: &Source,
        base: &str,
        is_dry_run: bool,
        spare: &Path,
    ) -> Result<String> {
        let is_named = |manifest: &&Manifest| {
            manifest.is_from(source.repository()) && manifest.worktree.branch == base.trim_start_matches("refs/heads/")
        };
        if let Some(manifest) = worktree::all(&self.caller_context.home).iter().find(is_named)
            && manifest.is_usable()
            && manifest.can_be_read_by(git)
        {
            manifest.catch_up(git, spare, self.at_work_in(manifest)?.is_some())?;
        }
        if let Some(commit) = source.find(base)? {
            return Ok(commit);
        }
        if let Some((machine, id)) = self.far(base)? {
            return self.far_base(&machine, &id, source, spare);
        }
        let entry = self.find_by(base, Names::Whole).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::usage(
                format!("`--base {base}` names no commit, branch or launch"),
                "`git branch --all` lists the branches. If a remote has a new one, run `git fetch` first.",
            ),
            _ => error,
        })?;
        let mut manifest =
            self.worktree_of(&entry)?.filter(|found| found.is_from(source.repository())).ok_or_else(|| {
                let message = format!("{} has not started, or works on another repository", entry.label());
                Error::usage(message, "Name a launch that has worked on this one.")
            })?;
        self.require_at_rest(&manifest)?;
        let git = self.git_for(&manifest)?;
        manifest.work_as_commit(&git, &self.job_of(&entry)?, is_dry_run, spare)
    }
}
