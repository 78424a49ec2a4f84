//! Claude Code's transcript: the evidence of what it took and what it answered.
//!
//! The format is not promised, so unknown rows and fields are passed over.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use jiff::Timestamp;
use serde_json::Value;

use crate::model::record::Usage;
use crate::sys::files::open_untrusted;

/// A file's time can be this much behind the clock.
const CLOCK_TICK: std::time::Duration = std::time::Duration::from_secs(2);

/// What a row says.
pub(super) enum Row {
    /// A message entered its queue.
    Queued(String),
    /// A message joined a turn: from the socket with this id, or else from the user.
    Prompt(Option<String>),
    Reply(Reply),
    /// The model could not be reached.
    Failure {
        text: String,
        status: Option<u64>,
    },
    ToolResult {
        id: String,
        is_denied: bool,
    },
    /// What a slash command printed that it ran by itself, without a turn.
    CommandOutput {
        text: String,
        has_failed: bool,
    },
    Interrupted,
    TurnEnd,
    /// It dropped or held a message from the socket.
    Bounced(String),
}

/// One block of a reply. Each block has a row of its own, and each row repeats the usage.
pub(super) struct Reply {
    pub id: String,
    pub text: String,
    pub tools: Vec<ToolUse>,
    pub usage: Usage,
}

pub(super) struct ToolUse {
    pub id: String,
    pub name: String,
    pub detail: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn blocks<'a>(message: &'a Value, kind: &'a str) -> impl Iterator<Item = &'a Value> {
    message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
}

pub(super) fn usage(usage: &Value) -> Usage {
    let count = |name: &str| usage[name].as_u64().unwrap_or(0);
    Usage {
        input_tokens: count("input_tokens") + count("cache_creation_input_tokens"),
        cached_input_tokens: count("cache_read_input_tokens"),
        output_tokens: count("output_tokens"),
        cost_usd: None,
    }
}

impl Reply {
    pub fn of(message: &Value) -> Self {
        let tool = |block: &Value| {
            let input = &block["input"];
            let detail = ["command", "file_path", "url"].iter().find_map(|key| input[key].as_str());
            ToolUse {
                id: text(&block["id"]),
                name: text(&block["name"]),
                detail: detail.map_or_else(|| input.to_string(), str::to_owned),
            }
        };
        Self {
            id: text(&message["id"]),
            text: blocks(message, "text").map(|block| text(&block["text"])).collect::<Vec<_>>().join("\n"),
            tools: blocks(message, "tool_use").map(tool).collect(),
            usage: usage(&message["usage"]),
        }
    }
}

impl Row {
    fn command_output(content: &str) -> Option<Self> {
        [("stdout", false), ("stderr", true)].into_iter().find_map(|(stream, has_failed)| {
            let rest = content.strip_prefix(&format!("<local-command-{stream}>"))?;
            let text = rest.trim_end().trim_end_matches(&format!("</local-command-{stream}>"));
            let colours = regex_lite::Regex::new("\x1b\\[[0-9;]*m").expect("it is a pattern");
            Some(Self::CommandOutput { text: colours.replace_all(text, "").trim().to_owned(), has_failed })
        })
    }

    fn of(row: &Value) -> Option<Self> {
        let (message, content) = (&row["message"], row["content"].as_str().unwrap_or_default());
        let prompt = |caller_context: &Value| Self::Prompt(caller_context["msg_id"].as_str().map(str::to_owned));
        Some(match row["type"].as_str()? {
            _ if row["isSidechain"] == true => return None,
            "queue-operation" if row["operation"] == "enqueue" => Self::Queued(content.to_owned()),
            "attachment" if row["attachment"]["type"] == "queued_command" => prompt(&row["attachment"]["origin"]),
            "assistant" if row["isApiErrorMessage"] == true => {
                Self::Failure { text: Reply::of(message).text, status: row["apiErrorStatus"].as_u64() }
            }
            "assistant" => Self::Reply(Reply::of(message)),
            "user" if row["origin"].is_object() => prompt(&row["origin"]),
            "user" if message["content"].is_string() => Self::command_output(message["content"].as_str()?)?,
            "system" if row["subtype"] == "local_command" => Self::command_output(content)?,
            "user" if Reply::of(message).text.starts_with("[Request interrupted") => Self::Interrupted,
            "user" => Self::ToolResult {
                id: text(&blocks(message, "tool_result").next()?["tool_use_id"]),
                is_denied: row["toolDenialKind"].is_string(),
            },
            "system" if row["subtype"] == "turn_duration" => Self::TurnEnd,
            "system" if content.contains("Dropped a peer message") || content.contains("Held peer message") => {
                Self::Bounced(content.trim_end_matches('.').to_owned())
            }
            _ => return None,
        })
    }
}

/// The agent can write its transcript, so a row may have any length. One with pasted images has a few megabytes.
const ROW_LIMIT: usize = 64 << 20;

/// Reads a transcript as it grows.
pub(super) struct Transcript {
    file: BufReader<File>,
    line: Vec<u8>,
    /// A resumed or forked conversation starts with rows that are older than the launch.
    since: Timestamp,
}

impl Transcript {
    pub fn open(path: &Path, since: Timestamp) -> Option<Self> {
        let mut file = open_untrusted(path).ok()?;
        if file
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|time| Timestamp::try_from(time).is_ok_and(|time| time + CLOCK_TICK < since))
        {
            file.seek(SeekFrom::End(0)).ok()?;
        }
        Some(Self { file: BufReader::new(file), line: Vec::new(), since })
    }

    /// Reads on, and says whether `line` is now whole. Of a line past [`ROW_LIMIT`] only the end is kept, which is no row.
    fn read_line(&mut self) -> bool {
        loop {
            let room = ROW_LIMIT - self.line.len();
            if let Err(cause) = (&mut self.file).take(room as u64).read_until(b'\n', &mut self.line) {
                tracing::warn!(%cause, "the transcript cannot be read");
                return false;
            }
            if self.line.ends_with(b"\n") || self.line.len() < ROW_LIMIT {
                return self.line.ends_with(b"\n");
            }
            // A byte that no row starts with.
            self.line = vec![0];
        }
    }

    /// The next row that says something, if it has been written whole.
    pub fn next_row(&mut self) -> Option<Row> {
        while self.read_line() {
            let row: Value = serde_json::from_slice(&std::mem::take(&mut self.line)).unwrap_or_default();
            let is_old = row["timestamp"]
                .as_str()
                .and_then(|time| time.parse::<Timestamp>().ok())
                .is_some_and(|time| time < self.since);
            if let Some(row) = Row::of(&row).filter(|_| !is_old) {
                return Some(row);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_endless_row_is_not_kept_and_the_next_is_read() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut transcript = Transcript::open(file.path(), Timestamp::UNIX_EPOCH).unwrap();
        file.as_file().set_len(ROW_LIMIT as u64 + 100).unwrap();
        assert!(transcript.next_row().is_none());
        assert!(transcript.line.len() < 1000);
        file.seek(SeekFrom::End(0)).unwrap();
        file.write_all(b"\n{\"type\": \"system\", \"subtype\": \"turn_duration\"}\n").unwrap();
        assert!(matches!(transcript.next_row(), Some(Row::TurnEnd)));
    }
}
