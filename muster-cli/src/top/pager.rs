//! Text that fills the screen and scrolls: a diff, a transcript, or the result of a merge.

use ratatui::style::{Color, Style};
use ratatui::text::Line;

use super::view::paint;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Diff,
    Transcript,
    Report,
}

pub(super) struct Pager {
    pub subject: Subject,
    /// The launch that it is about, which the keys still act on.
    pub launch: String,
    pub title: String,
    lines: Vec<String>,
    /// The first line on the screen, once the text is wrapped.
    top: usize,
    wrapped: Vec<WrappedLine>,
    /// The width that `wrapped` is for.
    width: usize,
}

struct WrappedLine {
    text: String,
    style: Style,
    /// A file's diff or a message begins here.
    is_start: bool,
}

impl Pager {
    pub fn new(subject: Subject, launch: String, title: String, text: &str) -> Self {
        // A conversation is read from its latest answer.
        let top = if subject == Subject::Transcript { usize::MAX } else { 0 };
        let safe = |line: &str| crate::visible::show(&line.replace('\t', "    "), crate::visible::Content::Patch);
        Self {
            subject,
            launch,
            title,
            lines: text.split_terminator('\n').map(safe).collect(),
            top,
            wrapped: Vec::new(),
            width: 0,
        }
    }

    pub fn scroll(&mut self, by: isize) {
        self.top = self.top.saturating_add_signed(by);
    }

    /// Goes to the next file or message, or to the one before.
    pub fn jump(&mut self, is_forward: bool) {
        let mut starts = self.wrapped.iter().enumerate().filter(|(_, line)| line.is_start).map(|(at, _)| at);
        let found = if is_forward { starts.find(|at| *at > self.top) } else { starts.rfind(|at| *at < self.top) };
        self.top = found.unwrap_or(self.top);
    }

    /// Which lines were drawn last, of how many.
    pub fn position(&self, height: usize) -> String {
        let total = self.wrapped.len();
        format!("{}-{}/{total}", self.top.saturating_add(1).min(total), self.top.saturating_add(height).min(total))
    }

    /// The lines to draw. A long one is wrapped, so that no part of a change is out of sight.
    pub fn page(&mut self, width: usize, height: usize) -> Vec<Line<'static>> {
        if self.width != width {
            self.wrapped = self.wrap(width);
            self.width = width;
        }
        let wrapped = &self.wrapped;
        self.top = self.top.min(wrapped.len().saturating_sub(height));
        wrapped[self.top..].iter().take(height).map(|line| Line::styled(line.text.clone(), line.style)).collect()
    }

    fn wrap(&self, width: usize) -> Vec<WrappedLine> {
        let (mut wrapped, mut is_in_header) = (Vec::new(), false);
        for line in &self.lines {
            let is_start = match self.subject {
                Subject::Diff => line.starts_with("diff --git "),
                _ => line.get(10..).is_some_and(|rest| rest.starts_with("message ")) && !line.starts_with(' '),
            };
            is_in_header = is_start || (is_in_header && self.subject == Subject::Diff && !line.starts_with("@@"));
            let style = match line.chars().next().filter(|_| self.subject == Subject::Diff) {
                _ if is_in_header => Style::new().bold(),
                Some('+') => paint(Color::Green),
                Some('-') => paint(Color::Red),
                Some('@') => paint(Color::Cyan),
                _ => Style::new(),
            };
            let pieces = pieces(line, width).into_iter().enumerate();
            wrapped.extend(pieces.map(|(index, piece)| WrappedLine {
                text: piece.to_owned(),
                style,
                is_start: is_start && index == 0,
            }));
        }
        wrapped
    }
}

/// `line`, cut wherever it has filled `width` columns.
fn pieces(line: &str, width: usize) -> Vec<&str> {
    let (mut pieces, mut start, mut used) = (Vec::new(), 0, 0);
    for (at, c) in line.char_indices() {
        let columns = if c.is_ascii() { 1 } else { ratatui::text::Span::raw(&line[at..at + c.len_utf8()]).width() };
        if used + columns > width && at > start {
            pieces.push(&line[start..at]);
            (start, used) = (at, 0);
        }
        used += columns;
    }
    pieces.push(&line[start..]);
    pieces
}
