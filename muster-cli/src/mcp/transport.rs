//! Standard input and output as a transport that answers every line which it cannot take.
//!
//! rmcp's own passes over malformed JSON in silence, and so it does over a long message whose id
//! comes last, as the TypeScript SDK writes it. Such a client would wait for ever.

use std::io::{self, BufRead, Read};
use std::pin::Pin;

use rmcp::model::{ClientJsonRpcMessage, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::service::RoleServer;
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use serde::Deserialize;
use tokio::sync::mpsc;

const MESSAGE_LIMIT: usize = 4 << 20;
/// How much of a longer line is read in search of its id.
const SEARCH_LIMIT: u64 = 64 << 20;

enum Line {
    Message(ClientJsonRpcMessage),
    Refusal(ServerJsonRpcMessage),
}

pub(super) struct Stdio {
    lines: mpsc::Receiver<Line>,
    out: AsyncRwTransport<RoleServer, tokio::io::Empty, tokio::io::Stdout>,
    /// A refusal on its way out. It is kept here because `receive` can be dropped at any await.
    refusing: Option<Pin<Box<dyn Future<Output = io::Result<()>> + Send>>>,
}

impl Stdio {
    pub fn open() -> Self {
        let (sender, lines) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut input = io::stdin().lock();
            while let Ok(Some(line)) = read_line(&mut input)
                && judge(&line).is_none_or(|line| sender.blocking_send(line).is_ok())
            {}
        });
        Self { lines, out: AsyncRwTransport::new_server(tokio::io::empty(), tokio::io::stdout()), refusing: None }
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

/// Nothing for a blank line, and for a notification that makes no sense: none is ever answered.
fn judge(line: &[u8]) -> Option<Line> {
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
        self.out.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusing) = &mut self.refusing {
                let sent = refusing.await;
                self.refusing = None;
                sent.ok()?;
            }
            match self.lines.recv().await? {
                Line::Message(message) => return Some(message),
                Line::Refusal(refusal) => self.refusing = Some(Box::pin(self.out.send(refusal))),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.refusing = None;
        self.out.close().await
    }
}
