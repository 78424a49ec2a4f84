//! OpenCode.

mod account;
mod api;
mod config;
mod dirs;
mod observer;
mod overlay;
mod plan;
pub(crate) mod plugin;
mod project;
mod restrictions;
mod rules;
mod session;
mod task;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use self::dirs::Dirs;
use crate::error::{Error, Result};
use crate::model::command::SlashCommand;
use crate::runtime::{Account, AgentContext, CommandSpec, PlanContext, Planner, Runtime, Session, TaskReader};

/// What addresses call it.
const ADDRESS: &str = "opencode";
const OVERLAY_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const PASSWORD_VARIABLE: &str = "OPENCODE_SERVER_PASSWORD";

pub(crate) struct OpenCode;

#[derive(Serialize, Deserialize)]
struct Details {
    /// Its own persona, such as `build`. Without one, its config decides.
    agent: Option<String>,
    /// Muster was asked for a model, which then wins over the persona's own.
    has_model: bool,
    variant: Option<String>,
    /// The conversation to go on with, and whether in a copy.
    resume: Option<(String, bool)>,
    name: Option<String>,
    /// The only MCP servers that may be on, if it is sealed.
    only_servers: Option<Vec<String>>,
}

fn unknown_model(name: &str, known: impl Iterator<Item = String>) -> Error {
    let known: Vec<String> = known.collect();
    let nearest = crate::error::suggestion(name, known.iter().map(String::as_str)).map(|nearest| nearest + " ");
    Error::usage(
        format!("OpenCode has no model `{name}`"),
        format!("{}`opencode models` lists them.", nearest.unwrap_or_default()),
    )
}

#[async_trait(?Send)]
impl Runtime for OpenCode {
    fn title(&self) -> &str {
        "OpenCode"
    }

    fn markers(&self) -> &[&str] {
        &["OPENCODE", "OPENCODE_PID", "OPENCODE_SERVER_*"]
    }

    fn trusted_files(&self, context: &PlanContext) -> Vec<PathBuf> {
        Dirs::of(context).trusted_files(context.cwd)
    }

    fn account(&self) -> Option<&dyn Account> {
        Some(self)
    }

    fn start_time(&self) -> Duration {
        Duration::from_secs(90)
    }

    fn planner(&self, context: &PlanContext) -> Result<Box<dyn Planner>> {
        Ok(Box::new(plan::OpenCodePlanner::new(context)?))
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        Ok(session::OpenCodeSession::start(context, context.details()?).await?)
    }

    fn task_command_input(&self, command: &SlashCommand) -> String {
        command.args.clone()
    }

    fn task_reader(&self, command_spec: &CommandSpec) -> Option<Box<dyn TaskReader>> {
        Some(Box::new(task::Reader::new(command_spec)))
    }
}
