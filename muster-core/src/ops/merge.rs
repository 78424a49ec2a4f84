//! `merge`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Muster;
use super::find::Names;
use super::group::chains;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::git::Repository;
use crate::model::choice::{JobVerdict, MergeOutcome};
use crate::model::entry::Entry;
use crate::model::is_default;
use crate::model::record::Changes;
use crate::worktree::Manifest;
use crate::worktree::merge::{Outcome, Target, some_of};

/// How to merge.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct MergeOptions {
    /// Makes one commit of each launch's work, in place of a merge commit.
    pub squash: bool,
    /// Only says what would happen.
    pub dry_run: bool,
    /// Also takes work whose check failed.
    pub force: bool,
    /// Also takes the good work of this group: the jobs that are `passed`, `unchecked` or `no-changes`.
    pub group: Option<String>,
}

/// What became of one launch's work.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Merged {
    /// The launch.
    pub launch_id: String,
    /// What to call it in a command.
    pub name: String,
    /// Nothing was really merged.
    pub dry_run: bool,
    /// Whether the checkout has the work.
    pub outcome: MergeOutcome,
    /// The checkout's branch.
    #[serde(skip_serializing_if = "is_default")]
    pub into: Option<String>,
    /// The commit that was made there.
    #[serde(skip_serializing_if = "is_default")]
    pub commit: Option<String>,
    /// What that commit changed.
    #[serde(skip_serializing_if = "is_default")]
    pub changes: Option<Changes>,
    /// The files that conflict, or in which the user's own uncommitted changes are in the way.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<String>,
    /// The earlier launches of this merge that changed the conflicting files.
    #[serde(skip_serializing_if = "is_default")]
    pub conflicts_with: Vec<String>,
    /// A shell command that asks the launch's agent to put things right.
    #[serde(skip_serializing_if = "is_default")]
    pub resolve: Option<String>,
    /// Why it was refused, with the cure, or why it was left out.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// What a person should know besides.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

/// What an agent is asked when its last check has failed.
pub(super) const MEND_REQUEST: &str = "The check still fails. Mend that.";

/// Why a merge of its group does not take a launch's work.
fn why_left_out(entry: &Entry, force: bool) -> Option<String> {
    match entry.verdict() {
        None => Some(format!("it is {}", entry.state())),
        Some(verdict) if verdict.is_good() || (force && verdict == JobVerdict::CheckFailed) => {
            entry.worktree.is_none().then(|| "it has no worktree".to_owned())
        }
        Some(verdict) => Some(format!("its verdict is {verdict}")),
    }
}

impl Muster {
    /// Brings each launch's work, committed or not, into the current branch of the checkout that its worktree was made
    /// from, in the order given. A launch that cannot be merged changes nothing, and the others are still merged.
    ///
    /// It fails, before anything is merged, if an id is unknown or a checkout is not on a branch.
    pub async fn merge(&self, ids: &[String], options: &MergeOptions) -> Result<Vec<Merged>> {
        self.require_local("merge")?;
        let mut entries = ids.iter().map(|id| self.find_by(id, Names::Whole)).collect::<Result<Vec<_>>>()?;
        let named = entries.len();
        if let Some(group) = &options.group {
            entries.extend(chains(self.group_entries(group)?).into_iter().map(|chain| chain.latest));
        }
        let options = options.clone();
        self.blocking(move |muster| muster.with_spare_dir(|spare| muster.merge_all(&entries, named, &options, spare)))
            .await
    }

    /// The first `named` entries were asked for one by one, and the rest by their group.
    fn merge_all(&self, entries: &[Entry], named: usize, options: &MergeOptions, spare: &Path) -> Result<Vec<Merged>> {
        // In the order of their paths, so that two merges cannot each wait for the other.
        let manifests = entries.iter().filter_map(|entry| self.worktree_of(entry).ok().flatten());
        let checkouts: BTreeMap<PathBuf, Manifest> =
            manifests.map(|found| (self.checkout_for(&found), found)).collect();
        let mut targets = BTreeMap::new();
        for (index, (top, manifest)) in checkouts.into_iter().enumerate() {
            let (git, spare) = (self.git_for(&manifest)?, spare.join(format!("checkout-{index}")));
            let target = Target::open(&git, &top, &manifest, options.dry_run, &spare)?;
            targets.insert(top, target);
        }
        let merge = |(index, entry): (usize, &Entry)| {
            let mut merged = Merged {
                launch_id: entry.id.to_string(),
                name: self.name_in_commands(entry),
                dry_run: options.dry_run,
                outcome: MergeOutcome::Refused,
                into: None,
                commit: None,
                changes: None,
                files: Vec::new(),
                conflicts_with: Vec::new(),
                resolve: None,
                error: None,
                warnings: Vec::new(),
            };
            if let Some(why) = why_left_out(entry, options.force).filter(|_| index >= named) {
                return Merged { outcome: MergeOutcome::LeftOut, error: Some(why), ..merged };
            }
            let spare = spare.join(format!("launch-{index}"));
            merged.error =
                self.merge_one(entry, &mut targets, options, &spare, &mut merged).err().map(|error| error.to_string());
            merged
        };
        Ok(entries.iter().enumerate().map(merge).collect())
    }

