//! Starting OpenCode's server, inside its TUI or by itself for a task, and talking to it.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, Fault};
use super::check::{Addressing, check};
use super::observer::Observer;
use super::wire::{self, Health, Info, MessageModel, Named};
use super::{Details, OVERLAY_VARIABLE, PASSWORD_VARIABLE};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::model::command::SlashCommand;
use crate::model::record::WaitingFor;
use crate::runtime::{AgentContext, AgentEvent, AgentTerminal, Message, Piped, Receipt, Session, TYPED};
use crate::sys::os;
use crate::sys::process::own_descendants;
use crate::sys::time::wait_at_most;

/// How often to try a port that does not listen yet.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A request that comes just as the port opens can hang.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(1);
/// How long its TUI gets to come up and show the session.
const PAINT_TIME: Duration = Duration::from_secs(60);

pub(super) struct OpenCodeSession {
    context: Rc<AgentContext>,
    /// A task has none.
    terminal: Option<AgentTerminal>,
    api: Rc<Api>,
    observer: Rc<Observer>,
    addressing: Addressing,
}

impl OpenCodeSession {
    pub async fn start(context: &Rc<AgentContext>, details: Details) -> Result<Rc<Self>> {
        let (api, port) = Api::reserve(context.channel_port())?;
        // Another program could take the port first. Only the real server can repeat this.
        let proof = uuid::Uuid::new_v4().simple().to_string();
        let planned = &context.command_spec.env[OVERLAY_VARIABLE];
        let mut overlay: Value =
            serde_json::from_str(planned).context("read the config that was planned for OpenCode")?;
        overlay["server"] = json!({"hostname": "127.0.0.1", "mdns": false, "mdnsDomain": proof});
        let mut command = context.planned_command();
        command.args(["--hostname=127.0.0.1", &format!("--port={port}")]);
        command.env(PASSWORD_VARIABLE, &api.password).env(OVERLAY_VARIABLE, overlay.to_string());
        let terminal = (!context.is_task()).then(|| context.terminal()).transpose()?;
        match &terminal {
            Some(terminal) => terminal.spawn(command).map(drop)?,
            None => spawn_server(context, command)?,
        }

        context.step("waiting for its server");
        let health = wait_for_server(context, &api, port)
            .await
            .map_err(|fault| context.protocol_error("opening its server", fault))?;
        if let Some(version) = health.version {
            context.tracker.emit(AgentEvent::Version(version));
        }
        context.step("checking its config and its model");
        let addressing = check(context, &api, &details, &proof).await?;
        context.step("making its session");
        let events = api.events().await.map_err(|fault| context.protocol_error("making a session", fault))?;
        let opened = open_conversation(context, &api, &details).await?;
        let api = Rc::new(api);
        let observer = Rc::new(Observer::new(context, &api, opened));
        context.spawn_supervised("following the agent", Rc::clone(&observer).run(events));
        let session = Rc::new(Self { context: Rc::clone(context), terminal, api, observer, addressing });
        let background = Rc::clone(&session);
        context.spawn_supervised("showing the session", async move {
            wait_at_most(PAINT_TIME, background.show()).await;
        });
        context.send_prompt(&*session, false).await?;
        Ok(session)
    }

    /// Turns the TUI to the session. It misses the request until it is up.
    async fn show(&self) {
        let Some(terminal) = &self.terminal else { return };
        while !terminal.console.screen().title().starts_with("OC |") {
            if let Err(fault) =
                self.api.tell("/tui/select-session", &json!({"sessionID": self.observer.session()})).await
            {
                tracing::debug!(%fault, "the TUI is asked again");
            }
            sleep(POLL_INTERVAL * 10).await;
        }
    }

    async fn send_typed(&self, message: &Message) -> Result<Receipt> {
        let shown = async {
            if self.context.tracker.status().conversation.is_some_and(|conversation| conversation.name.is_none()) {
                let path = format!("/session/{}", self.observer.session());
                self.api
                    .change(&path, &json!({"title": wire::STAND_IN_TITLE}))
                    .await
                    .or_trace("give the session a title");
            }
            self.show().await;
        };
        match (&self.terminal, timeout_at(message.deadline.max(Instant::now() + FIRST_ANSWER_TIME), shown).await) {
            (Some(terminal), Ok(())) => terminal.send(&message.as_keys(), message).await,
            _ => Err(Error::new(ErrorKind::NotDelivered, "its terminal is not seen to show the session")),
        }
    }

    /// The key, the path and the body of the request that compacts the conversation.
    async fn compaction(&self, session: &str) -> Result<(String, String, Value)> {
        let newest = self.api.get::<Vec<Info<MessageModel>>>(&format!("{session}/message?limit=1")).await;
        let newest = newest.map_err(|fault| self.command_held_back(fault))?.pop();
        let newest = newest.ok_or_else(|| Error::usage("the conversation is empty", "Send a message first."))?;
        let (MessageModel::Reply(model) | MessageModel::User { model }) = newest.info;
        Ok((TYPED.to_owned(), format!("{session}/summarize"), json!(model)))
    }

    fn command_held_back(&self, fault: Fault) -> Error {
        self.context.protocol_error("taking a command", fault).of_kind(ErrorKind::NotDelivered)
    }
}

