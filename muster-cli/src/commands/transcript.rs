//! `muster transcript`.

use jiff::tz::TimeZone;
use muster_core::Muster;

use super::One;
use crate::failure::{Exit, Failure};
use crate::print::Printer;
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster transcript docs --follow\n  muster transcript docs --format json")]
pub(crate) struct Args {
    #[command(flatten)]
    launch: One,
    /// Go on until the launch ends
    #[arg(long, short)]
    follow: bool,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let id = muster.show(&args.launch.id)?.launch_id;
    let (printer, zone) = (printer.preferring_text(), TimeZone::system());
    let mut cursor = 0;
    loop {
        let page =
            if args.follow { muster.next_transcript(&id, cursor).await } else { muster.transcript(&id, cursor) }?;
        for entry in &page.entries {
            printer.print(entry, |entry| render::transcript_entry(entry, &zone))?;
        }
        if page.entries.is_empty() || !(page.more || args.follow) {
            return Ok(Exit::Success);
        }
        cursor = page.cursor;
    }
}
