//! The settings files of the user and of the project.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::config_dir::ConfigDir;
use crate::error::{Error, Result};
use crate::model::choice::Permissions;
use crate::runtime::{ProbeContext, setup};
use crate::sys::files::list_dir;

/// Where an administrator puts the settings that it must obey.
const MANAGED_SETTINGS_DIR: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };
/// A project's files. The later one wins.
const IN_PROJECT: [&str; 2] = [".claude/settings.json", ".claude/settings.local.json"];

/// The lists by which settings let its sandbox write more.
const WIDENING: [&str; 2] = ["/permissions/additionalDirectories", "/sandbox/filesystem/allowWrite"];

#[derive(Default)]
pub(super) struct SettingsFile {
    pub path: PathBuf,
    /// Null if there is no such file.
    pub values: Value,
    /// The directories at which a rule's `/path` starts.
    pub anchors: Vec<PathBuf>,
    /// The further directories that it lets commands write, with their links resolved.
    pub widening: Vec<PathBuf>,
}

pub(super) struct Settings {
    pub user: SettingsFile,
    /// Those of the working directory. The later one wins.
    pub project: Vec<SettingsFile>,
    /// Those above it, and the local ones of a worktree's checkout. Only what they deny counts.
    pub around: Vec<SettingsFile>,
}

impl SettingsFile {
    /// Claude Code takes strict JSON, and in a task passes over any other file in silence.
    fn read(path: PathBuf, anchors: Vec<PathBuf>) -> Result<Self> {
        let Some(text) = setup::read_settings(&path)? else { return Ok(Self { path, anchors, ..Self::default() }) };
        let values = text.parse::<Value>().map_err(|cause| {
            let why = cause.to_string();
            let why = why.split(" at line ").next().unwrap_or_default();
            setup::unreadable(&path, Some(cause.line()), format_args!("{why}; Claude Code takes only plain JSON"))
        })?;
        let line_of = |key: &str| text.lines().position(|line| line.contains(&format!("\"{key}\""))).map(|at| at + 1);
        let permissions = &values["permissions"];
        if !values.is_object() {
            return Err(setup::unreadable(&path, Some(1), "it is not a JSON object"));
        }
        if !(permissions.is_null() || permissions.is_object()) {
            return Err(setup::unreadable(&path, line_of("permissions"), "`permissions` is not an object"));
        }
        if let Some(key) =
            ["deny", "ask"].into_iter().find(|key| !(permissions[key].is_null() || permissions[key].is_array()))
        {
            return Err(setup::unreadable(&path, line_of(key), format_args!("`permissions.{key}` is not a list")));
        }
        Ok(Self { path, values, anchors, widening: Vec::new() })
    }

    /// The strings in the list at `pointer`.
    pub fn list(&self, pointer: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.values.pointer(pointer).and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
    }

    /// The names under `env`, with their values.
    pub fn variables(&self) -> impl Iterator<Item = (&str, String)> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.values["env"].as_object().into_iter().flatten().map(move |(name, value)| (name.as_str(), text(value)))
    }
}

impl Settings {
    /// The variables that an administrator sets.
    pub fn managed_variables() -> Vec<(String, String)> {
        let file = SettingsFile::read(Path::new(MANAGED_SETTINGS_DIR).join("managed-settings.json"), Vec::new());
        file.iter().flat_map(SettingsFile::variables).map(|(name, value)| (name.to_owned(), value)).collect()
    }

    pub fn read(context: &ProbeContext, config: &ConfigDir) -> Result<Self> {
        let read = |path: PathBuf, anchors: &[&Path]| {
            match SettingsFile::read(path.clone(), anchors.iter().map(|&dir| dir.to_owned()).collect()) {
                // At `normal` Claude Code reads its own files, and says itself what is wrong with them.
                Err(_) if !context.has_policy() => Ok(SettingsFile { path, ..SettingsFile::default() }),
                Err(error) => Err(error),
                Ok(file) => {
                    let named = WIDENING.into_iter().flat_map(|list| file.list(list));
                    Ok(SettingsFile { widening: named.map(|dir| setup::named_dir(context, dir)).collect(), ..file })
                }
            }
        };
        let user = read(config.dir.join("settings.json"), &[&config.dir, context.cwd])?;
        let dirs = context.project_dirs();
        let mut project = Vec::new();
        let mut around = Vec::new();
        for dir in &dirs {
            for path in IN_PROJECT.map(|name| dir.join(name)).into_iter().filter(|path| *path != user.path) {
                let files = if dir == context.cwd { &mut project } else { &mut around };
                files.push(read(path, &[dir])?);
            }
        }
        let checkout = context.project();
        if let Some(top) = dirs.last().filter(|top| **top != checkout) {
            for dir in &dirs {
                let in_checkout = checkout.join(dir.strip_prefix(top).unwrap_or(dir));
                around.push(read(in_checkout.join(IN_PROJECT[1]), &[&in_checkout, dir])?);
            }
        }
        Ok(Self { user, project, around })
    }

    /// The files that it would load by hand. A later one wins.
    pub fn loaded(&self) -> impl DoubleEndedIterator<Item = &SettingsFile> {
        [&self.user].into_iter().chain(&self.project)
    }

    pub fn all(&self) -> impl Iterator<Item = &SettingsFile> {
        self.loaded().chain(&self.around)
    }

    /// The value at `pointer` that would win by hand, with its file.
    pub fn effective(&self, pointer: &str) -> Option<(&Value, &Path)> {
        self.loaded().rev().find_map(|file| Some((file.values.pointer(pointer)?, file.path.as_path())))
    }

    /// Refuses settings that contradict the level.
    pub fn check(&self, context: &ProbeContext, config: &ConfigDir) -> Result<()> {
        if !context.has_policy() {
            return match self.effective("/permissions/defaultMode") {
                Some((mode, path)) if mode == "bypassPermissions" => Err(Error::refused(
                    format!(
                        "{} makes Claude Code bypass its permissions, which the level `normal` does not allow",
                        path.display()
                    ),
                    "Change `permissions.defaultMode` there, or use `--level open`.",
                )),
                _ => Ok(()),
            };
        }
        let forbids_bypass =
            |file: &&SettingsFile| file.values["permissions"]["disableBypassPermissionsMode"] == "disable";
        if let Some(file) =
            self.all().find(forbids_bypass).filter(|_| context.request.permissions == Permissions::Bypass)
        {
            let message = format!("{} forbids Claude Code to bypass its permissions", file.path.display());
            return Err(Error::refused(message, "Use `--level work`."));
        }
        let managed = Path::new(MANAGED_SETTINGS_DIR);
        let fixed = [
            managed.join("managed-settings.json"),
            managed.join("managed-mcp.json"),
            config.dir.join("remote-settings.json"),
        ];
        let mut policies = list_dir(&managed.join("managed-settings.d")).into_iter().chain(fixed);
        match policies.find(|path| setup::read_or_null(path).as_object().is_some_and(|policy| !policy.is_empty())) {
            Some(path) => Err(Error::refused(
                format!("the managed policy in {} would override a sealed launch's settings", path.display()),
                "Use `--level normal`, which runs Claude Code under that policy.",
            )),
            None => Ok(()),
        }
    }
}
