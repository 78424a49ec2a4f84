//! `muster approve` and `muster deny`.

use muster_core::Muster;

use super::One;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    launch: One,
    /// Answer only if this is the request, as `waiting_for.request` names it
    request: Option<String>,
}

pub(super) async fn run(args: Args, approve: bool, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let result = crate::results::decide(muster, &args.launch.id, args.request.as_deref(), approve).await?;
    let detail = result["request"]["detail"].as_str().unwrap_or_default();
    printer.print(&result, |_| format!("{}: {}", if approve { "approved" } else { "denied" }, plain(detail)))
}
