//! Decides where a connection may go, and makes it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::HeaderValue;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::Shared;
use super::traffic::Counted;
use crate::error::Trace;
use crate::fence::Loopback;
use crate::model::hosts::{AllowedHost, Host, Target, is_public};

const CONNECT_TIME: Duration = Duration::from_secs(30);
/// How long one of a host's addresses is tried alone.
const HEAD_START: Duration = Duration::from_millis(250);
const MOST_ADDRESSES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Tunnel,
    /// One request of plain HTTP.
    Request,
}

pub(super) struct Connection {
    pub stream: Counted,
    /// Set if it leads to a proxy that takes the request itself.
    pub proxy: Option<ProxyLogin>,
}

pub(super) struct ProxyLogin(pub Option<HeaderValue>);

/// Each completes a sentence that begins with the target.
pub(super) enum Fault {
    Refused(String),
    Failed(String),
}

impl Shared {
    pub(super) async fn connect(self: &Arc<Self>, target: &Target, purpose: Purpose) -> Result<Connection, Fault> {
        if target.host.is_loopback()
            && let Some(stream) = self.own_server(target.port).await
        {
            return Ok(Connection { stream: Counted::ignored(stream), proxy: None });
        }
        let late = |_| Err(Fault::Failed(format!("did not answer within {CONNECT_TIME:?}")));
        let connected = timeout(CONNECT_TIME, self.connect_outside(target, purpose)).await.unwrap_or_else(late);
        let bytes = self.state().traffic.count(target, connected.as_ref().err());
        self.changed.notify_one();
        let (stream, proxy) = connected?;
        stream.set_nodelay(true).or_trace("turn off Nagle's algorithm");
        Ok(Connection { stream: Counted::new(stream, bytes, Arc::clone(self)), proxy })
    }

    /// A connection to a server of the launch's own, if one listens on `port`.
    pub(super) async fn own_server(&self, port: u16) -> Option<TcpStream> {
        let settings = &self.settings;
        let is_musters = port == settings.ports.proxy || self.state().served_inside.iter().any(|at| at.port() == port);
        let is_own = Loopback::IS_PRIVATE || port == settings.ports.channel || settings.published.contains(&port);
        if !is_own || is_musters {
            return None;
        }
        for address in loopback_addresses(port) {
            match async { self.socket_inside(address)?.connect(address).await }.await {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream).or_trace("turn off Nagle's algorithm"),
                Err(cause) => tracing::trace!(%cause, %address, "the launch has no server there"),
            }
        }
        None
    }

    async fn connect_outside(
        &self,
        target: &Target,
        purpose: Purpose,
    ) -> Result<(TcpStream, Option<ProxyLogin>), Fault> {
        let admits = |list: &[AllowedHost], target: &Target| list.iter().any(|listed| listed.admits(target));
        let is_endpoint = |target: &Target| admits(&self.settings.endpoints, target);
        let is_listed = |target: &Target| is_endpoint(target) || admits(&self.state().hosts, target);
        let is_listed_by_address = matches!(target.host, Host::Name(_))
            && target.host.is_loopback()
            && loopback_addresses(target.port).into_iter().any(|address| is_listed(&address.into()));
        // This comes first, since even looking a name up sends it out.
        if !is_listed(target) && !is_listed_by_address {
            return Err(Fault::Refused("is not on the launch's list of hosts".into()));
        }
        if let Some(through) = self.upstream.connect(target, purpose).await {
            return through
                .map_err(|cause| Fault::Failed(format!("cannot be reached through your own proxy: {cause}")));
        }
        let found: Vec<SocketAddr> = match &target.host {
            Host::Address(address) => vec![(*address, target.port).into()],
            host if host.is_loopback() => loopback_addresses(target.port).into(),
            Host::Name(name) => {
                let found = lookup_host((name.as_str(), target.port)).await;
                found.map_err(|cause| Fault::Failed(format!("has no address: {cause}")))?.collect()
            }
        };
        let is_allowed =
            |address: &SocketAddr| is_public(address.ip()) || is_endpoint(target) || is_listed(&(*address).into());
        let allowed: Vec<SocketAddr> = found.iter().copied().filter(is_allowed).take(MOST_ADDRESSES).collect();
        if let ([], [first, ..]) = (&allowed[..], &found[..]) {
            return Err(Fault::Refused(format!(
                "has the private address {first}, which is not on the launch's list itself"
            )));
        }
        let stream =
            first_to_answer(allowed).await.map_err(|cause| Fault::Failed(format!("cannot be reached: {cause}")))?;
        Ok((stream, None))
    }
}

fn loopback_addresses(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}

/// Tries each address once the one before has failed, or has had its head start.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let (mut waiting, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
    let mut error = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(waiting.next().map(TcpStream::connect));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(cause))) => error = cause,
            Ok(None) => return Err(error),
            Err(_still_trying) => {}
        }
    }
}
