//! The conformance suite.

use std::process::ExitCode;

fn main() -> ExitCode {
    muster_core::conformance::Suite::new(muster_host_pty::PtyHost::new()).main()
}
