//! Claude Code's logins.

use super::{CREDENTIAL_VARIABLES, Claude};
use crate::error::Result;
use crate::identity::Identity;
use crate::model::{Env, var};
use crate::runtime::{Account, Login, LoginCheck, ProbeContext};
use crate::sys::files::read_untrusted;

impl Account for Claude {
    fn how_to_install(&self) -> &'static str {
        "Install Claude Code (`npm install -g @anthropic-ai/claude-code`), or name it with `--executable`."
    }

    fn is_own_version(&self, said: &str) -> bool {
        said.contains("Claude Code")
    }

    fn login(&self) -> Login {
        Login {
            args: &["setup-token"],
            advice: "Run `claude auth login`, or set ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN.",
            token_prefix: Some("sk-ant-oat01-"),
            rival_variables: &CREDENTIAL_VARIABLES,
            seed: &[(".claude.json", "{\"hasCompletedOnboarding\": true}\n")],
        }
    }

    fn says_logged_out(&self, said: &Result<String, String>) -> bool {
        said.as_ref().is_err_and(|said| said.contains("loggedIn"))
    }

    fn login_check(&self, context: &ProbeContext) -> Result<LoginCheck> {
        super::probe::login_check(context)
    }

    fn path_variables(&self) -> &[&str] {
        &["CLAUDE_CONFIG_DIR"]
    }

    fn identity_variables(&self, identity: &Identity) -> Env {
        [("CLAUDE_CONFIG_DIR".to_owned(), identity.dir.to_string_lossy().into_owned())].into()
    }

    fn credential(&self, identity: &Identity, env: &Env) -> Result<(String, Env), String> {
        let (source, token) = match &identity.manifest.token_env {
            Some(name) => (format!("the variable {name}"), var(env, name).map(str::to_owned)),
            None => (identity.token_file().display().to_string(), read_untrusted(&identity.token_file()).ok()),
        };
        match token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            Some(token) => {
                Ok((format!("a token in {source}"), [("CLAUDE_CODE_OAUTH_TOKEN".into(), token.into())].into()))
            }
            None => Err(format!("there is no token in {source}")),
        }
    }
}
