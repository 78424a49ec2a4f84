//! Keeps a worktree and its checkout up to date with each other.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Git, Manifest};
use crate::error::{Error, ErrorContext, Result};
use crate::model::entry::Entry;
use crate::model::record::Changes;

/// The first argument of the process that does a [`Job`] for a supervisor. It reads that and a [`Moment`] on its
/// standard input.
pub(crate) const ROLE: &str = "muster-sync-worktree";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Moment {
    /// The agent is about to get a message, and must see the checkout's branches as they are.
    BeforeMessage,
    /// The agent has stopped working. Its branch goes to the checkout, and its changes are counted.
    AfterWork,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub git: Git,
    pub worktree: PathBuf,
    /// A directory to work in.
    pub spare: PathBuf,
    /// Where to keep the start of the diff, so that a report runs no git.
    pub patch: PathBuf,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    changes: Option<Changes>,
    warnings: Vec<String>,
}

impl Report {
    pub fn failure(error: &Error) -> Self {
        Self { changes: None, warnings: vec![format!("its worktree could not be read: {error}")] }
    }

    /// If the changes could not be counted, the entry loses its old count, which would pass for a current one.
    pub fn apply(&self, entry: &mut Entry) {
        entry.changes = self.changes;
        entry.sync_warnings.clone_from(&self.warnings);
    }
}

/// The `main` of the [`ROLE`]. It prints a [`Report`].
pub(crate) fn serve() -> Result<()> {
    let (Job { git, worktree, spare, patch }, moment) =
        serde_json::from_reader(std::io::stdin().lock()).context("read the job")?;
    let gone = || Error::refused(format!("{} is no longer Muster's", worktree.display()), "Launch again.");
    let manifest = Manifest::of(&worktree).ok_or_else(gone)?;
    crate::sys::files::private_dir(&spare)?;
    let report = match moment {
        Moment::BeforeMessage => manifest.refresh(&git).map(|()| Report::default())?,
        Moment::AfterWork => manifest.after_work(&git, &spare, &patch),
    };
    serde_json::to_writer(std::io::stdout().lock(), &report).context("report")
}

impl Manifest {
    /// What [`Moment::AfterWork`] does. One step that fails does not keep the next from being tried.
    pub fn after_work(&self, git: &Git, spare: &Path, patch: &Path) -> Report {
        let mut warnings = self.catch_up(git, spare, false).unwrap_or_else(|error| {
            vec![format!("the branch {} may lack the launch's latest commits: {error}", self.worktree.branch)]
        });
        let counted = self.count_changes(git, spare, patch);
        let changes = counted.map_err(|error| warnings.push(format!("its changes could not be counted: {error}"))).ok();
        Report { changes, warnings }
    }

    /// Makes sure that the checkout has the launch's branch as it is now. Gives what a person should hear about that.
    pub fn catch_up(&self, git: &Git, spare: &Path, is_at_work: bool) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if !is_at_work {
            if self.repair(git, spare)? {
                warnings.push("its repository was damaged, and was made again around its files".to_owned());
            }
            let lost = self.restore_submodules(git)?;
            warnings.extend(lost.iter().map(|path| {
                format!("git cannot see the files in {}, a submodule that is not checked out", path.display())
            }));
        }
        warnings.extend(self.publish(git, spare)?.map(|behind| behind.to_string()));
        Ok(warnings)
    }

    /// Readies the worktree for a command of the user's, as for a message.
    pub fn before_command(&self, git: &Git, spare: &Path) -> Result<()> {
        self.repair(git, spare)?;
        self.restore_submodules(git)?;
        self.refresh(git)
    }
}
