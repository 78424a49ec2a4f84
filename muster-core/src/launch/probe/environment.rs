//! The environment that an agent and its tools get.

use super::Known;
use super::grants::Grants;
use crate::config::SocketName;
use crate::error::{Error, Result};
use crate::launch::{LaunchEnv, Submission};

use crate::identity::Identity;
use crate::model::{Env, not_unicode};
use crate::process_tree::MARKER;
use crate::provision::Provisions;
use crate::provision::tools::{ToolEnv, ToolSite};
use crate::runtime::{ProbeContext, Runtime, recording};

/// Every terminal sets these, and the caller's say nothing about the agent's.
const TERMINAL_VARIABLES: [&str; 6] = ["TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM", "COLUMNS", "LINES"];
/// What planning reads, beside the agents' own variables and `XDG_*`.
const READ_VARIABLES: [&str; 7] =
    ["PATH", "SHELL", "BASH_ENV", "CARGO_HOME", "GRADLE_USER_HOME", "JAVA_TOOL_OPTIONS", "GIT_CONFIG_PARAMETERS"];
const STALE_VARIABLES: [&str; 5] = [MARKER, recording::VARIABLE, "MUSTER_SCRATCH", "MUSTER_CHECKPOINTS", "OLDPWD"];

pub(crate) fn terminal_variables(of_host: &[String]) -> Vec<String> {
    TERMINAL_VARIABLES.map(str::to_owned).into_iter().chain(of_host.iter().cloned()).collect()
}

/// What the agent keeps of the caller's environment, under its identity if it has one.
pub(super) fn inherited(
    env: LaunchEnv,
    submission: &Submission,
    known: &Known,
    runtime: &dyn Runtime,
) -> Result<(Env, Option<Identity>)> {
    let request = &submission.request;
    let mut kept = env.variables.clone();
    let hosts = env.hosts.iter().flat_map(|host| host.describe().terminal_variables);
    let of_terminals = terminal_variables(&hosts.chain(known.terminal_variables.iter().cloned()).collect::<Vec<_>>());
    kept.retain(|name, _| {
        !env.runtimes.is_marker(name) && !of_terminals.contains(name) && !STALE_VARIABLES.contains(&name.as_str())
    });
    if let Some(policy) = &submission.policy {
        policy.narrow(&mut kept)?;
    }

    let (Some(name), Some(agent)) = (&request.identity, runtime.account()) else { return Ok((kept, None)) };
    let identity = Identity::open(env.home, name)?;
    identity.require_agent(&request.runtime)?;
    let (_, credential) = agent.credential(&identity, env.variables).map_err(|missing| {
        let cure = format!("Run `muster setup-identity --identity {name} --agent {} --interactive`.", request.runtime);
        Error::unavailable(format!("the identity `{name}` is not logged in: {missing}"), cure)
    })?;
    kept.retain(|name, _| !agent.login().rival_variables.contains(&name.as_str()));
    kept.extend(agent.identity_variables(&identity).into_iter().chain(credential));
    Ok((kept, Some(identity)))
}

/// Refuses a variable that planning reads, if it is not UTF-8.
pub(super) fn require_unicode(env: LaunchEnv) -> Result<()> {
    let is_read =
        |name: &str| READ_VARIABLES.contains(&name) || name.starts_with("XDG_") || env.runtimes.reads_variable(name);
    match env.opaque_env.iter().find(|(name, _)| name.to_str().is_some_and(is_read)) {
        Some((name, _)) => Err(not_unicode(name)),
        None => Ok(()),
    }
}

/// What Muster changes in the environment of tool commands. The agent gets these too.
pub(super) fn for_tools(
    context: &ProbeContext,
    grants: &Grants,
    secrets: &super::Secrets,
    proxy: Option<&crate::network::Settings>,
    provisions: &mut Provisions,
) -> ToolEnv {
    let mut tools = ToolEnv::default();
    tools.set(MARKER, context.request.id.to_string());
    if let Some(port) = context.request.port {
        tools.set(crate::worktree::ports::VARIABLE, port.to_string());
    }
    let Some(scratch) = context.scratch else { return tools };
    for (name, path) in scratch.variables() {
        tools.set(name, path);
    }
    if context.request.sandbox.confines() {
        let repository = context.repository;
        let cache = grants.cache.as_ref();
        let has_gpg_agent = context.config.fence.sockets.iter().any(|name| matches!(name, SocketName::GpgAgent));
        let npm_settings = secrets.npm_settings.as_deref();
        let site = ToolSite { env: context.env, scratch, repository, cache, has_gpg_agent, proxy, npm_settings };
        tools.add_confined(&site, provisions);
    }
    tools
}
