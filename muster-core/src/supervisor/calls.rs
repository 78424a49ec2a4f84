//! Answers the control socket.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::terminal::Terminal;
use super::{Supervisor, request_stop};
use crate::console::Console;
use crate::control::listener::Listener;
use crate::control::{Call, Snapshot, VERSION, Versioned, ViewerInput, peer};
use crate::error::{Error, ErrorKind, Result, Trace};
use crate::model::command::SlashCommand;
use crate::model::entry::{Activity, Ending};
use crate::model::record::WaitingFor;

use crate::runtime::{AgentEvent, Item, Message, Receipt, Session, Status, TurnResult};
use crate::sys::connection::Connection;
use crate::sys::terminal::Size;
use crate::sys::time::wait_at_most;

/// How long an agent gets to act on an interrupt or a decision.
const ACTION_TIME: Duration = Duration::from_secs(15);
/// As good as no limit, and still within what clocks can add.
const FOR_EVER: Duration = Duration::from_secs(u32::MAX as u64);
/// The least time between two snapshots for a caller that follows the screen.
const FRAME: Duration = Duration::from_millis(40);

async fn reply<T: Serialize>(connection: &mut Connection, result: Result<T>) -> io::Result<()> {
    connection.writer.send(&result).await
}

impl Supervisor {
    pub(super) async fn answer_calls(self: Rc<Self>, mut listener: Listener) {
        loop {
            let Some(stream) = listener.accept().await else {
                self.restore_run_dir(&mut listener).or_trace("restore the launch's socket");
                continue;
            };
            let supervisor = Rc::clone(&self);
            self.context.spawn_supervised("answering a call", async move {
                if let Err(cause) = supervisor.answer(Connection::new(stream)).await {
                    tracing::debug!(%cause, "a caller has left");
                }
            });
        }
    }

    /// Makes again what a cleaner of `/tmp` has deleted. A launch that is ending has removed it itself.
    fn restore_run_dir(&self, listener: &mut Listener) -> Result<()> {
        if self.stop.borrow().is_some() {
            return Ok(());
        }
        listener.restore()?;
        match &self.context.command_spec.scratch {
            Some(scratch) if scratch.dir.exists() => scratch.restore_link(),
            _ => Ok(()),
        }
    }

    /// Replies once the registry shows what led to the reply, since the caller may look there next.
    async fn reply_when_recorded<T: Serialize>(
        &self,
        connection: &mut Connection,
        result: Result<T>,
    ) -> io::Result<()> {
        self.recorder.caught_up(0).await;
        reply(connection, result).await
    }

    async fn answer(&self, mut connection: Connection) -> io::Result<()> {
        let is_trusted = peer::is_trusted(&self.home, connection.peer()).await;
        let call: Versioned<serde_json::Value> = connection.reader.receive().await?;
        let connection = &mut connection;
        let call = match (is_trusted, call.version, serde_json::from_value(call.body)) {
            (true, VERSION, Ok(call)) => call,
            (false, ..) => {
                let refusal =
                    Error::refused("a confined launch may not command a launch", "Launch it with `--allow-launch`.");
                return reply::<()>(connection, Err(refusal)).await;
            }
            _ => {
                let message = format!(
                    "this launch runs under Muster {}, which does not know that call",
                    env!("CARGO_PKG_VERSION")
                );
                return reply::<()>(connection, Err(Error::unavailable(message, "Stop and resume it."))).await;
            }
        };
        match call {
            Call::Stop { reason, error } => {
                self.was_told_to_stop.set(true);
                request_stop(&self.stop, Ending { error, ..Ending::now(reason) });
                reply(connection, Ok(())).await
            }
            Call::Screen { follow } => self.show_screen(connection, follow).await,
            Call::Attach { size } => self.attach(connection, size).await,
            Call::Watched => reply(connection, Ok(self.is_watched().await)).await,
            Call::Network => reply(connection, self.network_state()).await,
            Call::Allow { host } => reply(connection, self.allow_host(host).await).await,
            Call::Ping => reply(connection, Ok(())).await,
            Call::Title { text } => reply(connection, self.set_title(text).await).await,
            Call::Send { text, typed, wait, within } => {
                let message = Message { text, typed, deadline: Instant::now() + within.min(FOR_EVER) };
                self.send(connection, message.deadline, wait, async |session| session.send(&message).await).await
            }
            Call::Command { text, wait, within } => {
                let deadline = Instant::now() + within.min(FOR_EVER);
                let run =
                    async |session: &dyn Session| session.run_command(&SlashCommand::parse(&text)?, deadline).await;
                self.send(connection, deadline, wait, run).await
            }
            Call::Interrupt => {
                let interrupted = self.interrupt().await;
                wait_at_most(ACTION_TIME, self.recorder.caught_up(self.context.tracker.status().turns)).await;
                reply(connection, interrupted).await
            }
            Call::Decide { request, approve } => {
                self.reply_when_recorded(connection, self.decide(request, approve).await).await
            }
        }
    }

