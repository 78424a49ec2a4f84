//! `muster resume`.

use muster_core::Muster;

use super::completions::launches;
use super::for_each_launch;
use crate::failure::{Exit, Failure};
use crate::print::Printer;
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster resume --lost")]
pub(crate) struct Args {
    /// The launches
    #[arg(required_unless_present = "lost", value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// Every session that a reboot or a crash ended
    #[arg(long, conflicts_with = "ids")]
    lost: bool,
    /// Answer the agent's question about trusting the directory
    #[arg(long)]
    trust: bool,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let ids = if args.lost { muster.lost()?.into_iter().map(|record| record.launch_id).collect() } else { args.ids };
    let mut options = muster_core::ResumeOptions::default();
    options.trust = args.trust;
    let (records, exit) = for_each_launch(&ids, async |id| muster.resume(id, &options).await).await;
    printer.print_each(&records, args.lost || ids.len() != 1, render::record)?;
    Ok(exit)
}
