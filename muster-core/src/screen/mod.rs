//! A model of what an agent's terminal shows.

mod modes;
mod redraw;
mod scrollback;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};

use avt::{Observation, Observer, Row, Terminal};

use self::modes::Scanner;
pub(crate) use self::modes::{Notices, RESET, ShellPrompt};
pub(crate) use self::scrollback::{Position, Scrollback, copy_scrollback, last_segment};
use crate::model::text::MESSAGE_LIMIT;
use crate::sys::terminal::Size;

/// The model holds scrolled rows as cells until a feed ends, so feeds are kept short.
const FEED_BYTES: usize = 512;

/// The visible cells, with everything that has scrolled away going to a file as text.
pub(crate) struct Screen {
    terminal: Terminal,
    decoder: encoding_rs::Decoder,
    scanner: Scanner,
    sink: ScrollbackSink,
    /// What was visible when the screen stopped counting as output.
    frozen: Option<String>,
    is_closed: bool,
}

/// Takes the rows that leave the top of the screen.
struct ScrollbackSink {
    scrollback: Scrollback,
    /// How many rows have left.
    count: u64,
    capture: Option<Capture>,
    row: String,
}

/// The rows that have left since a mark, for reading a turn's answer.
struct Capture {
    /// The mark, counted in rows from the very first.
    from: u64,
    text: VecDeque<u8>,
}

impl Observer for ScrollbackSink {
    type Output = ();

    fn evicted(&mut self, _: &mut Observation<'_>, row: &Row) {
        self.row.clear();
        push_row(&mut self.row, row);
        self.scrollback.push(&self.row);
        if let Some(capture) = self.capture.as_mut().filter(|capture| self.count >= capture.from) {
            capture.text.extend(self.row.as_bytes());
            // Twice the limit, so that whoever cuts the answer to length sees that it was longer.
            capture.text.drain(..capture.text.len().saturating_sub(2 * MESSAGE_LIMIT));
        }
        self.count += 1;
    }

    fn end(&mut self, _: &mut Observation<'_>) {}
}

/// Adds a row's text, and a newline unless its line goes on in the next row.
fn push_row(text: &mut String, row: &Row) {
    let cells = row.cells();
    let used = match row.wraps_to_next() {
        true => cells.len(),
        false => cells.iter().rposition(|cell| cell.char() != ' ').map_or(0, |last| last + 1),
    };
    text.extend(cells[..used].iter().filter(|cell| cell.width() > 0).map(avt::Cell::char));
    if !row.wraps_to_next() {
        text.push('\n');
    }
}

fn text_of<'a>(rows: impl Iterator<Item = &'a Row>) -> String {
    let mut text = String::new();
    for row in rows {
        push_row(&mut text, row);
    }
    text
}

fn clamp(size: Size) -> (usize, usize) {
    (usize::from(size.cols).clamp(2, 1000), usize::from(size.rows).clamp(1, 500))
}

fn blank((cols, rows): (usize, usize)) -> Terminal {
    Terminal::new(cols, rows).expect("a clamped size is not zero")
}

impl Screen {
    pub fn new(size: Size, scrollback: Scrollback) -> Self {
        Self {
            terminal: blank(clamp(size)),
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            scanner: Scanner::default(),
            sink: ScrollbackSink { scrollback, count: 0, capture: None, row: String::new() },
            frozen: None,
            is_closed: false,
        }
    }

