//! The totals in a task's transcript, before it and after it. A task that is stopped prints none.

use std::path::PathBuf;

use serde_json::Value;

use super::Details;
use super::config_dir::ConfigDir;
use crate::runtime::{Moment, TaskLog};

pub(super) struct TotalsLog {
    config: ConfigDir,
    cwd: PathBuf,
    before: Option<Value>,
    is_read: bool,
}

impl TotalsLog {
    pub fn open(Details { config, resume, .. }: Details, cwd: PathBuf) -> Self {
        Self { before: resume.and_then(|id| config.totals(&cwd, &id)), config, cwd, is_read: false }
    }
}

impl TaskLog for TotalsLog {
    fn next_row(&mut self, conversation: Option<&str>, moment: Moment) -> Option<Value> {
        if self.before.is_some() || moment != Moment::End || std::mem::replace(&mut self.is_read, true) {
            return self.before.take();
        }
        self.config.totals(&self.cwd, conversation?)
    }
}
