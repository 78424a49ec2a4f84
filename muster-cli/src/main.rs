//! The `muster` command.

fn main() -> std::process::ExitCode {
    muster_cli::Cli::new().run()
}
