//! From a claimed launch to a reachable one.

use std::rc::Rc;

use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep_until, timeout};

use super::Supervisor;
use crate::error::{Doing, Error, ErrorKind, Result};
use crate::model::choice::Kind;
use crate::model::entry::Exit;
use crate::model::text::last_words;
use crate::plan::{SETUP_TIME, Setup};
use crate::resources::litter;
use crate::runtime::Prompt;
use crate::runtime::{LoginCheck, Piped};
use crate::sys::anchor::Anchor;
use crate::sys::files::{private_dir, private_file, read_tail};
use crate::sys::{checkpoint, os};

impl Supervisor {
    pub(super) async fn start(self: &Rc<Self>) -> Result<()> {
        let (stage, id) = (&self.stage, self.claimed.id);
        checkpoint::reach(&self.own_env, "claimed").await;
        private_dir(self.home.state(id).path())?;
        self.verify_grants()?;
        self.lease.set(Some(self.plan.provisions.create(id, stage.order.scratch.as_ref())?));
        if let Some(setup) = &self.plan.setup {
            self.set_up_worktree(setup).await?;
            stage.deadline.set(Instant::now() + self.plan.start_time);
        }
        checkpoint::reach(&self.own_env, "prepared").await;
        let begin = async {
            self.verify_grants()?;
            self.sweep_litter().await?;
            self.check_login().await?;
            self.runtime.set_up(stage).await?;
            stage.step(&format!("starting {}", stage.title));
            match self.plan.kind {
                Kind::Task => self.start_task().await,
                Kind::Session => self.start_session().await,
            }
        };
        let started = tokio::select! {
            biased;
            started = begin => started,
            () = sleep_until(stage.deadline.get()) => Err(self.stalled()),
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
        let Some(agent) = self.runtime.agent() else { return Ok(()) };
        let is_logged_out = match &self.plan.login {
            LoginCheck::Present => false,
            LoginCheck::Absent => true,
            LoginCheck::Ask(args) => {
                self.stage.step("checking the login");
                let mut command = self.stage.command();
                command.args(args);
                agent.says_logged_out(&self.stage.capture(command, "").await?)
            }
        };
        if is_logged_out {
            let message = format!("{} is not logged in, and would stop at its login dialog", self.stage.title);
            return Err(Error::unavailable(message, agent.login().advice));
        }
        Ok(())
    }

    async fn start_session(&self) -> Result<()> {
        let conversation = tokio::select! {
            biased;
            conversation = self.runtime.start_session(&self.stage) => conversation?,
            exit = self.root_exit() => {
                if self.stage.prompt.get() == Prompt::InArguments {
                    self.stage.prompt.set(Prompt::Held);
                }
                let message = format!("{} {exit} before it was reachable{}", self.stage.agent(), self.last_screen());
                return Err(Error::unavailable(message, "Start it by hand in that directory to see what it needs."));
            }
        };
        self.conversation.get_or_init(|| conversation);
        Ok(())
    }

    /// An agent that fails early has not yet told its version, and an update is the likeliest cause.
    async fn with_version(&self, error: Error) -> Error {
        let stage = &self.stage;
        if self.runtime.agent().is_none() || stage.progress.status().version.is_some() {
            return error;
        }
        stage.learn_version().await;
        let named = Error::new(error.kind(), error.message().replacen(&stage.title, &stage.agent(), 1));
        error.cure().into_iter().fold(named, Error::with_cure)
    }

    fn stalled(&self) -> Error {
        let (agent, time, step) = (self.stage.agent(), self.plan.start_time, self.recorder.last_step());
        Error::new(ErrorKind::Timeout, format!("{agent} was not reachable within {time:?}, while {step}{}", self.last_screen()))
            .with_cure("If it is only slow, raise `launch_timeout_sec` in config.toml; if not, start it by hand to see what it needs.")
    }

    /// What the terminal shows, to follow an error's first line.
    fn last_screen(&self) -> String {
        let Some(console) = &self.stage.console else { return String::new() };
        console.catch_up();
        match last_words(&console.screen().text()) {
            shown if shown.is_empty() => "; it printed nothing".to_owned(),
            shown => format!("; it printed:\n{shown}"),
        }
    }

    async fn sweep_litter(&self) -> Result<()> {
        if self.plan.litter.is_empty() {
            return Ok(());
        }
        self.stage.step("sweeping its litter");
        let own = os::RUNNING_EXECUTABLE.map_or_else(std::env::current_exe, |path| Ok(path.into()));
        let mut command = self.stage.order.command_for(own.doing("find Muster's executable")?);
        command.arg(litter::ROLE).args(&self.plan.litter);
        if let Err(said) = self.stage.capture(command, "").await? {
            tracing::warn!(said, "the sweep failed");
        }
        Ok(())
    }

    async fn set_up_worktree(&self, Setup { order, marker }: &Setup) -> Result<()> {
        self.stage.step("running the worktree's setup command");
        let mut command = order.command_for(&order.program);
        command.args(&order.args);
        let log = self.home.state(order.id).path().join("setup.log");
        let mut file = private_file().open(&log).doing(format_args!("create {}", log.display()))?;
        let Piped { child, mut stdin, stdout } =
            self.stage.spawn_piped_within(command, order.confinement.spec(), None)?;
        let script = order.prompt.clone().unwrap_or_default();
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
                return private_file().open(marker).map(drop).doing(format_args!("create {}", marker.display()));
            }
            Ok(exit) => exit.to_string(),
            Err(_) => format!("did not finish within {SETUP_TIME:?}"),
        };
        let printed = last_words(&read_tail(&log, 8 << 10).unwrap_or_default().0);
        Err(Error::new(ErrorKind::LaunchFailed, format!("the worktree's setup command {how}:\n{printed}"))
            .with_cure("Correct `setup` under [worktree] in config.toml; `muster sandbox --level work` runs a command as it is run."))
    }
}
