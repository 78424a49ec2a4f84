//! OpenCode's keys in Muster's `config.toml`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::unknown_model;
use crate::config::{Config, ConfigPath, Name};
use crate::error::{Error, ErrorKind, Result, choose_from};
use crate::model::choice::Kind;
use crate::model::entry::Model;
use crate::model::request::Request;
use crate::runtime::ResolvedRequest;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct OwnKeys {
    /// The plugins that an OpenCode session loads unless it names others.
    default_plugins: Vec<Name>,
    /// Plugins that OpenCode can be given.
    pub plugins: BTreeMap<Name, Plugin>,
    pub opencode: OpenCodeConfig,
}

/// An OpenCode plugin. It has either a `path` or an `npm` name.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Plugin {
    /// Its file.
    pub path: Option<ConfigPath>,
    /// The package that this file is a copy of.
    pub published: Option<String>,
    /// Its package.
    pub npm: Option<String>,
}

/// OpenCode's model and providers.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct OpenCodeConfig {
    /// The default model, as `provider/model`.
    pub model: Option<String>,
    /// Providers to add to its own.
    pub provider: BTreeMap<Name, Provider>,
}

/// A provider of models.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Provider {
    /// The package that speaks its protocol.
    pub npm: Option<String>,
    /// What OpenCode shows for it.
    pub name: Option<String>,
    /// The address of its API.
    pub base_url: Option<String>,
    /// Its key.
    pub api_key: Option<String>,
    /// The variable that holds its key.
    pub api_key_env_var: Option<String>,
    /// Its models.
    pub models: Option<Models>,
}

/// Models by name, or with OpenCode's settings for each.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of names, or a table")]
#[schemars(inline)]
pub(super) enum Models {
    Names(Vec<String>),
    Table(Map<String, Value>),
}

impl Models {
    pub fn table(&self) -> Map<String, Value> {
        match self {
            Self::Names(names) => names.iter().map(|name| (name.clone(), Map::new().into())).collect(),
            Self::Table(table) => table.clone(),
        }
    }
}

impl OwnKeys {
    pub fn of(config: &Config) -> Result<Self> {
        config.keys_of_runtime().map_err(|why| Error::new(ErrorKind::Config, why))
    }

    pub fn check(&self) -> Result<(), String> {
        for (name, plugin) in &self.plugins {
            if plugin.path.is_some() == plugin.npm.is_some() || (plugin.npm.is_some() && plugin.published.is_some()) {
                return Err(format!("`plugins.{name}`: give it either `path` (and perhaps `published`) or `npm`"));
            }
        }
        for (name, provider) in &self.opencode.provider {
            if provider.api_key.is_some() && provider.api_key_env_var.is_some() {
                return Err(format!("`opencode.provider.{name}`: keep one of `api_key` and `api_key_env_var`"));
            }
        }
        match self.default_plugins.iter().find(|name| !self.plugins.contains_key(*name)) {
            Some(name) => Err(format!("`default_plugins` names `{name}`, which is not under [plugins]")),
            None => Ok(()),
        }
    }

    /// Fills in the default plugins and the default model, and checks both.
    pub fn resolve(&self, asked: &Request, resolved: &mut ResolvedRequest) -> Result<()> {
        if asked.plugin.is_none() && resolved.kind == Kind::Session {
            resolved.plugins = self.default_plugins.iter().map(Name::to_string).collect();
        }
        if let Some(name) = resolved.plugins.iter().find(|name| !self.plugins.contains_key(name.as_str())) {
            let known: Vec<&Name> = self.plugins.keys().collect();
            return Err(Error::usage(
                format!("`{name}` is not under [plugins] in config.toml"),
                choose_from(name, &known),
            ));
        }
        if resolved.model.is_none() {
            resolved.model = self.opencode.model.clone().map(Model::Config);
        }
        resolved.model_name().map_or(Ok(()), |name| self.check_model(name))
    }

    fn check_model(&self, name: &str) -> Result<()> {
        let Some((provider, id)) = name.split_once('/').filter(|(provider, id)| !provider.is_empty() && !id.is_empty())
        else {
            return Err(Error::usage(
                format!("the model `{name}` names no provider"),
                "OpenCode takes `provider/model`.",
            ));
        };
        let declared = self.opencode.provider.get(provider).and_then(|declared| declared.models.as_ref());
        match declared.map(Models::table) {
            Some(listed) if !listed.contains_key(id) => {
                Err(unknown_model(name, listed.keys().map(|id| format!("{provider}/{id}"))))
            }
            _ => Ok(()),
        }
    }
}
