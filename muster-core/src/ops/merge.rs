//! `merge`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Muster;
use super::chain::{chains, follow_up_command};
use super::far::{Call, FarWork, Machine, WorkOffer};
use super::find::Names;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::git::Repository;
use crate::model::choice::{JobVerdict, MergeOutcome};
use crate::model::entry::Entry;
use crate::model::is_default;
use crate::model::record::{Changes, CheckResult, Record};
use crate::worktree::Manifest;
use crate::worktree::merge::{Job, Outcome, Receipt, Target, some_of};
use crate::worktree::travel::Fetched;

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
fn why_left_out(record: &Record, force: bool) -> Option<String> {
    match record.verdict {
        None => Some(format!("it is {}", record.state)),
        Some(verdict) if verdict.is_good() || (force && verdict == JobVerdict::CheckFailed) => {
            record.worktree.is_none().then(|| "it has no worktree".to_owned())
        }
        Some(verdict) => Some(format!("its verdict is {verdict}")),
    }
}

pub(super) fn not_begun(entry: &Entry) -> Error {
    Error::new(ErrorKind::WrongState, format!("{} has done no work, since it is {}", entry.label(), entry.state()))
        .with_cure(format!("`muster show {}` tells more.", entry.label()))
}

/// A launch whose work is asked for.
enum Candidate {
    Here(Box<Entry>),
    Far(Machine, Box<Record>),
    /// What was typed, or a machine of the group, with why that does not answer.
    Unreachable(String, Error),
}

/// A worktree, with all that a merge must know of its job.
struct Ready<'a> {
    manifest: &'a mut Manifest,
    fetched: Option<Fetched>,
    job: Job,
    /// What to call the job's latest launch, and whether that has ended.
    latest: (String, bool),
}

/// Work that its machine has yet to hear was merged.
struct Untold {
    /// Its place among the results.
    index: usize,
    work: FarWork,
    receipt: Receipt,
}

impl Merged {
    /// A result to fill in. It says `refused` until the merge gets further.
    fn refused(launch_id: String, name: String, dry_run: bool) -> Self {
        Self {
            launch_id,
            name,
            dry_run,
            outcome: MergeOutcome::Refused,
            into: None,
            commit: None,
            changes: None,
            files: Vec::new(),
            conflicts_with: Vec::new(),
            resolve: None,
            error: None,
            warnings: Vec::new(),
        }
    }

    /// Whether the checkout really has the work now.
    fn has_landed(&self) -> bool {
        !self.dry_run && [MergeOutcome::Merged, MergeOutcome::UpToDate].contains(&self.outcome)
    }

    fn refuse_failed(&mut self, check: Option<CheckResult>, latest: &(String, bool), force: bool) -> Result<()> {
        let Some(check) = check.filter(|_| !force) else { return Ok(()) };
        self.resolve = follow_up_command(latest, MEND_REQUEST);
        Err(Error::refused(format!("its check {check}"), "Have that mended, or pass `--force`."))
    }
}

impl Muster {
    /// Brings each launch's work, committed or not, into the current branch of the checkout that its worktree was made
    /// from, in the order given. A launch that cannot be merged changes nothing, and the others are still merged.
    ///
    /// It fails, before anything is merged, if an id is unknown or a checkout is not on a branch.
    pub async fn merge(&self, ids: &[String], options: &MergeOptions) -> Result<Vec<Merged>> {
        self.require_local("merge")?;
        let (ids, options) = (ids.to_vec(), options.clone());
        self.blocking(move |muster| {
            let mut candidates = ids.iter().map(|id| muster.candidate(id)).collect::<Result<Vec<_>>>()?;
            if let Some(group) = &options.group {
                candidates.extend(muster.candidates_of(group)?);
            }
            muster.with_spare_dir(|spare| muster.merge_all(&candidates, ids.len(), &options, spare))
        })
        .await
    }

    fn candidate(&self, typed: &str) -> Result<Candidate> {
        let Some((machine, id)) = self.far(typed)? else {
            return Ok(Candidate::Here(Box::new(self.find_by(typed, Names::Whole)?)));
        };
        match machine.ask_now(Call::Find { id }) {
            Err(error) if error.kind() == ErrorKind::Unreachable => Ok(Candidate::Unreachable(typed.to_owned(), error)),
            found => Ok(Candidate::Far(machine, Box::new(found?))),
        }
    }

