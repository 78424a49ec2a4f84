//! Plans a launch of Claude Code.
//!
//! It loads the user's own settings, skills and instructions as it does by hand, so their keys pass through no
//! hands of Muster's. On top of them come Muster's settings, which turn hooks off, and its [rules](super::rules).

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::config_dir::ConfigDir;
use super::rules::{self, Rules};
use super::settings::Settings;
use super::{CREDENTIAL_VARIABLES, Claude, Details, dropped, project, sandbox, trust};
use crate::error::{Error, Result};
use crate::fence::tool::{Shell, StandIn};
use crate::model::choice::{Permissions, Sandbox};
use crate::model::entry::Model;
use crate::model::record::Dropped;
use crate::model::var;
use crate::provision::NewFile;
use crate::provision::tools::ToolEnv;
use crate::runtime::args::Args;
use crate::runtime::{
    Account, Confinement, Invocation, LoginCheck, McpRelay, OwnFence, PlanContext, Planner, Requirements, Tools, setup,
};

pub(super) struct ClaudePlanner {
    config: ConfigDir,
    settings: Settings,
}

fn args(context: &PlanContext) -> Result<Args> {
    let allowed: &[&str] =
        if context.has_policy() { &["--effort", "--name"] } else { &["--effort", "--name", "--plugin-dir"] };
    Args::read(context.request, allowed)?.with_plain_model()
}

