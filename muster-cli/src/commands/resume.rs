//! `muster resume`.

use std::path::PathBuf;
use std::time::Duration;

use muster_core::{EndReason, Muster};

use super::completions::launches;
use super::for_each_launch;
use crate::failure::{Exit, Failure};
use crate::print::Printer;
use crate::signals::signalled;
use crate::{render, values};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  muster resume docs --prompt 'Now run the tests' --wait\n  muster resume --lost")]
pub(crate) struct Args {
    /// The launches
    #[arg(required_unless_present = "lost", value_name = "ID", add = launches())]
    ids: Vec<String>,
    /// Every session that a reboot or a crash ended
    #[arg(long, conflicts_with = "ids")]
    lost: bool,
    /// With --lost: those of this machine from [machines], or of `all`
    #[arg(long, requires = "lost", value_name = "NAME", add = super::completions::machines())]
    on: Option<String>,
    /// Answer the agent's question about trusting the directory
    #[arg(long)]
    trust: bool,
    /// Follow up with this message; a task then goes on as a task
    #[arg(long, group = "message", allow_hyphen_values = true, value_name = "TEXT")]
    prompt: Option<String>,
    /// Read that message from a file, or from standard input with `-`
    #[arg(long, group = "message", value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// Wait for the turn that answers it, and add the answer
    #[arg(long, conflicts_with = "lost")]
    wait: bool,
    /// With --wait: stop it after this many seconds, or a duration such as 10m
    #[arg(long, requires = "wait", value_name = "T", value_parser = values::timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    caps: super::job::Caps,
    #[command(flatten)]
    limits: super::limits::LimitArgs,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let scope = crate::results::scope(muster, args.on.as_deref(), None)?;
    let ids = if args.lost { scope.lost()?.into_iter().map(|record| record.launch_id).collect() } else { args.ids };
    scope.take_unreachable().into_iter().for_each(|away| crate::print::tell(away.error));
    let mut options = muster_core::ResumeOptions::default();
    options.trust = args.trust;
    options.prompt = values::message(args.prompt, args.prompt_file.as_deref())?;
    options.max_cost = args.caps.max_cost;
    options.max_tokens = args.caps.max_tokens;
    options.limits = args.limits.options(None)?;
    if args.wait {
        let [id] = &ids[..] else {
            return Err(Failure::usage(
                "`--wait` is for one launch",
                "Leave it out, and use `muster wait` afterwards.",
            ));
        };
        let goes_on = match muster.show(id)?.end_reason {
            Some(EndReason::Budget) => options.max_cost.is_some() || options.max_tokens.is_some(),
            Some(EndReason::Memory) => options.limits.memory.is_some(),
            _ => false,
        };
        if options.prompt.is_none() && !goes_on {
            return Err(Failure::usage(
                "`--wait` has no turn to wait for",
                "Add `--prompt`, or a new cap for a launch that reached its own.",
            ));
        }
        let record = muster.resume(id, &options).await?;
        return super::run::answer_or_signal(muster, &record, args.timeout, printer, signalled()?).await;
    }
    let (records, exit) = for_each_launch(&ids, async |id| muster.resume(id, &options).await).await;
    printer.print_each(&records, args.lost || ids.len() != 1, render::record)?;
    Ok(exit)
}
