//! Finding a host again, by name or for a launch that it holds.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result, choose_from};
use crate::host::{Host, HostError, Hosts, installed};
use crate::model::Env;
use crate::model::entry::Placement;

/// The names of every host that [`find`] would find.
pub(crate) fn names(hosts: &Hosts, env: &Env) -> Vec<String> {
    let installed = installed::names(env).into_iter().filter(|name| hosts.get(name).is_none());
    hosts.iter().map(|host| host.describe().name).chain(installed).collect()
}

/// A registered host, or else an installed one.
pub(crate) async fn find(hosts: &Hosts, name: &str, env: &Env) -> Result<Arc<dyn Host>> {
    if let Some(host) = hosts.get(name) {
        return Ok(Arc::clone(host));
    }
    installed::find(name, env).await.map_err(|error| explain(&format!("the host {name}"), error))?.ok_or_else(|| {
        let known = [vec!["auto".to_owned()], names(hosts, env)].concat();
        let cure = format!("{} Or put a program `muster-host-{name}` on PATH.", choose_from(name, &known));
        Error::usage(format!("there is no host called `{name}`"), cure)
    })
}

/// `what` is the host or the viewer, as in "the host tmux".
pub(crate) fn explain(what: &str, error: HostError) -> Error {
    match error {
        HostError::Unavailable(why) => Error::new(ErrorKind::Unavailable, format!("{what} is unavailable: {why}")),
        HostError::Config(why) => Error::new(ErrorKind::Config, format!("the settings of {what} are wrong: {why}")),
        HostError::Failed(why) => Error::new(ErrorKind::System, format!("{what} failed: {why}")),
    }
}

impl Placement {
    pub async fn find_host(&self, hosts: &Hosts) -> Result<Arc<dyn Host>> {
        let env = self.context.var("PATH").map(|path| ("PATH".to_owned(), path.to_owned())).into_iter().collect();
        find(hosts, &self.host, &env).await
    }

    /// Closes the terminal.
    pub async fn close(&self, hosts: &Hosts) -> Result<()> {
        let closed = self.find_host(hosts).await?.stop(&self.context, &self.terminal).await;
        closed.map_err(|error| explain(&format!("the host {}", self.host), error))
    }
}
