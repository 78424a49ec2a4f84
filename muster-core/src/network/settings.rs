//! What a proxy is started with: its hosts and its ports.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::Upstream;
use crate::error::{ErrorContext, Result};
use crate::fence::{Kernel, Loopback};
use crate::model::hosts::{AllowedHost, Host};

/// What a proxy is started with. It may hold the password of the user's own proxy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub kernel: Kernel,
    pub ports: Ports,
    pub hosts: Vec<AllowedHost>,
    /// The agent's model and login. The user's own settings name them, so they may be on a private network.
    pub endpoints: Vec<AllowedHost>,
    pub upstream: Upstream,
    /// The launch's own ports, which a browser outside can reach.
    pub published: Vec<u16>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ports {
    pub proxy: u16,
    /// For the agent's own server. With 0, the proxy chooses one.
    pub channel: u16,
}

impl Ports {
    pub fn choose() -> Result<Self> {
        if Loopback::IS_PRIVATE {
            // It is below the ports of worktrees, and those that the system hands out.
            return Ok(Self { proxy: 19_128, channel: 0 });
        }
        let free = || std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let both = || {
            let (first, second) = (free()?, free()?);
            io::Result::Ok(Self { proxy: first.local_addr()?.port(), channel: second.local_addr()?.port() })
        };
        both().context("find a free port")
    }
}

impl Settings {
    /// The loopback ports that the launch may connect to, where it shares the machine's loopback.
    pub fn open_ports(&self) -> Vec<u16> {
        let listed =
            self.hosts.iter().chain(&self.endpoints).filter_map(loopback_address).map(|address| address.port());
        [self.ports.proxy, self.ports.channel].into_iter().chain(self.published.clone()).chain(listed).collect()
    }
}

/// The address of a listed server on this machine. Programs use no proxy for those.
pub(super) fn loopback_address(listed: &AllowedHost) -> Option<SocketAddr> {
    match listed.host {
        Host::Address(address) if address.is_loopback() => Some((address, listed.port?).into()),
        _ => None,
    }
}
