//! Reads what a launch of Claude Code depends on.

use std::path::PathBuf;

use super::config_dir::ConfigDir;
use super::project::LINKED;
use super::settings::Settings;
use super::{CREDENTIAL_VARIABLES, Claude, dropped, sandbox, trust};
use crate::error::{Error, Result};
use crate::fence::tool::Shell;
use crate::model::choice::{Gap, Sandbox};
use crate::model::record::Dropped;
use crate::model::var;
use crate::runtime::{Account, AgentProbes, CostReport, LoginCheck, ProbeContext, Requirements, Tools, setup};
use crate::sys::files::list_dir;

/// What [planning](super::plan) needs of the user's set-up.
pub(super) struct Setup {
    pub config: ConfigDir,
    pub settings: Settings,
    /// The shell for commands for which Claude Code names none.
    pub shell: PathBuf,
    /// The project's directories of skills.
    pub skill_dirs: Vec<PathBuf>,
    /// What the stand-in for the project links to.
    pub linked: Vec<PathBuf>,
    /// What is dropped, whatever the fence.
    pub dropped: Vec<Dropped>,
    /// What is in Muster's home, each with whether it is a directory.
    pub musters_home: Vec<(PathBuf, bool)>,
    /// The folder to mark as trusted.
    pub trust: Option<PathBuf>,
    /// The id for a new conversation.
    pub new_id: String,
}

pub(super) fn probe(context: &ProbeContext) -> Result<AgentProbes> {
    let (config, settings) = read_settings(context)?;
    let mut setup = Setup {
        shell: Shell::usual(context.env),
        skill_dirs: Vec::new(),
        linked: Vec::new(),
        dropped: Vec::new(),
        musters_home: Vec::new(),
        trust: None,
        new_id: uuid::Uuid::new_v4().to_string(),
        config,
        settings,
    };
    let requirements = requirements(context, &setup)?;
    if context.has_policy() {
        setup.read_project(context);
        setup.dropped = dropped::of_other_files(context, &setup.config, &setup.settings);
    }
    if context.request.sandbox == Sandbox::WorkspaceWrite {
        let parts = list_dir(context.home.path()).into_iter().chain([context.home.config()]);
        setup.musters_home = parts.map(|part| (part.clone(), part.is_dir())).collect();
    }
    if context.request.trust {
        setup.trust = Some(trust::folder(context, &setup.settings)?);
    } else {
        setup.trust = trust::inherited(context, &setup.config);
    }
    Ok(AgentProbes {
        requirements,
        login: login(context, &setup.config, &setup.settings),
        own_fence: Some(sandbox::own_fence(context, &setup.config, &setup.settings)),
        planner: Box::new(setup),
    })
}

pub(super) fn login_check(context: &ProbeContext) -> Result<LoginCheck> {
    read_settings(context).map(|(config, settings)| login(context, &config, &settings))
}

fn program(context: &ProbeContext) -> Result<PathBuf> {
    context.program("claude", Claude.how_to_install())
}

fn read_settings(context: &ProbeContext) -> Result<(ConfigDir, Settings)> {
    // A missing program is reported later, after what is wrong with the settings.
    let of_wrapper = program(context).ok().and_then(|program| ConfigDir::of_wrapper(context, &program));
    let config = of_wrapper.unwrap_or_else(|| ConfigDir::of(context.env, context.cwd));
    Settings::read(context, &config).map(|settings| (config, settings))
}

/// Whether the variable is set, by the caller or in the user's settings.
fn has_variable(context: &ProbeContext, settings: &Settings, name: &str) -> bool {
    var(context.env, name).is_some() || settings.user.variables().any(|(set, value)| set == name && !value.is_empty())
}

fn has_key(context: &ProbeContext, settings: &Settings) -> bool {
    CREDENTIAL_VARIABLES.iter().any(|name| has_variable(context, settings, name))
        || settings.user.values["apiKeyHelper"].is_string()
}

fn login(context: &ProbeContext, config: &ConfigDir, settings: &Settings) -> LoginCheck {
    if has_key(context, settings) || config.has_login_file() {
        return LoginCheck::Present;
    }
    // A project's key helper does not count where it is dropped.
    let sources = context.has_policy().then_some("--setting-sources=user");
    LoginCheck::Ask(sources.into_iter().chain(["auth", "status"]).map(str::to_owned).collect())
}

fn requirements(context: &ProbeContext, Setup { config, settings, .. }: &Setup) -> Result<Requirements> {
    let program = program(context)?;
    settings.check(context, config)?;
    if let Some(id) = context.request.resume.as_ref().filter(|id| config.transcript(context.cwd, id).is_none()) {
        return Err(Error::usage(
            format!("Claude Code has no conversation `{id}` under {}", config.dir.display()),
            "Give the `session_id` of its record, or use `muster resume`.",
        ));
    }
    let mut requirements = Requirements { program, tools: Tools::Wrapped, ..Requirements::default() };
    config.grant(context, has_key(context, settings), &mut requirements);
    let by_settings = || Some(settings.effective("/model")?.0.as_str()?.to_owned());
    requirements.default_model = var(context.env, "ANTHROPIC_MODEL").map(str::to_owned).or_else(by_settings);
    if context.limits_access() {
        requirements.access = super::access::of(context, config, settings, has_key(context, settings));
    }
    if context.is_task() {
        requirements.cost_report = CostReport::KeepsOwnCap;
    }
    if let Some(cache) = setup::aws_login_cache(context, has_variable(context, settings, "CLAUDE_CODE_USE_BEDROCK")) {
        requirements.agent_writable.push(cache);
        requirements.gaps.push(Gap::Credentials);
    }
    if context.request.sandbox.confines() {
        sandbox::carry_over(context, settings, &mut requirements);
    }
    Ok(requirements)
}

impl Setup {
    fn read_project(&mut self, context: &ProbeContext) {
        for dir in context.project_dirs() {
            self.skill_dirs.extend(Some(dir.join(".claude/skills")).filter(|skills| skills.exists()));
            // In the user's home, `.claude` is the user's own.
            if dir.join(".claude/settings.json") != self.settings.user.path {
                let servers = context.keeps_hooks().then(|| dir.join(".mcp.json"));
                let named = LINKED.iter().map(|name| dir.join(".claude").join(name)).chain(servers);
                self.linked.extend(named.filter(|path| path.exists()));
            }
        }
    }
}
