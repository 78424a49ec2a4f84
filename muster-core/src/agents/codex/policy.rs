//! The options that seal Codex, and set its sandbox.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::{CodexConfig, ReadDenial};
use crate::model::choice::{Network, Permissions, Sandbox};
use crate::provision::tools::ToolEnv;
use crate::runtime::{Confinement, PlanContext};
use crate::sys::files::list_dir;

/// The name of Muster's permission profile.
pub(super) const PROFILE: &str = "muster";
/// What Codex keeps read-only in each writable directory. For one that is absent it makes a stand-in
/// around each command, and launches that share the directory then remove each other's, which fails
/// their commands. So the absent ones are granted.
pub(super) const GUARDED: [&str; 4] = [".agents", ".aws", ".codex", ".git"];
const SEALED_OFF: [&str; 5] = ["hooks", "plugins", "remote_plugin", "apps", "skill_mcp_dependency_install"];

/// `-c KEY=VALUE`, with the value in TOML.
pub(super) fn set(key: &str, value: Value) -> [String; 2] {
    let value = toml::Value::try_from(value).expect("it holds no null");
    ["-c".to_owned(), format!("{key}={value}")]
}

/// The definition of [`PROFILE`].
#[derive(Serialize, Deserialize)]
pub(super) struct Profile {
    writable: Vec<PathBuf>,
    filesystem: Value,
    network: Network,
}

impl Profile {
    /// It looks for the guarded names, so call it just before Codex starts.
    pub fn options(&self) -> Vec<String> {
        let mut filesystem = self.filesystem.clone();
        for path in self.writable.iter().flat_map(|dir| GUARDED.map(|name| dir.join(name))) {
            let key = &*path.to_string_lossy();
            if filesystem.get(key).is_none() && !path.is_file() && !path.is_symlink() && list_dir(&path).is_empty() {
                filesystem[key] = "write".into();
            }
        }
        let profile = json!({"filesystem": filesystem, "network": {"enabled": self.network == Network::On}});
        [set("default_permissions", json!(PROFILE)), set(&format!("permissions.{PROFILE}"), profile)].concat()
    }
}

pub(super) fn own_profile(confinement: &Confinement, config: &CodexConfig) -> Option<Profile> {
    let Confinement::Runtime { fence_status } = confinement else { return None };
    Some(profile(&fence_status.fence.writable, fence_status.fence.network, &config.read_denials()))
}

/// A profile in which only `writable` can be written, and what `denials` name cannot be read.
pub(super) fn profile(writable: &[PathBuf], network: Network, denials: &[ReadDenial]) -> Profile {
    let mut filesystem = json!({":root": "read"});
    for dir in writable {
        filesystem[&*dir.to_string_lossy()] = "write".into();
    }
    for ReadDenial { scope, pattern, .. } in denials {
        let table = match scope {
            Some(scope) => {
                let entry = &mut filesystem[scope];
                if entry.is_string() {
                    *entry = json!({".": entry.take()});
                }
                entry
            }
            None => &mut filesystem,
        };
        table[pattern] = "deny".into();
    }
    Profile { writable: writable.to_vec(), filesystem, network }
}

pub(super) fn profile_name(confinement: &Confinement) -> &'static str {
    if matches!(confinement, Confinement::Runtime { .. }) { PROFILE } else { ":danger-full-access" }
}

/// Turns off all that runs code by itself, apart from the MCP servers in the config.
pub(super) fn sealing() -> Vec<String> {
    SEALED_OFF.iter().map(|feature| format!("--disable={feature}")).chain(set("notify", json!([]))).collect()
}

