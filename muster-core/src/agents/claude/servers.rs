//! The MCP servers in the user's own Claude Code.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;

use super::config_dir::ConfigDir;
use crate::error::{Error, ErrorContext, ErrorKind, Result};
use crate::model::{Env, var};
use crate::runtime::ServerList;
use crate::sys::command::run_with_timeout;
use crate::sys::files::read_untrusted;

pub(super) struct UserServers;

#[derive(Deserialize)]
struct StateFile {
    #[serde(default, rename = "mcpServers")]
    servers: BTreeMap<String, Server>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Server {
    command: Option<String>,
    url: Option<String>,
    args: Vec<String>,
}

impl ServerList for UserServers {
    /// Reads its file, since `claude mcp get` would start the server.
    fn get(&self, env: &Env, name: &str) -> Result<Option<Vec<String>>> {
        let path = ConfigDir::of(env, Path::new(".")).state_file;
        let text = match read_untrusted(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.context(format_args!("read {}", path.display()))?,
        };
        let mut state: StateFile = serde_json::from_str(&text).map_err(|cause| {
            let message = format!("{} cannot be read, at line {}", path.display(), cause.line());
            Error::usage(message, "Start `claude` to repair it.")
        })?;
        let words = |Server { command, url, args }| command.into_iter().chain(url).chain(args).collect();
        Ok(state.servers.remove(name).map(words))
    }

    fn add(&self, env: &Env, name: &str, argv: &[String]) -> Result<()> {
        change(env, "add", &[&[name.to_owned(), "--".to_owned()], argv].concat())
    }

    fn remove(&self, env: &Env, name: &str) -> Result<()> {
        change(env, "remove", &[name.to_owned()])
    }
}

fn change(env: &Env, verb: &str, args: &[String]) -> Result<()> {
    let failed = |why: String| Error::new(ErrorKind::Unavailable, format!("`claude mcp {verb}` failed: {why}"));
    let program = which::which_in("claude", var(env, "PATH"), ".").map_err(|cause| {
        failed(cause.to_string()).with_cure("Install Claude Code, and put `claude` on PATH.").with_source(cause)
    })?;
    let mut command = Command::new(program);
    command.args(["mcp", verb, "--scope", "user"]).args(args).envs(env);
    run_with_timeout(&mut command).map(drop).map_err(failed)
}
