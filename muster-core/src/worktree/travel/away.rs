//! The near side's manifest of a worktree on another machine. It says which checkout gets that work, and under which
//! branch, so the far side has no say in either.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::git::Repository;
use crate::model::caller::Caller;
use crate::model::record::Worktree;
use crate::sys::files::{private_dir, remove_file, replace};
use crate::worktree::manifest::VERSION;
use crate::worktree::ref_lock::{RefChange, RefLock};
use crate::worktree::repo::Repo;
use crate::worktree::{Git, Manifest, start};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Away {
    pub(in crate::worktree) machine: String,
    /// The commit that the checkout's branch of the same name was last set to.
    branch_at: Option<String>,
}

fn path_of(here: &Path, machine: &str) -> PathBuf {
    let mut path = here.as_os_str().to_owned();
    path.push(format!("@{machine}"));
    path.into()
}

impl Manifest {
    /// That of the worktree on `machine` which would be at `here` on this one.
    pub fn of_away(here: &Path, machine: &str) -> Option<Self> {
        Self::of(&path_of(here, machine)).filter(|found| found.away.is_some())
    }

    /// For `wanted`, which is to be on `machine`. It is not saved yet.
    pub fn new_away(wanted: Worktree, checkout: &Repository, machine: &str) -> Self {
        Self {
            version: VERSION,
            worktree: Worktree { path: path_of(&wanted.path, machine), ..wanted },
            common_dir: checkout.common_dir.clone(),
            git_dir: None,
            caller: Caller::Local,
            // No agent works here.
            has_had_no_fence: true,
            history: Default::default(),
            secrets: Vec::new(),
            distrusts_checkout: false,
            away: Some(Away { machine: machine.to_owned(), branch_at: None }),
        }
    }

    /// It is not synced: a batch writes thousands, and a lost one is made again from the other machine's record.
    pub fn save_away(&self) -> Result<()> {
        self.worktree.path.parent().map(private_dir).transpose()?;
        replace(&self.file(), &self.to_json()?)
    }

    /// For one that nothing was ever fetched for.
    pub fn discard_away(&self) -> Result<()> {
        remove_file(&self.file())
    }

    /// Keeps the far branch's `tip`, which the checkout has by now, and shows it as a branch there. Says why it is not
    /// shown, if that name is the user's.
    pub(super) fn publish_away(&mut self, checkout: &Repo, tip: &str) -> Result<Option<String>> {
        let (branch, name) = (self.worktree.branch.clone(), format!("refs/heads/{}", self.worktree.branch));
        let lock = RefLock::take(&self.worktree)?;
        lock.update(checkout, &[RefChange::set(self.branch_ref(), tip)], Some("muster: from its launch"))?;
        let present = checkout.refs(&[&name])?.remove(&name);
        let branch_at = self.away.as_ref().and_then(|away| away.branch_at.as_ref());
        let is_ours = match &present {
            Some(found) if found.value == tip => return Ok(None),
            Some(found) => !found.is_checked_out && Some(&found.value) == branch_at,
            None => start::require_free_branch(checkout, &branch).is_ok(),
        };
        if !is_ours {
            return Ok(Some(format!(
                "the branch {branch} is in other use here, so its commits are at {}",
                self.branch_ref()
            )));
        }
        let change = RefChange::replace(name, present.map(|found| found.value), tip);
        lock.update(checkout, &[change], Some("muster: from its launch"))?;
        drop(lock);
        self.amend(|manifest| {
            if let Some(away) = &mut manifest.away {
                away.branch_at = Some(tip.to_owned());
            }
        })?;
        Ok(None)
    }

    /// Removes what is here of a worktree that has been pruned there. Without `force` its branch stays if that has the
    /// only copy of a commit, and is then named.
    pub fn remove_away(&self, git: &Git, force: bool) -> Result<Option<String>> {
        let mut kept = None;
        if self.has_checkout() {
            let (checkout, name) = (self.checkout_repo(git), format!("refs/heads/{}", self.worktree.branch));
            let mut refs = checkout.refs(&[&name, &self.branch_ref()])?;
            let branch_at = self.away.as_ref().and_then(|away| away.branch_at.as_ref());
            refs.retain(|own, found| *own != name || (Some(&found.value) == branch_at && !found.is_checked_out));
            let tips: Vec<String> = refs.values().map(|found| found.value.clone()).collect();
            let mut changes = Vec::new();
            if !force {
                let mut saved = self.saved_commits(&checkout)?;
                let landed = self.history.landed(&checkout, &saved)?;
                // The far side has removed its uncommitted work as merged, and has not heard if that was undone.
                let undone = checkout.present(&Vec::from_iter(self.history.undone(&landed).cloned()))?;
                saved.extend(landed.into_iter().flat_map(|merge| merge.heads));
                saved.extend(self.worktree.base.clone());
                let is_unsaved = |tips: &[String]| {
                    Ok::<_, Error>(!tips.is_empty() && !checkout.commits_beyond(&["-1"], tips, &saved)?.is_empty())
                };
                if is_unsaved(&tips)? {
                    kept = refs.pop_first().map(|(name, _)| name);
                }
                if is_unsaved(&undone)? {
                    let name = format!("{}-unmerged", self.branch_ref());
                    changes.push(RefChange::set(&name, &undone[0]));
                    kept = Some(kept.map_or(name.clone(), |branch| format!("{branch}, with {name},")));
                }
            }
            changes.extend(refs.into_iter().map(|(name, found)| RefChange::delete(name, Some(found.value))));
            RefLock::take(&self.worktree)?.update(&checkout, &changes, None)?;
        }
        self.pass_on_merges()?;
        self.discard_away().map(|()| kept)
    }
}
