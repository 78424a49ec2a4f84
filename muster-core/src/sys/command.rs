//! Running a program that should answer at once.

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::error::Trace;
use crate::host::process_group;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
const OUTPUT_LIMIT: u64 = 1 << 20;

/// What the program printed on both streams. If it failed, that is the error, followed by its exit status.
pub(crate) fn run_with_timeout(command: &mut Command) -> Result<String, String> {
    run_with_input(command, "")
}

/// As [`run_with_timeout`]. The input must fit into a pipe.
pub(crate) fn run_with_input(command: &mut Command, input: &str) -> Result<String, String> {
    run_within(COMMAND_TIMEOUT, command, input)
}

fn run_within(limit: Duration, command: &mut Command, input: &str) -> Result<String, String> {
    let (mut child, output) = start(command, input).map_err(|cause| cause.to_string())?;
    let pid = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        if sender.send(read_until_exit(output, pid)).is_err() {
            tracing::debug!(%pid, "a program's output ended after its time limit");
        }
    });
    let Ok(printed) = receiver.recv_timeout(limit) else {
        process_group::kill(child.id());
        // It may have left its group. One that cannot be killed is not waited for.
        child.kill().and_then(|()| child.wait()).or_trace("end a program that did not answer");
        return Err(format!("no answer within {limit:?}"));
    };
    let status = child.wait().map_err(|cause| cause.to_string())?;
    let printed = printed.map_err(|cause| cause.to_string())?;
    if status.success() { Ok(printed) } else { Err(format!("{printed} ({status})")) }
}

/// Starts the program in a process group of its own, with both output streams on one pipe.
fn start(command: &mut Command, input: &str) -> io::Result<(Child, PipeReader)> {
    let (stdin, mut input_writer) = io::pipe()?;
    input_writer.write_all(input.as_bytes())?;
    drop(input_writer);
    let (output, writer) = io::pipe()?;
    let child = command.stdin(stdin).stderr(writer.try_clone()?).stdout(writer).process_group(0).spawn();
    // The command's own copies would keep the pipe open.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    Ok((child?, output))
}

/// Returns once the output has ended and the program has exited. The program is not reaped, so its pid stays its own.
fn read_until_exit(output: PipeReader, pid: Pid) -> io::Result<String> {
    let mut bytes = Vec::new();
    let read = output.take(OUTPUT_LIMIT).read_to_end(&mut bytes);
    retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT))?;
    read?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn both_streams_and_the_status_are_reported() {
        assert_eq!(run_with_input(&mut shell("cat; echo two >&2"), "one\n").unwrap(), "one\ntwo");
        assert_eq!(run_with_timeout(&mut shell("echo no; exit 3")).unwrap_err(), "no (exit status: 3)");
    }

    #[test]
    fn a_program_that_closes_its_output_and_stays_is_ended() {
        let result = run_within(Duration::from_millis(200), &mut shell("exec >&- 2>&-; sleep 30; exit 0"), "");
        assert_eq!(result.unwrap_err(), "no answer within 200ms");
    }
}
