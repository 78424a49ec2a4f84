//! The conformance suite, against the installed executable and with zellij's bar shown.

use std::process::ExitCode;

use muster_core::conformance::{Setup, Suite};

fn main() -> ExitCode {
    let prepare = |setup: &mut Setup| {
        setup.var("ZELLIJ_SOCKET_DIR", setup.dir().join("z")).setting("bar", true);
    };
    Suite::installed(env!("CARGO_BIN_EXE_muster-host-zellij")).prepare(prepare).main()
}
