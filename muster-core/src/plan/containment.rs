//! Which fence a launch gets, and what that leaves open. It fails closed.

use std::path::{Path, PathBuf};

use super::grants::Grants;
use super::{Bounds, Facts, Setting, probe};
use crate::config::SocketName;
use crate::error::{Error, Result};
use crate::fence::{self, Kernel, Layer, Namespace, Spec};
use crate::model::choice::{Enforcement, Fence, Gap, Network, Permissions, Sandbox};
use crate::model::entry::Measured;
use crate::model::record::FenceReport;
use crate::model::var;
use crate::resources::git::Repository;
use crate::resources::identity::Identity;
use crate::resources::sockets;
use crate::runtime::{self, Confinement, Denied, Needs, OwnFence, Planner, Runtime, Tools, Wish};
use crate::sys::files::resolve;

/// Sockets that run commands for whoever connects.
const SYSTEM_SOCKETS: [&str; 6] =
    ["/run/dbus", "/run/docker.sock", "/var/run/docker.sock", "/run/containerd", "/run/podman", "/run/systemd/private"];
/// The same, in the user's runtime directory.
const USER_SOCKETS: [&str; 4] = ["bus", "systemd", "docker.sock", "podman"];
/// Without these, a user from a directory service has no name.
const NAME_SERVICES: [&str; 2] = ["/var/lib/sss/pipes/nss", "/run/systemd/userdb"];

pub(super) struct Site<'a> {
    pub setting: Setting<'a>,
    pub facts: &'a Facts,
    pub identity: Option<&'a Identity>,
    pub bounds: Option<&'a Bounds>,
    /// The outside sockets that are to stay reachable.
    pub sockets: &'a [PathBuf],
}

pub(super) fn decide(
    site: &Site,
    wish: &Wish,
    runtime: &dyn Runtime,
    planner: &dyn Planner,
    needs: &Needs,
    grants: &Grants,
) -> Result<Confinement> {
    let (request, config) = (wish.request, &wish.config.fence);
    if !wish.sandbox.confines() {
        let asked = [
            (request.fence.is_some_and(|by| by != Fence::Auto), "`--fence`"),
            (request.network == Some(Network::Off), "`--network off`"),
            (!request.writable.is_empty(), "`--writable`"),
        ];
        return wish.refuse("an unconfined launch", &asked).map(|()| Confinement::None);
    }
    let own = planner.own_fence(wish, needs);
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
            Fence::Runtime => {
                (format!("the sandbox of {}", runtime.title()), by_runtime(site, wish, own.as_ref(), needs, grants))
            }
            _ => ("Muster's fence".to_owned(), by_muster(site, wish, needs, grants)),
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
    wish: &Wish,
    grants: &Grants,
    enforcement: Enforcement,
    mut fence: FenceReport,
) -> Result<Measured, String> {
    let is_at_work = wish.sandbox == Sandbox::WorkspaceWrite;
    if is_at_work || !grants.configured.is_empty() {
        // Whatever is kept read-only, a new repository or settings file can be made beside it.
        fence.gaps.extend([Gap::GitHooks, Gap::AgentSettings]);
    }
    let is_linked =
        wish.request.worktree.is_some() || grants.repository.as_ref().is_some_and(Repository::is_linked_worktree);
    if is_at_work && is_linked {
        fence.gaps.push(Gap::SharedGit);
    }
    fence.gaps.retain(|gap| *gap != Gap::Network || fence.network == Network::Off);
    fence.gaps.sort_unstable();
    fence.gaps.dedup();
    if let Some(gap) = wish.config.fence.refuse_gaps.iter().find(|gap| fence.gaps.contains(gap)) {
        return Err(format!("it leaves the gap `{gap}` open, which `[fence] refuse_gaps` forbids"));
    }
    let claim = Measured { enforcement, fence };
    site.bounds.and_then(|bounds| bounds.objection(&claim)).map_or(Ok(claim), Err)
}

