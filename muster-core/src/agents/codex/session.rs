//! Starting Codex's TUI on its app-server, and talking to both.

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use futures_util::TryFutureExt;
use serde_json::json;
use tokio::time::Instant;
use uuid::Uuid;

use super::Details;
use super::app_server::AppServer;
use super::commands::{self, Action};
use super::decoder::Input;
use super::observer::Observer;
use super::rollouts::Rollouts;
use super::rpc::{Fault, Rpc};
use super::wire::Greeting;
use crate::error::{Error, ErrorKind, Result};
use crate::model::command::SlashCommand;
use crate::model::entry::Activity;
use crate::model::record::WaitingFor;
use crate::runtime::{AgentContext, AgentEvent, AgentTerminal, Message, Receipt, Session, TurnResult};

/// Only the TUI has it, and the TUI runs no tools.
pub(super) const TOKEN_VARIABLE: &str = "MUSTER_CODEX_TOKEN";
/// The server's first client names the whole process to the provider. This is the name that the TUI gives it by hand.
const CLIENT_NAME: &str = "codex-tui";
/// The notifications that are many or large, and that a later one sums up.
const UNWANTED: [&str; 8] = [
    "turn/diff/updated",
    "item/agentMessage/delta",
    "item/plan/delta",
    "item/commandExecution/outputDelta",
    "item/fileChange/outputDelta",
    "item/fileChange/patchUpdated",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
];
const BY_HAND: &str = "Start `codex` by hand in that directory, and answer it once.";

/// What can stand between its start and its prompt: the text, its name, and the cure.
const DIALOGS: [(&str, &str, &str); 7] = [
    ("Sign in with ChatGPT", "its login dialog", "Run `codex login`."),
    ("Trust this folder?", "its trust dialog", "Pass `--trust`, or start `codex` there once by hand and answer it."),
    ("Open restricted", "its trust dialog", "Pass `--trust`, or start `codex` there once by hand and answer it."),
    ("Update now", "its offer of an update", BY_HAND),
    ("Try new model", "its offer of a newer model", "Name a current model with `--model`."),
    ("Hooks need review", "its review of hooks", BY_HAND),
    ("Continue anyway?", "a warning about the terminal", "Use a host whose terminal is not `dumb`."),
];

pub(super) struct CodexSession {
    context: Rc<AgentContext>,
    terminal: AgentTerminal,
    rpc: Rc<Rpc>,
    observer: Rc<Observer>,
    server: AppServer,
    skill_dirs: Vec<PathBuf>,
}

impl CodexSession {
    pub async fn start(context: &Rc<AgentContext>, details: Details) -> Result<Rc<Self>> {
        let token = format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let (server, url) = AppServer::start(context, &details, &token).await?;
        let protocol_error = |cause: &dyn std::fmt::Display| context.protocol_error("greeting its app-server", cause);
        let (rpc, notices) = Rpc::connect(context, &url, &token).await.map_err(|cause| protocol_error(&cause))?;
        let client = json!({
            "clientInfo": {"name": CLIENT_NAME, "title": "Muster", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"experimentalApi": true, "optOutNotificationMethods": UNWANTED},
        });
        let greeting = rpc.call("initialize", client).await.map_err(|cause| protocol_error(&cause))?;
        rpc.send(json!({"method": "initialized"})).await.map_err(|cause| protocol_error(&cause))?;
        if let Ok(greeting) = serde_json::from_value::<Greeting>(greeting)
            && let Some(version) = greeting.version()
        {
            context.tracker.emit(AgentEvent::Version(version.to_owned()));
        }

        let mut tui = context.planned_command();
        tui.args(["--remote", &url, "--remote-auth-token-env", TOKEN_VARIABLE]).env(TOKEN_VARIABLE, token);
        let rollouts = Rollouts::open(&details.home, details.resumed.as_deref());
        let terminal = context.terminal()?;
        terminal.spawn(tui)?;
        let observer = Rc::new(Observer::new(context, &rpc, details.profile));
        context.spawn_supervised("following the agent", Rc::clone(&observer).run(notices, rollouts));
        let session = Rc::new(Self {
            context: Rc::clone(context),
            terminal,
            rpc,
            observer,
            server,
            skill_dirs: details.skill_dirs,
        });
        context.step("waiting for its thread");
        tokio::select! {
            found = session.thread_found() => found?,
            lost = session.lost() => return Err(lost),
        }
        context.spawn_supervised(
            "watching its screen",
            Rc::clone(&session.observer).watch_menus(session.terminal.clone()),
        );
        context.send_prompt(&*session, false).await?;
        Ok(session)
    }

