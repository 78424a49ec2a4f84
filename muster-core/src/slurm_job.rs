//! The processes of a Slurm job, which last as long as its launch.
//!
//! The *keeper* is the job's script. It adopts orphans, so that Slurm finds every process below it, and ends what is left.
//! The *worker* starts the launch and reports on it. Each clears up if the other is killed.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal::{SIGTERM, SIGUSR1};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::error::{Error, ErrorContext, Result, Trace};
use crate::host::Hosts;
use crate::launch::{JobOrder, executable, handover};
use crate::model::choice::EndReason;
use crate::model::entry::{Ending, Entry, Exit, Phase, Tree};
use crate::model::id::{LaunchId, Process};
use crate::model::record::SlurmJob;
use crate::model::var;
use crate::ops::Muster;
use crate::process_tree::Members;
use crate::slurm::{JOB_ROLE, JobFiles, Reporter};
use crate::sys::files::{private_dir, remove_tree};
use crate::sys::os;
use crate::sys::paths::{Home, JOB_DIR_VARIABLE, RunDir};
use crate::sys::reaper::Reaper;
use crate::sys::time::wait_at_most;

/// The argument that makes a worker.
pub(crate) const WORKER: &str = "worker";
/// The least time between two lines of a report.
const REPORT_PAUSE: Duration = Duration::from_millis(50);
/// Slurm signals a job's processes one after another.
const SIGNAL_SPREAD: Duration = Duration::from_millis(500);
/// How long a supervisor, a hook or a step that has yet to reply is waited for after the end.
const LEAVING_TIME: Duration = Duration::from_secs(5);

fn launch_id(text: &str) -> Result<LaunchId> {
    LaunchId::parse(text)
        .ok_or_else(|| Error::usage(format!("`{text}` is not a launch id"), "Submit jobs with `muster run --on`."))
}

fn clear_node(run_dir: &RunDir, id: LaunchId) -> Result<()> {
    run_dir.clear(id);
    remove_tree(&run_dir.job_dir(id)).context("remove the job's directory")
}

/// The `main` of a keeper.
pub(crate) async fn keep(home: &str, id: &str) -> Result<()> {
    let (launch, run_dir) = (launch_id(id)?, RunDir::locate(&crate::host::context::process_env())?);
    os::adopt_orphans().context("become a subreaper")?;
    let (reaper, reaping) = Reaper::new().context("watch for exits")?;
    tokio::task::spawn_local(reaping);
    let mut terminated = signal(SignalKind::terminate()).context("handle signals")?;
    let mut asked_to_stop = signal(SignalKind::user_defined1()).context("handle signals")?;
    let mut command = Command::new(executable()?);
    command.args([JOB_ROLE, home, id, WORKER]).env("MUSTER_HOME", home).env(JOB_DIR_VARIABLE, run_dir.job_dir(launch));
    // The worker sees the end of this pipe if this process is killed.
    let child = command.stdin(Stdio::piped()).spawn().context("start the job's worker")?;
    let (exit, worker) = (reaper.expect(child.id().cast_signed()), Process::with_pid(child.id().cast_signed()));
    let exit = loop {
        let passed = tokio::select! {
            exit = exit.wait() => break exit,
            _ = terminated.recv() => SIGTERM,
            _ = asked_to_stop.recv() => SIGUSR1,
        };
        if let Some(worker) = worker {
            worker.signal(&[passed]);
        }
    };
    let tree = Tree { supervisor: Process::current().context("identify this process")?, root: worker };
    Members { launch, tree, spare_launches: false }.end_below_supervisor(&reaper).await;
    clear_node(&run_dir, launch)?;
    match exit.is_success() {
        true => Ok(()),
        false => Err(Error::new(crate::ErrorKind::System, format!("the job's worker {exit}"))),
    }
}

