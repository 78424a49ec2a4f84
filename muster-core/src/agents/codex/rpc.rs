//! JSON-RPC with the app-server, over a WebSocket.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::SplitSink;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Rpc {
    sink: Mutex<SplitSink<WebSocketStream<MaybeTlsStream<TcpStream>>, Message>>,
    calls: RefCell<HashMap<u64, oneshot::Sender<Value>>>,
    count: Cell<u64>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// It said no, so the call had no effect.
    #[error("{0}")]
    Refused(String),
    #[error("its app-server did not answer")]
    Silent,
}

impl Rpc {
    /// Connects. The receiver gets the server's notifications and requests, until it hangs up.
    pub async fn connect(
        url: &str,
        token: &str,
    ) -> Result<(Rc<Self>, mpsc::UnboundedReceiver<Value>), tungstenite::Error> {
        let request = ClientRequestBuilder::new(url.parse()?).with_header("Authorization", format!("Bearer {token}"));
        let config = WebSocketConfig::default().read_buffer_size(8 << 10);
        let (sink, mut stream) =
            tokio_tungstenite::connect_async_with_config(request, Some(config), true).await?.0.split();
        let rpc = Rc::new(Self { sink: Mutex::new(sink), calls: RefCell::default(), count: Cell::new(0) });
        let ((notify, notices), reader) = (mpsc::unbounded_channel(), Rc::clone(&rpc));
        tokio::task::spawn_local(async move {
            while let Some(Ok(frame)) = stream.next().await {
                let message: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
                if message["method"].is_string() {
                    let _nobody_listens = notify.send(message);
                } else if let Some(caller) = message["id"].as_u64().and_then(|id| reader.calls.borrow_mut().remove(&id))
                {
                    let _caller_gave_up = caller.send(message);
                }
            }
            reader.calls.take();
        });
        Ok((rpc, notices))
    }

    pub async fn send(&self, message: Value) -> Result<(), Fault> {
        self.sink.lock().await.send(Message::text(message.to_string())).await.map_err(|_| Fault::Silent)
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Fault> {
        let (id, (reply, replied)) = (self.count.replace(self.count.get() + 1), oneshot::channel());
        self.calls.borrow_mut().insert(id, reply);
        let exchange = async {
            self.send(json!({"id": id, "method": method, "params": params})).await?;
            replied.await.map_err(|_| Fault::Silent)
        };
        let mut reply = tokio::time::timeout(REQUEST_TIMEOUT, exchange).await.map_err(|_| Fault::Silent)??;
        match reply["error"]["message"].as_str() {
            Some(why) => Err(Fault::Refused(why.to_owned())),
            None => Ok(reply["result"].take()),
        }
    }
}
