//! The permission rules of a launch.
//!
//! OpenCode allows what no rule denies, and the last rule that matches wins. The user's rules stay where they are.
//! After them come the project's, which may only narrow, and last the level's denials.
//!
//! A later config changes the value of a key that is there already, and appends any other. So a rule is appended
//! under another pattern for the same tool: `bash *` for the project's, and `?ash` for the level's.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::config::{Layer, Layers, merge};
use crate::model::choice::{Network, Permissions};
use crate::model::record::Dropped;
use crate::runtime::setup::BY_LEVEL;
use crate::runtime::{Confinement, PlanContext};

/// Asking before every use of one of these is how a user sets OpenCode's mode, and the level replaces the mode.
const EVERYDAY: [&str; 12] = [
    "*",
    "bash",
    "edit",
    "external_directory",
    "glob",
    "grep",
    "list",
    "read",
    "skill",
    "task",
    "webfetch",
    "websearch",
];
/// The tools about which OpenCode asks by default.
const RESTATED: [&str; 3] = ["read", "external_directory", "doom_loop"];
/// OpenCode's own rules for `read`.
const ENV_FILES: [(&str, &str); 3] = [("*.env", "ask"), ("*.env.*", "ask"), ("*.env.example", "allow")];

#[derive(Clone, Debug, PartialEq)]
struct Rule {
    tool: String,
    pattern: String,
    action: String,
}

impl Rule {
    fn new(tool: &str, pattern: &str, action: &str) -> Self {
        Self { tool: tool.to_owned(), pattern: pattern.to_owned(), action: action.to_owned() }
    }

    fn is_mode(&self) -> bool {
        self.action == "ask" && self.pattern == "*" && EVERYDAY.contains(&self.tool.as_str())
    }

    fn concerns(&self, tool: &str) -> bool {
        let matches = |pattern, name| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(name));
        matches(&self.tool, tool) || matches(tool, &self.tool)
    }

    /// Its action at a level. Only `auto` has a person to ask.
    fn action_under(&self, permissions: Permissions) -> &str {
        match self.action.as_str() {
            "ask" if self.is_mode() => "allow",
            "ask" if permissions != Permissions::Auto => "deny",
            action => action,
        }
    }
}

/// The rules of the whole config or of one agent, in their order. `tools` is their older form.
fn rules_of(scope: &Value) -> Vec<Rule> {
    let mut rules = Vec::new();
    for (tool, is_on) in scope["tools"].as_object().into_iter().flatten() {
        let tool = if ["write", "patch"].contains(&tool.as_str()) { "edit" } else { tool };
        rules.push(Rule::new(tool, "*", if is_on == false { "deny" } else { "allow" }));
    }
    rules.extend(scope["permission"].as_str().map(|action| Rule::new("*", "*", action)));
    for (tool, entry) in scope["permission"].as_object().into_iter().flatten() {
        rules.extend(entry.as_str().map(|action| Rule::new(tool, "*", action)));
        let patterns = entry.as_object().into_iter().flatten();
        rules.extend(patterns.filter_map(|(pattern, action)| Some(Rule::new(tool, pattern, action.as_str()?))));
    }
    rules
}

/// Whether the user's rules for `tool` are stated again, by [`restate_defaults`].
pub(super) fn is_restated(tool: &str) -> bool {
    let rule = Rule::new(tool, "*", "allow");
    RESTATED.iter().any(|other| rule.concerns(other))
}

