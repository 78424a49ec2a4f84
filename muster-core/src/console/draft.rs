//! Whether a person has left something in the agent's input, judged from their keys.

use vte::{Params, Parser, Perform};

/// When in doubt there is a draft: the cost is a message that waits, not one that is garbled.
#[derive(Default)]
pub(super) struct Draft {
    parser: Parser,
    input: Input,
}

#[derive(Default)]
struct Input {
    characters: usize,
    /// A key such as Up or Tab may have put in any amount of text.
    is_uncounted: bool,
    is_pasting: bool,
    ends_in_backslash: bool,
    saw_ctrl_z: bool,
}

impl Draft {
    pub fn known(is_open: bool) -> Self {
        Self { input: Input { is_uncounted: is_open, ..Input::default() }, ..Self::default() }
    }

    pub fn note(&mut self, keys: &[u8]) {
        match keys {
            // Alone, it is the Escape key and not the start of a sequence.
            b"\x1b" => {}
            // Alt-Enter adds a line.
            b"\x1b\r" => self.input.print('\n'),
            _ => self.parser.advance(&mut self.input, keys),
        }
    }

    /// Whether Ctrl-Z was among the keys since the last call.
    pub fn take_ctrl_z(&mut self) -> bool {
        std::mem::take(&mut self.input.saw_ctrl_z)
    }

    pub fn is_open(&self) -> bool {
        self.input.characters > 0 || self.input.is_uncounted
    }
}

/// Whether `bytes` are only a terminal's replies to queries, and its reports of focus.
pub(super) fn is_reply(bytes: &[u8]) -> bool {
    const REPLIES: &str = r"^(\x1b\[([0-9;]+[Rnt]|[?>][0-9;]*(c|u|\$y)|[IO])|\x1b[\]P][^\x07\x1b]*(\x07|\x1b\\))+$";
    regex_lite::Regex::new(REPLIES).expect("it is a pattern").is_match(&String::from_utf8_lossy(bytes))
}

impl Perform for Input {
    fn print(&mut self, key: char) {
        if key == '\x7f' {
            return self.execute(0x08);
        }
        self.characters += 1;
        self.ends_in_backslash = key == '\\';
    }

    fn execute(&mut self, key: u8) {
        match key {
            _ if self.is_pasting => self.characters += 1,
            b'\r' if self.ends_in_backslash => self.ends_in_backslash = false,
            // Enter, Ctrl-C, Ctrl-U.
            b'\r' | 0x03 | 0x15 => *self = Self { saw_ctrl_z: self.saw_ctrl_z, ..Self::default() },
            0x1a => self.saw_ctrl_z = true,
            0x08 | 0x7f => self.characters = self.characters.saturating_sub(1),
            b'\n' => self.characters += 1,
            // Tab, Ctrl-N, Ctrl-P, Ctrl-R, Ctrl-Y.
            b'\t' | 0x0e | 0x10 | 0x12 | 0x19 => self.is_uncounted = true,
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _ignore: bool, action: char) {
        let numbers: Vec<u16> = params.iter().filter_map(|param| param.first().copied()).collect();
        match (intermediates, action, numbers.as_slice()) {
            ([], '~', [mark @ (200 | 201)]) => self.is_pasting = *mark == 200,
            ([], 'A' | 'B', _) => self.is_uncounted = true,
            // The two extended encodings of a key and its modifiers.
            ([], 'u', &[key]) => self.extended(key, 1),
            ([], 'u', &[key, modifiers, ..]) | ([], '~', &[27, modifiers, key]) => self.extended(key, modifiers),
            // Mouse and focus reports, and answers to queries, are not typing.
            _ => {}
        }
    }
}

impl Input {
    fn extended(&mut self, key: u16, modifiers: u16) {
        let (shift_or_alt, control) = (modifiers.saturating_sub(1) & 3 != 0, modifiers.saturating_sub(1) & 4 != 0);
        match u8::try_from(key) {
            Ok(b'\r') if shift_or_alt => self.print('\n'),
            Ok(key) if control => self.execute(key & 0x1f),
            Ok(key) if key.is_ascii_control() => self.execute(key),
            _ => self.print(char::from_u32(key.into()).unwrap_or(' ')),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_are_told_from_keys() {
        assert!(is_reply(b"\x1b[I\x1b[12;1R\x1b[?62;22c\x1b[?1u\x1b]11;rgb:0/0/0\x07\x1bP>|tmux 3.3a\x1b\\"));
        for keys in ["a", "\x1b", "\x1b[A", "\x1b[13;2u", "\x1b[1;1R\r"] {
            assert!(!is_reply(keys.as_bytes()), "{keys:?}");
        }
    }

    #[test]
    fn ctrl_z_is_seen_in_each_encoding_and_not_in_a_paste() {
        let cases = [
            ("\x1a", true),
            ("a\x1a\r", true),
            ("\x1b[122;5u", true),
            // With Num Lock on, and the type of the event.
            ("\x1b[122;133:1u", true),
            ("\x1b[27;5;122~", true),
            ("z\x1b[122u\x1b[122;3u", false),
            ("\x1b[200~\x1a\x1b[201~", false),
        ];
        for (keys, is_seen) in cases {
            let mut draft = Draft::default();
            draft.note(keys.as_bytes());
            assert_eq!(draft.take_ctrl_z(), is_seen, "{keys:?}");
            assert!(!draft.take_ctrl_z());
        }
    }

    #[test]
    fn keys_that_leave_a_draft_and_keys_that_do_not() {
        let cases = [
            ("half", true),
            ("sent\r", false),
            ("ab\x7f\x7f", false),
            ("abc\x15", false),
            ("abc\x1b[99;5u", false),
            ("line\x1b[13;2u", true),
            ("line\\\r", true),
            ("\x1b[200~pasted\r\x1b[201~", true),
            ("\x1b[A", true),
            ("\x1b[I\x1b[<0;3;4M\x1b[12;1R\x1b[?62;22c\x1b]11;rgb:0/0/0\x07\x1bP>|tmux 3.3a\x1b\\", false),
        ];
        for (keys, is_open) in cases {
            let mut draft = Draft::default();
            draft.note(keys.as_bytes());
            assert_eq!(draft.is_open(), is_open, "{keys:?}");
        }
    }
}
