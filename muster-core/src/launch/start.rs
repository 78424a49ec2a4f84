//! From a launch that holds a slot to one that its supervisor reports as reachable.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};

use super::handover::{self, SupervisorInit};
use super::reserve::fail;
use super::{Launcher, Prepared, SETUP_TIME, Submission, blocking, executable};
use crate::config::Config;
use crate::control::{StartupEvent, peer};
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::host::Launch;
use crate::model::budget::DayCap;
use crate::model::choice::State;
use crate::model::entry::{Entry, Placement};
use crate::model::id::LaunchId;
use crate::process_tree::SUPERVISE;
use crate::runtime::recording;
use crate::sys::connection::{Connection, listen};
use crate::sys::files::discard_file;
use crate::sys::time::wait_at_most;
use crate::sys::{checkpoint, log};
use crate::worktree;

/// How long a supervisor gets to call, and to clean up after a start that ran out of time.
const SUPERVISOR_TIME: Duration = Duration::from_secs(45);
/// A killed process closes its sockets at most this long before it counts as dead.
const DYING_TIME: Duration = Duration::from_millis(500);
/// The caller's variables that a supervisor needs for itself.
const OWN_VARIABLES: [&str; 4] = [DayCap::ZONE_VARIABLE, log::VARIABLE, checkpoint::VARIABLE, recording::VARIABLE];

/// What a launch is doing while its caller waits.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// The launch, which can be stopped by this id from now on.
    pub launch_id: String,
    /// The step, for a person.
    pub text: String,
}

pub(crate) type OnStep<'a> = &'a (dyn Fn(Step) + Sync);

impl Launcher {
    /// Starts a launch that this process has reserved.
    pub async fn start(
        &self,
        config: &Arc<Config>,
        submission: &Submission,
        prepared: Prepared,
        on_step: OnStep<'_>,
    ) -> Result<Entry> {
        let store = self.store.open_or_create()?;
        let id = submission.request.id;
        let mut placement = None;
        let attempt = async {
            let prepared = self.provide(config, submission, prepared, on_step).await?;
            self.hand_over(prepared, &mut placement, on_step).await
        };
        let Err(error) = attempt.await else { return store.get(id) };
        let entry = match fail(&store, id, &error) {
            Err(cause) if cause.kind() == ErrorKind::RegistryBusy && error.kind() == ErrorKind::LaunchUnknown => {
                return Err(error);
            }
            failed => store.reconcile(failed?)?,
        };
        if let Some(supervisor) = entry.tree().map(|tree| tree.supervisor).filter(|_| entry.ending().is_some()) {
            wait_at_most(SUPERVISOR_TIME, supervisor.exited()).await;
        } else if entry.tree().is_none() {
            if let Some(placement) = placement {
                placement.close(&self.hosts).await.or_trace("close the unused terminal");
            }
            self.caller_context.run_dir.clear(id);
        }
        match entry.state() {
            State::Stopped if error.kind() == ErrorKind::LaunchUnknown => Err(error),
            State::Failed | State::Stopped => Err(error.of_kind(ErrorKind::LaunchFailed)),
            // It became reachable, and only the news of that was lost.
            _ if entry.conversation.is_some() || matches!(entry.state(), State::Running | State::Exited) => Ok(entry),
            _ => Err(Error::new(ErrorKind::LaunchUnknown, format!("{}, so an agent may be running", error.message()))
                .with_cure(format!("`muster stop {id}` ends it."))),
        }
    }

    /// Records that a launch which this process has reserved cannot start.
    pub fn give_up(&self, submission: &Submission, error: &Error) -> Result<Entry> {
        fail(&*self.store.open_or_create()?, submission.request.id, error)
    }

