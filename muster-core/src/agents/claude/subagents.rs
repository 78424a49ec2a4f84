//! Reads the transcripts of a conversation's subagents. None is kept open, since a session may have had hundreds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::decoder::Input;
use super::wire::SubagentMeta;
use crate::runtime::LogReader;
use crate::sys::files::read_untrusted;

/// The agent writes these files, so no more rows than this are taken from one before the others get their turn.
const ROWS_AT_ONCE: usize = 1000;

pub(super) struct Subagents {
    pattern: String,
    /// How far each file has been read.
    positions: HashMap<PathBuf, u64>,
}

impl Subagents {
    /// Those of the conversation whose own transcript is at `path`.
    pub fn of(path: &Path) -> Self {
        let dir = glob::Pattern::escape(&path.with_extension("").to_string_lossy());
        Self { pattern: format!("{dir}/subagents/**/*.jsonl"), positions: HashMap::new() }
    }

    /// As [`Self::of`], without what they have written so far.
    pub fn from_now(path: &Path) -> Self {
        let Self { pattern, .. } = Self::of(path);
        let files = glob::glob(&pattern).into_iter().flatten().flatten();
        Self {
            positions: files.filter_map(|file| Some((file.clone(), file.metadata().ok()?.len()))).collect(),
            pattern,
        }
    }

    pub fn read(&mut self, mut feed: impl FnMut(Input)) {
        for path in glob::glob(&self.pattern).into_iter().flatten().flatten() {
            let position = self.positions.entry(path.clone()).or_default();
            let has_grown = path.metadata().is_ok_and(|file| file.len() > *position);
            let Some(mut log) = has_grown.then(|| LogReader::open_at(&path, *position)).flatten() else { continue };
            let call = starting_call(&path);
            for row in std::iter::from_fn(|| log.next_row()).take(ROWS_AT_ONCE) {
                feed(Input::SubagentRow { call: call.clone(), row });
            }
            *position = log.position().unwrap_or(u64::MAX);
        }
    }
}

/// The id of the tool call that started a subagent, or else the subagent's own.
fn starting_call(transcript: &Path) -> String {
    let meta = read_untrusted(&transcript.with_extension("meta.json")).unwrap_or_default();
    let own_id = || transcript.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    serde_json::from_str::<SubagentMeta>(&meta).map_or_else(|_| own_id(), |meta| meta.tool_use_id)
}
