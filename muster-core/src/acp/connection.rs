//! JSON-RPC with the agent, one message to a line. Nothing that the agent does makes a write wait.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};

use super::wire::{self, Refusal};
use crate::error::Trace;
use crate::model::text::head;
use crate::runtime::AgentContext;

const MESSAGE_LIMIT: u64 = 16 << 20;
/// The most messages that wait for an agent that does not read. Later ones are dropped.
const BACKLOG_LIMIT: usize = 1000;
/// How much of a line that is no message is passed on.
const SHOWN_BYTES: usize = 500;

pub(super) struct Connection {
    outgoing: RefCell<Option<mpsc::Sender<Value>>>,
    /// `None` once the agent has closed its output.
    calls: RefCell<Option<HashMap<u64, Responder>>>,
    count: Cell<u64>,
}

type Responder = oneshot::Sender<Result<Value, Refusal>>;

/// One line of the agent's output.
pub(super) enum Line {
    Message(Value),
    /// Text such as a banner.
    Noise(String),
    /// A message that cannot be read: what is wrong with it, and any [stand-in](wire::stand_in) for it.
    Broken(&'static str, Option<Value>),
}

impl Connection {
    pub fn new(context: &Rc<AgentContext>, mut stdin: pipe::Sender) -> Self {
        let (outgoing, mut queue) = mpsc::channel::<Value>(BACKLOG_LIMIT);
        context.spawn_supervised("writing to the agent", async move {
            while let Some(message) = queue.recv().await {
                if let Err(cause) = stdin.write_all(format!("{message}\n").as_bytes()).await {
                    return tracing::debug!(%cause, "the agent has closed its input");
                }
            }
        });
        Self { outgoing: RefCell::new(Some(outgoing)), calls: RefCell::new(Some(HashMap::new())), count: Cell::new(0) }
    }

    pub fn send(&self, message: Value) {
        if self.outgoing.borrow().as_ref().is_none_or(|outgoing| outgoing.try_send(message).is_err()) {
            tracing::warn!("the agent does not read its input, and misses a message");
        }
    }

    pub fn notify(&self, method: &str, params: impl Serialize) {
        self.send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Sends a request whose response the decoder gets, and gives its id.
    pub fn request(&self, method: &str, params: impl Serialize) -> u64 {
        let id = self.count.replace(self.count.get() + 1);
        self.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        id
    }

    /// The agent's response, or `None` if it has closed its output.
    pub async fn call(&self, method: &str, params: impl Serialize) -> Option<Result<Value, Refusal>> {
        let (respond, response) = oneshot::channel();
        self.calls.borrow_mut().as_mut()?.insert(self.request(method, params), respond);
        response.await.ok()
    }

    /// Gives a response to its caller. Any other message is given back.
    pub fn pass_on(&self, mut message: Value) -> Option<Value> {
        let id = message["id"].as_u64().filter(|_| message.get("method").is_none());
        let Some(caller) = id.and_then(|id| self.calls.borrow_mut().as_mut()?.remove(&id)) else {
            return Some(message);
        };
        let response = match message["error"].take() {
            Value::Null => Ok(message["result"].take()),
            error => Err(Refusal::of(&error)),
        };
        if caller.send(response).is_err() {
            tracing::trace!("nobody waits for a response any more");
        }
        None
    }

    /// Closes the agent's input, which tells it to end.
    pub fn hang_up(&self) {
        self.outgoing.take();
    }

    pub fn note_closed(&self) {
        self.calls.take();
    }
}

/// The next line, or `None` at the end. A longer one than [`MESSAGE_LIMIT`] is not kept.
pub(super) async fn read_line(output: &mut BufReader<pipe::Receiver>) -> Option<Line> {
    let mut piece = async |limit| {
        let mut line = Vec::new();
        let read = (&mut *output).take(limit).read_until(b'\n', &mut line).await;
        read.or_trace("read the agent's output").filter(|length| *length > 0).map(|_| line)
    };
    let line = piece(MESSAGE_LIMIT).await?;
    let is_too_long = line.len() as u64 == MESSAGE_LIMIT && !line.ends_with(b"\n");
    while is_too_long && piece(64 << 10).await.is_some_and(|rest| !rest.ends_with(b"\n")) {}
    // A banner need not end its line.
    let start = memchr::memmem::find(&line[..line.len().min(64 << 10)], b"{\"jsonrpc\"")
        .filter(|_| !line.trim_ascii().starts_with(b"{"));
    let line = line[start.unwrap_or(0)..].trim_ascii();
    let shown = String::from_utf8_lossy(&line[..line.len().min(2 * SHOWN_BYTES)]);
    let why = match serde_json::from_slice::<Value>(line) {
        Ok(message) if message.is_object() => return Some(Line::Message(message)),
        _ if !line.starts_with(b"{") => return Some(Line::Noise(head(&shown, SHOWN_BYTES).to_owned())),
        _ if is_too_long => "was longer than the limit of 16 MiB",
        _ => "was not JSON",
    };
    Some(Line::Broken(why, wire::stand_in(&shown, why)))
}
