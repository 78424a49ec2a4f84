//! The suite's end of a probe that runs in a terminal.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};

use super::probe::{Findings, Order};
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
    pub async fn order(&mut self, order: Order) -> Verdict<Option<String>> {
        let line = format!("{}\n", serde_json::to_string(&order)?);
        let _seen_as_no_answer = self.probe.get_mut().write_all(line.as_bytes()).await;
        let answer = within(&format!("the command to finish {order:?}"), self.probe.next_line()).await?;
        Ok(answer.ok().flatten())
    }

    pub async fn is_running(&mut self) -> Verdict<bool> {
        Ok(self.order(Order::Ping).await?.is_some())
    }
}
