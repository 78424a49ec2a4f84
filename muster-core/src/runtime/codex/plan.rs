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
use crate::resources::tools::ToolEnv;
use crate::runtime::args::Args;
use crate::runtime::{Agent, Confinement, Invocation, LoginCheck, Needs, OwnFence, Planner, Tools, Wish, setup};
use crate::sys::files::list_dir;

pub(super) struct CodexPlanner {
    home: CodexHome,
    config: CodexConfig,
    rules: Vec<RulesFile>,
}

fn args(wish: &Wish) -> Result<Args> {
    Args::read(wish.request, &[])?.with_plain_model()
}

fn program(wish: &Wish) -> Result<PathBuf> {
    wish.program("codex", Codex.how_to_install())
}

/// The project's own Codex settings, which can name commands.
fn project_settings(wish: &Wish) -> Option<PathBuf> {
    let dirs = wish.project_dirs().into_iter().chain([wish.project()]).filter(|dir| *dir != wish.user_home());
    // Its sandbox leaves an empty one for a moment.
    dirs.map(|dir| dir.join(".codex")).find(|dir| !list_dir(dir).is_empty())
}

impl CodexPlanner {
    pub fn new(wish: &Wish) -> Result<Self> {
        // A missing program is told of later, after what is wrong with the request.
        let of_wrapper = program(wish).ok().and_then(|program| CodexHome::of_wrapper(wish, &program));
        let home = of_wrapper.unwrap_or_else(|| CodexHome::of(wish));
        let rules = if wish.has_policy() { RulesFile::read_all(&home.real)? } else { Vec::new() };
        Ok(Self { config: CodexConfig::read(wish, &home.real)?, home, rules })
    }

    fn has_plain_login(&self, wish: &Wish) -> bool {
        let has_key = ["CODEX_API_KEY", "CODEX_ACCESS_TOKEN"].iter().any(|name| var(wish.env, name).is_some());
        has_key || self.config.has_own_route() || self.home.real.join("auth.json").exists()
    }

    /// Whether its own sandbox needs a filtered copy of the rules. A task can ignore them if they only allow.
    fn filters_rules(&self, wish: &Wish) -> bool {
        self.rules.iter().any(|file| file.restricts() || !wish.is_task())
    }

    /// Why it cannot be given a home of its own, if it cannot.
    fn bound_to_home(&self, wish: &Wish) -> Option<String> {
        if self.home.is_fixed {
            let home = self.home.real.display();
            return Some(format!(
                "a wrapper sets CODEX_HOME, so Muster cannot; export CODEX_HOME={home} and start Codex itself"
            ));
        }
        (self.config.uses_keyring() && !self.has_plain_login(wish)).then(|| {
            let cure = "set `cli_auth_credentials_store = \"file\"` there, and run `codex login`";
            format!(
                "{} keeps its login in the keyring, under the path of its home; {cure}",
                self.config.user.path.display()
            )
        })
    }
}

impl Planner for CodexPlanner {
    fn needs(&self, wish: &Wish) -> Result<Needs> {
        wish.refuse_options_of_others("Codex")?;
        let model = args(wish)?.model.map(Model::Request);
        let (program, home) = (program(wish)?, &self.home);
        if let Some(dir) = project_settings(wish).filter(|_| wish.options.trust && !wish.sandbox.confines()) {
            return Err(Error::refused(
                format!("trusting {} would load {}, unconfined", wish.cwd.display(), dir.display()),
                "Start `codex` there once and answer its question yourself, or use `--level work`.",
            ));
        }
        if let Some(id) = wish.request.resume.as_ref().filter(|id| home.rollout(wish, id).is_none()) {
            let message = format!("Codex has no conversation `{id}` under {}", home.real.display());
            return Err(Error::usage(message, "Give the `thread_id` of its record, or use `muster resume`."));
        }
        if wish.has_policy() {
            let of_project = wish.project_dirs().into_iter().map(|dir| RulesFile::read_all(&dir.join(".codex")));
            let of_project = of_project.collect::<Result<Vec<_>>>()?;
            let all: Vec<&RulesFile> = self.rules.iter().chain(of_project.iter().flatten()).collect();
            RulesFile::require_valid(&all, wish, &program)?;
        }
        let mut needs = Needs { program, model, tools: Tools::Shared, ..Needs::default() };
        home.grant(wish, &mut needs);
        needs.objection = self.bound_to_home(wish);
        for denial in self.config.read_denials().iter().filter(|_| wish.sandbox.confines()) {
            // Any other scope that starts with a colon stands for the working directory, or for none that Muster knows.
            let base = denial.scope.filter(|scope| !scope.starts_with(':'));
            let pattern = Path::new(base.unwrap_or_default()).join(denial.pattern);
            needs.unreadable.extend(setup::denied_paths(wish, wish.cwd, &pattern.to_string_lossy(), denial.file));
        }
        Ok(needs)
    }