/// Gets Muster's variables past a `shell_environment_policy` that would take them from commands.
pub(super) fn command_environment(context: &PlanContext, config: &CodexConfig, tools: &ToolEnv) -> Vec<String> {
    const POLICY: &str = "shell_environment_policy";
    if config.get(&[POLICY]).is_none() {
        return Vec::new();
    }
    let inherits_all = config.get(&[POLICY, "inherit"]).is_none_or(|inherit| inherit.as_str() == Some("all"));
    // A list of options that the user has too is left to their value, which may hold a secret that argv must not.
    let is_users =
        |name: &str| config.get(&[POLICY, "set", name]).is_some() || (inherits_all && context.env.contains_key(name));
    let own = tools.replaced.iter().chain(tools.appended.iter().filter(|(name, _)| !is_users(name)));
    let mut options =
        set(&format!("{POLICY}.set"), own.map(|(name, value)| (name.clone(), json!(value))).collect()).to_vec();
    // These lists are applied last.
    if let Some(only) =
        config.get(&[POLICY, "include_only"]).and_then(toml::Value::as_array).filter(|only| !only.is_empty())
    {
        let names = only.iter().filter_map(toml::Value::as_str).chain(tools.names().map(String::as_str));
        options.extend(set(&format!("{POLICY}.include_only"), names.collect()));
    }
    let filters = config.get(&[POLICY, "filters"]).and_then(toml::Value::as_table);
    if filters.into_iter().flatten().any(|(_, verdict)| verdict.as_str() == Some("include")) {
        options.extend(set(
            &format!("{POLICY}.filters"),
            tools.names().map(|name| (name.clone(), json!("include"))).collect(),
        ));
    }
    options
}

/// Keeps what the config says of the home `real` true in the home `own`.
pub(super) fn moved_home(config: &CodexConfig, real: &Path, own: &Path) -> Vec<String> {
    let mut options: Vec<String> = config.files_above().iter().flat_map(|(key, path)| set(key, json!(path))).collect();
    // A hook is trusted under the path of its file.
    let moved = |(key, state): (&String, &toml::Value)| {
        Some((own.join(Path::new(key).strip_prefix(real).ok()?).to_str()?.to_owned(), json!(state)))
    };
    let trusted: serde_json::Map<_, _> = config.user.entries(&["hooks", "state"]).filter_map(moved).collect();
    if !trusted.is_empty() {
        options.extend(set("hooks.state", trusted.into()));
    }
    options
}

/// The options of the process that runs the tools: `exec`, or the app-server.
pub(super) fn options(context: &PlanContext, confinement: &Confinement, config: &CodexConfig) -> Vec<String> {
    let mut options = if context.is_sealed() { sealing() } else { Vec::new() };
    if context.has_policy() {
        options.extend(set("approval_policy", json!("never")));
    }
    // Against an app-server, its TUI looks only for the directory itself, and not for the project around it.
    if context.request.trust || config.trusts(context) {
        let trusted = |dir: PathBuf| (dir.to_string_lossy().into_owned(), json!({"trust_level": "trusted"}));
        let private = context.repository.filter(|found| found.lender.is_some()).map(|found| found.top.clone());
        let dirs = [context.project(), context.cwd.to_owned()].into_iter().chain(private);
        options.extend(set("projects", Value::from_iter(dirs.map(trusted))));
    }
    if let Confinement::Runtime { fence_status } = confinement {
        let fence = &fence_status.fence;

        // The TUI can name only a mode, which holds until Muster gives its thread the profile.
        let mode = json!({"writable_roots": fence.writable, "network_access": fence.network == Network::On, "exclude_slash_tmp": true});
        options.extend(set("sandbox_workspace_write", mode));
    }
    options
}

/// The options that choose the sandbox and the approvals: those of the TUI, or of `exec`.
///
/// A confined Codex never asks, since what it asks for is to leave its sandbox.
pub(super) fn mode(context: &PlanContext, confinement: &Confinement) -> Vec<String> {
    let sandbox = match (confinement, context.request.sandbox) {
        _ if context.request.permissions == Permissions::Normal => return Vec::new(),
        (Confinement::Runtime { .. }, _) if context.is_task() => return Vec::new(),
        (Confinement::Runtime { .. }, Sandbox::ReadOnly) => "read-only",
        (Confinement::Runtime { .. }, _) => "workspace-write",
        // Its own sandbox cannot start inside Muster's fence.
        _ => "danger-full-access",
    };
    let sandbox = format!("--sandbox={sandbox}");
    if context.is_task() {
        return vec![sandbox];
    }
    // The TUI refuses these beside a conversation to resume; the profile alone holds then.
    let mode = [sandbox, "--ask-for-approval=never".into()].into_iter().filter(|_| context.request.resume.is_none());
    mode.chain(set("check_for_update_on_startup", json!(false))).collect()
}
