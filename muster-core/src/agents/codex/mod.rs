//! Codex.

mod access;
mod account;
mod app_server;
mod commands;
mod config;
mod decoder;
mod home;
mod items;
mod menu;
mod observer;
mod plan;
mod policy;
mod probe;
mod program;
mod refused;
mod rollouts;
mod rpc;
mod rules;
mod servers;
mod session;
mod task;
#[cfg(test)]
mod tests;
mod usage;
mod wire;

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::commands::Action;
use self::home::CodexHome;
use crate::error::Result;
use crate::model::Env;
use crate::model::command::SlashCommand;
use crate::runtime::{
    Account, AgentContext, AgentProbes, CommandSpec, Features, McpRelay, ProbeContext, Runtime, Session, TaskDecoder,
    TaskLog,
};

/// What addresses call it.
const ADDRESS: &str = "codex";

struct Codex;

super::register!(Codex);

/// The planned arguments are those of the TUI, or of `exec`.
#[derive(Serialize, Deserialize)]
struct Details {
    /// The options of the process that runs the tools, apart from MCP.
    policy: Vec<String>,
    /// The profile of its own sandbox, if it runs in that.
    own_profile: Option<policy::Profile>,
    is_sealed: bool,
    mcp: Vec<McpRelay>,
    /// The MCP servers that it is expected to have, unless only Codex can tell.
    expected_servers: Option<Vec<String>>,
    /// The permission profile that each thread is given, unless the user's own settings apply.
    profile: Option<String>,
    skill_dirs: Vec<PathBuf>,
    home: PathBuf,
    /// The thread that it goes on in, as opposed to in a fork of it.
    resumed: Option<String>,
}

#[async_trait(?Send)]
impl Runtime for Codex {
    fn name(&self) -> &str {
        "codex"
    }

    fn title(&self) -> &str {
        "Codex"
    }

    fn features(&self) -> Features {
        Features { input_marks: &['›'], ..Features::AGENT }
    }

    fn markers(&self) -> &[&str] {
        &[
            "CODEX_CI",
            "CODEX_MANAGED_*",
            "CODEX_SANDBOX*",
            "CODEX_SESSION_ID",
            "CODEX_THREAD_ID",
            session::TOKEN_VARIABLE,
        ]
    }

    fn sockets(&self, _: &Env) -> Vec<PathBuf> {
        vec![format!("/tmp/codex-daemon-{}", nix::unistd::geteuid()).into()]
    }

    fn secret_stores(&self, env: &crate::model::Env) -> Vec<crate::runtime::SecretStore> {
        access::secret_stores(&crate::sys::paths::user_dir(env, "CODEX_HOME", ".codex"))
    }

    fn trusted_files(&self, context: &ProbeContext) -> Vec<PathBuf> {
        CodexHome::of(context).trusted_files(context.cwd)
    }

    fn account(&self) -> Option<&dyn Account> {
        Some(self)
    }

    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes> {
        probe::probe(context)
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        Ok(session::CodexSession::start(context, context.details()?).await?)
    }

    async fn task_command(&self, context: &AgentContext) -> Result<Command> {
        let details: Details = context.details()?;
        let action = context
            .command_spec
            .command
            .as_ref()
            .map(|asked| commands::action(asked, &["review"], &details.skill_dirs));
        let last: &[&str] = match action.transpose()? {
            Some(Action::Review(None)) => &["review", "--uncommitted"],
            Some(Action::Review(Some(_))) => &["review", "-"],
            _ => &["-"],
        };
        let mut command = context.command();
        command
            .arg("exec")
            .args(servers::options(context, &details).await?)
            .args(&context.command_spec.args)
            .args(last);
        Ok(command)
    }

    fn task_command_input(&self, command: &SlashCommand) -> String {
        if command.name == "review" { command.args.clone() } else { commands::as_skill_message(command) }
    }

    fn task_decoder(&self, _: &CommandSpec) -> Option<TaskDecoder> {
        Some(Box::<task::TaskDecoder>::default())
    }

    fn task_log(&self, context: &AgentContext) -> Result<Option<Box<dyn TaskLog>>> {
        let Details { home, resumed, .. } = context.details()?;
        Ok(Some(Box::new(rollouts::Rollouts::open(&home, resumed.as_deref()))))
    }
}

#[cfg(any(test, fuzzing))]
crate::runtime::replay::fuzz_target!("codex", decoder::SessionDecoder, task::TaskDecoder);
