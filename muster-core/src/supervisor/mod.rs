//! The process that owns one launch: it starts the agent, records what it does, and ends it.

mod calls;
mod ending;
mod limits;
mod recorder;
mod start;
mod task;
mod terminal;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::IsTerminal;
use std::path::Path;
use std::rc::Rc;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::Instant;

use self::recorder::Recorder;
use self::terminal::Terminal;
use crate::control::{StartupEvent, VERSION, Versioned};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::host::Hosts;
use crate::model::choice::EndReason;
use crate::model::entry::{Ending, Entry};
use crate::plan::{Plan, SupervisorInit};
use crate::provision::Lease;
use crate::runtime::{self, AgentContext, Child, Runtime, Session, SessionTracker};
use crate::store::Store;
use crate::sys::connection::{Connection, Writer, listen};
use crate::sys::paths::{Home, RunDir};
use crate::sys::reaper::Reaper;
use crate::sys::{checkpoint, log, os};

/// How long after a change its chores are done.
const QUIET: std::time::Duration = std::time::Duration::from_millis(200);

struct Supervisor {
    home: Home,
    run_dir: RunDir,
    hosts: Hosts,
    /// The entry as it was when it was claimed.
    claimed: Entry,
    /// Its order has moved to the stage.
    plan: Plan,
    own_env: crate::model::Env,
    runtime: Box<dyn Runtime>,
    context: Rc<AgentContext>,
    recorder: Rc<Recorder>,
    terminal: Option<Terminal>,
    root: watch::Receiver<Option<Child>>,
    session: OnceCell<Rc<dyn Session>>,
    task: RefCell<Option<task::Output>>,
    lease: Cell<Option<Lease>>,
    /// Held while a message is delivered.
    sending: Mutex<()>,
    /// Held while a permission request is answered.
    deciding: Mutex<()>,
    /// The first reason to end that came from outside the agent.
    stop: watch::Sender<Option<Ending>>,
    /// The title that a person asked for.
    title: RefCell<Option<String>>,
    startup: mpsc::UnboundedSender<StartupEvent>,
}

/// The `main` of a supervisor. `socket` leads to its launcher.
pub(crate) async fn serve(socket: &Path, hosts: &Hosts) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        let _leads_one_already = nix::unistd::setsid();
    }
    os::adopt_orphans().context("become a subreaper")?;
    let stop = watch::Sender::new(None);
    stop_on_signals(&stop).context("handle signals")?;
    let Connection { mut reader, writer } = Connection::connect(socket).await.context("reach the launcher")?;
    let (startup, to_tell) = mpsc::unbounded_channel();
    let reporter = spawn_local(tell(writer, to_tell));
    let received = match reader.receive::<Versioned<SupervisorInit>>().await {
        Ok(Versioned { version: VERSION, body }) => Supervisor::claim(body, hosts, stop, startup.clone()).await,
        _ => Err(Error::new(ErrorKind::LaunchFailed, "the supervisor got no plan that it can read")
            .with_cure("If Muster was upgraded a moment ago, try again.")),
    };
    drop(reader);
    let supervisor = match received {
        Ok(supervisor) => supervisor,
        Err(error) => {
            let _ = startup.send(StartupEvent::Failed(error));
            return reporter.await.context("tell the launcher");
        }
    };
    let outcome = supervisor.live().await;
    let is_awaited = matches!(&outcome, Ok(ending) if ending.reason == EndReason::Stop);
    supervisor.end(outcome).await;
    let _launcher_does_not_read = tokio::time::timeout(std::time::Duration::from_secs(1), reporter).await;
    supervisor.leave(is_awaited).await;
    Ok(())
}

