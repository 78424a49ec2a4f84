//! Claude Code.

mod account;
mod config_dir;
mod observer;
mod session;
mod settings;
mod task;
mod transcript;
mod trust;

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::config_dir::ConfigDir;
use super::args::Args;
use super::{
    Agent, Confinement, Conversation, Invocation, McpRelay, Needs, OwnFence, Runtime, Stage, TaskReader, Tools, Wish,
};
use crate::error::{Error, Result};
use crate::fence;
use crate::model::choice::{Enforcement, Gap, Permissions, Sandbox};
use crate::model::entry::Model;
use crate::model::var;

/// What addresses call it.
const ADDRESS: &str = "claude-code";
/// Any of these stands for a login.
const CREDENTIAL_VARIABLES: [&str; 6] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
];

pub(super) struct Claude;

#[derive(Serialize, Deserialize)]
struct Details {
    config: ConfigDir,
    /// The folder to mark as trusted.
    trust: Option<PathBuf>,
    is_sealed: bool,
}

/// The conversation to go on with, and whether in a copy.
fn resumed<'a>(wish: &'a Wish) -> Option<(&'a str, bool)> {
    let id = wish.request.resume.as_deref()?;
    Some((id, wish.request.fork_session))
}

fn args(wish: &Wish) -> Result<Args> {
    let allowed: &[&str] =
        if wish.is_sealed() { &["--effort", "--name"] } else { &["--effort", "--name", "--plugin-dir"] };
    Args::read(wish.request, allowed)?.with_plain_model()
}

/// Claude Code reads a leading `!` or `/` as a command, and a lone word may be a subcommand. A
/// character in front makes each of them text; before a slash, a space is not enough.
fn as_text(prompt: &str) -> String {
    match prompt.trim_start().chars().next() {
        Some('/') => format!("\\{}", prompt.trim_start()),
        Some('!' | '#' | '&') => format!(" {prompt}"),
        _ if !prompt.contains(char::is_whitespace) => format!(" {prompt}"),
        _ => prompt.to_owned(),
    }
}

#[async_trait(?Send)]
impl Runtime for Claude {
    fn title(&self) -> &str {
        "Claude Code"
    }

    fn markers(&self) -> &[&str] {
        &[
            "AI_AGENT",
            "CLAUDECODE*",
            "CLAUDE_CODE_CHILD_*",
            "CLAUDE_CODE_ENTRYPOINT",
            "CLAUDE_CODE_EXECPATH",
            "CLAUDE_CODE_MESSAGING_*",
            "CLAUDE_CODE_SESSION_*",
            "CLAUDE_CODE_SSE_PORT",
            "CLAUDE_CODE_STARTER_*",
            "CLAUDE_EFFORT",
            "CLAUDE_ENV_FILE",
            "CLAUDE_PID",
            "CLAUDE_PROJECT_DIR",
            "MCP_*",
        ]
    }

    fn sockets(&self, env: &crate::model::Env) -> Vec<PathBuf> {
        config_dir::inboxes(env)
    }

    fn trusted_files(&self, wish: &Wish) -> Vec<PathBuf> {
        ConfigDir::of(wish).trusted_files(wish.cwd)
    }

    fn agent(&self) -> Option<&dyn Agent> {
        Some(self)
    }

    fn needs(&self, wish: &Wish) -> Result<Needs> {
        let args = args(wish)?;
        let is_bypass = wish.permissions == Permissions::Bypass;
        wish.refuse(
            "Claude Code unless its permissions are `bypass`",
            &[(wish.options.accept_bypass_warning && !is_bypass, "`accept-bypass-warning`")],
        )?;
        let program = wish.program("claude", self.how_to_install())?;
        let config = ConfigDir::of(wish);
        settings::check(wish, &config)?;
        if let Some((id, _)) = resumed(wish).filter(|(id, _)| config.transcript(wish.cwd, id).is_none()) {
            return Err(Error::usage(
                format!("Claude Code has no conversation `{id}` under {}", config.dir.display()),
                "Give the `session_id` of its record, or use `muster resume`.",
            ));
        }
        let mut needs =
            Needs { program, model: args.model.map(Model::Request), tools: Tools::Wrapped, ..Needs::default() };
        config.grant(wish, &mut needs);
        Ok(needs)
    }

    fn own_fence(&self, wish: &Wish, _: &Needs) -> Option<OwnFence> {
        let find = |name| {
            which::which_in(name, var(wish.env, "PATH"), "/")
                .map_err(|_| format!("its sandbox needs `{name}`, which is not on PATH"))
        };
        // Its sandbox cannot be run without a model, so the probe runs what it is built on.
        let mechanism = if cfg!(target_os = "macos") { Ok(PathBuf::new()) } else { find("socat").and(find("bwrap")) };
        let probe = move |inside: &std::path::Path| {
            let (program, inside) = (mechanism.clone()?.to_string_lossy().into_owned(), inside.to_string_lossy());
            let profile =
                format!("(version 1)(allow default)(deny file-write*)(allow file-write* (subpath {}))", json!(inside));
            let argv: &[&str] = match program.as_str() {
                "" => &["/usr/bin/sandbox-exec", "-p", &profile],
                bwrap => {
                    &[bwrap, "--ro-bind", "/", "/", "--dev", "/dev", "--bind", &inside, &inside, "--unshare-net", "--"]
                }
            };
            Ok(argv.iter().map(|&word| word.to_owned()).collect())
        };
        Some(OwnFence {
            is_preferred: cfg!(target_os = "macos"),
            enforcement: Enforcement::Kernel,
            gaps: vec![Gap::UnixSockets, Gap::AgentProcess],
            withheld: vec![ConfigDir::of(wish).dir.join("projects")],
            objection: None,
            probe: Some(Box::new(probe)),
        })
    }

