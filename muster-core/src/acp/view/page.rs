//! What is drawn: finished lines that scroll away, and below them a few rows that are drawn again and again.

use unicode_width::UnicodeWidthChar;

use super::PROMPT_MARK;
use crate::model::entry::Activity;
use crate::model::text::head;
use crate::model::transcript::{TranscriptEntry, kind};

/// How much of a thought or of a tool's result is shown. `transcript` has the rest.
const SHOWN_LINES: usize = 6;
const SHOWN_BYTES: usize = 1000;
const DIM: &str = "\x1b[2m";
const BOLD: &str = "\x1b[1m";
const PLAIN: &str = "\x1b[m";

#[derive(Default)]
pub(super) struct Page {
    pub draft: String,
    /// Lines that have not been drawn yet, ready for the terminal.
    finished: String,
    /// The line of the reply that still streams.
    open_line: String,
    /// How many rows above the cursor's were drawn last time.
    rows_above: usize,
}

impl Page {
    pub fn backlog(&self) -> usize {
        self.finished.len() + self.open_line.len().saturating_sub(SHOWN_BYTES * 4)
    }

    pub fn add_text(&mut self, text: &str) {
        for piece in text.split_inclusive('\n') {
            self.open_line.push_str(&harmless(piece.trim_end_matches(['\r', '\n'])));
            if piece.ends_with('\n') {
                self.finished += &std::mem::take(&mut self.open_line);
                self.finished += "\r\n";
            }
        }
    }

    pub fn add_note(&mut self, note: &str) {
        self.add_lines(DIM, note);
    }

    pub fn add_entry(&mut self, entry: &TranscriptEntry) {
        match entry.kind.as_str() {
            kind::MESSAGE if entry.depth == 0 => self.add_lines(BOLD, &format!("\n> {}\n ", entry.text)),
            kind::ANSWER => self.add_lines(DIM, &format!("[{}]", entry.notes().join("; "))),
            kind::PERMISSION | kind::ERROR => self.add_lines(BOLD, &entry.to_string()),
            _ => {
                let lines: Vec<&str> = head(&entry.text, SHOWN_BYTES).lines().take(SHOWN_LINES).collect();
                let mut text = lines.join("\n");
                text.extend((text.len() < entry.text.trim_end().len()).then_some('…'));
                self.add_lines(DIM, &TranscriptEntry { text, ..entry.clone() }.to_string());
            }
        }
    }

    fn add_lines(&mut self, style: &str, text: &str) {
        if !self.open_line.is_empty() {
            self.add_text("\n");
        }
        for line in text.lines() {
            self.finished += &format!("{style}{}{PLAIN}\r\n", harmless(line));
        }
    }

    /// The bytes that bring a terminal of `columns` up to date.
    pub fn draw(&mut self, activity: &Activity, columns: usize) -> String {
        let width = columns.max(10) - 1;
        let mut rest = self.open_line.as_str();
        while let row = fit(rest.chars(), width)
            && row < rest.len()
        {
            let end = rest[..row].rfind(' ').map_or(row, |space| space + 1);
            self.finished += &format!("{}\r\n", &rest[..end]);
            rest = &rest[end..];
        }
        self.open_line = rest.to_owned();

        let up = if self.rows_above > 0 { format!("\x1b[{}A", self.rows_above) } else { String::new() };
        let drawn = format!("\r{up}\x1b[J{}", std::mem::take(&mut self.finished));
        let hint = match activity {
            Activity::Running => {
                let rows = [self.open_line.clone()];
                return self.with_rows(drawn, &rows);
            }
            Activity::Waiting(what) if what.is_rate_limit() => "it waits out a rate limit; Esc interrupts",
            Activity::Waiting(_) if self.draft.is_empty() => "y allows it once, n denies it, Esc ends the turn",
            Activity::Waiting(_) => "it waits for a permission; Ctrl-U empties the input, so that you can answer",
            Activity::Busy => "working; Esc interrupts",
            Activity::Idle => "",
            Activity::Unreachable(_) => "the agent cannot be reached",
        };
        let draft = harmless(&self.draft);
        let input = format!("{PROMPT_MARK} {}", &draft[draft.len() - fit(draft.chars().rev(), width - 2)..]);
        let hint = format!("{PROMPT_MARK}{PROMPT_MARK} {hint}");
        let hint = format!("{DIM}{}{PLAIN}", &hint[..fit(hint.chars(), width)]);
        let mut rows = vec![self.open_line.clone(), hint, input];
        if *activity == Activity::Idle {
            rows.remove(1);
        }
        self.with_rows(drawn, &rows)
    }

    fn with_rows(&mut self, drawn: String, rows: &[String]) -> String {
        self.rows_above = rows.len() - 1;
        drawn + &rows.join("\r\n")
    }
}

/// How many bytes of `letters` fit into `width` columns.
fn fit(letters: impl Iterator<Item = char>, width: usize) -> usize {
    let mut used = 0;
    let fits = |letter: &char| {
        // Marks without a width count too, so that no row is endless.
        used += letter.width().unwrap_or(1).max(1);
        used <= width
    };
    letters.take_while(fits).map(char::len_utf8).sum()
}

/// One line of others' text, which can do nothing to the terminal.
fn harmless(line: &str) -> String {
    let shown = |letter: char| match letter {
        '\t' => ' ',
        '\n' => '↵',
        _ if letter.is_control() => '\u{fffd}',
        _ => letter,
    };
    line.chars().map(shown).collect()
}
