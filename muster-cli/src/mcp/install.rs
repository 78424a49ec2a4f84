//! `muster mcp install`, `uninstall` and `status`: Muster's entry among Claude Code's servers.

use std::path::PathBuf;
use std::process::Stdio;

use muster_core::{Error, ErrorKind};
use serde::Serialize;
use serde_json::Value;

use super::Allowances;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain};

const NAME: &str = "muster";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add Muster to Claude Code's servers, for the user
    #[command(after_help = "Example:\n  muster mcp install --allow-launch")]
    Install {
        #[command(flatten)]
        access: Allowances,
        /// Replace a different entry of the same name
        #[arg(long)]
        force: bool,
    },
    /// Take Muster out of Claude Code's servers
    #[command(after_help = "Example:\n  muster mcp uninstall")]
    Uninstall,
    /// Say whether Claude Code has Muster among its servers
    #[command(after_help = "Example:\n  muster mcp status")]
    Status,
}

#[derive(Serialize)]
struct Status {
    installed: bool,
    changed: bool,
    /// The entry's program and arguments.
    command: Option<Vec<String>>,
    allow_launch: bool,
    allow_approve: bool,
}

pub(super) fn run(command: Command, printer: &Printer) -> Result<Exit, Failure> {
    let before = entry()?;
    let remove = || claude(&["remove", "--scope", "user", NAME]);
    match command {
        Command::Install { access, force } => {
            let flags = [(access.allow_launch, "--allow-launch"), (access.allow_approve, "--allow-approve")];
            let program = std::env::current_exe()?.to_string_lossy().into_owned();
            let wanted: Vec<&str> =
                [&program, "mcp"].into_iter().chain(flags.iter().filter(|flag| flag.0).map(|flag| flag.1)).collect();
            match &before {
                Some(found) if *found == wanted => {}
                Some(found) if !force => {
                    let message =
                        format!("Claude Code already has a different server called {NAME} ({})", found.join(" "));
                    return Err(Failure::usage(message, "Pass `--force` to replace it."));
                }
                found => {
                    if found.is_some() {
                        remove()?;
                    }
                    claude(&[&["add", "--scope", "user", NAME, "--"], &wanted[..]].concat())?;
                }
            }
        }
        Command::Uninstall if before.is_some() => remove()?,
        Command::Uninstall | Command::Status => {}
    }
    let command = entry()?;
    let has = |flag: &str| command.iter().flatten().any(|word| word == flag);
    let (allow_launch, allow_approve) = (has("--allow-launch"), has("--allow-approve"));
    let status =
        Status { installed: command.is_some(), changed: command != before, command, allow_launch, allow_approve };
    printer.print(&status, |status| match &status.command {
        Some(command) => format!("Claude Code runs: {}", plain(command.join(" "))),
        None => "Claude Code does not have Muster among its servers.".to_owned(),
    })
}

/// Read from its file: `claude mcp get` would start the server.
fn entry() -> Result<Option<Vec<String>>, Failure> {
    let dir = std::env::var_os("CLAUDE_CONFIG_DIR")
        .filter(|dir| !dir.is_empty())
        .map(PathBuf::from)
        .or_else(std::env::home_dir);
    let path = dir.unwrap_or_default().join(".claude.json");
    let state: Value = match std::fs::read_to_string(&path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
        text => serde_json::from_str(text?.trim_start_matches('\u{feff}')).map_err(|cause| {
            Failure::usage(format!("{} cannot be read: {cause}", path.display()), "Start `claude` to repair it.")
        })?,
    };
    let server = &state["mcpServers"][NAME];
    let words = [&server["command"], &server["url"]].into_iter().chain(server["args"].as_array().into_iter().flatten());
    Ok(server.is_object().then(|| words.filter_map(Value::as_str).map(str::to_owned).collect()))
}

fn claude(args: &[&str]) -> Result<(), Failure> {
    let failed = |why: String| Error::new(ErrorKind::Unavailable, format!("`claude mcp {}` failed: {why}", args[0]));
    let output = std::process::Command::new("claude").arg("mcp").args(args).stdin(Stdio::null()).output();
    let output = output
        .map_err(|cause| failed(cause.to_string()).with_cure("Install Claude Code, and put `claude` on PATH."))?;
    match output.status.success() {
        true => Ok(()),
        false => {
            Err(failed(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned()).into())
        }
    }
}
