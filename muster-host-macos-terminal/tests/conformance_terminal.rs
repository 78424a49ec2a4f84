//! The conformance suite, with a stand-in for the app `terminal`.

mod common;

use std::process::ExitCode;

use muster_core::conformance::{Setup, Suite};
use muster_host_macos_terminal::MacosTerminalHost;

fn main() -> ExitCode {
    let prepare = |setup: &mut Setup| {
        setup.var("PATH", common::furnish(&setup.dir())).setting("terminal", "terminal");
    };
    Suite::new(MacosTerminalHost::new()).prepare(prepare).main()
}
