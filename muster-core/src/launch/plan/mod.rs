//! A request and what was probed become a [`Plan`]. Nothing here reads a file, a clock or the environment.

mod budget;
mod containment;
mod limits;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::containment::Containment;
use super::probe::{self, Known, Probes};
use super::{LaunchEnv, Submission};
use crate::config::CustomRuntime;
use crate::error::Result;
use crate::fence::secrets::is_secret_variable;
use crate::fence::tool;
use crate::limits::LimitPlan;
use crate::model::choice::Kind;
use crate::model::limits::Reach;
use crate::model::record::Dropped;
use crate::model::{Env, OpaqueEnv};
use crate::network;
use crate::provision::Provisions;
use crate::provision::tools::ToolEnv;
use crate::runtime::{CommandSpec, Confinement, Invocation, Limits, LoginCheck, ResolvedRequest, SHELL, Title};
use crate::sys::anchor::Anchor;
use crate::worktree::sync;

/// How long a worktree's setup command may take.
pub(crate) const SETUP_TIME: Duration = Duration::from_secs(20 * 60);

/// All that a supervisor is to do. It holds secrets, and is never stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub command_spec: CommandSpec,
    pub kind: Kind,
    /// The runtime's table in the config, unless it is built in.
    pub custom: Option<CustomRuntime>,
    pub preparation: Preparation,
    pub dropped: Vec<Dropped>,
    pub limits: Limits,
    pub title: Title,
    /// The variables that the agent takes from its host's terminal.
    pub terminal_variables: Vec<String>,
    /// What the agent's own settings keep its commands from reading.
    pub unreadable: Vec<PathBuf>,
    /// For a launch in a worktree, how to keep that and the checkout up to date with each other.
    pub sync: Option<sync::Job>,
    /// The shell that runs its check.
    pub check: Option<CommandSpec>,
    /// The secrets that are hidden from its commands.
    pub hidden: Hidden,
    pub reach: Reach,
}

/// The secrets that exist, and are kept from a launch's commands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hidden {
    /// Files and directories.
    pub paths: Vec<PathBuf>,
    /// The names of variables.
    pub variables: Vec<String>,
}

/// What comes before the agent is started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Preparation {
    /// The grants, which must be the same directories when a process starts.
    pub anchors: Vec<Anchor>,
    pub provisions: Provisions,
    pub limits: LimitPlan,
    pub setup: Option<Setup>,
    pub stale_files: Vec<String>,
    pub login: LoginCheck,
}

/// A new worktree's setup command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub command_spec: CommandSpec,
    /// The file to make once it has succeeded.
    pub marker: PathBuf,
}

pub(super) fn plan(env: LaunchEnv, submission: &Submission, known: &Known, probes: &Probes) -> Result<Plan> {
    let request = &submission.request;
    let Probes { site, agent, tools, .. } = probes;
    let context = site.context(env, request, known);
    let failed_trial = known.own_fence_trial.as_ref().and_then(|trial| trial.as_ref().err());
    let policy = submission.policy.as_ref();
    let confinement = Containment { context: &context, probes, policy, run_dir: env.run_dir, failed_trial }.decide()?;
    let hidden = hidden(&probes.secrets, &confinement);
    let reach = limits::reach(probes, &hidden);
    policy.map(|policy| policy.admit_reach(&reach)).transpose()?;
    let mut invocation = agent.planner.invocation(&context, &confinement, tools)?;

    let mut variables = site.inherited.clone();
    variables.insert("PWD".into(), site.cwd.to_string_lossy().into_owned());
    variables.retain(|name, _| !probes.secrets.variables.contains(name));
    tools.apply(&mut variables);
    let provisions = provisions(request, probes, &confinement, &variables, &mut invocation);
    variables.extend(invocation.env);
    let is_granted = |dir: &PathBuf| {
        let fence = confinement.fence_status().map(|status| &status.fence);
        fence.is_some_and(|fence| fence.writable.contains(dir) || fence.agent_writable.contains(dir))
    };
    Ok(Plan {
        kind: request.kind,
        custom: env.config.runtimes.get(request.runtime.as_str()).filter(|_| request.runtime != SHELL).cloned(),
        preparation: Preparation {
            anchors: probes
                .anchors
                .iter()
                .filter(|(dir, _)| is_granted(dir))
                .map(|(_, anchor)| anchor.clone())
                .collect(),
            provisions,
            limits: probes.limits.clone(),
            setup: None,
            stale_files: agent.requirements.stale_files.clone(),
            login: agent.login.clone(),
        },
        dropped: [invocation.dropped, probes.site.missing_sockets.clone()].concat(),
        unreadable: agent.requirements.unreadable.iter().map(|denied| denied.path.clone()).collect(),
        sync: None,
        check: None,
        hidden,
        reach,
        limits: Limits {
            budget: budget::priced(request, env.config, &agent.requirements, &probes.title)?,
            ..request.limits
        },
        title: request.title.clone(),
        terminal_variables: probe::terminal_variables(&known.terminal_variables),
        command_spec: CommandSpec {
            id: request.id,
            runtime: request.runtime.clone(),
            program: agent.requirements.program.clone(),
            args: invocation.args,
            env: variables,
            opaque_env: opaque(env, submission, tools),
            cwd: site.cwd.clone(),
            prompt: request.prompt.clone(),
            command: request.command.clone(),
            confinement,
            scratch: site.scratch.clone(),
            details: invocation.details,
        },
    })
}

