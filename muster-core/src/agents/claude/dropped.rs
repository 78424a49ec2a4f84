//! Names what a launch of Claude Code does without.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::config_dir::ConfigDir;
use super::settings::{Settings, SettingsFile};
use super::{rules, sandbox};
use crate::model::choice::Sandbox;
use crate::model::record::Dropped;
use crate::runtime::setup::{self, BY_LEVEL, UNSEAL, read_or_null};
use crate::runtime::{Confinement, PlanContext, ProbeContext};
use crate::sys::files::read_untrusted;

/// A variable in a settings file that must have Muster's value.
pub(super) fn variable(name: &str, file: &Path) -> Dropped {
    let cure = "The fence needs its own value there. `--level normal` keeps yours.";
    Dropped::new(format!("the variable {name}"), file, cure)
}

/// What is dropped of the settings files.
pub(super) fn of_settings(context: &PlanContext, settings: &Settings, confinement: &Confinement) -> Vec<Dropped> {
    let mut dropped = Vec::new();
    for file in settings.loaded() {
        in_settings(context, file, confinement, &mut dropped);
    }
    if !matches!(confinement, Confinement::Runtime { .. }) && sandbox::is_on_by_hand(settings) {
        let (_, file) = settings.effective("/sandbox/enabled").expect("it is on");
        let (what, cure) = match confinement.spec() {
            Some(_) => ("its sandbox's rules, apart from `denyRead` and `denyWrite`", "Pass `--fence runtime`."),
            None => ("its sandbox", "Use `--level work --fence runtime`."),
        };
        dropped.push(Dropped::new(what, file, cure));
    }

    dropped
}

/// What is dropped of skills, commands, subagents, plugins and MCP servers. It reads them all.
pub(super) fn of_other_files(context: &ProbeContext, config: &ConfigDir, settings: &Settings) -> Vec<Dropped> {
    let mut dropped = Vec::new();
    let mut homes: Vec<PathBuf> = context.project_dirs().iter().map(|dir| dir.join(".claude")).collect();
    homes.retain(|dir| *dir != config.dir);
    let plugins = plugin_dirs(config, settings);
    for dir in [&config.dir].into_iter().chain(&homes).chain(&plugins) {
        for file in ["skills", "commands", "agents"].iter().flat_map(|name| setup::markdown_files(&dir.join(name))) {
            in_front_matter(context, &file, &mut dropped);
        }
    }
    if context.is_sealed() {
        dropped.extend(users_servers(context, config));
        let hooks = plugins.iter().map(|dir| dir.join("hooks/hooks.json")).filter(|file| file.exists());
        dropped.extend(hooks.map(|file| Dropped::new("hooks", file, UNSEAL)));
        let servers = context.project_dirs().into_iter().chain(plugins).map(|dir| dir.join(".mcp.json"));
        dropped.extend(servers.filter(|file| file.exists()).map(|file| Dropped::new("MCP servers", file, UNSEAL)));
    }
    dropped
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_object().is_none_or(|table| !table.is_empty())
}

fn in_settings(context: &PlanContext, file: &SettingsFile, confinement: &Confinement, dropped: &mut Vec<Dropped>) {
    if context.is_sealed() {
        for (key, what) in [("hooks", "hooks"), ("statusLine", "the status line")] {
            dropped.extend(is_set(&file.values[key]).then(|| Dropped::new(what, &file.path, UNSEAL)));
        }
    }
    if file.list("/permissions/allow").any(|rule| !rules::is_kept(context, rule)) {
        dropped.push(Dropped::new("allow rules", &file.path, BY_LEVEL));
    }
    if context.request.sandbox == Sandbox::WorkspaceWrite {
        dropped.extend(file.widening.iter().filter_map(|dir| confinement.ungranted(dir, &file.path)));
    }
    if matches!(confinement, Confinement::Runtime { .. }) && file.list("/sandbox/excludedCommands").next().is_some() {
        dropped.push(Dropped::new("the commands that run outside its sandbox", &file.path, BY_LEVEL));
    }
}

fn in_front_matter(context: &PlanContext, file: &Path, dropped: &mut Vec<Dropped>) {
    // What cannot be read, Claude Code does not load either.
    let Ok(text) = read_untrusted(file) else { return };
    for (key, _) in setup::front_matter_keys(&text) {
        let (what, cure) = match key {
            "hooks" if context.is_sealed() => ("hooks", UNSEAL),
            "mcpServers" if context.is_sealed() => ("MCP servers", UNSEAL),
            "allowed-tools" => ("allow rules", BY_LEVEL),
            "permissionMode" => ("a subagent's permission mode", BY_LEVEL),
            _ => continue,
        };
        dropped.push(Dropped::new(what, file, cure));
    }
}

/// Where the plugins that are on are installed.
fn plugin_dirs(config: &ConfigDir, settings: &Settings) -> Vec<PathBuf> {
    let switches = settings.loaded().filter_map(|file| file.values["enabledPlugins"].as_object()).flatten();
    let mut enabled: BTreeMap<&String, &Value> = switches.collect();
    enabled.retain(|_, is_on| **is_on != false);
    if enabled.is_empty() {
        return Vec::new();
    }
    let installed = read_or_null(&config.dir.join("plugins/installed_plugins.json"));
    enabled.keys().filter_map(|name| installed["plugins"][name][0]["installPath"].as_str()).map(PathBuf::from).collect()
}

/// The part of `.claude.json` that names servers. The rest can be megabytes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Servers {
    mcp_servers: BTreeMap<String, IgnoredAny>,
    projects: BTreeMap<PathBuf, Servers>,
}

fn users_servers(context: &PlanContext, config: &ConfigDir) -> Vec<Dropped> {
    let text = read_untrusted(&config.state_file).unwrap_or_default();
    // Claude Code says itself what is wrong with that file.
    let servers: Servers = serde_json::from_str(&text).unwrap_or_default();
    let of_project = servers.projects.get(&context.project());
    let names = [&servers].into_iter().chain(of_project).flat_map(|table| table.mcp_servers.keys());
    names.map(|name| Dropped::new(format!("the MCP server `{name}`"), &config.state_file, UNSEAL)).collect()
}
