//! What a launch keeps of the project's own set-up.
//!
//! Anyone may have written a project's settings, and they can name a gateway or a command. So Claude Code is pointed
//! at a stand-in for the project, which has links to its skills, commands and subagents, and a copy of the harmless
//! settings. It still reads the instruction files from the project itself.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::settings::{Settings, SettingsFile};
use crate::model::is_variable_name;
use crate::model::record::Dropped;
use crate::provision::NewFile;
use crate::provision::tools::ToolEnv;
use crate::runtime::setup::{MOVE_TO_USER, UNSEAL};
use crate::runtime::{Invocation, PlanContext};

/// The directories of `.claude` that hold text for the model.
pub(super) const LINKED: [&str; 5] = ["skills", "commands", "agents", "output-styles", "workflows"];
/// Settings that say how to work, or that narrow the launch. A key that is in no list here is dropped.
const HARMLESS: [&str; 27] = [
    "$schema",
    "agent",
    "alwaysThinkingEnabled",
    "attribution",
    "autoCompactEnabled",
    "autoMemoryEnabled",
    "availableModels",
    "claudeMdExcludes",
    "companyAnnouncements",
    "disableAllHooks",
    "disableSkillShellExecution",
    "disabledMcpjsonServers",
    "effortLevel",
    "enabledPlugins",
    "fallbackModel",
    "includeCoAuthoredBy",
    "includeGitInstructions",
    "language",
    "model",
    "outputStyle",
    "plansDirectory",
    "respectGitignore",
    "showTurnDuration",
    "skillOverrides",
    "spinnerTipsEnabled",
    "spinnerTipsOverride",
    "spinnerVerbs",
];
/// Settings that run a command by themselves.
const HOOK_KEYS: [&str; 3] = ["hooks", "statusLine", "fileSuggestion"];
/// Settings that approve the project's MCP servers.
const SERVER_KEYS: [&str; 2] = ["enableAllProjectMcpServers", "enabledMcpjsonServers"];
/// Variables whose names start so are meant for Claude Code itself: its route, its login or its limits.
const OWN_VARIABLES: [&str; 13] = [
    "ANTHROPIC_",
    "CLAUDE_",
    "BASH_DEFAULT_",
    "BASH_MAX_",
    "DISABLE_",
    "ENABLE_",
    "MAX_THINKING_",
    "MCP_",
    "OTEL_",
    "VERTEX_",
    "NODE_EXTRA_CA",
    "HTTP_PROXY",
    "HTTPS_PROXY",
];

/// The directory that stands for the top of the project.
pub(super) fn stand_in_root(context: &PlanContext) -> PathBuf {
    context.setup_dir().join("project")
}

/// Plans the stand-in with links to `linked`, and gives the directory in it that stands for the working directory.
pub(super) fn stand_in(
    context: &PlanContext,
    settings: &Settings,
    linked: &[PathBuf],
    tools: &ToolEnv,
    invocation: &mut Invocation,
) -> PathBuf {
    let root = stand_in_root(context);
    let dirs = context.project_dirs();
    let top = dirs.last().map_or(context.cwd, PathBuf::as_path);
    let counterpart = |path: &Path| -> PathBuf {
        root.components().chain(path.strip_prefix(top).into_iter().flat_map(Path::components)).collect()
    };
    // It looks for skills in each directory up to the top of a repository.
    invocation.dirs.extend([root.join(".git"), counterpart(context.cwd)]);
    invocation.links.extend(linked.iter().map(|path| (path.clone(), counterpart(path))));
    for file in settings.project.iter().filter(|file| file.values.is_object()) {
        let kept = harmless(context, file, &mut invocation.dropped);
        invocation.files.push(NewFile::text(counterpart(&file.path), Value::from(kept).to_string()));
    }
    pass_variables(context, settings, tools, invocation);
    counterpart(context.cwd)
}

fn harmless(context: &PlanContext, file: &SettingsFile, dropped: &mut Vec<Dropped>) -> Map<String, Value> {
    let mut kept = Map::new();
    for (key, value) in file.values.as_object().into_iter().flatten() {
        let is_for_hooks = HOOK_KEYS.contains(&key.as_str()) || SERVER_KEYS.contains(&key.as_str());
        if HARMLESS.contains(&key.as_str()) || (is_for_hooks && context.keeps_hooks()) {
            kept.insert(key.clone(), value.clone());
        } else if key == "fileSuggestion" {
            dropped.push(Dropped::new("the setting `fileSuggestion`", &file.path, UNSEAL));
        } else if !is_for_hooks && !["permissions", "sandbox", "env"].contains(&key.as_str()) {
            dropped.push(Dropped::new(format!("the project's setting `{key}`"), &file.path, MOVE_TO_USER));
        }
    }
    // The policy has these rules already. They hold from here if an administrator's policy replaces Muster's.
    kept.insert("permissions".into(), json!({"deny": file.list("/permissions/deny").collect::<Vec<_>>()}));
    kept
}

/// Gives the project's variables to its commands, and to nothing else: in Claude Code's own process, a variable such as
/// `NODE_OPTIONS` or `HTTPS_PROXY` would run code or take the key elsewhere.
///
/// Claude Code puts the text of `CLAUDE_ENV_FILE` on each command line, so that names only variables.
fn pass_variables(context: &PlanContext, settings: &Settings, tools: &ToolEnv, invocation: &mut Invocation) {
    let mut script = String::new();
    for file in &settings.project {
        for (name, value) in file.variables() {
            let is_for_claude = OWN_VARIABLES.iter().any(|start| name.to_ascii_uppercase().starts_with(start));
            if is_for_claude {
                let what = format!("the project's variable {name}, for Claude Code itself");
                invocation.dropped.push(Dropped::new(what, &file.path, MOVE_TO_USER));
            } else if tools.names().any(|own| own == name) {
                invocation.dropped.push(super::dropped::variable(name, &file.path));
                continue;
            }
            let is_route = name.starts_with("ANTHROPIC_") || name.starts_with("CLAUDE_");
            if is_variable_name(name) && !is_route && !value.contains('\0') {
                let carrier = format!("MUSTER_PROJECT_{name}");
                script += &format!("export {name}=\"${carrier}\"\n");
                invocation.env.insert(carrier, value);
            }
        }
    }
    if !script.is_empty() {
        let path = context.setup_dir().join("variables.sh");
        invocation.env.insert("CLAUDE_ENV_FILE".into(), path.to_string_lossy().into_owned());
        invocation.files.push(NewFile::text(path, script));
    }
}
