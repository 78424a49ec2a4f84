//! `muster list`.

use muster_core::{Kind, Muster};

use super::machines::On;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, tell};
use crate::values::choice;
use crate::{render, results};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster list --live\n  muster list --on all")]
pub(crate) struct Args {
    /// Leave out those that have ended
    #[arg(long)]
    live: bool,
    /// Only sessions, or only tasks
    #[arg(long, value_parser = choice::<Kind>(Kind::WORDS))]
    kind: Option<Kind>,
    /// Only those of this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    #[command(flatten)]
    on: On,
}

pub(super) fn run(Args { live, kind, group, on }: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let muster = results::scope(muster, on.on.as_deref(), group.as_deref())?;
    let listed = if live { muster.list_live() } else { muster.list() };
    muster.warnings().into_iter().for_each(tell);
    let mut records = listed?;
    records.retain(|record| kind.is_none_or(|kind| record.kind == kind) && results::is_in(record, group.as_deref()));
    let unreachable = muster.take_unreachable();
    if unreachable.is_empty() {
        return printer.print(&records[..], render::records);
    }
    printer.print(&results::listed(&records, &unreachable), |_| {
        let table = if records.is_empty() { String::new() } else { render::records(&records) };
        table + &render::unreachable(&unreachable)
    })
}
