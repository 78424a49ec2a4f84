//! The command that the suite runs in a terminal. It reports what it finds there, and obeys.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use nix::sys::signal::{SigHandler, Signal, signal};
use serde::{Deserialize, Serialize};

pub(super) const ROLE: &str = "conformance-probe";
/// A variable that stands for the caller's secrets.
pub(super) const SECRET: &str = "MUSTER_CONFORMANCE_SECRET";

/// The probe's first line.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Findings {
    pub args: Vec<String>,
    pub streams_are_terminals: bool,
    pub is_in_foreground: bool,
    pub sees_secret: bool,
}

/// Each request but `Exit` is answered with one line.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Print { line: String, times: usize },
    ReadLine,
    Ping,
    Exit,
}

/// It ends at a hang-up, and also when the suite goes away, so a faulty host leaks no probe.
pub(super) fn main(socket: &str, args: &[String]) -> ExitCode {
    obey(socket, args).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn obey(socket: &str, args: &[String]) -> io::Result<()> {
    // A suite that runs under `nohup` passes on that hang-ups are ignored.
    // SAFETY: the default action runs no code of this process.
    unsafe { signal(Signal::SIGHUP, SigHandler::SigDfl) }?;
    let suite = UnixStream::connect(socket)?;
    let foreground = File::open("/dev/tty").ok().and_then(|terminal| nix::unistd::tcgetpgrp(terminal).ok());
    let findings = Findings {
        args: args.to_vec(),
        streams_are_terminals: io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal(),
        is_in_foreground: foreground == Some(nix::unistd::getpgrp()),
        sees_secret: std::env::var_os(SECRET).is_some(),
    };
    writeln!(&suite, "{}", serde_json::to_string(&findings)?)?;
    for request in BufReader::new(&suite).lines() {
        let request = serde_json::from_str(&request?)?;
        let mut suite = suite.try_clone()?;
        // The terminal may block, and the end of the socket must still be seen.
        match request {
            Request::Exit => break,
            request => std::thread::spawn(move || writeln!(suite, "{}", carry_out(request)?)),
        };
    }
    Ok(())
}

fn carry_out(request: Request) -> io::Result<String> {
    match request {
        Request::Print { line, times } => io::stdout().write_all(format!("{line}\n").repeat(times).as_bytes())?,
        Request::ReadLine => return io::stdin().lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into())),
        Request::Ping | Request::Exit => {}
    }
    Ok(String::new())
}
