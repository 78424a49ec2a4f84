//! `muster send`.

use std::path::PathBuf;
use std::time::Duration;

use muster_core::{Muster, SendOptions};

use super::One;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain_lines, tell};
use crate::values;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  muster send docs 'Now run the tests' --wait\n  muster send docs --command /compact"
)]
pub(crate) struct Args {
    #[command(flatten)]
    launch: One,
    /// The message, at most 512 KiB
    #[arg(allow_hyphen_values = true, required_unless_present_any = ["prompt_file", "command"])]
    text: Option<String>,
    /// Read the message from a file, or from standard input with `-`
    #[arg(long, conflicts_with = "text", value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// Run one of the agent's slash commands, once it is idle, in place of a message
    #[arg(long, conflicts_with_all = ["text", "prompt_file", "typed"], value_name = "TEXT")]
    command: Option<String>,
    /// Wait for the turn that answers it, and add the answer
    #[arg(long)]
    wait: bool,
    /// Type it as the user, once the agent is idle
    #[arg(long = "type")]
    typed: bool,
    /// Give up after this many seconds, or a duration such as 10m
    #[arg(long, value_name = "T", value_parser = values::timeout)]
    timeout: Option<Duration>,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    if let Some(flag) = &args.text
        && flag.starts_with("--")
        && !flag.contains(char::is_whitespace)
        && std::env::args_os().all(|arg| arg != "--")
    {
        return Err(Failure::usage(
            format!("`send` has no flag `{flag}`"),
            "To send that as the message, put `--` before it.",
        ));
    }
    let mut options = SendOptions::default();
    options.command = args.command.is_some();
    let text = values::message(args.text.or(args.command), args.prompt_file.as_deref())?.unwrap_or_default();
    options.wait = args.wait;
    options.typed = args.typed;
    options.timeout = args.timeout;
    let sent = muster.send(&args.launch.id, &text, &options).await?;
    printer.print(&sent, |sent| {
        sent.answer.as_ref().map_or_else(|| format!("delivered ({})", sent.channel), plain_lines)
    })?;
    Ok(match (&sent.turn, sent.state) {
        (Some(turn), _) => Exit::of_turn(turn, sent.check, &args.launch.id),
        (None, Some(state)) if sent.timed_out => {
            tell(format_args!(
                "the message was delivered, but the time ran out before its answer; the session is {state}. Do not send it again."
            ));
            Exit::TimedOut
        }
        (None, Some(_)) => {
            tell("the message was delivered, but the session ended or became unreachable before its answer");
            Exit::Failure
        }
        (None, None) => Exit::Success,
    })
}
