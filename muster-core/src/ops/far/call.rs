//! The calls of the machine protocol, version 1.
//!
//! A later release may add calls, and fields that are left out unless they are set. A Muster refuses a call that has a
//! field which it does not know, since to pass over a limit would be worse. Replies may grow freely.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::foreground::Foreground;
use crate::config::SlurmConfig;
use crate::error::{Error, Result};
use crate::model::Env;
use crate::model::choice::{Kind, Until};
use crate::model::hosts::AllowedHost;
use crate::model::is_default;
use crate::model::limits::LimitOptions;
use crate::model::request::Request;
use crate::ops::batch::FileJob;
use crate::ops::output::Mark;
use crate::ops::{Prune, ReportOptions, ResumeOptions, SendOptions};
use crate::sys::terminal::Size;
use crate::worktree::merge::Receipt;
use crate::worktree::travel::MirrorRequest;

/// A call, with what the near side's config says of the machine.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    pub protocol: u32,
    pub machine: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub slurm: Option<SlurmConfig>,
    /// The variables that travel. They come only with a call that starts something.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Env,
    /// As for [`Muster::with_delegation`](crate::Muster::with_delegation).
    #[serde(default, skip_serializing_if = "is_default")]
    pub delegation: Option<Vec<String>>,
    #[serde(flatten)]
    pub call: Call,
}

/// Each `id` is as the far side knows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "snake_case")]
pub(in crate::ops) enum Call {
    Ping,
    Status,
    List,
    ListLive,
    ListNewest {
        count: usize,
        kind: Option<Kind>,
    },
    ListEnded {
        count: u32,
    },
    Lost,
    Group {
        name: String,
    },
    Report {
        options: ReportOptions,
    },
    ResourceUse,
    Events {
        cursor: u64,
        waits: bool,
    },
    LastCursor,
    Show {
        id: String,
    },
    /// As `Show`, but part of a name is not enough.
    Find {
        id: String,
    },
    Answer {
        id: String,
    },
    Screen {
        id: String,
    },
    Path {
        id: String,
    },
    Network {
        id: String,
    },
    Details {
        id: String,
        limit: usize,
    },
    Transcript {
        id: String,
        cursor: u64,
        waits: bool,
    },
    Output {
        id: String,
        bytes: u64,
    },
    /// Its notes are marks from which to go on.
    Follow {
        id: String,
        mark: Mark,
    },
    Diff {
        id: String,
        stat: bool,
    },
    Wait {
        ids: Vec<String>,
        until: Until,
        any: bool,
        timeout: Option<Duration>,
    },
    FirstAnswer {
        id: String,
        timeout: Option<Duration>,
    },
    /// Its notes are steps. With `is_retry`, the launch of its key is given in whatever state it is.
    Run {
        request: Box<Request>,
        on_exit: Option<String>,
        origin: Option<Origin>,
        dry_run: bool,
        is_retry: bool,
    },
    Resume {
        id: String,
        options: ResumeOptions,
    },
    Batch {
        group: String,
        jobs: Vec<FileJob>,
        limits: LimitOptions,
        on_exit: Option<String>,
        dry_run: bool,
    },
    Load {
        group: Option<String>,
    },
    /// Takes a job of a batch out of the queue, for another machine. Says whether that was in time.
    Withdraw {
        id: String,
    },
    Send {
        id: String,
        text: String,
        options: SendOptions,
    },
    Decide {
        id: String,
        request: Option<String>,
        approve: bool,
    },
    Interrupt {
        id: String,
    },
    Title {
        id: String,
        title: String,
    },
    Allow {
        id: String,
        host: AllowedHost,
    },
    /// Runs on the near side's standard streams, and gives the exit status. `terminal` is its size and its `TERM`.
    Foreground {
        id: String,
        what: Foreground,
        terminal: Option<(Size, Option<String>)>,
    },
    Stop {
        id: String,
    },
    StopAll,
    StopGroup {
        name: String,
    },
    Prune {
        options: Prune,
    },
    Mirror {
        key: String,
        request: MirrorRequest,
    },
    /// Gets a launch's branch into its mirror, or with `is_whole` all of its work.
    Work {
        id: String,
        is_whole: bool,
    },
    /// The near side's `commit`, which the mirror has, holds the work of `receipt`.
    Merged {
        id: String,
        receipt: Receipt,
        commit: String,
    },
}

