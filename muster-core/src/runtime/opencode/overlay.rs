//! The config that Muster lays over OpenCode's own. It goes by a variable, since it holds keys.

use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::dirs::Dirs;
use crate::config::{Plugin, Provider};
use crate::error::{Error, Result};
use crate::model::choice::Permissions;
use crate::model::var;
use crate::runtime::{Confinement, Wish};

const READING: [&str; 9] = ["read", "glob", "grep", "list", "lsp", "todoread", "todowrite", "question", "invalid"];
const INSTRUCTIONS: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

pub(super) struct Overlay {
    pub config: Value,
    /// The selected MCP servers, by the names that they got.
    pub servers: Vec<String>,
    pub has_plugins: bool,
}

pub(super) fn make(wish: &Wish, confinement: &Confinement, dirs: &Dirs, model: Option<&str>, agent: Option<&str>) -> Result<Overlay> {
    let configs = dirs.configs(wish)?;
    let mut config = configs.last().cloned().unwrap_or(json!({}));
    if let Some(model) = model {
        merge(&mut config, json!({"model": model}));
    }
    for (name, provider) in &wish.config.opencode.provider {
        merge(&mut config, json!({"provider": {&**name: describe(wish, name, provider)?}}));
    }
    let plugins = plugins(wish).map(|(name, plugin)| specifier(wish, name, plugin)).collect::<Result<Vec<_>>>()?;
    if !plugins.is_empty() {
        config["plugin"] = json!(plugins);
    }
    let inherited: Vec<&String> = configs.iter().filter_map(|config| config["mcp"].as_object()).flat_map(Map::keys).collect();
    let mut servers = Vec::new();
    for relay in wish.mcp {
        let mut names = [relay.name.clone()].into_iter().chain((1..).map(|n| format!("muster_{}_{n}", relay.name)));
        let name = names.find(|name| !inherited.contains(&name)).unwrap_or_default();
        let command = [vec![relay.program.to_string_lossy().into_owned()], relay.args.clone()].concat();
        // A helper's whole task can be one call.
        merge(&mut config, json!({"mcp": {&name: {"type": "local", "command": command, "enabled": true, "timeout": 86_400_000}}}));
        servers.push(name);
    }
    if wish.is_sealed() {
        inherited.iter().for_each(|name| merge(&mut config, json!({"mcp": {*name: {"enabled": false}}})));
        // The nearest kind that exists wins, as in its own search, which sealing turns off.
        let found = |name| wish.project_dirs().into_iter().map(|dir| dir.join(name)).filter(|file| file.exists()).collect::<Vec<_>>();
        let instructions = INSTRUCTIONS.into_iter().map(found).find(|files| !files.is_empty()).unwrap_or_default();
        let rules = rules(wish, confinement, &servers);
        // An agent's rules come after the general ones, into which the user's own are merged.
        let sealed = json!({"share": "disabled", "instructions": instructions, "agent": {agent.unwrap_or("build"): {"permission": rules}}});
        merge(&mut config, sealed);
        config["permission"] = rules;
    }
    if let Some(scratch) = wish.scratch.filter(|_| confinement.wraps_tools()) {
        config["shell"] = json!(crate::fence::tool::path(&scratch.tool()));
    }
    Ok(Overlay { config, servers, has_plugins: !plugins.is_empty() })
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => more.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value)),
        (base, more) => *base = more,
    }
}

/// The last rule that matches wins.
fn rules(wish: &Wish, confinement: &Confinement, servers: &[String]) -> Value {
    let mut rules = json!({"*": if wish.permissions == Permissions::Deny { "deny" } else { "allow" }});
    if wish.permissions == Permissions::Deny {
        READING.into_iter().for_each(|tool| rules[tool] = "allow".into());
        servers.iter().for_each(|name| rules[format!("{name}_*")] = "allow".into());
        if confinement.wraps_tools() && confinement.is_offline() {
            rules["bash"] = "allow".into();
        }
    }
    if wish.permissions == Permissions::Auto || confinement.is_offline() {
        // These run in its own process, which needs the network.
        ["webfetch", "websearch"].into_iter().for_each(|tool| rules[tool] = "deny".into());
    }
    if let Some(claim) = confinement.claim() {
        let granted = claim.fence.writable.iter().cloned().chain(wish.scratch.map(|scratch| scratch.link.clone()));
        rules["external_directory"] = json!({"*": "deny"});
        granted.for_each(|dir| rules["external_directory"][format!("{}/*", dir.display())] = "allow".into());
    }
    rules
}

fn describe(wish: &Wish, name: &str, provider: &Provider) -> Result<Value> {
    let from_variable = provider.api_key_env_var.as_ref().map(|variable| {
        let unset = format!("the provider `{name}` takes its key from {variable}, which is not set");
        var(wish.env, variable).ok_or_else(|| Error::unavailable(unset, "Set it, or change [opencode.provider] in config.toml."))
    });
    let key = from_variable.transpose()?.or(provider.api_key.as_deref());
    let present = |mut table: Value| {
        table.as_object_mut().into_iter().for_each(|table| table.retain(|_, value| !value.is_null()));
        table
    };
    let options = present(json!({"baseURL": provider.base_url, "apiKey": key}));
    let models = provider.models.as_ref().map(|models| models.table());
    Ok(present(json!({"npm": provider.npm, "name": provider.name, "options": options, "models": models})))
}

fn plugins<'a>(wish: &Wish<'a>) -> impl Iterator<Item = (&'a str, &'a Plugin)> {
    let (config, named, takes_defaults) = (wish.config, &wish.request.plugin, !wish.is_task());
    let is_selected = move |name: &str| match named {
        Some(names) => names.iter().any(|named| named == name),
        None => takes_defaults && config.default_plugins.iter().any(|default| &**default == name),
    };
    config.plugins.iter().map(|(name, plugin)| (&**name, plugin)).filter(move |(name, _)| is_selected(name))
}

pub(super) fn plugin_files(wish: &Wish) -> Vec<PathBuf> {
    plugins(wish).filter_map(|(_, plugin)| Some(plugin.path.as_ref()?.resolved(Some(&wish.user_home())))).collect()
}

fn specifier(wish: &Wish, name: &str, plugin: &Plugin) -> Result<String> {
    let Some(path) = &plugin.path else { return Ok(plugin.npm.clone().unwrap_or_default()) };
    let path = path.resolved(Some(&wish.user_home()));
    reqwest::Url::from_file_path(&path).ok().filter(|_| path.exists()).map(String::from).ok_or_else(|| {
        let cure = format!("Correct [plugins.{name}] in config.toml, or pass `--no-plugin`.");
        Error::unavailable(format!("the plugin `{name}` is missing: there is no {}", path.display()), cure)
    })
}