/// Starts a task's server. Its log of errors goes to the task's output.
fn spawn_server(context: &Rc<AgentContext>, command: std::process::Command) -> Result<()> {
    const LINE_BYTES: u64 = 64 << 10;
    let Piped { child, stdout, .. } = context.spawn_piped(command, None)?;
    (context.on_root)(&child);
    let own_context = Rc::clone(context);
    context.spawn_supervised("reading its log", async move {
        let (mut log, mut line) = (BufReader::new(stdout), Vec::new());
        while let Ok(1..) = (&mut log).take(LINE_BYTES).read_until(b'\n', &mut line).await {
            if !line.starts_with(b"opencode server listening") {
                (own_context.on_print)(&line);
            }
            line.clear();
        }
    });
    Ok(())
}

/// Another program could have taken the port, so the password goes out only once the launch is seen to hold it.
async fn wait_for_server(context: &AgentContext, api: &Api, port: u16) -> Result<Health, Fault> {
    // The supervisor holds that port, and it leads only into the launch.
    let is_channel = crate::fence::Loopback::IS_PRIVATE && context.channel_port().is_some();
    loop {
        if is_channel || os::listens_on_loopback(port, &own_descendants()) {
            match api.get_within("/global/health", FIRST_ANSWER_TIME).await {
                Err(Fault::Silent(_)) => {}
                health => return health,
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}

/// Begins a conversation, or finds or forks the one to resume.
async fn open_conversation(context: &AgentContext, api: &Api, details: &Details) -> Result<wire::Session> {
    let opened = match &details.resume {
        None => {
            let mut session = details.name.as_ref().map_or(json!({}), |name| json!({"title": name}));
            if context.is_task() {
                // As `opencode run` does, since nobody is there to answer.
                let deny = |tool| json!({"permission": tool, "pattern": "*", "action": "deny"});
                session["permission"] = json!(["question", "plan_enter", "plan_exit"].map(deny));
            }
            api.post("/session", &session).await
        }
        Some((id, is_fork)) => match api.get(&format!("/session/{id}")).await {
            Err(Fault::Refused(..)) => {
                return Err(Error::usage(
                    format!("OpenCode has no conversation `{id}`"),
                    "Give the `session_id` of its record, or use `muster resume`.",
                ));
            }
            Ok(_) if *is_fork => api.post(&format!("/session/{id}/fork"), &json!({})).await,
            found => found,
        },
    };
    opened.map_err(|fault| context.protocol_error("making a session", fault))
}

#[async_trait(?Send)]
impl Session for OpenCodeSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        let context = &self.context;
        if message.typed {
            return self.send_typed(message).await;
        }
        let id = self.observer.new_message_id();
        let is_first = context.tracker.status().turns == 0;
        let mut body = json!(if is_first { self.addressing.clone() } else { self.addressing.without_model() });
        body["messageID"] = json!(id);
        body["parts"] = json!([{"type": "text", "text": message.text}]);
        let ticket = context.tracker.expect(&id, &message.text);
        let path = format!("/session/{}/prompt_async", self.observer.session());
        let request = self.api.tell(&path, &body).map_err(|fault| {
            let kind =
                if matches!(fault, Fault::Refused(..)) { ErrorKind::NotDelivered } else { ErrorKind::DeliveryUnknown };
            context.protocol_error("taking a message", fault).of_kind(kind)
        });
        message.await_reply(request).await?;
        context.confirm("http", ticket, message).await
    }

    async fn run_command(&self, command: &SlashCommand, deadline: Instant) -> Result<Receipt> {
        let context = &self.context;
        let listed: Vec<Named> = self.api.get("/command").await.map_err(|fault| self.command_held_back(fault))?;
        let mut known: Vec<String> = listed.into_iter().map(|known| known.name).collect();
        let is_listed = known.contains(&command.name);
        // This one is the TUI's own.
        known.push("compact".to_owned());
        command.require_among(&context.title, &known)?;
        context.until_idle(deadline).await?;

        let session = format!("/session/{}", self.observer.session());
        let (key, path, body) = if is_listed {
            let id = self.observer.new_message_id();
            let mut body = json!(self.addressing.without_model());
            body["messageID"] = json!(id);
            body["command"] = json!(command.name);
            body["arguments"] = json!(command.args);
            (id, format!("{session}/command"), body)
        } else {
            self.compaction(&session).await?
        };
        let ticket = context.tracker.expect(&key, &command.to_string());
        let api = Rc::clone(&self.api);
        let own_context = Rc::clone(context);
        context.spawn_supervised("running a command", async move {
            if let Err(fault) = api.tell_and_wait(&path, &body).await {
                let error = Error::new(ErrorKind::NotDelivered, fault.to_string());
                own_context.tracker.emit(AgentEvent::MessageDropped { key, error });
            }
        });
        context.confirm("http", ticket, &Message { text: command.to_string(), typed: false, deadline }).await
    }

    async fn interrupt(&self) -> Result<()> {
        self.observer.turn_begun().await;
        let aborted = self.api.tell(&format!("/session/{}/abort", self.observer.session()), &json!({})).await;
        aborted.map_err(|fault| self.context.protocol_error("being interrupted", fault))
    }

    async fn dismiss(&self) -> Result<()> {
        let Some(id) = self.observer.open_question() else { return Ok(()) };
        let rejected = self.api.tell(&format!("/question/{id}/reject"), &json!({})).await;
        rejected.map_err(|fault| self.context.protocol_error("closing a question", fault))
    }

    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()> {
        let path = format!("/permission/{}/reply", request.request.as_deref().unwrap_or_default());
        let replied = self.api.tell(&path, &json!({"reply": if approve { "once" } else { "reject" }})).await;
        replied.map_err(|fault| self.context.protocol_error("taking a decision", fault))
    }
}
