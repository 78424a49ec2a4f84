//! How this system can hold a launch to its hosts and its resources.

use crate::error::{Error, Result};
use crate::fence::Kernel;
use crate::launch::LaunchEnv;
use crate::model::choice::LimitedBy;
use crate::model::hosts::AllowedHost;
use crate::model::is_default;
use crate::model::limits::Resources;
use crate::network::{self, Ports, Upstream};
use crate::resources::{self, Delegation};
use crate::runtime::{ModelAccess, PlanContext};
use crate::worktree::ports;

/// `ports` are those of the launch that this is a command of.
pub(super) fn proxy(
    context: &PlanContext,
    access: &ModelAccess,
    kernel: &Kernel,
    ports: Option<Ports>,
) -> Result<Option<network::Settings>> {
    let Some(hosts) = context.request.restrictions.allow_hosts.clone() else { return Ok(None) };
    let mut variables = context.env.clone();
    variables.retain(|name, _| !access.proxy.keys().any(|own| own.eq_ignore_ascii_case(name)));
    variables.extend(access.proxy.clone());
    Ok(Some(network::Settings {
        kernel: kernel.clone(),
        ports: ports.map_or_else(Ports::choose, Ok)?,
        hosts,
        endpoints: access.endpoints.iter().flat_map(|url| AllowedHost::for_url(url)).collect(),
        upstream: Upstream::of(&variables)?,
        published: context.request.port.into_iter().flat_map(|first| first..first + ports::COUNT).collect(),
    }))
}

pub(super) fn resources(env: LaunchEnv, limits: Resources) -> Result<Option<resources::Settings>> {
    if is_default(&limits) {
        return Ok(None);
    }
    // A cgroup of the user's would take the launch out of its job's.
    if env.home.is_for_slurm() {
        return Ok(Some(resources::Settings { limits, delegation: None, is_slurms: true }));
    }
    let config = &env.config.limits;
    let found = match (config.by, &config.cgroup) {
        (Some(LimitedBy::Watchdog), _) => Err("`by` under [limits] is `watchdog`".to_owned()),
        (_, Some(dir)) => Delegation::in_directory(&dir.resolved(env.user_home().as_deref()), limits),
        _ => Delegation::find(env.variables, limits),
    };
    let is_required = config.by.map_or(config.cgroup.is_some(), |by| by == LimitedBy::Cgroup);
    let cure = "docs/limits.md says how to get one.";
    match found {
        Err(why) if is_required => Err(Error::unavailable(format!("[limits] asks for a cgroup, and {why}"), cure)),
        Err(why) if limits.cpus.is_some() => {
            let message = format!("`--cpus` takes a cgroup, and {why}");
            Err(Error::unavailable(
                message,
                format!("Leave it out, and `cpus` out of config.toml and .muster.toml; {cure}"),
            ))
        }
        found => Ok(Some(resources::Settings { limits, delegation: found.ok(), is_slurms: false })),
    }
}
