//! Asking a launch's supervisor.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use super::Muster;
use crate::control::listener::CHECK_SIGNAL;
use crate::control::{Call, Versioned};
use crate::error::{Error, ErrorKind, Result};
use crate::model::choice::{Kind, State};
use crate::model::entry::Entry;
use crate::sys::connection::Connection;
use crate::sys::paths::RunDir;
use crate::sys::time::wait_at_most;

/// Longer than a supervisor waits for its agent.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a supervisor gets to make its socket again.
const RESTORE_TIME: Duration = Duration::from_secs(1);
/// How long one that is not stalled takes to answer, at most.
const PING_TIME: Duration = Duration::from_millis(500);

impl Entry {
    pub(super) fn control_socket(&self) -> PathBuf {
        RunDir(self.run_dir.clone()).control_socket(self.id)
    }
}

pub(super) fn unreachable(entry: &Entry, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::WrongState, format!("the supervisor of {} does not answer: {cause}", entry.label()))
        .with_cure(format!("`muster show {0}` tells its state, and `muster stop {0}` ends it.", entry.label()))
}

/// A socket that has been deleted is made again by its supervisor, on request.
pub(super) async fn connect(entry: &Entry) -> io::Result<Connection> {
    let give_up = Instant::now() + RESTORE_TIME;
    loop {
        let cause = match Connection::connect(&entry.control_socket()).await {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && Instant::now() < give_up => cause,
            connected => return connected,
        };
        let supervisor = entry.tree().and(entry.live_owner()).ok_or(cause)?;
        supervisor.signal(&[CHECK_SIGNAL]);
        wait_at_most(Duration::from_millis(10), supervisor.exited()).await;
    }
}

/// Returns once the supervisor has stopped answering, as when it is suspended.
pub(super) async fn stalled(entry: &Entry) {
    let ping = async || send_call(entry, Call::Ping).await.ok()?.reader.receive::<Result<()>>().await.ok();
    while let Ok(Some(_)) = timeout(PING_TIME, ping()).await {
        sleep(PING_TIME).await;
    }
}

/// Makes a call, and leaves the reading of its replies to the caller.
pub(super) async fn send_call(entry: &Entry, call: Call) -> Result<Connection> {
    let mut connection = connect(entry).await.map_err(|cause| unreachable(entry, cause))?;
    let sent = timeout(REPLY_TIMEOUT, connection.writer.send(&Versioned::new(call))).await;
    sent.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|cause| unreachable(entry, cause))?;
    Ok(connection)
}

pub(super) async fn ask<T: DeserializeOwned>(entry: &Entry, call: Call) -> Result<T> {
    let mut connection = send_call(entry, call).await?;
    let reply = timeout(REPLY_TIMEOUT, connection.reader.receive::<Result<T>>()).await;
    reply.map_err(|cause| unreachable(entry, cause))?.map_err(|cause| unreachable(entry, cause))?
}

impl Muster {
    /// The launch, if it is a session that has a supervisor.
    pub(super) fn live_session(&self, id: &str) -> Result<Entry> {
        let entry = self.find(id)?;
        let label = entry.label();
        let (why, cure) = match entry.state() {
            _ if entry.request.kind == Kind::Task => {
                return Err(Error::usage(
                    format!("{label} is a task, which has no terminal"),
                    "`muster output` shows what it prints.",
                ));
            }
            state if state.has_ended() => {
                (format!("has ended ({state})"), format!("`muster resume {label}` opens it again."))
            }
            state if entry.is_unclaimed() => {
                (format!("is still {state}"), format!("`muster wait {label} --until idle` waits for it."))
            }
            State::Running | State::Unknown => {
                ("has lost its supervisor".to_owned(), format!("`muster stop {label}` ends what is left."))
            }
            _ => return Ok(entry),
        };
        Err(Error::new(ErrorKind::WrongState, format!("{label} {why}")).with_cure(cure))
    }
}
