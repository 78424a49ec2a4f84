//! The config that Muster lays over OpenCode's own. It goes by a variable, since it holds keys.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::config::{Layers, PLUGIN_DIRS, files_in, merge};
use super::own_keys::{OwnKeys, Plugin, Provider};
use super::project;
use crate::error::{Error, Result};
use crate::model::record::Dropped;
use crate::model::var;
use crate::runtime::setup::UNSEAL;
use crate::runtime::{Invocation, ProbeContext};

pub(super) struct Overlay {
    pub config: Value,
    /// The selected MCP servers, by the names that they got.
    pub servers: Vec<String>,
    /// Whether it is to load no plugin at all.
    pub is_pure: bool,
}

/// All of it but the rules and the shell, which depend on the fence.
pub(super) fn make(
    context: &ProbeContext,
    keys: &OwnKeys,
    own: &Layers,
    invocation: &mut Invocation,
) -> Result<Overlay> {
    let mut config = if context.has_policy() { project::kept(context, own, invocation) } else { json!({}) };
    // These lists hold the inherited entries already.
    let is_new = |key: &String| !["instructions", "skills"].contains(&key.as_str()) || config[key].is_null();
    let inherited = own.inherited.as_object().into_iter().flatten().filter(|(key, _)| is_new(key));
    let inherited = inherited.map(|(key, value)| (key.clone(), value.clone())).collect();
    merge(&mut config, inherited);
    if let Some(model) = context.request.model_name() {
        config["model"] = model.into();
    }
    for (name, provider) in &keys.opencode.provider {
        merge(&mut config, json!({"provider": {&**name: describe(context, name, provider)?}}));
    }
    let is_pure = add_plugins(context, keys, own, &mut config, &mut invocation.dropped)?;
    let servers = add_servers(context, own, &mut config, &mut invocation.dropped);
    if context.has_policy() {
        if own.of_user("share") == "auto" {
            let layer = own.user.iter().rfind(|layer| layer.values["share"] == "auto").expect("one has it");
            invocation.dropped.push(Dropped::new("sharing each session", &layer.path, "Use `--level normal`."));
        }
        config["share"] = "disabled".into();
    }
    Ok(Overlay { config, servers, is_pure })
}

/// Says whether the launch has no plugins.
fn add_plugins(
    context: &ProbeContext,
    keys: &OwnKeys,
    own: &Layers,
    config: &mut Value,
    dropped: &mut Vec<Dropped>,
) -> Result<bool> {
    let mut added =
        plugins(context, keys).map(|(name, plugin)| specifier(context, name, plugin)).collect::<Result<Vec<_>>>()?;
    let is_pure = context.is_sealed() && added.is_empty();
    if is_pure {
        let cure =
            "Pass `--unsealed`, or name it under [plugins] in config.toml. A login that needs it fails without it.";
        let listing =
            own.user.iter().filter(|layer| layer.values["plugin"].as_array().is_some_and(|list| !list.is_empty()));
        dropped.extend(listing.map(|layer| Dropped::new("plugins", &layer.path, cure)));
        dropped
            .extend(files_in(&own.user_dirs, PLUGIN_DIRS).into_iter().map(|file| Dropped::new("a plugin", file, cure)));
    }
    for file in files_in(&own.project_dirs, PLUGIN_DIRS) {
        if context.is_sealed() {
            dropped.push(Dropped::new("the hooks of a plugin of the project's", file, UNSEAL));
        } else if context.has_policy() && file.extension().is_some_and(|end| end == "js" || end == "ts") {
            added.extend(file_url(&file));
        }
    }
    if !added.is_empty() {
        let before = config["plugin"].as_array().cloned().unwrap_or_default();
        config["plugin"] = before.into_iter().chain(added.into_iter().map(Value::from)).collect();
    }
    Ok(is_pure)
}

/// Gives the names that the selected servers got.
fn add_servers(context: &ProbeContext, own: &Layers, config: &mut Value, dropped: &mut Vec<Dropped>) -> Vec<String> {
    let layers = own.user.iter().chain(own.project.iter().filter(|_| !context.is_sealed()));
    let taken: Vec<&String> = layers.filter_map(|layer| layer.values["mcp"].as_object()).flat_map(Map::keys).collect();
    for layer in own.user.iter().filter(|_| context.is_sealed()) {
        for (name, server) in layer.values["mcp"].as_object().into_iter().flatten() {
            merge(config, json!({"mcp": {name: {"enabled": false}}}));
            dropped.extend(
                (server["enabled"] != false)
                    .then(|| Dropped::new(format!("the MCP server `{name}`"), &layer.path, UNSEAL)),
            );
        }
    }
    let mut servers = Vec::new();
    for relay in context.mcp {
        let mut names = [relay.name.clone()].into_iter().chain((1..).map(|n| format!("muster_{}_{n}", relay.name)));
        let name = names.find(|name| !taken.contains(&name)).unwrap_or_default();
        let command = [vec![relay.program.to_string_lossy().into_owned()], relay.args.clone()].concat();
        // A helper's whole task can be one call.
        merge(
            config,
            json!({"mcp": {&name: {"type": "local", "command": command, "enabled": true, "timeout": 86_400_000}}}),
        );
        servers.push(name);
    }
    servers
}

fn file_url(path: &Path) -> Option<String> {
    reqwest::Url::from_file_path(path).ok().map(String::from)
}

fn describe(context: &ProbeContext, name: &str, provider: &Provider) -> Result<Value> {
    let from_variable = provider.api_key_env_var.as_ref().map(|variable| {
        let unset = format!("the provider `{name}` takes its key from {variable}, which is not set");
        var(context.env, variable)
            .ok_or_else(|| Error::unavailable(unset, "Set it, or change [opencode.provider] in config.toml."))
    });
    let key = from_variable.transpose()?.or(provider.api_key.as_deref());
    let present = |mut table: Value| {
        if let Value::Object(fields) = &mut table {
            fields.retain(|_, value| !value.is_null());
        }
        table
    };
    let options = present(json!({"baseURL": provider.base_url, "apiKey": key}));
    let models = provider.models.as_ref().map(|models| models.table());
    Ok(present(json!({"npm": provider.npm, "name": provider.name, "options": options, "models": models})))
}

fn plugins<'a>(context: &'a ProbeContext, keys: &'a OwnKeys) -> impl Iterator<Item = (&'a str, &'a Plugin)> {
    let is_selected = |name: &str| context.request.plugins.iter().any(|selected| selected == name);
    keys.plugins.iter().map(|(name, plugin)| (&**name, plugin)).filter(move |(name, _)| is_selected(name))
}

pub(super) fn plugin_files(context: &ProbeContext, keys: &OwnKeys) -> Vec<PathBuf> {
    plugins(context, keys)
        .filter_map(|(_, plugin)| Some(plugin.path.as_ref()?.resolved(Some(context.user_home))))
        .collect()
}

fn specifier(context: &ProbeContext, name: &str, plugin: &Plugin) -> Result<String> {
    let Some(path) = &plugin.path else { return Ok(plugin.npm.clone().unwrap_or_default()) };
    let path = path.resolved(Some(context.user_home));
    file_url(&path).filter(|_| path.exists()).ok_or_else(|| {
        let cure = format!("Correct [plugins.{name}] in config.toml, or pass `--no-plugin`.");
        Error::unavailable(format!("the plugin `{name}` is missing: there is no {}", path.display()), cure)
    })
}
