//! A host that is a shell script passes the conformance suite.

use std::process::ExitCode;

use muster_core::conformance::Suite;

fn main() -> ExitCode {
    Suite::installed(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/muster-host-script")).main()
}
