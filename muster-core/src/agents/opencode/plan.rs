//! Plans a launch of OpenCode.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::config::{OpenCodeConfig, RULES_VARIABLE};
use super::dirs::Dirs;
use super::{Details, OVERLAY_VARIABLE, OpenCode, PASSWORD_VARIABLE, overlay, project, unknown_model};
use crate::error::{Error, Result};
use crate::fence::tool::Shell;
use crate::model::choice::{Enforcement, Gap};
use crate::model::command::SlashCommand;
use crate::model::entry::Model;
use crate::model::var;
use crate::provision::tools::ToolEnv;
use crate::runtime::args::Args;
use crate::runtime::{
    Account, Confinement, Invocation, LoginCheck, OwnFence, PlanContext, Planner, Requirements, Tools, setup,
};

/// Linux refuses a variable of 128 KiB, and a session adds a little.
const OVERLAY_BYTES: usize = 126 << 10;

pub(super) struct OpenCodePlanner {
    dirs: Dirs,
    config: OpenCodeConfig,
}

fn args(context: &PlanContext) -> Result<Args> {
    Args::read(context.request, &["--agent", "--variant"])
}

fn model(context: &PlanContext) -> Result<Option<Model>> {
    let model = args(context)?.model.map(Model::Request).or(context.config.opencode.model.clone().map(Model::Config));
    let Some(name) = model.as_ref().map(Model::name) else { return Ok(None) };
    let Some((provider, id)) = name.split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty())
    else {
        return Err(Error::usage(format!("the model `{name}` names no provider"), "OpenCode takes `provider/model`."));
    };
    match context
        .config
        .opencode
        .provider
        .get(provider)
        .and_then(|declared| declared.models.as_ref())
        .map(|models| models.table())
    {
        Some(listed) if !listed.contains_key(id) => {
            Err(unknown_model(name, listed.keys().map(|id| format!("{provider}/{id}"))))
        }
        _ => Ok(model),
    }
}

impl OpenCodePlanner {
    pub fn new(context: &PlanContext) -> Result<Self> {
        let dirs = Dirs::of(context);
        Ok(Self { config: OpenCodeConfig::read(context, &dirs.config)?, dirs })
    }

    /// It loads the project's plugin files even when told to ignore the project.
    fn project_plugin(&self) -> Option<PathBuf> {
        project::files_in(&self.config.project_dirs, ["plugin", "plugins"]).into_iter().next()
    }

    /// The shell that it would run commands in by hand.
    fn shell(&self, context: &PlanContext) -> Shell {
        let named = self.config.of_user("shell").as_str().filter(|name| !name.is_empty()).or(var(context.env, "SHELL"));
        let posix = named.filter(|name| !["fish", "nu"].iter().any(|other| Path::new(name).ends_with(other)));
        let found = posix.and_then(|name| which::which_in(name, var(context.env, "PATH"), "/").ok());
        Shell::At(found.unwrap_or_else(|| Shell::usual(context.env)))
    }
}

