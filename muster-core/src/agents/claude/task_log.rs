//! What only a task's transcripts tell: the totals before it and after it, and the length of its subagents' replies.

use std::collections::VecDeque;
use std::path::PathBuf;

use serde_json::Value;

use super::Details;
use super::config_dir::ConfigDir;
use super::decoder::Input;
use super::subagents::Subagents;
use crate::runtime::{Moment, TaskLog};

pub(super) struct TaskTranscripts {
    config: ConfigDir,
    cwd: PathBuf,
    rows: VecDeque<Value>,
    subagents: Option<Subagents>,
    has_given_totals: bool,
}

impl TaskTranscripts {
    pub fn open(Details { config, resume, .. }: Details, cwd: PathBuf) -> Self {
        let before = resume.as_ref().and_then(|id| config.totals(&cwd, id));
        let subagents = resume.and_then(|id| config.transcript(&cwd, &id)).map(|path| Subagents::from_now(&path));
        Self { rows: before.into_iter().collect(), subagents, config, cwd, has_given_totals: false }
    }
}

impl TaskLog for TaskTranscripts {
    fn next_row(&mut self, conversation: Option<&str>, moment: Moment) -> Option<Value> {
        if let Some(id) = conversation.filter(|_| self.rows.is_empty() && moment != Moment::Output) {
            if self.subagents.is_none() {
                self.subagents = self.config.transcript(&self.cwd, id).map(|path| Subagents::of(&path));
            }
            if let Some(subagents) = &mut self.subagents {
                subagents.read(|input| match input {
                    Input::SubagentRow { row, .. } if row["type"] == "assistant" => self.rows.push_back(row),
                    _ => {}
                });
            }
            // A task that is stopped prints no totals.
            if self.rows.is_empty() && moment == Moment::End && !std::mem::replace(&mut self.has_given_totals, true) {
                return self.config.totals(&self.cwd, id);
            }
        }
        self.rows.pop_front()
    }
}
