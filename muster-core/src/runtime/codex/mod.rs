//! Codex.

mod account;
mod home;
mod observer;
mod policy;
mod rpc;
mod session;
mod task;

use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::home::CodexHome;
use super::args::Args;
use super::{
    Agent, Confinement, Conversation, Invocation, McpRelay, Needs, OwnFence, Runtime, Stage, TaskReader, Tools, Wish,
};
use crate::error::{Error, Result};
use crate::model::Env;
use crate::model::choice::{Enforcement, Gap, Network};
use crate::model::entry::Model;
use crate::sys::files::list_dir;

/// What addresses call it.
const ADDRESS: &str = "codex";

pub(super) struct Codex;

/// The order's arguments are those of the TUI, or of `exec`.
#[derive(Serialize, Deserialize)]
struct Details {
    /// The options of the process that runs the tools, apart from MCP.
    policy: Vec<String>,
    is_sealed: bool,
    mcp: Vec<McpRelay>,
    /// The permission profile that each thread is given, unless the user's own settings apply.
    profile: Option<String>,
}

fn args(wish: &Wish) -> Result<Args> {
    Args::read(wish.request, &[])?.with_plain_model()
}

/// The project's own Codex settings, which can name commands.
fn project_settings(wish: &Wish) -> Option<PathBuf> {
    let dirs = wish.project_dirs().into_iter().chain([wish.project()]).filter(|dir| *dir != wish.user_home());
    // Its sandbox leaves an empty one for a moment.
    dirs.map(|dir| dir.join(".codex")).find(|dir| !list_dir(dir).is_empty())
}

#[async_trait(?Send)]
impl Runtime for Codex {
    fn title(&self) -> &str {
        "Codex"
    }

    fn markers(&self) -> &[&str] {
        &[
            "CODEX_CI",
            "CODEX_MANAGED_*",
            "CODEX_SANDBOX*",
            "CODEX_SESSION_ID",
            "CODEX_THREAD_ID",
            session::TOKEN_VARIABLE,
        ]
    }

    fn sockets(&self, _: &Env) -> Vec<PathBuf> {
        vec![format!("/tmp/codex-daemon-{}", nix::unistd::geteuid()).into()]
    }

    fn trusted_files(&self, wish: &Wish) -> Vec<PathBuf> {
        CodexHome::of(wish).trusted_files(wish.cwd)
    }

    fn agent(&self) -> Option<&dyn Agent> {
        Some(self)
    }

    fn needs(&self, wish: &Wish) -> Result<Needs> {
        wish.refuse_options_of_others(self.title())?;
        let model = args(wish)?.model.map(Model::Request);
        let program = wish.program("codex", self.how_to_install())?;
        if let Some(dir) = project_settings(wish).filter(|_| wish.options.trust && !wish.sandbox.confines()) {
            return Err(Error::refused(
                format!("trusting {} would load {}, unconfined", wish.cwd.display(), dir.display()),
                "Start `codex` there once and answer its question yourself, or use `--level work`.",
            ));
        }
        let home = CodexHome::of(wish);
        if let Some(id) = wish.request.resume.as_ref().filter(|id| home.rollout(wish, id).is_none()) {
            let message = format!("Codex has no conversation `{id}` under {}", home.real.display());
            return Err(Error::usage(message, "Give the `thread_id` of its record, or use `muster resume`."));
        }
        let mut needs = Needs { program, model, tools: Tools::Shared, ..Needs::default() };
        home.grant(wish, &mut needs);
        Ok(needs)
    }

    fn own_fence(&self, wish: &Wish, needs: &Needs) -> Option<OwnFence> {
        let home = CodexHome::of(wish);
        let rules = list_dir(&home.real.join("rules")).pop().filter(|_| !wish.is_task());
        let objection =
            project_settings(wish).or(rules).map(|path| format!("{} could run commands outside it", path.display()));
        let (program, network) = (needs.program.to_string_lossy().into_owned(), wish.network());
        let probe = move |inside: &std::path::Path| {
            let words = [program.as_str(), "sandbox", "--permission-profile", policy::PROFILE].map(str::to_owned);
            Ok(words
                .into_iter()
                .chain(policy::profile(&[inside.to_owned()], network))
                .chain(["--".to_owned()])
                .collect())
        };
        Some(OwnFence {
            is_preferred: true,
            enforcement: Enforcement::Kernel,
            // Its filter closes sockets along with the network.
            gaps: [Gap::AgentProcess].into_iter().chain((network == Network::On).then_some(Gap::UnixSockets)).collect(),
            withheld: Vec::new(),
            objection,
            probe: Some(Box::new(probe)),
        })
    }

    fn invocation(&self, wish: &Wish, confinement: &Confinement) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        CodexHome::of(wish).arrange(wish, confinement, &mut invocation);
        let request = wish.request;
        let resumed = request
            .resume
            .iter()
            .flat_map(|id| [if request.fork_session { "fork" } else { "resume" }.to_owned(), id.clone()]);
        let model = args(wish)?.model.map(|model| format!("--model={model}"));
        let options = policy::mode(wish, confinement).into_iter().chain(model);
        invocation.args = match wish.is_task() {
            true => ["--json", "--skip-git-repo-check"]
                .map(str::to_owned)
                .into_iter()
                .chain(options)
                .chain(resumed)
                .chain(["-".into()])
                .collect(),
            false => resumed.chain(options).chain([format!("--cd={}", wish.cwd.display())]).collect(),
        };
        invocation.details = json!(Details {
            policy: policy::options(wish, confinement),
            is_sealed: wish.is_sealed(),
            mcp: wish.mcp.to_vec(),
            profile: wish.is_sealed().then(|| policy::profile_name(confinement).to_owned()),
        });
        Ok(invocation)
    }

    async fn start_session(&self, stage: &Rc<Stage>) -> Result<Rc<dyn Conversation>> {
        Ok(session::Session::start(stage, stage.details()?).await?)
    }

    async fn task_command(&self, stage: &Stage) -> Result<Command> {
        let mut command = stage.command();
        command.arg("exec").args(policy::with_servers(stage, &stage.details()?).await?).args(&stage.order.args);
        Ok(command)
    }

    fn task_reader(&self) -> Option<Box<dyn TaskReader>> {
        Some(Box::<task::Reader>::default())
    }
}
