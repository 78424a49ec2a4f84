//! A running session, as the supervisor drives it.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, timeout_at};

use super::Ticket;
use crate::error::{Error, ErrorKind, Result};
use crate::model::command::SlashCommand;
use crate::model::record::WaitingFor;

/// The channel of a typed message. It is the message's key too, since only one is typed at a time.
pub(crate) const TYPED: &str = "typed";
/// Why a message was not delivered, if it had to wait for the agent.
pub(crate) const NOT_IDLE: &str = "the agent did not become idle in time";
/// How long an agent gets to show a message that it was handed.
const EVIDENCE_TIME: Duration = Duration::from_secs(30);
/// A message that has gone out gets this long, even if the caller's time is up.
const LEAST_TIME: Duration = Duration::from_secs(2);

/// A reachable session. It reports what the agent does to the context's [`SessionTracker`](super::SessionTracker).
#[async_trait(?Send)]
pub(crate) trait Session {
    /// Returns once there is evidence that the agent took the message. Never called twice at once.
    async fn send(&self, message: &Message) -> Result<Receipt>;

    /// As [`Self::send`], for a slash command. One that the agent does not have is an error of the kind `Usage`.
    async fn run_command(&self, _command: &SlashCommand, _deadline: Instant) -> Result<Receipt> {
        Err(Error::usage("Muster knows no commands of this runtime", "Send it as a message."))
    }

    /// Asks the agent to cut its turn short.
    async fn interrupt(&self) -> Result<()>;

    /// Answers the permission request that the session now waits for.
    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()>;

    /// Closes the question or the dialog that the session now waits at, without choosing anything in it.
    async fn dismiss(&self) -> Result<()> {
        Err(Error::new(ErrorKind::WrongState, "Muster cannot close this agent's dialogs").with_cure("Attach to it."))
    }

    /// Lets the agent end by itself, before its processes are signalled.
    async fn close(&self) {}

    /// Takes in what the agent wrote last, once its processes are gone.
    async fn finish(&self) {}

    /// Returns if the session is over although its main process lives.
    async fn lost(&self) -> Error {
        std::future::pending().await
    }
}

pub(crate) struct Message {
    pub text: String,
    /// Type it as the user, rather than use the agent's channel.
    pub typed: bool,
    pub deadline: Instant,
}

impl Message {
    pub(super) fn evidence_deadline(&self) -> Instant {
        self.deadline.clamp(Instant::now() + LEAST_TIME, Instant::now() + EVIDENCE_TIME)
    }

    /// Waits for the agent's reply to the request that carries the message. A stalled agent may have the message.
    pub async fn await_reply<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let reply = timeout_at(self.deadline.max(Instant::now() + LEAST_TIME), request).await;
        reply.unwrap_or_else(|_| Err(Error::new(ErrorKind::DeliveryUnknown, "the agent did not reply in time")))
    }

    /// The text as it must be typed, where a leading `!` or `/` would make it a command.
    pub fn as_keys(&self) -> String {
        if self.text.trim_start().starts_with(['!', '/']) {
            format!("\\{}", self.text.trim_start())
        } else {
            self.text.clone()
        }
    }
}

pub(crate) struct Receipt {
    pub channel: &'static str,
    pub ticket: Ticket,
}
