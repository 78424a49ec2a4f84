//! The conformance suite, with a tmux server for each case.

use std::process::ExitCode;

use muster_core::conformance::{Setup, Suite};
use muster_host_tmux::TmuxHost;

fn main() -> ExitCode {
    let prepare = |setup: &mut Setup| {
        setup.var("TMUX_TMPDIR", setup.dir());
    };
    Suite::new(TmuxHost::new()).prepare(prepare).main()
}
