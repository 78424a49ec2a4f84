//! JSON-RPC with the app-server, over a WebSocket.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use crate::error::Trace;
use crate::runtime::AgentContext;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The most that Codex's own client takes. A diff holds whole files.
const MESSAGE_LIMIT: usize = 128 << 20;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub(super) struct Rpc {
    sink: Mutex<SplitSink<Socket, Message>>,
    calls: RefCell<HashMap<u64, oneshot::Sender<Result<Value, Fault>>>>,
    count: Cell<u64>,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fault {
    /// It said no, so the call had no effect.
    #[error("{0}")]
    Refused(String),
    #[error("its app-server did not answer")]
    Silent,
}

#[derive(Deserialize)]
struct Reply {
    id: u64,
    #[serde(default)]
    result: Value,
    error: Option<Refusal>,
}

#[derive(Deserialize)]
struct Refusal {
    #[serde(default)]
    message: String,
}

impl Rpc {
    /// Connects. The receiver gets the server's notifications and requests, until it hangs up.
    pub async fn connect(
        context: &Rc<AgentContext>,
        url: &str,
        token: &str,
    ) -> Result<(Rc<Self>, mpsc::UnboundedReceiver<Value>), tungstenite::Error> {
        let request = ClientRequestBuilder::new(url.parse()?).with_header("Authorization", format!("Bearer {token}"));
        let config = WebSocketConfig::default()
            .read_buffer_size(8 << 10)
            .max_message_size(Some(MESSAGE_LIMIT))
            .max_frame_size(Some(MESSAGE_LIMIT));
        let (socket, _) = tokio_tungstenite::connect_async_with_config(request, Some(config), true).await?;
        let (sink, stream) = socket.split();
        let rpc = Rc::new(Self { sink: Mutex::new(sink), calls: RefCell::default(), count: Cell::new(0) });
        let (notify, notices) = mpsc::unbounded_channel();
        context.spawn_supervised("reading from its app-server", Rc::clone(&rpc).read(stream, notify));
        Ok((rpc, notices))
    }

    async fn read(self: Rc<Self>, mut stream: SplitStream<Socket>, notify: mpsc::UnboundedSender<Value>) {
        while let Some(Ok(frame)) = stream.next().await {
            // A ping or a close frame holds no JSON.
            let Ok(message) = serde_json::from_slice::<Value>(&frame.into_data()) else { continue };
            let is_taken =
                if message.get("method").is_some() { notify.send(message).is_ok() } else { self.pass_on(message) };
            if !is_taken {
                tracing::debug!("nobody waits for a message of the app-server's");
            }
        }
        self.calls.borrow_mut().clear();
    }

    /// Gives a reply to its caller, and says whether there was one.
    fn pass_on(&self, reply: Value) -> bool {
        let Ok(Reply { id, result, error }) = serde_json::from_value(reply) else { return false };
        let result = error.map_or(Ok(result), |refusal| Err(Fault::Refused(refusal.message)));
        self.calls.borrow_mut().remove(&id).is_some_and(|caller| caller.send(result).is_ok())
    }

    pub async fn send(&self, message: Value) -> Result<(), Fault> {
        let sent = self.sink.lock().await.send(Message::text(message.to_string())).await;
        sent.or_trace("write to the app-server").ok_or(Fault::Silent)
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Fault> {
        let id = self.count.replace(self.count.get() + 1);
        let (reply, replied) = oneshot::channel();
        self.calls.borrow_mut().insert(id, reply);
        let exchange = async {
            self.send(json!({"id": id, "method": method, "params": params})).await?;
            replied.await.unwrap_or(Err(Fault::Silent))
        };
        tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.unwrap_or(Err(Fault::Silent))
    }
}
