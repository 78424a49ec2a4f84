//! What Muster knows of a coding agent beyond starting it: how it is installed and logged in.

use serde::{Deserialize, Serialize};

use super::ProbeContext;
use crate::error::Result;
use crate::identity::Identity;
use crate::model::Env;

pub(crate) trait Account {
    /// The cure for a missing program.
    fn how_to_install(&self) -> &'static str;

    /// Whether `said`, the output of `--version`, is this agent's.
    fn is_own_version(&self, said: &str) -> bool;

    fn login(&self) -> Login;

    /// How to tell whether the agent has a model to talk to. A launch's probe goes by the same code.
    fn login_check(&self, context: &ProbeContext) -> Result<LoginCheck>;

    /// Whether its reply to [`LoginCheck::Ask`] says that it is logged out. Any other trouble shows when it is started.
    fn says_logged_out(&self, _said: &Result<String, String>) -> bool {
        false
    }

    /// The variables that say where its files are.
    fn path_variables(&self) -> &[&str];

    /// The variables that point it at an identity's directory.
    fn identity_variables(&self, identity: &Identity) -> Env;

    /// Where the identity's credential is, with any variable that carries it; or what is missing.
    fn credential(&self, identity: &Identity, env: &Env) -> Result<(String, Env), String>;
}

/// The MCP servers that an agent starts when the user runs it by hand. The methods block.
pub(crate) trait ServerList: Sync {
    /// The command line, or the address, of the server called `name`.
    fn get(&self, env: &Env, name: &str) -> Result<Option<Vec<String>>>;

    fn add(&self, env: &Env, name: &str, argv: &[String]) -> Result<()>;

    fn remove(&self, env: &Env, name: &str) -> Result<()>;
}

/// Whether an agent has a model to talk to, as far as its settings and variables show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LoginCheck {
    Present,
    Absent,
    /// Only the agent knows. These arguments ask it.
    Ask(Vec<String>),
}

#[derive(Clone, Copy)]
pub(crate) struct Login {
    /// The arguments that log it in.
    pub args: &'static [&'static str],
    /// How the user logs in their own copy.
    pub advice: &'static str,
    /// Set if logging in prints a token, which starts with this, rather than saving one.
    pub token_prefix: Option<&'static str>,
    /// Variables that would win over an identity's credential.
    pub rival_variables: &'static [&'static str],
    /// Files that a new identity starts with, by name and content.
    pub seed: &'static [(&'static str, &'static str)],
}
