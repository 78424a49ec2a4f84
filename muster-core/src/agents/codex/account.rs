//! Codex's logins.

use super::Codex;
use crate::error::Result;
use crate::identity::Identity;
use crate::model::Env;
use crate::runtime::{Account, Login, LoginCheck, ProbeContext};

impl Account for Codex {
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
            token_prefix: None,
            rival_variables: &["CODEX_API_KEY", "CODEX_ACCESS_TOKEN", "OPENAI_API_KEY"],
            // A keyring cannot be reached from inside the fence.
            seed: &[("config.toml", "cli_auth_credentials_store = \"file\"\n")],
        }
    }

    fn says_logged_out(&self, said: &Result<String, String>) -> bool {
        said.as_ref().is_err_and(|said| said.contains("Not logged in"))
    }

    fn login_check(&self, context: &ProbeContext) -> Result<LoginCheck> {
        super::probe::login_check(context)
    }

    fn path_variables(&self) -> &[&str] {
        &["CODEX_HOME"]
    }

    fn identity_variables(&self, identity: &Identity) -> Env {
        [("CODEX_HOME".to_owned(), identity.dir.to_string_lossy().into_owned())].into()
    }

    fn credential(&self, identity: &Identity, _: &Env) -> Result<(String, Env), String> {
        identity.credential_file("auth.json")
    }
}
