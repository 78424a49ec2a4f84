//! The private protocol between a supervisor and whoever talks to it: one JSON value a line.
//!
//! A session outlives the binary that started it, so each side may be the newer one. Add fields
//! with a default and add calls freely; anything else needs a new [`VERSION`].

pub(crate) mod listener;
pub(crate) mod peer;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::choice::EndReason;
use crate::model::hosts::AllowedHost;
use crate::model::limits::HostTraffic;
use crate::network::Ports;
use crate::screen::Position;
use crate::sys::terminal::Size;

pub(crate) const VERSION: u32 = 1;

/// The first line on a connection.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub version: u32,
    pub body: T,
}

impl<T> Versioned<T> {
    pub fn new(body: T) -> Self {
        Self { version: VERSION, body }
    }
}

/// What a supervisor can be asked. It replies with a `Result` of what each call names.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub(crate) enum Call {
    /// Replies `()` at once, and then ends the launch.
    Stop { reason: EndReason, error: Option<String> },
    /// Replies with a [`Snapshot`]; if `follow` is set, again after each change.
    Screen { follow: bool },
    /// Replies `()`. Raw output follows one way, and [`ViewerInput`] lines the other.
    Attach { size: Size },
    /// Replies whether a person is attached.
    Watched,
    /// Replies `()`.
    Title { text: String },
    /// Replies with the channel's name once delivered; if `wait` is set, then with a [`Turn`].
    Send { text: String, typed: bool, wait: bool, within: Duration },
    /// As `Send`, for one of the agent's slash commands.
    Command { text: String, wait: bool, within: Duration },
    /// Replies at once, to show that it is not stalled. The first release does too, with an error.
    Ping,
    /// Replies whether there was a turn to cut short.
    Interrupt,
    /// Replies with the `WaitingFor` that was answered.
    Decide { request: Option<String>, approve: bool },
    /// Replies with a [`NetworkState`].
    Network,
    /// Replies `()` once the host is admitted and recorded.
    Allow { host: AllowedHost },
}

/// What a launch's proxy has done, and how another command can use it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NetworkState {
    pub traffic: Vec<HostTraffic>,
    pub ports: Ports,
    /// The supervisor's descriptors for the namespaces of the launch's loopback.
    pub descriptors: Vec<i32>,
}

/// A session's screen, and how far its scrollback reached at that moment.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub scrollback: Position,
    pub text: String,
    /// The part of `text` above the cursor.
    #[serde(rename = "settled")]
    pub above_cursor: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ViewerInput {
    Keys(Vec<u8>),
    Resize(Size),
}

/// What a supervisor tells its launcher.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StartupEvent {
    /// What it is doing now, for a person who waits.
    Step(String),
    /// The launch became reachable; it may have ended since.
    Ready,
    /// The launch will never be reachable. The error's kind says whether anything of it may still run.
    Failed(crate::Error),
}
