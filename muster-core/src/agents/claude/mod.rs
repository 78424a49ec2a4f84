//! Claude Code.

mod account;
mod commands;
mod config_dir;
mod dropped;
mod observer;
mod plan;
mod project;
mod rules;
mod sandbox;
mod session;
mod settings;
mod task;
mod transcript;
mod trust;

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::config_dir::ConfigDir;
use crate::error::Result;
use crate::runtime::{Account, AgentContext, CommandSpec, PlanContext, Planner, Runtime, Session, TaskReader};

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

pub(crate) struct Claude;

#[derive(Serialize, Deserialize)]
struct Details {
    config: ConfigDir,
    /// The folder to mark as trusted.
    trust: Option<PathBuf>,
    /// The arguments that decide which settings, skills and commands it loads.
    setup_args: Vec<String>,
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
    fn title(&self) -> &str {
        "Claude Code"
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

    fn sockets(&self, env: &crate::model::Env) -> Vec<PathBuf> {
        config_dir::inboxes(env)
    }

    fn trusted_files(&self, context: &PlanContext) -> Vec<PathBuf> {
        ConfigDir::of(context).trusted_files(context.cwd)
    }

    fn account(&self) -> Option<&dyn Account> {
        Some(self)
    }

    fn planner(&self, context: &PlanContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(plan::ClaudePlanner::new(context)?))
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
        Ok(session::ClaudeSession::start(context, context.details::<Details>()?.config).await?)
    }

    fn task_input(&self, prompt: &str) -> String {
        as_text(prompt)
    }

    fn task_reader(&self, _: &CommandSpec) -> Option<Box<dyn TaskReader>> {
        Some(Box::<task::Reader>::default())
    }
}
