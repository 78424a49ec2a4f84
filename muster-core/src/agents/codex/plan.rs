//! Plans a launch of Codex.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::config::CodexConfig;
use super::home::CodexHome;
use super::rules::RulesFile;
use super::{Codex, Details, commands, policy};
use crate::error::{Error, Result};
use crate::model::choice::{Enforcement, Gap, Network};
use crate::model::entry::Model;
use crate::model::record::Dropped;
use crate::model::var;
use crate::provision::tools::ToolEnv;
use crate::runtime::args::Args;
use crate::runtime::{
    Account, Confinement, Invocation, LoginCheck, OwnFence, PlanContext, Planner, Requirements, Tools, setup,
};
use crate::sys::files::list_dir;

pub(super) struct CodexPlanner {
    home: CodexHome,
    config: CodexConfig,
    rules: Vec<RulesFile>,
}

fn args(context: &PlanContext) -> Result<Args> {
    Args::read(context.request, &[])?.with_plain_model()
}

fn program(context: &PlanContext) -> Result<PathBuf> {
    context.program("codex", Codex.how_to_install())
}

/// The project's own Codex settings, which can name commands.
fn project_settings(context: &PlanContext) -> Option<PathBuf> {
    let dirs = context.project_dirs().into_iter().chain([context.project()]).filter(|dir| *dir != context.user_home());
    // Its sandbox leaves an empty one for a moment.
    dirs.map(|dir| dir.join(".codex")).find(|dir| !list_dir(dir).is_empty())
}

impl CodexPlanner {
    pub fn new(context: &PlanContext) -> Result<Self> {
        // A missing program is told of later, after what is wrong with the request.
        let of_wrapper = program(context).ok().and_then(|program| CodexHome::of_wrapper(context, &program));
        let home = of_wrapper.unwrap_or_else(|| CodexHome::of(context));
        let rules = if context.has_policy() { RulesFile::read_all(&home.real)? } else { Vec::new() };
        Ok(Self { config: CodexConfig::read(context, &home.real)?, home, rules })
    }

    fn has_plain_login(&self, context: &PlanContext) -> bool {
        let has_key = ["CODEX_API_KEY", "CODEX_ACCESS_TOKEN"].iter().any(|name| var(context.env, name).is_some());
        has_key || self.config.has_own_route() || self.home.real.join("auth.json").exists()
    }

    /// Whether its own sandbox needs a filtered copy of the rules. A task can ignore them if they only allow.
    fn filters_rules(&self, context: &PlanContext) -> bool {
        self.rules.iter().any(|file| file.restricts() || !context.is_task())
    }

    /// Why it cannot be given a home of its own, if it cannot.
    fn bound_to_home(&self, context: &PlanContext) -> Option<String> {
        if self.home.is_fixed {
            let home = self.home.real.display();
            return Some(format!(
                "a wrapper sets CODEX_HOME, so Muster cannot; export CODEX_HOME={home} and start Codex itself"
            ));
        }
        (self.config.uses_keyring() && !self.has_plain_login(context)).then(|| {
            let cure = "set `cli_auth_credentials_store = \"file\"` there, and run `codex login`";
            format!(
                "{} keeps its login in the keyring, under the path of its home; {cure}",
                self.config.user.path.display()
            )
        })
    }
}

impl Planner for CodexPlanner {
    fn requirements(&self, context: &PlanContext) -> Result<Requirements> {
        context.refuse_options_of_others("Codex")?;
        let model = args(context)?.model.map(Model::Request);
        let (program, home) = (program(context)?, &self.home);
        if let Some(dir) = project_settings(context).filter(|_| context.options.trust && !context.sandbox.confines()) {
            return Err(Error::refused(
                format!("trusting {} would load {}, unconfined", context.cwd.display(), dir.display()),
                "Start `codex` there once and answer its question yourself, or use `--level work`.",
            ));
        }
        if let Some(id) = context.request.resume.as_ref().filter(|id| home.rollout(context, id).is_none()) {
            let message = format!("Codex has no conversation `{id}` under {}", home.real.display());
            return Err(Error::usage(message, "Give the `thread_id` of its record, or use `muster resume`."));
        }
        if context.has_policy() {
            let of_project = context.project_dirs().into_iter().map(|dir| RulesFile::read_all(&dir.join(".codex")));
            let of_project = of_project.collect::<Result<Vec<_>>>()?;
            let all: Vec<&RulesFile> = self.rules.iter().chain(of_project.iter().flatten()).collect();
            RulesFile::require_valid(&all, context, &program)?;
        }
        let mut requirements = Requirements { program, model, tools: Tools::Shared, ..Requirements::default() };
        home.grant(context, &mut requirements);
        requirements.objection = self.bound_to_home(context);
        for denial in self.config.read_denials().iter().filter(|_| context.sandbox.confines()) {
            // Any other scope that starts with a colon stands for the working directory, or for none that Muster knows.
            let base = denial.scope.filter(|scope| !scope.starts_with(':'));
            let pattern = Path::new(base.unwrap_or_default()).join(denial.pattern);
            requirements.unreadable.extend(setup::denied_paths(
                context,
                context.cwd,
                &pattern.to_string_lossy(),
                denial.file,
            ));
        }
        Ok(requirements)
    }

