//! What Muster's fence would be made of on this system.

use std::path::{Path, PathBuf};

use super::grants::Grants;
use crate::config::SocketName;
use crate::error::{Error, Result};
use crate::fence::{self, Kernel, Layer, Namespace, Spec};
use crate::git::Repository;
use crate::identity::Identity;
use crate::launch::LaunchEnv;
use crate::model::choice::Network;
use crate::model::var;
use crate::provision::sockets;
use crate::runtime::{ProbeContext, Requirements};
use crate::sys::files::resolve;
use crate::worktree::Git;

/// Sockets that run commands for whoever connects.
const SYSTEM_SOCKETS: [&str; 7] = [
    "/run/WSL",
    "/run/dbus",
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/containerd",
    "/run/podman",
    "/run/systemd/private",
];
/// The same, in the user's runtime directory.
const USER_SOCKETS: [&str; 4] = ["bus", "systemd", "docker.sock", "podman"];
/// Without these, a user from a directory service has no name.
const NAME_SERVICES: [&str; 2] = ["/var/lib/sss/pipes/nss", "/run/systemd/userdb"];

/// What all of a caller's fences have in common. Each path has its links resolved.
#[derive(Clone)]
pub(crate) struct SystemFence {
    pub kernel: Kernel,
    pub hidden: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub copied: Vec<PathBuf>,
    /// Directories in which to see a write fail. The first that is not granted is used.
    pub canaries: Vec<PathBuf>,
}

/// What the fence of one launch needs beside that.
#[derive(Default)]
pub(crate) struct LaunchFence {
    /// The agent's program and its login, which must not be hidden.
    pub program: PathBuf,
    pub login_dir: Option<PathBuf>,
    /// The sockets of its host, if that is not among the registered ones.
    pub host_sockets: Vec<PathBuf>,
    /// The files that would run code in a later, unconfined program.
    pub read_only: Vec<PathBuf>,
    /// The git directories that its repository reads from. They may be in Muster's home.
    pub git_dirs: Vec<PathBuf>,
    /// The first path under `[fence] hide` that exists. No gap can report one that stays visible, so a fence that
    /// cannot hide it is refused.
    pub to_hide: Option<PathBuf>,
}

impl SystemFence {
    /// Fails with the reason why there can be no fence.
    pub fn probe(env: LaunchEnv) -> Result<Self, String> {
        let config = &env.config.fence;
        let kernel = fence::kernel(config)?;
        let user_home = env.user_home();
        let default_runtime_dir = format!("/run/user/{}", nix::unistd::geteuid());
        let runtime_dirs = var(env.variables, "XDG_RUNTIME_DIR").into_iter().chain([default_runtime_dir.as_str()]);
        let hidden = [env.home.path().to_owned(), env.run_dir.0.clone()]
            .into_iter()
            .chain(env.hosts.iter().flat_map(|host| host.sockets(&env.context(&host.describe()))))
            .chain(env.runtimes.sockets(env.variables))
            .chain(SYSTEM_SOCKETS.map(PathBuf::from))
            .chain(runtime_dirs.flat_map(|dir| USER_SOCKETS.map(|name| Path::new(dir).join(name))))
            .chain(config.hide.iter().map(|path| path.expanded(user_home.as_deref())));
        let mut hidden: Vec<PathBuf> = hidden.map(|path| path.canonicalize().unwrap_or(path)).collect();
        hidden.sort_unstable();
        hidden.dedup();
        let sockets = NAME_SERVICES.iter().filter_map(|path| Path::new(path).canonicalize().ok()).collect();
        let is_root_unmapped = kernel.namespace() == Some(Namespace::User);
        let copied = if is_root_unmapped { fence::ssh::included_files() } else { Vec::new() };
        let canaries =
            [Some(env.run_dir.0.clone()), Some(env.home.path().to_owned()), user_home, Some("/var/tmp".into())];
        let canaries = canaries.into_iter().flatten().map(|dir| resolve(&dir)).collect();
        Ok(Self { kernel, hidden, sockets, copied, canaries })
    }

    /// The same, with a kind of fence that can grant each of `writable`.
    pub fn fit_to<'a>(self, writable: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self, String> {
        Ok(Self { kernel: fence::fit_kernel(self.kernel, writable)?, ..self })
    }

    /// The fence that grants `outer`, and no more.
    pub fn spec(&self, outer: Layer) -> Result<Spec, String> {
        let Self { kernel, hidden, sockets, copied, canaries } = self.clone();
        let canary = canaries.into_iter().find(|dir| !outer.writable.iter().any(|root| dir.starts_with(root)));
        let canary = canary.ok_or("everything would be writable")?;
        Ok(Spec {
            kernel,
            outer,
            tools: None,
            sockets,
            hidden,
            visible: Vec::new(),
            read_only: Vec::new(),
            copied,
            canary,
            proxied: None,
            has_cgroup: false,
        })
    }
}

impl LaunchFence {
    pub fn probe(
        env: LaunchEnv,
        context: &ProbeContext,
        requirements: &Requirements,
        grants: &Grants,
        identity: Option<&Identity>,
        host_sockets: &[PathBuf],
    ) -> Self {
        let mut read_only = Vec::new();
        // Resolving the trusted files takes time, and a launch that writes only in scratch cannot reach any.
        let mut writable = grants.writable.iter().chain(&requirements.agent_writable);
        if !writable.all(|dir| dir.starts_with(env.home.scratch_root())) {
            read_only.extend(env.runtimes.trusted_files(context));
            read_only.retain(|path| !grants.tracked_settings.contains(path));
            read_only.extend(requirements.read_only.iter().cloned());
            read_only.extend(context.repository.into_iter().flat_map(Repository::trusted_files));
            read_only.extend(identity.map(Identity::manifest_file));
        }
        let mut named = env.config.fence.hide.iter().map(|path| path.expanded(Some(context.user_home)));
        let shared = context.repository.map(|repository| repository.common_dir.clone());
        let shared = shared.filter(|dir| dir.starts_with(env.home.worktrees()));
        Self {
            git_dirs: shared.iter().flat_map(|dir| crate::worktree::lenders(dir)).chain(shared.clone()).collect(),
            program: resolve(&requirements.program),
            login_dir: requirements.login_dir.as_deref().map(resolve),
            host_sockets: host_sockets.iter().map(|path| resolve(path)).collect(),
            read_only: read_only.iter().map(|path| resolve(path)).collect(),
            to_hide: named.find(|path| path.exists()),
        }
    }
}

/// Git in a fence that grants nothing, for Muster's own use. `needs_fence` is whether a confined agent works, or has
/// worked, where it is to run.
pub(crate) fn git(env: LaunchEnv, needs_fence: bool) -> Result<Git> {
    env.run_dir.create()?;
    let outer = Layer::new(Vec::new(), Network::On);
    let mut spec = match SystemFence::probe(env).and_then(|system| system.spec(outer)) {
        Ok(spec) => spec,
        Err(_) if !needs_fence => return Git::new(None, env.variables),
        Err(why) => {
            let message = format!("Muster runs git on a confined agent's work only inside its fence, and {why}");
            return Err(Error::unavailable(message, "Use `--level normal`, or make a worktree yourself for `--cwd`."));
        }
    };
    // LFS may fetch over ssh. Nothing is signed, and a socket that is missing is reported with the launch.
    let named = env.config.fence.sockets.iter().filter(|name| !matches!(name, SocketName::GpgAgent));
    spec.sockets.extend(named.filter_map(|name| sockets::locate(name, env.variables).ok()).flatten());
    Git::new(Some(spec), env.variables)
}
