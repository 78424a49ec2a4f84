//! OpenCode.

mod account;
mod api;
mod dirs;
mod observer;
mod overlay;
mod session;
mod task;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::dirs::Dirs;
use super::args::Args;
use super::{Agent, Confinement, Conversation, Invocation, Needs, OwnFence, Runtime, Stage, TaskReader, Tools, Wish};
use crate::error::{Error, Result};
use crate::model::choice::{Enforcement, Gap};
use crate::model::entry::Model;
use crate::sys::files::list_dir;

/// What addresses call it.
const ADDRESS: &str = "opencode";
const OVERLAY_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const PASSWORD_VARIABLE: &str = "OPENCODE_SERVER_PASSWORD";

pub(super) struct OpenCode;

#[derive(Serialize, Deserialize)]
struct Details {
    /// Its own persona, such as `build`. Without one, its config decides.
    agent: Option<String>,
    variant: Option<String>,
    /// The conversation to go on with, and whether in a copy.
    resume: Option<(String, bool)>,
    name: Option<String>,
    /// The only MCP servers that may be on, if it is sealed.
    only_servers: Option<Vec<String>>,
}

fn args(wish: &Wish) -> Result<Args> {
    Args::read(wish.request, &["--agent", "--variant"])
}

fn model(wish: &Wish) -> Result<Option<Model>> {
    let model = args(wish)?.model.map(Model::Request).or(wish.config.opencode.model.clone().map(Model::Config));
    let Some(name) = model.as_ref().map(Model::name) else { return Ok(None) };
    let Some((provider, id)) = name.split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty())
    else {
        return Err(Error::usage(format!("the model `{name}` names no provider"), "OpenCode takes `provider/model`."));
    };
    match wish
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

fn unknown_model(name: &str, known: impl Iterator<Item = String>) -> Error {
    let known: Vec<String> = known.collect();
    let nearest = crate::error::suggestion(name, known.iter().map(String::as_str)).map(|nearest| nearest + " ");
    Error::usage(
        format!("OpenCode has no model `{name}`"),
        format!("{}`opencode models` lists them.", nearest.unwrap_or_default()),
    )
}

/// It loads the project's plugin files even when told to ignore the project.
fn project_plugin(wish: &Wish) -> Option<PathBuf> {
    let dirs = wish
        .project_dirs()
        .into_iter()
        .flat_map(|dir| ["plugin", "plugins"].map(|name| dir.join(".opencode").join(name)));
    dirs.flat_map(|dir| list_dir(&dir)).next()
}

#[async_trait(?Send)]
impl Runtime for OpenCode {
    fn title(&self) -> &str {
        "OpenCode"
    }

    fn markers(&self) -> &[&str] {
        &["OPENCODE", "OPENCODE_PID", "OPENCODE_SERVER_*"]
    }

    fn trusted_files(&self, wish: &Wish) -> Vec<PathBuf> {
        Dirs::of(wish).trusted_files(wish.cwd)
    }

    fn agent(&self) -> Option<&dyn Agent> {
        Some(self)
    }

    fn start_time(&self) -> Duration {
        Duration::from_secs(90)
    }

    fn needs(&self, wish: &Wish) -> Result<Needs> {
        wish.refuse_options_of_others(self.title())?;
        let (model, dirs) = (model(wish)?, Dirs::of(wish));
        let program = wish.program("opencode", self.how_to_install())?;
        if model.is_none() && !account::has_provider(wish, &dirs)? {
            return Err(Error::unavailable(
                "OpenCode has no model and no login, and would fall back to a hosted one",
                "Pass `--model provider/model`, set `model` under [opencode] in config.toml, or run `opencode auth login`.",
            ));
        }
        let mut needs = Needs { program, model, tools: Tools::Wrapped, ..Needs::default() };
        dirs.grant(wish, &mut needs);
        needs.readable.extend(overlay::plugin_files(wish));
        // A plugin runs in its own process, which has the network and its state.
        needs.gaps.extend(project_plugin(wish).iter().flat_map(|_| [Gap::Network, Gap::AgentState, Gap::Credentials]));
        Ok(needs)
    }

    fn own_fence(&self, wish: &Wish, _: &Needs) -> Option<OwnFence> {
        use Gap::{AgentProcess, AgentState, Credentials, FileMetadata, Network, Signals, Terminals, UnixSockets};
        Some(OwnFence {
            is_preferred: false,
            enforcement: Enforcement::ToolPolicy,
            gaps: vec![AgentProcess, AgentState, Credentials, FileMetadata, Network, Signals, Terminals, UnixSockets],
            withheld: Vec::new(),
            objection: project_plugin(wish).map(|plugin| format!("{} would run outside it", plugin.display())),
            probe: None,
        })
    }

    fn invocation(&self, wish: &Wish, confinement: &Confinement) -> Result<Invocation> {
        let (passed, model, dirs, request) = (args(wish)?, model(wish)?, Dirs::of(wish), wish.request);
        let agent = passed.get("--agent").map(str::to_owned).or(wish.is_sealed().then(|| "build".to_owned()));
        let overlay = overlay::make(wish, confinement, &dirs, model.as_ref().map(Model::name), agent.as_deref())?;
        let mut invocation = Invocation::default();
        dirs.arrange(wish, confinement, &mut invocation);
        invocation.env.insert(OVERLAY_VARIABLE.into(), overlay.config.to_string());
        if wish.is_sealed() {
            let flags = ["OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_DISABLE_AUTOUPDATE"];
            invocation.env.extend(flags.map(|name| (name.to_owned(), "1".to_owned())));
        }
        if let Some(scratch) = wish.scratch.filter(|_| confinement.wraps_tools()) {
            invocation
                .env
                .insert("SHELL".into(), crate::fence::tool::path(&scratch.tool()).to_string_lossy().into_owned());
        }
        invocation.private_env = invocation.env.keys().cloned().chain([PASSWORD_VARIABLE.to_owned()]).collect();

        let mut args: Vec<String> = Vec::new();
        if wish.is_task() {
            args.extend(["run", "--format=json", "--print-logs", "--log-level=ERROR"].map(str::to_owned));
            let title = request.name.as_ref().filter(|_| request.resume.is_none());
            let valued = [("model", model.as_ref().map(Model::name)), ("variant", passed.get("--variant"))];
            let valued = valued
                .into_iter()
                .chain([("title", title.map(String::as_str)), ("session", request.resume.as_deref())]);
            args.extend(valued.filter_map(|(flag, value)| Some(format!("--{flag}={}", value?))));
            args.extend(request.fork_session.then(|| "--fork".to_owned()));
        }
        args.extend(agent.iter().map(|agent| format!("--agent={agent}")));
        args.extend((wish.is_sealed() && !overlay.has_plugins).then(|| "--pure".to_owned()));
        invocation.args = args;
        invocation.details = json!(Details {
            agent,
            variant: passed.get("--variant").map(str::to_owned),
            resume: request.resume.clone().map(|id| (id, request.fork_session)),
            name: request.name.clone(),
            only_servers: wish.is_sealed().then_some(overlay.servers),
        });
        Ok(invocation)
    }

    async fn start_session(&self, stage: &Rc<Stage>) -> Result<Rc<dyn Conversation>> {
        Ok(session::Session::start(stage, stage.details()?).await?)
    }

    fn task_reader(&self) -> Option<Box<dyn TaskReader>> {
        Some(Box::<task::Reader>::default())
    }
}
