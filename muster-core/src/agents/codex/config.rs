//! Codex's config files.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::error::Result;
use crate::model::choice::Sandbox;
use crate::model::record::Dropped;
use crate::runtime::setup::{self, UNSEAL};
use crate::runtime::{Confinement, PlanContext, ProbeContext};

/// Where an administrator puts defaults.
const SYSTEM_FILES: [&str; 2] = ["/etc/codex/config.toml", "/etc/codex/managed_config.toml"];
/// Where an administrator limits what may be chosen.
pub(super) const REQUIREMENTS_FILE: &str = "/etc/codex/requirements.toml";
/// The keys whose value is a file, which may be named from the config's own directory.
const FILE_KEYS: [&str; 3] = ["model_instructions_file", "experimental_compact_prompt_file", "model_catalog_json"];

#[derive(Default)]
pub(super) struct ConfigFile {
    pub path: PathBuf,
    table: Table,
    /// The further directories that it lets commands write, with their links resolved.
    writable_roots: Vec<PathBuf>,
    /// The `hooks.json` beside it.
    hooks_file: Option<PathBuf>,
}

impl ConfigFile {
    /// `projects` are the directories whose trust matters.
    fn read(context: &ProbeContext, path: PathBuf, projects: &[PathBuf]) -> Result<Self> {
        let text = without_other_projects(&setup::read_settings(&path)?.unwrap_or_default(), projects);
        // The parser's own display quotes the line, which may hold a key.
        let table = text.parse().map_err(|cause: toml::de::Error| {
            let line = cause.span().map(|span| text.as_bytes()[..span.start].split(|&byte| byte == b'\n').count());
            setup::unreadable(&path, line, cause.message())
        })?;
        let hooks_file = Some(path.with_file_name("hooks.json")).filter(|path| path.exists());
        let file = Self { path, table, hooks_file, ..Self::default() };
        let roots = file.list(&["sandbox_workspace_write", "writable_roots"]).map(|dir| setup::named_dir(context, dir));
        Ok(Self { writable_roots: roots.collect(), ..file })
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Value> {
        let (first, rest) = keys.split_first()?;
        rest.iter().try_fold(self.table.get(*first)?, |value, key| value.get(key))
    }

    pub fn entries(&self, keys: &[&str]) -> impl Iterator<Item = (&String, &Value)> + use<'_> {
        self.get(keys).and_then(Value::as_table).into_iter().flatten()
    }

    pub fn list(&self, keys: &[&str]) -> impl Iterator<Item = &str> + use<'_> {
        self.get(keys).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }
}

/// Codex adds a table for each directory that was ever trusted, and parsing thousands of them would slow each start.
/// This blanks out those that have just the form that it writes, and keeps the numbers of the lines.
fn without_other_projects(text: &str, projects: &[PathBuf]) -> String {
    let own: Vec<_> = projects.iter().map(|dir| dir.to_string_lossy()).collect();
    let after_table = |text: &'_ str| -> Option<usize> {
        let named = text.strip_prefix("[projects.\"")?;
        let (dir, rest) = named.split_once('"')?;
        let rest = rest.strip_prefix("]\ntrust_level = \"trusted\"\n")?;
        let is_other = !dir.contains('\\') && !dir.contains('\n') && own.iter().all(|own| own != dir);
        let is_whole = matches!(rest.trim_start_matches('\n').bytes().next(), None | Some(b'['));
        (is_other && is_whole).then(|| text.len() - rest.len())
    };
    let mut kept = String::new();
    let mut rest = text;
    while !rest.is_empty() {
        let (length, replacement) = match after_table(rest) {
            Some(length) => (length, "\n\n"),
            None => {
                let line = &rest[..rest.find('\n').map_or(rest.len(), |end| end + 1)];
                (line.len(), line)
            }
        };
        kept += replacement;
        rest = &rest[length..];
    }
    kept
}

pub(super) struct CodexConfig {
    system: Vec<ConfigFile>,
    pub user: ConfigFile,
    /// From the top of the project down. Codex itself takes no provider and no `notify` from these.
    project: Vec<ConfigFile>,
}

