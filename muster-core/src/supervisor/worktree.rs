//! Keeps a launch's worktree and its checkout up to date with each other.
//!
//! Git runs in a process of its own, which can be ended if the agent's config makes it hang.

use std::process::Command;
use std::time::Duration;

use tokio::time::timeout;

use super::Supervisor;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::choice::GitMode;
use crate::process_tree::{MARKER, end_all};

use crate::sys::files::remove_tree;
use crate::worktree::sync::{self, Job, Moment, Report};

/// It is less than a `stop` waits. What is not done by then is done by the next command that reads the worktree.
const SYNC_TIME: Duration = Duration::from_secs(40);

impl Supervisor {
    /// Gives the checkout the launch's branch, and counts the changes.
    pub(super) async fn sync_work(&self) {
        let Some(job) = &self.sync else { return };
        let report = self.run_sync(job, Moment::AfterWork).await.unwrap_or_else(|error| Report::failure(&error));
        self.recorder.writer.submit(move |row| {
            row.update(|entry| report.apply(entry)).or_trace("record the changes");
        });
    }

    /// Shows a private repository the checkout's branches as they are now. A failure does not hold up the message.
    pub(super) async fn sync_before_message(&self) {
        let is_private = self.claimed.worktree.as_ref().is_some_and(|worktree| worktree.git == GitMode::Private);
        if let Some(job) = self.sync.as_ref().filter(|_| is_private)
            && let Err(error) = self.run_sync(job, Moment::BeforeMessage).await
        {
            let warning = format!("it may not see the checkout's latest commits: {error}");
            self.recorder.writer.submit(move |row| {
                row.update(|entry| entry.sync_warnings = vec![warning.clone()]).or_trace("record a warning");
            });
        }
    }

    async fn run_sync(&self, job: &Job, moment: Moment) -> Result<Report> {
        let _syncing_guard = self.syncing.lock().await;
        let clear = || remove_tree(&job.spare).context(format_args!("remove {}", job.spare.display()));
        clear()?;
        let mut command = Command::new(super::own_executable()?);
        command.arg(sync::ROLE).env_clear().env(MARKER, self.claimed.id.to_string()).current_dir("/");
        let input = serde_json::to_string(&(job, moment)).context("describe the job")?;
        let (child, captured) = self.context.capture_within(command, None, input)?;
        let printed = timeout(SYNC_TIME, captured).await;
        // A filter of the agent's may have left something running.
        end_all(|| self.members_led_by(&child)).await;
        clear()?;
        match printed {
            Ok(Ok(printed)) => serde_json::from_str(&printed).context("read what git found"),
            Ok(Err(how)) => Err(Error::new(ErrorKind::System, format!("its helper {how}"))),
            Err(_) => Err(Error::new(ErrorKind::Timeout, format!("git did not finish within {SYNC_TIME:?}"))),
        }
    }
}
