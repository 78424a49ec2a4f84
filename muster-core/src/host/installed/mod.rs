//! Hosts that are installed as executables: Muster's side of the [protocol](super::protocol).

mod exchange;
mod reply;
#[cfg(any(feature = "launcher", test))]
mod search;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Map;

use self::exchange::Fault;
#[cfg(any(feature = "launcher", test))]
pub(crate) use self::search::{find, names};
use super::protocol::{self, Request, VERSION};
use super::{Context, Description, Host, HostError, Launch, Terminal, async_trait};

/// How long one call may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(25);

/// An executable that speaks the protocol.
pub(crate) struct Installed {
    program: PathBuf,
    description: Description,
    time_limit: Duration,
    /// The sockets that it reported during its last check.
    checked_sockets: Mutex<Option<Vec<PathBuf>>>,
}

impl Installed {
    /// Asks `program` what it is.
    pub async fn load(program: PathBuf, env: &BTreeMap<String, String>) -> Result<Self, HostError> {
        let mut host = Self {
            program,
            description: Description::default(),
            time_limit: CALL_TIMEOUT,
            checked_sockets: Mutex::default(),
        };
        let context = Context::new(&host.description, &host.program, Map::new(), env);
        host.description = host.call(&context, protocol::DESCRIBE, None, None).await?;
        Ok(host)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        context: &Context,
        method: &str,
        launch: Option<&Launch>,
        terminal: Option<&Terminal>,
    ) -> Result<T, HostError> {
        let request = Request {
            protocol: VERSION,
            settings: context.settings()?,
            launch: launch.cloned(),
            terminal: terminal.cloned(),
        };
        let request = serde_json::to_string(&request).map_err(|cause| HostError::failed("write a request", cause))?;
        let mut command = context.command(&self.program);
        command.arg(method);
        let output = exchange::run(command, format!("{request}\n").as_bytes(), self.time_limit).await;
        output.and_then(|output| reply::read(&output)).map_err(|fault| self.blame(method, &fault))?
    }

    fn blame(&self, method: &str, fault: &Fault) -> HostError {
        let (program, cure) = (self.program.display(), fault.cure());
        HostError::Failed(format!("the installed host {program}, asked to `{method}`, {fault}; {cure}"))
    }

    async fn ask_sockets(&self, context: &Context) -> Result<Vec<PathBuf>, HostError> {
        self.call(context, protocol::SOCKETS, None, None).await.map(Option::unwrap_or_default)
    }
}

#[async_trait]
impl Host for Installed {
    fn describe(&self) -> Description {
        self.description.clone()
    }

    async fn check(&self, context: &Context) -> Result<(), HostError> {
        self.call::<IgnoredAny>(context, protocol::CHECK, None, None).await?;
        // Asked here because `Host::sockets` cannot return an error, and a fence must not be built without them.
        let sockets = self.ask_sockets(context).await?;
        *self.checked_sockets.lock().unwrap_or_else(PoisonError::into_inner) = Some(sockets);
        Ok(())
    }

    async fn start(&self, context: &Context, launch: &Launch) -> Result<Terminal, HostError> {
        self.call(context, protocol::START, Some(launch), None).await
    }

    async fn is_open(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        self.call(context, protocol::IS_OPEN, None, Some(terminal)).await
    }

    async fn stop(&self, context: &Context, terminal: &Terminal) -> Result<(), HostError> {
        self.call::<IgnoredAny>(context, protocol::STOP, None, Some(terminal)).await.map(drop)
    }

    async fn is_attached(&self, context: &Context, terminal: &Terminal) -> Result<bool, HostError> {
        self.call(context, protocol::IS_ATTACHED, None, Some(terminal)).await.map(Option::unwrap_or_default)
    }

    fn sockets(&self, context: &Context) -> Vec<PathBuf> {
        if let Some(sockets) = &*self.checked_sockets.lock().unwrap_or_else(PoisonError::into_inner) {
            return sockets.clone();
        }
        // The caller's thread may be driving a runtime, which cannot be entered twice.
        let ask = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(|cause| HostError::failed("make a runtime", cause))?.block_on(self.ask_sockets(context))
        };
        let answer = std::thread::scope(|scope| scope.spawn(ask).join());
        answer.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).unwrap_or_else(|error| {
            tracing::warn!(%error, "the host's sockets are not known");
            Vec::new()
        })
    }
}