/// Where a launch's worktree comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::ops) struct Origin {
    /// The key of the mirror.
    pub mirror: String,
    /// The directory to work in, from the top of the checkout.
    pub below: PathBuf,
    /// The commit that the checkout is at.
    pub head: String,
}

/// How full a machine is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::ops) struct Load {
    pub slots: usize,
    /// How many more launches would start at once.
    pub free: usize,
    /// How many wait for a slot.
    pub waiting: usize,
    /// The names of the group's jobs, if one was asked about.
    pub jobs: Vec<String>,
    /// Those of them that could go elsewhere, each with its launch once it has waited for a while.
    pub movable: Vec<(String, Option<String>)>,
}

/// A reply that is an agent's own text, with its control characters.
#[derive(Serialize, Deserialize)]
pub(in crate::ops) struct Text {
    pub text: String,
}

impl Call {
    /// Whether nothing is changed if it is made twice, or cut off. Such a call holds no prompt and no secret.
    pub(super) fn only_reads(&self) -> bool {
        use Call::*;
        self.waits()
            || matches!(
                self,
                Ping | Status
                    | List
                    | ListLive
                    | ListNewest { .. }
                    | ListEnded { .. }
                    | Lost
                    | Group { .. }
                    | Report { .. }
                    | ResourceUse
                    | Events { .. }
                    | LastCursor
                    | Show { .. }
                    | Find { .. }
                    | Answer { .. }
                    | Screen { .. }
                    | Path { .. }
                    | Network { .. }
                    | Details { .. }
                    | Transcript { .. }
                    | Output { .. }
                    | Diff { .. }
                    | Load { .. }
            )
    }

    fn waits(&self) -> bool {
        use Call::*;
        matches!(
            self,
            Events { waits: true, .. }
                | Transcript { waits: true, .. }
                | Follow { .. }
                | Wait { .. }
                | FirstAnswer { .. }
        )
    }

    /// Whether it is given up when the link closes. Any other is seen through.
    pub(super) fn ends_with_link(&self) -> bool {
        self.waits() || matches!(self, Self::Send { .. } | Self::Foreground { .. })
    }

    pub(super) fn starts_something(&self) -> bool {
        matches!(self, Self::Run { .. } | Self::Resume { .. } | Self::Batch { .. } | Self::Foreground { .. })
    }

    /// Whether data follows it.
    pub(super) fn has_input(&self) -> bool {
        matches!(self, Self::Foreground { .. } | Self::Mirror { .. })
    }

    /// Its launch, if it may need that launch's processes or sockets.
    pub(super) fn id_of_processes(&mut self) -> Option<&mut String> {
        use Call::*;
        match self {
            Screen { id }
            | Network { id }
            | Output { id, .. }
            | Follow { id, .. }
            | Send { id, .. }
            | Decide { id, .. }
            | Interrupt { id }
            | Title { id, .. }
            | Allow { id, .. }
            | Foreground { id, .. }
            | Stop { id } => Some(id),
            _ => None,
        }
    }
}

impl Envelope {
    pub fn open(sent: &Value) -> Result<Self> {
        let too_old = |what: String| {
            let message = format!("Muster {} does not know {what}", env!("CARGO_PKG_VERSION"));
            Error::unavailable(message, "Upgrade Muster there.")
        };
        let verb = sent["verb"].as_str().unwrap_or_default();
        // The parser's message is left out, since it may quote a secret.
        let envelope =
            Self::deserialize(sent).map_err(|_quoting| too_old(format!("the call `{verb}`, or a word in it")))?;
        match unknown_field(sent, &serde_json::json!(envelope)) {
            _ if envelope.protocol != crate::link::PROTOCOL => Err(too_old(format!("protocol {}", envelope.protocol))),
            Some(field) => Err(too_old(format!("`{field}`"))),
            None => Ok(envelope),
        }
    }
}

/// The name of a field that is set in `sent`, and was lost on the way to `understood`.
fn unknown_field<'a>(sent: &'a Value, understood: &Value) -> Option<&'a str> {
    match sent {
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| unknown_field(item, &understood[index]))
        }
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match understood.get(name) {
            Some(kept) => unknown_field(value, kept),
            None if value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty) => None,
            None => Some(name),
        }),
        _ => None,
    }
}
