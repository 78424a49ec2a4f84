//! The agents that Muster can run. All that is particular to one lives in its own module.

mod account;
pub(crate) mod args;
mod context;
mod planning;
pub(crate) mod setup;
mod tracker;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

pub(crate) use self::account::{Account, Login, LoginCheck};
pub(crate) use self::context::{AgentContext, Child, CommandSpec, Piped, Prompt};
pub(crate) use self::planning::{
    Confinement, Denied, Invocation, McpRelay, Options, OwnFence, PlanContext, Probe, Requirements, Tools,
};
pub(crate) use self::tracker::{SessionTracker, Status, Ticket};
use crate::agents::{claude, codex, opencode, terminal};
use crate::config::{Config, CustomRuntime};
use crate::error::{Error, Result, choose_from};
use crate::model::Env;
use crate::model::command::SlashCommand;
use crate::model::entry::Exit;
use crate::model::record::WaitingFor;
use crate::model::turn::Turn;
use crate::provision::tools::ToolEnv;

/// The channel of a typed message, and its key: only one is ever on its way.
pub(crate) const TYPED: &str = "typed";
/// How long an agent gets to show a message that it was handed.
const EVIDENCE_TIME: Duration = Duration::from_secs(30);

/// One kind of agent.
///
/// The synchronous methods run in the launcher and change nothing. The others run in the
/// supervisor.
#[async_trait(?Send)]
pub(crate) trait Runtime: Send + Sync {
    /// What messages call the agent.
    fn title(&self) -> &str;

    /// Variables that mark a process as running inside this agent. `*` ends a prefix.
    fn markers(&self) -> &[&str] {
        &[]
    }

    /// Sockets through which this agent can be commanded when Muster did not start it.
    fn sockets(&self, _env: &Env) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Files that would run code in a later, unconfined launch of it.
    fn trusted_files(&self, _wish: &PlanContext) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What Muster knows of a coding agent beyond starting it. Only these take MCP servers.
    fn account(&self) -> Option<&dyn Account> {
        None
    }

    /// How long it gets to become reachable, unless the config says otherwise.
    fn start_time(&self) -> Duration {
        Duration::from_secs(30)
    }

    /// Reads the user's set-up, once for all that planning asks.
    fn planner(&self, context: &PlanContext) -> Result<Box<dyn Planner>>;

    /// Does what must come before either kind of launch.
    async fn set_up(&self, _stage: &AgentContext) -> Result<()> {
        Ok(())
    }

    /// Starts a session, and returns once it is reachable and has taken the first prompt.
    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>>;

    /// The command of a task.
    async fn task_command(&self, context: &AgentContext) -> Result<std::process::Command> {
        Ok(context.planned_command())
    }

    /// What a task reads on its standard input.
    fn task_input(&self, prompt: &str) -> String {
        prompt.to_owned()
    }

    /// What a task reads on its standard input when it is to run a slash command.
    fn task_command_input(&self, command: &SlashCommand) -> String {
        command.to_string()
    }

    /// Reads a task's output as events. Without a reader, the output is itself the answer.
    fn task_reader(&self, _: &CommandSpec) -> Option<Box<dyn TaskReader>> {
        None
    }
}

/// Plans one launch of a runtime. It changes nothing.
pub(crate) trait Planner {
    /// Checks the wish, finds the program, and says what it must be able to write.
    fn requirements(&self, context: &PlanContext) -> Result<Requirements>;

    /// How to tell whether the agent has a model to talk to. Both `run` and `doctor` go by this.
    fn login(&self, _wish: &PlanContext) -> LoginCheck {
        LoginCheck::Present
    }

    /// The agent's own sandbox, if it has one.
    fn own_fence(&self, _wish: &PlanContext, _needs: &Requirements) -> Option<OwnFence> {
        None
    }

    /// How to start it inside `confinement`, so that its commands get `tools`.
    fn invocation(&self, context: &PlanContext, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation>;
}

/// A reachable session. It reports what the agent does to the stage's [`SessionTracker`].
#[async_trait(?Send)]
pub(crate) trait Session {
    /// Returns once there is evidence that the agent took the message. Never called twice at once.
    async fn send(&self, message: &Message) -> Result<Receipt>;

    /// As [`Self::send`], for a slash command. One that the agent does not have is an error of the kind `Usage`.
    async fn run_command(&self, _command: &SlashCommand, _deadline: Instant) -> Result<Receipt> {
        Err(Error::usage("Muster knows no commands of this runtime", "Send it as a message."))
    }

    /// Asks the agent to cut its turn short.
    async fn interrupt(&self) -> Result<()>;

