//! What the cell model ignores: input modes, queries, titles and prompt marks.

use std::collections::BTreeSet;

use vte::{Params, Parser, Perform};

/// The private modes that a late viewer's terminal must be told of: cursor keys, mouse, focus
/// and paste.
const INPUT_MODES: [u16; 9] = [1, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 2004];

/// Undoes every mode that an agent may have set, apart from the alternate screen.
pub(crate) const RESET: &str = concat!(
    "\x18\x1b[0m\x1b[?25h\x1b[?7h\x1b[?2026l\x1b>\x1b[>4m\x1b[<99u",
    "\x1b[?1l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1005l\x1b[?1006l\x1b[?1015l\x1b[?2004l",
);

/// What some output calls for.
#[derive(Debug, Default)]
pub(crate) struct Notices {
    /// What a terminal would reply to its queries.
    pub answers: Vec<u8>,
    pub set_title: bool,
    /// The last prompt that a shell marked.
    pub prompt: Option<ShellPrompt>,
}

/// A shell's prompt, as marked with OSC 133.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShellPrompt {
    /// It is ready, and this is the status of its last command.
    Ready(i32),
    /// It wants the rest of an incomplete command.
    Continuation,
}

/// A query whose answer depends on the cells.
#[derive(Clone, Copy)]
enum Query {
    Cursor,
    Size,
}

#[derive(Default)]
pub(super) struct Scanner {
    parser: Parser,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    modes: BTreeSet<u16>,
    keypad: bool,
    /// The stack of the kitty keyboard protocol.
    key_flags: Vec<u16>,
    modify_other_keys: u16,
    margins: Option<(u16, u16)>,
    query: Option<Query>,
    notices: Notices,
    inside_sequence: bool,
    title: String,
}

impl Scanner {
    /// Scans up to the end or the first query about the cells, and says how far that was.
    pub fn scan(&mut self, bytes: &[u8]) -> usize {
        // The last byte goes in alone, to learn whether it completes something.
        let body = &bytes[..bytes.len() - 1];
        let scanned = match memchr::memchr(0x1b, body) {
            None if !self.seen.inside_sequence => body.len(),
            _ => self.parser.advance_until_terminated(&mut self.seen, body),
        };
        if self.seen.query.is_some() {
            return scanned;
        }
        self.seen.inside_sequence = true;
        self.parser.advance(&mut self.seen, &bytes[scanned..]);
        bytes.len()
    }

    pub fn answer_about(&mut self, terminal: &avt::Terminal) {
        let ((cols, rows), cursor) = (terminal.size(), terminal.cursor());
        match self.seen.query.take() {
            Some(Query::Cursor) => {
                self.seen.answer(&format!("\x1b[{};{}R", cursor.row + 1, (cursor.col + 1).min(cols)))
            }
            Some(Query::Size) => self.seen.answer(&format!("\x1b[8;{rows};{cols}t")),
            None => {}
        }
    }

    pub fn take_notices(&mut self) -> Notices {
        std::mem::take(&mut self.seen.notices)
    }

    pub fn is_between_sequences(&self) -> bool {
        !self.seen.inside_sequence
    }

    pub fn title(&self) -> &str {
        &self.seen.title
    }

    pub fn forget_margins(&mut self) {
        self.seen.margins = None;
    }

    /// The sequences that set the modes again after [`RESET`].
    pub fn restore(&self) -> String {
        let Seen { modes, keypad, key_flags, modify_other_keys, margins, .. } = &self.seen;
        let mut text = String::from(if *keypad { "\x1b=" } else { "" });
        for mode in modes {
            text += &format!("\x1b[?{mode}h");
        }
        for flags in key_flags {
            text += &format!("\x1b[>{flags}u");
        }
        if *modify_other_keys > 0 {
            text += &format!("\x1b[>4;{modify_other_keys}m");
        }
        if let Some((top, bottom)) = margins {
            text += &format!("\x1b[{top};{bottom}r");
        }
        text
    }
}

impl Seen {
    fn answer(&mut self, text: &str) {
        self.notices.answers.extend(text.as_bytes());
    }
}

impl Perform for Seen {
    fn terminated(&self) -> bool {
        self.query.is_some()
    }

    fn print(&mut self, _: char) {
        self.inside_sequence = false;
    }

    fn execute(&mut self, _: u8) {
        self.inside_sequence = false;
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _ignore: bool, byte: u8) {
        self.inside_sequence = false;
        match (intermediates, byte) {
            ([], b'=' | b'>') => self.keypad = byte == b'=',
            ([], b'c') => *self = Self { notices: std::mem::take(&mut self.notices), ..Self::default() },
            _ => {}
        }
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], bell_terminated: bool) {
        self.inside_sequence = !bell_terminated;
        let end = if bell_terminated { "\x07" } else { "\x1b\\" };
        match params {
            [b"0" | b"2", title @ ..] => {
                self.notices.set_title = true;
                self.title = title.first().map(|title| String::from_utf8_lossy(title).into_owned()).unwrap_or_default();
            }
            [b"10", b"?"] => self.answer(&format!("\x1b]10;rgb:ffff/ffff/ffff{end}")),
            [b"11", b"?"] => self.answer(&format!("\x1b]11;rgb:0000/0000/0000{end}")),
            [b"133", b"A", b"k=s"] => self.notices.prompt = Some(ShellPrompt::Continuation),
            [b"133", b"D", status] => {
                self.notices.prompt = Some(ShellPrompt::Ready(String::from_utf8_lossy(status).parse().unwrap_or(0)));
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _ignore: bool, action: char) {
        self.inside_sequence = false;
        let mut numbers = params.iter().map(|param| param.first().copied().unwrap_or(0));
        let (first, second) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        match (intermediates, action, first) {
            (b"?", 'h' | 'l', _) => {
                for &mode in params.iter().flatten().filter(|mode| INPUT_MODES.contains(mode)) {
                    if action == 'h' {
                        self.modes.insert(mode);
                    } else {
                        self.modes.remove(&mode);
                    }
                }
            }
            (b"", 'r', _) => self.margins = (second > first).then_some((first, second)),
            (b">", 'm', 4) => self.modify_other_keys = second,
            (b">", 'u', _) if self.key_flags.len() < 16 => self.key_flags.push(first),
            (b"<", 'u', _) => self.key_flags.truncate(self.key_flags.len().saturating_sub(first.max(1).into())),
            (b"", 'n', 5) => self.answer("\x1b[0n"),
            (b"", 'n', 6) => self.query = Some(Query::Cursor),
            (b"", 't', 18) => self.query = Some(Query::Size),
            (b"", 'c', 0) => self.answer("\x1b[?62;22c"),
            (b">", 'c', 0) => self.answer("\x1b[>1;10;0c"),
            (b">", 'q', 0) => self.answer("\x1bP>|muster\x1b\\"),
            (b"?$", 'p', mode) => {
                let known = if INPUT_MODES.contains(&mode) { 2 } else { 0 };
                let state = if self.modes.contains(&mode) { 1 } else { known };
                self.answer(&format!("\x1b[?{mode};{state}$y"));
            }
            _ => {}
        }
    }
}