    fn merge_one(
        &self,
        entry: &Entry,
        targets: &mut BTreeMap<PathBuf, Target>,
        options: &MergeOptions,
        spare: &Path,
        merged: &mut Merged,
    ) -> Result<()> {
        let not_begun = || {
            Error::new(
                ErrorKind::WrongState,
                format!("{} has done no work, since it is {}", entry.label(), entry.state()),
            )
            .with_cure(format!("`muster show {}` tells more.", entry.label()))
        };
        let mut manifest = self.worktree_of(entry)?.ok_or_else(not_begun)?;
        let target = targets.get_mut(&self.checkout_for(&manifest)).ok_or_else(not_begun)?;
        merged.into = Some(target.branch().to_owned());
        self.require_at_rest(&manifest)?;
        let latest = self.latest_of_job(entry);
        let launches = [self.launches_of_job(entry)?, self.later_launches(entry)].concat();
        if let Some(check) =
            launches.iter().rev().find_map(|launch| launch.job.checked).filter(|check| !check.passed && !options.force)
        {
            merged.resolve = self.follow_up(entry, MEND_REQUEST);
            return Err(Error::refused(format!("its check {check}"), "Have that mended, or pass `--force`."));
        }
        // This fails if there is no fence, and a confined agent has worked there.
        self.git_for(&manifest)?;
        let outcome = target.merge(&mut manifest, &self.job_of(entry)?, options.squash, spare);
        merged.warnings = target.take_warnings();
        let names = |files: Vec<PathBuf>| files.iter().map(|file| file.to_string_lossy().into_owned()).collect();
        match outcome? {
            Outcome::UpToDate => merged.outcome = MergeOutcome::UpToDate,
            Outcome::Merged { commit, changes } => {
                merged.outcome = MergeOutcome::Merged;
                merged.commit = (!options.dry_run).then_some(commit);
                merged.changes = Some(changes);
            }
            Outcome::Conflict { files, with } => {
                let request = format!(
                    "Your work conflicts with {0}. Commit it, run `git merge {0}`, resolve the conflicts, and commit.",
                    target.branch()
                );
                merged.outcome = MergeOutcome::Conflict;
                merged.files = names(files);
                // In a dry run the branch lacks what it conflicts with.
                merged.resolve =
                    (!options.dry_run || with.is_empty()).then(|| self.follow_up(entry, &request)).flatten();
                merged.conflicts_with = with;
            }
            Outcome::Unfinished { command } => {
                let request = format!("Finish the `git {command}` that you began: resolve its conflicts, and commit.");
                merged.resolve = self.follow_up(entry, &request);
                let message = format!("its worktree is in the middle of a `git {command}`");
                return Err(Error::refused(message, "Have that finished, and merge again."));
            }
            Outcome::Blocked { files } => {
                merged.files = names(files);
                let message = format!("it would overwrite your uncommitted changes in {}", some_of(&merged.files));
                return Err(Error::refused(message, "Commit them, stash them or move them away, and merge again."));
            }
        }
        if !options.dry_run && merged.outcome != MergeOutcome::Conflict && latest.ending().is_some() {
            self.store()?.update(latest.id, |entry| entry.job.is_merged = true).or_trace("note the merge");
        }
        Ok(())
    }

    /// The checkout that the worktree was made from. If that has no files, as the top of a `.bare` layout, or is gone,
    /// it is the caller's working tree of the same repository.
    fn checkout_for(&self, manifest: &Manifest) -> PathBuf {
        let own = &manifest.worktree.repository;
        let is_usable =
            Repository::containing(own).is_some_and(|found| found.top == *own && !found.is_beside_its_worktrees());
        let callers = self.caller_context.cwd.as_deref().and_then(Repository::containing);
        let is_another =
            |found: &Repository| manifest.is_from(found) && !found.top.starts_with(self.caller_context.home.path());
        callers.filter(|found| !is_usable && is_another(found)).map_or_else(|| own.clone(), |found| found.top)
    }

    /// Its name, unless that now stands for another launch.
    pub(super) fn name_in_commands(&self, entry: &Entry) -> String {
        let name = entry.address().map(|address| address.display);
        name.filter(|name| self.find(name).is_ok_and(|found| found.id == entry.id)).unwrap_or_else(|| entry.id.short())
    }

    fn later_launches(&self, entry: &Entry) -> Vec<Entry> {
        let later = |entry: &Entry| self.store().ok()?.current(entry.resumed_by?).ok();
        std::iter::successors(later(entry), later).collect()
    }

    fn latest_of_job(&self, entry: &Entry) -> Entry {
        self.later_launches(entry).pop().unwrap_or_else(|| entry.clone())
    }

    /// The command that gives `request` to the latest launch of the job.
    pub(super) fn follow_up(&self, entry: &Entry, request: &str) -> Option<String> {
        let latest = self.latest_of_job(entry);
        let name = self.name_in_commands(&latest);
        let words = match latest.state().has_ended() {
            true => vec!["muster", "resume", &name, "--wait", "--prompt", request],
            false => vec!["muster", "send", &name, "--wait", request],
        };
        shlex::try_join(words).ok()
    }
}
