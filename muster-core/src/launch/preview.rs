//! A plan as `--dry-run` shows it. Its JSON is a public format.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Hidden, Plan, Submission};
use crate::model::choice::{Enforcement, Kind, Level, Permissions, Sandbox};
use crate::model::hosts::AllowedHost;
use crate::model::limits::{LimitReport, LimitUse};
use crate::model::record::{Dropped, FenceReport, Worktree};
use crate::model::{Env, is_default};

/// What a request would launch. It holds no variable's value, since any may be a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// Always true, so that this is not mistaken for a record.
    pub dry_run: bool,
    /// The machine, if it is another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine: Option<String>,
    /// The runtime.
    pub runtime: String,
    /// A session or a task.
    pub kind: Kind,
    /// The host of a session.
    pub host: Option<String>,
    /// The directory that the agent would work in.
    pub cwd: PathBuf,
    /// The level that `permissions` and `sandbox` amount to, if any.
    pub level: Option<Level>,
    /// When the agent would ask.
    pub permissions: Permissions,
    /// What it could write.
    pub sandbox: Sandbox,
    /// What would hold it to that, if the measurement at the start bears it out.
    pub planned_enforcement: Enforcement,
    /// Its fence. That of a worktree is shown as for the checkout itself.
    pub fence: Option<FenceReport>,
    /// What it could reach and use.
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Option<LimitReport>,
    /// The hosts of its agent's model and login, which it could reach beside its allow-list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent_hosts: Vec<AllowedHost>,
    /// The secrets that would be hidden.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hidden: Hidden,
    /// The program and its arguments, apart from the prompt and what is decided at the start.
    pub argv: Vec<String>,
    /// The variables that would be set or changed.
    pub env_set: Vec<String>,
    /// The caller's variables that would be left out.
    pub env_removed: Vec<String>,
    /// The model that would be asked for.
    pub model: Option<String>,
    /// The MCP servers that would be checked, and given to it.
    pub mcp: Vec<String>,
    /// What works when the agent is started by hand, and would be left out.
    pub dropped: Vec<Dropped>,
    /// Its worktree.
    pub worktree: Option<Worktree>,
    /// The command that would check its work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check: Option<String>,
    /// How many checks could run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: Option<u32>,
    /// How many retries it could have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Its cap in US dollars.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_cost: Option<f64>,
    /// Its cap in tokens.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_tokens: Option<u64>,
    /// Its group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// The launch that it would wait for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Option<String>,
    /// What a person should know about that, though it stops nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn preview(&self, submission: &Submission, callers: &Env, host: Option<String>, mcp: Vec<String>) -> Preview {
        let Submission { request, job, .. } = submission;
        let (command_spec, limits) = (&self.command_spec, &self.preparation.limits);
        let fence_status = command_spec.confinement.fence_status();
        let changed = command_spec.env.iter().filter(|(name, value)| callers.get(*name) != Some(value));
        Preview {
            dry_run: true,
            machine: None,
            runtime: command_spec.runtime.clone(),
            kind: self.kind,
            host,
            cwd: request.working_dir(),
            level: Level::of(request.permissions, request.sandbox),
            permissions: request.permissions,
            sandbox: request.sandbox,
            planned_enforcement: fence_status.map_or(Enforcement::None, |fence_status| fence_status.enforcement),
            fence: fence_status.map(|fence_status| fence_status.fence.clone()),
            limits: request
                .restrictions
                .report(&LimitUse { by: limits.resources.as_ref().map(|it| it.by()), ..LimitUse::default() }),
            agent_hosts: limits.proxy.as_ref().map(|proxy| proxy.endpoints.clone()).unwrap_or_default(),
            hidden: self.hidden.clone(),
            argv: [command_spec.program.to_string_lossy().into_owned()]
                .into_iter()
                .chain(command_spec.args.iter().cloned())
                .collect(),
            env_set: changed.map(|(name, _)| name.clone()).collect(),
            env_removed: callers.keys().filter(|name| !command_spec.env.contains_key(*name)).cloned().collect(),
            model: request.model_name().map(str::to_owned),
            mcp,
            dropped: self.dropped.clone(),
            worktree: request.worktree.clone().map(|worktree| Worktree { base: submission.start.clone(), ..worktree }),
            warnings: submission.warnings.clone(),
            check: job.check.as_ref().map(|check| check.command.clone()),
            attempts: job.check.as_ref().map(|check| check.attempts),
            retries: job.retries.map_or(0, |retries| retries.most),
            max_cost: job.caps.cost,
            max_tokens: job.caps.tokens,
            group: job.group.clone(),
            after: job.after.map(|id| id.to_string()),
        }
    }
}
