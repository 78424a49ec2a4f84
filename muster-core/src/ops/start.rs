//! From a launch that holds a slot to one that its supervisor reports as reachable.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::UnixListener;
use tokio::time::{Instant, sleep, timeout};

use super::hosts::Chosen;
use super::run::{OnStep, ReservationGuard};
use super::{Muster, Step, executable};
use crate::config::Config;
use crate::control::{StartupEvent, Versioned};
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::host::Launch;
use crate::mcp::Upstream;
use crate::model::choice::{EndReason, Kind, State};
use crate::model::entry::{Ending, Entry, Placement};
use crate::model::id::LaunchId;
use crate::placement::explain;
use crate::plan::{Plan, Probes, ResolvedRequest, SETUP_TIME, SupervisorInit};
use crate::process_tree::SUPERVISE;
use crate::sys::connection::{Connection, listen};
use crate::sys::{checkpoint, log};
use crate::worktree;

/// How long a supervisor gets to call, and to tidy up after a start that ran out of time.
const SUPERVISOR_TIME: Duration = Duration::from_secs(45);
/// How often to ask whether the terminal of a supervisor that has not called is still there.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Prepared {
    pub plan: Plan,
    pub probes: Probes,
    pub host: Option<Chosen>,
    pub mcp_warnings: Vec<String>,
}

impl Muster {
    /// Checks all that can be checked without a record, and plans.
    pub(super) async fn prepare(&self, config: &Config, resolved: &ResolvedRequest) -> Result<Prepared> {
        let selection = resolved.mcp_selection(config);
        let check = async |name: &str| {
            Upstream::start(&config.mcp_servers[name], &self.caller_context.env, self.home_dir()).await?.close().await;
            Ok::<_, String>(())
        };
        let checks = join_all(selection.iter().map(|(name, _)| check(name)).collect::<Vec<_>>()).await;
        let (mut working, mut warnings) = (Vec::new(), Vec::new());
        for ((name, is_needed), checked) in selection.into_iter().zip(checks) {
            match checked {
                Ok(()) => working.push(name),
                Err(why) if is_needed => {
                    let cure = format!("Correct [mcp_servers.{name}] in config.toml, or launch without it.");
                    return Err(Error::unavailable(format!("the MCP server `{name}` cannot be used: {why}"), cure));
                }
                Err(why) => warnings.push(format!("{name}: {why}")),
            }
        }
        self.prepare_with(config, resolved, working, warnings).await
    }

    /// MCP servers run outside the fence, so they start where no agent can write.
    pub(crate) fn home_dir(&self) -> &std::path::Path {
        if self.home().is_dir() { self.home() } else { "/".as_ref() }
    }

    pub(super) async fn prepare_with(
        &self,
        config: &Config,
        resolved: &ResolvedRequest,
        mcp: Vec<String>,
        mcp_warnings: Vec<String>,
    ) -> Result<Prepared> {
        let (request, executable) = (&resolved.request, executable()?);
        let plan_env = self.plan_env(config, &executable);
        let host = match request.kind {
            Kind::Session => Some(self.choose_host(plan_env, request.host.as_deref()).await?),
            Kind::Task => None,
        };
        if let (Some(policy), Some(chosen), Some(_)) = (&resolved.policy, &host, &request.host) {
            policy.admit_host(&chosen.description, config)?;
        }
        if request.open {
            self.choose_viewer(plan_env, request.terminal.as_deref()).await?;
        }
        let earlier =
            request.resume.as_ref().map(|id| self.store()?.with_agent_id(id)).transpose()?.unwrap_or_default();
        let probes = Probes {
            host_sockets: host.iter().flat_map(|chosen| chosen.host.sockets(&chosen.context)).collect(),
            terminal_variables: host.iter().flat_map(|chosen| chosen.description.terminal_variables.clone()).collect(),
            mcp,
            earlier_state: earlier
                .iter()
                .map(|entry| self.caller_context.home.state(entry.id).agent())
                .find(|dir| dir.is_dir()),
            has_worktree: resolved.worktree.as_ref().is_some_and(|tree| tree.path.join(".git").exists()),
            scratch: None,
        };
        Ok(Prepared { plan: Plan::make(plan_env, resolved, &probes)?, probes, host, mcp_warnings })
    }

