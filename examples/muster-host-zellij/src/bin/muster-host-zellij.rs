//! The installed way: with this on `PATH`, any `muster` takes `--host zellij`.

fn main() -> std::process::ExitCode {
    muster_core::host::serve(muster_host_zellij::ZellijHost)
}
