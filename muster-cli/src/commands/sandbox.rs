//! `muster sandbox`.

use std::ffi::OsString;
use std::path::PathBuf;

use muster_core::{Explanation, Level, Muster, Network, SandboxRequest};

use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain, tell};
use crate::render;
use crate::values::choice;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  muster sandbox --level work -- cargo test\n  muster sandbox --level work --explain ~/.cache"
)]
pub(crate) struct Args {
    /// The level [default: the config's if that is work, else read]
    #[arg(long, value_parser = choice::<Level>(&["read", "work"]))]
    level: Option<Level>,
    /// Whether it has the network [default: off at read, on at work]
    #[arg(long, value_parser = choice::<Network>(Network::WORDS))]
    network: Option<Network>,
    /// The directory to work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Let it write one more directory; repeatable
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    writable: Vec<PathBuf>,
    /// Say whether and why a path is writable or a socket is reachable, and what would grant it
    #[arg(long, value_name = "PATH")]
    explain: Option<PathBuf>,
    #[command(flatten)]
    limits: super::limits::LimitArgs,
    /// The command and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "explain", value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    let mut request = SandboxRequest::default();
    request.level = args.level;
    request.network = args.network;
    request.cwd = args.cwd;
    request.limits = args.limits.options(args.network)?;
    request.writable = args.writable;
    if let Some(path) = &args.explain {
        printer.print(&muster.explain(&request, path)?, explanation)?;
    }
    if args.command.is_empty() {
        return Ok(Exit::Success);
    }
    let status = muster.sandbox(&request, &args.command).await;
    muster.take_notices().into_iter().for_each(tell);
    Ok(Exit::Status(status?))
}

fn explanation(found: &Explanation) -> String {
    let word = if found.reachable.is_some() { "reachable" } else { "writable" };
    let verdict = match found.writable {
        true => render::styled(render::GOOD, word),
        false => render::styled(render::BAD, format_args!("not {word}")),
    };
    let cure = plain(found.cure.as_deref().unwrap_or_default());
    format!("{} is {verdict} at `{}`: {}.\n{cure}", render::path(&found.path), found.level, plain(&found.reason))
}
