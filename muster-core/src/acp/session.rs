//! Starting an agent, and talking to it.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use agent_client_protocol_schema::v1::{CancelNotification, PromptRequest};
use async_trait::async_trait;
use serde_json::json;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use super::connection::{self, Connection, Line};
use super::decoder::{AcpDecoder, Input};
use super::open::Opener;
use super::view::{Action, View};
use super::{Details, Dialect, TRY_BY_HAND};
use crate::error::{Error, ErrorKind, Result};
use crate::model::command::SlashCommand;
use crate::model::entry::{Activity, Conversation};
use crate::model::record::WaitingFor;
use crate::model::text::{output_tail, tail};
use crate::runtime::{
    AgentContext, AgentEvent, Child, Item, Message, NOT_IDLE, Piped, Receipt, Session, TurnResult, error_pipe,
    join_briefly,
};
use crate::sys::time::wait_at_most;

/// An agent that is silent this long after a prompt is pinged, to learn whether it has read the prompt.
const SILENCE: Duration = Duration::from_millis(200);

/// How long an agent gets to exit once its input or its output is closed.
const EXIT_TIME: Duration = Duration::from_secs(2);
/// How long after opening a session an agent may list its commands.
const LISTING_TIME: Duration = Duration::from_secs(5);
/// A person's message waits this long for its turn.
const DAY: Duration = Duration::from_secs(86_400);

struct AcpSession {
    context: Rc<AgentContext>,
    child: Child,
    connection: Connection,
    decoder: RefCell<AcpDecoder>,
    id: OnceCell<String>,
    /// A task has none.
    view: Option<Rc<View>>,
    /// The end of what the agent has printed beside the protocol.
    log: RefCell<String>,
    /// Whether the agent's output is closed. It also wakes its subscribers at each line.
    is_closed: watch::Sender<bool>,
    reading: Cell<Option<JoinHandle<()>>>,
    /// Held while a prompt is delivered, since a person sends them too.
    prompting: Mutex<()>,
}

pub(crate) async fn start(context: &Rc<AgentContext>, dialect: Box<dyn Dialect>) -> Result<Rc<dyn Session>> {
    let details: Details = context.details()?;
    let view = context.console.as_ref().map(|console| View::open(context, console)).transpose()?;
    let (errors, stderr) = error_pipe()?;
    let Piped { child, stdin, stdout } = context.spawn_piped(context.planned_command(), Some(stderr))?;
    (context.on_root)(&child);
    let session = Rc::new(AcpSession {
        context: Rc::clone(context),
        child,
        connection: Connection::new(context, stdin),
        decoder: RefCell::new(AcpDecoder::new(dialect)),
        id: OnceCell::new(),
        view,
        log: RefCell::default(),
        is_closed: watch::Sender::default(),
        reading: Cell::default(),
        prompting: Mutex::default(),
    });
    let reader = Rc::clone(&session);
    let reading = async move {
        tokio::join!(reader.read_messages(stdout), reader.read_errors(errors));
    };
    session.reading.set(Some(context.spawn_to_join("following the agent", reading)));

    let opened = Opener { context, connection: &session.connection, details: &details }.open().await;
    let id = match opened {
        Err(_) if *session.is_closed.borrow() => return Err(session.lost().await),
        opened => opened?,
    };
    session.id.get_or_init(|| id.clone());
    let names = Conversation { runtime: context.command_spec.runtime.clone(), id, ..Conversation::default() };
    session.feed(Input::Opened { names, policy: details.policy, is_resumed: details.resume.is_some() });
    context.spawn_supervised("taking a person's keys", Rc::clone(&session).serve_person());
    context.send_prompt(&*session, false).await?;
    Ok(session)
}

impl AcpSession {
    fn id(&self) -> String {
        self.id.get().cloned().unwrap_or_default()
    }

    fn feed(&self, input: Input) {
        let mut decoder = self.decoder.borrow_mut();
        self.context.tracker.feed(&mut *decoder, input);
        for reply in decoder.take_outbox() {
            self.connection.send(reply);
        }
    }

    async fn read_messages(&self, output: pipe::Receiver) {
        let mut output = BufReader::new(output);
        while let Some(line) = connection::read_line(&mut output).await {
            let message = match line {
                Line::Message(message) => Some(message),
                Line::Noise(text) => {
                    self.print(format!("{text}\n").as_bytes());
                    None
                }
                Line::Broken(why, stand_in) => {
                    let error = format!("a message of the agent's {why}, and was skipped");
                    self.context.tracker.emit(AgentEvent::Item(Item::Error(error)));
                    stand_in
                }
            };
            if let Some(message) = message.and_then(|message| self.connection.pass_on(message)) {
                self.feed(Input::Message(message));
            }
            self.is_closed.send_replace(false);
            if let Some(view) = &self.view {
                view.room().await;
            }
            tokio::task::consume_budget().await;
        }
        self.is_closed.send_replace(true);
        self.connection.note_closed();
    }

    async fn read_errors(&self, mut errors: pipe::Receiver) {
        let mut buffer = vec![0; 4096];
        while let Ok(length @ 1..) = errors.read(&mut buffer).await {
            self.print(&buffer[..length]);
        }
    }

