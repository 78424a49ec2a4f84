//! `muster batch`.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use muster_core::{
    Batch, BatchAction, BatchJob, BatchOptions, JobVerdict, Muster, ReportOptions, State, TimeLimit, Until,
};

use super::job::JobArgs;
use super::run::show_step;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain, tell};
use crate::results::{self, Wait};
use crate::signals::signalled;
use crate::{render, report};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster batch night.toml\n  \
    muster batch tickets/ --runtime claude --check 'npm test' --attempts 3 --max-cost 5\n\n\
    The flags take the place of the file's [defaults].")]
pub(crate) struct Args {
    /// A TOML file, or a directory with a .md or .txt file for each job
    #[arg(value_name = "FILE", value_hint = clap::ValueHint::AnyPath)]
    file: PathBuf,
    /// Check it and say what would start, but start nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait for every job, and print the report
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// The machines to spread the jobs over, from [machines], with commas between; `local` is this one
    #[arg(long, value_name = "NAMES", add = super::completions::machines())]
    on: Option<String>,
    /// The agent
    #[arg(long)]
    runtime: Option<String>,
    /// The model; OpenCode takes provider/model
    #[arg(long)]
    model: Option<String>,
    /// The account to run under
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// Stop each job this long after its start
    #[arg(long, value_name = "DUR")]
    ttl: Option<TimeLimit>,
    /// Run a shell command, unconfined, when each job ends
    #[arg(long, value_name = "CMD")]
    on_exit: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    limits: super::limits::LimitArgs,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let mut options = BatchOptions::default();
    options.dry_run = args.dry_run;
    let defaults = &mut options.defaults;
    defaults.runtime = args.runtime.unwrap_or_default();
    defaults.on = args.on;
    defaults.model = args.model;
    defaults.identity = args.identity;
    defaults.ttl = args.ttl;
    defaults.on_exit = args.on_exit;
    defaults.limits = args.limits.options(None)?;
    args.job.fill(defaults);
    let batch = muster.batch(&args.file, &options).await?;
    batch.warnings.iter().map(plain).for_each(tell);
    let ids: Vec<String> = batch.jobs.iter().filter_map(|job| job.launch_id.clone()).collect();
    let is_whole = batch.jobs.iter().all(|job| job.action != BatchAction::Unsent);
    if !args.wait || ids.is_empty() {
        return printer.print(&batch, describe).map(|exit| if is_whole { exit } else { Exit::Failure });
    }
    let is_spread = batch.jobs.iter().any(|job| job.machine.is_some());
    let (ids, group) = if is_spread { (Vec::new(), Some(&*batch.group)) } else { (ids, None) };
    let is_watched = std::io::stderr().is_terminal();
    let interrupted = tokio::select! {
        biased;
        exit = signalled()? => Ok(Some(exit)),
        Err(error) = show_progress(muster, &batch), if is_watched && !is_spread => Err(error),
        never = show_spread(muster, &batch), if is_watched && is_spread => match never {},
        waited = results::wait(muster, Wait { ids, group, until: Until::Ended, any: false, timeout: None }) => waited.map(|_| None),
    };
    show_step(is_watched, "");
    if let Some(exit) = interrupted? {
        tell(format_args!("the jobs go on; `muster stop --group {}` ends them", batch.group));
        return Ok(exit);
    }
    let mut options = ReportOptions::default();
    options.group = Some(batch.group.clone());
    let report = muster.report(&options)?;
    printer.print(&report, report::text)?;
    let wrong = report.jobs.iter().filter(|job| job.needs_you);
    Ok(match wrong.map(|job| job.verdict != Some(JobVerdict::CheckFailed)).max() {
        _ if !report.unreachable.is_empty() || !is_whole => Exit::Failure,
        None => Exit::Success,
        Some(false) => Exit::CheckFailed,
        Some(true) => Exit::Failure,
    })
}