    fn candidates_of(&self, group: &str) -> Result<Vec<Candidate>> {
        let here = || {
            Ok(chains(self.group_entries(group)?)
                .into_iter()
                .map(|chain| Candidate::Here(Box::new(chain.latest)))
                .collect())
        };
        let Some(answers) = self.jobs_on_machines(group)? else {
            return here();
        };
        let mut candidates = Vec::new();
        let all: Result<Vec<Vec<Record>>> = answers.0.iter().map(|(_, answer)| answer.clone()).collect();
        let unplaced = all.ok().and_then(|all| self.require_all_placed(group, &all.concat()).err());
        for (machine, answer) in answers.0 {
            match answer {
                _ if machine.is_local() => candidates.extend(here()?),
                Ok(records) => candidates
                    .extend(records.into_iter().map(|record| Candidate::Far(machine.clone(), Box::new(record)))),
                Err(error) => candidates.push(Candidate::Unreachable(format!("@{}", machine.name), error)),
            }
        }
        candidates.extend(unplaced.map(|error| Candidate::Unreachable(group.to_owned(), error)));
        Ok(candidates)
    }

    /// The first `named` candidates were asked for one by one, and the rest by their group.
    fn merge_all(
        &self,
        candidates: &[Candidate],
        named: usize,
        options: &MergeOptions,
        spare: &Path,
    ) -> Result<Vec<Merged>> {
        // A candidate that fails here fails again below, where its error is reported.
        let manifests = candidates.iter().filter_map(|candidate| match candidate {
            Candidate::Here(entry) => self.worktree_of(entry).ok().flatten(),
            Candidate::Far(machine, record) => Some(self.far_work(machine, record, true).ok()?.manifest),
            Candidate::Unreachable(..) => None,
        });
        // In the order of their paths, so that two merges cannot each wait for the other.
        let checkouts: BTreeMap<PathBuf, Manifest> =
            manifests.map(|found| (self.checkout_for(&found), found)).collect();
        let mut targets = BTreeMap::new();
        for (index, (top, manifest)) in checkouts.into_iter().enumerate() {
            let (git, spare) = (self.git_for(&manifest)?, spare.join(format!("checkout-{index}")));
            let target = Target::open(&git, &top, &manifest, options.dry_run, &spare)?;
            targets.insert(top, target);
        }
        let (mut results, mut untold) = (Vec::new(), Vec::new());
        for (index, candidate) in candidates.iter().enumerate() {
            let (record, name) = match candidate {
                Candidate::Here(entry) => (entry.record(), self.name_in_commands(entry)),
                Candidate::Far(machine, record) => {
                    let name = record.name.as_deref().unwrap_or(&record.launch_id[..13]);
                    (Record::clone(record), format!("{name}@{}", machine.name))
                }
                Candidate::Unreachable(name, error) => {
                    results.push(Merged {
                        error: Some(error.to_string()),
                        ..Merged::refused(name.clone(), name.clone(), options.dry_run)
                    });
                    continue;
                }
            };
            let mut merged = Merged::refused(record.launch_id.clone(), name, options.dry_run);
            if let Some(why) = why_left_out(&record, options.force).filter(|_| index >= named) {
                results.push(Merged { outcome: MergeOutcome::LeftOut, error: Some(why), ..merged });
                continue;
            }
            let spare = spare.join(format!("launch-{index}"));
            let done = match candidate {
                Candidate::Here(entry) => self.merge_here(entry, &mut targets, options, &spare, &mut merged),
                Candidate::Far(machine, _) => self.far_work(machine, &record, true).and_then(|mut work| {
                    let receipt = self.merge_far(&mut work, &mut targets, options, &spare, &mut merged)?;
                    untold.extend(receipt.filter(|_| merged.has_landed()).map(|receipt| Untold {
                        index,
                        work,
                        receipt,
                    }));
                    Ok(())
                }),
                Candidate::Unreachable(..) => Ok(()),
            };
            results.push(Merged { error: done.err().map(|error| error.to_string()), ..merged });
        }
        self.tell_machines(untold, &mut results, spare);
        Ok(results)
    }

