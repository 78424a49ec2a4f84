//! Others' text on its way to a terminal, where no part of it may move the cursor or hide another.

use std::io::{self, Write};

/// No sequence that sets a colour is longer.
const COLOUR_BYTES: usize = 64;

/// What to do with the controls that a program's ordinary output has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    /// Colours, and the carriage return before a line feed, are left out.
    Output,
    /// They are what a file holds, so they are shown.
    Patch,
}

/// Writes each control character but the line feed and the tab as an escape, such as `\u{1b}`.
///
/// Stripping whole sequences would not do: one that is never closed takes the following lines with it.
pub(crate) struct Visible<W: Write> {
    out: W,
    content: Content,
    /// The start of a character, a colour or a line end whose rest is yet to come.
    pending: Vec<u8>,
}

impl<W: Write> Visible<W> {
    pub fn new(out: W, content: Content) -> Self {
        Self { out, content, pending: Vec::new() }
    }

    fn drain(&mut self, is_last: bool) -> io::Result<()> {
        let whole = if is_last { self.pending.len() } else { whole_length(&self.pending) };
        let shown = show(&String::from_utf8_lossy(&self.pending[..whole]), self.content);
        self.pending.drain(..whole);
        self.out.write_all(shown.as_bytes())
    }
}

impl<W: Write> Write for Visible<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        self.drain(false).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> Drop for Visible<W> {
    fn drop(&mut self) {
        if let Err(error) = self.drain(true).and_then(|()| self.out.flush()) {
            crate::print::tell(error);
        }
    }
}

/// How much of `bytes` can be shown without knowing what follows.
fn whole_length(bytes: &[u8]) -> usize {
    let tail = bytes.len().saturating_sub(COLOUR_BYTES);
    let may_be_colour = |at: &usize| match &bytes[*at..] {
        [0x1b] => true,
        [0x1b, b'[', rest @ ..] => rest.iter().all(|&byte| is_parameter(byte.into())),
        _ => false,
    };
    let cut_character = || {
        (1..4).filter_map(|back| bytes.len().checked_sub(back)).find(|&at| {
            std::str::from_utf8(&bytes[at..])
                .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
        })
    };
    let cut_line_end = || bytes.ends_with(b"\r").then(|| bytes.len() - 1);
    (tail..bytes.len()).find(may_be_colour).or_else(cut_character).or_else(cut_line_end).unwrap_or(bytes.len())
}

fn is_parameter(c: char) -> bool {
    c.is_ascii_digit() || c == ';' || c == ':'
}

/// The text after the colour that `text` starts with, if it starts with one.
fn after_colour(text: &str) -> Option<&str> {
    let rest = text.strip_prefix("\x1b[")?.trim_start_matches(is_parameter).strip_prefix('m')?;
    (text.len() - rest.len() <= COLOUR_BYTES).then_some(rest)
}

pub(crate) fn show(mut text: &str, content: Content) -> String {
    let mut shown = String::with_capacity(text.len());
    while let Some(at) = text.find(|c: char| c.is_control() && c != '\n' && c != '\t') {
        let (plain, from_control) = text.split_at(at);
        shown.push_str(plain);
        let line_end = || from_control.strip_prefix('\r').filter(|rest| rest.starts_with('\n'));
        text =
            after_colour(from_control).or_else(line_end).filter(|_| content == Content::Output).unwrap_or_else(|| {
                let mut chars = from_control.chars();
                shown.extend(chars.next().into_iter().flat_map(char::escape_debug));
                chars.as_str()
            });
    }
    shown + text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(bytes: &[u8], piece: usize, content: Content) -> String {
        let mut out = Vec::new();
        let mut visible = Visible::new(&mut out, content);
        for piece in bytes.chunks(piece) {
            visible.write_all(piece).unwrap();
        }
        drop(visible);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn every_line_shows_however_the_bytes_are_cut() {
        let text = ["\x1b]0;a\n\x1b[1;31mé€\x1b[0m\r\n\u{9b}2J\tb\rc\x07\x08".as_bytes(), b"\x9b\x1b[3"].concat();
        for piece in 1..text.len() {
            assert_eq!(
                written(&text, piece, Content::Output),
                "\\u{1b}]0;a\né€\n\\u{9b}2J\tb\\rc\\u{7}\\u{8}\u{fffd}\\u{1b}[3"
            );
            assert!(written(&text, piece, Content::Patch).contains("\n\\u{1b}[1;31mé€\\u{1b}[0m\\r\n"));
        }
    }
}
