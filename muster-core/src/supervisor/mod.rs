//! The process that owns one launch: it starts the agent, records what it does, and ends it.

mod background;
mod budget;
mod calls;
mod check;
mod ending;
mod limits;
mod output;
mod recorder;
mod rerun;
mod restrictions;
mod rounds;
mod row;
mod session_task;
mod start;
mod task;
mod terminal;
mod worktree;
mod writer;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::IsTerminal;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, watch};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep};

use self::recorder::Recorder;
use self::rounds::Rounds;
use self::start::Reporter;
use self::terminal::Terminal;
use self::writer::STALL_TIME;
use crate::control::StartupEvent;
use crate::control::listener::Listener;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::host::Hosts;
use crate::launch::handover::{self, SupervisorInit};
use crate::launch::{Plan, Preparation};
use crate::model::choice::EndReason;
use crate::model::entry::{Ending, Entry, Exit, Placement};
use crate::provision::Lease;
use crate::runtime::recording::Recording;
use crate::runtime::{AgentContext, Child, CommandSpec, Limits, Runtime, Runtimes, Session, SessionTracker};
use crate::store::Store;
use crate::sys::connection::Connection;
use crate::sys::files::discard_file;
use crate::sys::paths::{Home, RunDir};
use crate::sys::process::start_own_session;
use crate::sys::reaper::Reaper;
use crate::sys::time::wait_at_most;
use crate::sys::{checkpoint, log, os};

/// Maintenance comes this long after a change, so that it delays no caller who waits for that change.
const MAINTENANCE_DELAY: Duration = Duration::from_millis(200);

struct Supervisor {
    home: Home,
    run_dir: RunDir,
    hosts: Hosts,
    /// The entry as it was when it was claimed.
    claimed: Entry,
    limits: Limits,
    own_env: crate::model::Env,
    runtime: Arc<dyn Runtime>,
    context: Rc<AgentContext>,
    recorder: Rc<Recorder>,
    reporter: Rc<Reporter>,
    terminal: Option<Terminal>,
    root: watch::Receiver<Option<Child>>,
    session: OnceCell<Rc<dyn Session>>,
    task: RefCell<Option<task::Copying>>,
    lease: Cell<Option<Lease>>,
    /// Held while a message is delivered.
    sending: Mutex<()>,
    /// Held while a permission request is answered.
    deciding: Mutex<()>,
    /// Set for a launch in a worktree.
    sync: Option<crate::worktree::sync::Job>,
    /// Held while the worktree is synced.
    syncing: Mutex<()>,
    /// The shell that runs its check.
    check: Option<CommandSpec>,
    rounds: Rounds,
    recorded_limits: restrictions::Recorded,
    /// What was lost of a task's output.
    lost_output: Cell<Option<String>>,
    /// The agent of a task has stopped answering.
    has_lost_session: Cell<bool>,
    /// A caller has asked it to stop, even if it was ending already.
    was_told_to_stop: Cell<bool>,
    /// The first reason to end that came from outside the agent.
    stop: watch::Sender<Option<Ending>>,
}

/// The `main` of a supervisor. `socket` leads to its launcher.
pub(crate) async fn serve(socket: &Path, hosts: &Hosts, runtimes: Runtimes) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        start_own_session().context("start a session")?;
    }
    os::share_heap();
    os::adopt_orphans().context("become a subreaper")?;
    let stop = watch::Sender::new(None);
    stop_on_signals(&stop).context("handle signals")?;
    let Connection { mut reader, writer } = Connection::connect(socket).await.context("reach the launcher")?;
    let (reporter, reporting) = Reporter::start(writer);
    let claim = async {
        let init = handover::open(reader.receive().await)?;
        drop(reader);
        Supervisor::claim(init, hosts, &runtimes, stop, Rc::clone(&reporter)).await
    };
    let (supervisor, preparation) = match claim.await {
        Ok(claimed) => claimed,
        Err(error) => {
            reporter.tell(StartupEvent::Failed(error));
            return reporting.await.context("tell the launcher");
        }
    };
    let outcome = supervisor.live(preparation).await;
    let is_awaited = matches!(&outcome, Ok(ending) if ending.reason == EndReason::Stop);
    supervisor.end(outcome).await;
    // A launcher that is suspended does not read.
    wait_at_most(Duration::from_secs(1), reporting).await;
    supervisor.leave(is_awaited).await;
    Ok(())
}