/// Passes the news on, up to the last. A launch goes on without its launcher.
async fn tell(mut launcher: Writer, mut startup: mpsc::UnboundedReceiver<StartupEvent>) {
    while let Some(item) = startup.recv().await {
        if launcher.send(&item).await.is_err() || !matches!(item, StartupEvent::Step(_)) {
            return;
        }
    }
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
        let (mut signals, stop) = (signal(kind)?, stop.clone());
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
        init: SupervisorInit,
        hosts: &Hosts,
        stop: watch::Sender<Option<Ending>>,
        startup: mpsc::UnboundedSender<StartupEvent>,
    ) -> Result<Rc<Self>> {
        let SupervisorInit { home, run_dir, mut plan, placement, own_env } = init;
        let id = plan.command_spec.id;
        let state = home.state(id);
        log::to_file(&own_env, state.log());
        checkpoint::reach(&own_env, "briefed").await;
        let runtime = runtime::get(&plan.command_spec.runtime, plan.custom.as_ref());
        let runtime =
            runtime.ok_or_else(|| Error::new(ErrorKind::LaunchFailed, "this Muster does not have that runtime"))?;
        let terminal = placement.as_ref().map(|placement| Terminal::open(&state, placement.headless)).transpose()?;
        let recorder = Rc::new(Recorder::new(Store::open(&home)?, state.clone(), &plan)?);
        let reaper = Reaper::start().context("watch for exits")?;
        // Whoever finds the entry claimed must find the socket too.
        let socket = run_dir.control_socket(id);
        let listener = listen(&socket)?;
        let claimed = recorder.claim(&plan, placement).inspect_err(|_| drop(std::fs::remove_file(&socket)))?;

        if terminal.is_some() {
            let from_host =
                plan.terminal_variables.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
            plan.command_spec.env.extend(from_host);
        }
        let (found_root, root) = watch::channel(None);
        let [on_status, on_answer, on_root, on_step] = [(); 4].map(|()| Rc::clone(&recorder));
        let steps = startup.clone();
        let context = Rc::new(AgentContext {
            title: runtime.title().to_owned(),
            notes_dir: plan
                .command_spec
                .scratch
                .as_ref()
                .map_or_else(|| state.path().to_owned(), |scratch| scratch.link.clone()),
            tracker: SessionTracker::new(
                move |status| on_status.status(status),
                move |answer| on_answer.save_answer(answer),
            ),
            reaper,
            console: terminal.as_ref().map(Terminal::console),
            deadline: Cell::new(Instant::now() + plan.start_time),
            prompt: Cell::default(),
            on_root: Box::new(move |child| {
                on_root.root(child.process);
                found_root.send_replace(Some(child.clone()));
            }),
            on_step: Box::new(move |step| {
                on_step.step(step);
                let _told_already = steps.send(StartupEvent::Step(step.to_owned()));
            }),
            command_spec: plan.command_spec.clone(),
        });
        (plan.command_spec.env, plan.command_spec.opaque_env, plan.command_spec.prompt) = Default::default();
        let supervisor = Rc::new(Self {
            home,
            run_dir,
            hosts: hosts.clone(),
            title: RefCell::new(claimed.request.title.clone()),
            claimed,
            plan,
            own_env,
            runtime,
            context,
            recorder,
            terminal,
            root,
            session: OnceCell::new(),
            task: RefCell::default(),
            lease: Cell::new(None),
            sending: Mutex::default(),
            deciding: Mutex::default(),
            stop,
            startup,
        });
        supervisor.context.spawn_supervised("answering calls", Rc::clone(&supervisor).answer_calls(listener));
        supervisor.context.spawn_supervised("relaying the terminal", Rc::clone(&supervisor).relay_terminal());
        Ok(supervisor)
    }

    /// Runs the launch until there is a reason to end it, or it fails to start.
    async fn live(self: &Rc<Self>) -> Result<Ending> {
        let mut stop = self.stop.subscribe();
        let life = async {
            self.start().await?;
            self.recorder.ready(&self.context.tracker.status())?;
            checkpoint::reach(&self.own_env, "ready").await;
            let _launcher_left = self.startup.send(StartupEvent::Ready);
            Ok(tokio::select! {
                biased;
                _ = self.root_exit() => Ending::now(EndReason::Exit),
                reason = self.limit_reached() => Ending::now(reason),
                error = self.session_lost() => Ending::because(EndReason::Exit, error),
                never = self.maintenance() => match never {},
            })
        };
        tokio::select! {
            biased;
            Some(ending) = async { stop.wait_for(Option::is_some).await.ok()?.clone() } => Ok(ending),
            outcome = life => outcome,
        }
    }

    /// After the start and each change, once whoever waited for it has been served.
    async fn maintenance(&self) -> std::convert::Infallible {
        let mut changes = self.context.tracker.changes();
        loop {
            tokio::time::sleep(QUIET).await;
            self.recorder.store.checkpoint_wal();
            os::trim_heap();
            if self.recorder.is_behind() {
                self.recorder.status(&self.context.tracker.status());
            } else {
                let _sender_outlives_this = changes.changed().await;
            }
        }
    }

    async fn root_exit(&self) -> crate::model::entry::Exit {
        let root = self.root.clone().wait_for(Option::is_some).await.ok().and_then(|root| root.clone());
        match root {
            Some(root) => root.exit.wait().await,
            None => std::future::pending().await,
        }
    }

    async fn session_lost(&self) -> Error {
        match self.session.get() {
            Some(session) => session.lost().await,
            None => std::future::pending().await,
        }
    }
}
