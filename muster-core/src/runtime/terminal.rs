//! The terminal of an agent that has one: starting the agent in it, typing, and noticing dialogs.

use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::{AgentContext, AgentEvent, Child, Message, NOT_IDLE, Receipt, Session, TYPED, Ticket};
use crate::console::{Console, Keyboard};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::entry::{Activity, Conversation};
use crate::sys::time::wait_at_most;

/// How long an agent gets to read and show what was typed.
const ECHO_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct AgentTerminal {
    context: Rc<AgentContext>,
    pub console: Rc<Console>,
}

impl AgentContext {
    /// The terminal of a session whose runtime declares one.
    pub fn terminal(self: &Rc<Self>) -> Result<AgentTerminal> {
        let console = self.console.clone().ok_or_else(|| Error::new(ErrorKind::WrongState, "it has no terminal"))?;
        Ok(AgentTerminal { context: Rc::clone(self), console })
    }
}

impl AgentTerminal {
    /// Starts the session's main process.
    pub fn spawn(&self, command: Command) -> Result<Child> {
        let stream = || self.console.pty().slave.try_clone().map(Stdio::from).context("share the terminal");
        let fence = self.context.command_spec.confinement.spec();
        let child = self.context.spawn(command, fence, [stream()?, stream()?, stream()?], true)?;
        (self.context.on_root)(&child);
        Ok(child)
    }

