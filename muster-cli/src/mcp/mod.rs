//! `muster mcp`: Muster's verbs as tools, on standard input and output.

mod batches;
mod clients;
mod install;
mod schema;
mod server;
mod tool;
mod tools;
mod transport;

use muster_core::Muster;

use self::tool::Access;
use crate::failure::{Exit, Failure};
use crate::print::Printer;

#[derive(clap::Args, Default)]
#[command(args_conflicts_with_subcommands = true)]
#[command(after_help = "Example:\n  muster mcp install --allow-launch")]
pub(crate) struct Args {
    #[command(subcommand)]
    setup: Option<install::Command>,
    #[command(flatten)]
    access: Allowances,
    /// Act for a remote caller under [[requesters]], as an ssh key's forced command does
    #[arg(long, value_name = "AUTHORITY:SUBJECT")]
    requester: Option<String>,
    #[arg(long, hide = true, conflicts_with = "requester")]
    parent: Option<String>,
}

#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Allowances {
    /// Add the tools that launch, send and stop
    #[arg(long)]
    allow_launch: bool,
    /// Add the tools that answer permission requests
    #[arg(long)]
    allow_approve: bool,
}

/// How this program is started to serve an agent that may launch helpers.
pub(crate) fn delegation_args() -> Vec<String> {
    ["mcp", "--allow-launch", "--parent"].map(str::to_owned).into()
}

pub(crate) async fn run(args: Args, muster: Muster, printer: &Printer) -> Result<Exit, Failure> {
    if let Some(setup) = args.setup {
        return install::run(setup, &muster, printer);
    }
    let is_local = args.requester.is_none() && args.parent.is_none();
    let muster = match (&args.requester, &args.parent) {
        (Some(requester), _) => {
            let malformed =
                || Failure::usage(format!("`{requester}` does not name a requester"), "Write AUTHORITY:SUBJECT.");
            // Either part may hold a colon itself.
            let mut splits = requester
                .match_indices(':')
                .map(|(at, _)| muster.clone().for_requester(&requester[..at], &requester[at + 1..]));
            let first = splits.next().ok_or_else(malformed)?;
            first.or_else(|error| splits.find_map(Result::ok).ok_or(error))?
        }
        (None, Some(parent)) => muster.for_parent(parent)?,
        (None, None) => muster,
    };
    let Allowances { allow_launch, allow_approve } = args.access;
    let allows = move |access| match access {
        Access::Read => true,
        Access::Launch => allow_launch,
        Access::LaunchLocally => allow_launch && is_local,
        Access::Approve => allow_approve,
    };
    server::serve(muster, tools::all().into_iter().filter(|tool| allows(tool.access)).collect()).await
}
