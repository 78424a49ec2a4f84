//! The process that does for launches what must happen outside their fence, or outlast a supervisor: keeping their places
//! in the queue, running them again, serving their MCP, running hooks, ending their helpers, and ending an agent
//! whose cap nobody watches any more.
//!
//! One attendant has one launch, or all those of a batch. A launch that needs none of that has no attendant.

mod gateway;
mod hooks;
mod launch;
mod line;
mod standby;

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::launch::Attendant;
use self::line::Line;
pub(crate) use self::standby::ARGUMENT as STANDBY;
use self::standby::Standby;
use crate::config::Config;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate, Trace};
use crate::host::Hosts;
use crate::launch::handover::{self, AttendantInit};
use crate::model::entry::Phase;
use crate::model::id::{LaunchId, Process};
use crate::model::job::Attendants;
use crate::ops::Muster;
use crate::sys::process::start_own_session;
use crate::sys::time::wait_at_most;
use crate::sys::{log, os};

/// How long the ends of its launches and their commands are waited for, once the system has asked this process to go.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
/// How many times, a second apart, a registry that is full or busy is tried.
const ATTEMPTS: u32 = 600;

async fn retry<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if matches!(error.kind(), ErrorKind::Registry | ErrorKind::RegistryBusy) => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            result => return result,
        }
    }
    attempt().await
}

/// What the launches of one attendant have in common.
struct Shared {
    muster: Muster,
    /// As it was when they were asked for.
    config: Arc<Config>,
    process: Process,
    line: Line,
    /// How many of them are past their first wait in the queue, and not done with.
    active: watch::Sender<usize>,
    /// At a shutdown, a launch must not take a slot that comes free.
    is_shutting_down: Cell<bool>,
}

struct Begun {
    shared: Rc<Shared>,
    launches: Vec<Attendant>,
    standby: Option<Standby>,
    shutdown: Signal,
}

/// The `main` of an attendant. Its [`AttendantInit`] comes on standard input, and it replies once.
pub(crate) async fn serve(hosts: &Hosts) -> Result<()> {
    start_own_session().context("start a session")?;
    let mut init = Vec::new();
    let begun = io::stdin().read_to_end(&mut init).context("read the launches").and_then(|_| begin(hosts, init));
    let reply = serde_json::json!(begun.as_ref().map(drop));
    // A launch goes on without its launcher.
    writeln!(io::stdout(), "{reply}").tolerate(io::ErrorKind::BrokenPipe).or_trace("reply to the launcher");
    attend(begun?).await
}

/// The `main` of a standby.
pub(crate) async fn stand_by(hosts: &Hosts) -> Result<()> {
    start_own_session().context("start a session")?;
    match standby::wait()? {
        Some(init) => attend(begin(hosts, init)?).await,
        None => Ok(()),
    }
}

/// Takes the launches over, from their launcher or from an attendant that has died.
fn begin(hosts: &Hosts, bytes: Vec<u8>) -> Result<Begun> {
    let AttendantInit { caller_context, config, launches, has_standby } =
        handover::open(serde_json::from_slice(&bytes).map_err(io::Error::from))?;
    let ids: Vec<LaunchId> = launches.iter().map(|launch| launch.submission.request.id).collect();
    if let Some(first) = ids.first() {
        log::to_file(&caller_context.env, caller_context.home.state(*first).log());
    }
    let config = Arc::new(Config::parse(&config).map_err(|cause| Error::new(ErrorKind::Config, cause))?);
    let standby = has_standby.then(|| Standby::start(&bytes, caller_context.home.path())).transpose()?;
    drop(bytes);
    let process = Process::current().context("identify the attendant")?;
    let shutdown = signal(SignalKind::terminate()).context("handle signals")?;
    let muster = Muster::of(caller_context, hosts.clone());
    let line = Line::new(&config)?;
    let store = muster.open_or_create_store()?;
    store.update_each(&ids, |entry| {
        let earlier = entry.job.attendant.map(|attendant| attendant.main);
        match &mut entry.phase {
            Phase::Queued { waiter, .. } => *waiter = process,
            Phase::Reserved { launcher } if Some(*launcher) == earlier => {
                entry.phase = Phase::Queued { waiter: process, held: None }
            }
            Phase::Ended { .. } => return,
            _ => {}
        }
        entry.job.attendant =
            Some(Attendants { main: process, standby: standby.as_ref().map(|standby| standby.process) });
    })?;
    let shared = Rc::new(Shared {
        muster,
        config,
        process,
        line,
        active: watch::Sender::new(0),
        is_shutting_down: Cell::new(false),
    });
    let launches =
        launches.into_iter().filter_map(|launch| Attendant::new(&shared, launch).transpose()).collect::<Result<_>>()?;
    Ok(Begun { shared, launches, standby, shutdown })
}

async fn attend(Begun { shared, launches, standby, mut shutdown }: Begun) -> Result<()> {
    let mut tasks = JoinSet::new();
    for launch in launches {
        tasks.spawn_local(async move { launch.attend().await.or_trace("attend a launch") });
    }
    os::trim_heap();
    let is_done = tokio::select! {
        biased;
        _ = shutdown.recv() => false,
        () = async { while let Some(joined) = tasks.join_next().await { joined.or_trace("attend a launch"); } } => true,
        error = shared.line.dispatch(&shared) => return Err(error),
    };
    if !is_done {
        shared.is_shutting_down.set(true);
        wait_at_most(SHUTDOWN_GRACE, shared.active.subscribe().wait_for(|active| *active == 0)).await;
    }
    // If only this process was told to go, the standby goes on with what is left.
    standby.filter(|_| is_done).map_or(Ok(()), Standby::dismiss)
}