fn program(context: &PlanContext) -> Result<PathBuf> {
    context.program("claude", Claude.how_to_install())
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl ClaudePlanner {
    pub fn new(context: &PlanContext) -> Result<Self> {
        // A missing program is told of later, after what is wrong with the request.
        let of_wrapper = program(context).ok().and_then(|program| ConfigDir::of_wrapper(context, &program));
        let config = of_wrapper.unwrap_or_else(|| ConfigDir::of(context));
        Ok(Self { settings: Settings::read(context, &config)?, config })
    }

    /// Whether the variable is set, by the caller or in the user's settings.
    fn has_variable(&self, context: &PlanContext, name: &str) -> bool {
        var(context.env, name).is_some()
            || self.settings.user.variables().any(|(set, value)| set == name && !value.is_empty())
    }

    fn has_key(&self, context: &PlanContext) -> bool {
        CREDENTIAL_VARIABLES.iter().any(|name| self.has_variable(context, name))
            || self.settings.user.values["apiKeyHelper"].is_string()
    }

    /// The variables that are its own business.
    fn set_variables(&self, context: &PlanContext, confinement: &Confinement, invocation: &mut Invocation) {
        let mut variables = Vec::new();
        if context.sandbox.confines() {
            // It could not write an update, and would say so on every screen.
            variables.push(("DISABLE_AUTOUPDATER", "1".to_owned()));
        }
        if context.permissions == Permissions::Bypass && context.sandbox == Sandbox::WorkspaceWrite {
            // It refuses to bypass as root unless it is told that it is sandboxed, which it is.
            variables.push(("IS_SANDBOX", "1".to_owned()));
        }
        if let Some(scratch) = context.scratch {
            variables.push(("CLAUDE_CODE_TMPDIR", text(&scratch.temporary())));
            if confinement.wraps_tools() {
                let shell = invocation.shell.insert(Shell::ChosenOr(Shell::usual(context.env)));
                variables.push(("CLAUDE_CODE_SHELL_PREFIX", text(&shell.wrapper(&scratch.tool()))));
                // It would tell hooks of the stand-in.
                invocation.tool_env.insert("CLAUDE_PROJECT_DIR".into(), text(context.cwd));
            }
        }
        for (name, value) in variables {
            invocation.env.insert(name.to_owned(), value);
            invocation.private_env.push(name.to_owned());
        }
    }

    /// The variables under `env` in the user's settings win over the environment, so Muster sets its own again.
    fn pinned_variables(&self, context: &PlanContext, tools: &ToolEnv, invocation: &mut Invocation) -> Value {
        let (user, mut pinned) = (&self.settings.user, json!({}));
        for (name, value) in user.variables().filter(|_| context.sandbox.confines()) {
            if let Some(option) = tools.appended.get(name) {
                pinned[name] = format!("{value} {option}").into();
            } else if let Some(own) = invocation.env.get(name).or(tools.replaced.get(name)).filter(|own| **own != value)
            {
                pinned[name] = own.as_str().into();
                invocation.dropped.push(dropped::variable(name, &user.path));
            }
        }
        pinned
    }

    /// The arguments and settings that put the level in force.
    fn policy(
        &self,
        context: &PlanContext,
        confinement: &Confinement,
        tools: &ToolEnv,
        invocation: &mut Invocation,
    ) -> Result<(Vec<String>, Value)> {
        invocation.dropped = dropped::list(context, &self.config, &self.settings, confinement);
        let stand_in = project::stand_in(context, &self.settings, tools, invocation);
        // It starts hooks and MCP servers there.
        invocation.stand_in = Some(StandIn { dir: stand_in.clone(), real: context.cwd.to_owned() });
        let skills =
            context.project_dirs().into_iter().map(|dir| dir.join(".claude/skills")).filter(|dir| dir.exists());
        let skills: Vec<PathBuf> = skills.chain([context.setup_dir().join("project")]).collect();
        let skills: Vec<&Path> = skills.iter().map(PathBuf::as_path).collect();
        let rules = Rules::of(context, &self.config, &self.settings, confinement, &skills);
        let (sandbox, sandbox_policy) = sandbox::settings(context, &self.settings, confinement);

        let mode = rules::mode(context.permissions);
        let mut args =
            vec![format!("--permission-mode={mode}"), format!("--project-config-root={}", stand_in.display())];
        args.extend(context.is_sealed().then(|| "--strict-mcp-config".to_owned()));
        args.extend(rules.arguments(sandbox_policy)?);
        let mut settings = json!({
            "env": self.pinned_variables(context, tools, invocation),
            "permissions": {"defaultMode": mode, "additionalDirectories": context.request.writable, "deny": rules.deny},
            "sandbox": sandbox,
        });
        if context.permissions != Permissions::Bypass {
            // A subagent's file can ask for that mode.
            settings["permissions"]["disableBypassPermissionsMode"] = "disable".into();
        }
        if context.is_sealed() {
            settings["disableAllHooks"] = true.into();
        }
        if self.settings.user.values["tui"].is_null() {
            // Its offer of another renderer is a dialog.
            settings["tui"] = "default".into();
        }
        if confinement.wraps_tools() && var(context.env, "CLAUDE_CODE_SHELL_PREFIX").is_some() {
            invocation.dropped.push(Dropped::new(
                "the variable CLAUDE_CODE_SHELL_PREFIX",
                "the environment",
                "Muster's fence uses it. `--fence runtime` keeps yours.",
            ));
        }
        Ok((args, settings))
    }
}

/// The arguments that say which conversation it is, and with which model.
fn conversation_args(context: &PlanContext) -> Result<Vec<String>> {
    let (passed, new_id) = (args(context)?, uuid::Uuid::new_v4().to_string());
    let words: &[&str] = match (&context.request.resume, context.request.fork_session) {
        (Some(id), false) => &["--resume", id],
        (Some(id), true) => &["--resume", id, "--fork-session", "--session-id", &new_id],
        (None, _) => &["--session-id", &new_id],
    };
    let name = context.request.name.as_ref().filter(|_| passed.get("--name").is_none()).map(|name| ("--name", name));
    let model = passed.model.as_ref().map(|model| ("--model", model));
    let valued = name.into_iter().chain(model).map(|(flag, value)| format!("{flag}={value}"));
    Ok(words.iter().map(|&word| word.to_owned()).chain(valued).collect())
}

impl Planner for ClaudePlanner {
    fn requirements(&self, context: &PlanContext) -> Result<Requirements> {
        let (args, config) = (args(context)?, &self.config);
        let is_bypass = context.permissions == Permissions::Bypass;
        context.refuse(
            "Claude Code unless its permissions are `bypass`",
            &[(context.options.accept_bypass_warning && !is_bypass, "`accept-bypass-warning`")],
        )?;
        let program = program(context)?;
        self.settings.check(context, config)?;
        if let Some(id) = context.request.resume.as_ref().filter(|id| config.transcript(context.cwd, id).is_none()) {
            return Err(Error::usage(
                format!("Claude Code has no conversation `{id}` under {}", config.dir.display()),
                "Give the `session_id` of its record, or use `muster resume`.",
            ));
        }
        let mut requirements = Requirements {
            program,
            model: args.model.map(Model::Request),
            tools: Tools::Wrapped,
            ..Requirements::default()
        };
        config.grant(context, self.has_key(context), &mut requirements);
        if let Some(cache) = setup::aws_login_cache(context, self.has_variable(context, "CLAUDE_CODE_USE_BEDROCK")) {
            requirements.agent_writable.push(cache);
            requirements.gaps.push(crate::Gap::Credentials);
        }
        if context.sandbox.confines() {
            sandbox::carry_over(context, &self.settings, &mut requirements);
        }
        Ok(requirements)
    }

    fn login(&self, context: &PlanContext) -> LoginCheck {
        if self.has_key(context) || self.config.has_login_file() {
            return LoginCheck::Present;
        }
        // A project's key helper does not count where it is dropped.
        let sources = context.has_policy().then_some("--setting-sources=user");
        LoginCheck::Ask(sources.into_iter().chain(["auth", "status"]).map(str::to_owned).collect())
    }

    fn own_fence(&self, context: &PlanContext, _: &Requirements) -> Option<OwnFence> {
        Some(sandbox::own_fence(context, &self.config, &self.settings))
    }

    fn invocation(&self, context: &PlanContext, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        self.set_variables(context, confinement, &mut invocation);
        let (mut setup_args, mut settings) = match context.has_policy() {
            true => self.policy(context, confinement, tools, &mut invocation)?,
            false => (Vec::new(), json!({})),
        };
        setup_args.extend(args(context)?.others.iter().map(|(flag, value)| format!("{flag}={value}")));
        // `unattended` promises never to ask; neither does it about these.
        let is_unattended = context.permissions == Permissions::Bypass && context.sandbox.confines();
        if context.options.accept_bypass_warning || is_unattended {
            settings["skipDangerousModePermissionPrompt"] = true.into();
        }
        if context.options.accept_cross_session || is_unattended {
            settings["crossSessionInbound"] = "accept".into();
        }

        let mut args = Vec::new();
        if context.is_task() {
            args.extend(["-p", "--output-format", "stream-json", "--verbose"].map(str::to_owned));
        } else if let Some(scratch) = context.scratch.filter(|_| confinement.spec().is_some()) {
            // Left to itself it checks who owns each directory above its socket, and in a user namespace root's
            // directories are nobody's.
            args.push(format!("--messaging-socket-path={}", scratch.link.join("w/run/claude.sock").display()));
        }
        args.extend(conversation_args(context)?);
        args.extend(setup_args.iter().cloned());
        if !context.mcp.is_empty() {
            let server = |relay: &McpRelay| json!({"type": "stdio", "command": relay.program, "args": relay.args});
            let servers: serde_json::Map<_, _> =
                context.mcp.iter().map(|relay| (relay.name.clone(), server(relay))).collect();
            args.push(format!("--mcp-config={}", json!({"mcpServers": servers})));
        }
        if settings != json!({}) {
            // A file, since a pinned variable may hold a value of the user's.
            let path = context.setup_dir().join("settings.json");
            args.push(format!("--settings={}", path.display()));
            invocation.files.push(NewFile::text(path, settings.to_string()));
        }
        invocation.args = args;
        let trust = context.options.trust.then(|| trust::folder(context, &self.settings)).transpose()?;
        invocation.details = json!(Details { config: self.config.clone(), trust, setup_args });
        Ok(invocation)
    }
}