    fn print(&self, bytes: &[u8]) {
        (self.context.on_print)(bytes);
        let text = String::from_utf8_lossy(bytes);
        if let Some(view) = self.view.as_ref().filter(|_| self.id.get().is_none()) {
            view.show_text(&text);
        }
        self.log.replace_with(|log| format!("{}{text}", tail(log, 4000)));
    }

    async fn prompt(&self, text: &str, message: &Message, is_command: bool) -> Result<Receipt> {
        let tracker = &self.context.tracker;
        let not_delivered = |why: &str| Error::new(ErrorKind::NotDelivered, why);
        let when_idle = async {
            let prompting_guard = self.prompting.lock().await;
            // The protocol has no queue.
            tracker.until(|now| now.takes_a_new_turn() || matches!(now.activity, Activity::Unreachable(_))).await;
            prompting_guard
        };
        let _prompting_guard = timeout_at(message.deadline, when_idle).await.map_err(|_| not_delivered(NOT_IDLE))?;
        if *self.is_closed.borrow() || !tracker.status().takes_a_new_turn() {
            return Err(not_delivered("the agent can no longer be followed"));
        }
        let key = uuid::Uuid::new_v4().to_string();
        let ticket = tracker.expect(&key, &message.text);
        let id = self.connection.request("session/prompt", PromptRequest::new(self.id(), vec![text.into()]));
        self.feed(Input::Prompted { id, key: key.clone(), is_command });
        let ping = async {
            sleep(SILENCE).await;
            // It need not know the method. Any response shows that it has read what came before.
            if self.connection.call("_muster/ping", json!({})).await.is_some() {
                tracker.emit(AgentEvent::MessageConsumed(key));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            receipt = self.context.confirm("acp", ticket, message) => receipt,
            never = ping => never,
        }
    }

    /// Acts on what a person types into the view. Their messages wait for their turn, and their other keys do not.
    async fn serve_person(self: Rc<Self>) {
        let Some(view) = &self.view else { return };
        while let Some(action) = view.next_action().await {
            let session = Rc::clone(&self);
            self.context.spawn_supervised("acting on a person's keys", async move {
                if let (Err(error), Some(view)) = (session.act(action).await, &session.view) {
                    view.show_note(&error.to_string());
                }
            });
        }
    }

    async fn act(&self, action: Action) -> Result<()> {
        let tracker = &self.context.tracker;
        let deadline = Instant::now() + DAY;
        match action {
            Action::Send(text) if text.starts_with('/') => {
                self.run_command(&SlashCommand::parse(&text)?, deadline).await.map(drop)
            }
            Action::Send(text) => self.send(&Message { text, typed: true, deadline }).await.map(drop),
            Action::Interrupt => self.interrupt().await,
            Action::Decide(request, approve) => {
                self.decide(&request, approve).await?;
                if approve {
                    tracker.emit(AgentEvent::Item(Item::Approved(request.tool)));
                }
                Ok(())
            }
        }
    }
}

#[async_trait(?Send)]
impl Session for AcpSession {
    async fn send(&self, message: &Message) -> Result<Receipt> {
        self.prompt(&message.as_keys(), message, false).await
    }

    async fn run_command(&self, command: &SlashCommand, deadline: Instant) -> Result<Receipt> {
        let mut lines = self.is_closed.subscribe();
        wait_at_most(LISTING_TIME, lines.wait_for(|_| self.decoder.borrow().commands().is_some())).await;
        command.require_among(&self.context.title, self.decoder.borrow().commands().unwrap_or_default())?;
        let message = Message { text: command.to_string(), typed: false, deadline };
        self.prompt(&message.text, &message, true).await
    }

    async fn interrupt(&self) -> Result<()> {
        self.connection.notify("session/cancel", CancelNotification::new(self.id()));
        self.feed(Input::Cancelled);
        if self.context.tracker.status().hold.is_some() {
            self.context.tracker.emit(AgentEvent::turn_ended(TurnResult::Interrupted));
        }
        Ok(())
    }

    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()> {
        if approve && !self.decoder.borrow().can_approve() {
            let message = format!("{} offers no way to allow that just once", self.context.agent());
            return Err(
                Error::new(ErrorKind::Agent, message).with_cure("Deny it, and allow it in the agent's settings.")
            );
        }
        self.feed(Input::Decided { request: request.request.clone().unwrap_or_default(), approve });
        Ok(())
    }

    async fn close(&self) {
        let is_idle = self.context.tracker.activity() == Activity::Idle;
        self.connection.hang_up();
        if is_idle {
            wait_at_most(EXIT_TIME, self.child.exit.wait()).await;
        }
    }

    async fn finish(&self) {
        join_briefly(self.reading.take()).await;
        if let Some(view) = &self.view {
            if self.context.tracker.activity() != Activity::Idle {
                view.show_note(&output_tail(&self.log.borrow()));
            }
            wait_at_most(EXIT_TIME, view.flushed()).await;
        }
    }

    async fn lost(&self) -> Error {
        self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await.expect("the session holds the sender");
        wait_at_most(EXIT_TIME, self.child.exit.wait()).await;
        let how = self.child.exit.now().map_or("closed its output".to_owned(), |exit| exit.to_string());
        let message = format!("{} {how}:\n{}", self.context.agent(), output_tail(&self.log.borrow()));
        Error::unavailable(message.trim_end_matches([':', '\n']), TRY_BY_HAND)
    }
}
