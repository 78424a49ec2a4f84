//! `muster doctor` and `muster hosts`.

use muster_core::{Check, HostStatus, Muster, Verdict};

use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain_lines};
use crate::render::{self, ATTENTION, BAD, GOOD};
use crate::self_test::{self, Report};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Launch, talk and try the fence in a throw-away home, and print a report for a bug
    #[arg(long)]
    self_test: bool,
    /// The self-test's part inside the fence
    #[arg(long, hide = true)]
    attempt: Option<String>,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    if let Some(targets) = args.attempt {
        return printer.print(&self_test::attempts::make_all(&targets)?, |results| format!("{results:?}"));
    }
    let is_healthy = if args.self_test {
        let report = self_test::run()?;
        printer.print(&report, describe)?;
        report.healthy
    } else {
        let diagnosis = muster.doctor().await?;
        printer.print(&diagnosis, |diagnosis| diagnosis.checks.iter().map(finding).collect())?;
        diagnosis.healthy
    };
    Ok(if is_healthy { Exit::Success } else { Exit::Failure })
}

fn describe(report: &Report) -> String {
    let lines: String = report.checks.iter().map(|check| line(check.verdict, &check.name, &check.detail)).collect();
    let problems = report.checks.iter().filter(|check| check.verdict == Verdict::Problem).count();
    let advice =
        if report.healthy { "" } else { "\nPaste all of this into a bug report. It holds no key or personal path." };
    format!("{lines}\n{}: {} checks, {problems} failed.{advice}", report.system, report.checks.len())
}

fn finding(check: &Check) -> String {
    let cure = check.cure.as_ref().map(|cure| format!("\n         {cure}")).unwrap_or_default();
    line(check.verdict, &check.name, &format!("{}{cure}", check.detail))
}

fn line(verdict: Verdict, name: &str, detail: &str) -> String {
    let verdict = match verdict {
        Verdict::Ok => render::styled(GOOD, "ok     "),
        Verdict::Warning => render::styled(ATTENTION, "warning"),
        _ => render::styled(BAD, "problem"),
    };
    format!("{verdict}  {}\n", plain_lines(format_args!("{name}: {detail}")))
}

pub(super) async fn hosts(muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let row = |host: &HostStatus| {
        let (style, state) = match (host.available, host.default) {
            (true, true) => (GOOD, "default"),
            (true, false) => (GOOD, "available"),
            (false, _) => (ATTENTION, "unavailable"),
        };
        (style, vec![host.name.clone(), state.to_owned(), host.reason.clone().unwrap_or_else(|| host.summary.clone())])
    };
    printer.print(&muster.hosts().await?, |hosts| {
        render::table(&["HOST", "STATE", "ABOUT"], 1, hosts.iter().map(row).collect())
    })
}
