//! Which fence a launch gets, and what that leaves open. It fails closed.

use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::{CallerPolicy, PlanEnv, Probes, probe};
use crate::config::SocketName;
use crate::error::{Error, Result};
use crate::fence::{self, Kernel, Layer, Namespace, Spec};
use crate::git::Repository;
use crate::identity::Identity;
use crate::model::choice::{Enforcement, Fence, Gap, Network, Permissions, Sandbox};
use crate::model::entry::FenceStatus;
use crate::model::record::FenceReport;
use crate::model::var;
use crate::provision::sockets;
use crate::runtime::{self, Confinement, Denied, OwnFence, PlanContext, Planner, Requirements, Runtime, Tools};
use crate::sys::files::resolve;

/// Sockets that run commands for whoever connects.
const SYSTEM_SOCKETS: [&str; 6] =
    ["/run/dbus", "/run/docker.sock", "/var/run/docker.sock", "/run/containerd", "/run/podman", "/run/systemd/private"];
/// The same, in the user's runtime directory.
const USER_SOCKETS: [&str; 4] = ["bus", "systemd", "docker.sock", "podman"];
/// Without these, a user from a directory service has no name.
const NAME_SERVICES: [&str; 2] = ["/var/lib/sss/pipes/nss", "/run/systemd/userdb"];

pub(super) struct Site<'a> {
    pub plan_env: PlanEnv<'a>,
    pub probes: &'a Probes,
    pub identity: Option<&'a Identity>,
    pub policy: Option<&'a CallerPolicy>,
    /// The outside sockets that are to stay reachable.
    pub sockets: &'a [PathBuf],
}

pub(super) fn decide(
    site: &Site,
    context: &PlanContext,
    runtime: &dyn Runtime,
    planner: &dyn Planner,
    requirements: &Requirements,
    grants: &Grants,
) -> Result<Confinement> {
    let (request, config) = (context.request, &context.config.fence);
    if !context.sandbox.confines() {
        let asked = [
            (request.fence.is_some_and(|by| by != Fence::Auto), "`--fence`"),
            (request.network == Some(Network::Off), "`--network off`"),
            (!request.writable.is_empty(), "`--writable`"),
        ];
        return context.refuse("an unconfined launch", &asked).map(|()| Confinement::None);
    }
    let own = planner.own_fence(context, requirements);
    // A default of `runtime` cannot mean a runtime that has no fence.
    let default = if own.is_none() && config.by == Fence::Runtime { Fence::Muster } else { config.by };
    let candidates: &[Fence] = match (request.fence.unwrap_or(default), &own) {
        (Fence::Auto, Some(own)) if own.is_preferred => &[Fence::Runtime, Fence::Muster],
        (Fence::Auto, Some(_)) => &[Fence::Muster, Fence::Runtime],
        (Fence::Auto | Fence::Muster, _) => &[Fence::Muster],
        (Fence::Runtime, _) => &[Fence::Runtime],
    };
    let mut objections = Vec::new();
    for by in candidates {
        let (whose, attempt) = match by {
            Fence::Runtime => (
                format!("the sandbox of {}", runtime.title()),
                by_runtime(site, context, own.as_ref(), requirements, grants),
            ),
            _ => ("Muster's fence".to_owned(), by_muster(site, context, requirements, grants)),
        };
        match attempt {
            Ok(confinement) => return Ok(confinement),
            Err(why) => objections.push(format!("{whose} will not do: {why}")),
        }
    }
    Err(Error::unavailable(
        format!("the launch cannot be confined, so it was not made; {}", objections.join("; ")),
        "Remove that cause, choose a fence with `--fence auto|muster|runtime`, or run unconfined with `--level normal`.",
    ))
}

/// Adds the gaps that come with the grants, and says why the result is not acceptable if it is not.
fn vet(
    site: &Site,
    context: &PlanContext,
    grants: &Grants,
    enforcement: Enforcement,
    mut fence: FenceReport,
) -> Result<FenceStatus, String> {
    let is_at_work = context.sandbox == Sandbox::WorkspaceWrite;
    if is_at_work || !grants.configured.is_empty() {
        // Whatever is kept read-only, a new repository or settings file can be made beside it.
        fence.gaps.extend([Gap::GitHooks, Gap::AgentSettings]);
    }
    let is_linked =
        context.request.worktree.is_some() || grants.repository.as_ref().is_some_and(Repository::is_linked_worktree);
    if is_at_work && is_linked {
        fence.gaps.push(Gap::SharedGit);
    }
    fence.gaps.retain(|gap| *gap != Gap::Network || fence.network == Network::Off);
    fence.gaps.sort_unstable();
    fence.gaps.dedup();
    if let Some(gap) = context.config.fence.refuse_gaps.iter().find(|gap| fence.gaps.contains(gap)) {
        return Err(format!("it leaves the gap `{gap}` open, which `[fence] refuse_gaps` forbids"));
    }
    let fence_status = FenceStatus { enforcement, fence };
    site.policy.and_then(|policy| policy.objection(&fence_status)).map_or(Ok(fence_status), Err)
}

