//! What a case works with: the host, and the terminals that it has opened.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Map;
use tokio::net::UnixListener;
use tokio::time::{Instant, sleep};

use super::session::Session;
use super::{Setup, Verdict, probe, require, within};
use crate::host::{Context, Description, Host, Launch, Terminal};

/// A host has no way to announce a change, so it is asked again at this interval.
const INTERVAL: Duration = Duration::from_millis(25);

pub(super) struct Bench {
    pub host: Arc<dyn Host>,
    pub description: Description,
    pub context: Context,
    pub setup: Setup,
    closing_time: Duration,
    /// Keeps launch ids apart where cases share a server.
    stem: String,
    opened: RefCell<Vec<Terminal>>,
}

impl Bench {
    pub fn new(host: Arc<dyn Host>, setup: Setup, closing_time: Duration) -> Verdict<Self> {
        let description = host.describe();
        let context = setup.context(&description, Map::new())?;
        let stem = uuid::Uuid::new_v4().to_string()[..34].to_owned();
        Ok(Self { host, description, context, setup, closing_time, stem, opened: RefCell::default() })
    }

    /// A launch of the probe whose id ends in `tag`, and where the probe will call.
    pub fn launch(&self, tag: &str, args: &[&str]) -> Verdict<(Launch, UnixListener)> {
        let path = |extension| self.setup.dir().join(tag).with_extension(extension);
        let listener = UnixListener::bind(path("probe"))?;
        let (program, socket) = (std::env::current_exe()?, path("probe"));
        let argv = [&program.to_string_lossy(), probe::ROLE, &socket.to_string_lossy()].map(str::to_owned);
        let argv = argv.into_iter().chain(args.iter().map(|&arg| arg.to_owned())).collect();
        Ok((Launch::new(format!("{}{tag}", self.stem), argv, path("host")), listener))
    }

    pub async fn start(&self, tag: &str) -> Verdict<Session> {
        let (launch, listener) = self.launch(tag, &[])?;
        self.start_launch(&launch, &listener).await
    }

    pub async fn start_launch(&self, launch: &Launch, listener: &UnixListener) -> Verdict<Session> {
        let started = within("`start` to return", self.host.start(&self.context, launch)).await?;
        self.adopt(started.map_err(|error| format!("`start` failed: {error}"))?, listener).await
    }

    pub async fn adopt(&self, terminal: Terminal, listener: &UnixListener) -> Verdict<Session> {
        self.opened.borrow_mut().push(terminal.clone());
        Session::meet(terminal, listener).await
    }

    pub async fn is_open(&self, terminal: &Terminal) -> Verdict<bool> {
        let answer = within("`is_open` to return", self.host.is_open(&self.context, terminal)).await?;
        answer.map_err(|error| format!("`is_open` failed: {error}").into())
    }

    pub async fn is_attached(&self, terminal: &Terminal) -> Verdict<bool> {
        let answer = within("`is_attached` to return", self.host.is_attached(&self.context, terminal)).await?;
        answer.map_err(|error| format!("`is_attached` failed: {error}").into())
    }

    pub async fn stop(&self, terminal: &Terminal) -> Verdict {
        let answer = within("`stop` to return", self.host.stop(&self.context, terminal)).await?;
        answer.map_err(|error| format!("`stop` failed: {error}").into())
    }

    /// Whether the command runs, and the host agrees.
    pub async fn is_intact(&self, session: &mut Session) -> Verdict<bool> {
        Ok(self.is_open(&session.terminal).await? && session.is_running().await?)
    }

    /// Waits until `lingers` is false, and fails with `otherwise` if it stays true.
    pub async fn wait_while(&self, mut lingers: impl AsyncFnMut() -> Verdict<bool>, otherwise: &str) -> Verdict {
        let deadline = Instant::now() + self.closing_time;
        while lingers().await? {
            require(Instant::now() < deadline, otherwise)?;
            sleep(INTERVAL).await;
        }
        Ok(())
    }

    /// Closes what the case left open, before its directory goes.
    pub async fn clear(self) -> Verdict {
        let mut verdict = Ok(());
        for terminal in self.opened.take() {
            let stopped = self.stop(&terminal).await;
            let closed =
                self.wait_while(async || self.is_open(&terminal).await, "a terminal is open after `stop`").await;
            verdict = verdict.and(stopped).and(closed);
        }
        verdict
    }
}
