//! `muster merge`.

use muster_core::{MergeOptions, MergeOutcome, Muster};

use super::completions::launches;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, tell};
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster merge docs tests --dry-run\n  muster merge docs tests --squash")]
pub(crate) struct Args {
    /// The launches, in the order to merge them
    #[arg(required_unless_present = "group", value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// The jobs of this group that are passed, unchecked or no-changes
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Also take work whose check failed
    #[arg(long)]
    force: bool,
    /// Make one commit of each launch's work, in place of a merge commit
    #[arg(long)]
    squash: bool,
    /// Only say which would conflict
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let mut options = MergeOptions::default();
    options.squash = args.squash;
    options.dry_run = args.dry_run;
    options.force = args.force;
    options.group = args.group;
    let results = muster.merge(&args.ids, &options).await?;
    printer.print_each(&results, args.ids.len() != 1 || options.group.is_some(), render::merged)?;
    let mut exit = Exit::Success;
    for result in results.iter().filter(|result| {
        ![MergeOutcome::Merged, MergeOutcome::UpToDate, MergeOutcome::LeftOut].contains(&result.outcome)
    }) {
        exit = Exit::Failure;
        if !printer.is_human() {
            tell(anstream::adapter::strip_str(&render::merged(result)));
        }
    }
    Ok(exit)
}