    /// Starts a launch that this process has reserved. Without `prepared`, it is planned afresh.
    pub(crate) async fn start(
        &self,
        config: &Config,
        resolved: &ResolvedRequest,
        prepared: Option<Prepared>,
        on_step: OnStep<'_>,
    ) -> Result<Entry> {
        let (store, id) = (self.open_or_create_store()?, resolved.id);
        let mut placement = None;
        let attempt = async {
            let prepared = self.provide(config, resolved, prepared, on_step).await?;
            self.hand_over(prepared, &mut placement, on_step).await
        };
        let Err(error) = attempt.await else {
            let entry = store.get(id)?;
            return if resolved.request.open {
                self.open_at_start(config, entry, resolved.request.first_message().is_some()).await
            } else {
                Ok(entry)
            };
        };
        let guard = ReservationGuard { store: &store, id };
        let entry = store.reconcile(guard.fail(&error)?)?;
        if let Some(supervisor) = entry.tree().map(|tree| tree.supervisor).filter(|_| entry.ending().is_some()) {
            let _only_chores_are_left = timeout(SUPERVISOR_TIME, supervisor.exited()).await;
        } else if entry.tree().is_none() {
            if let Some(placement) = placement {
                let _nothing_runs_in_it = placement.close(&self.hosts).await;
            }
            self.caller_context.run_dir.clear(id);
        }
        match entry.state() {
            State::Stopped if error.kind() == ErrorKind::LaunchUnknown => Err(error),
            State::Failed | State::Stopped => Err(error.of_kind(ErrorKind::LaunchFailed)),
            // It became reachable, and only the news of that was lost.
            _ if entry.conversation.is_some() || matches!(entry.state(), State::Running | State::Exited) => Ok(entry),
            _ => Err(Error::new(ErrorKind::LaunchUnknown, format!("{}, so an agent may be running", error.message()))
                .with_cure(format!("`muster stop {id}` settles it."))),
        }
    }

    /// Makes the worktree, and plans for it.
    async fn provide(
        &self,
        config: &Config,
        resolved: &ResolvedRequest,
        prepared: Option<Prepared>,
        on_step: OnStep<'_>,
    ) -> Result<Prepared> {
        let (store, id) = (self.open_or_create_store()?, resolved.id);
        let mut prepared = match prepared {
            Some(prepared) if resolved.worktree.is_none() => return Ok(prepared),
            Some(prepared) => prepared,
            None => self.prepare(config, resolved).await?,
        };
        let mut made = None;
        if let Some(wanted) = resolved.worktree.clone() {
            on_step(Step { launch_id: id.to_string(), text: "making its worktree".into() });
            let (git, copy, start) = (self.git(config)?, config.worktree.copy.clone(), resolved.start.clone());
            made = Some(
                self.blocking(move |muster| {
                    worktree::provide(&git, &wanted, start, &copy, &muster.caller_context.caller)
                })
                .await?,
            );
        }
        store.update(id, |entry| {
            (entry.worktree, entry.cwd) = (made, resolved.working_dir());
            (entry.mcp, entry.mcp_warnings) = (prepared.probes.mcp.clone(), prepared.mcp_warnings.clone());
        })?;
        if resolved.worktree.is_some() {
            prepared.probes.has_worktree = true;
            prepared.plan = Plan::make(self.plan_env(config, &executable()?), resolved, &prepared.probes)?;
        }
        Ok(prepared)
    }

