//! The settings and the environment that a host works with.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::process::Command;

use super::{Description, HostError, ROLE};

/// Variables that every host may see. None of them holds a secret.
const USUAL_VARIABLES: &[&str] = &[
    "DISPLAY",
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TMPDIR",
    "USER",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
];

/// A host's settings and its share of the caller's environment.
///
/// The context of a launch is stored with it, so a later call from another shell sees the same.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    executable: PathBuf,
    #[serde(default)]
    settings: Map<String, Value>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

impl Context {
    /// The context for `host`, keeping of `env` only the usual variables and those it declares.
    ///
    /// `executable` is the program that serves Muster's roles.
    pub fn new(
        host: &Description,
        executable: impl Into<PathBuf>,
        settings: Map<String, Value>,
        env: &BTreeMap<String, String>,
    ) -> Self {
        let names = USUAL_VARIABLES.iter().copied().chain(host.variables.iter().map(String::as_str));
        let env = names.filter_map(|name| Some((name.to_owned(), env.get(name)?.clone()))).collect();
        Self { executable: executable.into(), settings, env }
    }

    /// The host's `[hosts.NAME]` table, together with the top-level keys that it declared.
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T, HostError> {
        serde_json::from_value(Value::Object(self.settings.clone()))
            .map_err(|error| HostError::Config(error.to_string()))
    }

    /// An environment variable of the caller, unless it is empty.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Looks `program` up on the caller's `PATH`.
    pub fn find(&self, program: &str) -> Option<PathBuf> {
        which::which_in(program, self.var("PATH"), Path::new("/")).ok()
    }

    /// A command with this context's environment alone, no input, and `/` as its directory.
    ///
    /// Start servers with it: they would otherwise keep their first caller's secrets and pipes.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir("/").stdin(Stdio::null());
        let close_on_exec = || {
            close_fds::set_fds_cloexec(3, &[]);
            Ok(())
        };
        // SAFETY: `set_fds_cloexec` is async-signal-safe.
        unsafe { command.pre_exec(close_on_exec) };
        command
    }

    /// A command that starts Muster again and calls [`Host::serve_role`](super::Host::serve_role)
    /// of the host `name` with the arguments that you add.
    pub fn role_command(&self, name: &str) -> Command {
        let mut command = self.command(&self.executable);
        command.args([ROLE, name]);
        command
    }
}

/// This process's environment, without the variables that are not Unicode.
pub(crate) fn process_env() -> BTreeMap<String, String> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
}