fn by_runtime(
    site: &Site,
    context: &PlanContext,
    own: Option<&OwnFence>,
    requirements: &Requirements,
    grants: &Grants,
) -> Result<Confinement, String> {
    let own = own.ok_or("there is none")?;
    own.objection.clone().map_or(Ok(()), Err)?;
    if context.permissions == Permissions::Bypass {
        return Err("the level `unattended` runs only inside Muster's fence".into());
    }
    if context.keeps_hooks() {
        return Err("an unsealed launch's hooks and MCP servers would run outside it".into());
    }
    for (dir, what) in musters_own(site.plan_env) {
        if let Some(root) = containing(&grants.writable, dir) {
            return Err(format!("{} holds {what}, which it cannot protect", root.display()));
        }
    }
    if let Some(path) = to_hide(context) {
        return Err(format!("it cannot hide {}, which `[fence] hide` names", path.display()));
    }
    let gaps = [own.gaps.clone(), opened_by_grants(context, requirements, grants)].concat();
    let granted = grants.writable.iter().filter(|dir| containing(&own.withheld, dir).is_none());
    let tracked = grants.tracked_settings.iter().filter(|path| own.guarded.iter().any(|name| path.ends_with(name)));
    let fence = FenceReport {
        by: Fence::Runtime,
        writable: granted.chain(tracked.filter(|path| !path.is_symlink())).cloned().collect(),
        agent_writable: Vec::new(),
        network: context.network(),
        gaps,
    };
    let fence_status = vet(site, context, grants, own.enforcement, fence)?;
    own.probe.iter().try_for_each(|command| probe::own_fence(site.plan_env, context, command))?;
    Ok(Confinement::Runtime { fence_status })
}

fn by_muster(
    site: &Site,
    context: &PlanContext,
    requirements: &Requirements,
    grants: &Grants,
) -> Result<Confinement, String> {
    let (plan_env, network) = (site.plan_env, context.network());
    let kernel = fence::kernel(&context.config.fence)?;
    requirements.objection.clone().map_or(Ok(()), Err)?;
    let everything = [grants.writable.clone(), requirements.agent_writable.clone()].concat();
    for (dir, what) in musters_own(plan_env) {
        if let Some(root) = containing(&everything, dir).filter(|root| !kernel.makes_exceptions() || *root == dir) {
            return Err(format!("{} holds {what}, which takes a mount namespace to protect", root.display()));
        }
    }
    if let Some(path) = to_hide(context).filter(|_| !kernel.makes_exceptions()) {
        return Err(format!("`[fence] hide` names {}, which takes a mount namespace to hide", path.display()));
    }
    for Denied { path, file } in &requirements.unreadable {
        let own = [Some(&requirements.program), requirements.login_dir.as_ref()].into_iter().flatten();
        let why = match own.map(|own| resolve(own)).find(|own| own.starts_with(path)) {
            Some(own) => format!("the agent itself needs {}", own.display()),
            None if kernel.makes_exceptions() => continue,
            None => "hiding it takes a mount namespace".to_owned(),
        };
        return Err(format!("{} denies reading {}, and {why}", file.display(), path.display()));
    }
    let is_layered = requirements.tools == Tools::Wrapped && kernel.nests();
    let mut gaps = [kernel.gaps(), requirements.gaps.clone(), opened_by_grants(context, requirements, grants)].concat();
    if network == Network::Off && requirements.tools != Tools::Only && !is_layered {
        gaps.push(Gap::Network);
    }
    let (writable, agent_writable) = match is_layered {
        true => (grants.writable.clone(), requirements.agent_writable.clone()),
        false => (everything.clone(), Vec::new()),
    };
    let fence_status = vet(
        site,
        context,
        grants,
        Enforcement::Kernel,
        FenceReport { by: Fence::Muster, writable, agent_writable, network, gaps },
    )?;

    let outer =
        Layer { writable: everything, network: if requirements.tools == Tools::Only { network } else { Network::On } };
    let mut spec = base_spec(plan_env, kernel, outer)?;
    spec.tools = is_layered.then(|| Layer { writable: grants.writable.clone(), network });
    spec.hidden.extend(site.probes.host_sockets.iter().map(|path| resolve(path)));
    spec.hidden.extend(requirements.unreadable.iter().map(|denied| denied.path.clone()));
    spec.sockets.extend(site.sockets.iter().cloned());
    spec.sockets.extend((!context.mcp.is_empty()).then(|| plan_env.run_dir.gateway_socket(context.id)));
    spec.visible.extend(context.scratch.into_iter().flat_map(|scratch| [scratch.dir.clone(), scratch.link.clone()]));
    spec.visible.extend([context.cwd.to_owned(), resolve(&requirements.program)]);
    spec.visible.extend(grants.repository.iter().map(|repository| repository.top.clone()));
    spec.visible
        .extend(site.identity.map(|identity| identity.dir.clone()).into_iter().chain(requirements.readable.clone()));
    // Resolving the trusted files takes time, and a launch that writes only in scratch cannot reach any.
    if !spec.outer.writable.iter().all(|dir| dir.starts_with(context.home.scratch_root())) {
        let trusted = runtime::trusted_files(context)
            .into_iter()
            .filter(|path| !grants.tracked_settings.contains(path))
            .chain(requirements.read_only.iter().cloned())
            .chain(grants.repository.iter().flat_map(Repository::trusted_files));
        spec.read_only = trusted.chain(site.identity.map(Identity::manifest_file)).map(|path| resolve(&path)).collect();
    }
    if spec.hidden.iter().any(|dir| dir == context.cwd) {
        return Err(format!("{} is hidden by the fence", context.cwd.display()));
    }
    Ok(Confinement::Muster { spec: Box::new(spec), fence_status })
}

