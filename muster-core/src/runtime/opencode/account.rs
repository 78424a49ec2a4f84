//! OpenCode's logins.

use super::OpenCode;
use super::dirs::Dirs;
use crate::error::Error;
use crate::model::Env;
use crate::resources::identity::Identity;
use crate::runtime::{Agent, Login, Wish};

/// Whether anything gives it a model of the user's choosing.
pub(super) fn has_provider(wish: &Wish, dirs: &Dirs) -> Result<bool, Error> {
    let has_key = wish.env.keys().any(|name| name.ends_with("_API_KEY") || name == "OPENCODE_AUTH_CONTENT" || name.starts_with("AWS_"));
    let is_configured = dirs.configs(wish)?.iter().any(|config| !config["model"].is_null() || !config["provider"].is_null());
    let has_chosen = dirs.login().exists() || dirs.state.join("model.json").exists();
    Ok(has_key || is_configured || has_chosen || !wish.config.opencode.provider.is_empty())
}

impl Agent for OpenCode {
    fn how_to_install(&self) -> &'static str {
        "Install OpenCode (`npm install -g opencode-ai`), or name it with `--executable`."
    }

    /// It prints the bare number.
    fn is_own_version(&self, said: &str) -> bool {
        said.starts_with(|c: char| c.is_ascii_digit()) && !said.contains(char::is_whitespace)
    }

    fn login(&self) -> Login {
        Login {
            args: &["auth", "login"],
            advice: "Run `opencode auth login`, or declare a provider.",
            status_args: &["models"],
            token_prefix: None,
            rival_variables: &["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENCODE_API_KEY", "OPENCODE_AUTH_CONTENT"],
            seed: &[],
        }
    }

    /// Its hosted free models are listed for anyone.
    fn is_logged_in(&self, _: &Env, said: &Result<String, String>) -> bool {
        let is_own = |line: &str| line.contains('/') && (!line.starts_with("opencode/") || line.starts_with("opencode/claude"));
        said.as_ref().is_ok_and(|models| models.lines().any(is_own))
    }

    fn identity_variables(&self, identity: &Identity) -> Env {
        let dirs = [("OPENCODE_CONFIG_DIR", identity.dir.clone()), ("XDG_DATA_HOME", identity.dir.join("data"))];
        dirs.map(|(name, dir)| (name.to_owned(), dir.to_string_lossy().into_owned())).into()
    }

    fn credential(&self, identity: &Identity, _: &Env) -> Result<(String, Env), String> {
        identity.credential_file("data/opencode/auth.json")
    }

    fn takes_plugins(&self) -> bool {
        true
    }
}
