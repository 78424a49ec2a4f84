//! The environment that an agent and its tools get.

use super::{Facts, Setting, Settled};
use crate::error::{Error, Result};
use crate::fence::tool;
use crate::model::{Env, var};
use crate::resources::browser::Browser;
use crate::resources::cache::PackageCache;
use crate::resources::identity::Identity;
use crate::runtime::{self, Confinement, Invocation, Runtime, Wish};
use crate::sys::tree::MARKER;

/// Every terminal sets these, and the caller's say nothing about the agent's.
const TERMINAL_VARIABLES: [&str; 6] = ["TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "COLORTERM", "COLUMNS", "LINES"];
const STALE_VARIABLES: [&str; 4] = [MARKER, "MUSTER_SCRATCH", "MUSTER_CHECKPOINTS", "OLDPWD"];

pub(super) fn terminal_variables(of_host: &[String]) -> Vec<String> {
    TERMINAL_VARIABLES.map(str::to_owned).into_iter().chain(of_host.iter().cloned()).collect()
}

/// What the agent keeps of the caller's environment, under its identity if it has one.
pub(super) fn inherited(
    setting: Setting,
    settled: &Settled,
    facts: &Facts,
    runtime: &dyn Runtime,
) -> Result<(Env, Option<Identity>)> {
    let mut env = setting.env.clone();
    let hosts = setting.hosts.iter().flat_map(|host| host.describe().terminal_variables);
    let of_terminals = terminal_variables(&hosts.chain(facts.terminal_variables.iter().cloned()).collect::<Vec<_>>());
    let is_marker = runtime::marker_test();
    env.retain(|name, _| !is_marker(name) && !of_terminals.contains(name) && !STALE_VARIABLES.contains(&name.as_str()));
    settled.bounds.iter().try_for_each(|bounds| bounds.narrow(&mut env))?;

    let (Some(name), Some(agent)) = (&settled.request.identity, runtime.agent()) else { return Ok((env, None)) };
    let identity = Identity::open(setting.home, name)?;
    identity.require_agent(&settled.request.runtime)?;
    let (_, credential) = agent.credential(&identity, setting.env).map_err(|missing| {
        let cure =
            format!("Run `muster setup-identity --identity {name} --agent {} --interactive`.", settled.request.runtime);
        Error::unavailable(format!("the identity `{name}` is not logged in: {missing}"), cure)
    })?;
    env.retain(|name, _| !agent.login().rival_variables.contains(&name.as_str()));
    env.extend(agent.identity_variables(&identity).into_iter().chain(credential));
    Ok((env, Some(identity)))
}

/// The environment of tool commands. The agent's is this, with its invocation's on top.
pub(super) fn for_tools(wish: &Wish, cache: Option<&PackageCache>, browser: Option<&Browser>) -> Env {
    let mut env = wish.env.clone();
    let scratch = wish.scratch.into_iter().flat_map(|scratch| scratch.variables());
    let paths =
        scratch.chain(cache.into_iter().flat_map(PackageCache::variables)).chain([("PWD", wish.cwd.to_owned())]);
    env.extend(paths.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned())));
    env.insert(MARKER.to_owned(), wish.id.to_string());
    browser.iter().for_each(|browser| browser.set_variables(&mut env));
    env
}

pub(super) fn tool_wrapper(
    confinement: &Confinement,
    for_tools: &Env,
    invocation: &Invocation,
) -> Option<tool::Orders> {
    let spec = confinement.spec()?;
    let layer = spec.tools.clone()?;
    let shell = which::which_in("bash", var(for_tools, "PATH"), "/").unwrap_or_else(|_| "/bin/sh".into());
    // The orders are a file, so they hold a value only if that is a plain path.
    let restored = |name: &String| (name.clone(), for_tools.get(name).filter(|value| value.starts_with('/')).cloned());
    let env = invocation.private_env.iter().map(restored).collect();
    Some(tool::Orders { kernel: spec.kernel.clone(), layer, shell, env })
}
