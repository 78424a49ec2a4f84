//! The messages between Muster and an installed host.
//!
//! Muster runs `muster-host-NAME METHOD`, writes a [`Request`] to its input, and reads a [`Reply`]
//! from its output. Either side passes over fields that it does not know.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{HostError, Launch, Terminal};

/// It changes only when an older peer would misread a message.
pub(crate) const VERSION: u64 = 1;

pub(crate) const DESCRIBE: &str = "describe";
pub(crate) const CHECK: &str = "check";
pub(crate) const START: &str = "start";
pub(crate) const IS_OPEN: &str = "is-open";
pub(crate) const STOP: &str = "stop";
pub(crate) const IS_ATTACHED: &str = "is-attached";
pub(crate) const SOCKETS: &str = "sockets";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    pub protocol: u64,
    #[serde(default)]
    pub settings: Map<String, Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch: Option<Launch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terminal: Option<Terminal>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub protocol: u64,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Ok(Value),
    Error(HostError),
}

impl From<Result<Value, HostError>> for Reply {
    fn from(result: Result<Value, HostError>) -> Self {
        Self { protocol: VERSION, outcome: result.map_or_else(Outcome::Error, Outcome::Ok) }
    }
}

/// The version of a message, which is checked before the rest is parsed.
pub(crate) fn version_of(message: &Value) -> Option<u64> {
    message.get("protocol")?.as_u64()
}
