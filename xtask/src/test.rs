//! `cargo xtask test`.

use anyhow::Result;

use crate::{cargo, isolate, lint, root, run as execute, tools};

pub const EVERYTHING: [&str; 3] = ["--locked", "--workspace", "--all-features"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the CLI's tests whose names hold one of these, and no lints
    filters: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let mut tools = tools::install()?;
    isolate::check()?;
    let selection: &[&str] = if args.filters.is_empty() { &EVERYTHING } else { &["--package=muster-cli"] };
    if args.filters.is_empty() {
        lint::run(&tools)?;
        tools.add_semver_checks()?;
    }
    execute(cargo().arg("fetch"))?;
    execute(cargo().args(["test", "--no-run"]).args(selection))?;
    // After the build, whose dependencies it reuses.
    tools.add_released()?;
    let mut tests = isolate::command("cargo");
    tools.add_to_path(&mut tests)?;
    tests.current_dir(root()).env("CARGO_NET_OFFLINE", "true").args(["test", "--no-fail-fast"]).args(selection);
    if std::env::var_os("RUST_TEST_THREADS").is_none() {
        // A test spends much of its time waiting for an agent.
        tests.env("RUST_TEST_THREADS", (std::thread::available_parallelism()?.get() * 3 / 2).to_string());
    }
    execute(tests.arg("--").args(&args.filters))?;
    if args.filters.is_empty() && cfg!(target_os = "linux") {
        execute(cargo().args(["xtask", "stress", "--quick"]))?;
        crate::vm::quick()?;
    }
    Ok(())
}