    fn login(&self, wish: &Wish) -> LoginCheck {
        match self.has_plain_login(wish) {
            true => LoginCheck::Present,
            false => LoginCheck::Ask(vec!["login".into(), "status".into()]),
        }
    }

    fn own_fence(&self, wish: &Wish, needs: &Needs) -> Option<OwnFence> {
        let of_project = project_settings(wish).map(|path| format!("{} could run commands outside it", path.display()));
        let of_rules = self
            .bound_to_home(wish)
            .filter(|_| self.filters_rules(wish))
            .map(|why| format!("{} could run commands outside it, and {why}", self.home.real.join("rules").display()));
        let (program, network) = (needs.program.to_string_lossy().into_owned(), wish.network());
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

    fn invocation(&self, wish: &Wish, confinement: &Confinement, tools: &ToolEnv) -> Result<Invocation> {
        let mut invocation = Invocation::default();
        let is_in_own_sandbox = matches!(confinement, Confinement::Runtime { .. });
        let filtered = (is_in_own_sandbox && self.filters_rules(wish)).then_some(&self.rules[..]);
        let needs_own_home = confinement.spec().is_some() || filtered.is_some();
        let home = self.home.arrange(wish, needs_own_home, filtered, &mut invocation);
        if wish.has_policy() {
            invocation.dropped = self.config.dropped(wish, confinement);
        }
        let allowing = self.rules.iter().filter(|file| is_in_own_sandbox && file.allows());
        invocation.dropped.extend(allowing.map(|file| Dropped::new("allow rules", &file.path, setup::BY_LEVEL)));

        let request = wish.request;
        let verb = if request.fork_session { "fork" } else { "resume" };
        let resumed = request.resume.iter().flat_map(|id| [verb.to_owned(), id.clone()]);
        let model = args(wish)?.model.map(|model| format!("--model={model}"));
        let options = policy::mode(wish, confinement).into_iter().chain(model);
        invocation.args = if wish.is_task() {
            let ignored = (is_in_own_sandbox && filtered.is_none()).then_some("--ignore-rules");
            let flags = ["--json", "--skip-git-repo-check"].into_iter().chain(ignored).map(str::to_owned);
            flags.chain(options).chain(resumed).collect()
        } else {
            resumed.chain(options).chain([format!("--cd={}", wish.cwd.display())]).collect()
        };
        let mut policy = policy::options(wish, confinement, &self.config);
        if confinement.claim().is_some() {
            policy.extend(policy::command_environment(wish, &self.config, tools));
        }
        if home != self.home.real {
            policy.extend(policy::moved_home(&self.config, &self.home.real, &home));
        }
        invocation.details = json!(Details {
            policy,
            is_sealed: wish.is_sealed(),
            mcp: wish.mcp.to_vec(),
            profile: wish.has_policy().then(|| policy::profile_name(confinement).to_owned()),
            skill_dirs: commands::skill_dirs(wish, &home),
        });
        Ok(invocation)
    }
}
