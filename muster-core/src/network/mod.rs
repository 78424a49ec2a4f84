//! The proxy that holds a launch to its allow-list.
//!
//! The launch has only a loopback of its own. The proxy listens on a socket that was made there, and connects from outside.
//! It runs on a thread of its own, so that a download delays no keystroke.

mod http;
mod route;
mod settings;
pub(crate) mod ssh;
mod traffic;
mod upstream;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use self::settings::loopback_address;
pub(crate) use self::settings::{Ports, Settings};
use self::traffic::Traffic;
pub(crate) use self::traffic::{load as load_traffic, save as save_traffic};
pub(crate) use self::upstream::{PROXY_VARIABLES, Upstream};
use crate::error::{Error, ErrorContext, Result, Trace};
use crate::fence::Loopback;
use crate::model::hosts::AllowedHost;
use crate::model::limits::HostTraffic;

/// For each direction of a connection.
const BUFFER_BYTES: usize = 32 << 10;
const MOST_CONNECTIONS: u64 = 512;
/// Connections from outside have their own share, so that no flood from inside cuts Muster off from the agent.
const MOST_INCOMING: usize = 48;
/// The descriptors that those and the rest of a supervisor may need.
const SPARE_DESCRIPTORS: u64 = 400;
const BACKLOG: u32 = 1024;

pub(crate) struct Proxy {
    shared: Arc<Shared>,
    runtime: Handle,
    thread: Mutex<Option<JoinHandle<()>>>,
    channel: u16,
}

struct Shared {
    loopback: Loopback,
    settings: Settings,
    upstream: upstream::Routes,
    state: Mutex<State>,
    connections: Arc<Semaphore>,
    changed: Notify,
    closing: Notify,
}

#[derive(Default)]
struct State {
    hosts: Vec<AllowedHost>,
    /// The listed servers of this machine that have a stand-in on the launch's loopback.
    served_inside: Vec<SocketAddr>,
    traffic: Traffic,
    /// Why the proxy has stopped.
    error: Option<String>,
}

impl Proxy {
    /// `earlier` is the traffic of the launch's earlier runs.
    pub fn start(settings: Settings, earlier: Vec<HostTraffic>) -> Result<Self> {
        let loopback = Loopback::new(&settings.kernel)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(16).build();
        let runtime = runtime.context("start the proxy's event loop")?;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let connections = (descriptors.saturating_sub(SPARE_DESCRIPTORS) / 2).clamp(48, MOST_CONNECTIONS);
        let shared = Arc::new(Shared {
            loopback,
            upstream: settings.upstream.routes(),
            state: Mutex::new(State { traffic: Traffic::from(earlier), ..State::default() }),
            connections: Arc::new(Semaphore::new(connections as usize)),
            changed: Notify::new(),
            closing: Notify::new(),
            settings,
        });
        let handle = runtime.handle().clone();
        let serving = Arc::clone(&shared);
        // A runtime may not be dropped inside another, so the thread has it before anything else can fail.
        let thread = std::thread::Builder::new().name("proxy".into()).spawn(move || {
            runtime.block_on(serving.closing.notified());
            runtime.shutdown_background();
        });
        let thread = Mutex::new(Some(thread.context("start the proxy")?));
        let mut proxy = Self { shared, runtime: handle, thread, channel: 0 };
        proxy.channel = proxy.listen()?;
        Ok(proxy)
    }

    /// Gives the port of the channel.
    fn listen(&self) -> Result<u16> {
        let _runtime_guard = self.runtime.enter();
        let (shared, settings) = (&self.shared, &self.shared.settings);
        let listener = shared.listen_inside((Ipv4Addr::LOCALHOST, settings.ports.proxy).into());
        let serving = Arc::clone(shared);
        self.serve(listener.context("listen as the launch's proxy")?, &shared.connections, move |client, permit| {
            http::serve(Arc::clone(&serving), client, permit)
        });
        settings.hosts.iter().try_for_each(|host| self.allow(host))?;
        for endpoint in &settings.endpoints {
            // A system without IPv6 has only one of the two addresses of `localhost`.
            self.serve_inside(endpoint).or_trace("serve the agent's model inside the fence");
        }
        if !Loopback::IS_PRIVATE {
            return Ok(settings.ports.channel);
        }
        let incoming = Arc::new(Semaphore::new(MOST_INCOMING));
        for port in &settings.published {
            self.publish(*port, &incoming).or_trace("publish one of the launch's ports");
        }
        self.publish(0, &Arc::new(Semaphore::new(MOST_INCOMING))).context("listen for the agent's server")
    }

