//! `muster wait`.

use std::time::Duration;

use muster_core::{ErrorKind, Muster, Until};

use super::completions::launches;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, tell};
use crate::values::{self, choice};
use crate::{render, results};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster wait docs tests --until idle --any --timeout 10m")]
pub(crate) struct Args {
    /// The launches
    #[arg(required_unless_present = "group", value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// The jobs of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// `idle` also returns on `waiting` and on the end [default: ended]
    #[arg(long, value_parser = choice::<Until>(Until::WORDS))]
    until: Option<Until>,
    /// Return with the first that gets there
    #[arg(long)]
    any: bool,
    /// Give up after this many seconds, or a duration such as 10m
    #[arg(long, value_name = "T", value_parser = values::timeout)]
    timeout: Option<Duration>,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let until = args.until.unwrap_or_default();
    let wait =
        results::Wait { ids: args.ids, group: args.group.as_deref(), until, any: args.any, timeout: args.timeout };
    let waited = match results::wait(muster, wait).await {
        Err(error) if [ErrorKind::Timeout, ErrorKind::Unreachable].contains(&error.kind()) => {
            tell(error);
            return Ok(Exit::TimedOut);
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            tell(error);
            return Ok(Exit::NoSuchLaunch);
        }
        waited => waited?,
    };
    match &waited.records[..] {
        [record] if args.any || args.group.is_none() => printer.print(record, render::record),
        records => printer.print(records, render::records),
    }?;
    if waited.timed_out {
        tell("the time ran out");
        return Ok(Exit::TimedOut);
    }
    Ok(Exit::Success)
}
