//! What an allow-list, hidden secrets and a cgroup add to Muster's fence.

use std::path::{Path, PathBuf};

use crate::fence::{Kernel, Layer, Spec};
use crate::launch::probe::Probes;
use crate::model::choice::Gap;
use crate::model::limits::Reach;
use crate::runtime::{PlanContext, Tools};

/// The sockets of services that would look up a host's name for the launch, past its proxy.
const RESOLVERS: [&str; 3] =
    ["/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket", "/run/avahi-daemon/socket"];

fn is_inside(path: &Path, dirs: &[PathBuf]) -> bool {
    dirs.iter().any(|dir| path.starts_with(dir))
}

/// Why an agent's own sandbox will not do for these limits, if it will not.
pub(super) fn need_musters_fence(context: &PlanContext, probes: &Probes) -> Option<&'static str> {
    let restrictions = &context.request.restrictions;
    let has_cgroup = probes.limits.resources.as_ref().is_some_and(|resources| resources.delegation.is_some());
    let reasons = [
        (restrictions.allow_hosts.is_some(), "it cannot hold the agent to a list of hosts"),
        (restrictions.hide_secrets, "it cannot hide secrets"),
        (has_cgroup, "it cannot keep a command in the launch's cgroup"),
    ];
    reasons.into_iter().find_map(|(applies, why)| applies.then_some(why))
}

/// What stays open of the agent's own key. `writable` is what its commands may write.
pub(super) fn key_gap(context: &PlanContext, probes: &Probes, is_layered: bool, writable: &[PathBuf]) -> Option<Gap> {
    let is_granted = probes.secrets.own_paths.iter().any(|path| is_inside(path, writable));
    let gap = if is_layered && !is_granted { Gap::OwnKeyFileTools } else { Gap::OwnKey };
    (context.request.restrictions.hide_secrets && probes.agent.requirements.tools != Tools::Only).then_some(gap)
}

pub(super) fn reach(probes: &Probes, hidden: &super::Hidden) -> Reach {
    let secrets = &probes.secrets;
    let paths = secrets.own_paths.iter().filter(|path| secrets.present.contains(path));
    Reach {
        endpoints: probes.limits.proxy.iter().flat_map(|proxy| proxy.endpoints.clone()).collect(),
        own_secrets: paths.map(|path| path.display().to_string()).chain(secrets.own_variables.clone()).collect(),
        hidden: hidden.paths.clone(),
    }
}

/// Adds the launch's limits to `spec`, or says why this fence cannot enforce them.
pub(super) fn add(spec: &mut Spec, context: &PlanContext, probes: &Probes) -> Result<(), String> {
    spec.has_cgroup = probes.limits.resources.as_ref().is_some_and(|resources| resources.delegation.is_some());
    if let Some(proxy) = &probes.limits.proxy {
        if !spec.kernel.makes_exceptions() {
            return Err(
                "an allow-list takes a network namespace, and this system or `[fence] namespace` allows none".into()
            );
        }
        spec.proxied = Some(proxy.open_ports());
        spec.hidden.extend(RESOLVERS.map(PathBuf::from));
    }
    if context.request.restrictions.hide_secrets { hide_secrets(spec, context, probes) } else { Ok(()) }
}

/// A mount hides a file only until that is replaced, so Landlock's rules stand behind it. Those cannot reach into a grant.
fn hide_secrets(spec: &mut Spec, context: &PlanContext, probes: &Probes) -> Result<(), String> {
    let secrets = &probes.secrets;
    let present = || secrets.paths.iter().filter(|path| secrets.present.contains(path));
    if let Some(secret) =
        present().find(|path| context.cwd.starts_with(path) && !is_inside(context.cwd, &secrets.exceptions))
    {
        return Err(format!("{} is hidden as a secret, unless you `--reveal` it", secret.display()));
    }
    let has_mounts = spec.kernel.namespace().is_some();
    let granted = present().find(|path| is_inside(path, &spec.outer.writable));
    if let Some(secret) = granted.filter(|_| !spec.kernel.makes_exceptions()) {
        return Err(format!("{} is a secret inside a grant, which takes a mount namespace to hide", secret.display()));
    }
    spec.hidden.extend(present().cloned());
    spec.visible.extend_from_slice(&secrets.exceptions);
    let is_by_path = spec.kernel == Kernel::Seatbelt;
    let restrict = |layer: &mut Layer, paths: &[PathBuf]| {
        layer.unreadable =
            paths.iter().filter(|path| is_by_path || !is_inside(path, &layer.writable)).cloned().collect();
        layer.readable.clone_from(&spec.visible);
    };
    if let Some(tools) = &mut spec.tools {
        restrict(tools, &[&secrets.paths[..], &secrets.own_paths].concat());
    }
    // An agent rereads its own files beside the secrets, and other runs of it replace those. So with mounts and a layer
    // for its commands, its own process is spared.
    if !(has_mounts && spec.tools.is_some()) {
        let musters_home = (!spec.kernel.makes_exceptions()).then(|| context.home.path().to_owned());
        restrict(&mut spec.outer, &[&secrets.paths[..], musters_home.as_slice()].concat());
    }
    Ok(())
}
