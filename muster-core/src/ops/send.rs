//! `send`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::call::{send_call, stalled, unreachable};
use super::wait::within;
use super::{Muster, far};
use crate::control::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::model::choice::State;
use crate::model::command::SlashCommand;
use crate::model::record::{CheckResult, TurnEnd, WaitingFor};
use crate::model::text::check_message;
use crate::model::turn::Turn;
use crate::sys::time::wait_at_most;

/// How long a delivery may take unless the caller says otherwise: a minute of refusals fits in.
const DELIVERY_TIME: Duration = Duration::from_secs(75);
/// How long past its time a supervisor that is not stalled gets to take back what it typed, and say so.
const WITHDRAW_TIMEOUT: Duration = Duration::from_secs(10);

/// How to send a message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SendOptions {
    /// Also wait for the turn that answers it.
    pub wait: bool,
    /// Type it as the user, once the agent is idle, rather than use the agent's own channel.
    pub typed: bool,
    /// The text is one of the agent's slash commands, such as `/compact`, and is run once the agent is idle.
    pub command: bool,
    /// The time for the delivery and the wait together.
    pub timeout: Option<Duration>,
}

/// A message that the agent took.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Sent {
    /// As in the session's record.
    pub id: String,
    /// The launch.
    pub launch_id: String,
    /// Always true: anything else is an error.
    pub delivered: bool,
    /// `socket`, `rpc`, `http`, `acp` or `typed`.
    pub channel: String,
    /// The answer, if it was waited for and came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
    /// How that turn ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<TurnEnd>,
    /// The check that followed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<CheckResult>,
    /// The time ran out before the turn did.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    /// The session's state, if an answer was waited for and did not come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// What it then waited for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<WaitingFor>,
}

/// Makes an error say whether sending again is safe.
pub(super) fn with_retry_advice(error: Error, kind: ErrorKind) -> Error {
    let (what, retry) = match kind {
        ErrorKind::NotDelivered => ("not delivered", "A retry is safe."),
        _ => ("delivery unknown", "A retry could repeat the message; look at `muster output` first."),
    };
    let cure = error.cure().map_or(retry.to_owned(), |cure| format!("{cure} {retry}"));
    error.of_kind(kind).reworded(|why| format!("{what}: {why}")).with_cure(cure)
}

impl Muster {
    /// Sends a message to a session. It succeeds only on evidence that the agent took it; an
    /// error of the kind [`DeliveryUnknown`](ErrorKind::DeliveryUnknown) is the only one after
    /// which the agent may have it.
    pub async fn send(&self, id: &str, text: &str, options: &SendOptions) -> Result<Sent> {
        check_message("message", text)?;
        if options.command {
            // Commands can change the agent's model, directories and permissions.
            self.require_local("send a command")?;
            SlashCommand::parse(text)?;
        }
        if let Some((machine, id)) = self.far(id)? {
            self.before_far_message(&machine, &id).await.map_err(|error| match error.kind() {
                ErrorKind::NotFound | ErrorKind::Usage => error,
                _ => with_retry_advice(error, ErrorKind::NotDelivered),
            })?;
            return machine.ask(far::Call::Send { id, text: text.to_owned(), options: options.clone() }).await;
        }
        let began = Instant::now();
        let limit = options.timeout.unwrap_or(DELIVERY_TIME);
        let not_delivered = |error: Error| match error.kind() {
            ErrorKind::WrongState => with_retry_advice(error, ErrorKind::NotDelivered),
            _ => error,
        };
        let entry = self.live_session(id).map_err(not_delivered)?;
        let call = match options.command {
            true => Call::Command { text: text.to_owned(), wait: options.wait, within: limit },
            false => Call::Send { text: text.to_owned(), typed: options.typed, wait: options.wait, within: limit },
        };
        let overdue = async {
            sleep(limit).await;
            wait_at_most(WITHDRAW_TIMEOUT, stalled(&entry)).await;
        };
        let mut overdue = std::pin::pin!(overdue);
        let mut connection = tokio::select! {
            biased;
            connection = send_call(&entry, call) => connection.map_err(not_delivered)?,
            // A line that is cut short is no call.
            () = &mut overdue => return Err(not_delivered(unreachable(&entry, "it does not read the message"))),
        };
        let receipt = tokio::select! {
            biased;
            receipt = connection.reader.receive::<Result<String>>() => Some(receipt),
            () = overdue => None,
        };
        let channel = match receipt {
            Some(Ok(Ok(channel))) => channel,
            Some(Ok(Err(error))) if matches!(error.kind(), ErrorKind::NotDelivered | ErrorKind::Refused) => {
                return Err(with_retry_advice(error, ErrorKind::NotDelivered));
            }
            // The agent has no such command, or the supervisor is older than commands.
            Some(Ok(Err(error)))
                if options.command && matches!(error.kind(), ErrorKind::Usage | ErrorKind::Unavailable) =>
            {
                return Err(error);
            }
            Some(Ok(Err(error))) => return Err(with_retry_advice(error, ErrorKind::DeliveryUnknown)),
            Some(Err(_)) | None => {
                let error =
                    Error::new(ErrorKind::DeliveryUnknown, "the session ended, or stopped answering, meanwhile");
                return Err(with_retry_advice(error, ErrorKind::DeliveryUnknown));
            }
        };
        let sent = Sent {
            id: entry.public_id(),
            launch_id: entry.id.to_string(),
            delivered: true,
            channel,
            answer: None,
            turn: None,
            check: None,
            timed_out: false,
            state: None,
            waiting_for: None,
        };
        if !options.wait {
            return Ok(sent);
        }
        let left = options.timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        match within(left, connection.reader.receive::<Result<Turn>>()).await {
            Some(Ok(Ok(turn))) => {
                Ok(Sent { answer: Some(turn.answer), turn: Some(turn.end), check: turn.check, ..sent })
            }
            unanswered => {
                let now = self.store()?.current(entry.id)?;
                Ok(Sent {
                    timed_out: unanswered.is_none(),
                    state: Some(now.state()),
                    waiting_for: now.waiting_for().cloned(),
                    ..sent
                })
            }
        }
    }
}
