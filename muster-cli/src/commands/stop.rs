//! `muster stop`.

use muster_core::Muster;

use super::completions::launches;
use super::for_each_launch;
use crate::failure::{Exit, Failure};
use crate::print::Printer;
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster stop docs")]
pub(crate) struct Args {
    /// The launches; part of a name is not enough
    #[arg(required_unless_present_any = ["all", "group"], value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// Every launch that has not ended
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Every launch of this group
    #[arg(long, conflicts_with_all = ["ids", "all"], value_name = "NAME")]
    group: Option<String>,
    #[command(flatten)]
    on: super::machines::On,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let muster = &args.on.select(muster)?;
    let (stopped, exit) = match &args.group {
        Some(group) => (muster.stop_group(group).await?, Exit::Success),
        None if args.all => (muster.stop_all().await?, Exit::Success),
        None => for_each_launch(&args.ids, async |id| muster.stop(id).await).await,
    };
    printer.print_each(&stopped, args.ids.len() != 1, |result| {
        let label = muster.show(&result.launch_id).map_or_else(|_| result.id.clone(), |record| render::label(&record));
        if result.stopped {
            format!("stopped {label}")
        } else {
            format!("{label} had ended already ({})", result.state)
        }
    })?;
    Ok(exit)
}
