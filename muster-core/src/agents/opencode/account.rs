//! OpenCode's logins.

use super::OpenCode;
use crate::error::Result;
use crate::identity::Identity;
use crate::model::Env;
use crate::runtime::{Account, Login, LoginCheck, ProbeContext};

impl Account for OpenCode {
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
            token_prefix: None,
            rival_variables: &["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENCODE_API_KEY", "OPENCODE_AUTH_CONTENT"],
            seed: &[],
        }
    }

    fn login_check(&self, context: &ProbeContext) -> Result<LoginCheck> {
        super::probe::login_check(context)
    }

    fn path_variables(&self) -> &[&str] {
        &["OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", super::OVERLAY_VARIABLE, super::config::RULES_VARIABLE]
    }

    fn identity_variables(&self, identity: &Identity) -> Env {
        let dirs = [("OPENCODE_CONFIG_DIR", identity.dir.clone()), ("XDG_DATA_HOME", identity.dir.join("data"))];
        dirs.map(|(name, dir)| (name.to_owned(), dir.to_string_lossy().into_owned())).into()
    }

    fn credential(&self, identity: &Identity, _: &Env) -> Result<(String, Env), String> {
        identity.credential_file("data/opencode/auth.json")
    }
}
