//! Claude Code.

mod access;
mod account;
mod background;
mod commands;
mod config_dir;
mod decoder;
mod dialog;
mod dropped;
mod observer;
mod plan;
mod probe;
mod project;
mod replies;
mod rules;
mod sandbox;
mod servers;
mod session;
mod settings;
mod subagents;
mod task;
mod task_log;
#[cfg(test)]
mod tests;
mod trust;
mod wire;

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::config_dir::ConfigDir;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::Env;
use crate::model::choice::Permissions;
use crate::model::request::Request;
use crate::runtime::{
    Account, AgentContext, AgentProbes, AllowedArg, CommandSpec, Features, ProbeContext, ResolvedRequest, Runtime,
    SecretStore, ServerList, Session, TaskDecoder, TaskLog,
};

/// What addresses call it.
const ADDRESS: &str = "claude-code";
/// Any of these stands for a login.
const CREDENTIAL_VARIABLES: [&str; 9] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_MANTLE",
    "CLAUDE_CODE_USE_VERTEX",
];

const ARGS: [AllowedArg; 3] = [
    AllowedArg::harmless("--effort"),
    AllowedArg::harmless("--name"),
    AllowedArg { flag: "--plugin-dir", loads_code: true },
];
const ACCEPT_BYPASS_WARNING: &str = "accept-bypass-warning";
const ACCEPT_CROSS_SESSION: &str = "accept-cross-session";

struct Claude;

super::register!(Claude);

#[derive(Serialize, Deserialize)]
struct Details {
    config: ConfigDir,
    /// The folder to mark as trusted.
    trust: Option<PathBuf>,
    /// The arguments that decide which settings, skills and commands it loads.
    setup_args: Vec<String>,
    /// The conversation that it goes on from.
    resume: Option<String>,
}

/// Claude Code reads a leading `!` or `/` as a command, and a lone word may be a subcommand. A
/// character in front makes each of them text; before a slash, a space is not enough.
fn as_text(prompt: &str) -> String {
    match prompt.trim_start().chars().next() {
        Some('/') => format!("\\{}", prompt.trim_start()),
        Some('!' | '#' | '&') => format!(" {prompt}"),
        _ if !prompt.contains(char::is_whitespace) => format!(" {prompt}"),
        _ => prompt.to_owned(),
    }
}

#[async_trait(?Send)]
impl Runtime for Claude {
    fn name(&self) -> &str {
        "claude"
    }

    fn title(&self) -> &str {
        "Claude Code"
    }

    fn features(&self) -> Features {
        Features {
            args: &ARGS,
            switches: &[ACCEPT_BYPASS_WARNING, ACCEPT_CROSS_SESSION],
            input_marks: &['❯'],
            ..Features::AGENT
        }
    }

    fn markers(&self) -> &[&str] {
        &[
            "AI_AGENT",
            "CLAUDECODE*",
            "CLAUDE_CODE_CHILD_*",
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_EXECPATH",
            "CLAUDE_CODE_MESSAGING_*",
            "CLAUDE_CODE_SESSION_*",
            "CLAUDE_CODE_SSE_PORT",
            "CLAUDE_CODE_STARTER_*",
            "CLAUDE_EFFORT",
            "CLAUDE_ENV_FILE",
            "CLAUDE_PID",
            "CLAUDE_PROJECT_DIR",
            "MUSTER_PROJECT_*",
        ]
    }

    fn sockets(&self, env: &Env) -> Vec<PathBuf> {
        config_dir::inboxes(env)
    }

    fn secret_stores(&self, env: &Env) -> Vec<SecretStore> {
        access::secret_stores(&ConfigDir::of(env, "/".as_ref()))
    }

    fn trusted_files(&self, context: &ProbeContext) -> Vec<PathBuf> {
        ConfigDir::of(context.env, context.cwd).trusted_files(context.cwd)
    }

    fn account(&self) -> Option<&dyn Account> {
        Some(self)
    }

    fn server_list(&self) -> Option<&'static dyn ServerList> {
        Some(&servers::UserServers)
    }

    fn resolve(&self, _: &Request, _: &Config, resolved: &mut ResolvedRequest) -> Result<()> {
        if resolved.has_switch(ACCEPT_BYPASS_WARNING) && resolved.permissions != Permissions::Bypass {
            let message =
                format!("`{ACCEPT_BYPASS_WARNING}` does not apply to Claude Code unless its permissions are `bypass`");
            return Err(Error::usage(message, "Leave it out."));
        }
        Ok(())
    }

    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes> {
        probe::probe(context)
    }

    async fn set_up(&self, context: &AgentContext) -> Result<()> {
        let details: Details = context.details()?;
        match &details.trust {
            Some(folder) => trust::grant(&details.config, folder).await,
            None => Ok(()),
        }
    }

    async fn task_command(&self, context: &AgentContext) -> Result<std::process::Command> {
        if let Some(command) = &context.command_spec.command {
            commands::require_known(context, command).await?;
        }
        Ok(context.planned_command())
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        Ok(session::ClaudeSession::start(context, context.details()?).await?)
    }

    fn task_input(&self, prompt: &str) -> String {
        as_text(prompt)
    }

    fn task_decoder(&self, _: &CommandSpec) -> Option<TaskDecoder> {
        Some(Box::<task::TaskDecoder>::default())
    }

    fn task_log(&self, context: &AgentContext) -> Result<Option<Box<dyn TaskLog>>> {
        Ok(Some(Box::new(task_log::TaskTranscripts::open(context.details()?, context.command_spec.cwd.clone()))))
    }

    fn task_tells_version(&self) -> bool {
        true
    }
}

#[cfg(any(test, fuzzing))]
crate::runtime::replay::fuzz_target!("claude", decoder::SessionDecoder, task::TaskDecoder);
