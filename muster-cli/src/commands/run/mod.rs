//! `muster run`.

mod answer;
mod args;
mod preview;

use std::io::IsTerminal;
use std::sync::OnceLock;

use muster_core::{Kind, Level, Muster, State, Step};

pub(super) use self::answer::answer_or_signal;
use self::answer::give_up;
pub(crate) use self::args::Args;
use self::preview::preview;
use crate::failure::{Exit, Failure};
use crate::print::{Printer, plain, tell, write_stderr};
use crate::render;
use crate::signals::signalled;

pub(super) async fn run(args: Args, muster: &Muster, printer: &Printer) -> Result<Exit, Failure> {
    if args.terminal.is_some() {
        tell("`--terminal APP` is deprecated; write `--open APP`");
    }
    let Args { wait, timeout, attach, dry_run, .. } = args;
    let request = args.into_request()?;
    let muster = &timeout.map_or_else(|| muster.clone(), |limit| muster.clone().with_lock_timeout(limit));
    if dry_run {
        return printer.print(&muster.dry_run(request).await?, preview);
    }
    if wait && request.prompt.is_none() && request.command.is_none() {
        return Err(Failure::usage("`--wait` has no turn to wait for", "Add `--prompt` or `--prompt-file`."));
    }
    if attach && (request.kind == Kind::Task || !std::io::stdin().is_terminal()) {
        return Err(Failure::usage(
            "`--attach` needs a session, and a terminal",
            "Leave it out; `muster output --follow` shows any launch.",
        ));
    }
    let has_no_level = request.level.is_none() && request.permissions.is_none() && request.sandbox.is_none();
    let mut signalled = std::pin::pin!(signalled()?);
    let (is_watched, own) = (std::io::stderr().is_terminal(), OnceLock::new());
    let on_step = |step: Step| {
        own.get_or_init(|| {
            if is_watched {
                tell_dropped(muster, &step.launch_id);
            }
            step.launch_id
        });
        show_step(is_watched, &step.text);
    };
    let started = tokio::select! {
        started = muster.run_with_steps(request, &on_step) => Ok(started),
        exit = &mut signalled => Err(exit),
    };
    show_step(is_watched, "");
    let record = match started {
        Ok(started) => started?,
        Err(exit) => return give_up(muster, own.get().map(String::as_str), exit).await,
    };
    record.warnings.iter().map(plain).for_each(tell);
    if has_no_level && is_watched && record.level == Some(Level::Read) {
        tell("the level is `read`, so it cannot change your files; `--level work` lets it");
    }
    if wait {
        return answer_or_signal(muster, &record, timeout, printer, signalled).await;
    }
    printer.print(&record, render::record)?;
    if attach {
        if record.state == State::Queued {
            muster.wait(std::slice::from_ref(&record.launch_id), muster_core::Until::Idle, None).await?;
        }
        muster.attach(&record.launch_id).await?;
    }
    Ok(Exit::Success)
}

/// One line about what the launch does without, before its agent starts.
fn tell_dropped(muster: &Muster, launch: &str) {
    const NAMED: usize = 3;
    let record = match muster.show(launch) {
        Ok(record) if record.dropped.is_empty() => return,
        Ok(record) => record,
        Err(error) => return tell(error),
    };
    let mut kinds: Vec<&str> = Vec::new();
    for dropped in &record.dropped {
        if !kinds.contains(&dropped.what.as_str()) {
            kinds.push(&dropped.what);
        }
    }
    let more = if kinds.len() > NAMED { format!(" and {} more", kinds.len() - NAMED) } else { String::new() };
    kinds.truncate(NAMED);
    tell(plain(format_args!(
        "dropped: {}{more}; `muster show {}` has the cures",
        kinds.join(", "),
        render::label(&record)
    )));
}

/// Keeps the step on one line of the terminal. An empty one clears it.
pub(super) fn show_step(is_watched: bool, step: &str) {
    if is_watched && std::env::var("TERM").is_ok_and(|term| term != "dumb") {
        let text = if step.is_empty() { String::new() } else { format!("[muster] {}…", plain(step)) };
        write_stderr(&format!("\r\x1b[K{text}"));
    }
}