    async fn hand_over(
        &self,
        Prepared { plan, host, .. }: Prepared,
        placement: &mut Option<Placement>,
        on_step: OnStep<'_>,
    ) -> Result<()> {
        let (id, run_dir, env) = (plan.command_spec.id, &self.caller_context.run_dir, &self.caller_context.env);
        let step = |text: String| on_step(Step { launch_id: id.to_string(), text });
        run_dir.create()?;
        let socket = run_dir.start_socket(id);
        let listener = listen(&socket)?;
        let argv = [executable()?, SUPERVISE.into(), socket.clone()].map(|word| word.to_string_lossy().into_owned());
        let called = match &host {
            Some(chosen) => {
                step(format!("opening a terminal in {}", chosen.description.name));
                let placement = placement.insert(
                    chosen.open_terminal(&Launch::new(id.to_string(), argv.into(), run_dir.host_socket(id))).await?,
                );
                checkpoint::reach(env, "hosted").await;
                self.accept(&listener, chosen.closed(placement)).await
            }
            None => {
                let mut command = tokio::process::Command::new(&argv[0]);
                command
                    .args(&argv[1..])
                    .env_clear()
                    .current_dir("/")
                    .stdin(Stdio::null())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null());
                let mut child = command.spawn().context("start a supervisor")?;
                checkpoint::reach(env, "hosted").await;
                self.accept(&listener, async { drop(child.wait().await) }).await
            }
        };
        drop(listener);
        let _cleared_at_the_end = std::fs::remove_file(socket);
        let time_limit = plan.start_time + SUPERVISOR_TIME + plan.setup.as_ref().map_or(Duration::ZERO, |_| SETUP_TIME);
        let own_env = env.iter().filter(|(name, _)| [log::VARIABLE, checkpoint::VARIABLE].contains(&name.as_str()));
        let own_env = own_env.map(|(name, value)| (name.clone(), value.clone())).collect();
        let init = SupervisorInit {
            home: self.caller_context.home.clone(),
            run_dir: run_dir.clone(),
            plan,
            placement: placement.clone(),
            own_env,
        };
        let (mut connection, died) =
            (called?, |_| Error::new(ErrorKind::LaunchFailed, "the supervisor died during the start"));
        let follow = async {
            connection.writer.send(&Versioned::new(init)).await.map_err(died)?;
            loop {
                match connection.reader.receive().await.map_err(died)? {
                    StartupEvent::Step(text) => step(text),
                    StartupEvent::Ready => return Ok(()),
                    StartupEvent::Failed(error) => return Err(error),
                }
            }
        };
        let outcome = timeout(time_limit, follow).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "the supervisor stopped answering")));
        if outcome.is_err() {
            self.let_supervisor_go(id).await;
        }
        outcome
    }

    /// A killed process closes its sockets a moment before it counts as dead.
    async fn let_supervisor_go(&self, id: LaunchId) {
        if let Some(tree) =
            self.open_or_create_store().and_then(|store| store.get(id)).ok().and_then(|entry| entry.tree())
        {
            let _still_alive = timeout(POLL_INTERVAL, tree.supervisor.exited()).await;
        }
    }

    /// The supervisor's call, unless `gone` comes first.
    async fn accept(&self, listener: &UnixListener, gone: impl Future<Output = ()>) -> Result<Connection> {
        let store = self.open_or_create_store()?;
        let called = async {
            loop {
                let connection = Connection::new(listener.accept().await.context("wait for the supervisor")?.0);
                // The plan holds secrets, and a weak fence leaves this socket in reach.
                if store.trusts(connection.peer()) {
                    return Ok(connection);
                }
            }
        };
        let failed =
            |what| Err(Error::new(ErrorKind::LaunchFailed, what).with_cure("`muster doctor` checks the hosts."));
        tokio::select! {
            biased;
            connection = called => connection,
            () = gone => failed("the supervisor was gone before it called"),
            () = tokio::time::sleep_until(Instant::now() + SUPERVISOR_TIME) => failed("the supervisor never called"),
        }
    }

    /// A window that cannot be opened fails the launch: its caller counts on seeing it.
    async fn open_at_start(&self, config: &Config, entry: Entry, has_prompt: bool) -> Result<Entry> {
        match self.open_entry(config, &entry, entry.request.terminal.as_deref()).await {
            Err(error) if self.open_or_create_store()?.current(entry.id)?.ending().is_none() => {
                let reason = if has_prompt { EndReason::Error } else { EndReason::Startup };
                self.end(entry.id, Ending::because(reason, &error)).await?;
                Err(if has_prompt { error.after_the_prompt() } else { error.of_kind(ErrorKind::LaunchFailed) })
            }
            _ => self.open_or_create_store()?.get(entry.id),
        }
    }
}

impl Chosen {
    async fn open_terminal(&self, launch: &Launch) -> Result<Placement> {
        let Self { host, description, context } = self;
        let terminal = host.start(context, launch).await;
        Ok(Placement {
            terminal: terminal.map_err(|error| explain(&format!("the host {}", description.name), error))?,
            host: description.name.clone(),
            capabilities: description.capabilities,
            headless: description.headless,
            closes_itself: description.closes_itself,
            context: context.clone(),
        })
    }

    /// Returns when the terminal is seen to be gone.
    async fn closed(&self, placement: &Placement) {
        loop {
            sleep(POLL_INTERVAL).await;
            if self.host.is_open(&self.context, &placement.terminal).await == Ok(false) {
                return;
            }
        }
    }
}
