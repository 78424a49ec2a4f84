//! Plans a launch of Claude Code.
//!
//! It loads the user's own settings, skills and instructions as it does by hand, so Muster never handles the keys in
//! them. On top of them come Muster's settings, which turn hooks off, and its [rules](super::rules).

use std::path::Path;

use serde_json::{Value, json};

use super::probe::Setup;
use super::rules::{self, Rules};
use super::{ACCEPT_BYPASS_WARNING, ACCEPT_CROSS_SESSION, Details, dropped, project, sandbox};
use crate::error::Result;
use crate::fence::tool::{Shell, StandIn};
use crate::model::choice::{Permissions, Sandbox};
use crate::model::record::Dropped;
use crate::model::var;
use crate::provision::NewFile;
use crate::provision::tools::ToolEnv;
use crate::runtime::{Confinement, Invocation, McpRelay, PlanContext, Planner, ResolvedRequest};

fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

impl Setup {
    /// Sets the variables that only Claude Code is to see, and not its commands.
    fn set_variables(&self, context: &PlanContext, confinement: &Confinement, invocation: &mut Invocation) {
        let mut variables = Vec::new();
        if context.request.sandbox.confines() {
            // It could not write an update, and would say so on every screen.
            variables.push(("DISABLE_AUTOUPDATER", "1".to_owned()));
        }
        if context.request.permissions == Permissions::Bypass && context.request.sandbox == Sandbox::WorkspaceWrite {
            // It refuses to bypass as root unless it is told that it is sandboxed, which it is.
            variables.push(("IS_SANDBOX", "1".to_owned()));
        }
        if !context.is_task() {
            // That view hands the conversation to a process which Muster cannot follow.
            variables.push(("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1".to_owned()));
        }
        if let Some(scratch) = context.scratch {
            variables.push(("CLAUDE_CODE_TMPDIR", path_text(&scratch.temporary())));
            if confinement.wraps_tools() {
                let shell = invocation.shell.insert(Shell::ChosenOr(self.shell.clone()));
                variables.push(("CLAUDE_CODE_SHELL_PREFIX", path_text(&shell.wrapper(&scratch.tool()))));
                // Hooks would otherwise get the stand-in's path in place of the project's.
                invocation.tool_env.insert("CLAUDE_PROJECT_DIR".into(), path_text(context.cwd));
            }
        }
        for (name, value) in variables {
            invocation.env.insert(name.to_owned(), value);
            invocation.private_env.push(name.to_owned());
        }
    }

    /// The variables under `env` in the user's settings win over the environment, so Muster sets its own again.
    fn pinned_variables(&self, context: &PlanContext, tools: &ToolEnv, invocation: &mut Invocation) -> Value {
        let user = &self.settings.user;
        let mut pinned = json!({});
        for (name, value) in user.variables().filter(|_| context.request.sandbox.confines()) {
            if let Some(option) = tools.appended.get(name) {
                pinned[name] = format!("{value} {option}").into();
            } else if let Some(own) = invocation.env.get(name).or(tools.replaced.get(name)).filter(|own| **own != value)
            {
                pinned[name] = own.as_str().into();
                // The launch's proxy goes through the user's.
                if !super::access::is_proxy_variable(name) {
                    invocation.dropped.push(dropped::variable(name, &user.path));
                }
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
        invocation.dropped =
            [dropped::of_settings(context, &self.settings, confinement), self.dropped.clone()].concat();
        let stand_in = project::stand_in(context, &self.settings, &self.linked, tools, invocation);
        // It starts hooks and MCP servers there.
        invocation.stand_in = Some(StandIn { dir: stand_in.clone(), real: context.cwd.to_owned() });
        let rules = Rules::of(context, self, confinement);
        let (sandbox, sandbox_policy) = sandbox::settings(context, &self.settings, confinement);

        let mode = rules::mode(context.request.permissions);
        let mut args =
            vec![format!("--permission-mode={mode}"), format!("--project-config-root={}", stand_in.display())];
        args.extend(context.is_sealed().then(|| "--strict-mcp-config".to_owned()));
        args.extend(rules.arguments(sandbox_policy)?);
        let mut settings = json!({
            "env": self.pinned_variables(context, tools, invocation),
            "permissions": {"defaultMode": mode, "additionalDirectories": context.request.writable, "deny": rules.deny},
            "sandbox": sandbox,
        });
        if context.request.permissions != Permissions::Bypass {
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
fn conversation_args(request: &ResolvedRequest, new_id: &str) -> Vec<String> {
    let words: &[&str] = match (&request.resume, request.fork_session) {
        (Some(id), false) => &["--resume", id],
        (Some(id), true) => &["--resume", id, "--fork-session", "--session-id", new_id],
        (None, _) => &["--session-id", new_id],
    };
    let mut args: Vec<String> = words.iter().map(|&word| word.to_owned()).collect();
    if let Some(name) = request.name.as_ref().filter(|_| request.arg("--name").is_none()) {
        args.push(format!("--name={name}"));
    }
    args.extend(request.model_name().map(|model| format!("--model={model}")));
    args
}

impl Planner for Setup {
    fn invocation(&self, context: &PlanContext, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        self.set_variables(context, confinement, &mut invocation);
        let (mut setup_args, mut settings) = match context.has_policy() {
            true => self.policy(context, confinement, tools, &mut invocation)?,
            false => (Vec::new(), json!({})),
        };
        setup_args.extend(context.request.args.iter().map(|(flag, value)| format!("{flag}={value}")));
        // The level `unattended` never asks, so both of these questions are answered in advance.
        let is_unattended = context.request.permissions == Permissions::Bypass && context.request.sandbox.confines();
        if context.request.has_switch(ACCEPT_BYPASS_WARNING) || is_unattended {
            settings["skipDangerousModePermissionPrompt"] = true.into();
        }
        if context.request.has_switch(ACCEPT_CROSS_SESSION) || is_unattended {
            settings["crossSessionInbound"] = "accept".into();
        }

        if !context.is_task() {
            // A turn that was reported as failed must not go on hours later, when it may have been tried elsewhere.
            settings["autoContinueAtUsageLimit"] = false.into();
        }

        let is_default_memory = self.settings.effective("/autoMemoryDirectory").is_none();
        if let Some(dir) = self.config.memory_of_checkout(context).filter(|_| is_default_memory) {
            settings["autoMemoryDirectory"] = path_text(&dir).into();
        }

        let mut args = Vec::new();
        if context.is_task() {
            args.extend(["-p", "--output-format", "stream-json", "--verbose"].map(str::to_owned));
            // Only the end of its stream tells how many tokens a reply had.
            args.push("--include-partial-messages".to_owned());
            args.extend(context.request.limits.budget.cost_left.map(|dollars| format!("--max-budget-usd={dollars}")));
        } else if let Some(scratch) = context.scratch.filter(|_| confinement.spec().is_some()) {
            // Left to itself it checks who owns each directory above its socket, and in a user namespace root's
            // directories are nobody's.
            args.push(format!("--messaging-socket-path={}", scratch.link.join("w/run/claude.sock").display()));
        }
        args.extend(conversation_args(context.request, &self.new_id));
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
        invocation.details = json!(Details {
            config: self.config.clone(),
            trust: self.trust.clone(),
            setup_args,
            resume: context.request.resume.clone()
        });
        Ok(invocation)
    }
}
