//! The proxy's protocol: `CONNECT`, and requests of plain HTTP. What passes through a tunnel is never read.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Either;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, client, server, upgrade};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;

use super::route::{Connection, Fault, ProxyLogin, Purpose};
use super::{Shared, relay};
use crate::model::hosts::{Host, Target};

/// The most of a header, or of a body, that is held at once.
const BUFFER_BYTES: usize = 64 << 10;
/// How long a client may take over its header, or stay silent between two requests.
const HEADER_TIME: Duration = Duration::from_secs(30);

type Reply = Response<Either<Incoming, String>>;
type Permit = Arc<OwnedSemaphorePermit>;

pub(super) async fn serve(shared: Arc<Shared>, client: TcpStream, permit: OwnedSemaphorePermit) {
    let permit = Arc::new(permit);
    let service = service_fn(|request| {
        let (shared, permit) = (Arc::clone(&shared), Arc::clone(&permit));
        async move { Ok::<_, Infallible>(answer(&shared, request, permit).await) }
    });
    let mut builder = server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(BUFFER_BYTES);
    builder.preserve_header_case(true).auto_date_header(false).half_close(true);
    if let Err(cause) = builder.serve_connection(TokioIo::new(client), service).with_upgrades().await {
        tracing::trace!(%cause, "a client of the proxy has left");
    }
}

async fn answer(shared: &Arc<Shared>, request: Request<Incoming>, permit: Permit) -> Reply {
    let uri = request.uri();
    let (purpose, port) = match (request.method(), uri.scheme_str()) {
        (&Method::CONNECT, _) => (Purpose::Tunnel, uri.port_u16()),
        (_, Some("http")) => (Purpose::Request, uri.port_u16().or(Some(80))),
        _ => (Purpose::Request, None),
    };
    let Some(target) = uri.host().and_then(Host::parse).zip(port).map(|(host, port)| Target { host, port }) else {
        return notice(StatusCode::BAD_REQUEST, "Muster's proxy takes CONNECT HOST:PORT, or an http:// address", "");
    };
    let failed = |why: String| notice(StatusCode::BAD_GATEWAY, &format!("{target} {why}"), "");
    match shared.connect(&target, purpose).await {
        Ok(Connection { stream, .. }) if purpose == Purpose::Tunnel => {
            tokio::spawn(async move {
                match upgrade::on(request).await {
                    Ok(client) => relay(TokioIo::new(client), stream, permit).await,
                    Err(cause) => tracing::trace!(%cause, "a client has left before its tunnel"),
                }
            });
            Response::new(Either::Right(String::new()))
        }
        Ok(connection) => {
            let reply = forward(request, connection, permit).await;
            reply.unwrap_or_else(|cause| failed(format!("gave no answer: {cause}")))
        }
        Err(Fault::Failed(why)) => failed(why),
        Err(Fault::Refused(why)) => {
            let cure = " Only the user can admit it, with `muster allow`.";
            notice(StatusCode::FORBIDDEN, &format!("Refused by Muster: {target} {why}"), cure)
        }
    }
}

/// Most clients show only the status line of the answer to `CONNECT`, so `what` stands there too.
fn notice(status: StatusCode, what: &str, cure: &str) -> Reply {
    let mut reply = Response::new(Either::Right(format!("{what}.{cure}\n")));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if let Ok(phrase) = ReasonPhrase::try_from(what.to_owned()) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}

async fn forward(mut request: Request<Incoming>, connection: Connection, permit: Permit) -> hyper::Result<Reply> {
    let uri = request.uri().clone();
    let headers = request.headers_mut();
    drop_proxy_headers(headers);
    // Another `Host` could reach another site at the same address.
    if let Some(authority) = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()?.parse().ok()) {
        headers.insert(header::HOST, authority);
    }
    match connection.proxy {
        Some(ProxyLogin(login)) => headers.extend(login.map(|login| (header::PROXY_AUTHORIZATION, login))),
        None => *request.uri_mut() = uri.path_and_query().cloned().map(Into::into).unwrap_or_default(),
    }
    let mut builder = client::conn::http1::Builder::new();
    builder.preserve_header_case(true).max_buf_size(BUFFER_BYTES);
    let (mut sender, exchange) = builder.handshake(TokioIo::new(connection.stream)).await?;
    tokio::spawn(exchange.with_upgrades());
    let client = upgrade::on(&mut request);
    let mut reply = sender.send_request(request).await?;
    drop_proxy_headers(reply.headers_mut());
    if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = upgrade::on(&mut reply);
        tokio::spawn(async move {
            match tokio::try_join!(client, server) {
                Ok((client, server)) => relay(TokioIo::new(client), TokioIo::new(server), permit).await,
                Err(cause) => tracing::trace!(%cause, "a change of protocol has failed"),
            }
        });
    }
    Ok(reply.map(Either::Left))
}

fn drop_proxy_headers(headers: &mut HeaderMap) {
    for name in ["proxy-connection", "proxy-authorization", "proxy-authenticate", "keep-alive"] {
        headers.remove(name);
    }
}
