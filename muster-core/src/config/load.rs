//! From the file to a checked [`Config`].

use std::fs::File;
use std::io::ErrorKind::{FileTooLarge, NotFound};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Config;
use crate::error::{Error, ErrorKind, Result, suggestion};
use crate::host::Hosts;
use crate::model::choice::LimitedBy;
use crate::sys::files::read_text;

const SIZE_LIMIT: usize = 1 << 20;

impl Config {
    /// Reads the file, if there is one.
    pub fn load(path: &Path) -> Result<Self> {
        read(File::open(path))
            .and_then(|text| text.as_deref().map_or(Ok(Self::default()), Self::parse))
            .map_err(|why| invalid(path, &why))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let table = parse_table(text)?;
        let config: Self = deserialize(table.clone())?;
        config.check()?;
        Ok(Self { top_level: table, source: text.to_owned(), ..config })
    }

    /// Reads the top-level keys that a runtime has for itself.
    pub fn keys_of_runtime<T: DeserializeOwned>(&self) -> Result<T, String> {
        let others = self.top_level.iter().filter(|(key, _)| self.other_keys.contains_key(*key));
        deserialize(others.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    /// The rules that a value's type does not express.
    fn check(&self) -> Result<(), String> {
        if self.launch_timeout_sec.is_some_and(|seconds| !(seconds > 0.0 && seconds <= 600.0)) {
            return Err("`launch_timeout_sec` must be above 0 and at most 600".into());
        }
        if self.max_concurrent.is_some_and(|count| !(1..=1000).contains(&count)) {
            return Err("`max_concurrent` must be from 1 to 1000".into());
        }
        if self.budget.per_day.is_some_and(|dollars| !(dollars.is_finite() && dollars >= 0.0)) {
            return Err("`budget.per_day` must be a number of dollars, 0 or more".into());
        }
        if let Some((model, _)) = self.prices.iter().find(|(_, price)| !price.is_valid()) {
            return Err(format!("`prices.{model}` must hold numbers of dollars, 0 or more"));
        }
        if self.level.is_some() && (self.permissions.is_some() || self.sandbox.is_some()) {
            return Err("`level` stands for both `permissions` and `sandbox`, so it cannot be set beside them".into());
        }
        for (name, runtime) in &self.runtimes {
            runtime.check().map_err(|why| format!("`runtimes.{name}`: {why}"))?;
        }
        if let Some((name, _)) = self.open.apps.iter().find(|(_, app)| !app.names_the_session()) {
            return Err(format!("`open.apps.{name}.command` needs a program, and {{attach}} or {{target}}"));
        }
        self.limit_options().check().map_err(|error| error.to_string())?;
        if self.limits.by == Some(LimitedBy::Slurm) {
            return Err("`limits.by` is `cgroup` or `watchdog`; Slurm is set up under [machines]".into());
        }
        self.check_machines()?;
        self.check_mcp()?;
        self.check_requesters()
    }

    /// A line for each top-level key that is neither a host's nor in the config's `schema`.
    pub fn warnings(&self, hosts: &Hosts, schema: impl FnOnce() -> Value) -> Vec<String> {
        let mut known: Vec<String> = hosts.iter().flat_map(|host| host.describe().config_keys).collect();
        // Making the schema would slow every command.
        if self.other_keys.keys().all(|key| known.contains(key)) {
            return Vec::new();
        }
        known.extend(schema()["properties"].as_object().into_iter().flat_map(|keys| keys.keys().cloned()));
        let warning = |key: &String| {
            let nearest = suggestion(key, known.iter().map(String::as_str)).unwrap_or_default();
            format!("config.toml: the unknown key `{key}` is ignored. {nearest}").trim_end().to_owned()
        };
        self.other_keys.keys().filter(|key| !known.contains(key)).map(warning).collect()
    }
}

/// The error for the config at `path`.
pub(crate) fn invalid(path: &Path, why: &str) -> Error {
    let why = why.trim_end().trim_end_matches('.');
    Error::new(ErrorKind::Config, format!("{}: {why}", path.display()))
        .with_cure("Correct the file; docs/config.md lists every key.")
}

/// The text of a settings file, if there is one.
pub(super) fn read(file: std::io::Result<File>) -> Result<Option<String>, String> {
    match file.and_then(|file| read_text(file, SIZE_LIMIT)) {
        Ok(text) => Ok(Some(text)),
        Err(cause) if cause.kind() == NotFound => Ok(None),
        Err(cause) if cause.kind() == FileTooLarge => Err("it is larger than the limit of 1 MiB".to_owned()),
        Err(cause) => Err(cause.to_string()),
    }
}

/// A top-level key may have capitals, and `-` for `_`.
pub(super) fn parse_table(text: &str) -> Result<toml::Table, String> {
    let mut table = toml::Table::new();
    // The parser's own display quotes the line, which may hold a key.
    let explain = |cause: toml::de::Error| {
        let line = cause.span().map_or(0, |span| text.as_bytes()[..span.start].split(|&b| b == b'\n').count());
        format!("line {line}: {}", cause.message())
    };
    for (key, value) in text.parse::<toml::Table>().map_err(explain)? {
        let key = key.to_ascii_lowercase().replace('-', "_");
        if table.insert(key.clone(), value).is_some() {
            return Err(format!("`{key}` is set twice, in different spellings"));
        }
    }
    Ok(table)
}

pub(super) fn deserialize<T: DeserializeOwned>(table: toml::Table) -> Result<T, String> {
    serde_path_to_error::deserialize(table)
        .map_err(|error| format!("`{}`: {}", error.path(), with_nearest(error.inner().message())))
}

/// Adds the nearest key to serde's "unknown field `typed`, expected one of `a`, `b`".
fn with_nearest(message: &str) -> String {
    let mut quoted = message.strip_prefix("unknown field").unwrap_or_default().split('`').skip(1).step_by(2);
    match quoted.next().and_then(|typed| suggestion(typed, quoted)) {
        Some(nearest) => format!("{message}. {nearest}"),
        None => message.to_owned(),
    }
}
