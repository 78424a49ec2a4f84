//! The suite's end of a probe that runs in a terminal.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};

use super::probe::{Findings, Request};
use super::{Verdict, within};
use crate::host::Terminal;

pub(super) struct Session {
    pub terminal: Terminal,
    pub findings: Findings,
    probe: Lines<BufReader<UnixStream>>,
}

impl Session {
    /// Waits for the probe that was started in `terminal`.
    pub async fn meet(terminal: Terminal, listener: &UnixListener) -> Verdict<Self> {
        let (stream, _) = within("the command to run, after `start` succeeded", listener.accept()).await??;
        let mut probe = BufReader::new(stream).lines();
        let findings = within("the command to report", probe.next_line()).await??;
        let findings = serde_json::from_str(&findings.ok_or("the command was ended as soon as it ran")?)?;
        Ok(Self { terminal, findings, probe })
    }

    /// The probe's answer, or `None` once it has ended.
    pub async fn request(&mut self, request: Request) -> Verdict<Option<String>> {
        let line = format!("{}\n", serde_json::to_string(&request)?);
        match self.probe.get_mut().write_all(line.as_bytes()).await {
            Err(cause) if matches!(cause.kind(), BrokenPipe | ConnectionReset | NotConnected) => return Ok(None),
            written => written?,
        }
        let answer = within(&format!("the command to finish {request:?}"), self.probe.next_line()).await?;
        Ok(answer.ok().flatten())
    }

    pub async fn is_running(&mut self) -> Verdict<bool> {
        Ok(self.request(Request::Ping).await?.is_some())
    }
}
