//! The runtimes that a program has, by name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::SchemaGenerator;
use serde_json::Value;

use super::{Account, ProbeContext, Runtime};
use crate::config::{self, Config, CustomRuntime};
use crate::error::{Error, Result, choose_from};
use crate::model::Env;

/// Makes the runtime that a table under `[runtimes]` describes.
type Describe = fn(&str, CustomRuntime) -> Arc<dyn Runtime>;

/// Clones are cheap.
#[derive(Clone)]
pub(crate) struct Runtimes {
    built_in: Arc<[Arc<dyn Runtime>]>,
    describe: Describe,
}

impl Runtimes {
    pub fn new(mut built_in: Vec<Arc<dyn Runtime>>, describe: Describe) -> Self {
        built_in.sort_by(|a, b| a.name().cmp(b.name()));
        Self { built_in: built_in.into(), describe }
    }

    /// The built-in ones, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &dyn Runtime> {
        self.built_in.iter().map(|runtime| &**runtime)
    }

    /// Those that have a login, by name.
    pub fn accounts(&self) -> impl Iterator<Item = (&str, &dyn Account)> {
        self.iter().filter_map(|runtime| Some((runtime.name(), runtime.account()?)))
    }

    /// The runtime called `name`: the one that `custom` describes, or else one that is built in.
    pub fn get(&self, name: &str, custom: Option<&CustomRuntime>) -> Option<Arc<dyn Runtime>> {
        match custom {
            Some(custom) => Some((self.describe)(name, custom.clone())),
            None => self.built_in.iter().find(|runtime| runtime.name() == name).cloned(),
        }
    }

    /// The runtime that a person means by `typed`.
    pub fn find(&self, typed: &str, config: &Config) -> Result<Arc<dyn Runtime>> {
        let described = || config.runtimes.keys().map(|name| &**name);
        let is_replaced = |runtime: &&dyn Runtime| {
            runtime.features().yields_to_config && described().any(|name| name.eq_ignore_ascii_case(runtime.name()))
        };
        let names: Vec<&str> =
            self.iter().filter(|runtime| !is_replaced(runtime)).map(Runtime::name).chain(described()).collect();
        match names.iter().filter(|name| name.eq_ignore_ascii_case(typed)).collect::<Vec<_>>()[..] {
            [&name] => Ok(self.get(name, config.runtimes.get(name)).expect("it is listed")),
            [] => Err(Error::usage(format!("there is no runtime called `{typed}`"), choose_from(typed, &names))),
            _ => Err(Error::usage(
                format!("two runtimes are called `{typed}`"),
                "Rename the one under [runtimes] in config.toml.",
            )),
        }
    }

    /// Reads the config, and has each runtime check its own keys.
    pub fn load_config(&self, path: &Path) -> Result<Config> {
        let config = Config::load(path)?;
        self.iter().try_for_each(|runtime| runtime.check_config(&config)).map_err(|why| config::invalid(path, &why))?;
        Ok(config)
    }

    /// The JSON Schema of the config, with the runtimes' keys.
    pub fn config_schema(&self) -> Value {
        let mut generator = SchemaGenerator::default();
        let of_runtimes: Vec<_> = self.iter().filter_map(|runtime| runtime.config_schema(&mut generator)).collect();
        let mut schema = generator.into_root_schema_for::<Config>().to_value();
        for own in &of_runtimes {
            for (key, value) in own.get("properties").and_then(Value::as_object).into_iter().flatten() {
                schema["properties"][key] = value.clone();
            }
        }
        schema
    }

    /// Whether `variable` would tell an agent that it runs inside another.
    pub fn is_marker(&self, variable: &str) -> bool {
        let matches =
            |marker: &&str| marker.strip_suffix('*').map_or(variable == *marker, |start| variable.starts_with(start));
        self.iter().any(|runtime| runtime.markers().iter().any(matches))
    }

    /// Whether some agent's files are found by this variable.
    pub fn reads_variable(&self, name: &str) -> bool {
        self.accounts().any(|(_, account)| account.path_variables().contains(&name))
    }

    pub fn sockets(&self, env: &Env) -> Vec<PathBuf> {
        self.iter().flat_map(|runtime| runtime.sockets(env)).collect()
    }

    pub fn trusted_files(&self, context: &ProbeContext) -> Vec<PathBuf> {
        self.iter().flat_map(|runtime| runtime.trusted_files(context)).collect()
    }
}
