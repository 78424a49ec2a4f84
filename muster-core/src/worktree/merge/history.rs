//! What a worktree's manifest remembers of the merges that took its work.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::worktree::repo::Repo;

/// Older ones are forgotten.
const KEPT: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::worktree) struct History {
    /// Each is noted before it is made, so it counts only if the checkout has its commit.
    merges: Vec<Merge>,
    /// The fingerprint of the latest uncommitted work that was given a commit, and that commit.
    pub(super) committed: Option<(String, String)>,
    /// The commits that merged its base, which was the work of a worktree that has been pruned.
    pub(super) base_merges: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::worktree) struct Merge {
    /// Of the worktree as it was.
    pub fingerprint: String,
    /// The worktree's own commits that it took in.
    pub heads: Vec<String>,
    /// The commit that had all of the work.
    pub(super) work: String,
    /// The checkout's commit that has it.
    pub(super) commit: String,
    pub(super) at: jiff::Timestamp,
}

impl History {
    pub(super) fn add(&mut self, merge: Merge) {
        self.merges.push(merge);
        self.merges.drain(..self.merges.len().saturating_sub(KEPT));
    }

    /// The commits of the merges that took `commit` as the work, or as what the work stood on.
    pub(super) fn merges_of(&self, commit: &String) -> Vec<String> {
        let took_it = |merge: &&Merge| merge.work == *commit || merge.heads.contains(commit);
        self.merges.iter().filter(took_it).map(|merge| merge.commit.clone()).collect()
    }

    /// The work of the latest merge, unless one of `landed` has it.
    pub fn undone(&self, landed: &[Merge]) -> Option<&String> {
        self.merges.last().map(|merge| &merge.work).filter(|work| landed.iter().all(|merge| merge.work != **work))
    }

    /// The merges whose commits one of `tips` reaches, oldest first.
    pub fn landed(&self, checkout: &Repo, tips: &[String]) -> Result<Vec<Merge>> {
        if self.merges.is_empty() {
            return Ok(Vec::new());
        }
        let commits: Vec<String> = self.merges.iter().map(|merge| merge.commit.clone()).collect();
        let present = checkout.commits_beyond(&["--no-walk"], &commits, [])?;
        let outside = checkout.commits_beyond(&[], &commits, tips)?;
        let has_landed = |merge: &&Merge| present.contains(&merge.commit) && !outside.contains(&merge.commit);
        Ok(self.merges.iter().filter(has_landed).cloned().collect())
    }
}
