//! Standard input and output as a transport that answers every line which it cannot take.
//!
//! rmcp's own passes over malformed JSON in silence, and so it does over a long message whose id
//! comes last, as the TypeScript SDK writes it. Such a client would wait for ever.

use std::io::{self, BufRead, Read};
use std::pin::Pin;
use std::sync::Arc;

use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::service::RoleServer;
use rmcp::transport::Transport;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, mpsc};

use super::batches::Batches;

const MESSAGE_LIMIT: usize = 4 << 20;
/// How much of a longer line is read in search of its id.
const SEARCH_LIMIT: u64 = 64 << 20;

enum Line {
    Message(ClientJsonRpcMessage),
    Refusal(ServerJsonRpcMessage),
    /// The next lines are a batch, which is owed responses with these ids.
    Batch(Vec<Value>),
}

pub(super) struct Stdio {
    lines: mpsc::Receiver<Line>,
    out: Arc<Mutex<tokio::io::Stdout>>,
    batches: Batches,
    /// A line of the transport's own on its way out. It is kept here because `receive` can be dropped at any await.
    writing: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
}

impl Stdio {
    pub fn open() -> Self {
        let (sender, lines) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut input = io::stdin().lock();
            let tell_why =
                |cause: &io::Error| crate::print::tell(format!("could not read the client's input: {cause}"));
            while let Ok(Some(line)) = read_line(&mut input).inspect_err(tell_why)
                && parse_line(&line).into_iter().all(|line| sender.blocking_send(line).is_ok())
            {}
        });
        Self { lines, out: Arc::new(Mutex::new(tokio::io::stdout())), batches: Batches::default(), writing: None }
    }

    fn write(&self, value: Option<Value>) -> impl Future<Output = io::Result<()>> + Send + 'static + use<> {
        let out = Arc::clone(&self.out);
        async move {
            let Some(value) = value else { return Ok(()) };
            let mut out = out.lock().await;
            out.write_all(format!("{value}\n").as_bytes()).await?;
            out.flush().await
        }
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    if input.take(SEARCH_LIMIT).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    if line.pop_if(|last| *last == b'\n').is_none() {
        input.skip_until(b'\n')?;
    }
    Ok(Some(line))
}

/// As much of a message as says whom to answer.
#[derive(Default, Deserialize)]
struct Envelope {
    id: Option<RequestId>,
    method: Option<String>,
}

/// Version 2025-03-26 of the protocol lets a line hold several messages.
fn parse_line(line: &[u8]) -> Vec<Line> {
    let batch = (line.len() <= MESSAGE_LIMIT).then(|| serde_json::from_slice::<Vec<Value>>(line).ok()).flatten();
    let Some(batch) = batch.filter(|batch| !batch.is_empty()) else { return parse_message(line).into_iter().collect() };
    let lines: Vec<Line> = batch.iter().filter_map(|message| parse_message(message.to_string().as_bytes())).collect();
    let owed = |line: &Line| match line {
        Line::Message(ClientJsonRpcMessage::Request(request)) => Some(json!(request.id)),
        Line::Refusal(refusal) => Some(json!(refusal)["id"].take()),
        _ => None,
    };
    [Line::Batch(lines.iter().filter_map(owed).collect())].into_iter().chain(lines).collect()
}

/// Nothing for a blank line, and for a notification that makes no sense: none is ever answered.
fn parse_message(line: &[u8]) -> Option<Line> {
    let text = Some(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()).filter(|t| !t.is_empty())?;
    let parsed = (line.len() <= MESSAGE_LIMIT).then(|| serde_json::from_slice(text));
    let Envelope { id, method } = serde_json::from_slice(text).unwrap_or_default();
    let error = match parsed {
        Some(Ok(message)) => return Some(Line::Message(message)),
        _ if id.is_none() && method.is_some() => return None,
        None => ErrorData::invalid_request("the message is longer than the limit of 4 MiB. Send less at once.", None),
        Some(Err(cause)) if cause.is_data() => ErrorData::invalid_request(
            "the message is not a JSON-RPC 2.0 request. Send one object with `jsonrpc`, `id` and `method`.",
            None,
        ),
        Some(Err(cause)) => {
            ErrorData::parse_error(format!("the line is not JSON: {cause}. Send one message on each line."), None)
        }
    };
    Some(Line::Refusal(ServerJsonRpcMessage::error(error, id)))
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let due = self.batches.take(json!(message));
        self.write(due)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(writing) = &mut self.writing {
                let sent = writing.await;
                self.writing = None;
                sent.ok()?;
            }
            match self.lines.recv().await? {
                Line::Message(message) => {
                    if let ClientJsonRpcMessage::Notification(notification) = &message {
                        let due = self.batches.take_notification(&json!(notification));
                        self.writing = Some(Box::pin(self.write(due)));
                    }
                    return Some(message);
                }
                Line::Refusal(refusal) => {
                    let due = self.batches.take(json!(refusal));
                    self.writing = Some(Box::pin(self.write(due)));
                }
                Line::Batch(ids) => self.batches.begin(ids),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writing = None;
        self.out.lock().await.flush().await
    }
}