impl Plan {
    /// Takes in what the plan of another command needs, which is to run in this one's scratch directory.
    pub(super) fn include(&mut self, other: Self) -> CommandSpec {
        self.preparation.provisions.include(other.preparation.provisions);
        self.preparation.anchors.extend(other.preparation.anchors);
        // An agent that has no fence serves its ports itself.
        let for_script =
            other.preparation.limits.proxy.map(|proxy| network::Settings { published: Vec::new(), ..proxy });
        self.preparation.limits.proxy = self.preparation.limits.proxy.take().or(for_script);
        self.command_spec.scratch.clone_from(&other.command_spec.scratch);
        other.command_spec
    }
}

fn hidden(secrets: &probe::Secrets, confinement: &Confinement) -> Hidden {
    let has_own = confinement.wraps_tools();
    let paths = secrets.present.iter().filter(|path| has_own || !secrets.own_paths.contains(path));
    let variables = secrets.variables.iter().chain(secrets.own_variables.iter().filter(|_| has_own));
    Hidden { paths: paths.cloned().collect(), variables: variables.cloned().collect() }
}

/// Takes what the invocation needs on disk. `for_tools` is the environment of tool commands.
fn provisions(
    request: &ResolvedRequest,
    probes: &Probes,
    confinement: &Confinement,
    for_tools: &Env,
    invocation: &mut Invocation,
) -> Provisions {
    let requirements = &probes.agent.requirements;
    let mut provisions = probes.provisions.clone();
    provisions.tool_wrapper = tool_wrapper(request, confinement, for_tools, invocation);
    if confinement.spec().is_some() {
        provisions.dirs.extend_from_slice(&requirements.agent_writable);
    }
    if confinement.fence_status().is_some() {
        provisions.dirs.extend_from_slice(&requirements.tool_writable);
        provisions.dirs.extend_from_slice(&probes.grants.configured);
    }
    provisions.dirs.append(&mut invocation.dirs);
    provisions.files.append(&mut invocation.files);
    provisions.copies.append(&mut invocation.copies);
    provisions.links.append(&mut invocation.links);
    provisions
}

/// What the agent keeps of the caller's variables that are not UTF-8.
fn opaque(env: LaunchEnv, submission: &Submission, tools: &ToolEnv) -> OpaqueEnv {
    let is_passed = submission.policy.as_ref().is_none_or(|policy| policy.passes_every_variable());
    let is_musters = |name: &OsString| tools.names().any(|own| name == own.as_str());
    let restrictions = &submission.request.restrictions;
    let is_hidden = |name: &OsString, value: &OsString| {
        restrictions.hide_secrets
            && is_secret_variable(&name.to_string_lossy(), &value.to_string_lossy())
            && !restrictions.reveal.iter().any(|revealed| name == revealed.as_str())
    };
    env.opaque_env
        .iter()
        .filter(|(name, value)| is_passed && !is_musters(name) && !is_hidden(name, value))
        .cloned()
        .collect()
}

fn tool_wrapper(
    request: &ResolvedRequest,
    confinement: &Confinement,
    for_tools: &Env,
    invocation: &Invocation,
) -> Option<tool::WrapperConfig> {
    let spec = confinement.spec()?;
    // The config is a file, so it holds a value only if that is a plain path.
    let restored = |name: &String| (name.clone(), for_tools.get(name).filter(|value| value.starts_with('/')).cloned());
    let added = invocation.tool_env.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
    let env = invocation.private_env.iter().map(restored).chain(added).collect();
    Some(tool::WrapperConfig {
        kernel: spec.kernel.clone(),
        layer: spec.tools.clone()?,
        shell: invocation.shell.clone()?,
        env,
        stand_in: invocation.stand_in.clone(),
        secrets_but: request.restrictions.hide_secrets.then(|| request.restrictions.reveal.clone()),
    })
}
