//! Tells the usual tools of the launch's proxy.

use std::path::Path;

use super::{ToolEnv, ToolSite};
use crate::model::var;
use crate::provision::Provisions;

/// The variables of tools whose own settings would win over the usual variables.
const OWN_VARIABLES: [&str; 5] =
    ["npm_config_proxy", "npm_config_https_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY", "YARN_HTTPS_PROXY"];

pub(super) fn url(site: &ToolSite) -> Option<String> {
    Some(format!("http://127.0.0.1:{}", site.proxy?.ports.proxy))
}

pub(super) fn add(site: &ToolSite, tools: &mut ToolEnv, provisions: &mut Provisions) {
    let Some((settings, url)) = site.proxy.zip(url(site)) else { return };
    // Only the proxy can tell the launch's own servers from those of a machine whose every port is listed.
    let lists_every_port = settings.hosts.iter().any(|listed| listed.host.is_loopback() && listed.port.is_none());
    let direct = if lists_every_port { "" } else { "localhost,127.0.0.1,::1" };
    for name in crate::network::PROXY_VARIABLES {
        let value = if name == "NO_PROXY" { direct } else { &url };
        tools.set(name, value);
        tools.set(&name.to_lowercase(), value);
    }
    OWN_VARIABLES.iter().for_each(|name| tools.set(name, &url));
    super::git::configure(tools, "http.proxy", &url);
    tools.set("NODE_USE_ENV_PROXY", "1");
    let port = settings.ports.proxy.to_string();
    for scheme in ["http", "https"] {
        tools.append("JAVA_TOOL_OPTIONS", &format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
    }
    if let Ok(ssh) = which::which_in("ssh", var(site.env, "PATH"), "/") {
        let values = [("muster", &*site.scratch.relay()), ("ssh", &*ssh), ("port", Path::new(&port))];
        provisions.files.push(tools.add_program(site, "ssh", &values, include_str!("ssh.sh")));
        provisions.runs_muster = true;
    }
}
