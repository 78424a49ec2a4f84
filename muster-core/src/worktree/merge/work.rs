//! Gets all of a launch's work into the checkout's objects, as one commit.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Job;
use super::committer::Committer;
use crate::error::{Error, Result};
use crate::worktree::repo::{Repo, inner_repository};
use crate::worktree::settings::Setting;
use crate::worktree::snapshot::{Snapshot, Unfinished};
use crate::worktree::travel::Fetched;
use crate::worktree::{Git, Manifest, lfs};

pub(super) struct Work {
    pub commit: String,
    /// The commits of the worktree's own that it is, or stands on.
    pub heads: Vec<String>,
    pub fingerprint: String,
    pub is_committed: bool,
    pub warnings: Vec<String>,
    /// The commit that it came as from another machine, which later jobs there may stand on.
    far_commit: Option<String>,
}

/// What a manifest notes of work that was merged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(in crate::worktree) commit: String,
    pub(in crate::worktree) heads: Vec<String>,
    pub(super) fingerprint: String,
}

impl Receipt {
    pub(in crate::worktree) fn is_committed(&self) -> bool {
        self.heads == [self.commit.clone()]
    }
}

impl Work {
    pub fn receipt(&self) -> Receipt {
        let commit = self.far_commit.as_ref().unwrap_or(&self.commit).clone();
        Receipt { commit, heads: self.heads.clone(), fingerprint: self.fingerprint.clone() }
    }
}

/// Takes work into one checkout.
pub(super) struct Collector {
    pub git: Git,
    pub checkout: Repo,
    pub committer: Committer,
    /// Only the objects that a merge needs are taken, and those into a spare directory.
    pub is_trial: bool,
}

impl Collector {
    pub fn new(git: &Git, checkout: Repo, config: &[Setting], is_trial: bool, spare: &Path) -> Result<Self> {
        let committer = Committer::new(git, &checkout, config, spare, is_trial)?;
        let checkout = if is_trial { checkout.writing_to(&spare.join("trial"))? } else { checkout };
        Ok(Self { git: git.clone(), checkout, committer, is_trial })
    }

    /// What is not committed gets a commit on top of the worktree's `HEAD`. The worktree stays as it is.
    pub fn collect(&self, manifest: &mut Manifest, job: &Job, spare: &Path) -> Result<Result<Work, Unfinished>> {
        let git = &self.git;
        let mut warnings = manifest.catch_up(git, spare, false)?;
        if !self.is_trial {
            let left = manifest.bring_submodules(git, spare)?.into_iter().filter(|module| !module.unsaved.is_empty());
            warnings.extend(left.map(|module| {
                format!(
                    "the checkout has no submodule `{}`, so its commits stay in the worktree",
                    module.name.display()
                )
            }));
        }
        let own = manifest.own_repo(git)?;
        let snapshot = Snapshot::take(&own, manifest.worktree.base.as_deref(), &spare.join("snapshot"))?;
        if let Some(unfinished) = snapshot.unfinished() {
            return Ok(Err(unfinished));
        }
        let (heads, fingerprint, is_committed) =
            (snapshot.heads.clone(), snapshot.fingerprint(), snapshot.is_committed());
        let earlier = manifest.history.committed.clone().filter(|(of, _)| *of == fingerprint);
        let commit = match earlier.map(|(_, commit)| self.checkout.commit(&commit)).transpose()?.flatten() {
            Some(commit) => commit,
            None => self.store(manifest, snapshot, &self.checkout, self.checkout.top(), &job.subject())?,
        };
        if !is_committed && !self.is_trial {
            manifest.amend(|manifest| manifest.history.committed = Some((fingerprint.clone(), commit.clone())))?;
        }
        Ok(Ok(Work { commit, heads, fingerprint, is_committed, warnings, far_commit: None }))
    }

    /// The same for work from another machine. What was not committed there is signed here, if the user signs.
    pub fn adopt(&self, Fetched { commit: far, is_committed }: &Fetched, job: &Job) -> Result<Work> {
        let heads = match is_committed {
            true => vec![far.clone()],
            false => self.checkout.lines(&[], &["rev-parse", &format!("{far}^@")], "")?,
        };
        let commit = match !is_committed && self.committer.signs {
            true => self.committer.commit(&self.checkout, &format!("{far}^{{tree}}"), &heads, &job.subject())?,
            false => far.clone(),
        };
        let (fingerprint, far_commit) = (far.clone(), (commit != *far).then(|| far.clone()));
        Ok(Work { commit, heads, fingerprint, is_committed: *is_committed, warnings: Vec::new(), far_commit })
    }

    /// `top` is the working tree of `target`.
    fn store(
        &self,
        manifest: &Manifest,
        mut snapshot: Snapshot,
        target: &Repo,
        top: &Path,
        message: &str,
    ) -> Result<String> {
        let spare = snapshot.spare.clone();
        for head in &snapshot.heads {
            target.fetch(&snapshot.repo, head, &spare)?;
        }
        if snapshot.is_committed() {
            return Ok(snapshot.heads.remove(0));
        }
        for (path, inner) in std::mem::take(&mut snapshot.submodules) {
            let place = inner_repository(&top.join(&path)).map_err(|_absent| {
                let message = format!("its submodule {} has changes, and the checkout lacks it", path.display());
                Error::refused(message, "Run `git submodule update --init` in the checkout, or have them pushed.")
            })?;
            let mut module = Repo::new(&self.git, place);
            if self.is_trial {
                module = module.writing_to(&inner.spare.join("trial"))?;
            }
            let commit = self.store(manifest, inner, &module, module.top(), message)?;
            if !self.is_trial {
                manifest.keep_in_submodule(&module, &commit)?;
            }
            snapshot.set_submodule(&path, &commit)?;
        }
        for store in snapshot.lfs_stores.iter().filter(|_| !self.is_trial) {
            lfs::copy(store, target)?;
        }
        target.fetch_tree(&snapshot.repo, &snapshot.tree, snapshot.head_tree.as_deref(), &spare)?;
        self.committer.commit(target, &snapshot.tree, &snapshot.heads, message)
    }
}
