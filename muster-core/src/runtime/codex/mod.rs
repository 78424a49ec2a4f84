//! Codex.

mod account;
mod commands;
mod config;
mod home;
mod observer;
mod plan;
mod policy;
mod rpc;
mod rules;
mod session;
mod task;

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::commands::Action;
use self::home::CodexHome;
use super::{Agent, Conversation, McpRelay, Order, Planner, Runtime, Stage, TaskReader, Wish};
use crate::error::Result;
use crate::model::Env;
use crate::model::command::SlashCommand;

/// What addresses call it.
const ADDRESS: &str = "codex";

pub(super) struct Codex;

/// The order's arguments are those of the TUI, or of `exec`.
#[derive(Serialize, Deserialize)]
struct Details {
    /// The options of the process that runs the tools, apart from MCP.
    policy: Vec<String>,
    is_sealed: bool,
    mcp: Vec<McpRelay>,
    /// The permission profile that each thread is given, unless the user's own settings apply.
    profile: Option<String>,
    skill_dirs: Vec<PathBuf>,
}

#[async_trait(?Send)]
impl Runtime for Codex {
    fn title(&self) -> &str {
        "Codex"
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

    fn trusted_files(&self, wish: &Wish) -> Vec<PathBuf> {
        CodexHome::of(wish).trusted_files(wish.cwd)
    }

    fn agent(&self) -> Option<&dyn Agent> {
        Some(self)
    }

    fn planner(&self, wish: &Wish) -> Result<Box<dyn Planner>> {
        Ok(Box::new(plan::CodexPlanner::new(wish)?))
    }

    async fn start_session(&self, stage: &Rc<Stage>) -> Result<Rc<dyn Conversation>> {
        Ok(session::Session::start(stage, stage.details()?).await?)
    }

    async fn task_command(&self, stage: &Stage) -> Result<Command> {
        let details: Details = stage.details()?;
        let action =
            stage.order.command.as_ref().map(|asked| commands::action(asked, &["review"], &details.skill_dirs));
        let last: &[&str] = match action.transpose()? {
            Some(Action::Review(None)) => &["review", "--uncommitted"],
            Some(Action::Review(Some(_))) => &["review", "-"],
            _ => &["-"],
        };
        let mut command = stage.command();
        command.arg("exec").args(policy::with_servers(stage, &details).await?).args(&stage.order.args).args(last);
        Ok(command)
    }

    fn task_command_input(&self, command: &SlashCommand) -> String {
        if command.name == "review" { command.args.clone() } else { commands::as_skill_message(command) }
    }

    fn task_reader(&self, _: &Order) -> Option<Box<dyn TaskReader>> {
        Some(Box::<task::Reader>::default())
    }
}