    fn terminal(&self) -> Result<&Terminal> {
        self.terminal.as_ref().ok_or_else(|| Error::new(ErrorKind::WrongState, "it has no terminal"))
    }

    fn console(&self) -> Result<Rc<Console>> {
        self.terminal().map(Terminal::console)
    }

    fn session(&self) -> Result<&dyn Session> {
        match self.session.get() {
            _ if self.stop.borrow().is_some() => Err(Error::new(ErrorKind::WrongState, "the session is ending")),
            Some(session) => Ok(&**session),
            None => Err(Error::new(ErrorKind::WrongState, "the session is still starting")),
        }
    }

    async fn set_title(&self, text: String) -> Result<()> {
        self.terminal()?.set_title(text.clone());
        self.recorder.writer.run(move |row| row.update(|entry| entry.request.title = Some(text.clone()))).await?;
        Ok(())
    }

    async fn show_screen(&self, connection: &mut Connection, follow: bool) -> io::Result<()> {
        let console = match self.console() {
            Ok(console) => console,
            Err(error) => return reply::<()>(connection, Err(error)).await,
        };
        let mut changes = console.changes();
        // From here on the scrollback may have the last screen too; the caller reads that instead.
        while !console.screen().is_closed() {
            changes.mark_unchanged();
            let scrollback = console.screen_mut().flush();
            let snapshot = Snapshot {
                scrollback,
                text: console.screen().text(),
                above_cursor: console.screen().text_above_cursor(),
            };
            reply(connection, Ok(snapshot)).await?;
            tokio::select! {
                _ = changes.changed(), if follow => sleep(FRAME).await,
                () = connection.reader.closed() => break,
            }
        }
        Ok(())
    }

    async fn attach(&self, connection: &mut Connection, size: Size) -> io::Result<()> {
        reply(connection, self.console().map(drop)).await?;
        let Ok(console) = self.console() else { return Ok(()) };
        let viewer = console.attach(size);
        let Connection { reader, writer } = connection;
        let input = async {
            while let Ok(input) = reader.receive().await {
                match input {
                    ViewerInput::Keys(keys) => {
                        console.forward_input(&keys).await.or_trace("pass keys on");
                    }
                    ViewerInput::Resize(size) => viewer.resize(size),
                }
            }
        };
        let write = async |bytes: &[u8]| tokio::io::AsyncWriteExt::write_all(&mut writer.bytes, bytes).await;
        tokio::select! {
            () = input => {}
            _ = viewer.output_queue.pump(&console, write) => {}
        }
        drop(viewer);
        self.terminal.iter().for_each(|terminal| terminal.fit_host());
        Ok(())
    }

    async fn send(
        &self,
        connection: &mut Connection,
        deadline: Instant,
        wait: bool,
        deliver: impl AsyncFnOnce(&dyn Session) -> Result<Receipt>,
    ) -> io::Result<()> {
        let turn = tokio::select! {
            biased;
            // A caller may have given up while this process was suspended.
            () = connection.reader.closed() => return Ok(()),
            turn = timeout_at(deadline, self.sending.lock()) => turn,
        };
        // A delivery that has begun is finished, even for a caller that has left.
        let receipt = match turn {
            Ok(_sending_guard) => {
                self.sync_before_message().await;
                let receipt = async { deliver(self.receptive_session()?).await }.await;
                self.rounds.is_ours.update(|is_ours| is_ours || receipt.is_ok());
                receipt
            }
            Err(_) if *self.rounds.is_checking.borrow() => {
                Err(Error::new(ErrorKind::NotDelivered, "its check is still running")
                    .with_cure("Give a longer `--timeout`, or end the check with `muster interrupt`."))
            }
            Err(_) => Err(Error::new(ErrorKind::NotDelivered, "earlier messages took all the time")),
        };
        self.reply_when_recorded(connection, receipt.as_ref().map(|receipt| receipt.channel).map_err(Error::clone))
            .await?;
        let (Ok(Receipt { ticket, .. }), true) = (receipt, wait) else { return Ok(()) };
        let turn = tokio::select! {
            biased;
            turn = ticket.answered => turn.ok(),
            () = self.context.tracker.until(|status| matches!(status.activity, Activity::Unreachable(_))) => None,
            () = connection.reader.closed() => return Ok(()),
        };
        // Without a turn, the caller reads from the registry why.
        tokio::select! {
            () = self.recorder.caught_up(self.context.tracker.status().turns) => {}
            () = connection.reader.closed() => return Ok(()),
        }
        match turn.filter(|_| !self.is_in_a_round() || self.stop.borrow().is_none()) {
            Some(turn) => reply(connection, Ok(self.answer_of_round(&turn))).await,
            None => Ok(()),
        }
    }

