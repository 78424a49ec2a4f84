//! The verbs that take any number of launches: `wait`, `stop` and `resume`.

use std::time::Duration;

use muster_core::{ErrorKind, Muster, Until};

use super::completions::launches;
use crate::failure::{Exit, Failure};
use crate::human;
use crate::print::{Printer, tell};
use crate::values::{self, choice};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster wait docs tests --until idle --any --timeout 10m")]
pub(crate) struct Wait {
    /// The launches
    #[arg(required = true, value_name = "ID", add = launches())]
    ids: Vec<String>,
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

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster stop docs")]
pub(crate) struct Stop {
    /// The launches; part of a name is not enough
    #[arg(required_unless_present = "all", value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// Every launch that has not ended
    #[arg(long, conflicts_with = "ids")]
    all: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster resume --lost")]
pub(crate) struct Resume {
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

pub(super) async fn wait(args: Wait, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let (ids, until) = (&args.ids, args.until.unwrap_or_default());
    let waited = match if args.any {
        muster.wait_any(ids, until, args.timeout).await
    } else {
        muster.wait(ids, until, args.timeout).await
    } {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            tell(error);
            return Ok(Exit::NoSuchLaunch);
        }
        waited => waited?,
    };
    match &waited.records[..] {
        [record] => printer.print(record, human::record),
        records => printer.print(records, human::records),
    }?;
    if waited.timed_out {
        tell("the time ran out");
        return Ok(Exit::TimedOut);
    }
    Ok(Exit::Success)
}

pub(super) async fn stop(args: Stop, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let (stopped, exit) = match args.all {
        true => (muster.stop_all().await?, Exit::Success),
        false => each(&args.ids, async |id| muster.stop(id).await).await,
    };
    printer.print_each(&stopped, args.ids.len() != 1, |result| {
        let label = muster
            .show(&result.launch_id)
            .map_or_else(|_| result.id.clone(), |record| human::label(&record).to_owned());
        if result.stopped {
            format!("stopped {label}")
        } else {
            format!("{label} had ended already ({})", result.state)
        }
    })?;
    Ok(exit)
}

pub(super) async fn resume(args: Resume, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let ids = if args.lost { muster.lost()?.into_iter().map(|record| record.launch_id).collect() } else { args.ids };
    let mut options = muster_core::ResumeOptions::default();
    options.trust = args.trust;
    let (records, exit) = each(&ids, async |id| muster.resume(id, &options).await).await;
    printer.print_each(&records, args.lost || ids.len() != 1, human::record)?;
    Ok(exit)
}

/// One failure is told, and does not keep the rest from being tried.
async fn each<T>(ids: &[String], act: impl AsyncFn(&str) -> muster_core::Result<T>) -> (Vec<T>, Exit) {
    let (mut results, mut exit) = (Vec::new(), Exit::Success);
    for id in ids {
        match act(id).await {
            Ok(result) => results.push(result),
            Err(error) => exit = Failure::from(error).report(),
        }
    }
    (results, exit)
}
