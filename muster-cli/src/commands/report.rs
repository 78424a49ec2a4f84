//! `muster report`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_core::{Muster, ReportOptions};

use crate::failure::{Exit, Failure};
use crate::print::Printer;
use crate::{render, report};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster report\n  muster report --group night --html night.html")]
pub(crate) struct Args {
    /// Only the jobs of this group, however old
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only the jobs that had not ended this long ago [default: 24h, and older work that is not merged]
    #[arg(long, value_name = "DUR", value_parser = muster_core::parse_duration)]
    since: Option<Duration>,
    /// Write a page that works offline, with each job's diff, check output and transcript
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    html: Option<PathBuf>,
    #[command(flatten)]
    on: super::machines::On,
}

pub(super) fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let mut options = ReportOptions::default();
    options.group = args.group;
    options.since = args.since;
    let report = args.on.select(muster)?.report(&options)?;
    let Some(path) = args.html else { return printer.print(&report, report::text) };
    write(&path, &report::page(muster, &report)?).map_err(|cause| {
        Failure::usage(
            format!("could not write {}: {cause}", path.display()),
            "Name a file in a directory that you can write.",
        )
    })?;
    printer.print(&serde_json::json!({"path": path, "totals": report.totals}), |_| {
        format!("wrote {}", render::path(&path))
    })
}

/// Replaces the file in one step, with one that only the user can read: transcripts may hold secrets.
fn write(path: &Path, page: &str) -> std::io::Result<()> {
    // A pipe or a device, such as /dev/stdout, must stay what it is. Any other link is replaced: an agent may have left it.
    let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    if is_device || path.symlink_metadata().is_ok_and(|found| !found.is_file() && !found.is_symlink()) {
        return std::fs::write(path, page);
    }
    let mut file = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    file.write_all(page.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}
