//! The seam between Muster and its agents: what a runtime must do, and what it is given. No agent is known here.

mod access;
mod account;
mod context;
mod decoder;
mod event;
mod features;
mod log_reader;
mod passed;
mod planning;
mod probing;
pub(crate) mod recording;
#[cfg(any(test, fuzzing))]
pub(crate) mod replay;
mod request;
mod runtimes;
mod session;
pub(crate) mod setup;
mod spawn;
mod state;
mod terminal;
mod tracker;

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use schemars::{Schema, SchemaGenerator};

pub(crate) use self::access::{ModelAccess, SecretStore};
pub(crate) use self::account::{Account, Login, LoginCheck, ServerList};
pub(crate) use self::context::{AgentContext, CommandSpec, Prompt, join_briefly};
pub(crate) use self::decoder::{Decoder, Moment, Situation, TaskDecoder, TaskLine, TaskLog, parse, rate_limit};
pub(crate) use self::event::{AgentEvent, Answered, Item, TaskExit, TurnResult, Unexpected, Work};
pub(crate) use self::features::{AllowedArg, Features, Metering, ModelForm};
pub(crate) use self::log_reader::LogReader;
pub(crate) use self::passed::{CheckInputs, PassedChecks};
pub(crate) use self::planning::{
    Confinement, CostReport, Denied, Invocation, McpRelay, OwnFence, PlanContext, Planner, Requirements, Tools, Trial,
};
pub(crate) use self::probing::{AgentProbes, ProbeContext, ProgramRuns};
pub(crate) use self::request::{Budget, Limits, McpChoice, ResolvedRequest, Title};
pub(crate) use self::runtimes::Runtimes;
pub(crate) use self::session::{Message, NOT_IDLE, Receipt, Session, TYPED};
pub(crate) use self::spawn::{Child, Piped, error_pipe, write_input};
pub(crate) use self::state::{Hold, State, Status};
pub(crate) use self::terminal::AgentTerminal;
pub(crate) use self::tracker::{SessionTracker, Shown, StatusSink, Ticket};
use crate::config::Config;
use crate::error::Result;
use crate::model::Env;
use crate::model::command::SlashCommand;
use crate::model::diagnosis::Findings;
use crate::model::request::Request;

/// The runtime in which Muster runs commands of the user's, such as a worktree's setup.
pub(crate) const SHELL: &str = "shell";

/// One kind of agent.
///
/// The synchronous methods run in the launcher and change nothing. The others run in the supervisor.
#[async_trait(?Send)]
pub(crate) trait Runtime: Send + Sync {
    /// What a request calls it.
    fn name(&self) -> &str;

    /// What messages call it.
    fn title(&self) -> &str;

    fn features(&self) -> Features;

    /// Variables that mark a process as running inside this agent. `*` ends a prefix.
    fn markers(&self) -> &[&str] {
        &[]
    }

    /// Sockets through which this agent can be commanded when Muster did not start it.
    fn sockets(&self, _: &Env) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Files that would run code in a later, unconfined launch of it.
    fn trusted_files(&self, _: &ProbeContext) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Where it keeps its logins and keys, for a user with these variables.
    fn secret_stores(&self, _: &Env) -> Vec<SecretStore> {
        Vec::new()
    }

    /// How it is installed and logged in. With that it has identities, and `doctor` checks it.
    fn account(&self) -> Option<&dyn Account> {
        None
    }

    /// Its own list of MCP servers, if `muster mcp install` can add to that.
    fn server_list(&self) -> Option<&'static dyn ServerList> {
        None
    }

    /// An object whose properties are its own top-level keys in `config.toml`.
    fn config_schema(&self, _: &mut SchemaGenerator) -> Option<Schema> {
        None
    }

    /// Says what is wrong with those keys.
    fn check_config(&self, _: &Config) -> Result<(), String> {
        Ok(())
    }

    /// Adds what `doctor` should know of them.
    fn diagnose(&self, _: &Config, _: &Env, _: &mut Findings) {}

    /// Fills in its own defaults, and refuses what its features alone do not rule out.
    fn resolve(&self, _asked: &Request, _: &Config, _: &mut ResolvedRequest) -> Result<()> {
        Ok(())
    }

    /// Finds the program and reads the user's set-up. It may block.
    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes>;

    /// Does what must come before either kind of launch.
    async fn set_up(&self, _: &AgentContext) -> Result<()> {
        Ok(())
    }

    /// Starts a session, and returns once it is reachable and has taken the first prompt. With
    /// [`Features::tasks_are_sessions`] this starts tasks too, and the methods below are not called.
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

    /// Decodes a task's output. Without a decoder, the output is itself the answer.
    fn task_decoder(&self, _: &CommandSpec) -> Option<TaskDecoder> {
        None
    }

    /// Opens the logs that a task's decoder reads beside its output, just before the task starts.
    fn task_log(&self, _: &AgentContext) -> Result<Option<Box<dyn TaskLog>>> {
        Ok(None)
    }

    /// Whether a task's events name the agent's version. If not, the agent is asked.
    fn task_tells_version(&self) -> bool {
        false
    }
}
