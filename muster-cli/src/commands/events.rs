//! `muster events`.

use muster_core::{Event, Muster};

use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster events --follow --after 120")]
pub(crate) struct Args {
    /// Go on as changes happen
    #[arg(long, short)]
    follow: bool,
    /// Only what came after the event with this cursor
    #[arg(long, visible_alias = "cursor", value_name = "CURSOR", default_value_t = 0, hide_default_value = true)]
    after: u64,
    /// Those of this machine from [machines]; each has its own cursors
    #[arg(long, value_name = "NAME", add = super::completions::machines())]
    on: Option<String>,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let muster = crate::results::scope(muster, args.on.as_deref(), None)?;
    let mut cursor = args.after;
    loop {
        let events = if args.follow { muster.next_events(cursor).await } else { muster.events(cursor) }?;
        let Some(last) = events.last() else { return Ok(Exit::Success) };
        cursor = last.cursor;
        for event in &events {
            printer.print(event, line)?;
        }
    }
}

fn line(event: &Event) -> String {
    let name = event.name.clone().unwrap_or_else(|| crate::render::short_id(&event.launch_id));
    let waiting = event.waiting_for.as_ref().map(|what| plain(&what.detail));
    let more = waiting
        .or(event.end_reason.map(|reason| reason.to_string()))
        .or(event.turn_ended.then(|| "turn ended".to_owned()));
    let verdict = event.verdict.map(|verdict| format!("  {verdict}")).unwrap_or_default();
    format!("{:>5}  {:.0}  {name}  {}  {}{verdict}", event.cursor, event.at, event.state, more.unwrap_or_default())
}
