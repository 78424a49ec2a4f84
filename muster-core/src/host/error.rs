//! What a host reports when it cannot do as asked.

use serde::{Deserialize, Serialize};

/// Why a host could not do as asked. Each message names the cause and, if there is one, the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[serde(tag = "kind", content = "message", rename_all = "snake_case")]
#[non_exhaustive]
pub enum HostError {
    /// The host cannot work on this machine; `auto` moves on to the next one.
    #[error("{0}")]
    Unavailable(String),
    /// The host's settings are wrong.
    #[error("{0}")]
    Config(String),
    /// The host tried, and failed.
    #[error("{0}")]
    Failed(String),
}

impl HostError {
    /// A failure to do `action`, such as "start tmux", because of `cause`.
    pub fn failed(action: &str, cause: impl std::fmt::Display) -> Self {
        Self::Failed(format!("could not {action}: {cause}"))
    }
}