    /// The session, if it can take a message now.
    pub(super) fn receptive_session(&self) -> Result<&dyn Session> {
        let session = self.session().map_err(|error| error.of_kind(ErrorKind::NotDelivered))?;
        match self.context.tracker.activity() {
            Activity::Waiting(what) if !what.is_rate_limit() => {
                let message = format!("the agent waits for a person ({}: {})", what.kind, what.detail);
                Err(Error::new(ErrorKind::NotDelivered, message).with_cure(match what.request {
                    Some(_) => "Use `muster approve`, `deny` or `attach` first.",
                    None => "Answer it with `muster attach`, or close it with `muster deny`.",
                }))
            }
            Activity::Unreachable(why) => Err(Error::new(ErrorKind::NotDelivered, why)),
            _ => Ok(session),
        }
    }

    async fn interrupt(&self) -> Result<bool> {
        let session = self.session()?;
        let tracker = &self.context.tracker;
        let before = tracker.status();
        if before.activity == Activity::Idle {
            self.rounds.interrupts.notify_waiters();
            return Ok(self.is_in_a_round());
        }
        let act = async {
            session.interrupt().await?;
            let is_over = |now: &Status| now.turns > before.turns || now.activity == Activity::Idle;
            tracker.until(|now| is_over(now) || now.hold.is_some()).await;
            if !is_over(&tracker.status()) {
                // What the agent cannot stop is left to itself.
                tracker.emit(AgentEvent::turn_ended(TurnResult::Interrupted));
            }
            Ok(true)
        };
        let ignored = || Error::new(ErrorKind::Agent, format!("{} went on after the interrupt", self.context.agent()));
        timeout(ACTION_TIME, act).await.unwrap_or_else(|_| Err(ignored().with_cure("Attach to it, or stop it.")))
    }

    async fn decide(&self, named: Option<String>, approve: bool) -> Result<WaitingFor> {
        let session = self.session()?;
        let tracker = &self.context.tracker;
        let refuse = |message: String| {
            Err(Error::new(ErrorKind::WrongState, message).with_cure("`muster show` tells what it waits for."))
        };
        let pending = match tracker.activity() {
            Activity::Waiting(what) if what.is_rate_limit() => return refuse("it waits for a rate limit".into()),
            Activity::Waiting(what) if what.request.is_none() && approve => {
                return refuse(format!("it waits at a {}, which takes a person; `deny` closes it", what.kind));
            }
            Activity::Waiting(what) if named.is_none() || named == what.request => what,
            Activity::Waiting(_) => {
                return refuse(format!("the request {} is not the one that it waits for", named.unwrap_or_default()));
            }
            _ => return refuse("it waits for no permission".into()),
        };
        let Ok(_deciding_guard) = self.deciding.try_lock() else {
            return refuse("that request is being answered".into());
        };
        let act = async {
            match pending.request {
                Some(_) => session.decide(&pending, approve).await?,
                None => session.dismiss().await?,
            }
            if approve {
                tracker.emit(AgentEvent::Item(Item::Approved(pending.tool.clone())));
            }
            tracker
                .until(|now| !matches!(&now.activity, Activity::Waiting(what) if what.request == pending.request))
                .await;
            Ok(pending.clone())
        };
        timeout(ACTION_TIME, act)
            .await
            .unwrap_or_else(|_| Err(self.context.protocol_error("taking a decision", "it still waits")))
    }
}
