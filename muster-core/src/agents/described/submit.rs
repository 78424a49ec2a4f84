//! Typing one message into a terminal agent, exactly once.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::config::{CustomRuntime, Pattern};
use crate::console::{Console, Keyboard};
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::runtime::Message;

/// How long an agent gets to show typed text, or an emptied input.
const ECHO_TIME: Duration = Duration::from_secs(2);
/// How long Enter is tried for.
const ENTER_TIME: Duration = Duration::from_secs(10);
/// The wait before Enter is pressed again. It doubles.
const FIRST_ENTER_WAIT: Duration = Duration::from_millis(400);
/// The wait before a refused message is typed again. It doubles, up to a minute in all.
const FIRST_REFUSAL_WAIT: Duration = Duration::from_millis(500);
const REFUSAL_TIME: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_millis(40);

/// What the patterns find on the screen.
#[derive(PartialEq)]
pub(super) struct Reading {
    text: String,
    /// The cursor's line, up to the cursor.
    before_cursor: String,
    ready_lines: usize,
    refusals: usize,
    pub is_busy: bool,
    pub waiting: Option<String>,
    /// The cursor is on a line that is not ready, below all those that are: they are history.
    has_moved_on: bool,
}

impl Reading {
    pub fn of(described: &CustomRuntime, console: &Console) -> Self {
        let screen = console.screen();
        let text = screen.text();
        let matching = |pattern: Option<&Pattern>| {
            text.lines().filter(|line| pattern.is_some_and(|p| p.matches(line))).collect::<Vec<_>>()
        };
        let cursor_line = screen.text_above_cursor().lines().count();
        Self {
            ready_lines: matching(described.ready.as_ref()).len(),
            refusals: matching(described.refused.as_ref()).len(),
            is_busy: !matching(described.busy.as_ref()).is_empty(),
            waiting: matching(described.waiting.as_ref()).pop().map(str::to_owned),
            has_moved_on: console.pty().reads_lines()
                && !text.lines().skip(cursor_line).any(|line| described.is_ready(line)),
            before_cursor: screen.text_before_cursor(),
            text: text.clone(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.ready_lines > 0 && !self.has_moved_on && !self.is_busy && self.waiting.is_none()
    }
}

enum Attempt {
    /// Says whether the agent was seen at work.
    Taken(bool),
    Refused,
}

/// Types the message and sends it. Says whether the agent was seen at work on it.
pub(super) async fn submit(
    described: &CustomRuntime,
    console: &Console,
    keyboard: &Keyboard<'_>,
    message: &Message,
) -> Result<bool> {
    let typist = Typist { described, console, keyboard, message };
    let give_up = message.deadline.min(Instant::now() + REFUSAL_TIME);
    let mut wait = FIRST_REFUSAL_WAIT;
    loop {
        if let Attempt::Taken(has_worked) = typist.attempt().await? {
            return Ok(has_worked);
        }
        // Time is kept back for one more attempt, and for tidying up after it.
        let last_chance = give_up - 2 * ECHO_TIME;
        if Instant::now() >= last_chance {
            return Err(typist.withdraw("the agent kept refusing the message").await);
        }
        sleep_until(last_chance.min(Instant::now() + wait)).await;
        wait *= 2;
        if !typist.clear().await? {
            return Err(Error::new(
                ErrorKind::DeliveryUnknown,
                "the agent refused the message, and `clear_input` did not empty its input",
            ));
        }
    }
}

struct Typist<'a> {
    described: &'a CustomRuntime,
    console: &'a Console,
    keyboard: &'a Keyboard<'a>,
    message: &'a Message,
}

impl Typist<'_> {
    fn read(&self) -> Reading {
        Reading::of(self.described, self.console)
    }

    /// The first thing that `judge` makes of the screen before `deadline`.
    async fn watch<T>(&self, deadline: Instant, judge: impl Fn(&Reading) -> Option<T>) -> Option<T> {
        let mut changes = self.console.changes();
        loop {
            if let Some(verdict) = judge(&self.read()) {
                return Some(verdict);
            }
            if Instant::now() >= deadline || timeout_at(deadline, changes.changed()).await.is_err() {
                return None;
            }
        }
    }

