//! Reads what a launch of Codex depends on.

use std::path::{Path, PathBuf};

use super::config::{CodexConfig, REQUIREMENTS_FILE};
use super::home::{CodexHome, Contents};
use super::program::check_inputs;
use super::rules::RulesFile;
use super::{Codex, policy};
use crate::error::{Error, Result};
use crate::model::choice::{Enforcement, Gap, Network};
use crate::model::var;
use crate::runtime::{
    Account, AgentProbes, LoginCheck, OwnFence, PlanContext, ProbeContext, Requirements, Tools, setup,
};
use crate::sys::files::list_dir;

/// What [planning](super::plan) needs of the user's set-up.
pub(super) struct Setup {
    pub home: CodexHome,
    pub contents: Contents,
    pub config: CodexConfig,
    pub rules: Vec<RulesFile>,
}

pub(super) fn probe(context: &ProbeContext) -> Result<AgentProbes> {
    let setup = Setup::read(context)?;
    let requirements = setup.requirements(context)?;
    let own_fence = setup.own_fence(context, &requirements);
    Ok(AgentProbes { requirements, login: setup.login(context), own_fence: Some(own_fence), planner: Box::new(setup) })
}

pub(super) fn login_check(context: &ProbeContext) -> Result<LoginCheck> {
    Ok(Setup::read(context)?.login(context))
}

fn program(context: &ProbeContext) -> Result<PathBuf> {
    context.program("codex", Codex.how_to_install())
}

/// The project's own Codex settings, which can name commands.
fn project_settings(context: &ProbeContext) -> Option<PathBuf> {
    let dirs = context.project_dirs().into_iter().chain([context.project()]).filter(|dir| *dir != context.user_home);
    // Its sandbox leaves an empty one for a moment.
    dirs.map(|dir| dir.join(".codex")).find(|dir| !list_dir(dir).is_empty())
}

impl Setup {
    fn read(context: &ProbeContext) -> Result<Self> {
        // A missing program is reported later, after what is wrong with the settings.
        let of_wrapper = program(context).ok().and_then(|program| CodexHome::of_wrapper(context, &program));
        let home = of_wrapper.unwrap_or_else(|| CodexHome::of(context));
        let rules = if context.has_policy() { RulesFile::read_all(&home.real)? } else { Vec::new() };
        Ok(Self { config: CodexConfig::read(context, &home.real)?, contents: home.contents(context), home, rules })
    }

    fn has_plain_login(&self, context: &ProbeContext) -> bool {
        let has_key = ["CODEX_API_KEY", "CODEX_ACCESS_TOKEN"].iter().any(|name| var(context.env, name).is_some());
        has_key || self.config.has_own_route() || self.home.real.join("auth.json").exists()
    }

    /// Whether its own sandbox needs a filtered copy of the rules. A task can ignore them if they only allow.
    pub fn filters_rules(&self, context: &PlanContext) -> bool {
        self.rules.iter().any(|file| file.restricts() || !context.is_task())
    }

    /// Why it cannot be given a home of its own, if it cannot.
    fn bound_to_home(&self, context: &ProbeContext) -> Option<String> {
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

    fn requirements(&self, context: &ProbeContext) -> Result<Requirements> {
        let program = program(context)?;
        let home = &self.home;
        if let Some(dir) =
            project_settings(context).filter(|_| context.request.trust && !context.request.sandbox.confines())
        {
            return Err(Error::refused(
                format!("trusting {} would load {}, unconfined", context.cwd.display(), dir.display()),
                "Start `codex` there once and answer its question yourself, or use `--level work`.",
            ));
        }
        if let Some(id) = context.request.resume.as_ref().filter(|_| self.contents.rollout.is_none()) {
            let message = format!("Codex has no conversation `{id}` under {}", home.real.display());
            return Err(Error::usage(message, "Give the `thread_id` of its record, or use `muster resume`."));
        }
        if context.has_policy() {
            let of_project = context.project_dirs().into_iter().map(|dir| RulesFile::read_all(&dir.join(".codex")));
            let of_project = of_project.collect::<Result<Vec<_>>>()?;
            let all: Vec<&RulesFile> = self.rules.iter().chain(of_project.iter().flatten()).collect();
            RulesFile::require_valid(&all, context, &program)?;
        }
        let mut requirements = Requirements { program, tools: Tools::Shared, ..Requirements::default() };
        home.grant(context, &mut requirements);
        requirements.default_model = self.config.get(&["model"]).and_then(|model| model.as_str()).map(str::to_owned);
        requirements.objection = self.bound_to_home(context);
        if context.limits_access() {
            requirements.access = super::access::of(context, &self.config);
        }
        for denial in self.config.read_denials().iter().filter(|_| context.request.sandbox.confines()) {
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

    fn login(&self, context: &ProbeContext) -> LoginCheck {
        match self.has_plain_login(context) {
            true => LoginCheck::Present,
            false => LoginCheck::Ask(vec!["login".into(), "status".into()]),
        }
    }

    fn own_fence(&self, context: &ProbeContext, requirements: &Requirements) -> OwnFence {
        let of_project =
            project_settings(context).map(|path| format!("{} could run commands outside it", path.display()));
        let of_rules = self
            .bound_to_home(context)
            .filter(|_| self.filters_rules(context))
            .map(|why| format!("{} could run commands outside it, and {why}", self.home.real.join("rules").display()));
        let program = requirements.program.to_string_lossy().into_owned();
        let network = context.request.network;
        let trial = move |inside: &Path| {
            let words = [program.as_str(), "sandbox", "--permission-profile", policy::PROFILE].map(str::to_owned);
            let profile = policy::profile(&[inside.to_owned()], network, &[]).options();
            Ok(words.into_iter().chain(profile).chain(["--".to_owned()]).collect())
        };
        OwnFence {
            is_preferred: true,
            enforcement: Enforcement::Kernel,
            // Its filter closes sockets along with the network.
            gaps: [Gap::AgentProcess].into_iter().chain((network == Network::On).then_some(Gap::UnixSockets)).collect(),
            withheld: Vec::new(),
            guarded: &policy::GUARDED,
            objection: of_project.or(of_rules),
            trial: Some(Box::new(trial)),
            trial_inputs: check_inputs(
                context,
                &requirements.program,
                [REQUIREMENTS_FILE.into()],
                self.config.settings_outside_projects(),
            ),
        }
    }
}
