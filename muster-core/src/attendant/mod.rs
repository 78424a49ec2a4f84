//! The process that does for one launch what must happen outside its fence, or outlast its
//! supervisor: keeping its place in the queue, serving its MCP, running hooks, ending its helpers.
//!
//! A launch that needs none of that has no attendant.

mod gateway;
mod hooks;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::config::Config;
use crate::control::listener::Listener;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate, Trace};
use crate::host::Hosts;
use crate::launch::Submission;
use crate::launch::handover::{self, AttendantInit};
use crate::model::entry::{Entry, Phase};
use crate::model::id::{LaunchId, Process};
use crate::ops::Muster;
use crate::store::Admission;
use crate::sys::files::discard_file;
use crate::sys::log;
use crate::sys::process::start_own_session;
use crate::sys::time::wait_at_most;

/// How long the end and its commands are waited for, once the system has asked this process to go.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// Staggers the wake-ups, so that queued launches do not all query at once. It is less than any start takes.
const DELAY_PER_PLACE: Duration = Duration::from_millis(4);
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
    id: LaunchId,
    config: Arc<Config>,
    submission: Submission,
}

/// The `main` of an attendant. Its [`AttendantInit`] comes on standard input, and it replies once.
pub(crate) async fn serve(hosts: &Hosts) -> Result<()> {
    start_own_session().context("start a session")?;
    let begun = Attendant::begin(hosts);
    let reply = serde_json::json!(begun.as_ref().map(drop));
    // A launch goes on without its launcher.
    writeln!(io::stdout(), "{reply}").tolerate(io::ErrorKind::BrokenPipe).or_trace("reply to the launcher");
    let (attendant, listener, is_queued) = begun?;
    let result = attendant.attend(listener, is_queued).await;
    result.inspect_err(|error| tracing::warn!(%error, "the attendant gave up"))
}

impl Attendant {
    fn begin(hosts: &Hosts) -> Result<(Self, Option<Listener>, bool)> {
        let AttendantInit { caller_context, config, submission, has_gateway } =
            handover::open(serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from))?;
        let id = submission.request.id;
        log::to_file(&caller_context.env, caller_context.home.state(id).log());
        let config = Arc::new(Config::parse(&config).map_err(|cause| Error::new(ErrorKind::Config, cause))?);
        let run_dir = &caller_context.run_dir;
        let listener = has_gateway.then(|| Listener::bind(run_dir, run_dir.gateway_socket(id))).transpose()?;
        let muster = Muster::of(caller_context, hosts.clone());
        let own = Process::current().context("identify the attendant")?;
        let entry = muster.open_or_create_store()?.update(id, |entry| {
            if let Phase::Queued { waiter, .. } = &mut entry.phase {
                *waiter = own;
            }
        })?;
        let is_queued = matches!(entry.phase, Phase::Queued { .. });
        Ok((Self { muster, id, config, submission }, listener, is_queued))
    }

    async fn attend(&self, mut listener: Option<Listener>, is_queued: bool) -> Result<()> {
        let must_start = is_queued && retry(async || self.wait_in_line().await).await?;
        if let Some(listener) = listener.as_mut().filter(|_| must_start) {
            // The fence can admit only a socket that exists.
            listener.restore().or_trace("restore the gateway");
        }
        // Not before: at a shutdown a queued launch must die, and not take a slot that comes free.
        let mut shutdown = signal(SignalKind::terminate()).context("handle signals")?;
        let ids = [self.id];
        let ended = async {
            if must_start {
                // The record has the error too.
                Box::pin(self.muster.start(&self.config, &self.submission, None, &|_| {})).await.or_trace("start");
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
        let mut cap = self.config.max_concurrent();
        let mut read_at: Option<SystemTime> = None;
        loop {
            let notifier = store.notifier();
            // Raising the limit is how a person hurries a queue along.
            let modified = self.muster.caller_context.home.config().metadata().and_then(|file| file.modified()).ok();
            if std::mem::replace(&mut read_at, modified) != modified
                && let Some(config) = self.muster.config().or_trace("read the config again")
            {
                cap = config.max_concurrent();
            }
            match store.admit(self.id, cap)? {
                Admission::Admitted => return Ok(true),
                Admission::Gone => return Ok(false),
                Admission::Wait { behind, hold } => {
                    sleep(DELAY_PER_PLACE * store.places_ahead(self.id)?).await;
                    wait_at_most(hold.unwrap_or(Duration::MAX), notifier.changed(&behind)).await;
                }
            }
        }
    }

    async fn follow_end(&self, entry: &Entry) -> Result<()> {
        discard_file(&self.muster.caller_context.run_dir.gateway_socket(entry.id));
        let helpers_ended = if entry.request.allow_launch { self.muster.end_helpers(entry.id).await } else { Ok(()) };
        self.run_on_exit(entry).await.and(helpers_ended)
    }
}