    async fn attempt(&self) -> Result<Attempt> {
        let empty = self.read();
        self.console.screen_mut().mark();
        self.keyboard.paste(&self.message.text).await?;
        self.watch(Instant::now() + ECHO_TIME, |now| (*now != empty).then_some(())).await;
        self.keyboard.wait_for_quiet(QUIET, ECHO_TIME).await;
        let typed = self.read();
        if typed.waiting.is_some() && !self.own_text_matches(self.described.waiting.as_ref()) {
            return Err(Error::new(
                ErrorKind::DeliveryUnknown,
                "a dialog opened while the message was typed, so Enter was not pressed",
            ));
        }
        let give_up = self.message.deadline.min(Instant::now() + ENTER_TIME);
        let mut wait = FIRST_ENTER_WAIT;
        self.keyboard.press("\r").await?;
        loop {
            if self.watch(give_up.min(Instant::now() + wait), |now| self.judge(&typed, now)).await.is_some() {
                // A refusal may be drawn a moment after the input is.
                let first = self.judge(&typed, &self.read());
                if !matches!(first, Some(Attempt::Taken(true))) {
                    self.keyboard.wait_for_quiet(QUIET, ECHO_TIME / 4).await;
                }
                if let Some(verdict) = self.judge(&typed, &self.read()) {
                    return Ok(verdict);
                }
            }
            // The notice of an earlier refusal may simply have stayed up.
            if self.read().refusals > 0
                && !self.own_text_matches(self.described.refused.as_ref())
                && !self.console.pty().has_unread_input()
            {
                return Ok(Attempt::Refused);
            }
            if Instant::now() >= give_up {
                return Err(self.withdraw("the agent ignored Enter").await);
            }
            wait *= 2;
            self.press_enter_again().await?;
        }
    }

    fn own_text_matches(&self, pattern: Option<&Pattern>) -> bool {
        pattern.is_some_and(|pattern| self.message.text.lines().any(|line| pattern.matches(line)))
    }

    /// What became of the message that stood in the input in `typed`, if the screen shows it.
    fn judge(&self, typed: &Reading, now: &Reading) -> Option<Attempt> {
        let is_working = (now.is_busy && !typed.is_busy) || (now.waiting.is_some() && now.waiting != typed.waiting);
        let is_emptied = now.ready_lines > typed.ready_lines;
        // The kernel hands over a whole line, so nothing can swallow that Enter.
        let is_read = self.console.pty().reads_lines() && now.text != typed.text;
        let has_left = self.count_text(now) < self.count_text(typed)
            || (now.before_cursor != typed.before_cursor && self.is_prompt(now));
        if now.refusals > typed.refusals {
            Some(Attempt::Refused)
        } else if is_working {
            Some(Attempt::Taken(true))
        } else {
            let has_new_line = self.console.pty().reads_lines() && now.before_cursor != typed.before_cursor;
            (is_emptied || is_read || has_new_line || has_left).then_some(Attempt::Taken(false))
        }
    }

    fn is_prompt(&self, now: &Reading) -> bool {
        self.described.is_ready(now.before_cursor.trim_end())
            && !now.before_cursor.trim_end().ends_with(self.ending().as_str())
    }

    /// The last few characters of the message, by which it is recognised.
    fn ending(&self) -> String {
        let word = self.message.text.split_whitespace().next_back().unwrap_or_default();
        crate::model::text::tail(word, 12).to_owned()
    }

    fn count_text(&self, reading: &Reading) -> usize {
        reading.text.matches(&self.ending()).count()
    }

    /// The text is still in the input and no dialog is up, so this Enter is not blind. If the
    /// agent does not read it at once it is taken back, lest it land on a later dialog.
    async fn press_enter_again(&self) -> Result<()> {
        let pty = self.console.pty();
        if !pty.has_unread_input() {
            self.keyboard.press("\r").await?;
            self.keyboard.wait_for_quiet(QUIET, QUIET).await;
            pty.take_back_unread_input();
        }
        Ok(())
    }

    /// Empties the input. Says whether it was seen to be empty.
    async fn clear(&self) -> Result<bool> {
        let keys = self.described.clear_input.as_deref().unwrap_or("\x15");
        let before = self.read();
        // Ctrl-U usually takes one line, and once more for the break before it.
        let presses = if self.described.clear_input.is_some() { 1 } else { 2 * self.message.text.lines().count() };
        self.keyboard.press(&keys.repeat(presses)).await?;
        let is_emptied = |now: &Reading| (now.is_idle() && *now != before).then_some(());
        Ok(self.watch(Instant::now() + ECHO_TIME, is_emptied).await.is_some())
    }

    /// Takes the text out of the input again, and gives the error for `why`.
    async fn withdraw(&self, why: &str) -> Error {
        self.console.pty().take_back_unread_input();
        match self.clear().await.or_trace("clear the agent's input") {
            Some(true) => Error::new(ErrorKind::NotDelivered, format!("{why}; its input was cleared")),
            _ => Error::new(ErrorKind::DeliveryUnknown, format!("{why}, and the text may still be in its input")),
        }
    }
}
