//! `identities` and `setup-identity`.

use std::path::PathBuf;

use serde::Serialize;

use super::{Muster, login};
use crate::error::{Error, ErrorContext, Result, choose_from};
use crate::identity::Identity;
use crate::model::var;
use crate::runtime::Account;
use crate::sys::files::replace;

/// The identities of a home.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Identities {
    /// By name.
    pub identities: Vec<IdentityInfo>,
    /// Identities that a requester profile names and that do not exist.
    pub stale_grants: Vec<StaleGrant>,
}

/// One identity.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct IdentityInfo {
    /// The value of `--identity`.
    pub name: String,
    /// The runtime that it is for.
    pub agent: String,
    /// Whether it has a credential.
    pub auth: Auth,
}

/// Whether an identity has a credential. That says nothing about its being valid.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Auth {
    /// `configured` or `not-configured`.
    pub state: String,
    /// Where the credential is, or what is missing.
    pub detail: String,
}

/// A profile's grant of an identity that does not exist.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StaleGrant {
    /// The profile.
    pub profile: String,
    /// The identity.
    pub identity: String,
}

/// How an identity is to get its credential.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoginRoute {
    /// The user runs the command that is printed.
    #[default]
    Later,
    /// The agent's login runs now, on this process's terminal.
    Interactive,
    /// Each launch reads a token from this variable.
    TokenEnv(String),
}

/// The result of setting an identity up.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IdentitySetup {
    /// It did not exist before.
    pub created: bool,
    /// Its directory.
    pub path: PathBuf,
    /// A shell command that logs it in.
    pub login: String,
    /// Whether it has a credential now.
    pub auth: Auth,
    /// `token` or `token_env`, if that way to its credential was given up for the other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleared_route: Option<String>,
}

impl Muster {
    /// Every identity.
    pub fn identities(&self) -> Result<Identities> {
        self.require_local("list identities")?;
        let names = Identity::names(&self.caller_context.home);
        let info = |name: &String| match Identity::open(&self.caller_context.home, name) {
            Ok(identity) => {
                IdentityInfo { name: name.clone(), auth: self.auth(&identity), agent: identity.manifest.agent }
            }
            Err(error) => IdentityInfo { name: name.clone(), agent: String::new(), auth: auth(Err(error.to_string())) },
        };
        let config = self.config()?;
        let grants = config
            .requester_profiles
            .iter()
            .flat_map(|(name, profile)| profile.identities.iter().map(move |granted| (name, granted)));
        let grants = grants
            .map(|(profile, identity)| StaleGrant { profile: profile.to_string(), identity: identity.to_string() });
        Ok(Identities {
            identities: names.iter().map(info).collect(),
            stale_grants: grants.filter(|grant| !names.contains(&grant.identity)).collect(),
        })
    }

    /// Makes the identity `name` for `agent` unless it exists, and gives it a way to its credential.
    pub async fn setup_identity(&self, name: &str, agent: &str, route: LoginRoute) -> Result<IdentitySetup> {
        self.require_local("set up an identity")?;
        let home = &self.caller_context.home;
        let agents: Vec<(&str, &dyn Account)> = self.runtimes.accounts().collect();
        let &(program, agent) =
            agents.iter().find(|(known, _)| known.eq_ignore_ascii_case(agent)).ok_or_else(|| {
                let known: Vec<&str> = agents.iter().map(|(name, _)| *name).collect();
                Error::usage(format!("`{agent}` is not an agent that has identities"), choose_from(agent, &known))
            })?;
        let login = agent.login();
        if let LoginRoute::TokenEnv(variable) = &route {
            if login.token_prefix.is_none() {
                return Err(Error::usage(format!("`--token-env` does not apply to {program}"), "Use `--interactive`."));
            }
            // The value is not repeated: it may be the token itself, given by mistake.
            if variable.is_empty() || !variable.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
                return Err(Error::usage(
                    "`--token-env` takes the name of a variable",
                    "Give the name, not the token.",
                ));
            }
        }
        let found = Identity::find(home, name)?;
        let created = found.is_none();
        let mut identity = found.map_or_else(|| Identity::new(home, name, program), Ok)?;
        identity.require_agent(program)?;
        identity.save()?;
        for (file, content) in login.seed.iter().filter(|(file, _)| !identity.dir.join(file).exists()) {
            replace(&identity.dir.join(file), content.as_bytes())?;
        }
        let variables = agent.identity_variables(&identity);
        let mut cleared_route = None;
        match route {
            LoginRoute::Later => {}
            LoginRoute::TokenEnv(variable) => {
                identity.manifest.token_env = Some(variable);
                identity.save()?;
                if identity.token_file().exists() {
                    std::fs::remove_file(identity.token_file()).context("remove the stored token")?;
                    cleared_route = Some("token".to_owned());
                }
            }
            LoginRoute::Interactive => {
                let path = which::which_in(program, var(&self.caller_context.env, "PATH"), "/");
                let path = path.map_err(|_| {
                    Error::unavailable(format!("`{program}` was not found on PATH"), agent.how_to_install())
                })?;
                let mut command = std::process::Command::new(path);
                for name in login.rival_variables {
                    command.env_remove(name);
                }
                command.args(login.args).envs(&variables);
                if let Some(token) = login::run(command, login.token_prefix).await? {
                    replace(&identity.token_file(), token.as_bytes())?;
                    cleared_route = identity.manifest.token_env.take().map(|_| "token_env".to_owned());
                    identity.save()?;
                }
            }
        }
        let assignments: Vec<String> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let words: Vec<&str> = match login.token_prefix {
            Some(_) => vec!["muster", "setup-identity", "--identity", name, "--agent", program, "--interactive"],
            None => ["env"]
                .into_iter()
                .chain(assignments.iter().map(String::as_str))
                .chain([program])
                .chain(login.args.iter().copied())
                .collect(),
        };
        let login = shlex::try_join(words).unwrap_or_default();
        Ok(IdentitySetup { created, login, auth: self.auth(&identity), path: identity.dir, cleared_route })
    }

    fn auth(&self, identity: &Identity) -> Auth {
        let runtime = self.runtimes.get(&identity.manifest.agent.to_lowercase(), None);
        auth(match runtime.as_ref().and_then(|runtime| runtime.account()) {
            Some(agent) => agent.credential(identity, &self.caller_context.env).map(|(source, _)| source),
            None => Err(format!("`{}` is not an agent", identity.manifest.agent)),
        })
    }
}

fn auth(found: Result<String, String>) -> Auth {
    let state = if found.is_ok() { "configured" } else { "not-configured" }.to_owned();
    Auth { state, detail: found.unwrap_or_else(|missing| missing) }
}
