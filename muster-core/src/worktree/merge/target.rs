//! The checkout that work is merged into: what is new to it, the merged tree, and the commit for that.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::history::Merge;
use super::landing::{Landing, Move};
use super::work::{Collector, Work};
use super::{Job, obstacles, some_of};
use crate::error::{Error, ErrorKind, Result};
use crate::model::record::Changes;
use crate::sys::files::{list_dir, private_dir, read_untrusted};
use crate::worktree::repo::{PathChange, Repo, items, path_of};
use crate::worktree::snapshot::Unfinished;
use crate::worktree::travel::Fetched;
use crate::worktree::{Git, Manifest, diff, settings, start};

/// The hooks that `git merge` and `git commit` would run.
const HOOKS: [&str; 5] = ["pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-merge"];
/// The most commits that the message of a squashed one lists.
const LISTED_COMMITS: &str = "--max-count=50";

pub(crate) enum Outcome {
    Merged {
        commit: String,
        changes: Changes,
    },
    UpToDate,
    /// With the earlier launches of this merge that changed the same files.
    Conflict {
        files: Vec<PathBuf>,
        with: Vec<String>,
    },
    /// The agent has stopped in the middle of this command of git's.
    Unfinished {
        command: String,
    },
    /// The user's uncommitted changes are in these.
    Blocked {
        files: Vec<PathBuf>,
    },
}

/// A checkout that work is merged into, one launch after another.
pub(crate) struct Target {
    collector: Collector,
    /// Unset in a dry run.
    landing: Option<Landing>,
    branch: String,
    head: String,
    /// The launches merged so far, each with the files that it changed.
    merged: Vec<(String, HashSet<PathBuf>)>,
    /// What a person should hear, once.
    warnings: Vec<String>,
    skipped_hooks: Vec<&'static str>,
    has_drivers: bool,
    /// The files that a filter or a merge driver may be run from. They run with the checkout writable.
    scripts: HashSet<PathBuf>,
}

impl Target {
    /// The checkout at `top`, which `of` was made from or shares its repository with.
    pub fn open(git: &Git, top: &Path, of: &Manifest, is_dry_run: bool, spare: &Path) -> Result<Self> {
        of.require_checkout()?;
        let checkout = start::checkout(git, top)?;
        if checkout.place.is_beside_its_worktrees() {
            let message = format!("{} has no files of its own to merge into", top.display());
            return Err(Error::usage(message, "Run `muster merge` in the working tree that is to get the work."));
        }
        let config = settings::list(&checkout.git, top)?;
        let landing = (!is_dry_run).then(|| Landing::open(&checkout, &of.worktree)).transpose()?;
        let mut warnings = Vec::new();
        if landing.as_ref().map(|landing| landing.recover(spare)).transpose()? == Some(true) {
            warnings.push("an earlier merge had been cut short, and was finished first".to_owned());
        }
        let branch = start::require_branch(&checkout, "")?;
        let head = start::head(&checkout)?;
        let has_drivers = config.iter().any(|it| it.key.starts_with("merge.") && it.key.ends_with(".driver"));
        let commands = config.iter().filter(|it| it.key.starts_with("filter.") || it.key.ends_with(".driver"));
        let words = commands.flat_map(|it| it.value.split([' ', '"', '\'']).filter(|word| word.contains(['/', '.'])));
        let scripts =
            words.filter_map(|word| Some(top.join(word).strip_prefix(top).ok()?.components().collect())).collect();
        let skipped_hooks = active_hooks(&checkout, &config);
        let collector = Collector::new(git, checkout, &config, is_dry_run, spare)?;
        Ok(Self { collector, landing, branch, head, merged: Vec::new(), warnings, skipped_hooks, has_drivers, scripts })
    }

