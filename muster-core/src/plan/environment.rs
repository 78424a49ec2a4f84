//! The environment that an agent and its tools get.

use std::ffi::OsString;

use super::grants::Grants;
use super::{PlanEnv, Probes, ResolvedRequest};
use crate::config::SocketName;
use crate::error::{Error, Result};
use crate::fence::tool;
use crate::identity::Identity;
use crate::model::{Env, OpaqueEnv, not_unicode};
use crate::process_tree::MARKER;
use crate::provision::Provisions;
use crate::provision::tools::{ToolEnv, ToolSite};
use crate::runtime::{self, Confinement, Invocation, PlanContext, Runtime};

/// Every terminal sets these, and the caller's say nothing about the agent's.
const TERMINAL_VARIABLES: [&str; 6] = ["TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM", "COLUMNS", "LINES"];
/// What planning reads, beside the agents' own variables and `XDG_*`.
const READ_VARIABLES: [&str; 7] =
    ["PATH", "SHELL", "BASH_ENV", "CARGO_HOME", "GRADLE_USER_HOME", "JAVA_TOOL_OPTIONS", "GIT_CONFIG_PARAMETERS"];
const STALE_VARIABLES: [&str; 4] = [MARKER, "MUSTER_SCRATCH", "MUSTER_CHECKPOINTS", "OLDPWD"];

pub(super) fn terminal_variables(of_host: &[String]) -> Vec<String> {
    TERMINAL_VARIABLES.map(str::to_owned).into_iter().chain(of_host.iter().cloned()).collect()
}

/// What the agent keeps of the caller's environment, under its identity if it has one.
pub(super) fn inherited(
    plan_env: PlanEnv,
    resolved: &ResolvedRequest,
    probes: &Probes,
    runtime: &dyn Runtime,
) -> Result<(Env, Option<Identity>)> {
    let mut env = plan_env.env.clone();
    let hosts = plan_env.hosts.iter().flat_map(|host| host.describe().terminal_variables);
    let of_terminals = terminal_variables(&hosts.chain(probes.terminal_variables.iter().cloned()).collect::<Vec<_>>());
    let is_marker = runtime::marker_test();
    env.retain(|name, _| !is_marker(name) && !of_terminals.contains(name) && !STALE_VARIABLES.contains(&name.as_str()));
    resolved.policy.iter().try_for_each(|policy| policy.narrow(&mut env))?;

    let (Some(name), Some(agent)) = (&resolved.request.identity, runtime.account()) else { return Ok((env, None)) };
    let identity = Identity::open(plan_env.home, name)?;
    identity.require_agent(&resolved.request.runtime)?;
    let (_, credential) = agent.credential(&identity, plan_env.env).map_err(|missing| {
        let cure = format!(
            "Run `muster setup-identity --identity {name} --agent {} --interactive`.",
            resolved.request.runtime
        );
        Error::unavailable(format!("the identity `{name}` is not logged in: {missing}"), cure)
    })?;
    env.retain(|name, _| !agent.login().rival_variables.contains(&name.as_str()));
    env.extend(agent.identity_variables(&identity).into_iter().chain(credential));
    Ok((env, Some(identity)))
}

/// Refuses a variable that planning reads, if it is not UTF-8.
pub(super) fn require_unicode(plan_env: PlanEnv) -> Result<()> {
    let is_read =
        |name: &str| READ_VARIABLES.contains(&name) || name.starts_with("XDG_") || runtime::reads_variable(name);
    match plan_env.opaque_env.iter().find(|(name, _)| name.to_str().is_some_and(is_read)) {
        Some((name, _)) => Err(not_unicode(name)),
        None => Ok(()),
    }
}

/// What the agent keeps of the caller's variables that are not UTF-8.
pub(super) fn opaque(plan_env: PlanEnv, resolved: &ResolvedRequest, tools: &ToolEnv) -> OpaqueEnv {
    let is_passed = resolved.policy.as_ref().is_none_or(|policy| policy.passes_every_variable());
    let is_musters = |name: &OsString| tools.names().any(|own| name == own.as_str());
    plan_env.opaque_env.iter().filter(|(name, _)| is_passed && !is_musters(name)).cloned().collect()
}

/// What Muster changes in the environment of tool commands. The agent gets these too.
pub(super) fn for_tools(context: &PlanContext, grants: &Grants, provisions: &mut Provisions) -> ToolEnv {
    let mut tools = ToolEnv::default();
    tools.set(MARKER, context.id.to_string());
    let Some(scratch) = context.scratch else { return tools };
    for (name, path) in scratch.variables() {
        tools.set(name, path);
    }
    if context.sandbox.confines() {
        let (repository, cache) = (grants.repository.as_ref(), grants.cache.as_ref());
        let has_gpg_agent = context.config.fence.sockets.iter().any(|name| matches!(name, SocketName::GpgAgent));
        tools.add_confined(&ToolSite { env: context.env, scratch, repository, cache, has_gpg_agent }, provisions);
    }
    tools
}

pub(super) fn tool_wrapper(
    confinement: &Confinement,
    for_tools: &Env,
    invocation: &Invocation,
) -> Option<tool::WrapperConfig> {
    let spec = confinement.spec()?;
    // The orders are a file, so they hold a value only if that is a plain path.
    let restored = |name: &String| (name.clone(), for_tools.get(name).filter(|value| value.starts_with('/')).cloned());
    let added = invocation.tool_env.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
    let env = invocation.private_env.iter().map(restored).chain(added).collect();
    Some(tool::WrapperConfig {
        kernel: spec.kernel.clone(),
        layer: spec.tools.clone()?,
        shell: invocation.shell.clone()?,
        env,
        stand_in: invocation.stand_in.clone(),
    })
}
