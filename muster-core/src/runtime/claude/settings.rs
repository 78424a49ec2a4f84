//! The settings that a launch is given, and those of the user's that would undo them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::config_dir::ConfigDir;
use crate::error::{Error, Result};
use crate::model::choice::{Network, Permissions, Sandbox};

use crate::runtime::{Confinement, Wish};
use crate::sys::files::{list_dir, read_untrusted};
/// Where an administrator puts the settings that it must obey.
const MANAGED_SETTINGS_DIR: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };

/// All that a sealed launch keeps of the user's settings.
const FORWARDED: [&str; 3] = ["enabledPlugins", "extraKnownMarketplaces", "tui"];
const INSTRUCTIONS: [&str; 4] = ["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", ".claude/rules"];

pub(super) fn mode(permissions: Permissions) -> &'static str {
    match permissions {
        Permissions::Deny => "dontAsk",
        Permissions::Auto => "auto",
        Permissions::Bypass => "bypassPermissions",
        Permissions::Normal => "default",
    }
}

/// A JSON file, or null if it cannot be read.
pub(super) fn read(path: &Path) -> Value {
    read_untrusted(path).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

/// The project's directories that hold instructions.
pub(super) fn instruction_dirs(wish: &Wish) -> Vec<PathBuf> {
    wish.project_dirs().into_iter().filter(|dir| INSTRUCTIONS.iter().any(|name| dir.join(name).exists())).collect()
}

pub(super) fn check(wish: &Wish, config: &ConfigDir) -> Result<()> {
    if wish.is_sealed() {
        let managed = Path::new(MANAGED_SETTINGS_DIR);
        let dropped_in =
            fs::read_dir(managed.join("managed-settings.d")).into_iter().flatten().flatten().map(|entry| entry.path());
        let fixed = [
            managed.join("managed-settings.json"),
            managed.join("managed-mcp.json"),
            config.dir.join("remote-settings.json"),
        ];
        return match dropped_in
            .chain(fixed)
            .find(|path| read(path).as_object().is_some_and(|policy| !policy.is_empty()))
        {
            Some(path) => Err(Error::refused(
                format!("the managed policy in {} would override a sealed launch's settings", path.display()),
                "Use `--level normal`, which runs Claude Code under that policy.",
            )),
            None => Ok(()),
        };
    }
    let by_precedence = [
        wish.cwd.join(".claude/settings.local.json"),
        wish.cwd.join(".claude/settings.json"),
        config.dir.join("settings.json"),
    ];
    let chosen = by_precedence
        .iter()
        .find_map(|path| Some((path, read(path)["permissions"]["defaultMode"].as_str()?.to_owned())));
    match chosen {
        Some((path, chosen)) if chosen == mode(Permissions::Bypass) => Err(Error::refused(
            format!(
                "{} makes Claude Code bypass its permissions, which the level `normal` does not allow",
                path.display()
            ),
            "Change `permissions.defaultMode` there, or use `--level open`.",
        )),
        _ => Ok(()),
    }
}

/// The value of `--settings`, if any is needed.
pub(super) fn for_launch(wish: &Wish, config: &ConfigDir, confinement: &Confinement) -> Option<Value> {
    let mut settings = if wish.is_sealed() { sealed(wish, config, confinement) } else { json!({}) };
    // `unattended` promises never to ask; neither does it about these.
    let is_unattended = wish.permissions == Permissions::Bypass && wish.sandbox.confines();
    if wish.options.accept_bypass_warning || is_unattended {
        settings["skipDangerousModePermissionPrompt"] = true.into();
    }
    if wish.options.accept_cross_session || is_unattended {
        settings["crossSessionInbound"] = "accept".into();
    }
    (settings != json!({})).then_some(settings)
}

fn sealed(wish: &Wish, config: &ConfigDir, confinement: &Confinement) -> Value {
    let (mut allow, mut deny): (Vec<String>, Vec<String>) = Default::default();
    // In a rule, an absolute path has two slashes in front.
    let edits_of = |path: &Path, below: &str| format!("Edit(/{}{below})", path.display());
    match wish.sandbox {
        Sandbox::ReadOnly => deny.extend(["Edit", "Write", "NotebookEdit"].map(String::from)),
        Sandbox::WorkspaceWrite => {
            deny.extend(
                [config.dir.join("*.json"), config.dir.join(".*.json"), config.state_file.clone()]
                    .map(|file| edits_of(&file, "")),
            );
            if let Confinement::Runtime { claim } = confinement {
                // Its sandbox closes to commands what these rules name, even over a grant inside.
                let parts = list_dir(wish.home.path()).into_iter().chain([wish.home.config()]);
                let closed = parts.filter(|part| !claim.fence.writable.iter().any(|dir| dir.starts_with(part)));
                deny.extend(closed.map(|part| edits_of(&part, if part.is_dir() { "/**" } else { "" })));
            }
        }
        Sandbox::Normal | Sandbox::FullAccess => {}
    }
    if confinement.claim().is_some_and(|claim| claim.fence.network == Network::Off) {
        // These run in its own process, which needs the network.
        deny.extend(["WebFetch", "WebSearch"].map(String::from));
    }
    if confinement.wraps_tools() && confinement.is_offline() {
        allow.push("Bash".into());
    }
    // The relay passes only the tools that were selected.
    allow.extend(wish.mcp.iter().map(|relay| format!("mcp__{}", relay.name)));
    let mut settings = json!({
        // Its offer of another renderer is a dialog.
        "tui": "default",
        "disableAllHooks": true,
        "permissions": {"defaultMode": mode(wish.permissions), "additionalDirectories": [], "allow": allow, "deny": deny},
        "sandbox": sandbox(wish, confinement),
    });
    let users = read(&config.dir.join("settings.json"));
    for key in FORWARDED.into_iter().filter(|key| !users[key].is_null()) {
        settings[key] = users[key].clone();
    }
    settings
}

/// Its own sandbox cannot start inside Muster's fence, so it is one or the other.
fn sandbox(wish: &Wish, confinement: &Confinement) -> Value {
    let Confinement::Runtime { claim } = confinement else { return json!({"enabled": false}) };
    let closed = if wish.sandbox == Sandbox::ReadOnly { vec![wish.cwd.to_owned()] } else { Vec::new() };

    let mut sandbox = json!({
        "enabled": true,
        "failIfUnavailable": true,
        "autoAllowBashIfSandboxed": true,
        "allowUnsandboxedCommands": false,
        "excludedCommands": [],
        "filesystem": {"allowWrite": claim.fence.writable, "denyWrite": closed},
    });
    if claim.fence.network == Network::On {
        sandbox["network"] = json!({"allowedDomains": ["*"], "allowLocalBinding": true});
    }
    sandbox
}