fn task_args(context: &PlanContext, passed: &Args, model: Option<&str>) -> Result<Vec<String>> {
    let request = context.request;
    let command = request.command.as_deref().map(SlashCommand::parse).transpose()?;
    let valued = [
        ("model", model),
        ("variant", passed.get("--variant")),
        ("title", request.name.as_deref().filter(|_| request.resume.is_none())),
        ("session", request.resume.as_deref()),
        ("command", command.as_ref().map(|command| command.name.as_str())),
    ];
    let mut args: Vec<String> = ["run", "--format=json", "--print-logs", "--log-level=ERROR"].map(str::to_owned).into();
    args.extend(valued.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
    args.extend(request.fork_session.then(|| "--fork".to_owned()));
    Ok(args)
}

impl Planner for OpenCodePlanner {
    fn requirements(&self, context: &PlanContext) -> Result<Requirements> {
        context.refuse_options_of_others("OpenCode")?;
        let model = model(context)?;
        let program = context.program("opencode", OpenCode.how_to_install())?;
        if matches!(self.login(context), LoginCheck::Absent) {
            return Err(Error::unavailable(
                "OpenCode is not logged in: it has no model and no login, and would fall back to a hosted one",
                "Pass `--model provider/model`, set `model` under [opencode] in config.toml, or run `opencode auth login`.",
            ));
        }
        let mut requirements = Requirements { program, model, tools: Tools::Wrapped, ..Requirements::default() };
        self.dirs.grant(context, &mut requirements);
        if let Some(cache) =
            setup::aws_login_cache(context, !self.config.of_user("provider")["amazon-bedrock"].is_null())
        {
            requirements.agent_writable.push(cache);
            requirements.gaps.push(Gap::Credentials);
        }
        requirements.readable.extend(overlay::plugin_files(context));
        // A plugin runs in its own process, which has the network and its state.
        requirements
            .gaps
            .extend(self.project_plugin().iter().flat_map(|_| [Gap::Network, Gap::AgentState, Gap::Credentials]));
        Ok(requirements)
    }

    /// Whether anything gives it a model of the user's choosing. Its hosted free models are there for anyone.
    fn login(&self, context: &PlanContext) -> LoginCheck {
        let is_key =
            |name: &String| name.ends_with("_API_KEY") || name == "OPENCODE_AUTH_CONTENT" || name.starts_with("AWS_");
        let mut layers = self.config.user.iter().chain(self.config.project.iter().filter(|_| !context.has_policy()));
        let signs = [
            context.env.keys().any(is_key),
            layers.any(|layer| !layer.values["model"].is_null() || !layer.values["provider"].is_null()),
            self.dirs.login().exists() || self.dirs.state.join("model.json").exists(),
            !context.config.opencode.provider.is_empty(),
            !matches!(model(context), Ok(None)),
        ];
        if signs.contains(&true) { LoginCheck::Present } else { LoginCheck::Absent }
    }

    fn own_fence(&self, _: &PlanContext, _: &Requirements) -> Option<OwnFence> {
        use Gap::{AgentProcess, AgentState, Credentials, FileMetadata, Network, Signals, Terminals, UnixSockets};
        Some(OwnFence {
            is_preferred: false,
            enforcement: Enforcement::ToolPolicy,
            gaps: vec![AgentProcess, AgentState, Credentials, FileMetadata, Network, Signals, Terminals, UnixSockets],
            withheld: Vec::new(),
            guarded: &[],
            objection: self.project_plugin().map(|plugin| format!("{} would run outside it", plugin.display())),
            probe: None,
        })
    }

    fn invocation(&self, context: &PlanContext, confinement: &Confinement, _: &ToolEnv) -> Result<Invocation> {
        let (passed, model, request) = (args(context)?, model(context)?, context.request);
        let model = model.as_ref().map(Model::name);
        let mut invocation = Invocation::default();
        let mut overlay = overlay::make(context, confinement, &self.config, model, &mut invocation)?;
        self.dirs.arrange(context, confinement, &mut invocation);
        if context.has_policy() {
            let flags = ["OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_DISABLE_AUTOUPDATE"];
            invocation.env.extend(flags.map(|name| (name.to_owned(), "1".to_owned())));
            // Its rules are in the overlay now, before the level's.
            invocation.env.extend(var(context.env, RULES_VARIABLE).map(|_| (RULES_VARIABLE.to_owned(), String::new())));
        }
        if let Some(scratch) = context.scratch.filter(|_| confinement.wraps_tools()) {
            let wrapper = invocation.shell.insert(self.shell(context)).wrapper(&scratch.tool());
            invocation.env.insert("SHELL".into(), wrapper.to_string_lossy().into_owned());
            overlay.config["shell"] = json!(wrapper);
        }
        let text = overlay.config.to_string();
        if text.len() > OVERLAY_BYTES {
            return Err(Error::refused(
                "the project's OpenCode config, with the rules that Muster must state again, is larger than 126 KiB",
                "Move long prompts into Markdown files, shorten the rules, or use `--level normal`.",
            ));
        }
        invocation.env.insert(OVERLAY_VARIABLE.into(), text);
        invocation.private_env = invocation.env.keys().cloned().chain([PASSWORD_VARIABLE.to_owned()]).collect();

        let agent = passed.get("--agent").map(str::to_owned);
        invocation.args = if context.is_task() { task_args(context, &passed, model)? } else { Vec::new() };
        invocation.args.extend(agent.iter().map(|agent| format!("--agent={agent}")));
        invocation.args.extend(overlay.is_pure.then(|| "--pure".to_owned()));
        invocation.details = json!(Details {
            agent,
            has_model: model.is_some(),
            variant: passed.get("--variant").map(str::to_owned),
            resume: request.resume.clone().map(|id| (id, request.fork_session)),
            name: request.name.clone(),
            only_servers: context.is_sealed().then_some(overlay.servers),
        });
        Ok(invocation)
    }
}