fn by_runtime(
    site: &Site,
    wish: &Wish,
    own: Option<&OwnFence>,
    needs: &Needs,
    grants: &Grants,
) -> Result<Confinement, String> {
    let own = own.ok_or("there is none")?;
    own.objection.clone().map_or(Ok(()), Err)?;
    if wish.permissions == Permissions::Bypass {
        return Err("the level `unattended` runs only inside Muster's fence".into());
    }
    if wish.keeps_hooks() {
        return Err("an unsealed launch's hooks and MCP servers would run outside it".into());
    }
    for (dir, what) in musters_own(site.setting) {
        if let Some(root) = containing(&grants.writable, dir) {
            return Err(format!("{} holds {what}, which it cannot protect", root.display()));
        }
    }
    if let Some(path) = to_hide(wish) {
        return Err(format!("it cannot hide {}, which `[fence] hide` names", path.display()));
    }
    let gaps = [own.gaps.clone(), opened_by_grants(wish, needs, grants)].concat();
    let granted = grants.writable.iter().filter(|dir| containing(&own.withheld, dir).is_none());
    let tracked = grants.tracked_settings.iter().filter(|path| own.guarded.iter().any(|name| path.ends_with(name)));
    let fence = FenceReport {
        by: Fence::Runtime,
        writable: granted.chain(tracked.filter(|path| !path.is_symlink())).cloned().collect(),
        agent_writable: Vec::new(),
        network: wish.network(),
        gaps,
    };
    let claim = vet(site, wish, grants, own.enforcement, fence)?;
    own.probe.iter().try_for_each(|command| probe::own_fence(site.setting, wish, command))?;
    Ok(Confinement::Runtime { claim })
}

fn by_muster(site: &Site, wish: &Wish, needs: &Needs, grants: &Grants) -> Result<Confinement, String> {
    let (setting, network) = (site.setting, wish.network());
    let kernel = fence::kernel(&wish.config.fence)?;
    needs.objection.clone().map_or(Ok(()), Err)?;
    let everything = [grants.writable.clone(), needs.agent_writable.clone()].concat();
    for (dir, what) in musters_own(setting) {
        if let Some(root) = containing(&everything, dir).filter(|root| !kernel.makes_exceptions() || *root == dir) {
            return Err(format!("{} holds {what}, which takes a mount namespace to protect", root.display()));
        }
    }
    if let Some(path) = to_hide(wish).filter(|_| !kernel.makes_exceptions()) {
        return Err(format!("`[fence] hide` names {}, which takes a mount namespace to hide", path.display()));
    }
    for Denied { path, file } in &needs.unreadable {
        let own = [Some(&needs.program), needs.login_dir.as_ref()].into_iter().flatten();
        let why = match own.map(|own| resolve(own)).find(|own| own.starts_with(path)) {
            Some(own) => format!("the agent itself needs {}", own.display()),
            None if kernel.makes_exceptions() => continue,
            None => "hiding it takes a mount namespace".to_owned(),
        };
        return Err(format!("{} denies reading {}, and {why}", file.display(), path.display()));
    }
    let is_layered = needs.tools == Tools::Wrapped && kernel.nests();
    let mut gaps = [kernel.gaps(), needs.gaps.clone(), opened_by_grants(wish, needs, grants)].concat();
    if network == Network::Off && needs.tools != Tools::Only && !is_layered {
        gaps.push(Gap::Network);
    }
    let (writable, agent_writable) = match is_layered {
        true => (grants.writable.clone(), needs.agent_writable.clone()),
        false => (everything.clone(), Vec::new()),
    };
    let claim = vet(
        site,
        wish,
        grants,
        Enforcement::Kernel,
        FenceReport { by: Fence::Muster, writable, agent_writable, network, gaps },
    )?;

    let outer = Layer { writable: everything, network: if needs.tools == Tools::Only { network } else { Network::On } };
    let mut spec = base_spec(setting, kernel, outer)?;
    spec.tools = is_layered.then(|| Layer { writable: grants.writable.clone(), network });
    spec.hidden.extend(site.facts.host_sockets.iter().map(|path| resolve(path)));
    spec.hidden.extend(needs.unreadable.iter().map(|denied| denied.path.clone()));
    spec.sockets.extend(site.sockets.iter().cloned());
    spec.sockets.extend((!wish.mcp.is_empty()).then(|| setting.run_dir.gateway_socket(wish.id)));
    spec.visible.extend(wish.scratch.into_iter().flat_map(|scratch| [scratch.dir.clone(), scratch.link.clone()]));
    spec.visible.extend([wish.cwd.to_owned(), resolve(&needs.program)]);
    spec.visible.extend(grants.repository.iter().map(|repository| repository.top.clone()));
    spec.visible.extend(site.identity.map(|identity| identity.dir.clone()).into_iter().chain(needs.readable.clone()));
    // Resolving the trusted files takes time, and a launch that writes only in scratch cannot reach any.
    if !spec.outer.writable.iter().all(|dir| dir.starts_with(wish.home.scratch_root())) {
        let trusted = runtime::trusted_files(wish)
            .into_iter()
            .filter(|path| !grants.tracked_settings.contains(path))
            .chain(needs.read_only.iter().cloned())
            .chain(grants.repository.iter().flat_map(Repository::trusted_files));
        spec.read_only = trusted.chain(site.identity.map(Identity::manifest_file)).map(|path| resolve(&path)).collect();
    }
    if spec.hidden.iter().any(|dir| dir == wish.cwd) {
        return Err(format!("{} is hidden by the fence", wish.cwd.display()));
    }
    Ok(Confinement::Muster { spec: Box::new(spec), claim })
}

