//! Which fence a launch gets, and what that leaves open. It fails closed.

use std::path::{Path, PathBuf};

use super::limits;
use crate::error::{Error, Result};
use crate::fence::{Kernel, Layer};
use crate::git::Repository;
use crate::launch::probe::Probes;
use crate::launch::resolve::CallerPolicy;
use crate::model::choice::{Enforcement, Fence, Gap, GitMode, Network, Permissions, Sandbox};
use crate::model::entry::FenceStatus;
use crate::model::record::FenceReport;
use crate::runtime::{Confinement, Denied, OwnFence, PlanContext, Tools};
use crate::sys::paths::RunDir;

pub(super) struct Containment<'a> {
    pub context: &'a PlanContext<'a>,
    pub probes: &'a Probes,
    pub policy: Option<&'a CallerPolicy>,
    pub run_dir: &'a RunDir,
    /// Why the agent's own sandbox failed its trial, if it has.
    pub failed_trial: Option<&'a String>,
}

impl Containment<'_> {
    pub fn decide(&self) -> Result<Confinement> {
        let request = self.context.request;
        if !request.sandbox.confines() {
            return Ok(Confinement::None);
        }
        // Mounts alone cannot put commands in a narrower layer, as a sandbox of the agent's own does.
        let is_weak =
            self.probes.system_fence.as_ref().is_ok_and(|fence| matches!(fence.kernel, Kernel::Mounts { .. }));
        let is_better = |own: &OwnFence| own.is_preferred || (is_weak && own.enforcement == Enforcement::Kernel);
        let candidates: &[Fence] = match (request.fence, &self.probes.agent.own_fence) {
            (Fence::Auto, Some(own)) if is_better(own) => &[Fence::Runtime, Fence::Muster],
            (Fence::Auto, Some(_)) => &[Fence::Muster, Fence::Runtime],
            (Fence::Auto | Fence::Muster, _) => &[Fence::Muster],
            (Fence::Runtime, _) => &[Fence::Runtime],
        };
        let mut objections = Vec::new();
        for by in candidates {
            let (whose, attempt) = match by {
                Fence::Runtime => (format!("the sandbox of {}", self.probes.title), self.by_runtime()),
                _ => ("Muster's fence".to_owned(), self.by_muster()),
            };
            match attempt {
                Ok(confinement) => return Ok(confinement),
                Err(why) => objections.push(format!("{whose} will not do: {why}")),
            }
        }
        let cure = match self.context.limits_access() {
            true => "Remove that cause (`muster doctor` says how), or launch without that limit.",
            false => {
                "Remove that cause (`muster doctor` says how), choose a fence with `--fence auto|muster|runtime`, or run \
                 unconfined with `--level normal`."
            }
        };
        Err(Error::unavailable(
            format!("the launch cannot be confined, so it was not made; {}", objections.join("; ")),
            cure,
        ))
    }

    /// Adds the gaps that come with the grants, and says why the result is not acceptable if it is not.
    fn vet(&self, enforcement: Enforcement, mut fence: FenceReport) -> Result<FenceStatus, String> {
        let context = self.context;
        let Probes { grants, agent, .. } = self.probes;
        let is_at_work = context.request.sandbox == Sandbox::WorkspaceWrite;
        if is_at_work || !grants.configured.is_empty() {
            // Whatever is kept read-only, a new repository or settings file can be made beside it.
            fence.gaps.extend([Gap::GitHooks, Gap::AgentSettings]);
        }
        let is_linked = match &context.request.worktree {
            Some(worktree) => worktree.git == GitMode::Shared,
            None => context.repository.is_some_and(Repository::is_linked_worktree),
        };
        if is_at_work && is_linked {
            fence.gaps.push(Gap::SharedGit);
        }
        // A grant such as the user's home holds the agent's own files.
        let mut agents = agent.requirements.agent_writable.iter().chain(&agent.requirements.login_dir);
        if agents.any(|dir| !dir.starts_with(context.home.path()) && containing(&grants.writable, dir).is_some()) {
            fence.gaps.extend([Gap::Credentials, Gap::AgentState]);
        }
        fence.gaps.retain(|gap| *gap != Gap::Network || fence.network == Network::Off);
        fence.gaps.sort_unstable();
        fence.gaps.dedup();
        if let Some(gap) = context.config.fence.refuse_gaps.iter().find(|gap| fence.gaps.contains(gap)) {
            return Err(format!("it leaves the gap `{gap}` open, which `[fence] refuse_gaps` forbids"));
        }
        let fence_status = FenceStatus { enforcement, fence };
        self.policy.and_then(|policy| policy.objection(&fence_status)).map_or(Ok(fence_status), Err)
    }

    fn by_runtime(&self) -> Result<Confinement, String> {
        let context = self.context;
        let Probes { grants, agent, launch_fence, .. } = self.probes;
        let own = agent.own_fence.as_ref().ok_or("there is none")?;
        if let Some(why) = &own.objection {
            return Err(why.clone());
        }
        if context.request.permissions == Permissions::Bypass {
            return Err("the level `unattended` runs only inside Muster's fence".into());
        }
        if let Some(why) = limits::need_musters_fence(context, self.probes) {
            return Err(why.into());
        }
        if context.keeps_hooks() {
            return Err("an unsealed launch's hooks and MCP servers would run outside it".into());
        }
        for (dir, what) in self.musters_own() {
            if let Some(root) = containing(&grants.writable, dir) {
                return Err(format!("{} holds {what}, which it cannot protect", root.display()));
            }
        }
        if let Some(path) = &launch_fence.to_hide {
            return Err(format!("it cannot hide {}, which `[fence] hide` names", path.display()));
        }
        let granted = grants.writable.iter().filter(|dir| containing(&own.withheld, dir).is_none());
        let tracked = grants.tracked_settings.iter().filter(|path| own.guarded.iter().any(|name| path.ends_with(name)));
        let fence = FenceReport {
            by: Fence::Runtime,
            writable: granted.chain(tracked.filter(|path| !grants.tracked_links.contains(path))).cloned().collect(),
            agent_writable: Vec::new(),
            network: context.request.network,
            gaps: own.gaps.clone(),
        };
        let fence_status = self.vet(own.enforcement, fence)?;
        self.failed_trial.cloned().map_or(Ok(Confinement::Runtime { fence_status }), Err)
    }

    fn by_muster(&self) -> Result<Confinement, String> {
        let context = self.context;
        let Probes { site, grants, agent, launch_fence, .. } = self.probes;
        let requirements = &agent.requirements;
        let network = context.request.network;
        let system = self.probes.system_fence.as_ref()?;
        if let Some(why) = &requirements.objection {
            return Err(why.clone());
        }
        let everything = [grants.writable.clone(), requirements.agent_writable.clone()].concat();
        self.require_exceptions(&everything, system.kernel.makes_exceptions())?;
        let is_layered = requirements.tools == Tools::Wrapped && system.kernel.nests();
        let mut gaps = [system.kernel.gaps(), requirements.gaps.clone()].concat();
        gaps.extend(requirements.gaps_in_one_layer.iter().filter(|_| !is_layered));
        if network == Network::Off && requirements.tools != Tools::Only && !is_layered {
            gaps.push(Gap::Network);
        }
        let (writable, agent_writable) = match is_layered {
            true => (grants.writable.clone(), requirements.agent_writable.clone()),
            false => (everything.clone(), Vec::new()),
        };
        gaps.extend(limits::key_gap(context, self.probes, is_layered, &writable));
        let fence_status =
            self.vet(Enforcement::Kernel, FenceReport { by: Fence::Muster, writable, agent_writable, network, gaps })?;

        let outer_network = if requirements.tools == Tools::Only { network } else { Network::On };
        let mut spec = system.spec(Layer::new(everything, outer_network))?;
        spec.tools = is_layered.then(|| Layer::new(grants.writable.clone(), network));
        if let Some(private) = context.repository.filter(|repository| repository.lender.is_some()) {
            // It lies inside another grant. A grant of its own would be a mount, which cannot be removed.
            for layer in [&mut spec.outer].into_iter().chain(&mut spec.tools) {
                let is_covered = layer.writable.contains(&private.top);
                layer.writable.retain(|dir| !is_covered || *dir != private.git_dir);
            }
        }
        spec.hidden.extend(launch_fence.host_sockets.iter().cloned());
        spec.hidden.extend(requirements.unreadable.iter().map(|denied| denied.path.clone()));
        spec.sockets.extend(context.sockets.iter().cloned());
        spec.sockets.extend((!context.mcp.is_empty()).then(|| self.run_dir.gateway_socket(context.request.id)));
        spec.visible
            .extend(context.scratch.into_iter().flat_map(|scratch| [scratch.dir.clone(), scratch.link.clone()]));
        spec.visible.extend([context.cwd.to_owned(), launch_fence.program.clone()]);
        spec.visible.extend(context.repository.map(|repository| repository.top.clone()));
        spec.visible.extend(launch_fence.git_dirs.iter().cloned());
        spec.visible.extend(site.identity.as_ref().map(|identity| identity.dir.clone()));
        spec.visible.extend(requirements.readable.iter().cloned());
        spec.read_only.clone_from(&launch_fence.read_only);
        limits::add(&mut spec, context, self.probes)?;
        if spec.hidden.iter().any(|dir| dir == context.cwd) {
            return Err(format!("{} is hidden by the fence", context.cwd.display()));
        }
        Ok(Confinement::Muster { spec: Box::new(spec), fence_status })
    }

    /// Refuses a fence that would have to protect or hide what it cannot.
    fn require_exceptions(&self, writable: &[PathBuf], makes_exceptions: bool) -> Result<(), String> {
        let launch_fence = &self.probes.launch_fence;
        for (dir, what) in self.musters_own() {
            if let Some(root) = containing(writable, dir).filter(|root| !makes_exceptions || *root == dir) {
                return Err(format!("{} holds {what}, which takes a mount namespace to protect", root.display()));
            }
        }
        if let Some(path) = launch_fence.to_hide.as_ref().filter(|_| !makes_exceptions) {
            return Err(format!("`[fence] hide` names {}, which takes a mount namespace to hide", path.display()));
        }
        for Denied { path, file } in &self.probes.agent.requirements.unreadable {
            let mut own = [&launch_fence.program].into_iter().chain(&launch_fence.login_dir);
            let why = match own.find(|own| own.starts_with(path)) {
                Some(own) => format!("the agent itself needs {}", own.display()),
                None if makes_exceptions => continue,
                None => "hiding it takes a mount namespace".to_owned(),
            };
            return Err(format!("{} denies reading {}, and {why}", file.display(), path.display()));
        }
        Ok(())
    }

    /// What no launch may write.
    fn musters_own(&self) -> [(&Path, &'static str); 2] {
        [(self.context.home.path(), "Muster's home"), (&self.run_dir.0, "Muster's sockets")]
    }
}

fn containing<'a>(roots: &'a [PathBuf], path: &Path) -> Option<&'a Path> {
    roots.iter().map(PathBuf::as_path).find(|root| path.starts_with(root))
}
