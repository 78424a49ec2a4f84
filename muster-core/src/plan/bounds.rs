//! What a remote caller, or an agent that launches helpers, may ask for.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Setting, level};
use crate::config::Profile;
use crate::error::{Error, Result};
use crate::model::Env;
use crate::model::choice::{Enforcement, Fence, Gap, Level, Network, Permissions, Sandbox};
use crate::model::entry::{Entry, Measured};
use crate::model::request::Request;
use crate::resources::identity::Identity;
use crate::runtime::Options;

/// What a remote caller's launch always inherits.
const USUAL_VARIABLES: [&str; 7] = ["PATH", "HOME", "USER", "SHELL", "TMPDIR", "TERM", "LANG"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bounds {
    pub is_delegated: bool,
    /// Never empty. The first is the default directory.
    pub roots: Vec<PathBuf>,
    ceiling: (Permissions, Sandbox),
    pub default_pair: (Permissions, Sandbox),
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

impl Bounds {
    pub fn of_profile(setting: Setting, profile: &Profile) -> Self {
        let user_home = setting.user_home();
        let identity = |name: &crate::config::Name| {
            (name.to_string(), Identity::open(setting.home, name).ok().map(|found| found.manifest.agent))
        };
        let min_enforcement = profile.min_enforcement();
        Self {
            is_delegated: false,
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
        Ok(Self {
            is_delegated: true,
            roots: vec![parent.cwd.clone()],
            ceiling: (parent.permissions, parent.sandbox),
            default_pair: Level::Read.pair(),
            min_enforcement: parent.measured.as_ref().map_or(Enforcement::None, |measured| measured.enforcement),
            refused_gaps: is_sealed_off.then_some(Gap::Network).into_iter().collect(),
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

    /// The same environment, for a command that the operator configured.
    pub(super) fn environment_only(self) -> Self {
        Self { refused_gaps: Vec::new(), ..self }
    }

    fn refuse(&self, what: impl std::fmt::Display) -> Error {
        match self.is_delegated {
            true => Error::refused(format!("a helper may not have {what}"), "It gets at most what its parent has."),
            false => {
                Error::refused(format!("this requester may not have {what}"), "Its profile in config.toml decides.")
            }
        }
    }

    /// Refuses what only the user may ask for, and fills in what the bounds decide.
    pub(super) fn admit(&self, request: &mut Request, options: Options) -> Result<()> {
        let is_remote = !self.is_delegated;
        let is_read_only = self.ceiling.1 == Sandbox::ReadOnly;
        let is_agent = crate::runtime::get(&request.runtime, None).is_some_and(|runtime| runtime.agent().is_some());
        // At `normal` an agent's own settings hold it back. Nothing would hold back any other runtime.
        let is_unchecked = !is_agent && self.ceiling.1 == Sandbox::Normal;
        let asks_for_normal = request.level == Some(Level::Normal)
            || request.permissions == Some(Permissions::Normal)
            || request.sandbox == Some(Sandbox::Normal);
        let forbidden = [
            (is_unchecked && asks_for_normal, "the level `normal` for a runtime that never asks"),
            (is_remote && (request.permissions.is_some() || request.sandbox.is_some()), "`permissions` or `sandbox`"),
            (request.mcp.iter().flatten().any(|name| !self.mcp.contains(name)), "that `mcp` server"),
            (request.plugin.as_ref().is_some_and(|names| !names.is_empty()), "`plugin`"),
            (options != Options { trust: options.trust && self.may_trust, ..Options::default() }, "those `options`"),
            (request.resume.is_some() || request.args.iter().any(|word| word.starts_with("--resume")), "`resume`"),
            (request.args.iter().any(|word| word.starts_with("--plugin-dir")), "`--plugin-dir`"),
            (request.executable.is_some(), "`executable`"),
            (request.on_exit.is_some(), "a command at the end"),
            (request.open, "`open`"),
            (request.fence.is_some_and(|fence| fence != Fence::Auto), "a choice of `fence`"),
            (is_remote && request.allow_launch, "`allowLaunch`"),
            (request.network == Some(Network::On) && (self.is_offline || (is_remote && is_read_only)), "the network"),
            (request.worktree.is_some() && is_read_only, "a `worktree`"),
        ];
        if let Some((_, what)) = forbidden.iter().find(|(is_asked, _)| *is_asked) {
            return Err(self.refuse(what));
        }
        if self.is_offline {
            request.network = Some(Network::Off);
        }
        if self.is_delegated {
            request.mcp.get_or_insert_default();
            request.plugin.get_or_insert_default();
        }
        if is_unchecked && is_remote {
            request.level.get_or_insert(Level::Read);
        }
        if request.identity.is_none() && is_agent {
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

    pub(super) fn admit_pair(&self, permissions: Permissions, sandbox: Sandbox) -> Result<()> {
        let (most_permissions, most_sandbox) = self.ceiling;
        if permissions <= most_permissions && sandbox <= most_sandbox {
            return Ok(());
        }
        let (asked, ceiling) = (level::describe(permissions, sandbox), level::describe(most_permissions, most_sandbox));
        Err(self.refuse(format_args!("{asked}, which is wider than {ceiling}")))
    }

    /// Why a fence is too weak, if it is.
    pub(super) fn objection(&self, claim: &Measured) -> Option<String> {
        if claim.enforcement < self.min_enforcement {
            return Some(format!("it gives `{}`, and this caller needs `{}`", claim.enforcement, self.min_enforcement));
        }
        let gap = self.refused_gaps.iter().find(|gap| claim.fence.gaps.contains(gap))?;
        Some(format!("it leaves the gap `{gap}` open, which this caller may not have"))
    }

    pub(super) fn narrow(&self, env: &mut Env) -> Result<()> {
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