/// What no launch may write.
fn musters_own(setting: Setting<'_>) -> [(&Path, &'static str); 2] {
    [(setting.home.path(), "Muster's home"), (&setting.run_dir.0, "Muster's sockets")]
}

/// The first path under `[fence] hide` that exists. No gap stands for leaving one in sight.
fn to_hide(wish: &Wish) -> Option<PathBuf> {
    wish.config.fence.hide.iter().map(|path| path.expanded(Some(&wish.user_home()))).find(|path| path.exists())
}

/// The gaps of a grant, such as the user's home, that holds the agent's own files.
fn opened_by_grants(wish: &Wish, needs: &Needs, grants: &Grants) -> Vec<Gap> {
    let mut agents = needs.agent_writable.iter().chain(&needs.login_dir);
    match agents.any(|dir| !dir.starts_with(wish.home.path()) && containing(&grants.writable, dir).is_some()) {
        true => vec![Gap::Credentials, Gap::AgentState],
        false => Vec::new(),
    }
}

/// A fence that grants nothing, for Muster's own use of git.
pub(crate) fn bare_fence(setting: Setting) -> Result<Spec> {
    let outer = Layer { writable: Vec::new(), network: Network::On };
    let spec = fence::kernel(&setting.config.fence).and_then(|kernel| base_spec(setting, kernel, outer));
    let mut spec = spec.map_err(|why| {
        let message = format!("Muster runs git only inside its fence, and {why}");
        Error::unavailable(message, "Make a worktree yourself, and pass it with `--cwd`.")
    })?;
    // LFS may fetch over ssh. Nothing is signed, and a socket that is missing is told of with the launch.
    let named = setting.config.fence.sockets.iter().filter(|name| !matches!(name, SocketName::GpgAgent));
    spec.sockets.extend(named.filter_map(|name| sockets::locate(name, setting.env).ok()).flatten());
    Ok(spec)
}

fn base_spec(setting: Setting, kernel: Kernel, outer: Layer) -> Result<Spec, String> {
    let (config, user_home) = (&setting.config.fence, setting.user_home());
    let default_runtime_dir = format!("/run/user/{}", nix::unistd::geteuid());
    let runtime_dirs = var(setting.env, "XDG_RUNTIME_DIR").into_iter().chain([default_runtime_dir.as_str()]);
    let hidden = [setting.home.path().to_owned(), setting.run_dir.0.clone()]
        .into_iter()
        .chain(setting.hosts.iter().flat_map(|host| host.sockets(&setting.context(&host.describe()))))
        .chain(runtime::sockets(setting.env))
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
        [Some(setting.run_dir.0.clone()), Some(setting.home.path().to_owned()), user_home, Some("/var/tmp".into())];
    let canary =
        canaries.into_iter().flatten().map(|dir| resolve(&dir)).find(|dir| containing(&outer.writable, dir).is_none());
    let canary = canary.ok_or("everything would be writable")?;
    Ok(Spec { kernel, outer, tools: None, sockets, hidden, visible: Vec::new(), read_only: Vec::new(), copied, canary })
}

fn containing<'a>(roots: &'a [PathBuf], path: &Path) -> Option<&'a Path> {
    roots.iter().map(PathBuf::as_path).find(|root| path.starts_with(root))
}