    /// Admits `host` from now on.
    pub fn allow(&self, host: &AllowedHost) -> Result<()> {
        self.serve_inside(host).map_err(|cause| {
            let message = format!("could not serve {host} inside the fence: {cause}");
            Error::unavailable(message, "The launch has a loopback of its own. End its server on that port first.")
        })?;
        let hosts = &mut self.shared.state().hosts;
        hosts.extend((!hosts.contains(host)).then(|| host.clone()));
        Ok(())
    }

    /// Has a listed server of this machine answer at the same address inside.
    fn serve_inside(&self, listed: &AllowedHost) -> io::Result<()> {
        let is_new =
            |address: &SocketAddr| Loopback::IS_PRIVATE && !self.shared.state().served_inside.contains(address);
        let Some(address) = loopback_address(listed).filter(is_new) else { return Ok(()) };
        let _runtime_guard = self.runtime.enter();
        let listener = self.shared.listen_inside(address)?;
        self.shared.state().served_inside.push(address);
        let shared = Arc::clone(&self.shared);
        self.serve(listener, &self.shared.connections, move |client, permit| {
            let shared = Arc::clone(&shared);
            async move {
                if let Ok(server) = shared.connect(&address.into(), route::Purpose::Tunnel).await {
                    relay(client, server.stream, permit).await;
                }
            }
        });
        Ok(())
    }

    /// Leads a port of this machine's loopback to the same one inside.
    fn publish(&self, port: u16, share: &Arc<Semaphore>) -> io::Result<u16> {
        let listener = listen(TcpSocket::new_v4()?, (Ipv4Addr::LOCALHOST, port).into())?;
        let (port, shared) = (listener.local_addr()?.port(), Arc::clone(&self.shared));
        self.serve(listener, share, move |client, permit| {
            let shared = Arc::clone(&shared);
            async move {
                if let Some(server) = shared.own_server(port).await {
                    relay(client, server, permit).await;
                }
            }
        });
        Ok(port)
    }

    /// A client beyond `share` waits in the kernel's queue, where it costs no memory here.
    fn serve<F: Future<Output = ()> + Send + 'static>(
        &self,
        listener: TcpListener,
        share: &Arc<Semaphore>,
        serve: impl Fn(TcpStream, OwnedSemaphorePermit) -> F + Send + 'static,
    ) {
        let (share, shared) = (Arc::clone(share), Arc::clone(&self.shared));
        let accepting = self.runtime.spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((client, _)) => {
                        let permit = Arc::clone(&share).acquire_owned().await.expect("it is never closed");
                        client.set_nodelay(true).or_trace("turn off Nagle's algorithm");
                        tokio::spawn(serve(client, permit));
                    }
                    // The socket listens no more.
                    Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => return cause,
                    Err(cause) => {
                        tracing::debug!(%cause, "the proxy could not accept a connection");
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        });
        self.runtime.spawn(async move {
            let cause = accepting.await.unwrap_or_else(io::Error::from);
            shared.state().error = Some(format!("its proxy has stopped: {cause}"));
            shared.changed.notify_one();
        });
    }

    pub fn loopback(&self) -> &Loopback {
        &self.shared.loopback
    }

    /// The port on which the agent's own server can be reached from outside.
    pub fn channel(&self) -> u16 {
        self.channel
    }

    pub fn traffic(&self) -> Vec<HostTraffic> {
        self.shared.state().traffic.all()
    }

    /// The first `most` hosts that were refused.
    pub fn refused(&self, most: usize) -> Vec<String> {
        self.shared.state().traffic.refused().take(most).collect()
    }

    pub fn ports(&self) -> Ports {
        self.shared.settings.ports
    }

    pub fn error(&self) -> Option<String> {
        self.shared.state().error.clone()
    }

    /// Returns when there has been a connection or an error since the last call.
    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    /// Ends every connection, and frees the ports.
    pub fn close(&self) {
        self.shared.closing.notify_one();
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        if thread.is_some_and(|thread| thread.join().is_err()) {
            tracing::warn!("the proxy's thread has panicked");
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.close();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn socket_inside(&self, address: SocketAddr) -> io::Result<TcpSocket> {
        let socket = std::net::TcpStream::from(self.loopback.socket(address.is_ipv6())?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    fn listen_inside(&self, address: SocketAddr) -> io::Result<TcpListener> {
        listen(self.socket_inside(address)?, address)
    }
}

fn listen(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
    _permit_guard: impl Send,
) {
    if let Err(cause) = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES).await {
        tracing::trace!(%cause, "a connection has broken");
    }
}
