//! What an agent says beside the protocol, or means differently by it.

use agent_client_protocol_schema::v1 as acp;
use serde_json::Value;

use crate::runtime::{TurnResult, Work};

pub(crate) trait Dialect {
    /// Whether the usage at the end of a turn is that of all turns so far, and not of that one.
    fn reports_totals(&self) -> bool {
        false
    }

    /// Whether those totals may go on from an earlier launch of the conversation.
    fn carries_totals_over(&self) -> bool {
        false
    }

    /// Sees each message of the agent's before the decoder does.
    fn read(&mut self, _message: &Value) -> Vec<Sign> {
        Vec::new()
    }
}

/// What a dialect makes of a message.
pub(crate) enum Sign {
    /// The decoder is to pass over it.
    Skip,
    Usage(acp::Usage),
    Compaction,
    /// Something went wrong, and it goes on.
    Setback(String),
    /// It waits out a rate limit, until it next does something.
    RateLimit(String),
    Background(Vec<Work>),
    /// The agent goes on, though no prompt is open.
    OwnTurnBegan,
    OwnTurnEnded(TurnResult),
    /// The turn that it ends has failed, whatever its stop reason.
    Failure(TurnResult),
}

/// An agent of which Muster knows only the protocol.
#[derive(Default)]
pub(crate) struct Plain {
    pub reports_totals: bool,
}

impl Dialect for Plain {
    fn reports_totals(&self) -> bool {
        self.reports_totals
    }

    fn carries_totals_over(&self) -> bool {
        self.reports_totals
    }
}
