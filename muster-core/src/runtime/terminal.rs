//! The terminal of an agent that has one: starting the agent in it, typing, and noticing dialogs.

use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{AgentContext, AgentEvent, Child, Message, Receipt, Session, TYPED, Ticket};
use crate::console::{Console, Keyboard};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::entry::{Activity, Conversation};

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
            let obstacle = match tracker.activity() {
                Activity::Waiting(_) => {
                    return Err(Error::new(ErrorKind::NotDelivered, "the agent waits for an answer from a person"));
                }
                Activity::Idle if console.has_draft() => {
                    "there is unsent text in the agent's input; attach, and send or clear it"
                }
                Activity::Idle => return Ok(keyboard),
                _ => "the agent did not become idle in time",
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

    /// Types `text` into an agent that will show in some other way that it took it.
    pub async fn type_message(&self, text: &str, deadline: Instant) -> Result<Ticket> {
        let keyboard = self.idle_keyboard(deadline).await?;
        keyboard.paste(text).await?;
        // Text that is left in the input must not be joined to a later message.
        self.console.set_draft(true);
        // After a backslash Enter would add a line, and after `@name` it would pick a completion.
        keyboard.press(" ").await?;
        // An agent that reads Enter along with the text takes it for part of the paste.
        keyboard.wait_until_read(Duration::from_secs(5)).await;
        keyboard.wait_for_quiet(Duration::from_millis(150), Duration::from_secs(1)).await;
        if self.context.tracker.activity() != Activity::Idle {
            let title = &self.context.title;
            let message = format!("{title} stopped being idle while the message was typed, so Enter was not pressed");
            return Err(Error::new(ErrorKind::DeliveryUnknown, message));
        }
        let ticket = self.context.tracker.expect(TYPED);
        keyboard.press("\r").await?;
        self.console.set_draft(false);
        Ok(ticket)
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
        let ticket = self.type_message(keys, message.deadline).await?;
        self.context.confirm(TYPED, ticket, message).await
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