/// Where rules can stand: at the top of a config, or in a section under an agent's name.
type Scope = Option<(&'static str, String)>;

fn scopes(layer: &Layer) -> impl Iterator<Item = (Scope, &Value)> {
    let agents = ["agent", "mode"].into_iter().flat_map(|section| {
        let named = layer.values[section].as_object().into_iter().flatten();
        named.map(move |(name, agent)| (Some((section, name.clone())), agent))
    });
    let has_rules = |(_, scope): &(Scope, &Value)| !scope["permission"].is_null() || !scope["tools"].is_null();
    [(None, &layer.values)].into_iter().chain(agents).filter(has_rules)
}

/// The `permission` tables that the overlay gets.
#[derive(Default)]
struct Tables(BTreeMap<Scope, Map<String, Value>>);

impl Tables {
    /// Changes a rule of the user's where it stands.
    fn change(&mut self, scope: &Scope, rule: &Rule, action: &str) {
        let entry = self.0.entry(scope.clone()).or_default().entry(&rule.tool).or_insert(json!({}));
        entry[&rule.pattern] = action.into();
    }

    /// Puts a rule last of all, under `key`.
    fn append(&mut self, scope: &Scope, key: &str, pattern: &str, action: &str) {
        let table = self.0.entry(scope.clone()).or_default();
        let mut patterns = match table.shift_remove(key) {
            Some(Value::Object(patterns)) => patterns,
            _ => Map::new(),
        };
        patterns.shift_remove(pattern);
        patterns.insert(pattern.to_owned(), action.into());
        table.insert(key.to_owned(), patterns.into());
    }
}

/// The key under which the level's rules for `tool` go.
fn level_key(tool: &str) -> String {
    ['?'].into_iter().chain(tool.chars().skip(1)).collect()
}

/// Lays the rules of the level over `overlay`.
pub(super) fn apply(
    context: &PlanContext,
    confinement: &Confinement,
    config: &Layers,
    overlay: &mut Value,
) -> Vec<Dropped> {
    let mut tables = Tables::default();
    let mut dropped = Vec::new();
    let mut merged: BTreeMap<Scope, Cow<Value>> = BTreeMap::from([(None, Cow::Borrowed(&Value::Null))]);
    for layer in &config.user {
        for (scope, values) in scopes(layer) {
            let present = ["tools", "permission"].into_iter().filter(|key| !values[key].is_null());
            match merged.entry(scope).or_insert(Cow::Borrowed(&Value::Null)) {
                first if first.is_null() => *first = Cow::Borrowed(values),
                earlier => merge(earlier.to_mut(), present.map(|key| (key, values[key].clone())).collect()),
            }
            dropped.extend(mode_of(&rules_of(values), &layer.path));
        }
    }
    let users: BTreeMap<Scope, Vec<Rule>> =
        merged.iter().map(|(scope, values)| (scope.clone(), rules_of(values))).collect();
    for (scope, rules) in &users {
        for rule in rules.iter().filter(|rule| rule.action_under(context.request.permissions) != rule.action) {
            tables.change(scope, rule, rule.action_under(context.request.permissions));
        }
    }
    restate_defaults(context, &users[&None], &mut tables);

    let mut all_scopes: Vec<Scope> = users.keys().cloned().collect();
    let env_files = ENV_FILES.map(|(pattern, action)| Rule::new("read", pattern, action));
    for layer in &config.project {
        for (scope, values) in scopes(layer) {
            // `agent` and `mode` are two names for one section.
            let applies = |of: &Scope| of.as_ref().is_none_or(|(_, name)| scope.iter().any(|(_, own)| own == name));
            let of_user = users.iter().filter(|(of, _)| applies(of)).flat_map(|(_, rules)| rules);
            let earlier: Vec<&Rule> = env_files.iter().chain(of_user).collect();
            let rules = rules_of(values);
            if !append_project(context, &scope, &rules, &earlier, &mut tables) {
                dropped.push(Dropped::new("allow rules", &layer.path, BY_LEVEL));
            }
            dropped.extend(mode_of(&rules, &layer.path));
            all_scopes.push(scope);
        }
    }
    // An agent's own rules come after the general ones, so each such agent gets the denials again.
    let denials = level_denials(context, confinement, config, &users[&None]);
    for scope in &all_scopes {
        for rule in &denials {
            tables.append(scope, &format!("{} *", level_key(&rule.tool)), &rule.pattern, &rule.action);
        }
    }
    for (scope, table) in tables.0.into_iter().filter(|(_, table)| !table.is_empty()) {
        // A table would replace a rule that is one word for all tools.
        let for_all = merged.get(&scope).and_then(|values| values["permission"].as_str());
        let mut permission = for_all.map_or(json!({}), |action| json!({"*": action}));
        merge(&mut permission, table.into());
        let rules = json!({"permission": permission});
        merge(overlay, scope.map_or(rules.clone(), |(section, name)| json!({section: {name: rules}})));
    }
    dropped.dedup();
    dropped
}

fn mode_of(rules: &[Rule], file: &Path) -> Option<Dropped> {
    let tools: Vec<String> =
        rules.iter().filter(|rule| rule.is_mode()).map(|rule| format!("`{}`", rule.tool)).collect();
    (!tools.is_empty()).then(|| Dropped::new(format!("asking before each use of {}", tools.join(", ")), file, BY_LEVEL))
}

/// OpenCode's own defaults ask in three cases. They come before the user's rules, so those are stated again after
/// the level's answer.
fn restate_defaults(context: &PlanContext, users: &[Rule], tables: &mut Tables) {
    let looping = match context.request.permissions {
        Permissions::Deny => "deny",
        Permissions::Bypass => "allow",
        _ => "ask",
    };
    // It may name any path, and the kernel judges what it does there.
    let defaults = [&ENV_FILES[..], &[("*", "allow")], &[("*", looping)]];
    for (tool, own) in RESTATED.into_iter().zip(defaults) {
        let own: Vec<Rule> = own.iter().map(|(pattern, action)| Rule::new(tool, pattern, action)).collect();
        for rule in own.iter().chain(users.iter().filter(|rule| rule.concerns(tool) && !rule.is_mode())) {
            tables.append(&None, &level_key(tool), &rule.pattern, rule.action_under(context.request.permissions));
        }
    }
}

/// Appends a project's rules. One that allows is kept only as an exception to the project's own denial, and only for
/// a tool that no rule `before` them restricts. Says whether all were kept.
fn append_project(context: &PlanContext, scope: &Scope, rules: &[Rule], before: &[&Rule], tables: &mut Tables) -> bool {
    let mut is_whole = true;
    let mut narrowed = Vec::new();
    for rule in rules.iter().filter(|rule| !rule.is_mode() || rules.iter().any(|other| other.action == "deny")) {
        let has_before = |action| {
            before
                .iter()
                .any(|other| other.concerns(&rule.tool) && other.action_under(context.request.permissions) == action)
        };
        let may_ask = !has_before("deny");
        let may_lift = may_ask && !has_before("ask");
        let action = match rule.action_under(context.request.permissions) {
            "allow" if may_lift && narrowed.iter().any(|earlier: &&Rule| earlier.concerns(&rule.tool)) => "allow",
            "allow" => {
                is_whole &= rule.is_mode();
                continue;
            }
            "ask" if may_ask => "ask",
            _ => "deny",
        };
        if action != "allow" && narrowed.iter().all(|earlier| earlier.tool != rule.tool) {
            narrowed.push(rule);
        }
        tables.append(scope, &format!("{} *", rule.tool), &rule.pattern, action);
    }
    is_whole
}

fn level_denials(context: &PlanContext, confinement: &Confinement, config: &Layers, users: &[Rule]) -> Vec<Rule> {
    let mut tools: Vec<String> = Vec::new();
    if context.request.permissions == Permissions::Deny {
        tools.push("edit".into());
        tools.extend((!(confinement.wraps_tools() && confinement.is_offline())).then(|| "bash".into()));
        // The user's own tools are code in its process, and are named after their files.
        let names = config.user_tools.iter().filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned()));
        tools.extend(names.flat_map(|name| [format!("{name}_*"), name]));
    }
    if confinement.fence_status().is_some_and(|fence_status| fence_status.fence.network == Network::Off) {
        // These run in its own process, which needs the network.
        tools.extend(["webfetch", "websearch", "codesearch"].map(String::from));
    }
    let mut rules: Vec<Rule> = tools.iter().map(|tool| Rule::new(tool, "*", "deny")).collect();
    if let Confinement::Runtime { fence_status } = confinement {
        const OUTSIDE: &str = "external_directory";
        let granted = fence_status.fence.writable.iter().chain(context.scratch.map(|scratch| &scratch.link));
        rules.push(Rule::new(OUTSIDE, "*", "deny"));
        rules.extend(granted.map(|dir| Rule::new(OUTSIDE, &format!("{}/*", dir.display()), "allow")));
        rules.extend(
            users.iter().filter(|rule| rule.tool == OUTSIDE && rule.action == "deny" && rule.pattern != "*").cloned(),
        );
    }
    rules
}
