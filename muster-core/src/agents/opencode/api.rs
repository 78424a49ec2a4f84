//! OpenCode's HTTP server.

use std::time::Duration;

use eventsource_stream::Eventsource;
use futures_util::{Stream, StreamExt};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use crate::error::{ErrorContext, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Api {
    pub url: String,
    pub password: String,
    client: Client,
}

/// No variant holds a reply's body: some hold API keys.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    /// The request had no effect.
    #[error("`{0}` was answered with the status {1}")]
    Refused(String, u16),
    #[error("`{0}` got no answer that can be read")]
    Silent(String),
}

impl Api {
    /// For a server that is yet to be started, on a port that is free now.
    pub fn reserve() -> Result<(Self, u16)> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .and_then(|free| free.local_addr())
            .context("find a free port")?
            .port();
        let client = crate::sys::http::loopback_client().pool_max_idle_per_host(0).build();
        let client = client.map_err(std::io::Error::other).context("make an HTTP client")?;
        let password = uuid::Uuid::new_v4().simple().to_string();
        Ok((Self { url: format!("http://127.0.0.1:{port}"), password, client }, port))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).basic_auth("opencode", Some(&self.password))
    }

    async fn send(path: &str, request: RequestBuilder) -> Result<reqwest::Response, Fault> {
        match request.send().await.map_err(|_| Fault::Silent(path.to_owned()))? {
            reply if reply.status().is_success() => Ok(reply),
            reply => Err(Fault::Refused(path.to_owned(), reply.status().as_u16())),
        }
    }

    async fn exchange(path: &str, request: RequestBuilder) -> Result<Value, Fault> {
        let silent = || Fault::Silent(path.to_owned());
        let body = Self::send(path, request).await?.bytes().await.map_err(|_| silent())?;
        if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body).map_err(|_| silent()) }
    }

    pub async fn get(&self, path: &str) -> Result<Value, Fault> {
        self.get_within(path, REQUEST_TIMEOUT).await
    }

    pub async fn get_within(&self, path: &str, limit: Duration) -> Result<Value, Fault> {
        Self::exchange(path, self.request(Method::GET, path).timeout(limit)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value, Fault> {
        Self::exchange(path, self.request(Method::POST, path).json(body).timeout(REQUEST_TIMEOUT)).await
    }

    /// For a request that is answered only when its turn is over.
    pub async fn post_and_wait(&self, path: &str, body: &Value) -> Result<Value, Fault> {
        Self::exchange(path, self.request(Method::POST, path).json(body)).await
    }

    /// Its events, until the connection breaks.
    pub async fn events(&self) -> Result<impl Stream<Item = Value> + Unpin + use<>, Fault> {
        let stream = Self::send("/event", self.request(Method::GET, "/event")).await?.bytes_stream().eventsource();
        let whole = stream.take_while(|event| std::future::ready(event.is_ok()));
        Ok(whole.map(|event| event.ok().and_then(|event| serde_json::from_str(&event.data).ok()).unwrap_or_default()))
    }
}
