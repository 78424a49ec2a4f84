//! The user's own proxy, which the launch's proxy goes through.

use std::io;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tower_service::Service;

use super::route::{ProxyLogin, Purpose};
use crate::error::{Error, Result};
use crate::model::hosts::Target;
use crate::model::{Env, var};

/// Programs read these in upper case, in lower case, or in both.
pub(crate) const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];

const SSH_PORT: u16 = 22;

/// The value of each of [`PROXY_VARIABLES`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Upstream([String; 4]);

pub(super) struct Routes(Matcher);

impl Upstream {
    pub fn of(env: &Env) -> Result<Self> {
        let value =
            |name: &str| var(env, &name.to_lowercase()).or(var(env, name)).unwrap_or_default().trim().to_owned();
        let upstream = Self(PROXY_VARIABLES.map(value));
        // `ALL_PROXY` stands in for one of the first two that is not set.
        let used = if upstream.0[..2].iter().any(String::is_empty) { 3 } else { 2 };
        for (name, value) in PROXY_VARIABLES.iter().zip(&upstream.0).take(used).filter(|(_, value)| !value.is_empty()) {
            let found = Matcher::builder().all(value).build().intercept(&Uri::from_static("https://host.invalid"));
            if !found.is_some_and(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "socks5" | "socks5h"))) {
                // The value may hold a password.
                let message = format!("an allow-list cannot go through the proxy that {name} names");
                return Err(Error::unavailable(message, "Name one as http://HOST:PORT or socks5://HOST:PORT."));
            }
        }
        Ok(upstream)
    }

    pub(super) fn routes(&self) -> Routes {
        let [http, https, all, except] = &self.0;
        Routes(Matcher::builder().http(http).https(https).all(all).no(except).build())
    }
}

impl Routes {
    /// `None` if `target` is to be reached directly.
    pub async fn connect(
        &self,
        target: &Target,
        purpose: Purpose,
    ) -> Option<io::Result<(TcpStream, Option<ProxyLogin>)>> {
        let scheme = if purpose == Purpose::Request || target.port == 80 { "http" } else { "https" };
        let destination: Uri = format!("{scheme}://{target}").parse().ok()?;
        // By hand, ssh takes no notice of these variables.
        let proxy = self.0.intercept(&destination).filter(|_| !target.host.is_loopback() && target.port != SSH_PORT)?;
        Some(through(proxy, destination, purpose).await)
    }
}

async fn through(proxy: Intercept, destination: Uri, purpose: Purpose) -> io::Result<(TcpStream, Option<ProxyLogin>)> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    if proxy.uri().scheme_str() != Some("http") {
        let mut socks = SocksV5::new(proxy.uri().clone(), connector);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.to_owned(), password.to_owned());
        }
        return Ok((socks.call(destination).await.map_err(io::Error::other)?.into_inner(), None));
    }
    let login = proxy.basic_auth().cloned();
    if purpose == Purpose::Request {
        // Many proxies open a tunnel only to the port of HTTPS.
        let stream = connector.call(proxy.uri().clone()).await.map_err(io::Error::other)?;
        return Ok((stream.into_inner(), Some(ProxyLogin(login))));
    }
    let mut tunnel = Tunnel::new(proxy.uri().clone(), connector);
    if let Some(login) = login {
        tunnel = tunnel.with_auth(login);
    }
    Ok((tunnel.call(destination).await.map_err(io::Error::other)?.into_inner(), None))
}
