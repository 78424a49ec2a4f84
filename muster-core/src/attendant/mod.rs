//! The process that does for one launch what must happen outside its fence, or outlast its
//! supervisor: keeping its place in the queue, serving its MCP, running hooks, ending its helpers.
//!
//! A launch that needs none of that has no attendant.

mod gateway;
mod hooks;

use std::io::Write;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};

use crate::config::Config;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::host::Hosts;
use crate::model::entry::{Entry, Phase};
use crate::model::id::Process;
use crate::ops::{AttendantInit, Muster};
use crate::plan::ResolvedRequest;
use crate::store::Admission;
use crate::sys::log;

/// How long the end and its commands are waited for, once the system has asked this process to go.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// Less than any start takes. It keeps a long queue from waking as one at each change of the registry.
const REST_PER_PLACE: Duration = Duration::from_millis(4);
/// How many times, a second apart, a registry that is full or busy is tried.
const ATTEMPTS: u32 = 600;

async fn retry<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if matches!(error.kind(), ErrorKind::Registry | ErrorKind::RegistryBusy) => {
                sleep(Duration::from_secs(1)).await
            }
            result => return result,
        }
    }
    attempt().await
}

struct Attendant {
    muster: Muster,
    config: Config,
    resolved: ResolvedRequest,
    on_exit: Option<String>,
}

/// The `main` of an attendant. Its orders come on standard input, and it replies once.
pub(crate) async fn serve(hosts: &Hosts) -> Result<()> {
    let _leads_one_already = nix::unistd::setsid();
    let begun = Attendant::begin(hosts);
    let reply = serde_json::json!(begun.as_ref().map(drop));
    let _launcher_died = writeln!(std::io::stdout(), "{reply}");
    let (attendant, listener, is_queued) = begun?;
    let result = attendant.attend(listener, is_queued).await;
    result.inspect_err(|error| tracing::warn!(%error, "the attendant gave up"))
}

impl Attendant {
    fn begin(hosts: &Hosts) -> Result<(Self, Option<tokio::net::UnixListener>, bool)> {
        let AttendantInit { caller_context, config, resolved, on_exit } =
            serde_json::from_reader(std::io::stdin().lock()).context("read the orders")?;
        log::to_file(&caller_context.env, caller_context.home.state(resolved.id).log());
        let config = Config::parse(&config).map_err(|cause| Error::new(ErrorKind::Config, cause))?;
        let has_gateway = resolved.request.allow_launch || !resolved.mcp_selection(&config).is_empty();
        let listener = has_gateway
            .then(|| crate::sys::connection::listen(&caller_context.run_dir.gateway_socket(resolved.id)))
            .transpose()?;
        let muster = Muster::of(caller_context, hosts.clone());
        let (own, mut is_queued) = (Process::current().context("identify the attendant")?, false);
        muster.open_or_create_store()?.update(resolved.id, |entry| {
            if let Phase::Queued { waiter, .. } = &mut entry.phase {
                (*waiter, is_queued) = (own, true);
            }
        })?;
        Ok((Self { muster, config, resolved, on_exit }, listener, is_queued))
    }

    async fn attend(&self, listener: Option<tokio::net::UnixListener>, is_queued: bool) -> Result<()> {
        let must_start = is_queued && retry(async || self.wait_in_line().await).await?;
        // Not before: at a shutdown a queued launch must die, and not take a slot that comes free.
        let mut shutdown = signal(SignalKind::terminate()).context("handle signals")?;
        let ids = [self.resolved.id];
        let ended = async {
            if must_start {
                let _its_record_tells = Box::pin(self.muster.start(&self.config, &self.resolved, None, &|_| {})).await;
            }
            retry(async || self.muster.watch(&ids, |entries| entries[0].ending().is_some()).await).await
        };
        let life = async { self.follow_end(&Box::pin(self.serve_mcp(listener, ended)).await?.remove(0)).await };
        let notices = async { Ok(self.notify().await) };
        tokio::select! {
            done = async { tokio::try_join!(life, notices) } => done?.1,
            () = async { shutdown.recv().await; sleep(SHUTDOWN_GRACE).await } => Ok(()),
        }
    }

    /// Says whether the launch got a slot, rather than leaving the queue some other way.
    async fn wait_in_line(&self) -> Result<bool> {
        let store = self.muster.open_or_create_store()?;
        loop {
            let notifier = store.notifier();
            // Raising the limit is how a person hurries a queue along.
            let cap = self.muster.config().map_or(self.config.max_concurrent(), |config| config.max_concurrent());
            match store.admit(self.resolved.id, cap)? {
                Admission::Admitted => return Ok(true),
                Admission::Gone => return Ok(false),
                Admission::Wait { behind, hold } => {
                    sleep(REST_PER_PLACE * store.places_ahead(self.resolved.id)?).await;
                    let _hold_is_over = timeout(hold.unwrap_or(Duration::MAX), notifier.changed(&behind)).await;
                }
            }
        }
    }

    async fn follow_end(&self, entry: &Entry) -> Result<()> {
        let _never_bound = std::fs::remove_file(self.muster.caller_context.run_dir.gateway_socket(entry.id));
        let helpers_ended = if entry.request.allow_launch { self.muster.end_helpers(entry.id).await } else { Ok(()) };
        self.run_on_exit(entry).await.and(helpers_ended)
    }
}