/// Prints a line for each job that ends, above one that counts them.
async fn show_progress(muster: &Muster, batch: &Batch) -> muster_core::Result<Infallible> {
    let open =
        batch.jobs.iter().filter(|job| job.action != BatchAction::Done).filter_map(|job| job.launch_id.as_deref());
    // Whether each that has not ended is at work.
    let mut open: HashMap<&str, bool> =
        open.map(|id| Ok((id, muster.show(id)?.state != State::Queued))).collect::<muster_core::Result<_>>()?;
    let mut cursor = batch.cursor;
    loop {
        show_counts(batch, open.values().copied());
        for event in muster.next_events(cursor).await? {
            cursor = event.cursor;
            let Some(is_at_work) = open.get_mut(event.launch_id.as_str()) else { continue };
            *is_at_work = event.state != State::Queued;
            let news = match (event.verdict, &event.waiting_for) {
                (Some(verdict), _) if event.state.has_ended() => {
                    open.remove(event.launch_id.as_str());
                    verdict.to_string()
                }
                (_, Some(what)) if what.kind != "after" => format!("waits: {}", plain(&what.detail)),
                _ => continue,
            };
            show_step(true, "");
            tell(format_args!("{}  {news}", event.name.unwrap_or_default()));
        }
    }
}

/// `open` says of each job that has not ended whether it is at work.
fn show_counts(batch: &Batch, open: impl ExactSizeIterator<Item = bool>) {
    let (all, open, running) = (batch.jobs.len(), open.len(), open.filter(|is_at_work| *is_at_work).count());
    show_step(
        true,
        &format!("{} of {all} done, {running} running, {} queued", all.saturating_sub(open), open - running),
    );
}

/// As [`show_progress`], for jobs on several machines, which have no events in common.
async fn show_spread(muster: &Muster, batch: &Batch) -> Infallible {
    let mut told: HashSet<String> = batch
        .jobs
        .iter()
        .filter(|job| job.action == BatchAction::Done)
        .filter_map(|job| job.launch_id.clone())
        .collect();
    loop {
        let (muster, group, began) = (muster.clone(), batch.group.clone(), std::time::Instant::now());
        match tokio::task::spawn_blocking(move || muster.group(&group)).await {
            Ok(Ok(jobs)) => {
                let (ended, open): (Vec<_>, Vec<_>) = jobs.into_iter().partition(|job| job.state.has_ended());
                for job in ended.iter().filter(|job| told.insert(job.launch_id.clone())) {
                    show_step(true, "");
                    tell(format_args!("{}  {}", render::label(job), render::verdict(job)));
                }
                show_counts(batch, open.iter().map(|job| job.state != State::Queued));
            }
            Ok(Err(error)) => show_step(true, error.message().split(':').next().unwrap_or_default()),
            Err(cause) => tell(cause),
        }
        tokio::time::sleep((began.elapsed() * 10).clamp(Duration::from_secs(1), Duration::from_secs(20))).await;
    }
}

fn describe(batch: &Batch) -> String {
    let row = |job: &BatchJob| {
        let action = job.verdict.map_or(job.action.to_string(), |verdict| format!("{} ({verdict})", job.action));
        let cells = [
            job.machine.as_ref().map_or(job.name.clone(), |machine| format!("{}@{machine}", job.name)),
            action,
            job.runtime.clone(),
            job.after.clone().unwrap_or_default(),
            job.check.clone().unwrap_or("none".into()),
        ];
        (job.verdict.map_or_else(Default::default, render::verdict_style), cells.to_vec())
    };
    let table = render::table(&["JOB", "ACTION", "RUNTIME", "AFTER", "CHECK"], 1, batch.jobs.iter().map(row).collect());
    let queued = batch.jobs.iter().filter(|job| matches!(job.action, BatchAction::Start | BatchAction::Resume)).count();
    let (all, group) = (batch.jobs.len(), &batch.group);
    let top = if batch.jobs.iter().any(|job| job.machine.is_some()) { "top --on all" } else { "top" };
    match batch.dry_run {
        true => format!("{table}\nWould queue {queued} of {all}, in the group {group}."),
        false => format!(
            "{table}\nQueued {queued} of {all}. `muster {top}` watches them, and `muster report --group {group}` says how they went."
        ),
    }
}
