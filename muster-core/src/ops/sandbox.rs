//! `sandbox`: one command in the foreground, inside the fence of an agent's tools.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::PoisonError;

use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use super::{Muster, executable};
use crate::error::{Error, ErrorContext, Result};
use crate::fence::{self, Loopback};
use crate::launch::{self, Explanation, Plan, Submission};
use crate::limits::Enforcer;
use crate::model::choice::{Level, Network};
use crate::model::entry::Tree;
use crate::model::id::{LaunchId, Process};
use crate::model::limits::LimitOptions;
use crate::model::request::Request;
use crate::process_tree::Members;
use crate::scratch;
use crate::sys::files::expand_tilde;
use crate::sys::os;
use crate::sys::paths::user_home;
use crate::sys::reaper::{Reaper, shell_status};

/// The fence for one command.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SandboxRequest {
    /// `read` or `work`. The default is the config's level if that has a fence, and else `read`.
    pub level: Option<Level>,
    /// Whether the command may use the network.
    pub network: Option<Network>,
    /// The directory to work in. The default is the caller's.
    pub cwd: Option<PathBuf>,
    /// More directories that the command may write.
    pub writable: Vec<PathBuf>,
    /// What it may reach and use.
    pub limits: LimitOptions,
}

impl Muster {
    /// Says whether a tool command could write `path`, and why.
    pub fn explain(&self, request: &SandboxRequest, path: &Path) -> Result<Explanation> {
        let (plan, level) = self.plan_command(request)?;
        let at_work = self.plan_command(&SandboxRequest { level: Some(Level::Work), ..request.clone() }).ok();
        let path = expand_tilde(path, user_home(&self.caller_context.env).as_deref());
        Ok(launch::explain(&plan, at_work.as_ref().map(|(plan, _)| plan), &self.caller_context.home, level, &path))
    }

    /// Runs `argv` on this process's standard streams, ends whatever it leaves running, and gives
    /// its exit status as a shell would.
    ///
    /// It takes over the waiting for this process's children and its signals, so it is for a
    /// program that does nothing else.
    pub async fn sandbox(&self, request: &SandboxRequest, argv: &[OsString]) -> Result<u8> {
        self.run_plan(self.plan_command(request)?.0, None, argv).await
    }

    /// What a person should hear about the commands that [`sandbox`](Self::sandbox) and [`exec`](Self::exec) have run since
    /// the last call, such as the hosts that they were refused.
    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn warn(&self, notices: Vec<String>) {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner).extend(notices);
    }

    /// Runs `argv` in the place of a planned tool command, which may have `joined` the network of a launch.
    pub(super) async fn run_plan(&self, plan: Plan, joined: Option<Loopback>, argv: &[OsString]) -> Result<u8> {
        let (program, args) =
            argv.split_first().ok_or_else(|| Error::usage("there is no command to run", "Put one after `--`."))?;
        let Plan { command_spec, preparation, terminal_variables, .. } = plan;
        let mut command = command_spec.command_for(program);
        command.args(args);
        command.envs(terminal_variables.iter().filter_map(|name| self.caller_context.env.get_key_value(name)));
        self.caller_context.run_dir.create()?;
        let run = async {
            let home = &self.caller_context.home;
            let _lease_guard = preparation.provisions.create(home, command_spec.id, command_spec.scratch.as_ref())?;
            let mut enforcer = Enforcer::start(preparation.limits, command_spec.id, Vec::new()).await?;
            enforcer.loopback = enforcer.loopback.take().or(joined);
            let status = run_in_foreground(command_spec.id, command, command_spec.confinement.spec(), &enforcer).await;
            enforcer.finish(command_spec.id, command_spec.confinement.spec().is_some());
            self.warn(enforcer.notices());
            status
        };
        let status = tokio::task::LocalSet::new().run_until(run).await;
        if let Some(scratch) = &command_spec.scratch {
            scratch::remove(&scratch.dir)?;
        }
        status
    }

    pub(super) fn plan_command(&self, request: &SandboxRequest) -> Result<(Plan, Level)> {
        self.require_local("run a command")?;
        let config = self.config()?;
        let by_config = config.level.map(|level| level.pair().1).or(config.sandbox);
        let by_config = if by_config == Some(Level::Work.pair().1) { Level::Work } else { Level::Read };
        let level = request.level.unwrap_or(by_config);
        if !level.pair().1.confines() {
            return Err(Error::usage(
                format!("the level `{level}` has no fence"),
                "Use `--level read` or `--level work`.",
            ));
        }
        let asked = expand_tilde(
            request.cwd.as_deref().unwrap_or(Path::new(".")),
            user_home(&self.caller_context.env).as_deref(),
        );
        let executable = executable()?;
        let launcher = self.launcher();
        let env = launcher.env(&config, &executable);
        let cwd = launch::existing_dir(&asked)?;
        let writable = launch::resolve_writable(env, self.caller_context.cwd.as_deref(), &request.writable)?;
        let asked =
            Request { network: request.network, writable, limits: request.limits.clone(), ..Request::default() };
        let task = Submission::tool_command(env, LaunchId::random(), cwd, level, asked)?;
        let task = task.with_limits(env, self.caller_context.cwd.as_deref())?;
        self.warn(task.warnings.clone());
        Ok((launch::plan_command(env, &task, None)?, level))
    }
}

async fn run_in_foreground(
    launch: LaunchId,
    command: Command,
    fence: Option<&fence::Spec>,
    enforcer: &Enforcer,
) -> Result<u8> {
    os::adopt_orphans().context("become a subreaper")?;
    let (reaper, reaping) = Reaper::new().context("watch for exits")?;
    tokio::task::spawn_local(reaping);
    let kinds = [SignalKind::terminate(), SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>().context("handle signals")?;
    let pid = enforcer.spawn(command, fence, |_| {})?.id() as i32;
    let exit = reaper.expect(pid);
    let root = Process::with_pid(pid);
    let supervisor = Process::current().context("identify this process")?;
    let has_terminal = os::stat(supervisor.pid).is_some_and(|own| own.has_terminal);
    let members = Members { launch, tree: Tree { supervisor, root }, spare_launches: false };
    let mut watching = std::pin::pin!(enforcer.watch(|| members.below_supervisor(), || {}));
    let exit = loop {
        let received = futures_util::future::select_all(signals.iter_mut().map(|signals| Box::pin(signals.recv())));
        tokio::select! {
            exit = exit.wait() => break exit,
            never = &mut watching => match never {},
            // A terminal sends its keys' signals to the command itself.
            (_, index, _) = received => if let Some(root) = root.filter(|_| index < 2 || !has_terminal) {
                root.signal(Signal::try_from(kinds[index].as_raw_value()).ok().as_slice());
            },
        }
    };
    members.end_below_supervisor(&reaper).await;
    Ok(shell_status(&exit))
}