    fn login(&self, context: &PlanContext) -> LoginCheck {
        match self.has_plain_login(context) {
            true => LoginCheck::Present,
            false => LoginCheck::Ask(vec!["login".into(), "status".into()]),
        }
    }

    fn own_fence(&self, context: &PlanContext, requirements: &Requirements) -> Option<OwnFence> {
        let of_project =
            project_settings(context).map(|path| format!("{} could run commands outside it", path.display()));
        let of_rules = self
            .bound_to_home(context)
            .filter(|_| self.filters_rules(context))
            .map(|why| format!("{} could run commands outside it, and {why}", self.home.real.join("rules").display()));
        let (program, network) = (requirements.program.to_string_lossy().into_owned(), context.network());
        let probe = move |inside: &Path| {
            let words = [program.as_str(), "sandbox", "--permission-profile", policy::PROFILE].map(str::to_owned);
            let profile = policy::profile(&[inside.to_owned()], network, &[]);
            Ok(words.into_iter().chain(profile).chain(["--".to_owned()]).collect())
        };
        Some(OwnFence {
            is_preferred: true,
            enforcement: Enforcement::Kernel,
            // Its filter closes sockets along with the network.
            gaps: [Gap::AgentProcess].into_iter().chain((network == Network::On).then_some(Gap::UnixSockets)).collect(),
            withheld: Vec::new(),
            guarded: &policy::GUARDED,
            objection: of_project.or(of_rules),
            probe: Some(Box::new(probe)),
        })
    }

    fn invocation(&self, context: &PlanContext, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        let is_in_own_sandbox = matches!(confinement, Confinement::Runtime { .. });
        let filtered = (is_in_own_sandbox && self.filters_rules(context)).then_some(&self.rules[..]);
        let needs_own_home = confinement.spec().is_some() || filtered.is_some();
        let home = self.home.arrange(context, needs_own_home, filtered, &mut invocation);
        if context.has_policy() {
            invocation.dropped = self.config.dropped(context, confinement);
        }
        let allowing = self.rules.iter().filter(|file| is_in_own_sandbox && file.allows());
        invocation.dropped.extend(allowing.map(|file| Dropped::new("allow rules", &file.path, setup::BY_LEVEL)));

        let request = context.request;
        let verb = if request.fork_session { "fork" } else { "resume" };
        let resumed = request.resume.iter().flat_map(|id| [verb.to_owned(), id.clone()]);
        let model = args(context)?.model.map(|model| format!("--model={model}"));
        let options = policy::mode(context, confinement).into_iter().chain(model);
        invocation.args = if context.is_task() {
            let ignored = (is_in_own_sandbox && filtered.is_none()).then_some("--ignore-rules");
            let flags = ["--json", "--skip-git-repo-check"].into_iter().chain(ignored).map(str::to_owned);
            flags.chain(options).chain(resumed).collect()
        } else {
            resumed.chain(options).chain([format!("--cd={}", context.cwd.display())]).collect()
        };
        let mut policy = policy::options(context, confinement, &self.config);
        if confinement.fence_status().is_some() {
            policy.extend(policy::command_environment(context, &self.config, tools));
        }
        if home != self.home.real {
            policy.extend(policy::moved_home(&self.config, &self.home.real, &home));
        }
        invocation.details = json!(Details {
            policy,
            is_sealed: context.is_sealed(),
            mcp: context.mcp.to_vec(),
            profile: context.has_policy().then(|| policy::profile_name(confinement).to_owned()),
            skill_dirs: commands::skill_dirs(context, &home),
        });
        Ok(invocation)
    }
}
