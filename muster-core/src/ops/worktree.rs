//! What the verbs that read a launch's worktree have in common.

use std::path::Path;

use super::Muster;
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::entry::Entry;
use crate::model::record::Worktree;
use crate::model::transcript::kind;
use crate::worktree::merge::Job;
use crate::worktree::{Git, Manifest};

/// The manifest of a worktree that has been made, and can be worked in.
pub(super) fn usable_manifest(worktree: &Worktree) -> Option<Manifest> {
    Manifest::of(&worktree.path).filter(Manifest::is_usable)
}

impl Muster {
    /// The launch's worktree, unless it has not been made yet.
    pub(super) fn worktree_of(&self, entry: &Entry) -> Result<Option<Manifest>> {
        let refuse = |why: &str, cure: &str| {
            Error::new(ErrorKind::WrongState, format!("{} {why}", entry.label())).with_cure(cure)
        };
        let worktree = entry.worktree.as_ref().ok_or_else(|| refuse("has no worktree", "Launch with `--worktree`."))?;
        if worktree.base.is_none() {
            return Ok(None);
        }
        Manifest::of(&worktree.path).map(Some).ok_or_else(|| refuse("no longer has its worktree", "It was pruned."))
    }

    /// The launch whose agent may be changing the worktree's files now.
    pub(super) fn at_work_in(&self, manifest: &Manifest) -> Result<Option<Entry>> {
        let is_there = |entry: &Entry| entry.cwd.starts_with(&manifest.worktree.path);
        Ok(self.store()?.live()?.into_iter().find(|entry| is_there(entry) && entry.is_at_work()))
    }

    /// Refuses a worktree whose files may be half written.
    pub(super) fn require_at_rest(&self, manifest: &Manifest) -> Result<()> {
        if manifest.is_held() {
            let message = format!("a command of `muster exec` runs in {}", manifest.worktree.path.display());
            return Err(Error::new(ErrorKind::WrongState, message).with_cure("Wait for it, or end it."));
        }
        let Some(entry) = self.at_work_in(manifest)? else { return Ok(()) };
        let label = entry.label();
        Err(Error::new(ErrorKind::WrongState, format!("{label} is in a turn ({})", entry.state()))
            .with_cure(format!("Wait for it with `muster wait {label} --until idle`, or stop it.")))
    }

    pub(super) fn with_spare_dir<T>(&self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        self.launcher().with_spare_dir(work)
    }

    pub(super) fn git_for(&self, worktree: &Manifest) -> Result<Git> {
        Ok(self.launcher().git(&self.config()?, !worktree.has_had_no_fence)?.for_worktree(worktree))
    }

    /// Does for a launch what its supervisor does after a turn. It blocks while git runs.
    pub(super) fn record_work(&self, entry: &Entry, manifest: &Manifest) -> Result<()> {
        let git = self.git_for(manifest)?;
        let report = self.with_spare_dir(|spare| {
            Ok(manifest.after_work(&git, spare, &self.caller_context.home.state(entry.id).patch()))
        })?;
        self.store()?.update(entry.id, |entry| report.apply(entry)).map(drop)
    }

    /// What the launch was asked, for the message of a commit.
    pub(super) fn job_of(&self, entry: &Entry) -> Result<Job> {
        let mut messages = Vec::new();
        for launch in self.launches_of_job(entry)?.iter().filter(|launch| launch.tree().is_some()) {
            let mut cursor = Some(0);
            while let Some(page) = cursor.and_then(|at| self.transcript_of(launch, at).or_trace("read a transcript")) {
                let asked = page.entries.iter().filter(|said| said.kind == kind::MESSAGE && said.parent.is_none());
                messages.extend(asked.filter_map(|said| Some((said.at, first_line(&said.text)?))));
                cursor = page.more.then_some(page.cursor);
            }
        }
        Ok(Job { label: entry.request.name.clone().unwrap_or_else(|| entry.id.short()), messages })
    }
}

/// The first line that has words, without the marks of a Markdown heading.
pub(super) fn first_line(text: &str) -> Option<String> {
    let line = text.lines().find(|line| line.contains(char::is_alphanumeric))?;
    Some(line.trim_start_matches(['#', ' ']).replace(char::is_control, " ").trim().chars().take(200).collect())
}
