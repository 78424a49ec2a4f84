//! Checks that OpenCode's server is this launch's and has the planned config, and finds what each message must name.

use serde::Serialize;

use super::api::Api;
use super::wire::{ModelRef, Named, Providers, ServerConfig};
use super::{Details, unknown_model};
use crate::error::{Error, Result, choose_from};
use crate::runtime::AgentContext;

/// What each message names beside its text.
#[derive(Clone, Serialize)]
pub(super) struct Addressing {
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    variant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<ModelRef>,
}

impl Addressing {
    /// With no model named, OpenCode keeps the last one, which a person may have chosen.
    pub fn without_model(&self) -> Self {
        Self { model: None, ..self.clone() }
    }
}

/// `proof` is a value in the config that only this launch's server was given.
pub(super) async fn check(context: &AgentContext, api: &Api, details: &Details, proof: &str) -> Result<Addressing> {
    let protocol_error = |what: String| context.protocol_error("reading its config", what);
    let replies = tokio::try_join!(
        api.get::<ServerConfig>("/config"),
        api.get::<Providers>("/config/providers"),
        api.get::<Vec<Named<ModelRef>>>("/agent")
    );
    let (config, providers, personas) = replies.map_err(|fault| protocol_error(fault.to_string()))?;
    if config.server.mdns_domain.as_deref() != Some(proof) {
        return Err(protocol_error("the server on its port does not have this launch's config".into()));
    }
    for (name, server) in &config.mcp {
        if server.enabled != Some(false) && details.only_servers.as_ref().is_some_and(|only| !only.contains(name)) {
            return Err(protocol_error(format!("its MCP server `{name}` stays on")));
        }
    }
    let persona = find_persona(&personas, details.agent.as_deref())?;
    let configured = config.model.map(|name| find_model(&providers, &name)).transpose()?;
    let own = persona.and_then(|persona| persona.model.clone()).filter(|_| !details.has_model);
    let model = configured.map(|configured| own.unwrap_or(configured));
    if details.needs_own_price && !model.as_ref().is_some_and(|model| has_price(&providers, model)) {
        let cure = "Pass `--model`, and put that model's price under [prices] in config.toml.";
        return Err(Error::refused(
            "a cap on cost cannot be enforced, since OpenCode knows no price for its model",
            cure,
        ));
    }
    Ok(Addressing { agent: details.agent.clone(), variant: details.variant.clone(), model })
}

fn has_price(Providers { providers }: &Providers, model: &ModelRef) -> bool {
    let provider = providers.iter().find(|provider| provider.id == model.provider);
    provider.and_then(|provider| provider.models.get(&model.model)).is_some_and(|info| info.cost.output > 0.0)
}

/// The persona called `name`, or else the default one, which is listed first.
fn find_persona<'a>(personas: &'a [Named<ModelRef>], name: Option<&str>) -> Result<Option<&'a Named<ModelRef>>> {
    let Some(name) = name else { return Ok(personas.first()) };
    let unknown = || {
        let known: Vec<&str> = personas.iter().map(|persona| persona.name.as_str()).collect();
        Error::usage(format!("OpenCode has no agent `{name}`"), choose_from(name, &known))
    };
    personas.iter().find(|persona| persona.name == name).map(Some).ok_or_else(unknown)
}

fn find_model(Providers { providers }: &Providers, name: &str) -> Result<ModelRef> {
    let known =
        || providers.iter().flat_map(|provider| provider.models.keys().map(|model| format!("{}/{model}", provider.id)));
    match name.split_once('/') {
        Some((provider, model)) if known().any(|known| known == name) => {
            Ok(ModelRef { provider: provider.to_owned(), model: model.to_owned() })
        }
        _ => Err(unknown_model(name, known())),
    }
}