    fn invocation(&self, wish: &Wish, confinement: &Confinement) -> Result<Invocation> {
        let (passed, config) = (args(wish)?, ConfigDir::of(wish));
        let mut invocation = Invocation::default();
        let mut push = |words: &[&str]| invocation.args.extend(words.iter().map(|&word| word.to_owned()));
        if wish.is_task() {
            push(&["-p", "--output-format", "stream-json", "--verbose"]);
        }
        let new_id = uuid::Uuid::new_v4().to_string();
        match resumed(wish) {
            Some((id, false)) => push(&["--resume", id]),
            Some((id, true)) => push(&["--resume", id, "--fork-session", "--session-id", &new_id]),
            None => push(&["--session-id", &new_id]),
        }
        let name = wish.request.name.as_ref().filter(|_| passed.get("--name").is_none()).map(|name| ("--name", name));
        let model = passed.model.as_ref().map(|model| ("--model", model));
        for (flag, value) in
            name.into_iter().chain(model).chain(passed.others.iter().map(|(flag, value)| (flag.as_str(), value)))
        {
            push(&[&format!("{flag}={value}")]);
        }
        if wish.is_sealed() {
            push(&["--tools", "default", "--permission-mode", settings::mode(wish.permissions)]);
            push(&["--setting-sources", "", "--strict-mcp-config"]);
            // Without setting sources it forgets the project's instructions, unless they come this way.
            for dir in settings::instruction_dirs(wish) {
                push(&["--add-dir", &dir.to_string_lossy()]);
            }
        }
        if !wish.mcp.is_empty() {
            let server = |relay: &McpRelay| json!({"type": "stdio", "command": relay.program, "args": relay.args});
            let servers: serde_json::Map<_, _> =
                wish.mcp.iter().map(|relay| (relay.name.clone(), server(relay))).collect();
            push(&[&format!("--mcp-config={}", json!({"mcpServers": servers}))]);
        }
        if let Some(settings) = settings::for_launch(wish, &config, confinement) {
            push(&["--settings", &settings.to_string()]);
        }
        let mut set = |name: &str, value: &str| {
            invocation.env.insert(name.to_owned(), value.to_owned());
            invocation.private_env.push(name.to_owned());
        };
        if wish.is_sealed() {
            set("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1");
        }
        if wish.sandbox.confines() {
            // It could not write an update, and would say so on every screen.
            set("DISABLE_AUTOUPDATER", "1");
        }
        if wish.permissions == Permissions::Bypass && wish.sandbox == Sandbox::WorkspaceWrite {
            // It refuses to bypass as root unless it is told that it is sandboxed, which it is.
            set("IS_SANDBOX", "1");
        }
        if let Some(scratch) = wish.scratch {
            set("CLAUDE_CODE_TMPDIR", &scratch.link.join("w/tmp").to_string_lossy());
            if confinement.wraps_tools() {
                set("CLAUDE_CODE_SHELL_PREFIX", &fence::tool::path(&scratch.tool()).to_string_lossy());
            }
        }
        let trust = wish.options.trust.then(|| trust::folder(wish)).transpose()?;
        invocation.details = json!(Details { config, trust, is_sealed: wish.is_sealed() });
        Ok(invocation)
    }

    async fn set_up(&self, stage: &Stage) -> Result<()> {
        let details: Details = stage.details()?;
        if let Some(folder) = &details.trust {
            trust::grant(&details.config, folder).await?;
        }
        // Without a login it looks idle, so ask it whenever none is in plain sight.
        if CREDENTIAL_VARIABLES.iter().any(|name| var(&stage.order.env, name).is_some())
            || details.config.has_login_file()
        {
            return Ok(());
        }
        stage.step("checking the login");
        let mut command = stage.command();
        command.args(if details.is_sealed { &["--setting-sources", ""][..] } else { &[] }).args(["auth", "status"]);
        match stage.capture(command, "").await? {
            Err(said) if said.contains("loggedIn") => {
                Err(Error::unavailable("Claude Code is not logged in", self.login().advice))
            }
            // Any other trouble shows when it is started.
            _ => Ok(()),
        }
    }

    async fn start_session(&self, stage: &Rc<Stage>) -> Result<Rc<dyn Conversation>> {
        Ok(session::Session::start(stage, stage.details::<Details>()?.config).await?)
    }

    fn task_input(&self, prompt: &str) -> String {
        as_text(prompt)
    }

    fn task_reader(&self) -> Option<Box<dyn TaskReader>> {
        Some(Box::<task::Reader>::default())
    }
}
