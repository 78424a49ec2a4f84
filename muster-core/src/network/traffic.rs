//! Counts what a launch has reached and was refused, and keeps that in a file.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Shared;
use super::route::Fault;
use crate::error::{Error, ErrorContext, Result};
use crate::model::hosts::Target;
use crate::model::limits::HostTraffic;
use crate::sys::files::replace;

const VERSION: u32 = 1;
const MOST_HOSTS: usize = 1000;
const ALL_OTHERS: &str = "*";

/// The hosts in the order of their first connections.
#[derive(Default)]
pub(super) struct Traffic {
    rows: Vec<(HostTraffic, Arc<Bytes>)>,
    places: HashMap<String, usize>,
}

#[derive(Default)]
pub(super) struct Bytes {
    sent: AtomicU64,
    received: AtomicU64,
}

impl From<Vec<HostTraffic>> for Traffic {
    fn from(earlier: Vec<HostTraffic>) -> Self {
        let places = earlier.iter().enumerate().map(|(place, row)| (row.host.clone(), place)).collect();
        Self { rows: earlier.into_iter().map(|row| (row, Arc::default())).collect(), places }
    }
}

impl Traffic {
    /// Counts one attempt, and gives the counters for its bytes.
    pub fn count(&mut self, target: &Target, fault: Option<&Fault>) -> Arc<Bytes> {
        let host =
            Some(target.to_string()).filter(|host| self.rows.len() < MOST_HOSTS || self.places.contains_key(host));
        let place = *self.places.entry(host.unwrap_or_else(|| ALL_OTHERS.to_owned())).or_insert_with_key(|host| {
            self.rows.push((HostTraffic { host: host.clone(), ..HostTraffic::default() }, Arc::default()));
            self.rows.len() - 1
        });
        let (row, bytes) = &mut self.rows[place];
        let (count, reason) = match fault {
            None => (&mut row.reached, None),
            Some(Fault::Refused(why)) => (&mut row.refused, Some(why)),
            Some(Fault::Failed(why)) => (&mut row.failed, Some(why)),
        };
        *count += 1;
        row.reason = reason.map(|why| format!("it {why}"));
        Arc::clone(bytes)
    }

    pub fn refused(&self) -> impl Iterator<Item = String> {
        self.rows.iter().filter(|(row, _)| row.refused > 0).map(|(row, _)| row.host.clone())
    }

    pub fn all(&self) -> Vec<HostTraffic> {
        let whole = |(row, bytes): &(HostTraffic, Arc<Bytes>)| HostTraffic {
            sent: row.sent + bytes.sent.load(Relaxed),
            received: row.received + bytes.received.load(Relaxed),
            ..row.clone()
        };
        self.rows.iter().map(whole).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(default)]
    hosts: Vec<HostTraffic>,
}

pub(crate) fn save(path: &Path, hosts: Vec<HostTraffic>) -> Result<()> {
    replace(path, &serde_json::to_vec(&Stored { version: VERSION, hosts }).context("describe the traffic")?)
}

/// A launch that has no such file has made no connection.
pub(crate) fn load(path: &Path) -> Result<Vec<HostTraffic>> {
    let stored = match std::fs::read(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.and_then(|json| Ok(serde_json::from_slice::<Stored>(&json)?)),
    };
    match stored.context(format_args!("read {}", path.display()))? {
        Stored { version: VERSION, hosts } => Ok(hosts),
        _ => Err(Error::unavailable(format!("a newer Muster wrote {}", path.display()), "Use that version.")),
    }
}

/// A connection whose bytes are counted, unless it stays inside the launch.
pub(super) struct Counted {
    stream: TcpStream,
    bytes: Arc<Bytes>,
    shared: Option<Arc<Shared>>,
}

impl Counted {
    pub fn new(stream: TcpStream, bytes: Arc<Bytes>, shared: Arc<Shared>) -> Self {
        Self { stream, bytes, shared: Some(shared) }
    }

    /// For a connection that stays inside the launch.
    pub fn ignored(stream: TcpStream) -> Self {
        Self { stream, bytes: Arc::default(), shared: None }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.changed.notify_one();
        }
    }
}

impl AsyncRead for Counted {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.bytes.received.fetch_add((buffer.filled().len() - before) as u64, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Counted {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        self.bytes.sent.fetch_add(written as u64, Relaxed);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