    /// Sends each mirror the checkout as it now is, so that `prune` there can see that the work is safe.
    fn tell_machines(&self, untold: Vec<Untold>, results: &mut [Merged], spare: &Path) {
        let mut heads = BTreeMap::new();
        for Untold { index, work, receipt } in untold {
            let top = self.checkout_for(&work.manifest);
            let head =
                heads.entry((work.key.clone(), top.clone())).or_insert_with(|| self.refresh_mirror(&work, &top, spare));
            let tell = |commit| work.machine.ask_now::<()>(Call::Merged { id: work.id, receipt, commit });
            if let Err(error) = head.clone().and_then(tell) {
                let why = error.message();
                results[index]
                    .warnings
                    .push(format!("its machine has not heard of the merge, since {why}; merge again before you prune"));
            }
        }
    }

    fn merge_here(
        &self,
        entry: &Entry,
        targets: &mut BTreeMap<PathBuf, Target>,
        options: &MergeOptions,
        spare: &Path,
        merged: &mut Merged,
    ) -> Result<()> {
        let mut manifest = self.worktree_of(entry)?.ok_or_else(|| not_begun(entry))?;
        let target = targets.get_mut(&self.checkout_for(&manifest)).ok_or_else(|| not_begun(entry))?;
        merged.into = Some(target.branch().to_owned());
        self.require_at_rest(&manifest)?;
        let latest = self.latest_in_commands(entry);
        merged.refuse_failed(self.failed_check(entry)?, &latest, options.force)?;
        // This fails if there is no fence, and a confined agent has worked there.
        self.git_for(&manifest)?;
        let ready = Ready { manifest: &mut manifest, fetched: None, job: self.job_of(entry)?, latest };
        ready.merge(target, options, spare, merged)?;
        if merged.has_landed() {
            self.mark_merged(entry).or_trace("note the merge");
        }
        Ok(())
    }

    /// Gives what its machine is to be told, once the work has landed.
    fn merge_far(
        &self,
        work: &mut FarWork,
        targets: &mut BTreeMap<PathBuf, Target>,
        options: &MergeOptions,
        spare: &Path,
        merged: &mut Merged,
    ) -> Result<Option<Receipt>> {
        let top = self.checkout_for(&work.manifest);
        let target = targets
            .get_mut(&top)
            .ok_or_else(|| Error::refused("its checkout has changed meanwhile", "Merge again."))?;
        merged.into = Some(target.branch().to_owned());
        let WorkOffer { job, failed_check, latest, mut offer } = work.ask(true)?;
        merged.refuse_failed(failed_check, &latest, options.force)?;
        let fetched = work.fetch(&self.git_for(&work.manifest)?, &top, &mut offer, spare)?;
        merged.warnings = offer.warnings;
        if fetched.is_none() {
            return Err(unfinished(&offer.unfinished.unwrap_or_default(), &latest, merged));
        }
        Ready { manifest: &mut work.manifest, fetched, job, latest }
            .merge(target, options, spare, merged)
            .map(|()| offer.work)
    }

    pub(super) fn mark_merged(&self, entry: &Entry) -> Result<()> {
        let latest = self.latest_of_job(entry);
        if latest.ending().is_some() {
            self.store()?.update(latest.id, |entry| entry.job.is_merged = true)?;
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
}

fn unfinished(command: &str, latest: &(String, bool), merged: &mut Merged) -> Error {
    let request = format!("Finish the `git {command}` that you began: resolve its conflicts, and commit.");
    merged.resolve = follow_up_command(latest, &request);
    Error::refused(
        format!("its worktree is in the middle of a `git {command}`"),
        "Have that finished, and merge again.",
    )
}

impl Ready<'_> {
    fn merge(self, target: &mut Target, options: &MergeOptions, spare: &Path, merged: &mut Merged) -> Result<()> {
        let outcome = target.merge(self.manifest, self.fetched.as_ref(), &self.job, options.squash, spare);
        merged.warnings.extend(target.take_warnings());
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
                    (!options.dry_run || with.is_empty()).then(|| follow_up_command(&self.latest, &request)).flatten();
                merged.conflicts_with = with;
            }
            Outcome::Unfinished { command } => return Err(unfinished(&command, &self.latest, merged)),
            Outcome::Blocked { files } => {
                merged.files = names(files);
                let message = format!("it would overwrite your uncommitted changes in {}", some_of(&merged.files));
                return Err(Error::refused(message, "Commit them, stash them or move them away, and merge again."));
            }
        }
        Ok(())
    }
}
