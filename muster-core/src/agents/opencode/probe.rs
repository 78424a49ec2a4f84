//! Reads what a launch of OpenCode depends on.

use std::path::{Path, PathBuf};

use super::OpenCode;
use super::config::{Layers, PLUGIN_DIRS, files_in};
use super::dirs::{Contents, Dirs};
use super::overlay::{self, Overlay};
use super::own_keys::OwnKeys;
use crate::error::{Error, Result};
use crate::fence::tool::Shell;
use crate::model::choice::{Enforcement, Gap};
use crate::model::var;
use crate::runtime::{
    Account, AgentProbes, CostReport, Invocation, LoginCheck, OwnFence, ProbeContext, Requirements, Tools, setup,
};

/// What [planning](super::plan) needs of the user's set-up.
pub(super) struct Setup {
    pub dirs: Dirs,
    pub contents: Contents,
    pub layers: Layers,
    pub overlay: Overlay,
    /// The files that the overlay names, and what it drops.
    pub for_overlay: Invocation,
    pub shell: Shell,
    /// See [`Details::needs_own_price`](super::Details::needs_own_price).
    pub needs_own_price: bool,
}

pub(super) fn probe(context: &ProbeContext) -> Result<AgentProbes> {
    let keys = OwnKeys::of(context.config)?;
    let dirs = Dirs::of(context);
    let layers = Layers::read(context, &dirs.config)?;
    let program = context.program("opencode", OpenCode.how_to_install())?;
    if !has_model(context, &keys, &dirs, &layers) {
        return Err(Error::unavailable(
            "OpenCode is not logged in: it has no model and no login, and would fall back to a hosted one",
            "Pass `--model provider/model`, set `model` under [opencode] in config.toml, or run `opencode auth login`.",
        ));
    }
    let mut requirements = Requirements { program, tools: Tools::Wrapped, ..Requirements::default() };
    dirs.grant(context, &mut requirements);
    if context.limits_access() {
        requirements.access = super::access::of(context, &keys, &dirs, &layers);
    }
    requirements.default_model = layers.of_user("model").as_str().map(str::to_owned);
    let model = context.request.model_name().or(requirements.default_model.as_deref());
    let needs_own_price =
        context.request.limits.budget.needs_cost && model.and_then(|name| context.config.price(name)).is_none();
    // It reports 0 for a model that the user has added without a price.
    let is_unpriced = model.and_then(|name| name.split_once('/')).is_some_and(|(provider, name)| {
        let provider = &layers.of_user("provider")[provider];
        !provider["npm"].is_null() && provider["models"][name]["cost"].is_null()
    });
    if !is_unpriced {
        requirements.cost_report = CostReport::EachCall;
    }
    if let Some(cache) = setup::aws_login_cache(context, !layers.of_user("provider")["amazon-bedrock"].is_null()) {
        requirements.agent_writable.push(cache);
        requirements.gaps.push(Gap::Credentials);
    }
    requirements.readable.extend(overlay::plugin_files(context, &keys));
    // It loads the project's plugin files even when told to ignore the project.
    let project_plugin = files_in(&layers.project_dirs, PLUGIN_DIRS).into_iter().next();
    if project_plugin.is_some() {
        // A plugin runs in its own process, which has the network and its state.
        requirements.gaps.extend([Gap::Network, Gap::AgentState, Gap::Credentials]);
    }
    let mut for_overlay = Invocation::default();
    let overlay = overlay::make(context, &keys, &layers, &mut for_overlay)?;
    let setup = Setup {
        contents: dirs.contents(context),
        shell: shell(context, &layers),
        dirs,
        layers,
        overlay,
        for_overlay,
        needs_own_price,
    };
    let own_fence = Some(own_fence(project_plugin));
    Ok(AgentProbes { requirements, login: LoginCheck::Present, own_fence, planner: Box::new(setup) })
}

pub(super) fn login_check(context: &ProbeContext) -> Result<LoginCheck> {
    let dirs = Dirs::of(context);
    let has_model = has_model(context, &OwnKeys::of(context.config)?, &dirs, &Layers::read(context, &dirs.config)?);
    Ok(if has_model { LoginCheck::Present } else { LoginCheck::Absent })
}

/// Whether anything gives it a model of the user's choosing. Its hosted free models are there for anyone.
fn has_model(context: &ProbeContext, keys: &OwnKeys, dirs: &Dirs, layers: &Layers) -> bool {
    let is_key =
        |name: &String| name.ends_with("_API_KEY") || name == "OPENCODE_AUTH_CONTENT" || name.starts_with("AWS_");
    let mut loaded = layers.user.iter().chain(layers.project.iter().filter(|_| !context.has_policy()));
    context.request.model.is_some()
        || !keys.opencode.provider.is_empty()
        || context.env.keys().any(is_key)
        || loaded.any(|layer| !layer.values["model"].is_null() || !layer.values["provider"].is_null())
        || dirs.login().exists()
        || dirs.state.join("model.json").exists()
}

/// The shell that it would run commands in by hand.
fn shell(context: &ProbeContext, layers: &Layers) -> Shell {
    let named = layers.of_user("shell").as_str().filter(|name| !name.is_empty()).or(var(context.env, "SHELL"));
    let posix = named.filter(|name| !["fish", "nu"].iter().any(|other| Path::new(name).ends_with(other)));
    let found = posix.and_then(|name| which::which_in(name, var(context.env, "PATH"), "/").ok());
    Shell::At(found.unwrap_or_else(|| Shell::usual(context.env)))
}

/// It has only rules for its tools, and no sandbox of the kernel's.
fn own_fence(project_plugin: Option<PathBuf>) -> OwnFence {
    use Gap::{AgentProcess, AgentState, Credentials, FileMetadata, Network, Signals, Terminals, UnixSockets};
    OwnFence {
        is_preferred: false,
        enforcement: Enforcement::ToolPolicy,
        gaps: vec![AgentProcess, AgentState, Credentials, FileMetadata, Network, Signals, Terminals, UnixSockets],
        withheld: Vec::new(),
        guarded: &[],
        objection: project_plugin.map(|plugin| format!("{} would run outside it", plugin.display())),
        trial: None,
        trial_inputs: None,
    }
}
