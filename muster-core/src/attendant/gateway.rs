//! Where a launch's agent reaches its MCP servers, which run outside the fence.

use std::os::fd::OwnedFd;
use std::process::Stdio;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::Attendant;
use crate::config::OWN_SERVER;
use crate::control::listener::Listener;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::mcp::{CLOSING_TIME, Upstream};
use crate::sys::process::lineage;
use crate::sys::time::wait_at_most;

/// Each connection starts a server, so a launch gets only so many at once.
const MOST_CONNECTIONS: usize = 64;

impl Attendant {
    /// Serves until `ended` completes, and ends every server that it started.
    pub(super) async fn serve_mcp<T>(&self, listener: Option<Listener>, ended: impl Future<Output = T>) -> T {
        let Some(mut listener) = listener else { return ended.await };
        let mut connections = FuturesUnordered::new();
        let mut ended = std::pin::pin!(ended);
        let end = loop {
            tokio::select! {
                end = &mut ended => break end,
                accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                    Some(stream) => connections.push(self.connect(stream)),
                    None => listener.restore().unwrap_or_else(|error| tracing::warn!(%error, "the gateway is gone")),
                },
                Some(served) = connections.next() => {
                    served.unwrap_or_else(|error: Error| tracing::warn!(%error, "an MCP server was not served"));
                }
            }
        };
        // Dropping a connection kills its server.
        wait_at_most(CLOSING_TIME, connections.count()).await;
        end
    }

    async fn connect(&self, mut stream: UnixStream) -> Result<()> {
        let caller_context = &self.shared.muster.caller_context;
        let refuse = |why: String| Err(Error::new(ErrorKind::Refused, why));
        let entry = self.shared.muster.open_or_create_store()?.get(self.id)?;
        let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
        let is_own = entry
            .tree()
            .zip(peer)
            .is_some_and(|(tree, peer)| lineage(peer).any(|stat| stat.process() == tree.supervisor));
        if !is_own {
            return refuse("the caller is not of this launch".into());
        }
        // Byte by byte, since what follows the name belongs to the server.
        let mut name = String::new();
        while let byte @ b' '.. = stream.read_u8().await.context("read the server's name")?
            && name.len() < 256
        {
            name.push(byte.into());
        }
        if let Some(args) =
            caller_context.delegation.as_ref().filter(|_| name == OWN_SERVER && entry.request.allow_launch)
        {
            let serve = async {
                let stream = stream.into_std()?;
                stream.set_nonblocking(false)?;
                let mut command =
                    tokio::process::Command::new(crate::launch::executable().map_err(std::io::Error::other)?);
                command
                    .args(args)
                    .arg(entry.id.to_string())
                    .envs(&caller_context.env)
                    .env("MUSTER_HOME", caller_context.home.path());
                command.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream)).stderr(Stdio::null());
                let mut server = command.kill_on_drop(true).spawn()?;
                drop(command);
                server.wait().await
            };
            return serve.await.map(drop).context("serve Muster's tools");
        }
        let Some(server) = self.shared.config.mcp_servers.get(name.as_str()).filter(|_| entry.mcp.contains(&name))
        else {
            return refuse(format!("this launch was not given `{name}`"));
        };
        match Upstream::start(server, &caller_context.env, caller_context.server_dir(), Some(&entry.cwd)).await {
            Ok(upstream) => upstream.serve_to(stream.into_split()).await,
            Err(why) => return refuse(format!("{name}: {why}")),
        }
        Ok(())
    }
}
