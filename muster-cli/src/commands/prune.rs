//! `muster prune`.

use std::time::Duration;

use muster_core::{Kept, Muster, Prune, Pruned};

use super::completions::launches;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain};
use crate::render;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster prune docs tests\n  muster prune --older-than 7d --dry-run")]
pub(crate) struct Args {
    /// Remove only these ended launches, with their output and worktrees
    #[arg(group = "named", value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// Remove only the ended jobs of this group
    #[arg(long, group = "named", value_name = "NAME")]
    group: Option<String>,
    /// Discard their worktrees and branches, whatever they hold
    #[arg(long, requires = "named")]
    force: bool,
    /// Also remove the records, output and worktrees of launches that ended longer ago
    #[arg(long, conflicts_with = "named", value_name = "DUR", value_parser = muster_core::parse_duration)]
    older_than: Option<Duration>,
    /// Only say what would go
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    on: super::machines::On,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let mut options = Prune::default();
    options.ids = args.ids;
    options.group = args.group;
    options.force = args.force;
    options.older_than = args.older_than;
    options.dry_run = args.dry_run;
    printer.print(&args.on.select(muster)?.prune(&options).await?, |pruned| report(pruned, muster))
}

fn report(pruned: &Pruned, muster: &Muster) -> String {
    let verb = if pruned.dry_run { "would remove" } else { "removed" };
    let mut lines: Vec<String> = pruned.removed.iter().map(|path| format!("{verb} {}", render::path(path))).collect();
    if !pruned.launches.is_empty() {
        let launches = if pruned.launches.len() == 1 { "launch" } else { "launches" };
        lines.push(format!("{verb} the records and output of {} {launches}", pruned.launches.len()));
    }
    lines.extend(pruned.kept.iter().map(|kept| format!("kept {}: {}", render::path(&kept.path), plain(&kept.reason))));
    // A path on another machine starts with that machine's name.
    let is_far_worktree = |kept: &Kept| kept.path.is_relative() && kept.path.iter().any(|part| part == "worktrees");
    if pruned.kept.iter().any(|kept| kept.path.starts_with(muster.home().join("worktrees")) || is_far_worktree(kept)) {
        lines.push(
            "`muster diff ID` shows a worktree's work, `muster merge ID` takes it, and `muster prune ID --force` discards it.".to_owned(),
        );
    }
    if lines.is_empty() { "nothing to remove".to_owned() } else { lines.join("\n") }
}
