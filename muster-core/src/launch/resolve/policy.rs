//! What a remote caller, or an agent that launches helpers, may ask for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::level;
use super::options::Options;
use crate::config::{Config, Profile};
use crate::error::{Error, Result};
use crate::host::Description;
use crate::identity::Identity;
use crate::launch::LaunchEnv;
use crate::model::Env;
use crate::model::budget::Caps;
use crate::model::choice::{Enforcement, Fence, Gap, GitMode, Kind, Level, Network, Permissions, Sandbox};
use crate::model::duration::TimeLimit;
use crate::model::entry::{Entry, FenceStatus};
use crate::model::hosts::AllowedHost;
use crate::model::limits::{LimitOptions, Reach};
use crate::model::request::Request;
use crate::runtime::{Features, Runtime};

/// What a remote caller's launch always inherits.
const USUAL_VARIABLES: [&str; 7] = ["PATH", "HOME", "USER", "SHELL", "TMPDIR", "TERM", "LANG"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallerPolicy {
    pub is_delegated: bool,
    /// Never empty. The first is the default directory.
    pub roots: Vec<PathBuf>,
    ceiling: (Permissions, Sandbox),
    pub default_pair: (Permissions, Sandbox),
    /// Caps of the launches above a helper.
    pub caps: Caps,
    /// Its profile's or its parent's.
    limits: LimitOptions,
    /// Its parent's.
    reach: Option<Reach>,
    min_enforcement: Enforcement,
    refused_gaps: Vec<Gap>,
    is_offline: bool,
    may_trust: bool,
    mcp: Vec<String>,
    /// The identities that may be named, each with its runtime if it exists.
    identities: Vec<(String, Option<String>)>,
    /// The variables that pass, and those that are set. Without it, all pass.
    environment: Option<(Vec<String>, Env)>,
}

impl CallerPolicy {
    pub fn of_profile(env: LaunchEnv, profile: &Profile) -> Self {
        let user_home = env.user_home();
        let identity = |name: &crate::config::Name| {
            (name.to_string(), Identity::open(env.home, name).ok().map(|found| found.manifest.agent))
        };
        let min_enforcement = profile.min_enforcement();
        Self {
            is_delegated: false,
            caps: Caps::default(),
            limits: profile.limit_options(),
            reach: None,
            roots: profile.allowed_roots.iter().map(|root| root.resolved(user_home.as_deref())).collect(),
            ceiling: profile.level().pair(),
            default_pair: profile.level().pair(),
            min_enforcement,
            refused_gaps: (min_enforcement == Enforcement::Kernel).then_some(Gap::UnixSockets).into_iter().collect(),
            is_offline: false,
            may_trust: false,
            mcp: Vec::new(),
            identities: profile.identities.iter().map(identity).collect(),
            environment: Some((profile.env_allow.clone(), profile.env_defaults.clone())),
        }
    }

    pub fn of_parent(parent: &Entry) -> Result<Self> {
        let fence = parent.measured.as_ref().map(|measured| &measured.fence);
        if !parent.holds_slot() || !parent.request.allow_launch || (parent.sandbox.confines() && fence.is_none()) {
            return Err(Error::refused(
                format!("{} may not launch helpers", parent.label()),
                "It needs `--allow-launch`.",
            ));
        }
        let is_offline = fence.is_some_and(|fence| fence.network == Network::Off);
        let is_sealed_off = is_offline && fence.is_some_and(|fence| !fence.gaps.contains(&Gap::Network));
        let keeps_its_key = parent.fence().is_some_and(|fence| fence.gaps.contains(&Gap::OwnKeyFileTools));
        Ok(Self {
            is_delegated: true,
            caps: parent.job.caps.or(parent.job.caps_above),
            limits: parent.limits.clone(),
            reach: Some(parent.reach.clone()),
            roots: vec![parent.cwd.clone()],
            ceiling: (parent.permissions, parent.sandbox),
            default_pair: Level::Read.pair(),
            min_enforcement: parent.measured.as_ref().map_or(Enforcement::None, |measured| measured.enforcement),
            refused_gaps: is_sealed_off
                .then_some(Gap::Network)
                .into_iter()
                .chain(keeps_its_key.then_some(Gap::OwnKey))
                .collect(),
            is_offline,
            may_trust: parent.request.options.iter().any(|option| option == "auto-approve-path"),
            mcp: parent.mcp.clone(),
            identities: parent
                .request
                .identity
                .iter()
                .map(|name| (name.clone(), Some(parent.request.runtime.clone())))
                .collect(),
            environment: None,
        })
    }

    /// The policy for a command that the operator configured: the same environment, with no gap refused and no
    /// comparison with a parent's hosts and secrets.
    pub fn environment_only(self) -> Self {
        Self { refused_gaps: Vec::new(), reach: None, ..self }
    }

    fn refuse(&self, what: impl std::fmt::Display) -> Error {
        match self.is_delegated {
            true => Error::refused(format!("a helper may not have {what}"), "It gets at most what its parent has."),
            false => {
                Error::refused(format!("this requester may not have {what}"), "Its profile in config.toml decides.")
            }
        }
    }

    /// Why this caller may not make `request`, if it may not.
    ///
    /// Every field is named, with no `..`, so a new one does not compile until it is refused or admitted here.
    fn forbidden(&self, request: &Request, options: &Options, features: &Features, config: &Config) -> Option<String> {
        let Request {
            // These concern only the launch itself.
            prompt: _,
            name: _,
            title: _,
            model: _,
            queue: _,
            request_key: _,
            once: _,
            // It needs `worktree`, and finds only this caller's own launches.
            base: _,
            after: _,
            // These only end it sooner, or spend what its own prompt could.
            max_cost: _,
            max_tokens: _,
            attempts: _,
            retries: _,
            check_timeout: _,
            // It is refused with the job's other settings, unless it would run inside the fence.
            check: _,
            group,
            // These are refused with `open` and `resume`, which they need.
            terminal: _,
            fork_session: _,
            // These are checked once they are resolved: against `roots`, by `admit_host`, in `admit`, and as `options`.
            cwd: _,
            project: _,
            host: _,
            identity: _,
            options: _,
            // `admit_limits` checks them, once the limits of the config and of the caller are known.
            limits: _,
            // The runtime is judged by its features.
            runtime: _,
            on,
            kind,
            command,
            open,
            level,
            permissions,
            sandbox,
            fence,
            network,
            writable,
            unsealed,
            mcp,
            plugin,
            allow_launch,
            worktree,
            git,
            branch,
            idle_timeout,
            ttl,
            resume,
            executable,
            args,
            on_exit,
        } = request;
        let Options { trust, switches, metadata: _ } = options;
        if let Some(arg) =
            features.args.iter().find(|arg| arg.loads_code && args.iter().any(|word| word.starts_with(arg.flag)))
        {
            return Some(format!("`{}`", arg.flag));
        }
        let is_remote = !self.is_delegated;
        let is_read_only = self.ceiling.1 == Sandbox::ReadOnly;
        let wants_network = network.map_or(request.names_a_host(), |network| network == Network::On);
        let asks_for_normal = *level == Some(Level::Normal)
            || *permissions == Some(Permissions::Normal)
            || *sandbox == Some(Sandbox::Normal);
        let outlasts = |asked: &Option<TimeLimit>, most: TimeLimit| match (asked, most.duration()) {
            (Some(asked), Some(most)) if *kind == Kind::Session => asked.duration().is_none_or(|asked| asked > most),
            _ => false,
        };
        let forbidden = [
            (self.is_unchecked(features) && asks_for_normal, "the level `normal` for a runtime that never asks"),
            (is_remote && (permissions.is_some() || sandbox.is_some()), "`permissions` or `sandbox`"),
            (mcp.iter().flatten().any(|name| !self.mcp.contains(name)), "that `mcp` server"),
            (plugin.as_ref().is_some_and(|names| !names.is_empty()), "`plugin`"),
            ((*trust && !self.may_trust) || !switches.is_empty(), "those `options`"),
            (resume.is_some() || args.iter().any(|word| word.starts_with("--resume")), "`resume`"),
            (executable.is_some(), "`executable`"),
            (on_exit.is_some(), "a command at the end"),
            (*open, "`open`"),
            (fence.is_some_and(|fence| fence != Fence::Auto), "a choice of `fence`"),
            (is_remote && *allow_launch, "`allowLaunch`"),
            (wants_network && (self.is_offline || (is_remote && is_read_only)), "the network"),
            (worktree.is_some() && is_read_only, "a `worktree`"),
            // It would undo a `private` of the user's or the project's.
            (*git == Some(GitMode::Shared), "`git` set to `shared`"),
            // A branch with a name of its choice could pass for one of the user's.
            (branch.is_some(), "`branch`"),
            // `merge --group` would take its work.
            (group.is_some(), "`group`"),
            // There it would have all the rights of the user.
            (on.is_some(), "`on`"),
            (command.is_some(), "`command`"),
            (!writable.is_empty(), "`writable`"),
            (*unsealed, "`unsealed`"),
            (outlasts(ttl, config.session.ttl), "a `ttl` longer than the one under [session]"),
            (
                outlasts(idle_timeout, config.session.idle_timeout),
                "an `idleTimeout` longer than the one under [session]",
            ),
        ];
        forbidden.into_iter().find_map(|(is_asked, what)| is_asked.then(|| what.to_owned()))
    }

    /// At `normal` an agent's own settings hold it back. Nothing would hold back any other runtime.
    fn is_unchecked(&self, features: &Features) -> bool {
        !features.has_settings && self.ceiling.1 == Sandbox::Normal
    }

    /// Refuses a host that was asked for by name, unless the user's own launches could get it without naming
    /// it. The others may open a window.
    pub fn admit_host(&self, host: &Description, config: &Config) -> Result<()> {
        let is_default = config.host.as_ref().is_some_and(|name| name.trim().eq_ignore_ascii_case(&host.name));
        if host.rank.is_some() || host.headless || is_default {
            return Ok(());
        }
        Err(self.refuse(format_args!("the host `{}`", host.name)))
    }

    /// Refuses what only the user may ask for, and fills in what the policy decides.
    pub(super) fn admit(
        &self,
        request: &mut Request,
        options: &Options,
        runtime: &dyn Runtime,
        config: &Config,
    ) -> Result<()> {
        let features = runtime.features();
        if let Some(what) = self.forbidden(request, options, &features, config) {
            return Err(self.refuse(what));
        }
        if self.is_offline {
            request.network = Some(Network::Off);
        }
        if self.is_delegated {
            request.mcp.get_or_insert_default();
            request.plugin.get_or_insert_default();
        }
        if self.is_unchecked(&features) && !self.is_delegated {
            request.level.get_or_insert(Level::Read);
        }
        if request.identity.is_none() && runtime.account().is_some() {
            self.choose_identity(request)?;
        }
        let Some(name) = &request.identity else { return Ok(()) };
        match self.identities.iter().find(|(known, _)| known == name) {
            Some((_, Some(_))) => Ok(()),
            // The usual error would list the operator's other identities.
            Some((_, None)) => Err(Error::unavailable(
                format!("the identity `{name}` is granted, but is not set up"),
                "Run `muster setup-identity` on the machine itself.",
            )),
            None => Err(self.refuse(format_args!("the identity `{name}`"))),
        }
    }

    fn choose_identity(&self, request: &mut Request) -> Result<()> {
        match &self.identities[..] {
            [] => {}
            [(_, agent)] if self.is_delegated && agent.as_ref() != Some(&request.runtime) => {}
            // For another agent this fails, rather than fall back to the operator's own login.
            [(only, _)] => request.identity = Some(only.clone()),
            several => {
                let names: Vec<&str> = several.iter().map(|(name, _)| name.as_str()).collect();
                return Err(Error::usage(
                    "this requester has several identities",
                    format!("Name one of: {}.", names.join(", ")),
                ));
            }
        }
        Ok(())
    }

    /// The limits of this caller's launches, where the config has `configured`.
    pub(super) fn limits_over(&self, configured: &LimitOptions) -> LimitOptions {
        let allow_hosts = self.limits.allow_hosts.clone().or(configured.allow_hosts.clone());
        LimitOptions { allow_hosts, ..self.limits.over(configured) }
    }

    pub(super) fn admit_limits(&self, asked: &LimitOptions, ceiling: &LimitOptions) -> Result<()> {
        asked.beyond(ceiling).map_or(Ok(()), |what| Err(self.refuse(what)))
    }

    /// Refuses a helper whose agent needs a host or a secret that its parent lacks.
    pub fn admit_reach(&self, own: &Reach) -> Result<()> {
        let Some(parents) = &self.reach else { return Ok(()) };
        let refuse = |what: String, flag: &str| {
            let message = format!("a helper may not have {what}, which its agent needs and its parent lacks");
            Err(Error::refused(
                message,
                format!("Launch the parent's own agent, or give the parent `{flag}` for that."),
            ))
        };
        if let Some(listed) = &self.limits.allow_hosts {
            let is_new = |host: &&AllowedHost| !listed.iter().chain(&parents.endpoints).any(|had| had.covers(host));
            if let Some(host) = own.endpoints.iter().find(is_new) {
                return refuse(format!("the host `{host}`"), "--allow-host");
            }
        }
        match own.own_secrets.iter().find(|name| self.limits.hide_secrets && !parents.own_secrets.contains(name)) {
            Some(name) => refuse(format!("the secret `{name}`"), "--reveal"),
            None => Ok(()),
        }
    }

    /// The secrets that are hidden from its parent, if that is kept from any host or secret.
    pub fn limited_parent(&self) -> Option<&[PathBuf]> {
        self.reach.as_ref().filter(|_| self.limits.limit_access()).map(|reach| &reach.hidden[..])
    }

    pub fn admit_pair(&self, permissions: Permissions, sandbox: Sandbox) -> Result<()> {
        // Both enums are declared from the narrowest to the widest.
        let (most_permissions, most_sandbox) = self.ceiling;
        if permissions <= most_permissions && sandbox <= most_sandbox {
            return Ok(());
        }
        let asked = level::describe(permissions, sandbox);
        let ceiling = level::describe(most_permissions, most_sandbox);
        Err(self.refuse(format_args!("{asked}, which is wider than {ceiling}")))
    }

    /// Why a fence is too weak, if it is.
    pub fn objection(&self, fence_status: &FenceStatus) -> Option<String> {
        if fence_status.enforcement < self.min_enforcement {
            return Some(format!(
                "it gives `{}`, and this caller needs `{}`",
                fence_status.enforcement, self.min_enforcement
            ));
        }
        let gap = self.refused_gaps.iter().find(|gap| fence_status.fence.gaps.contains(gap))?;
        Some(format!("it leaves the gap `{gap}` open, which this caller may not have"))
    }

    /// Whether the launch gets every variable of its caller.
    pub fn passes_every_variable(&self) -> bool {
        self.environment.is_none()
    }

    pub fn narrow(&self, env: &mut Env) -> Result<()> {
        let Some((allowed, defaults)) = &self.environment else { return Ok(()) };
        env.retain(|name, _| USUAL_VARIABLES.contains(&name.as_str()) || allowed.contains(name));
        env.extend(defaults.clone());
        match ["PATH", "LANG"].into_iter().find(|name| crate::model::var(env, name).is_none()) {
            Some(name) => Err(Error::refused(
                format!("a requester's launch needs {name}, which is not set"),
                "Set it in the profile's `env_defaults`.",
            )),
            None => Ok(()),
        }
    }
}
