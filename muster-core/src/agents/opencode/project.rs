//! What a launch keeps of the project's own set-up.
//!
//! Anyone may have written a project's config, and it can name a provider or a command. So OpenCode is told to ignore
//! it, and gets the harmless part in the overlay.

use std::path::Path;

use serde_json::{Value, json};

use super::config::{Layer, Layers, TOOL_DIRS, files_in, merge};
use crate::model::record::Dropped;
use crate::model::var;
use crate::provision::NewFile;
use crate::runtime::setup::{MOVE_TO_USER, UNSEAL};
use crate::runtime::{Invocation, ProbeContext};

/// Keys that say how to work. A key that is in no list here is dropped.
const HARMLESS: [&str; 14] = [
    "agent",
    "command",
    "compaction",
    "default_agent",
    "disabled_providers",
    "keybinds",
    "mode",
    "model",
    "small_model",
    "snapshot",
    "theme",
    "tui",
    "username",
    "watcher",
];
/// Keys that run code by themselves.
const HOOK_KEYS: [&str; 4] = ["formatter", "lsp", "mcp", "plugin"];
/// Keys that the rules or the functions below take care of, or that change nothing in a launch.
const HANDLED: [&str; 6] = ["$schema", "autoupdate", "instructions", "permission", "skills", "tools"];

/// The part of the project's config that is kept, apart from its rules.
pub(super) fn kept(context: &ProbeContext, config: &Layers, invocation: &mut Invocation) -> Value {
    let mut kept = json!({});
    for layer in &config.project {
        for (key, value) in layer.values.as_object().into_iter().flatten() {
            let is_hook = HOOK_KEYS.contains(&key.as_str());
            if HARMLESS.contains(&key.as_str()) || (is_hook && (context.keeps_hooks() || value == false)) {
                merge(&mut kept, json!({key: portable(context, layer, key, value.clone(), invocation)}));
            } else if !HANDLED.contains(&key.as_str()) && (key != "share" || value != "disabled") {
                let cure = if is_hook { UNSEAL } else { MOVE_TO_USER };
                invocation.dropped.push(Dropped::new(format!("the project's setting `{key}`"), &layer.path, cure));
            }
        }
    }
    for file in files_in(&config.project_dirs, TOOL_DIRS) {
        invocation.dropped.push(Dropped::new("a tool of the project's", file, MOVE_TO_USER));
    }
    kept["instructions"] = json!(instructions(context, config, &mut invocation.dropped));
    kept["skills"] = json!({"paths": skill_dirs(config, &mut invocation.dropped)});
    kept
}

/// A value of `layer`, as it must be written in the overlay.
fn portable(context: &ProbeContext, layer: &Layer, key: &str, mut value: Value, invocation: &mut Invocation) -> Value {
    let dir = layer.path.parent().unwrap_or(context.cwd);
    if key == "plugin" {
        for specifier in value.as_array_mut().into_iter().flatten() {
            if let Some(path) = specifier.as_str().filter(|path| path.starts_with('.')) {
                *specifier = json!(dir.join(path));
            }
        }
    }
    let is_named = ["agent", "mode", "command"].contains(&key);
    for entry in value.as_object_mut().filter(|_| is_named).into_iter().flat_map(|named| named.values_mut()) {
        let Some(entry) = entry.as_object_mut() else { continue };
        entry.retain(|key, _| key != "permission" && key != "tools");
        // The overlay is one variable, which has room for few texts.
        let text_key = if key == "command" { "template" } else { "prompt" };
        if let Some(Value::String(text)) = entry.get_mut(text_key).filter(|_| layer.is_markdown()) {
            let path = context.setup_dir().join(format!("{}.md", invocation.files.len()));
            let reference = format!("{{file:{}}}", path.display());
            invocation.files.push(NewFile::text(path, std::mem::replace(text, reference)));
        }
    }
    anchor_references(&mut value, dir);
    value
}

/// `{file:PATH}` starts at its config's directory, and the overlay has none.
fn anchor_references(value: &mut Value, dir: &Path) {
    match value {
        Value::String(text) if text.contains("{file:") => {
            let anchor = |rest: &str| {
                if rest.starts_with(['/', '~']) { rest.to_owned() } else { format!("{}/{rest}", dir.display()) }
            };
            let mut pieces = text.split("{file:");
            let start = pieces.next().unwrap_or_default().to_owned();
            *text = [start].into_iter().chain(pieces.map(anchor)).collect::<Vec<_>>().join("{file:");
        }
        Value::Array(items) => items.iter_mut().for_each(|item| anchor_references(item, dir)),
        Value::Object(table) => table.values_mut().for_each(|item| anchor_references(item, dir)),
        _ => {}
    }
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The files that it would find by searching the project, which it no longer does.
fn instructions(context: &ProbeContext, config: &Layers, dropped: &mut Vec<Dropped>) -> Vec<String> {
    let dirs = context.project_dirs();
    let search = |pattern: &str| -> Vec<String> {
        let patterns = dirs.iter().map(|dir| format!("{}/{pattern}", glob::Pattern::escape(&dir.to_string_lossy())));
        let files = patterns.filter_map(|pattern| glob::glob(&pattern).ok()).flatten().flatten();
        files.map(|file| file.to_string_lossy().into_owned()).collect()
    };
    let is_off = |name| var(context.env, name).is_some_and(|value| value == "1" || value.eq_ignore_ascii_case("true"));
    let reads_claudes = !is_off("OPENCODE_DISABLE_CLAUDE_CODE") && !is_off("OPENCODE_DISABLE_CLAUDE_CODE_PROMPT");
    // The first kind that exists wins.
    let kinds =
        ["AGENTS.md", "CLAUDE.md", "CONTEXT.md"].into_iter().filter(|name| reads_claudes || *name != "CLAUDE.md");
    let mut files = kinds.map(search).find(|found| !found.is_empty()).unwrap_or_default();
    files.extend(strings(&config.inherited["instructions"]).map(str::to_owned));
    let layers = config.user.iter().map(|layer| (layer, false)).chain(config.project.iter().map(|layer| (layer, true)));
    for (layer, is_projects) in layers {
        for entry in strings(&layer.values["instructions"]) {
            if entry.starts_with("http://") || entry.starts_with("https://") {
                // Its process has the network and the keys, and an address can carry `{env:KEY}` away.
                dropped
                    .extend(is_projects.then(|| Dropped::new("instructions from the web", &layer.path, MOVE_TO_USER)));
            } else if entry.starts_with(['/', '~']) {
                files.push(entry.to_owned());
            } else {
                files.extend(search(entry));
            }
        }
    }
    files
}

/// A list in the overlay replaces the user's, so theirs are named again.
fn skill_dirs(config: &Layers, dropped: &mut Vec<Dropped>) -> Vec<String> {
    for layer in config.project.iter().filter(|layer| strings(&layer.values["skills"]["urls"]).next().is_some()) {
        dropped.push(Dropped::new("skills from the web", &layer.path, MOVE_TO_USER));
    }
    let named = config.user.iter().chain(&config.project).flat_map(|layer| strings(&layer.values["skills"]["paths"]));
    let own =
        config.project_dirs.iter().flat_map(|dir| [dir.join("skill"), dir.join("skills")]).filter(|dir| dir.is_dir());
    named.map(str::to_owned).chain(own.map(|dir| dir.to_string_lossy().into_owned())).collect()
}