    /// Makes the worktree, and plans for it.
    async fn provide(
        &self,
        config: &Arc<Config>,
        submission: &Submission,
        mut prepared: Prepared,
        on_step: OnStep<'_>,
    ) -> Result<Prepared> {
        let request = &submission.request;
        let store = self.store.open_or_create()?;
        // What was found when it was queued may no longer hold.
        let is_outdated = store
            .get(request.id)
            .map(|entry| (&entry.mcp, &entry.mcp_warnings) != (&prepared.known.mcp, &prepared.mcp_warnings));
        if request.worktree.is_none() && !is_outdated? {
            return Ok(prepared);
        }
        let mut made = None;
        if let Some(wanted) = request.worktree.clone() {
            on_step(Step { launch_id: request.id.to_string(), text: "making its worktree".into() });
            let (launcher, mut git) = (self.clone(), self.git(config, request.sandbox.confines())?);
            if let Some(earlier) = worktree::Manifest::of(&wanted.path) {
                git = git.for_worktree(&earlier);
            }
            let (copy, start) = (submission.worktree_settings.copy.clone(), submission.start.clone());
            let provide = move || {
                let caller = &launcher.caller_context.caller;
                let manifest =
                    launcher.with_spare_dir(|spare| worktree::provide(&git, &wanted, start, &copy, caller, spare))?;
                Ok((manifest, git))
            };
            made = Some(blocking(provide).await?);
        }
        store.update(request.id, |entry| {
            entry.set_worktree(made.as_ref().map(|(manifest, _)| manifest.worktree.clone()));
            entry.cwd = request.working_dir();
            entry.mcp.clone_from(&prepared.known.mcp);
            entry.mcp_warnings.clone_from(&prepared.mcp_warnings);
        })?;
        let Some((mut manifest, git)) = made else { return Ok(prepared) };
        let path = manifest.worktree.path.clone();
        let mut submission = submission.clone();
        submission.request.port = Some(store.assign_port(request.id, |taken| worktree::ports::choose(&path, taken))?);
        (prepared.plan, prepared.known) = self.plan(config, &submission, prepared.known).await?;
        let of_parent = submission.policy.as_ref().and_then(|policy| policy.limited_parent());
        manifest.restrict(
            &[&prepared.plan.hidden.paths[..], of_parent.unwrap_or_default()].concat(),
            of_parent.is_some(),
        )?;
        if manifest.can_be_read_by(&git) {
            let state = self.caller_context.home.state(request.id);
            let git = git.hiding(&prepared.plan.unreadable).for_worktree(&manifest);
            prepared.plan.sync = Some(worktree::sync::Job {
                git,
                worktree: path,
                spare: state.path().join("git"),
                patch: state.patch(),
            });
        }
        Ok(prepared)
    }

    async fn hand_over(
        &self,
        Prepared { plan, host, .. }: Prepared,
        placement: &mut Option<Placement>,
        on_step: OnStep<'_>,
    ) -> Result<()> {
        let id = plan.command_spec.id;
        let run_dir = &self.caller_context.run_dir;
        let env = &self.caller_context.env;
        let step = |text: String| on_step(Step { launch_id: id.to_string(), text });
        run_dir.create()?;
        let socket = run_dir.start_socket(id);
        // An attendant that was killed during this start has left one.
        discard_file(&socket);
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
                self.accept(&listener, child.wait()).await
            }
        };
        drop(listener);
        discard_file(&socket);
        let setup_time = if plan.preparation.setup.is_some() { SETUP_TIME } else { Duration::ZERO };
        let time_limit = plan.limits.start_time + SUPERVISOR_TIME + setup_time;
        let own_env = env.iter().filter(|(name, _)| OWN_VARIABLES.contains(&name.as_str()));
        let own_env = own_env.map(|(name, value)| (name.clone(), value.clone())).collect();
        let init = SupervisorInit {
            home: self.caller_context.home.clone(),
            run_dir: run_dir.clone(),
            plan,
            placement: placement.clone(),
            own_env,
        };
        let mut connection = called?;
        let died =
            |cause| Error::new(ErrorKind::LaunchFailed, "the supervisor died during the start").with_source(cause);
        let follow = async {
            connection.writer.send(&handover::seal(init)).await.map_err(died)?;
            loop {
                match connection.reader.receive().await.map_err(died)? {
                    StartupEvent::Step(text) => step(text),
                    StartupEvent::Ready => return Ok(()),
                    StartupEvent::Failed(error) => return Err(error),
                }
            }
        };
        let store = self.store.open_or_create()?;
        let outcome = tokio::select! {
            biased;
            outcome = timeout(time_limit, follow) => outcome,
            held = store.held_too_long() => Ok(Err(held.of_kind(ErrorKind::LaunchUnknown).with_cure(format!(
                "The launch may go on once it is free; `muster show {id}` tells, and `muster stop {id}` ends it."
            )))),
        };
        let outcome =
            outcome.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "the supervisor stopped answering")));
        if outcome.is_err() {
            self.await_death(id).await;
        }
        outcome
    }

    /// Waits a moment for a supervisor that has hung up to exit, so that it counts as dead.
    async fn await_death(&self, id: LaunchId) {
        let entry = self.store.open().and_then(|store| store.get(id)).or_trace("find the supervisor");
        if let Some(tree) = entry.and_then(|entry| entry.tree()) {
            wait_at_most(DYING_TIME, tree.supervisor.exited()).await;
        }
    }

    /// The supervisor's call, unless `gone` comes first.
    async fn accept(&self, listener: &UnixListener, gone: impl Future) -> Result<Connection> {
        let called = async {
            loop {
                let connection = Connection::new(listener.accept().await.context("wait for the supervisor")?.0);
                // The plan holds secrets, and a weak fence leaves this socket in reach.
                if peer::is_trusted(&self.caller_context.home, connection.peer()).await {
                    return Ok(connection);
                }
            }
        };
        let failed =
            |what| Err(Error::new(ErrorKind::LaunchFailed, what).with_cure("`muster doctor` checks the hosts."));
        tokio::select! {
            biased;
            connection = called => connection,
            _ = gone => failed("the supervisor was gone before it called"),
            () = sleep(SUPERVISOR_TIME) => failed("the supervisor never called"),
        }
    }
}
