//! Muster's own typing.

use std::time::Duration;

use tokio::sync::MutexGuard;
use tokio::time::{Instant, timeout, timeout_at};

use super::Console;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::sys::time::wait_at_most;

/// How long an agent may leave its input unread while there is more to write.
const WRITE_TIME: Duration = Duration::from_secs(20);
/// The kernel cuts an input line here (on macOS; Linux allows four times as much).
const LINE_BYTES: usize = 1000;

/// The sole right to type into a session.
pub(crate) struct Keyboard<'a> {
    console: &'a Console,
    _keys_guard: MutexGuard<'a, ()>,
}

impl<'a> Keyboard<'a> {
    pub(super) fn new(console: &'a Console, keys_guard: MutexGuard<'a, ()>) -> Self {
        Self { console, _keys_guard: keys_guard }
    }

    pub async fn press(&self, keys: &str) -> Result<()> {
        match timeout(WRITE_TIME, self.console.write(keys.as_bytes())).await {
            Ok(written) => written.context("type into the session"),
            Err(_) => Err(Error::new(ErrorKind::Agent, "the agent does not read its terminal")),
        }
    }

    /// Puts `text` into the agent's input without sending it. No part of it acts as a key.
    pub async fn paste(&self, text: &str) -> Result<()> {
        let text = harmless(text);
        let refuse = |why| Err(Error::new(ErrorKind::NotDelivered, why));
        if self.console.screen().takes_bracketed_paste() {
            self.press(&format!("\x1b[200~{text}\x1b[201~")).await
        } else if text.contains('\n') {
            refuse("the agent does not take pasted text, so each line would be a message of its own; send one line")
        } else if text.len() > LINE_BYTES && self.console.pty.reads_lines() {
            refuse("the agent reads its input by lines, which the kernel cuts short; send at most 1000 bytes")
        } else {
            self.press(&text.replace('\t', " ")).await
        }
    }

    /// Returns once the agent has read all that was typed and has drawn something, or after `most`.
    pub async fn wait_until_read(&self, most: Duration) {
        let mut changes = self.console.changes();
        let read = async {
            while changes.changed().await.is_ok() && self.console.pty.has_unread_input() {
                // It need not draw again after its last read.
                tokio::time::sleep(Duration::from_millis(5)).await;
                changes.mark_changed();
            }
        };
        wait_at_most(most, read).await;
    }

    /// Returns once nothing has been printed for `quiet`, or after `most`.
    pub async fn wait_for_quiet(&self, quiet: Duration, most: Duration) {
        let mut changes = self.console.changes();
        let deadline = Instant::now() + most;
        while timeout_at(deadline.min(Instant::now() + quiet), changes.changed()).await.is_ok()
            && Instant::now() < deadline
        {}
    }
}

/// `text` with each control character but newline and tab shown as its Unicode picture.
fn harmless(text: &str) -> String {
    let picture = |c: char| match c {
        '\n' | '\t' => c,
        '\r' => '\n',
        '\0'..='\x1f' => char::from_u32(0x2400 + c as u32).unwrap_or('\u{fffd}'),
        _ if c.is_control() => '\u{fffd}',
        _ => c,
    };
    text.trim_end().replace("\r\n", "\n").chars().map(picture).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_cannot_end_a_paste_or_press_a_key() {
        assert_eq!(super::harmless("a\x1b[201~\x03\r\nb\u{9b}\n"), "a␛[201~␃\nb\u{fffd}");
    }
}
