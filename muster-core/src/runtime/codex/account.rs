//! Codex's logins.

use super::Codex;
use super::home::CodexHome;
use crate::model::{Env, var};
use crate::resources::identity::Identity;
use crate::runtime::{Agent, Login};
use crate::sys::files::read_untrusted;

impl Agent for Codex {
    fn how_to_install(&self) -> &'static str {
        "Install Codex (`npm install -g @openai/codex`), or name it with `--executable`."
    }

    fn is_own_version(&self, said: &str) -> bool {
        said.contains("codex-cli")
    }

    fn login(&self) -> Login {
        Login {
            args: &["login"],
            advice: "Run `codex login`.",
            status_args: &["login", "status"],
            token_prefix: None,
            rival_variables: &["CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "OPENAI_API_KEY"],
            // A keyring cannot be reached from inside the fence.
            seed: &[("config.toml", "cli_auth_credentials_store = \"file\"\n")],
        }
    }

    fn is_logged_in(&self, env: &Env, said: &Result<String, String>) -> bool {
        let config = read_untrusted(&CodexHome::locate(env).join("config.toml")).ok().and_then(|text| text.parse::<toml::Table>().ok());
        said.is_ok() || var(env, "CODEX_API_KEY").is_some() || config.is_some_and(|config| config.contains_key("model_provider"))
    }

    fn identity_variables(&self, identity: &Identity) -> Env {
        [("CODEX_HOME".to_owned(), identity.dir.to_string_lossy().into_owned())].into()
    }

    fn credential(&self, identity: &Identity, _: &Env) -> Result<(String, Env), String> {
        identity.credential_file("auth.json")
    }
}
