//! Exit codes, and how an error is told.

use std::io;
use std::process::ExitCode;

use muster_core::{CheckResult, Error, ErrorKind, Outcome, TurnEnd};

use crate::print::tell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    Failure,
    /// `wait` was given an id that names no launch.
    NoSuchLaunch,
    ToolDenied,
    CheckFailed,
    RegistryBusy,
    TimedOut,
    /// A command's own status, or 128 and a signal's number.
    Status(u8),
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(match exit {
            Exit::Success => 0,
            Exit::Failure => 1,
            Exit::NoSuchLaunch => 2,
            Exit::ToolDenied => 3,
            Exit::CheckFailed => 4,
            Exit::RegistryBusy => 75,
            Exit::TimedOut => 124,
            Exit::Status(status) => status,
        })
    }
}

impl Exit {
    /// The exit for a turn that was waited for. Anything but success is explained.
    pub fn of_turn(turn: &TurnEnd, check: Option<CheckResult>, launch: &str) -> Self {
        if let Some(check) = check.filter(|check| !check.passed && turn.outcome == Outcome::Completed) {
            tell(format_args!("the check {check}; `muster transcript {launch}` has its output"));
            return Self::CheckFailed;
        }
        if !turn.unfinished.is_empty() {
            tell(format_args!("the turn ended before this work did: {}", turn.unfinished.join(", ")));
        }
        if turn.outcome != Outcome::Failed && !turn.denied_tools.is_empty() {
            tell(format_args!("permission was denied to: {}", turn.denied_tools.join(", ")));
            return Self::ToolDenied;
        }
        match (turn.outcome, &turn.error) {
            (Outcome::Completed, _) => return Self::Success,
            (_, Some(error)) => tell(error),
            (outcome, None) => tell(format_args!("the turn was {outcome}")),
        }
        Self::Failure
    }
}

#[derive(Debug)]
pub(crate) enum Failure {
    Muster(Error),
    /// Wrong arguments, or a request for help.
    Arguments(clap::Error),
    Io(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Muster(error)
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        Self::Arguments(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Failure {
    pub fn usage(message: impl Into<String>, cure: &str) -> Self {
        Error::new(ErrorKind::Usage, message).with_cure(cure).into()
    }

    pub fn report(self) -> Exit {
        match self {
            Self::Arguments(help) if !help.use_stderr() => {
                return help.print().map_or_else(|error| Self::Io(error).report(), |()| Exit::Success);
            }
            // The reader has had enough, as with `| head`.
            Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe => return Exit::Success,
            Self::Arguments(error) => tell(error.render().to_string().trim_start_matches("error: ").trim_end()),
            Self::Io(error) => tell(error),
            Self::Muster(error) => {
                tell(&error);
                if error.kind() == ErrorKind::RegistryBusy {
                    return Exit::RegistryBusy;
                }
            }
        }
        Exit::Failure
    }
}
