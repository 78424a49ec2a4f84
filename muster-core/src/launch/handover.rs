//! What a launcher hands to the processes that it starts. Both messages here hold secrets, and are never stored.
//!
//! Each process is the launcher's own executable, unless an upgrade has replaced that on a system which cannot start
//! the old one. So the messages may change in any release, along with [`VERSION`].

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{CallerContext, Plan, Submission};
use crate::control::Versioned;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Env;
use crate::model::entry::Placement;
use crate::sys::paths::{Home, RunDir};

const VERSION: u32 = 4;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SupervisorInit {
    pub home: Home,
    pub run_dir: RunDir,
    pub plan: Plan,
    pub placement: Option<Placement>,
    /// The caller's variables that concern Muster itself.
    pub own_env: Env,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct AttendantInit {
    pub caller_context: CallerContext,
    /// The text of the config as it was.
    pub config: String,
    pub launches: Vec<Attended>,
    /// Whether a second process is to take over if this one is killed.
    pub has_standby: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Attended {
    pub submission: Submission,
    /// Whether to serve the launch's MCP servers.
    pub has_gateway: bool,
}

pub(crate) fn seal<T>(body: T) -> Versioned<T> {
    Versioned { version: VERSION, body }
}

pub(crate) fn open<T: DeserializeOwned>(received: io::Result<Versioned<T>>) -> Result<T> {
    match received {
        Ok(Versioned { version: VERSION, body }) => Ok(body),
        // The parser's message is left out, since it may quote a secret.
        _ => Err(Error::new(ErrorKind::LaunchFailed, "a helper process got no plan that it can read")
            .with_cure("If Muster was upgraded a moment ago, try again.")),
    }
}
