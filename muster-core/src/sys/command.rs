//! Running a program that should answer at once.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
const OUTPUT_LIMIT: u64 = 1 << 20;

/// What it printed on both streams; as an error if it failed, with how.
pub(crate) fn run_with_timeout(command: &mut Command) -> Result<String, String> {
    run_with_input(command, "")
}

/// As [`run_with_timeout`]. The input must fit into a pipe.
pub(crate) fn run_with_input(command: &mut Command, input: &str) -> Result<String, String> {
    let mut start = || {
        let (stdin, mut feeder) = std::io::pipe()?;
        feeder.write_all(input.as_bytes())?;
        drop(feeder);
        let (output, writer) = std::io::pipe()?;
        let child = command.stdin(stdin).stderr(writer.try_clone()?).stdout(writer).process_group(0).spawn();
        // The command's own copies would keep the pipe open.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        std::io::Result::Ok((child?, output))
    };
    let (mut child, output) = start().map_err(|cause| cause.to_string())?;
    let (finished, printed) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _keep_what_came = output.take(OUTPUT_LIMIT).read_to_end(&mut bytes);
        let _gave_up = finished.send(String::from_utf8_lossy(&bytes).trim().to_owned());
    });
    let printed = printed.recv_timeout(COMMAND_TIMEOUT);
    if printed.is_err() {
        let _gone_meanwhile = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    }
    match (printed, child.wait().map_err(|cause| cause.to_string())?) {
        (Ok(printed), status) if status.success() => Ok(printed),
        (Ok(printed), status) => Err(format!("{printed} ({status})")),
        (Err(_), _) => Err(format!("no answer within {COMMAND_TIMEOUT:?}")),
    }
}
