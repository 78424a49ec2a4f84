//! `--wait`: the first answer of a launch, and the exit for it.

use std::time::Duration;

use muster_core::{JobVerdict, Kind, Muster, Outcome, Record, State};

use crate::failure::{Exit, Failure};
use crate::print::{Printer, tell};
use crate::render;

/// Waits for the first answer. A signal stops a task, and leaves a session running.
pub(in crate::commands) async fn answer_or_signal(
    muster: &Muster,
    started: &Record,
    timeout: Option<Duration>,
    printer: &Printer,
    signalled: impl Future<Output = Exit>,
) -> Result<Exit, Failure> {
    tokio::select! {
        exit = await_answer(muster, started, timeout, printer) => exit,
        exit = signalled => give_up(muster, (started.kind == Kind::Task).then_some(&started.launch_id), exit).await,
    }
}

async fn await_answer(
    muster: &Muster,
    started: &Record,
    timeout: Option<Duration>,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let waited = match muster.first_answer(&started.launch_id, timeout).await {
        Err(error) if error.kind() == muster_core::ErrorKind::Timeout => {
            tell(format_args!("{error} `muster stop {}` ends this one.", started.launch_id));
            return Ok(Exit::TimedOut);
        }
        waited => waited?,
    };
    let record = &waited.records[0];
    printer.print(record, render::record)?;
    Ok(match &record.last_turn {
        _ if waited.timed_out => {
            tell("the time ran out, and the launch was stopped");
            Exit::TimedOut
        }
        Some(turn) if record.state != State::Unknown && !is_cut_short(record) => {
            Exit::of_turn(turn, record.check, &render::label(record))
        }
        _ => {
            tell(
                record
                    .error
                    .clone()
                    .unwrap_or_else(|| format!("it ended without an answer: {}", render::state(record))),
            );
            Exit::Failure
        }
    })
}

/// Whether it ended between a turn and the check or the retry that was to follow, or at a cap.
fn is_cut_short(record: &Record) -> bool {
    use muster_core::EndReason::{Budget, Cancelled, Memory, NodeFailure, Preempted, TimeLimit};
    let is_completed = record.last_turn.as_ref().is_some_and(|turn| turn.outcome == Outcome::Completed);
    matches!(record.end_reason, Some(Budget | Memory | Cancelled | TimeLimit | Preempted | NodeFailure))
        || (is_completed && matches!(record.verdict, Some(JobVerdict::Stopped | JobVerdict::Failed)))
}

/// After a signal: stops `launch`, if there is one.
pub(super) async fn give_up(muster: &Muster, launch: Option<&str>, exit: Exit) -> Result<Exit, Failure> {
    if let Some(launch) = launch {
        muster.stop(launch).await?;
        tell(format_args!("interrupted; the launch {launch} was stopped"));
    }
    Ok(exit)
}