    pub fn branch(&self) -> &str {
        self.branch.trim_start_matches("refs/heads/")
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// `fetched` is the work of a worktree on another machine. `spare` is a directory of this call's own.
    pub fn merge(
        &mut self,
        manifest: &mut Manifest,
        fetched: Option<&Fetched>,
        job: &Job,
        squash: bool,
        spare: &Path,
    ) -> Result<Outcome> {
        let earlier = manifest.history.landed(&self.collector.checkout, std::slice::from_ref(&self.head))?;
        let began = job.messages.first().map(|(at, _)| *at);
        let job = job.since(earlier.last().map(|merge| merge.at));
        let collected = match fetched {
            Some(fetched) => Ok(self.collector.adopt(fetched, &job)?),
            None => self.collector.collect(manifest, &job, spare)?,
        };
        let mut work = match collected {
            Ok(work) => work,
            Err(Unfinished { command }) => return Ok(Outcome::Unfinished { command: command.to_owned() }),
        };
        self.warnings.append(&mut work.warnings);
        if earlier.iter().any(|merge| merge.fingerprint == work.fingerprint) {
            return Ok(Outcome::UpToDate);
        }
        let has_news = self.has_news(manifest, &mut work)?;
        if fetched.is_none() {
            let own = manifest.own_repo(&self.collector.git)?;
            let known: Vec<String> = [self.head.clone()].into_iter().chain(work.heads.clone()).collect();
            self.warnings.extend(manifest.work_on_the_side(&own, &known)?);
        }
        let last = earlier.last().map(|last| self.builds_on(manifest, &work, last, began)).transpose()?.flatten();
        if !has_news && last.is_none() {
            return self.note(manifest, &work, self.head.clone()).map(|()| Outcome::UpToDate);
        }
        let shared: Vec<String> = last.into_iter().chain(self.merged_base(manifest, &work)?).collect();
        let tree = match self.merge_trees(manifest, &work, &shared)? {
            Ok(tree) => tree,
            Err(files) => {
                let overlaps =
                    |(_, changed): &&(String, HashSet<PathBuf>)| files.iter().any(|file| changed.contains(file));
                let with = self.merged.iter().filter(overlaps).map(|(label, _)| label.clone()).collect();
                return Ok(Outcome::Conflict { files, with });
            }
        };
        let Collector { checkout, committer, .. } = &self.collector;
        let changes = checkout.changes(&self.head, &tree)?;
        if changes.is_empty() && (squash || !work.is_committed || !has_news) {
            return self.note(manifest, &work, self.head.clone()).map(|()| Outcome::UpToDate);
        }
        if let Some(change) = changes.iter().find(|change| self.scripts.contains(&change.path)) {
            let message =
                format!("it changes {}, which your git config runs on files as they are merged", change.path.display());
            return Err(Error::refused(message, "Read that change, and commit it in the checkout yourself first."));
        }
        let is_parent = !squash && work.commit != self.head;
        let parents: Vec<String> =
            [self.head.clone()].into_iter().chain(is_parent.then(|| work.commit.clone())).collect();
        let commit =
            committer.commit(checkout, &tree, &parents, &self.message(manifest, &job, &work, &earlier, squash)?)?;
        let numbers = checkout.diff_trees(&["--numstat", "-M"], &self.head, &tree)?;
        self.note(manifest, &work, commit.clone())?;
        checkout.git.checkpoint("merge-committed");
        let files = self.land(&job, &commit, &changes, spare)?;
        if !files.is_empty() {
            return Ok(Outcome::Blocked { files });
        }
        self.warn_of_what_is_left(&changes);
        self.merged.push((job.label, changes.into_iter().map(|change| change.path).collect()));
        self.head.clone_from(&commit);
        Ok(Outcome::Merged { commit, changes: diff::count(&numbers) })
    }

    /// Whether the checkout lacks any of the work. An agent that has left its branch for one with nothing new has its
    /// work on that branch.
    fn has_news(&mut self, manifest: &Manifest, work: &mut Work) -> Result<bool> {
        let checkout = &self.collector.checkout;
        let is_new = !work.is_committed || !checkout.contains(&self.head, &work.commit)?;
        let branch = checkout.commit(&manifest.branch_ref())?.filter(|tip| !work.heads.contains(tip));
        let known = || [self.head.clone(), work.commit.clone()];
        match branch {
            Some(tip) if !checkout.commits_beyond(&["-1"], std::slice::from_ref(&tip), &known())?.is_empty() => {
                if is_new {
                    let branch = &manifest.worktree.branch;
                    self.warnings
                        .push(format!("{branch} has commits that the worktree's HEAD lacks; they were left out"));
                } else {
                    work.heads = vec![tip.clone()];
                    work.commit = tip;
                }
                Ok(true)
            }
            _ => Ok(is_new),
        }
    }

    /// The merged tree, or else the files that conflict.
    ///
    /// `shared` has the commits whose changes both sides have, though not both in their histories: work that was squashed,
    /// or was uncommitted when it was merged. Without them, a later change to the same lines would be a conflict.
    fn merge_trees(&self, manifest: &Manifest, work: &Work, shared: &[String]) -> Result<Result<String, Vec<PathBuf>>> {
        let Collector { checkout, committer, .. } = &self.collector;
        let mut sides = [self.head.clone(), work.commit.clone()];

        if !shared.is_empty() {
            for side in &mut sides {
                let parents: Vec<String> =
                    [side.clone()].into_iter().chain(shared.iter().filter(|it| *it != side).cloned()).collect();
                *side = committer.temporary_commit(checkout, &format!("{side}^{{tree}}"), &parents)?;
            }
        }
        let merge = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", &sides[0], &sides[1]];
        // Git gives a merge driver its files at the top of the checkout.
        let writable: Vec<&Path> =
            [&*checkout.objects].into_iter().chain(self.has_drivers.then(|| checkout.top())).collect();
        let merged =
            checkout.git.clone().protecting(checkout.place.trusted_files()).ask(checkout.top(), &writable, &merge);
        let (is_clean, printed) = merged.map_err(|error| explain(error, checkout, manifest, &sides))?;
        let mut items = items(&printed);
        let tree = String::from_utf8_lossy(items.next().unwrap_or_default()).into_owned();
        Ok(if is_clean { Ok(tree) } else { Err(items.filter(|item| !item.is_empty()).map(path_of).collect()) })
    }

    /// The work that the merge `last` took, if today's is a later version of it. What it no longer has is then taken back.
    ///
    /// After a reset that is so only within one job, which began at `began`. Another job may just have started afresh.
    fn builds_on(
        &self,
        manifest: &Manifest,
        work: &Work,
        last: &Merge,
        began: Option<Timestamp>,
    ) -> Result<Option<String>> {
        let checkout = &self.collector.checkout;
        let [earlier, branch] = checkout.resolve([&last.work, &manifest.branch_ref()])?;
        let is_later = earlier.is_some()
            && !checkout.contains(&work.commit, &last.commit)?
            && branch.map_or(Ok(true), |tip| checkout.contains(&work.commit, &tip))?
            && (began.is_some_and(|at| at < last.at)
                || last.heads.first().map_or(Ok(false), |head| checkout.contains(&work.commit, head))?);
        Ok(earlier.filter(|_| is_later))
    }

    /// The commit that the worktree started from, if that is another's work and has been merged since.
    fn merged_base(&self, manifest: &Manifest, work: &Work) -> Result<Option<String>> {
        let checkout = &self.collector.checkout;
        let Some(base) = manifest.worktree.base.as_ref().filter(|base| **base != self.head) else { return Ok(None) };
        let mut commits = manifest.history.base_merges.clone();
        commits.extend(manifest.siblings().iter().flat_map(|other| other.history.merges_of(base)));
        for commit in commits {
            if checkout.commit(&commit)?.is_some() && checkout.contains(&self.head, &commit)? {
                return Ok(checkout.contains(&work.commit, base)?.then(|| base.clone()));
            }
        }
        Ok(None)
    }

    fn message(&self, manifest: &Manifest, job: &Job, work: &Work, earlier: &[Merge], squash: bool) -> Result<String> {
        let (subject, trailer) = (job.subject(), format!("Muster-Launch: {}", job.label));
        if !squash {
            return Ok(format!("Merge {}: {subject}\n\n{trailer}", manifest.worktree.branch));
        }
        let known = earlier.iter().flat_map(|merge| &merge.heads).chain([&self.head]);
        let options = ["--no-merges", "--reverse", LISTED_COMMITS, "--format=* %<(200,trunc)%s"];
        let listed = self.collector.checkout.commits_beyond(&options, &work.heads, known)?;
        let listed: Vec<&str> =
            listed.iter().filter(|line| line.starts_with('*')).map(|line| line.trim_end()).collect();
        let paragraphs = [subject, listed.join("\n"), trailer];
        Ok(paragraphs.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n"))
    }

    /// Has the manifest say that the checkout's `commit` has the work.
    fn note(&self, manifest: &mut Manifest, work: &Work, commit: String) -> Result<()> {
        match self.landing {
            Some(_) => manifest.note_merge(work.receipt(), commit),
            None => Ok(()),
        }
    }

    /// Gives the user's files that are in the way, if any are.
    fn land(&self, job: &Job, commit: &str, changes: &[PathChange], spare: &Path) -> Result<Vec<PathBuf>> {
        private_dir(spare)?;
        let planned = Move::new(&self.branch, &self.head, commit, format!("muster merge {}", job.label));
        match &self.landing {
            Some(landing) => landing.land(&planned, changes, spare),
            None => obstacles::find(&self.collector.checkout, changes, &[], spare),
        }
    }

    fn warn_of_what_is_left(&mut self, changes: &[PathChange]) {
        let moved = changes.iter().filter(|change| change.new.as_ref().is_some_and(|new| new.is_submodule()));
        let moved: Vec<String> = moved.map(|change| change.path.display().to_string()).collect();
        if !moved.is_empty() {
            self.warnings
                .push(format!("`git submodule update --init --recursive` brings {} up to date", some_of(&moved)));
        }
        if !self.skipped_hooks.is_empty() {
            let hooks = std::mem::take(&mut self.skipped_hooks).join(", ");
            self.warnings
                .push(format!("a merge runs no hooks, since they could run an agent's code; you have {hooks}"));
        }
    }
}

/// Puts the failures of `git merge-tree` that have a cure in plain words.
fn explain(error: Error, checkout: &Repo, manifest: &Manifest, [ours, theirs]: &[String; 2]) -> Error {
    if error.message().contains("usage: git merge-tree") || error.message().contains("--write-tree") {
        return Error::unavailable("this git is too old for `muster merge`", "Install git 2.38 or newer.");
    }
    if checkout.git.ask(checkout.top(), &[], &["merge-base", ours, theirs]).is_ok_and(|(has_one, _)| !has_one) {
        let base = manifest.worktree.base.as_deref().unwrap_or_default();
        let cure = format!("To take its files as they are, first run `muster exec ID -- git reset --soft {base:.12}`.");
        return Error::new(ErrorKind::Refused, "its commits share no history with the checkout's").with_cure(cure);
    }
    error
}

/// Those of [`HOOKS`] that the checkout has, apart from the ones that git-lfs installs.
fn active_hooks(checkout: &Repo, config: &[settings::Setting]) -> Vec<&'static str> {
    // Muster's own command line turns them off.
    let named = config.iter().rfind(|setting| setting.key == "core.hookspath" && setting.scope != "command");
    let named = named.map(|setting| checkout.top().join(&setting.value));
    let present = list_dir(&named.unwrap_or_else(|| checkout.place.common_dir.join("hooks")));
    let is_active = |path: &PathBuf| !read_untrusted(path).is_ok_and(|script| script.contains("git lfs post-merge"));
    HOOKS.into_iter().filter(|name| present.iter().any(|path| path.ends_with(name) && is_active(path))).collect()
}
