//! The permission rules of a launch: the level's own, and all that the user and the project deny.
//!
//! Claude Code adds up the rules of all its settings, skills and plugins, and no setting takes one away. But a
//! managed policy can declare itself the only source of rules, and Muster passes one.

use std::path::Path;

use serde_json::{Value, json};

use super::probe::Setup;
use super::project::stand_in_root;
use super::settings::SettingsFile;
use crate::error::{Error, Result};
use crate::model::choice::{Network, Permissions, Sandbox};
use crate::runtime::{Confinement, PlanContext};

/// The policy is one argument, and Linux refuses one of 128 KiB.
const POLICY_BYTES: usize = 100 << 10;
/// With the rest of the command line, this fits on every system.
const RULES_BYTES: usize = 700 << 10;
/// The tools whose rules name a path.
const FILE_TOOLS: [&str; 7] = ["Read", "Edit", "Write", "MultiEdit", "NotebookEdit", "Glob", "Grep"];

pub(super) fn mode(permissions: Permissions) -> &'static str {
    match permissions {
        Permissions::Deny => "dontAsk",
        Permissions::Auto => "auto",
        Permissions::Bypass => "bypassPermissions",
        Permissions::Normal => "default",
    }
}

#[derive(Default)]
pub(super) struct Rules {
    allow: Vec<String>,
    ask: Vec<String>,
    pub deny: Vec<String>,
}

/// A rule for `path`, followed by the pattern `below`.
fn path_rule(tool: &str, path: &Path, below: &str) -> String {
    // A character that is special in a rule or in a pattern is matched by the wildcard for any one.
    let path = path.to_string_lossy().replace(['(', ')', '[', ']', '*', '\\'], "?");
    // An absolute path has two slashes in front.
    format!("{tool}(/{}{below})", path.trim_end_matches('/'))
}

/// The rules of a list. `Read(/x)` starts at a directory that depends on its file, so it is made absolute.
fn anchored(file: &SettingsFile, list: &str) -> Vec<String> {
    let spell_out = |rule: &str| match rule.trim().strip_suffix(')').and_then(|rule| rule.split_once('(')) {
        Some((tool, path)) if FILE_TOOLS.contains(&tool) && path.starts_with('/') && !path.starts_with("//") => {
            file.anchors.iter().map(|dir| path_rule(tool, dir, path)).collect()
        }
        _ => vec![rule.to_owned()],
    };
    file.list(&format!("/permissions/{list}")).flat_map(spell_out).collect()
}

impl Rules {
    pub fn of(context: &PlanContext, setup: &Setup, confinement: &Confinement) -> Self {
        let settings = &setup.settings;
        let mut rules = Self::of_level(context, setup, confinement);
        // Skills may be read, wherever they are.
        let stand_in = stand_in_root(context);
        rules.allow.extend(setup.skill_dirs.iter().chain([&stand_in]).map(|dir| path_rule("Read", dir, "/**")));
        for file in settings.all() {
            rules.deny.extend(anchored(file, "deny"));
            // It would ask even while it bypasses, and nobody is there to answer.
            let asks =
                if context.request.permissions == Permissions::Bypass { &mut rules.deny } else { &mut rules.ask };
            asks.extend(anchored(file, "ask"));
        }
        for file in settings.loaded() {
            rules
                .allow
                .extend(file.list("/permissions/allow").filter(|rule| is_kept(context, rule)).map(str::to_owned));
        }
        rules
    }

