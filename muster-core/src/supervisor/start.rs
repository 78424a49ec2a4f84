//! From a claimed launch to a reachable one.

use std::rc::Rc;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::Supervisor;
use crate::cleanup::sweep;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::choice::Kind;
use crate::model::entry::Exit;
use crate::model::text::output_tail;
use crate::plan::{SETUP_TIME, Setup};
use crate::runtime::Prompt;
use crate::runtime::{LoginCheck, Piped};
use crate::sys::anchor::Anchor;
use crate::sys::files::{private_dir, private_file, read_tail};
use crate::sys::{checkpoint, os};

impl Supervisor {
    pub(super) async fn start(self: &Rc<Self>) -> Result<()> {
        let (context, id) = (&self.context, self.claimed.id);
        checkpoint::reach(&self.own_env, "claimed").await;
        private_dir(self.home.state(id).path())?;
        self.verify_grants()?;
        self.lease.set(Some(self.plan.provisions.create(id, context.command_spec.scratch.as_ref())?));
        if let Some(setup) = &self.plan.setup {
            self.set_up_worktree(setup).await?;
            context.deadline.set(Instant::now() + self.plan.start_time);
        }
        checkpoint::reach(&self.own_env, "prepared").await;
        let begin = async {
            self.verify_grants()?;
            self.sweep_stale_files().await?;
            self.check_login().await?;
            self.runtime.set_up(context).await?;
            context.step(&format!("starting {}", context.title));
            match self.plan.kind {
                Kind::Task => self.start_task().await,
                Kind::Session => self.start_session().await,
            }
        };
        let started = tokio::select! {
            biased;
            started = begin => started,
            () = sleep_until(context.deadline.get()) => Err(self.stalled()),
        };
        if let Err(error) = started {
            return Err(self.with_version(error).await);
        }
        checkpoint::reach(&self.own_env, "spawned").await;
        Ok(())
    }

    fn verify_grants(&self) -> Result<()> {
        self.plan.anchors.iter().try_for_each(Anchor::verify)
    }

    /// An agent without a login may look idle, or retry for minutes.
    async fn check_login(&self) -> Result<()> {
        let Some(agent) = self.runtime.account() else { return Ok(()) };
        let is_logged_out = match &self.plan.login {
            LoginCheck::Present => false,
            LoginCheck::Absent => true,
            LoginCheck::Ask(args) => {
                self.context.step("checking the login");
                let mut command = self.context.command();
                command.args(args);
                agent.says_logged_out(&self.context.capture(command, "").await?)
            }
        };
        if is_logged_out {
            let message = format!("{} is not logged in, and would stop at its login dialog", self.context.title);
            return Err(Error::unavailable(message, agent.login().advice));
        }
        Ok(())
    }

    async fn start_session(&self) -> Result<()> {
        let session = tokio::select! {
            biased;
            session = self.runtime.start_session(&self.context) => session?,
            exit = self.root_exit() => {
                if self.context.prompt.get() == Prompt::InArguments {
                    self.context.prompt.set(Prompt::Held);
                }
                let message = format!("{} {exit} before it was reachable{}", self.context.agent(), self.last_screen());
                return Err(Error::unavailable(message, "Start it by hand in that directory to see what it needs."));
            }
        };
        self.session.get_or_init(|| session);
        Ok(())
    }

    /// An agent that fails early has not yet told its version, and an update is the likeliest cause.
    async fn with_version(&self, error: Error) -> Error {
        let context = &self.context;
        if self.runtime.account().is_none() || context.tracker.status().version.is_some() {
            return error;
        }
        context.learn_version().await;
        let named = Error::new(error.kind(), error.message().replacen(&context.title, &context.agent(), 1));
        error.cure().into_iter().fold(named, Error::with_cure)
    }

    fn stalled(&self) -> Error {
        let (agent, time, step) = (self.context.agent(), self.plan.start_time, self.recorder.last_step());
        Error::new(ErrorKind::Timeout, format!("{agent} was not reachable within {time:?}, while {step}{}", self.last_screen()))
            .with_cure("If it is only slow, raise `launch_timeout_sec` in config.toml; if not, start it by hand to see what it needs.")
    }

    /// What the terminal shows, to follow an error's first line.
    fn last_screen(&self) -> String {
        let Some(console) = &self.context.console else { return String::new() };
        console.catch_up();
        match output_tail(&console.screen().text()) {
            shown if shown.is_empty() => "; it printed nothing".to_owned(),
            shown => format!("; it printed:\n{shown}"),
        }
    }

    async fn sweep_stale_files(&self) -> Result<()> {
        if self.plan.stale_files.is_empty() {
            return Ok(());
        }
        self.context.step("sweeping its litter");
        let own = os::RUNNING_EXECUTABLE.map_or_else(std::env::current_exe, |path| Ok(path.into()));
        let mut command = self.context.command_spec.command_for(own.context("find Muster's executable")?);
        command.arg(sweep::ROLE).args(&self.plan.stale_files);
        if let Err(said) = self.context.capture(command, "").await? {
            tracing::warn!(said, "the sweep failed");
        }
        Ok(())
    }

    async fn set_up_worktree(&self, Setup { command_spec, marker }: &Setup) -> Result<()> {
        self.context.step("running the worktree's setup command");
        let mut command = command_spec.command_for(&command_spec.program);
        command.args(&command_spec.args);
        let log = self.home.state(command_spec.id).path().join("setup.log");
        let mut file = private_file().open(&log).context(format_args!("create {}", log.display()))?;
        let Piped { child, mut stdin, stdout } =
            self.context.spawn_piped_within(command, command_spec.confinement.spec(), None)?;
        let script = command_spec.prompt.clone().unwrap_or_default();
        tokio::task::spawn_local(async move { stdin.write_all(script.as_bytes()).await });
        let mut pipe = super::task::Pipe::new(stdout);
        let run = async {
            let exit = tokio::select! {
                exit = child.exit.wait() => exit,
                () = pipe.pump(|bytes| drop(std::io::Write::write_all(&mut file, bytes))) => child.exit.wait().await,
            };
            pipe.drain(|bytes| drop(std::io::Write::write_all(&mut file, bytes)));
            exit
        };
        let how = match timeout(SETUP_TIME, run).await {
            Ok(Exit::Code(0)) => {
                return private_file().open(marker).map(drop).context(format_args!("create {}", marker.display()));
            }
            Ok(exit) => exit.to_string(),
            Err(_) => format!("did not finish within {SETUP_TIME:?}"),
        };
        let printed = output_tail(&read_tail(&log, 8 << 10).unwrap_or_default().0);
        Err(Error::new(ErrorKind::LaunchFailed, format!("the worktree's setup command {how}:\n{printed}"))
            .with_cure("Correct `setup` under [worktree] in config.toml; `muster sandbox --level work` runs a command as it is run."))
    }
}
