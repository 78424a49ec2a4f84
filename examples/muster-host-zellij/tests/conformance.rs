//! The conformance suite, with the host linked in.

use std::process::ExitCode;

use muster_core::conformance::{Setup, Suite};
use muster_host_zellij::ZellijHost;

fn main() -> ExitCode {
    let prepare = |setup: &mut Setup| {
        setup.var("ZELLIJ_SOCKET_DIR", setup.dir().join("z"));
    };
    Suite::new(ZellijHost).prepare(prepare).main()
}