    fn of_level(context: &PlanContext, setup: &Setup, confinement: &Confinement) -> Self {
        let config = &setup.config;
        let mut rules = Self::default();
        match context.request.sandbox {
            Sandbox::ReadOnly => rules.deny.extend(["Edit", "Write", "NotebookEdit"].map(String::from)),
            Sandbox::WorkspaceWrite => {
                rules.deny.extend(["/*.json", "/.*.json"].map(|files| path_rule("Edit", &config.dir, files)));
                rules.deny.push(path_rule("Edit", &config.state_file, ""));
                if let Confinement::Runtime { fence_status } = confinement {
                    // Its sandbox applies these rules to commands too, and they would win over a grant inside.
                    for (part, is_dir) in &setup.musters_home {
                        if !fence_status.fence.writable.iter().any(|dir| dir.starts_with(part)) {
                            rules.deny.push(path_rule("Edit", part, if *is_dir { "/**" } else { "" }));
                        }
                    }
                }
            }
            Sandbox::Normal | Sandbox::FullAccess => {}
        }
        if confinement.fence_status().is_some_and(|fence_status| fence_status.fence.network == Network::Off) {
            // These run in its own process, which needs the network.
            rules.deny.extend(["WebFetch", "WebSearch"].map(String::from));
        }
        if let Some(layer) = confinement
            .spec()
            .and_then(|spec| spec.tools.as_ref())
            .filter(|_| context.request.restrictions.hide_secrets)
        {
            // Its file tools run in its own process, which can read its own key.
            let whole =
                layer.unreadable.iter().filter(|path| !layer.readable.iter().any(|kept| kept.starts_with(path)));
            rules.deny.extend(whole.map(|path| path_rule("Read", path, "")));
            rules.deny.push("Read(//proc/**/environ)".into());
        }
        if confinement.wraps_tools() && confinement.is_offline() {
            rules.allow.push("Bash".into());
        }
        if let Some(fence_status) =
            confinement.fence_status().filter(|_| context.request.permissions == Permissions::Auto)
        {
            // Its automatic mode sets broad rules aside. A model without that mode would ask about everything.
            let fence = &fence_status.fence;
            rules.allow.extend(confinement.wraps_tools().then(|| "Bash".to_owned()));
            rules.allow.extend(fence.writable.iter().map(|dir| path_rule("Edit", dir, "/**")));
        }
        // The relay passes only the tools that were selected.
        rules.allow.extend(context.mcp.iter().map(|relay| format!("mcp__{}", relay.name)));
        rules
    }

    /// The arguments that make these the only rules. `sandbox` goes into the policy too.
    pub fn arguments(&self, sandbox: Value) -> Result<Vec<String>> {
        let size = |rules: &[String]| rules.iter().map(|rule| json!(rule).to_string().len() + 1).sum::<usize>();
        let mut used = size(&self.allow) + size(&self.ask);
        let fits = |rule: &&String| {
            used += size(std::slice::from_ref(rule));
            used <= POLICY_BYTES
        };
        let (in_policy, beyond) = self.deny.split_at(self.deny.iter().take_while(fits).count());
        let beyond: Vec<String> = beyond.iter().map(|rule| format!("--disallowedTools={rule}")).collect();
        if size(&self.allow) + size(&self.ask) > POLICY_BYTES || size(&beyond) > RULES_BYTES {
            return Err(Error::refused(
                "Claude Code's settings hold more deny and ask rules than its command line can carry",
                "Keep the ask rules below 100 KiB and the deny rules below 500 KiB, or use `--level normal`.",
            ));
        }
        let policy = json!({
            "allowManagedPermissionRulesOnly": true,
            "allowManagedExcludedCommandsOnly": true,
            "permissions": {"allow": self.allow, "ask": self.ask, "deny": in_policy},
            "sandbox": sandbox,
        });
        Ok([vec![format!("--managed-settings={policy}")], beyond].concat())
    }
}

/// Whether an allow rule of the user's holds. Without those for MCP tools, an unsealed launch could call none.
pub(super) fn is_kept(context: &PlanContext, rule: &str) -> bool {
    context.keeps_hooks() && rule.starts_with("mcp__")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_from_the_files_own_directory_is_made_absolute() {
        let deny =
            ["Read(/a)", "Edit(/b/**)", "Read(//etc/x)", "Read(./c)", "Read(~/d)", "Bash(/bin/rm *)", "WebFetch"];
        let values = json!({"permissions": {"deny": deny}});
        let file = SettingsFile {
            path: "settings.json".into(),
            values,
            anchors: vec!["/my (old) [x]".into()],
            widening: Vec::new(),
        };
        let absolute = ["Read(//my ?old? ?x?/a)", "Edit(//my ?old? ?x?/b/**)"];
        assert_eq!(anchored(&file, "deny"), [&absolute, &deny[2..]].concat());
    }
}
