//! `muster doctor` and `muster hosts`.

use muster_core::{Check, HostStatus, Muster, Verdict};

use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain_lines};
use crate::render::{self, ATTENTION, BAD, GOOD};

pub(super) async fn run(muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let diagnosis = muster.doctor().await?;
    printer.print(&diagnosis, |diagnosis| diagnosis.checks.iter().map(finding).collect())?;
    Ok(if diagnosis.healthy { Exit::Success } else { Exit::Failure })
}

fn finding(check: &Check) -> String {
    let verdict = match check.verdict {
        Verdict::Ok => render::styled(GOOD, "ok     "),
        Verdict::Warning => render::styled(ATTENTION, "warning"),
        _ => render::styled(BAD, "problem"),
    };
    let cure = check.cure.as_ref().map(|cure| format!("\n         {cure}")).unwrap_or_default();
    format!("{verdict}  {}\n", plain_lines(format_args!("{}: {}{cure}", check.name, check.detail)))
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