/// The program that this process runs, for a helper that it starts.
fn own_executable() -> Result<std::path::PathBuf> {
    os::RUNNING_EXECUTABLE
        .map_or_else(std::env::current_exe, |path| Ok(path.into()))
        .context("find Muster's executable")
}

fn request_stop(stop: &watch::Sender<Option<Ending>>, ending: Ending) {
    // At a shutdown the host's server may go first, and that must not pass for a person closing the terminal.
    let yields = |first: &Ending| first.reason == EndReason::TerminalClosed && ending.reason == EndReason::Signal;
    if stop.borrow().as_ref().is_none_or(yields) {
        stop.send_replace(Some(ending));
    }
}

fn stop_on_signals(stop: &watch::Sender<Option<Ending>>) -> std::io::Result<()> {
    let reasons = [
        (SignalKind::hangup(), EndReason::TerminalClosed),
        (SignalKind::terminate(), EndReason::Signal),
        (SignalKind::interrupt(), EndReason::Stop),
    ];
    for (kind, reason) in reasons {
        let mut signals = signal(kind)?;
        let stop = stop.clone();
        spawn_local(async move {
            signals.recv().await;
            request_stop(&stop, Ending::now(reason));
        });
    }
    Ok(())
}

impl Supervisor {
    /// Takes the launch over, unless it was cancelled first. Nothing of it runs yet.
    async fn claim(
        SupervisorInit { home, run_dir, plan, placement, own_env }: SupervisorInit,
        hosts: &Hosts,
        runtimes: &Runtimes,
        stop: watch::Sender<Option<Ending>>,
        reporter: Rc<Reporter>,
    ) -> Result<(Rc<Self>, Preparation)> {
        let id = plan.command_spec.id;
        let state = home.state(id);
        log::to_file(&own_env, state.log());
        checkpoint::reach(&own_env, "briefed").await;
        let runtime = runtimes.get(&plan.command_spec.runtime, plan.custom.as_ref());
        let runtime =
            runtime.ok_or_else(|| Error::new(ErrorKind::LaunchFailed, "this Muster does not have that runtime"))?;
        let open_terminal = |placement: &Placement| Terminal::open(&state, placement.headless, plan.title.clone());
        let terminal = placement.as_ref().map(open_terminal).transpose()?;
        let recorder = Rc::new(Recorder::new(Store::open(&home)?, state.clone(), &plan)?);
        let (reaper, reaping) = Reaper::new().context("watch for exits")?;
        // Whoever finds the entry claimed must find the socket too.
        let socket = run_dir.control_socket(id);
        let listener = Listener::bind(&run_dir, socket.clone())?;
        let claimed = recorder.claim(&plan, placement).await.inspect_err(|_| discard_file(&socket))?;

        let Plan { mut command_spec, kind, preparation, limits, terminal_variables, sync, check, .. } = plan;
        if terminal.is_some() {
            let from_host = |name: String| std::env::var(&name).ok().map(|value| (name, value));
            command_spec.env.extend(terminal_variables.into_iter().filter_map(from_host));
        }
        let rounds = Rounds::new(&claimed, command_spec.prompt.is_some() || command_spec.command.is_some());
        let (found_root, root) = watch::channel(None);
        let root_recorder = Rc::clone(&recorder);
        let print_recorder = Rc::clone(&recorder);
        let step_reporter = Rc::clone(&reporter);
        let context = Rc::new(AgentContext {
            kind,
            title: runtime.title().to_owned(),
            notes_dir: command_spec.scratch.as_ref().map_or(state.path(), |scratch| &scratch.link).to_owned(),
            tracker: SessionTracker::new(runtime.title(), recorder.clone(), Recording::open(&own_env))
                .with_price(limits.budget.price),
            reaper,
            enforcer: OnceCell::new(),
            console: terminal.as_ref().map(Terminal::console),
            deadline: Cell::new(Instant::now() + limits.start_time),
            prompt: Cell::default(),
            on_root: Box::new(move |child| {
                root_recorder.spawned(child.process);
                found_root.send_replace(Some(child.clone()));
            }),
            on_step: Box::new(move |step| step_reporter.step(step)),
            on_print: Box::new(move |bytes| print_recorder.print(bytes)),
            command_spec,
        });
        let supervisor = Rc::new(Self {
            home,
            run_dir,
            hosts: hosts.clone(),
            claimed,
            limits,
            own_env,
            runtime,
            context,
            recorder,
            reporter,
            terminal,
            root,
            session: OnceCell::new(),
            task: RefCell::default(),
            lease: Cell::new(None),
            sending: Mutex::default(),
            deciding: Mutex::default(),
            sync,
            syncing: Mutex::default(),
            check,
            rounds,
            recorded_limits: Default::default(),
            lost_output: Cell::default(),
            has_lost_session: Cell::default(),
            was_told_to_stop: Cell::default(),
            stop,
        });
        supervisor.context.spawn_supervised("watching for exits", reaping);
        supervisor.context.spawn_supervised("answering calls", Rc::clone(&supervisor).answer_calls(listener));
        supervisor.context.spawn_supervised("relaying the terminal", Rc::clone(&supervisor).relay_terminal());
        Ok((supervisor, preparation))
    }