    /// Takes the keyboard once the agent is idle and nobody has a draft in its input.
    pub async fn idle_keyboard(&self, deadline: Instant) -> Result<Keyboard<'_>> {
        let (console, tracker) = (&self.console, &self.context.tracker);
        let (mut status, mut keys) = (tracker.changes(), console.changes());
        loop {
            let keyboard = console.keyboard().await;
            let now = tracker.status();
            let obstacle = match &now.activity {
                Activity::Waiting(what) if !what.is_rate_limit() => {
                    return Err(Error::new(ErrorKind::NotDelivered, "the agent waits for an answer from a person"));
                }
                _ if now.takes_a_new_turn() && console.has_draft() => {
                    "there is unsent text in the agent's input; attach, and send or clear it"
                }
                _ if now.takes_a_new_turn() => return Ok(keyboard),
                _ => NOT_IDLE,
            };
            drop(keyboard);
            let changed = async {
                tokio::select! { _ = status.changed() => {} _ = keys.changed() => {} }
            };
            if Instant::now() >= deadline || timeout_at(deadline, changed).await.is_err() {
                return Err(Error::new(ErrorKind::NotDelivered, obstacle));
            }
        }
    }

    /// Types `keys` for `message` into an agent that will show in some other way that it took it.
    pub async fn type_message(&self, keys: &str, message: &Message) -> Result<Ticket> {
        let keyboard = self.idle_keyboard(message.deadline).await?;
        let before = self.console.screen().text();
        keyboard.paste(keys).await?;
        // Text that is left in the input must not be joined to a later message.
        self.console.set_draft(true);
        self.await_echo(keys, &before).await?;
        // After a backslash Enter would add a line, and after `@name` it would pick a completion.
        keyboard.press(" ").await?;
        // An agent that reads Enter along with the text takes it for part of the paste.
        keyboard.wait_until_read(ECHO_TIME).await;
        keyboard.wait_for_quiet(Duration::from_millis(150), Duration::from_secs(1)).await;
        if !self.context.tracker.status().takes_a_new_turn() {
            let title = &self.context.title;
            let message = format!("{title} stopped being idle while the message was typed, so Enter was not pressed");
            return Err(Error::new(ErrorKind::DeliveryUnknown, message));
        }
        let ticket = self.context.tracker.expect(TYPED, &message.text);
        keyboard.press("\r").await?;
        self.console.set_draft(false);
        Ok(ticket)
    }

    /// Returns once the screen shows pasted text. A dialog swallows it, and would take Enter for an answer.
    async fn await_echo(&self, pasted: &str, before: &str) -> Result<()> {
        let mut changes = self.console.changes();
        let echoed = async {
            while !shows_paste(pasted, before, &self.console.screen().text()) {
                changes.changed().await.expect("the console holds the sender");
            }
        };
        tokio::select! {
            biased;
            () = self.context.tracker.until(|status| matches!(status.activity, Activity::Waiting(_))) => {}
            echoed = timeout(ECHO_TIME, echoed) => if echoed.is_ok() { return Ok(()) },
        }
        if matches!(self.context.tracker.activity(), Activity::Waiting(_)) {
            self.console.set_draft(false);
        }
        let message = format!("{} does not show the text in its input, so Enter was not pressed", self.context.title);
        Err(Error::new(ErrorKind::NotDelivered, message).with_cure("A dialog may be open; `muster output` shows it."))
    }

    /// Closes a dialog with the Escape key.
    pub async fn dismiss(&self) -> Result<()> {
        let keyboard = self.console.keyboard().await;
        let is_open = || matches!(self.context.tracker.activity(), Activity::Waiting(_));
        // A dialog ignores keys for a moment after it opens.
        for _ in 0..3 {
            if is_open() {
                keyboard.press("\x1b").await?;
                wait_at_most(
                    Duration::from_secs(3),
                    self.context.tracker.until(|now| !matches!(now.activity, Activity::Waiting(_))),
                )
                .await;
            }
        }
        Ok(())
    }

    /// Names a session whose agent has no ids of its own, and types the first prompt. The agent must be idle.
    pub async fn begin(&self, session: &dyn Session) -> Result<()> {
        let spec = &self.context.command_spec;
        let names = Conversation { runtime: spec.runtime.clone(), id: spec.id.to_string(), ..Conversation::default() };
        self.context.tracker.emit(AgentEvent::Conversation(names));
        self.context.send_prompt(session, true).await
    }

    /// Types `keys` for `message`, and returns once the agent has shown that it took it.
    pub async fn send(&self, keys: &str, message: &Message) -> Result<Receipt> {
        let ticket = self.type_message(keys, message).await?;
        tokio::select! {
            biased;
            receipt = self.context.confirm(TYPED, ticket, message) => receipt,
            never = self.press_enter_again() => match never {},
        }
    }

    /// An agent under load can still mistake Enter for part of the paste. Enter on an empty input does nothing.
    async fn press_enter_again(&self) -> std::convert::Infallible {
        for _ in 0..3 {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let keyboard = self.console.keyboard().await;
            if self.context.tracker.status().takes_a_new_turn() && !self.console.has_draft() {
                keyboard.press("\r").await.or_trace("press Enter again");
            }
        }
        std::future::pending().await
    }

    /// Fails if one of `dialogs`, each a text, its name and its cure, is on the screen.
    pub fn check_for_dialog(&self, dialogs: &[(&str, &str, &str)]) -> Result<()> {
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let screen = squeeze(&self.console.screen().text());
        match dialogs.iter().find(|(text, ..)| screen.contains(&squeeze(text))) {
            Some((text, name, cure)) => {
                Err(Error::unavailable(format!("{} stopped at {name} (\"{text}\")", self.context.title), *cure))
            }
            None => Ok(()),
        }
    }
}

/// Whether the screen has changed, and has the end of `pasted` or the mark that agents show for a long paste.
fn shows_paste(pasted: &str, before: &str, now: &str) -> bool {
    // An input box wraps the text, and draws its border through it.
    let letters = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).collect::<String>();
    now != before && (now.contains("[Pasted") || letters(now).contains(crate::model::text::tail(&letters(pasted), 8)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_paste_is_seen_through_a_border_and_not_in_a_menu() {
        let shows = |now| super::shows_paste("do NOT implement", "> ", now);
        assert!(shows("┃ do NOT imple\n┃ ment") && shows("> [Pasted text #1]"));
        assert!(!shows("> ") && !shows("1. Yes, go ahead"));
    }
}
