//! `[runtimes.NAME]`: an agent that speaks ACP, or one that is known only by its screen.

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;

use crate::acp;
use crate::cleanup::sweep;
use crate::config::{CustomRuntime, UsageForm};
use crate::error::{Error, Result};
use crate::model::choice::Gap;
use crate::runtime::{
    AgentContext, AgentProbes, Features, Invocation, LoginCheck, ProbeContext, Requirements, Runtime, Session, Tools,
};

struct Configured {
    name: String,
    table: CustomRuntime,
}

pub(super) fn runtime(name: &str, table: CustomRuntime) -> Arc<dyn Runtime> {
    Arc::new(Configured { name: name.to_owned(), table })
}

impl Configured {
    fn argv(&self, context: &ProbeContext) -> Result<Vec<String>> {
        let CustomRuntime { acp, command, task_command, .. } = &self.table;
        let argv = acp.as_ref().or(if context.is_task() { task_command.as_ref() } else { command.as_ref() });
        let mut argv = argv.cloned().ok_or_else(|| {
            Error::usage(
                format!("{} cannot run as a task", self.name),
                format!("Set `task_command` under [runtimes.{}].", self.name),
            )
        })?;
        let program = crate::sys::files::expand_tilde(argv[0].as_ref(), Some(context.user_home));
        argv[0] = program.to_string_lossy().into_owned();
        Ok(argv)
    }
}

#[async_trait(?Send)]
impl Runtime for Configured {
    fn name(&self) -> &str {
        &self.name
    }

    fn title(&self) -> &str {
        &self.name
    }

    fn features(&self) -> Features {
        if self.table.acp.is_some() { acp::FEATURES } else { Features::PROGRAM }
    }

    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes> {
        let CustomRuntime { writable, sweep, env, .. } = &self.table;
        let home = Some(context.user_home);
        let mut argv = self.argv(context)?;
        let cure = format!("Install it, or correct the command under [runtimes.{}].", self.name);
        let requirements = Requirements {
            program: context.program(&argv[0], &cure)?,
            tools: Tools::Shared,
            agent_writable: writable.iter().map(|path| path.resolved(home)).collect(),
            // What it keeps there is not known, and its tools can write all of it.
            gaps: if writable.is_empty() { Vec::new() } else { vec![Gap::AgentState] },
            stale_files: sweep.iter().map(|path| sweep::pattern(path, home)).collect::<Result<_>>()?,
            ..Requirements::default()
        };
        let details = serde_json::json!(self.table.acp.as_ref().map(|_| acp::Details::of(context)));
        let invocation = Invocation { args: argv.split_off(1), env: env.clone(), details, ..Invocation::default() };
        Ok(AgentProbes { requirements, login: LoginCheck::Present, own_fence: None, planner: Box::new(invocation) })
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        if self.table.acp.is_none() {
            return super::described::start(context, &self.table).await;
        }
        acp::start(context, Box::new(acp::Plain { reports_totals: self.table.usage == Some(UsageForm::Total) })).await
    }
}
