//! What Muster's tests and benchmarks stand on: throw-away homes, terminals and a scripted model.

mod agents;
mod checkpoints;
mod env;
mod files;
mod harness;
mod host;
#[cfg(target_os = "linux")]
mod internet;
mod model;
mod processes;
#[cfg(target_os = "linux")]
mod slurm;
mod sshd;
mod terminal;
#[cfg(target_os = "linux")]
mod user;

use std::path::PathBuf;
use std::time::{Duration, Instant};

#[doc(hidden)]
pub use inventory::submit;
pub use muster_testbed_macros::test;

pub use self::agents::{AGENTS_VARIABLE, KIMI_CONFIG, is_loopback_only};
pub use self::checkpoints::{Checkpoints, Held};
pub use self::env::{Finished, TestEnv};
pub use self::files::Files;
pub use self::harness::{Test, does_not_apply, run_tests, skip};
pub use self::host::OtherHost;
#[cfg(target_os = "linux")]
pub use self::internet::Internet;
pub use self::model::{Exchange, Model, Tokens};
#[cfg(target_os = "linux")]
pub use self::slurm::Slurm;
pub use self::sshd::Sshd;
pub use self::terminal::Terminal;
#[cfg(target_os = "linux")]
pub use self::user::as_ordinary_user;

/// How long anything may take before a test gives up on it. It measures nothing.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(120);

/// The commit of the latest release. `muster-cli/tests/released` holds the new build to it.
pub const RELEASED_COMMIT: &str = "4e9280fa5f1266f17633ba62338120bd8642bc12";

/// The variable that holds the path of the latest release's `muster`.
pub const RELEASED_VARIABLE: &str = "MUSTER_TEST_RELEASED";

/// The variable that holds the directory into which Debian's packages of Slurm were unpacked.
pub const SLURM_VARIABLE: &str = "MUSTER_TEST_SLURM";

/// What `look` finds, as soon as it finds anything. For facts that announce themselves in no other way.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < TEST_TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A program on `PATH`, or else the test is skipped.
#[track_caller]
pub fn program(name: &str) -> Option<PathBuf> {
    which::which(name).ok().or_else(|| skip(&format!("`{name}` is not on PATH; `cargo xtask test` installs it")))
}

/// Whether the process `pid` runs. A zombie does not.
pub fn is_alive(pid: i32) -> bool {
    let listed = std::process::Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output();
    match listed.expect("ps runs").stdout.trim_ascii() {
        [] => false,
        // With `l`, only its first thread has exited.
        [b'Z', flags @ ..] => flags.contains(&b'l'),
        _ => true,
    }
}

/// Sends a signal to a process that the test started, and for SIGKILL waits until it is dead.
pub fn signal(pid: i32, signal: nix::sys::signal::Signal) {
    assert!(pid > 1, "{pid} is not a process of this test");
    match nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), signal) {
        Ok(()) | Err(nix::errno::Errno::ESRCH) => {}
        Err(cause) => panic!("could not send {signal} to {pid}: {cause}"),
    }
    if signal == nix::sys::signal::SIGKILL {
        eventually("a killed process to die", || (!is_alive(pid)).then_some(()));
    }
}

/// What a page of the manual has in its blocks of code in `language`.
pub fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split(&format!("```{language}\n")).skip(1).collect::<Vec<_>>();
    blocks.into_iter().map(|rest| rest.split_once("```").expect("the block ends").0).collect()
}
