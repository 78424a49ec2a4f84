//! Reads the rollouts of a launch's thread and of its subagents: the files in which Codex keeps each thread.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::refused::OpenCommands;
use crate::runtime::{LogReader, Moment, TaskLog};
use crate::sys::files::list_dir;

pub(super) struct Rollouts {
    sessions: PathBuf,
    /// The files that are open, or are of other launches.
    seen: HashSet<PathBuf>,
    /// Each with its thread. Parents come before their subagents.
    open: Vec<(String, LogReader)>,
    commands: OpenCommands,
}

impl Rollouts {
    /// `resumed` is the thread that the launch goes on in, if it does.
    pub fn open(home: &Path, resumed: Option<&str>) -> Self {
        let mut rollouts = Self {
            sessions: home.join("sessions"),
            seen: HashSet::new(),
            open: Vec::new(),
            commands: OpenCommands::default(),
        };
        rollouts.seen.extend(rollouts.recent_files());
        let at_its_end = |id: &str| {
            let path = super::home::rollout_in(home, id)?;
            Some((id.to_owned(), LogReader::open_at(&path, path.metadata().ok()?.len())?))
        };
        rollouts.open.extend(resumed.and_then(at_its_end));
        rollouts
    }

    /// They are filed by the day on which they began, in Codex's time zone.
    fn recent_files(&self) -> Vec<PathBuf> {
        let day =
            |offset: i64| (Timestamp::now() + SignedDuration::from_hours(24 * offset)).strftime("%Y/%m/%d").to_string();
        let days = [-1, 0, 1].map(day);
        let mut files: Vec<PathBuf> = days.iter().flat_map(|day| list_dir(&self.sessions.join(day))).collect();
        // The ids in their names sort by time.
        files.sort_unstable();
        files
    }

    fn open_new(&mut self, conversation: &str) {
        for path in self.recent_files() {
            let Some(mut log) = (!self.seen.contains(&path)).then(|| LogReader::open(&path)).flatten() else {
                continue;
            };
            let Some(first) = log.next_row() else { continue };
            self.seen.insert(path);
            let meta = &first["payload"];
            let is_subagent = self.open.iter().any(|(thread, _)| meta["parent_thread_id"] == **thread);
            if let Some(id) = meta["id"].as_str().filter(|id| *id == conversation || is_subagent) {
                self.open.push((id.to_owned(), log));
            }
        }
    }

    fn next_of_open(&mut self, count: usize) -> Option<Value> {
        self.open.iter_mut().take(count).find_map(|(thread, log)| {
            // A fork starts with copies of another thread's rows.
            let is_own = |row: &Value| row["payload"].get("thread_id").is_none_or(|id| id == thread.as_str());
            let is_wanted =
                |row: &Value| is_own(row) && (row["type"] == "token_usage_record" || row["type"] == "event_msg");
            let row = log.next_row()?;
            if let Some(refused) = self.commands.take(thread, &row) {
                return Some(json!({"refused": refused}));
            }
            Some(if is_wanted(&row) { json!({"thread": thread, "row": row}) } else { Value::Null })
        })
    }
}

impl TaskLog for Rollouts {
    fn next_row(&mut self, conversation: Option<&str>, moment: Moment) -> Option<Value> {
        let conversation = conversation?;
        // The output tells first which call started a subagent.
        let count = if moment == Moment::Output { 1 } else { usize::MAX };
        self.next_of_open(count).or_else(|| {
            if moment != Moment::Output || self.open.is_empty() {
                self.open_new(conversation);
            }
            self.next_of_open(count)
        })
    }
}
