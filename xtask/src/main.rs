//! The project's chores.

#[cfg(target_os = "linux")]
mod bench;
mod debian;
mod dist;
mod fuzz;
mod isolate;
mod lint;
mod playground;
#[cfg(target_os = "linux")]
mod proc;
mod record;
mod release;
#[cfg(target_os = "linux")]
mod soak;
#[cfg(target_os = "linux")]
mod stress;
mod test;
mod tools;
mod vm;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// The project's chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install what is missing, then check formatting, lints and the macOS build, and run every test
    Test(test::Args),
    /// Measure a release build beside bare tmux and the bare agents
    #[cfg(target_os = "linux")]
    Bench(bench::Args),
    /// Provoke faults, and check the invariants after each
    #[cfg(target_os = "linux")]
    Stress(stress::Args),
    /// Talk to eight real agents for two hours, against a model that misbehaves
    #[cfg(target_os = "linux")]
    Soak(soak::Args),
    /// Fuzz each reader of what an agent or another machine sends
    Fuzz(fuzz::Args),
    /// Run tests as an ordinary user on Debian 12's kernels, in a virtual machine
    Vm(vm::Args),
    /// Write the CLI reference, the man page and the config schema
    Codegen,
    /// Open a shell in a throw-away home, with the real agents talking to the scripted model
    Playground(playground::Args),
    /// Record what the real agents send, for the tests of their decoders
    Record(record::Args),
    /// Release one crate: check, bump, close its changelog section, commit and tag
    Release(release::Args),
    /// Build an archive with the binary, completions, man page and checksums
    Dist(dist::Args),
}

fn main() -> Result<()> {
    // Build scripts watch what cargo set for this program, and would run again if it were passed on.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    match Task::parse() {
        Task::Test(args) => test::run(args),
        #[cfg(target_os = "linux")]
        Task::Bench(args) => bench::run(args),
        #[cfg(target_os = "linux")]
        Task::Stress(args) => stress::run(args),
        #[cfg(target_os = "linux")]
        Task::Soak(args) => soak::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Codegen => {
            run(cargo().args(["test", "--package=muster-cli", "--test=generated"]).env("MUSTER_CODEGEN", "write"))
        }
        Task::Playground(args) => playground::run(args),
        Task::Record(args) => record::run(args),
        Task::Release(args) => release::run(args),
        Task::Dist(args) => dist::run(args),
    }
}

/// The top of the workspace.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

fn cargo() -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(root());
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    let words = [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy());
    let line = words.collect::<Vec<_>>().join(" ");
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("could not run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed ({status})");
    Ok(())
}

fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Builds `muster` with a profile, `dev` or `release`, and gives its path.
fn build_muster(profile: &str) -> Result<PathBuf> {
    if !isolate::is_inside() {
        run(cargo().args(["build", "--locked", "--package=muster-cli", "--profile", profile]))?;
    }
    Ok(target_dir().join(if profile == "dev" { "debug" } else { profile }).join("muster"))
}
