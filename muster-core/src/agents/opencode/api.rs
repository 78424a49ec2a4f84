//! OpenCode's HTTP server.

use std::future::ready;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use reqwest::{Client, Method, RequestBuilder};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use sse_stream::SseStream;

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
    #[error("`{0}` got no answer")]
    Silent(String),
    #[error("`{0}` got an answer that cannot be read")]
    Unreadable(String),
}

impl Fault {
    fn silent(path: &str, cause: &reqwest::Error) -> Self {
        tracing::debug!(%cause, path, "OpenCode's server did not answer");
        Self::Silent(path.to_owned())
    }
}

impl Api {
    /// For a server that is yet to be started, on `port` or else on one that is free now.
    pub fn reserve(port: Option<u16>) -> Result<(Self, u16)> {
        let free = || Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        let port = port.map_or_else(free, std::io::Result::Ok).context("find a free port")?;
        let client = crate::sys::http::loopback_client().pool_max_idle_per_host(0).build();
        let client = client.map_err(std::io::Error::other).context("make an HTTP client")?;
        let password = uuid::Uuid::new_v4().simple().to_string();
        Ok((Self { url: format!("http://127.0.0.1:{port}"), password, client }, port))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).basic_auth("opencode", Some(&self.password))
    }

    async fn send(path: &str, request: RequestBuilder) -> Result<reqwest::Response, Fault> {
        match request.send().await.map_err(|cause| Fault::silent(path, &cause))? {
            reply if reply.status().is_success() => Ok(reply),
            reply => Err(Fault::Refused(path.to_owned(), reply.status().as_u16())),
        }
    }

    async fn exchange<T: DeserializeOwned>(path: &str, request: RequestBuilder) -> Result<T, Fault> {
        let body = Self::send(path, request).await?.bytes().await.map_err(|cause| Fault::silent(path, &cause))?;
        // The parser's message is left out, since it may quote a key.
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|_| Fault::Unreadable(path.to_owned()))
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Fault> {
        self.get_within(path, REQUEST_TIMEOUT).await
    }

    pub async fn get_within<T: DeserializeOwned>(&self, path: &str, limit: Duration) -> Result<T, Fault> {
        Self::exchange(path, self.request(Method::GET, path).timeout(limit)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T, Fault> {
        Self::exchange(path, self.request(Method::POST, path).json(body).timeout(REQUEST_TIMEOUT)).await
    }

    /// For a request whose reply says nothing that is needed.
    pub async fn tell(&self, path: &str, body: &Value) -> Result<(), Fault> {
        self.post(path, body).await.map(|IgnoredAny| ())
    }

    pub async fn change(&self, path: &str, body: &Value) -> Result<(), Fault> {
        let request = self.request(Method::PATCH, path).json(body).timeout(REQUEST_TIMEOUT);
        Self::exchange(path, request).await.map(|IgnoredAny| ())
    }

    /// For a request that is answered only when its turn is over.
    pub async fn tell_and_wait(&self, path: &str, body: &Value) -> Result<(), Fault> {
        Self::exchange(path, self.request(Method::POST, path).json(body)).await.map(|IgnoredAny| ())
    }

    /// Its events, until the connection breaks. One that is not JSON comes as `null`.
    pub async fn events(&self) -> Result<impl Stream<Item = Value> + Unpin + use<>, Fault> {
        let bytes = Self::send("/event", self.request(Method::GET, "/event")).await?.bytes_stream();
        let whole = SseStream::from_bytes_stream(bytes).take_while(|event| ready(event.is_ok()));
        let data = whole.filter_map(|event| ready(event.ok().and_then(|event| event.data)));
        Ok(data.map(|data| serde_json::from_str(&data).unwrap_or_default()))
    }
}
