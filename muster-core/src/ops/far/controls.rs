//! What another machine may do to this terminal: draw, and set its modes.
//!
//! It may not set or read the title or the clipboard, move the window, print, or send the terminal's own commands.

use std::fmt::Write;

use vte::{Params, Parser, Perform};

#[derive(Default)]
pub(super) struct Filter {
    parser: Parser,
}

struct Kept(String);

impl Filter {
    /// A sequence that is cut short comes with the next call.
    pub fn pass(&mut self, bytes: &[u8]) -> String {
        let mut kept = Kept(String::new());
        self.parser.advance(&mut kept, bytes);
        kept.0
    }
}

impl Perform for Kept {
    fn print(&mut self, c: char) {
        if !c.is_control() {
            self.0.push(c);
        }
    }

    fn execute(&mut self, byte: u8) {
        // From the bell to the shifts between character sets.
        if (0x07..=0x0f).contains(&byte) {
            self.0.push(byte.into());
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], is_cut: bool, action: char) {
        if is_cut || ['t', 'i'].contains(&action) {
            return;
        }
        let number = |parts: &[u16]| parts.iter().map(u16::to_string).collect::<Vec<_>>().join(":");
        let numbers = params.iter().map(number).collect::<Vec<_>>().join(";");
        // The parser reads a missing number as 0.
        let numbers = if numbers == "0" { "" } else { &numbers };
        let (marks, after): (String, String) =
            intermediates.iter().map(|byte| char::from(*byte)).partition(|c| *c >= '<');
        write!(self.0, "\x1b[{marks}{numbers}{after}{action}").expect("a string can be written");
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], is_cut: bool, byte: u8) {
        // `k` begins a title in screen and tmux, and the others end a string or ask the terminal what it is.
        if !is_cut && !b"k\\Z".contains(&byte) {
            self.0.push('\x1b');
            self.0.extend(intermediates.iter().chain([&byte]).map(|byte| char::from(*byte)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn drawing_passes_and_the_rest_does_not() {
        let drawing = "é\r\n\x1b[1;31m\x1b[4:3m\x1b[?1049h\x1b[H\x1b[>1u\x1b[<u\x1b[2 q\x1b(B\x1b7";
        let rest = "\x1b]52;c;ZXZpbA==\x07\x1b]0;title\x1b\\\x1bP$qm\x1b\\\x1b[21t\x1b[5i\x05\u{9d}\x1b_Ga=T\x1b\\";
        let mut filter = Filter::default();
        let passed: String = format!("{rest}{drawing}{rest}").bytes().map(|byte| filter.pass(&[byte])).collect();
        assert_eq!(passed, drawing);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_input_begins_a_string_for_the_terminal(text in "[\x1b\\]P_^Xk\\[;0-9t\x07\x18\u{90}\u{9d} (a]{0,30}") {
            let passed = Filter::default().pass(text.as_bytes());
            let mut sequences = passed.split('\x1b').skip(1);
            prop_assert!(sequences.all(|rest| !rest.is_empty() && !rest.starts_with([']', 'P', '_', '^', 'X', 'k'])), "{passed:?}");
            prop_assert!(!passed.contains(|c| ('\u{80}'..='\u{9f}').contains(&c)), "{passed:?}");
        }
    }
}