    /// Runs the launch until there is a reason to end it, or it fails to start.
    async fn live(self: &Rc<Self>, mut preparation: Preparation) -> Result<Ending> {
        Box::pin(self.enforce_limits(std::mem::take(&mut preparation.limits))).await?;
        let mut stop = self.stop.subscribe();
        let life = async {
            self.start(preparation).await?;
            self.protect_agent();
            let _run_dir_guard = self.run_dir.hold().or_trace("lock the directory of sockets");

            // The limits hold while the registry is waited for.
            let mut limit_reached = std::pin::pin!(self.limit_reached());
            tokio::select! {
                biased;
                ready = self.recorder.ready(self.context.tracker.status()) => ready?,
                reason = async { sleep(STALL_TIME).await; limit_reached.as_mut().await } => return Ok(Ending::now(reason)),
            }
            checkpoint::reach(&self.own_env, "ready").await;
            self.reporter.tell(StartupEvent::Ready);
            Ok(tokio::select! {
                biased;
                ending = Box::pin(self.follow_turns()) => ending,
                () = Box::pin(self.agent_done()) => Ending::now(EndReason::Exit),
                reason = limit_reached => Ending::now(reason),
                ending = self.budget_spent() => ending,
                ending = Box::pin(self.session_lost()) => ending,
                never = self.maintenance() => match never {},
                never = self.members().keep_census(), if !os::CAN_ADOPT_ORPHANS => match never {},
                never = self.limit_background_waits() => match never {},
            })
        };
        tokio::select! {
            biased;
            Some(ending) = async { stop.wait_for(Option::is_some).await.ok()?.clone() } => Ok(ending),
            outcome = life => outcome,
            never = Box::pin(self.watch_limits()) => match never {},
        }
    }

    /// Shortly after the start and each change, tidies the registry and the heap, and records the status if an earlier
    /// write of it was skipped or has failed.
    async fn maintenance(&self) -> std::convert::Infallible {
        let tracker = &self.context.tracker;
        let mut changes = tracker.changes();
        loop {
            sleep(MAINTENANCE_DELAY).await;
            let is_up_to_date = self.recorder.maintain(tracker.status()).await;
            os::trim_heap();
            if is_up_to_date {
                changes.changed().await.expect("the tracker holds the sender");
            }
        }
    }

    /// Returns when the agent has exited, and the work of a task has been checked.
    async fn agent_done(&self) {
        let exit = self.root_exit().await;
        if self.check.is_some() && self.context.is_task() && !self.is_session_task() {
            self.check_task(exit).await;
        }
    }

    async fn root_exit(&self) -> Exit {
        let root = self.root.clone().wait_for(Option::is_some).await.ok().and_then(|root| root.clone());
        match root {
            Some(root) => root.exit.wait().await,
            None => std::future::pending().await,
        }
    }
}
