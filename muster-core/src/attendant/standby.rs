//! A second process that holds what an attendant knows, and takes its place if it is killed.
//!
//! A launch's environment is never written to disk, so without one nobody could start its launches or run their hooks.

use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::error::{ErrorContext, Result, Tolerate};
use crate::launch::executable;
use crate::model::id::Process;
use crate::process_tree::ATTEND;

/// It follows [`ATTEND`].
pub(crate) const ARGUMENT: &str = "standby";
/// At a shutdown the signal for the standby may come a moment after the attendant's.
const TAKEOVER_DELAY: Duration = Duration::from_millis(200);

pub(super) struct Standby {
    pub process: Process,
    child: Child,
}

impl Standby {
    /// `init` is one line of JSON. `home` only shows in `ps` whose standby it is.
    pub fn start(init: &[u8], home: &Path) -> Result<Self> {
        let mut command = Command::new(executable()?);
        command
            .args([ATTEND, ARGUMENT])
            .arg(home)
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let mut start = || {
            let mut child = command.spawn()?;
            let stdin = child.stdin.as_mut().expect("it was piped");
            stdin.write_all(init).and_then(|()| stdin.write_all(b"\n"))?;
            let process = Process::with_pid(child.id().cast_signed()).ok_or(io::ErrorKind::NotFound)?;
            io::Result::Ok(Self { process, child })
        };
        start().context("start a standby")
    }

    /// Tells it that all is done.
    pub fn dismiss(mut self) -> Result<()> {
        let stdin = self.child.stdin.as_mut().expect("it was piped");
        stdin.write_all(b"done").tolerate(io::ErrorKind::BrokenPipe).context("dismiss the standby")
    }
}

/// Blocks until the attendant is gone. Gives its launches, unless it has finished with them.
pub(super) fn wait() -> Result<Option<Vec<u8>>> {
    let (mut init, mut stdin) = (Vec::new(), io::stdin().lock());
    let more =
        stdin.read_until(b'\n', &mut init).and_then(|_| stdin.read(&mut [0])).context("wait for the attendant")?;
    if more > 0 || init.pop() != Some(b'\n') {
        return Ok(None);
    }
    std::thread::sleep(TAKEOVER_DELAY);
    Ok(Some(init))
}