/// A path that a permission profile keeps commands from reading.
pub(super) struct ReadDenial<'a> {
    /// The entry that it stands under, such as `:workspace_roots`.
    pub scope: Option<&'a str>,
    pub pattern: &'a str,
    pub file: &'a Path,
}

impl CodexConfig {
    pub fn read(context: &ProbeContext, home: &Path) -> Result<Self> {
        let projects = [context.project_dirs(), vec![context.project()]].concat();
        let read = |path: PathBuf| match ConfigFile::read(context, path.clone(), &projects) {
            // At `normal` Codex reads its own files, and says itself what is wrong with them.
            Err(_) if !context.has_policy() => Ok(ConfigFile { path, ..ConfigFile::default() }),
            read => read,
        };
        let of_project =
            context.project_dirs().into_iter().rev().map(|dir| dir.join(".codex")).filter(|dir| dir != home);
        Ok(Self {
            system: SYSTEM_FILES.map(PathBuf::from).into_iter().map(read).collect::<Result<_>>()?,
            user: read(home.join("config.toml"))?,
            project: of_project.map(|dir| read(dir.join("config.toml"))).collect::<Result<_>>()?,
        })
    }

    /// The one that wins comes last.
    fn files(&self) -> impl DoubleEndedIterator<Item = &ConfigFile> {
        self.system.iter().chain([&self.user]).chain(&self.project)
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Value> {
        self.files().rev().find_map(|file| file.get(keys))
    }

    /// Whether the user trusts the directory, or else its project.
    pub fn trusts(&self, context: &PlanContext) -> bool {
        let level = |dir: PathBuf| self.user.get(&["projects", dir.to_str()?, "trust_level"])?.as_str();
        context.project_dirs().into_iter().chain([context.project()]).find_map(level) == Some("trusted")
    }

    /// As [`Self::get`], without the project's files.
    pub fn of_user(&self, keys: &[&str]) -> Option<&Value> {
        self.system.iter().chain([&self.user]).rev().find_map(|file| file.get(keys))
    }

    /// The MCP servers of the user and the system. If the project names any, Codex decides which of those count.
    pub fn expected_servers(&self) -> Option<Vec<String>> {
        let names = |file: &ConfigFile| Vec::from_iter(file.entries(&["mcp_servers"]).map(|(name, _)| name.clone()));
        self.project.iter().all(|file| names(file).is_empty()).then(|| self.files().flat_map(names).collect())
    }

    /// What it reads outside any project, as text. That leaves out the tables in which it keeps notes as it runs.
    pub fn settings_outside_projects(&self) -> Vec<String> {
        let tables = self.system.iter().chain([&self.user]).flat_map(|file| &file.table);
        let settings = tables.filter(|(key, _)| !["notice", "projects", "tui"].contains(&key.as_str()));
        settings.map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// Whether its model is reached without a login of its own.
    pub fn has_own_route(&self) -> bool {
        let get = |keys: &[&str]| self.of_user(keys);
        match get(&["model_provider"]).and_then(Value::as_str).filter(|name| *name != "openai") {
            Some(name) => {
                get(&["model_providers", name, "requires_openai_auth"]).and_then(Value::as_bool) != Some(true)
            }
            None => get(&["openai_base_url"]).is_some(),
        }
    }

    /// Whether a login that is in no file may be in the system's keyring.
    pub fn uses_keyring(&self) -> bool {
        matches!(self.get(&["cli_auth_credentials_store"]).and_then(Value::as_str), Some("keyring" | "auto"))
    }

    /// The user's keys that name a file above the config's directory, each with the whole path.
    pub fn files_above(&self) -> Vec<(String, PathBuf)> {
        let of_agents = self.user.entries(&["agents"]).map(|(name, _)| vec!["agents", name, "config_file"]);
        let keys = FILE_KEYS.into_iter().map(|key| vec![key]).chain(of_agents);
        let own = keys.filter(|keys| self.project.iter().all(|file| file.get(keys).is_none()));
        let named = own.filter_map(|keys| Some((keys.join("."), self.user.get(&keys)?.as_str()?)));
        let above = named.filter(|(_, path)| path.starts_with("../") || path.starts_with("./../"));
        above.map(|(key, path)| (key, self.user.path.with_file_name(path))).collect()
    }

    /// The permission profiles that any file chooses, and those that they extend. A project's choice would win by
    /// hand, but must not take the user's denials away.
    fn profiles(&self) -> Vec<&str> {
        let in_any_file = |keys: &[&str]| self.files().filter_map(|file| file.get(keys)?.as_str()).collect::<Vec<_>>();
        let mut names = Vec::new();
        let mut pending = in_any_file(&["default_permissions"]);
        while let Some(name) = pending.pop() {
            if !names.contains(&name) {
                names.push(name);
                pending.extend(in_any_file(&["permissions", name, "extends"]));
            }
        }
        names
    }

    pub fn read_denials(&self) -> Vec<ReadDenial<'_>> {
        let is_denial = |access: &Value| matches!(access.as_str(), Some("deny" | "none"));
        let mut denials = Vec::new();
        for name in self.profiles() {
            for file in self.files() {
                for (key, access) in file.entries(&["permissions", name, "filesystem"]) {
                    let nested = access.as_table().into_iter().flatten().filter(|(_, access)| is_denial(access));
                    let nested = nested.map(|(pattern, _)| (Some(key.as_str()), pattern));
                    let rules = nested.chain(is_denial(access).then_some((None, key)));
                    denials.extend(rules.map(|(scope, pattern)| ReadDenial { scope, pattern, file: &file.path }));
                }
            }
        }
        denials
    }

    /// What a launch does without, of these files.
    pub fn dropped(&self, context: &PlanContext, confinement: &Confinement) -> Vec<Dropped> {
        let mut dropped = Vec::new();
        for file in [&self.user].into_iter().chain(&self.project) {
            if context.is_sealed() {
                dropped.extend(sealed_off(file).into_iter().map(|(what, path)| Dropped::new(what, path, UNSEAL)));
            }
            if context.request.sandbox == Sandbox::WorkspaceWrite {
                dropped.extend(file.writable_roots.iter().filter_map(|dir| confinement.ungranted(dir, &file.path)));
            }
            for name in self.profiles().into_iter().filter(|name| file.get(&["permissions", name]).is_some()) {
                let kept =
                    if confinement.fence_status().is_some() { ", apart from the paths that it denies" } else { "" };
                dropped.push(Dropped::new(
                    format!("the permission profile `{name}`{kept}"),
                    &file.path,
                    setup::BY_LEVEL,
                ));
            }
        }
        dropped
    }
}

/// What sealing turns off, each with its file.
fn sealed_off(file: &ConfigFile) -> Vec<(String, PathBuf)> {
    let is_on = |(_, entry): &(&String, &Value)| entry.get("enabled").and_then(Value::as_bool) != Some(false);
    let mut names = Vec::new();
    for (table, kind) in [("mcp_servers", "MCP server"), ("plugins", "plugin"), ("apps", "app")] {
        names.extend(file.entries(&[table]).filter(is_on).map(|(name, _)| format!("the {kind} `{name}`")));
    }
    names.extend(file.entries(&["hooks"]).any(|(event, _)| event != "state").then(|| "hooks".to_owned()));
    names.extend(file.list(&["notify"]).next().map(|_| "the `notify` command".to_owned()));
    let hooks = file.hooks_file.clone();
    names
        .into_iter()
        .map(|what| (what, file.path.clone()))
        .chain(hooks.map(|path| ("hooks".to_owned(), path)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_tables_of_other_projects_are_left_out() {
        let table = |dir: &str| format!("[projects.\"{dir}\"]\ntrust_level = \"trusted\"\n\n");
        let kept = [table("/own"), table("/more") + "key = 1\n", table("/ow\\u006e/x")].concat();
        let text = format!("a = 1\n{}{kept}{}", table("/first"), table("/last"));
        assert_eq!(without_other_projects(&text, &["/own".into()]), format!("a = 1\n\n\n\n{kept}\n\n\n"));
    }
}
