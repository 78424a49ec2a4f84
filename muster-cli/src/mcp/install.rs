//! `muster mcp install`, `uninstall` and `status`: Muster's entry among the servers of the user's agent.

use muster_core::Muster;
use serde::Serialize;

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

pub(super) fn run(command: Command, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let client = muster.mcp_client()?;
    let agent = client.title();
    let before = client.server(NAME)?;
    match command {
        Command::Install { access, force } => {
            let mut wanted = vec![std::env::current_exe()?.to_string_lossy().into_owned(), "mcp".to_owned()];
            wanted.extend(access.allow_launch.then(|| "--allow-launch".to_owned()));
            wanted.extend(access.allow_approve.then(|| "--allow-approve".to_owned()));
            match &before {
                Some(found) if *found == wanted => {}
                Some(found) if !force => {
                    let message = format!("{agent} already has a different server called {NAME} ({})", found.join(" "));
                    return Err(Failure::usage(message, "Pass `--force` to replace it."));
                }
                found => {
                    if found.is_some() {
                        client.remove_server(NAME)?;
                    }
                    client.add_server(NAME, &wanted)?;
                }
            }
        }
        Command::Uninstall if before.is_some() => client.remove_server(NAME)?,
        Command::Uninstall | Command::Status => {}
    }
    let command = client.server(NAME)?;
    let has = |flag: &str| command.iter().flatten().any(|word| word == flag);
    let status = Status {
        installed: command.is_some(),
        changed: command != before,
        allow_launch: has("--allow-launch"),
        allow_approve: has("--allow-approve"),
        command,
    };
    printer.print(&status, |status| match &status.command {
        Some(command) => format!("{agent} runs: {}", plain(command.join(" "))),
        None => format!("{agent} does not have Muster among its servers."),
    })
}
