//! Brings a launch's work into the checkout's branch.
//!
//! The merge itself is made in git's object store, so a conflict leaves nothing to clear up. Only a finished commit is
//! then checked out. Git runs inside a fence throughout, and with no hooks.

mod committer;
mod history;
mod landing;
mod obstacles;
mod recovery;
mod target;
mod work;

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(super) use self::history::History;
use self::history::Merge;
pub(crate) use self::target::{Outcome, Target};
use self::work::Collector;
pub(crate) use self::work::Receipt;
use super::snapshot::Unfinished;
use super::{Git, Manifest, settings, start};
use crate::error::{Error, Result};

/// The most characters of a commit's first line.
const SUBJECT_LENGTH: usize = 72;

/// What a launch was asked to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    /// What to call the launch.
    pub label: String,
    /// The first line of each message to it, oldest first.
    pub messages: Vec<(Timestamp, String)>,
}

/// At most a few of `names`, for one line.
pub(crate) fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 5;
    let more = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    names[..names.len().min(SHOWN)].join(", ") + &more
}

impl Job {
    pub fn is_unfinished(&self, command: &str) -> Error {
        Error::refused(format!("{} is in the middle of a `git {command}`", self.label), "Have that finished first.")
    }

    fn subject(&self) -> String {
        let Some((_, line)) = self.messages.first() else { return format!("Work of {}", self.label) };
        match line.char_indices().nth(SUBJECT_LENGTH) {
            Some((end, _)) => format!("{}…", line[..end].rsplit_once(' ').map_or(&line[..end], |(words, _)| words)),
            None => line.clone(),
        }
    }

    /// The part of the job that came after `time`, if there is one.
    fn since(&self, time: Option<Timestamp>) -> Self {
        let later: Vec<_> = self.messages.iter().filter(|(at, _)| Some(*at) > time).cloned().collect();
        Self { label: self.label.clone(), messages: if later.is_empty() { self.messages.clone() } else { later } }
    }
}

impl Manifest {
    /// Before it is removed, tells the worktrees that started from its work which commits merged that.
    pub fn pass_on_merges(&self) -> Result<()> {
        for mut other in self.siblings() {
            let commits = other.worktree.base.as_ref().map(|base| self.history.merges_of(base)).unwrap_or_default();
            if !commits.is_empty() {
                other.amend(|other| other.history.base_merges.extend(commits))?;
            }
        }
        Ok(())
    }

    /// A commit in the checkout that has all of the worktree's work, for another worktree to start from.
    pub fn work_as_commit(&mut self, git: &Git, job: &Job, is_trial: bool, spare: &Path) -> Result<String> {
        self.collect(git, job, is_trial, spare)?
            .map(|(receipt, _)| receipt.commit)
            .map_err(|command| job.is_unfinished(command))
    }

    /// Gets all of the work into the checkout's objects. Gives it with what a person should hear, or else the command
    /// that git has stopped in.
    pub(super) fn collect(
        &mut self,
        git: &Git,
        job: &Job,
        is_trial: bool,
        spare: &Path,
    ) -> Result<Result<(Receipt, Vec<String>), &'static str>> {
        let checkout = start::checkout(git, &self.worktree.repository)?;
        let config = settings::list(&checkout.git, checkout.top())?;
        Ok(match Collector::new(git, checkout, &config, is_trial, spare)?.collect(self, job, spare)? {
            Ok(work) => Ok((work.receipt(), work.warnings)),
            Err(Unfinished { command }) => Err(command),
        })
    }

    /// Notes that the checkout's `commit` has the work of `receipt`.
    pub fn note_merge(&mut self, Receipt { commit: work, heads, fingerprint }: Receipt, commit: String) -> Result<()> {
        self.amend(|manifest| manifest.history.add(Merge { fingerprint, heads, work, commit, at: Timestamp::now() }))
    }
}