    /// Takes in what the agent printed, and says what in it calls for action.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Notices {
        let mut text = String::with_capacity(3 * FEED_BYTES + 16);
        while !bytes.is_empty() {
            let scanned = self.scanner.scan(&bytes[..bytes.len().min(FEED_BYTES)]);
            let (piece, rest) = bytes.split_at(scanned);
            text.clear();
            let (outcome, ..) = self.decoder.decode_to_string(piece, &mut text, false);
            debug_assert_eq!(outcome, encoding_rs::CoderResult::InputEmpty, "`text` has room for any piece");
            self.guarded(|terminal, sink| terminal.feed_with(text.as_str(), sink));
            self.scanner.answer_about(&self.terminal);
            bytes = rest;
        }
        self.scanner.take_notices()
    }

    pub fn resize(&mut self, size: Size) {
        let (cols, rows) = clamp(size);
        self.scanner.forget_margins();
        self.guarded(|terminal, sink| terminal.resize_with(cols, rows, sink));
    }

    /// If the model panics, the screen starts again blank, and the launch goes on.
    fn guarded(&mut self, change: impl FnOnce(&mut Terminal, &mut ScrollbackSink)) {
        let size = self.terminal.size();
        if self.frozen.is_none()
            && catch_unwind(AssertUnwindSafe(|| change(&mut self.terminal, &mut self.sink))).is_err()
        {
            tracing::warn!("the screen model failed, and starts again blank");
            self.terminal = blank(size);
        }
    }

    /// What is visible, with wrapped rows joined and no blank lines at the end.
    pub fn text(&self) -> String {
        if let Some(text) = &self.frozen {
            return text.clone();
        }
        let mut text = text_of(self.terminal.screen().visible_rows());
        text.truncate(text.trim_end().len());
        if !text.is_empty() {
            text.push('\n');
        }
        text
    }

    /// The rows above the cursor's: the part that a scrolling program has finished with.
    pub fn text_above_cursor(&self) -> String {
        if self.frozen.is_some() {
            return self.text();
        }
        let mut text = text_of(self.terminal.screen().visible_rows().take(self.terminal.cursor().row));
        text.truncate(text.rfind('\n').map_or(0, |last| last + 1));
        text
    }

    /// Starts keeping the text from the cursor's row on, for [`Self::marked`].
    pub fn mark(&mut self) {
        let from = self.sink.count + self.terminal.cursor().row as u64;
        self.sink.capture = Some(Capture { from, text: VecDeque::new() });
    }

    /// The text from the mark to the bottom of the screen.
    pub fn marked(&self) -> String {
        let Some(capture) = &self.sink.capture else { return String::new() };
        let above = capture.from.saturating_sub(self.sink.count) as usize;
        let visible = text_of(self.terminal.screen().visible_rows().skip(above));
        let scrolled: Vec<u8> = capture.text.iter().copied().collect();
        (String::from_utf8_lossy(&scrolled) + visible.as_str()).trim_end().to_owned()
    }

    pub fn unmark(&mut self) {
        self.sink.capture = None;
    }

    pub fn text_before_cursor(&self) -> String {
        let cursor = self.terminal.cursor();
        let cells = self.terminal.screen().row(cursor.row).map_or(&[][..], Row::cells);
        cells.iter().take(cursor.col).filter(|cell| cell.width() > 0).map(avt::Cell::char).collect()
    }

    /// The title that the agent last set, up to any semicolon.
    pub fn title(&self) -> &str {
        self.scanner.title()
    }

    pub fn takes_bracketed_paste(&self) -> bool {
        self.terminal.bracketed_paste_mode()
    }

    /// Whether the output so far ends outside any escape sequence or character.
    pub fn is_between_sequences(&self) -> bool {
        self.scanner.is_between_sequences()
    }

    /// The bytes that make a terminal in any state show this screen.
    pub fn redraw(&self) -> Vec<u8> {
        redraw::redraw(&self.terminal, &self.scanner.restore()).into_bytes()
    }

    /// Writes the scrollback out, and says how far it reaches.
    pub fn flush(&mut self) -> Position {
        self.sink.scrollback.flush()
    }

    /// Keeps what is visible now as the last screen, whatever is drawn later.
    pub fn freeze(&mut self) {
        self.frozen = Some(self.text());
    }

    /// Adds the last screen to the scrollback, which then holds the session's whole output.
    pub fn close(&mut self) {
        let text = self.text();
        self.sink.scrollback.push(&text);
        self.flush();
        self.is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn screen(cols: u16, rows: u16) -> (Screen, tempfile::TempDir) {
        let dir = tempfile::tempdir().unwrap();
        (Screen::new(Size { cols, rows }, Scrollback::new(dir.path())), dir)
    }

    #[test]
    fn a_character_split_between_reads_is_whole() {
        let (mut screen, _dir) = screen(10, 2);
        for byte in "é界".bytes() {
            screen.feed(&[byte]);
        }
        assert_eq!(screen.text(), "é界\n");
    }

    #[test]
    fn a_mark_reaches_back_past_the_top_of_the_screen() {
        let (mut screen, dir) = screen(5, 2);
        screen.feed(b"old\r\n");
        screen.mark();
        screen.feed(b"wrapped line\r\nb\r\nc");
        assert_eq!(screen.marked(), "wrapped line\nb\nc");
        screen.close();
        let mut all = Vec::new();
        copy_scrollback(dir.path(), Position::default(), None, &mut all).unwrap();
        assert_eq!(all, b"old\nwrapped line\nb\nc\n");
    }

    #[test]
    fn a_cursor_query_is_answered_for_where_it_was_asked() {
        let (mut screen, _dir) = screen(20, 5);
        assert_eq!(screen.feed(b"ab\x1b[6n\r\nmore\x1b[c").answers, b"\x1b[1;3R\x1b[?62;22c");
    }

    #[test]
    fn a_redraw_restores_text_cursor_and_modes() {
        let (mut first, _a) = screen(20, 5);
        first.feed("\x1b[?1049h\x1b[?2004h\x1b[?1006h\x1b[2;4r\x1b[1;31mred\x1b[0m 界\x1b[3;7H".as_bytes());
        let (mut second, _b) = screen(20, 5);
        second.feed(b"left over");
        second.feed(&first.redraw());
        assert_eq!(second.text(), "red 界\n");
        assert_eq!(second.terminal.cursor(), first.terminal.cursor());
        assert_eq!(second.redraw(), first.redraw());
        assert!(String::from_utf8(second.redraw()).unwrap().contains("\x1b[?1006h"));
    }

    fn output() -> impl Strategy<Value = Vec<u8>> {
        let sequence = "\x1b\\[[?>]?[0-9;]{0,7}[@-~]|\x1b[ -~]|\x1b\\][0-9];.{0,4}\x07|❤️|界|[\r\n\t\x08]";
        let sequence = proptest::string::string_regex(sequence).unwrap().prop_map(String::into_bytes);
        prop::collection::vec(prop_oneof![sequence, any::<Vec<u8>>()], 0..20).prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_bytes_at_any_size_leave_a_working_screen(steps in prop::collection::vec((output(), 0u16..90, 0u16..30), 1..5)) {
            let (mut screen, _dir) = screen(80, 24);
            for (bytes, cols, rows) in steps {
                screen.feed(&bytes);
                screen.resize(Size { cols, rows });
                prop_assert!(!screen.text().contains('\x1b'));
                prop_assert!(!screen.redraw().is_empty());
            }
            screen.feed(b"\x18\x1bcok");
            prop_assert_eq!(screen.text(), "ok\n");
        }
    }
}
