//! What a host says about itself.

use serde::{Deserialize, Serialize};

/// A host's name, and the facts that Muster needs before it uses the host.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Description {
    /// The value of `--host` that picks it: lower-case letters, digits, `-` and `_`.
    pub name: String,
    /// One line for `muster hosts`.
    pub summary: String,
    /// `auto` takes the available host of the highest rank, and never one without a rank.
    pub rank: Option<i32>,
    /// What a session in this host can do.
    pub capabilities: Capabilities,
    /// No terminal emulator reads the output, so Muster answers a program's terminal queries.
    pub headless: bool,
    /// The terminal goes by itself when its command exits, so Muster need not call `stop`.
    pub closes_itself: bool,
    /// Top-level config keys that belong to this host, beside its `[hosts.NAME]` table.
    pub config_keys: Vec<String>,
    /// Environment variables that it reads, beyond the usual ones. They are stored with each
    /// launch, so name no secret.
    pub variables: Vec<String>,
    /// Variables that it sets in its terminals. An agent gets its own terminal's, and never
    /// those of the terminal that it was launched from.
    pub terminal_variables: Vec<String>,
}

impl Description {
    /// A description with no rank and no capability. Set the other fields as they apply.
    pub fn new(name: impl Into<String>, summary: impl Into<String>) -> Self {
        Self { name: name.into(), summary: summary.into(), ..Self::default() }
    }
}

/// What a session in a host can do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Capabilities {
    /// A person can see the session.
    pub watchable: bool,
    /// A person can join it, type, and leave it running.
    pub attachable: bool,
    /// It outlives the process that launched it.
    pub survives_parent_exit: bool,
}

impl Capabilities {
    /// Watchable, attachable and durable.
    pub const DURABLE: Self = Self { watchable: true, attachable: true, survives_parent_exit: true };
}

/// Whether a host may be called `name`.
#[cfg(any(feature = "launcher", feature = "conformance"))]
pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
}
