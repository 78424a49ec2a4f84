//! A person's keys.

use std::collections::VecDeque;

use vte::{Params, Parser, Perform};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key {
    Typed(char),
    /// Always text, and never a shortcut such as `y`.
    Pasted(char),
    Enter,
    Backspace,
    DeleteWord,
    Clear,
    Cancel,
    Escape,
}

#[derive(Default)]
pub(super) struct Keys {
    parser: Parser,
    queue: Queue,
}

#[derive(Default)]
struct Queue {
    keys: VecDeque<Key>,
    is_pasting: bool,
}

impl Keys {
    pub fn take(&mut self, bytes: &[u8]) {
        match bytes {
            // Alone, it is the Escape key and not the start of a sequence.
            b"\x1b" if !self.queue.is_pasting => self.queue.keys.push_back(Key::Escape),
            // Alt-Enter adds a line.
            b"\x1b\r" => self.queue.keys.push_back(Key::Pasted('\n')),
            _ => self.parser.advance(&mut self.queue, bytes),
        }
    }

    pub fn next(&mut self) -> Option<Key> {
        self.queue.keys.pop_front()
    }
}

impl Perform for Queue {
    fn print(&mut self, letter: char) {
        match letter {
            '\x7f' => self.execute(0x7f),
            _ if self.is_pasting => self.keys.push_back(Key::Pasted(letter)),
            _ => self.keys.push_back(Key::Typed(letter)),
        }
    }

    fn execute(&mut self, control: u8) {
        self.keys.push_back(match (control, self.is_pasting) {
            (b'\r', true) | (b'\n', _) => Key::Pasted('\n'),
            (b'\t', true) => Key::Pasted('\t'),
            (b'\r', false) => Key::Enter,
            (0x08 | 0x7f, false) => Key::Backspace,
            (0x17, false) => Key::DeleteWord,
            (0x15, false) => Key::Clear,
            (0x03, false) => Key::Cancel,
            _ => return,
        });
    }

    fn csi_dispatch(&mut self, params: &Params, _: &[u8], _: bool, action: char) {
        if let ('~', Some(&[mark @ (200 | 201)])) = (action, params.iter().next()) {
            self.is_pasting = mark == 200;
        }
    }
}
