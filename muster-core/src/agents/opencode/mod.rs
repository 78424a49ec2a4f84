//! OpenCode.

mod access;
mod account;
mod api;
mod check;
mod config;
mod decoder;
mod dirs;
mod observer;
mod overlay;
mod own_keys;
mod parts;
mod plan;
mod plugin;
mod probe;
mod project;
mod restrictions;
mod rules;
mod session;
#[cfg(test)]
mod tests;
mod wire;

use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use self::dirs::Dirs;
use self::own_keys::OwnKeys;
use crate::config::Config;
use crate::error::{Error, Result, Trace};
use crate::model::Env;
use crate::model::diagnosis::Findings;
use crate::model::request::Request;
use crate::runtime::{
    Account, AgentContext, AgentProbes, AllowedArg, Features, ModelForm, ProbeContext, ResolvedRequest, Runtime,
    SecretStore, Session,
};

/// What addresses call it.
const ADDRESS: &str = "opencode";
const OVERLAY_VARIABLE: &str = "OPENCODE_CONFIG_CONTENT";
const PASSWORD_VARIABLE: &str = "OPENCODE_SERVER_PASSWORD";

struct OpenCode;

super::register!(OpenCode);

#[derive(Serialize, Deserialize)]
struct Details {
    /// Its own persona, such as `build`. Without one, its config decides.
    agent: Option<String>,
    /// Muster was asked for a model, which then wins over the persona's own.
    has_model: bool,
    /// Its cost is capped and the config has no price for its model, so OpenCode must know one.
    needs_own_price: bool,
    variant: Option<String>,
    /// The conversation to go on with, and whether in a copy.
    resume: Option<(String, bool)>,
    name: Option<String>,
    /// The only MCP servers that may be on, if it is sealed.
    only_servers: Option<Vec<String>>,
}

fn unknown_model(name: &str, known: impl Iterator<Item = String>) -> Error {
    let known: Vec<String> = known.collect();
    let nearest = crate::error::suggestion(name, known.iter().map(String::as_str)).map(|nearest| nearest + " ");
    Error::usage(
        format!("OpenCode has no model `{name}`"),
        format!("{}`opencode models` lists them.", nearest.unwrap_or_default()),
    )
}

#[async_trait(?Send)]
impl Runtime for OpenCode {
    fn name(&self) -> &str {
        "opencode"
    }

    fn title(&self) -> &str {
        "OpenCode"
    }

    fn features(&self) -> Features {
        Features {
            model: ModelForm::WithProvider,
            tasks_are_sessions: true,
            takes_plugins: true,
            args: const { &[AllowedArg::harmless("--agent"), AllowedArg::harmless("--variant")] },
            input_marks: &['┃', '╹'],
            start_time: Duration::from_secs(90),
            ..Features::AGENT
        }
    }

    fn markers(&self) -> &[&str] {
        &["OPENCODE", "OPENCODE_PID", "OPENCODE_SERVER_*"]
    }

    fn secret_stores(&self, env: &Env) -> Vec<SecretStore> {
        access::secret_stores(env)
    }

    fn trusted_files(&self, context: &ProbeContext) -> Vec<PathBuf> {
        Dirs::of(context).trusted_files(context.cwd)
    }

    fn account(&self) -> Option<&dyn Account> {
        Some(self)
    }

    fn config_schema(&self, generator: &mut SchemaGenerator) -> Option<Schema> {
        Some(OwnKeys::json_schema(generator))
    }

    fn check_config(&self, config: &Config) -> Result<(), String> {
        config.keys_of_runtime::<OwnKeys>()?.check()
    }

    fn diagnose(&self, config: &Config, env: &Env, findings: &mut Findings) {
        if let Some(keys) = OwnKeys::of(config).or_trace("read the plugins") {
            plugin::diagnose(&keys, env, findings);
        }
    }

    fn resolve(&self, asked: &Request, config: &Config, resolved: &mut ResolvedRequest) -> Result<()> {
        OwnKeys::of(config)?.resolve(asked, resolved)
    }

    fn probe(&self, context: &ProbeContext) -> Result<AgentProbes> {
        probe::probe(context)
    }

    async fn start_session(&self, context: &Rc<AgentContext>) -> Result<Rc<dyn Session>> {
        Ok(session::OpenCodeSession::start(context, context.details()?).await?)
    }
}

#[cfg(any(test, fuzzing))]
crate::runtime::replay::fuzz_target!("opencode", decoder::SessionDecoder);