    /// Answers the permission request that the session now waits for.
    async fn decide(&self, request: &WaitingFor, approve: bool) -> Result<()>;

    /// Returns if the session is over although its main process lives.
    async fn lost(&self) -> Error {
        std::future::pending().await
    }
}

pub(crate) struct Message {
    pub text: String,
    /// Type it as the user, rather than use the agent's channel.
    pub typed: bool,
    pub deadline: Instant,
}

impl Message {
    /// A message that has gone out gets a moment to show, even if the caller's time is up.
    fn evidence_deadline(&self) -> Instant {
        self.deadline.clamp(Instant::now() + Duration::from_secs(2), Instant::now() + EVIDENCE_TIME)
    }

    /// The text as it must be typed, where a leading `!` or `/` would make it a command.
    pub fn as_keys(&self) -> String {
        if self.text.trim_start().starts_with(['!', '/']) {
            format!("\\{}", self.text.trim_start())
        } else {
            self.text.clone()
        }
    }
}

pub(crate) struct Receipt {
    pub channel: &'static str,
    pub ticket: Ticket,
}

/// Makes sense of the lines that a task prints.
pub(crate) trait TaskReader {
    /// Whether the events name the agent's version.
    fn tells_version(&self) -> bool {
        false
    }

    /// Takes one JSON line, and returns what a person should see of it.
    fn read(&mut self, event: &serde_json::Value, tracker: &SessionTracker) -> Option<String>;

    /// Takes a line that is no event. It goes to the output as it is.
    fn read_text(&mut self, _line: &str) {}

    /// What the task came to, or `None` if it never said.
    fn finish(&mut self, exit: &Exit) -> Option<Turn>;
}

pub(crate) fn built_in() -> Vec<(&'static str, Box<dyn Runtime>)> {
    vec![
        ("claude", Box::new(claude::Claude)),
        ("codex", Box::new(codex::Codex)),
        ("opencode", Box::new(opencode::OpenCode)),
        ("shell", Box::new(terminal::Shell)),
    ]
}

/// The runtime called `name`: one that is built in, or else the one that `custom` describes.
pub(crate) fn get(name: &str, custom: Option<&CustomRuntime>) -> Option<Box<dyn Runtime>> {
    let known = built_in().into_iter().find(|(known, _)| *known == name).map(|(_, runtime)| runtime);
    known.or_else(|| Some(Box::new(terminal::Described::new(name, custom?.clone()))))
}

/// Whether `name` is a coding agent that Muster knows well, and not a shell or a described program.
pub(crate) fn is_agent(name: &str) -> bool {
    get(name, None).is_some_and(|runtime| runtime.account().is_some())
}

/// Whether planning finds some agent's files by this variable.
pub(crate) fn reads_variable(name: &str) -> bool {
    built_in().iter().filter_map(|(_, runtime)| runtime.account()).any(|agent| agent.path_variables().contains(&name))
}

pub(crate) fn names(config: &Config) -> Vec<String> {
    built_in()
        .into_iter()
        .map(|(name, _)| name)
        .chain(config.runtimes.keys().map(|name| &**name))
        .map(str::to_owned)
        .collect()
}

/// The name, as it is spelled, of the runtime that `typed` means.
pub(crate) fn canonical_name(typed: &str, config: &Config) -> Result<String> {
    let names = names(config);
    match names.iter().filter(|name| name.eq_ignore_ascii_case(typed)).collect::<Vec<_>>()[..] {
        [name] => Ok(name.clone()),
        [] => Err(Error::usage(format!("there is no runtime called `{typed}`"), choose_from(typed, &names))),
        _ => Err(Error::usage(
            format!("two runtimes are called `{typed}`"),
            "Rename the one under [runtimes] in config.toml.",
        )),
    }
}

/// Whether `variable` would tell an agent that it runs inside another.
pub(crate) fn marker_test() -> impl Fn(&str) -> bool {
    let runtimes = built_in();
    move |variable| {
        let mut markers = runtimes.iter().flat_map(|(_, runtime)| runtime.markers());
        markers
            .any(|marker| marker.strip_suffix('*').map_or(variable == *marker, |prefix| variable.starts_with(prefix)))
    }
}

/// The sockets of all the agents that Muster knows.
pub(crate) fn sockets(env: &Env) -> Vec<PathBuf> {
    built_in().iter().flat_map(|(_, runtime)| runtime.sockets(env)).collect()
}

/// The trusted files of all the agents that Muster knows.
pub(crate) fn trusted_files(context: &PlanContext) -> Vec<PathBuf> {
    built_in().iter().flat_map(|(_, runtime)| runtime.trusted_files(context)).collect()
}
