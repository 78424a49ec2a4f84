//! The linked-in way: the whole `muster`, with one more host.

fn main() -> std::process::ExitCode {
    muster_cli::Cli::new().host(muster_host_zellij::ZellijHost).run()
}