/// What no launch may write.
fn musters_own(plan_env: PlanEnv<'_>) -> [(&Path, &'static str); 2] {
    [(plan_env.home.path(), "Muster's home"), (&plan_env.run_dir.0, "Muster's sockets")]
}

/// The first path under `[fence] hide` that exists. No gap stands for leaving one in sight.
fn to_hide(context: &PlanContext) -> Option<PathBuf> {
    context.config.fence.hide.iter().map(|path| path.expanded(Some(&context.user_home()))).find(|path| path.exists())
}

/// The gaps of a grant, such as the user's home, that holds the agent's own files.
fn opened_by_grants(context: &PlanContext, requirements: &Requirements, grants: &Grants) -> Vec<Gap> {
    let mut agents = requirements.agent_writable.iter().chain(&requirements.login_dir);
    match agents.any(|dir| !dir.starts_with(context.home.path()) && containing(&grants.writable, dir).is_some()) {
        true => vec![Gap::Credentials, Gap::AgentState],
        false => Vec::new(),
    }
}

/// A fence that grants nothing, for Muster's own use of git.
pub(crate) fn bare_fence(plan_env: PlanEnv) -> Result<Spec> {
    let outer = Layer { writable: Vec::new(), network: Network::On };
    let spec = fence::kernel(&plan_env.config.fence).and_then(|kernel| base_spec(plan_env, kernel, outer));
    let mut spec = spec.map_err(|why| {
        let message = format!("Muster runs git only inside its fence, and {why}");
        Error::unavailable(message, "Make a worktree yourself, and pass it with `--cwd`.")
    })?;
    // LFS may fetch over ssh. Nothing is signed, and a socket that is missing is told of with the launch.
    let named = plan_env.config.fence.sockets.iter().filter(|name| !matches!(name, SocketName::GpgAgent));
    spec.sockets.extend(named.filter_map(|name| sockets::locate(name, plan_env.env).ok()).flatten());
    Ok(spec)
}

fn base_spec(plan_env: PlanEnv, kernel: Kernel, outer: Layer) -> Result<Spec, String> {
    let (config, user_home) = (&plan_env.config.fence, plan_env.user_home());
    let default_runtime_dir = format!("/run/user/{}", nix::unistd::geteuid());
    let runtime_dirs = var(plan_env.env, "XDG_RUNTIME_DIR").into_iter().chain([default_runtime_dir.as_str()]);
    let hidden = [plan_env.home.path().to_owned(), plan_env.run_dir.0.clone()]
        .into_iter()
        .chain(plan_env.hosts.iter().flat_map(|host| host.sockets(&plan_env.context(&host.describe()))))
        .chain(runtime::sockets(plan_env.env))
        .chain(SYSTEM_SOCKETS.map(PathBuf::from))
        .chain(runtime_dirs.flat_map(|dir| USER_SOCKETS.map(|name| Path::new(dir).join(name))))
        .chain(config.hide.iter().map(|path| path.expanded(user_home.as_deref())));
    let mut hidden: Vec<PathBuf> = hidden.map(|path| path.canonicalize().unwrap_or(path)).collect();
    hidden.sort_unstable();
    hidden.dedup();
    let sockets = NAME_SERVICES.iter().filter_map(|path| Path::new(path).canonicalize().ok()).collect();
    let is_root_unmapped = matches!(kernel, Kernel::Landlock { namespace: Some(Namespace::User), .. });
    let copied = if is_root_unmapped { fence::ssh::included_files() } else { Vec::new() };
    let canaries =
        [Some(plan_env.run_dir.0.clone()), Some(plan_env.home.path().to_owned()), user_home, Some("/var/tmp".into())];
    let canary =
        canaries.into_iter().flatten().map(|dir| resolve(&dir)).find(|dir| containing(&outer.writable, dir).is_none());
    let canary = canary.ok_or("everything would be writable")?;
    Ok(Spec { kernel, outer, tools: None, sockets, hidden, visible: Vec::new(), read_only: Vec::new(), copied, canary })
}

fn containing<'a>(roots: &'a [PathBuf], path: &Path) -> Option<&'a Path> {
    roots.iter().map(PathBuf::as_path).find(|root| path.starts_with(root))
}