/// The `main` of a worker.
pub(crate) async fn work(hosts: &Hosts, id: &str) -> Result<()> {
    let id = launch_id(id)?;
    let mut terminated = signal(SignalKind::terminate()).context("handle signals")?;
    let mut asked_to_stop = signal(SignalKind::user_defined1()).context("handle signals")?;
    let mut muster = Muster::new(hosts.clone())?;
    let files = JobFiles::of(&muster.caller_context.home, id);
    let Some(order) = files.take_order()? else { return Ok(()) };
    let order: JobOrder = handover::open(serde_json::from_slice(&order).map_err(io::Error::from))?;
    if let Some(args) = order.delegation.clone() {
        muster = muster.with_delegation(args);
    }
    let (home, run_dir) = (&muster.caller_context.home, &muster.caller_context.run_dir);
    let reporter = Reporter::of(home).ok_or_else(|| Error::usage("this is no job", "Use `muster run --on`."))?;
    begin(&muster, &reporter, order).await?;

    let store = muster.store()?;
    let mut keeper_died = tokio::task::spawn_blocking(|| io::stdin().read(&mut [0]));
    let cut_off = async {
        tokio::select! {
            _ = terminated.recv() => {}
            _ = &mut keeper_died => {}
        }
    };
    let life = async {
        loop {
            let notifier = store.notifier();
            let live = store.live()?;
            if live.iter().all(|entry| entry.id != id) {
                return wait_for_quiet(&store.get(id)?).await;
            }
            reporter.publish(&store, false).or_trace("add to the job's report");
            sleep(REPORT_PAUSE).await;
            notifier.changed(&live).await;
        }
    };
    let stop = async {
        while asked_to_stop.recv().await.is_some() {
            let asked = files.requested_ending().or_trace("read why to stop").unwrap_or(Ending::now(EndReason::Stop));
            muster.end(id, Ending { at: jiff::Timestamp::now(), ..asked }).await.or_trace("stop the launch");
        }
        std::future::pending().await
    };
    let has_ended = tokio::select! {
        biased;
        () = cut_off => false,
        lived = life => lived.map(|()| true)?,
        never = stop => never,
    };
    if has_ended {
        reporter.publish(&store, true)?;
    } else {
        muster.end(id, Ending::now(EndReason::Signal)).await.or_trace("stop the launch");
        reporter.publish(&store, false)?;
    }
    // It runs `--on-exit` and `[notify]`.
    if let Some(attendant) = store.get(id)?.live_attendant() {
        tokio::select! {
            () = attendant.exited() => {}
            _ = terminated.recv() => {}
            () = sleep(LEAVING_TIME), if !has_ended => {}
        }
    }
    wait_at_most(LEAVING_TIME, async {
        while reporter.has_steps() {
            sleep(REPORT_PAUSE).await;
        }
    })
    .await;
    clear_node(run_dir, id)
}

/// Waits for what is still written after the end, and for a signal that may have caused it.
async fn wait_for_quiet(entry: &Entry) -> Result<()> {
    let last = entry.tree().map(|tree| tree.supervisor).into_iter().chain(entry.live_attendant());
    wait_at_most(LEAVING_TIME, futures_util::future::join_all(last.map(Process::exited))).await;
    let ending = entry.ending().expect("it is not live");
    let is_sudden = matches!(ending.reason, EndReason::Signal | EndReason::Lost | EndReason::TerminalClosed)
        || (ending.reason == EndReason::Exit && ending.exit != Some(Exit::Code(0)));
    if is_sudden {
        sleep(SIGNAL_SPREAD).await;
    }
    Ok(())
}

/// Puts the launch into this job's own registry, and hands it to an attendant.
async fn begin(
    muster: &Muster,
    reporter: &Reporter<'_>,
    JobOrder { entry, first, launch, .. }: JobOrder,
) -> Result<()> {
    let crate::launch::CallerContext { home, run_dir, env, .. } = &*muster.caller_context;
    run_dir.create()?;
    private_dir(home.local_dir())?;
    let job = SlurmJob {
        job_id: var(env, "SLURM_JOB_ID").and_then(|id| id.parse().ok()).unwrap_or_default(),
        node: Some(var(env, "SLURMD_NODENAME").unwrap_or_default().to_owned()),
    };
    let store = muster.open_or_create_store()?;
    if let Some(first) = first {
        store.import(&as_it_ended(home, first)?)?;
    }
    let entry = Entry {
        boot: os::boot().to_owned(),
        pid_namespace: os::pid_namespace(),
        run_dir: run_dir.0.clone(),
        phase: Phase::Reserved { launcher: Process::current().context("identify this process")? },
        slurm: Some(job.clone()),
        report_read: None,
        ..entry
    };
    store.reserve(&entry, None, 0, None)?;
    reporter.begin(&entry, job)?;
    let attended = async { muster.launcher().attend(&muster.config()?, vec![launch], false).await };
    if let Err(error) = attended.await {
        store.update(entry.id, |entry| entry.end(Ending::because(EndReason::Startup, error)))?;
    }
    Ok(())
}

/// The launch that this one comes after. Slurm has seen to it that its job is over.
fn as_it_ended(home: &Home, known: Entry) -> Result<Entry> {
    if known.ending().is_some() {
        return Ok(known);
    }
    let reported =
        JobFiles::of(home, known.id).read_report(0)?.0.entries.into_iter().find(|entry| entry.id == known.id);
    let mut entry = Entry { report_read: Some(0), scratch: None, scratch_until: None, ..reported.unwrap_or(known) };
    entry.job.was_cut_short |= entry.ending().is_none();
    entry.end(Ending::now(EndReason::Cancelled));
    Ok(entry)
}
