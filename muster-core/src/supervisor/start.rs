//! From a claimed launch to a reachable one.

use std::cell::RefCell;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until, timeout};

use super::Supervisor;
use super::output::{OutputFile, Pipe};
use crate::cleanup::sweep;
use crate::control::StartupEvent;
use crate::error::{Error, ErrorContext, ErrorKind, Result, Trace};
use crate::launch::{Preparation, SETUP_TIME, Setup};
use crate::model::choice::Kind;
use crate::model::entry::Exit;
use crate::model::text::output_tail;
use crate::runtime::{LoginCheck, Piped, Prompt, write_input};
use crate::sys::anchor::Anchor;
use crate::sys::checkpoint;
use crate::sys::connection::Writer;
use crate::sys::files::{private_dir, private_file, read_tail};

const LAST_WORDS_TIME: std::time::Duration = std::time::Duration::from_millis(20);

/// Tells the launcher how the start goes. A launch goes on without its launcher.
pub(super) struct Reporter {
    events: mpsc::UnboundedSender<StartupEvent>,
    last_step: RefCell<String>,
}

impl Reporter {
    /// The handle finishes once the launcher has been told how the start came out.
    pub fn start(mut launcher: Writer) -> (Rc<Self>, JoinHandle<()>) {
        let (events, mut queue) = mpsc::unbounded_channel();
        let reporting = spawn_local(async move {
            while let Some(event) = queue.recv().await {
                if launcher.send(&event).await.is_err() || !matches!(event, StartupEvent::Step(_)) {
                    return;
                }
            }
        });
        (Rc::new(Self { events, last_step: RefCell::new("preparing".into()) }), reporting)
    }

    pub fn tell(&self, event: StartupEvent) {
        if self.events.send(event).is_err() {
            tracing::trace!("the launcher has left, or has been told how the start came out");
        }
    }

    pub fn step(&self, step: &str) {
        tracing::debug!(step);
        self.last_step.replace(step.to_owned());
        self.tell(StartupEvent::Step(step.to_owned()));
    }
}

impl Supervisor {
    pub(super) async fn start(self: &Rc<Self>, preparation: Preparation) -> Result<()> {
        let Preparation { anchors, provisions, setup, stale_files, login, .. } = preparation;
        let context = &self.context;
        let id = self.claimed.id;
        let verify_grants = || anchors.iter().try_for_each(Anchor::verify);
        checkpoint::reach(&self.own_env, "claimed").await;
        private_dir(self.home.state(id).path())?;
        self.recorder.open_transcript()?;
        verify_grants()?;
        self.lease.set(Some(provisions.create(&self.home, id, context.command_spec.scratch.as_ref())?));
        if let Some(setup) = &setup {
            self.set_up_worktree(setup).await?;
            context.deadline.set(Instant::now() + self.limits.start_time);
        }
        checkpoint::reach(&self.own_env, "prepared").await;
        let begin = async {
            verify_grants()?;
            self.sweep_stale_files(&stale_files).await?;
            self.check_login(&login).await?;
            self.runtime.set_up(context).await?;
            context.step(&format!("starting {}", context.title));
            match self.claimed.request.kind {
                Kind::Task if self.is_session_task() => self.start_session_task().await,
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

    /// An agent without a login may look idle, or retry for minutes.
    async fn check_login(&self, login: &LoginCheck) -> Result<()> {
        let Some(agent) = self.runtime.account() else { return Ok(()) };
        let is_logged_out = match login {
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
                // What Muster draws for an agent reaches the screen a moment later.
                tokio::time::sleep(LAST_WORDS_TIME).await;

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
        error.reworded(|message| message.replacen(&context.title, &context.agent(), 1))
    }

    pub(super) fn stalled(&self) -> Error {
        let agent = self.context.agent();
        let time = self.limits.start_time;
        let step = self.reporter.last_step.borrow();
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

    async fn sweep_stale_files(&self, patterns: &[String]) -> Result<()> {
        if patterns.is_empty() {
            return Ok(());
        }
        self.context.step("removing its stale files");
        let mut command = self.context.command_spec.command_for(super::own_executable()?);
        command.arg(sweep::ROLE).args(patterns);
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
        let mut file = OutputFile::create(&log, self.limits.max_output)?;
        let Piped { child, stdin, stdout } =
            self.context.spawn_piped_within(command, command_spec.confinement.spec(), None)?;
        spawn_local(write_input(stdin, command_spec.prompt.clone().unwrap_or_default()));
        let mut pipe = Pipe::new(stdout);
        let run = async {
            let exit = pipe.pump_until_exit(&child, |bytes| file.write(bytes)).await;
            pipe.drain(|bytes| file.write(bytes));
            file.finish().or_trace("keep the setup command's output");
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
            .with_cure("Correct `setup` under [worktree] in .muster.toml or config.toml; `muster sandbox --level work` runs a command as it is run."))
    }
}