    async fn thread_found(&self) -> Result<()> {
        let tracker = &self.context.tracker;
        let mut screen = self.terminal.console.changes();
        let mut found = std::pin::pin!(tracker.until(|status| status.activity != Activity::Running));
        loop {
            tokio::select! {
                biased;
                () = &mut found => break,
                _ = screen.changed() => self.terminal.check_for_dialog(&DIALOGS)?,
            }
        }
        match tracker.activity() {
            Activity::Unreachable(why) => Err(Error::new(ErrorKind::Agent, why)),
            _ => Ok(()),
        }
    }

    fn failure(&self, step: &str, fault: Fault) -> Error {
        let kind =
            if matches!(fault, Fault::Refused(_)) { ErrorKind::NotDelivered } else { ErrorKind::DeliveryUnknown };
        self.context.protocol_error(step, fault).of_kind(kind)
    }
}

#[async_trait(?Send)]
impl Session for CodexSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        let context = &self.context;
        let tracker = &context.tracker;
        if message.typed {
            self.observer.feed(Input::Typing(Some(message.text.clone())));
            return self.terminal.send(&message.as_keys(), message).await;
        }
        let id = Uuid::new_v4().to_string();
        let params = json!({"threadId": self.observer.thread(), "input": [{"type": "text", "text": message.text}], "clientUserMessageId": id});
        // Starting a turn during another would steer that one, and be lost if it were interrupted.
        let status = tracker.status();
        let is_idle = status.activity == Activity::Idle || (status.hold.is_some() && !tracker.has_unanswered());
        let ticket = tracker.expect(&id, &message.text);
        self.observer.feed(Input::Sent(id.clone()));
        let method = if is_idle { "turn/start" } else { "thread/queue/add" };
        message
            .await_reply(self.rpc.call(method, params).map_err(|fault| self.failure("taking a message", fault)))
            .await?;
        if !is_idle {
            tracker.emit(AgentEvent::MessageAccepted(id));
        }
        context.confirm("rpc", ticket, message).await
    }

    async fn run_command(&self, command: &SlashCommand, deadline: Instant) -> Result<Receipt> {
        let context = &self.context;
        let thread = self.observer.thread();
        let action = commands::action(command, &["compact", "init", "review"], &self.skill_dirs)?;
        context.until_idle(deadline).await?;
        let message = Message { text: command.to_string(), typed: matches!(action, Action::Init), deadline };
        let (method, params) = match action {
            Action::Skill(text) => return self.send(&Message { text, ..message }).await,
            // Only the TUI has its prompt.
            Action::Init => {
                self.observer.feed(Input::Typing(None));
                return self.terminal.send("/init", &message).await;
            }
            Action::Compact => ("thread/compact/start", json!({"threadId": thread})),
            Action::Review(instructions) => {
                let target = match instructions {
                    Some(instructions) => json!({"type": "custom", "instructions": instructions}),
                    None => json!({"type": "uncommittedChanges"}),
                };
                ("review/start", json!({"threadId": thread, "target": target}))
            }
        };
        let key = Uuid::new_v4().to_string();
        let ticket = context.tracker.expect(&key, &message.text);
        self.observer.feed(Input::Command(Some(key)));
        let started = self.rpc.call(method, params).await.inspect_err(|_| self.observer.feed(Input::Command(None)));
        started.map_err(|fault| self.failure("taking a command", fault))?;
        context.confirm("rpc", ticket, &message).await
    }

    async fn interrupt(&self) -> Result<()> {
        let own = self.observer.next_turn().await.map(|turn| (self.observer.thread(), turn));
        let of_subagents = self.observer.decoder().subagent_turns();
        if own.is_none() && self.context.tracker.status().hold.is_some() {
            // The end of the subagents would complete it.
            self.context.tracker.emit(AgentEvent::turn_ended(TurnResult::Interrupted));
        }
        for (thread, turn) in own.into_iter().chain(of_subagents) {
            match self.rpc.call("turn/interrupt", json!({"threadId": thread, "turnId": turn})).await {
                // The turn may have ended by itself just then; the caller sees whether it has.
                Ok(_) | Err(Fault::Refused(_)) => {}
                Err(fault) => return Err(self.context.protocol_error("being interrupted", fault)),
            }
        }
        Ok(())
    }

    async fn dismiss(&self) -> Result<()> {
        self.terminal.dismiss().await
    }

    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()> {
        let Some(id) = self.observer.decoder().request_id(request) else { return Ok(()) };
        let reply = json!({"id": id, "result": {"decision": if approve { "accept" } else { "decline" }}});
        self.rpc.send(reply).await.map_err(|fault| self.context.protocol_error("taking a decision", fault))
    }

    async fn lost(&self) -> Error {
        let how = self.server.exited().await;
        Error::new(ErrorKind::Agent, format!("the app-server of {} {how}", self.context.agent()))
    }
}
