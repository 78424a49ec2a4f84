//! The conformance suite through the protocol of installed hosts, where a host with a helper
//! process must serve that helper itself. A link to this executable is the installed host.

use std::path::Path;
use std::process::ExitCode;

use muster_core::conformance::Suite;
use muster_host_pty::PtyHost;

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().collect();
    if args[0].ends_with("/muster-host-pty") || args.get(1).is_some_and(|arg| arg == "host-role") {
        return muster_core::host::serve(PtyHost::new());
    }
    let executable = std::env::current_exe().unwrap();
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(executable.file_name().unwrap());
    let link = dir.join("muster-host-pty");
    std::fs::create_dir_all(dir).unwrap();
    match std::os::unix::fs::symlink(executable, &link) {
        // An earlier run made it.
        Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => {}
        linked => linked.unwrap(),
    }
    Suite::installed(link).main()
}
