//! A built-in runtime for an agent that speaks ACP. Its folder describes it, and this does the rest.

use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;

use super::{Dialect, FEATURES, Setup};
use crate::error::Result;
use crate::identity::Identity;
use crate::model::Env;
use crate::runtime::{
    Account, AgentContext, AgentProbes, Features, Login, LoginCheck, ModelAccess, ProbeContext, Runtime, SecretStore,
    Session,
};
use crate::sys::paths::user_dir;

pub(crate) struct BuiltIn {
    /// What a request calls it, and its program.
    pub name: &'static str,
    pub title: &'static str,
    pub how_to_install: &'static str,
    pub markers: &'static [&'static str],
    pub layout: Layout,
    pub login: Login,
    pub is_logged_in: fn(&Setup) -> bool,
    /// Gives it its arguments, and seals it if the launch asks for that.
    pub prepare: fn(&mut Setup) -> Result<()>,
    /// Says where its model and its keys are.
    pub access: fn(&Setup) -> ModelAccess,
    pub dialect: fn() -> Box<dyn Dialect>,
}

/// Where an agent keeps its files.
pub(crate) struct Layout {
    /// Its directory in the user's home.
    pub dir: &'static str,
    /// The variable that moves that directory.
    pub variable: &'static str,
    /// Set if the variable replaces the user's home, and not just `dir`. It lists what else the agent reads there.
    pub beside: Option<&'static [&'static str]>,
    /// The directories that hold its conversations. A confined launch writes in the real ones.
    pub state: &'static [&'static str],
    /// The file in which a login is saved, and refreshed.
    pub login_file: &'static str,
    /// What else it writes as it runs. A launch with a home of its own has these afresh.
    pub transient: &'static [&'static str],
    /// What a later run loads as code or as instructions.
    pub trusted: &'static [&'static str],
    /// The project's settings files.
    pub project_settings: &'static [&'static str],
}

impl Layout {
    pub(super) fn real_dir(&self, context: &ProbeContext) -> PathBuf {
        match self.beside {
            Some(_) => crate::sys::files::resolve(&context.dir(self.variable, "").join(self.dir)),
            None => context.dir(self.variable, self.dir),
        }
    }
}

impl BuiltIn {
    fn login_in(&self, setup: &Setup) -> LoginCheck {
        if (self.is_logged_in)(setup) { LoginCheck::Present } else { LoginCheck::Absent }
    }
}

#[async_trait(?Send)]
impl Runtime for BuiltIn {
    fn name(&self) -> &str {
        self.name
    }

    fn title(&self) -> &str {
        self.title
    }

    fn features(&self) -> Features {
        Features { has_settings: true, yields_to_config: true, ..FEATURES }
    }

    fn markers(&self) -> &[&str] {
        self.markers
    }

    fn trusted_files(&self, context: &ProbeContext) -> Vec<PathBuf> {
        let dir = self.layout.real_dir(context);
        // Most users have few of the agents, and each path costs every launch time.
        let own = self.layout.trusted.iter().filter(|_| dir.exists()).map(|name| dir.join(name));
        own.chain(self.layout.project_settings.iter().map(|name| context.cwd.join(name))).collect()
    }

    fn secret_stores(&self, env: &Env) -> Vec<SecretStore> {
        let layout = &self.layout;
        let dir = match layout.beside {
            Some(_) => user_dir(env, layout.variable, "").join(layout.dir),
            None => user_dir(env, layout.variable, layout.dir),
        };
        let logins =
            [layout.login_file, ".env", "mcp-oauth-tokens.json"].map(|name| SecretStore::Always(dir.join(name)));
        logins
            .into_iter()
            .chain(["settings.json", "mcp-config.json"].map(|name| SecretStore::Settings(dir.join(name))))
            .collect()
    }

    fn account(&self) -> Option<&dyn Account> {
        Some(self)
    }

    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes> {
        let program = context.program(self.name, self.how_to_install)?;
        let mut setup = Setup::read(context, self)?;
        let login = self.login_in(&setup);
        let mut access = ModelAccess::default();
        if context.limits_access() {
            access = (self.access)(&setup);
            setup.add_env_file(&mut access);
        }
        if context.request.restrictions.allow_hosts.is_some() {
            setup.forget_own_proxy();
        }
        (self.prepare)(&mut setup)?;
        let (mut requirements, invocation) = setup.finish(program);
        requirements.access = access;
        Ok(AgentProbes { requirements, login, own_fence: None, planner: Box::new(invocation) })
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        super::start(context, (self.dialect)()).await
    }
}

impl Account for BuiltIn {
    fn how_to_install(&self) -> &'static str {
        self.how_to_install
    }

    /// It prints the bare number, or its name before that.
    fn is_own_version(&self, said: &str) -> bool {
        said.contains(self.title)
            || said.lines().last().is_some_and(|last| last.starts_with(|c: char| c.is_ascii_digit()))
    }

    fn login(&self) -> Login {
        self.login
    }

    fn login_check(&self, context: &ProbeContext) -> Result<LoginCheck> {
        Ok(self.login_in(&Setup::read(context, self)?))
    }

    fn path_variables(&self) -> &[&str] {
        std::slice::from_ref(&self.layout.variable)
    }

    fn identity_variables(&self, identity: &Identity) -> Env {
        [(self.layout.variable.to_owned(), identity.dir.to_string_lossy().into_owned())].into()
    }

    fn credential(&self, identity: &Identity, _: &Env) -> Result<(String, Env), String> {
        let below = if self.layout.beside.is_some() { format!("{}/", self.layout.dir) } else { String::new() };
        let file = |name: &str| identity.credential_file(&format!("{below}{name}"));
        // An API key is kept in `.env` or in the settings.
        file(self.layout.login_file)
            .or_else(|missing| file(".env").or_else(|_| file("settings.json")).map_err(|_| missing))
    }
}
