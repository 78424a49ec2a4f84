//! `cargo xtask bench`. docs/performance.md says what each row measures.

mod acp;
mod agents;
mod backlog;
mod crowd;
mod git;
mod lifecycle;
mod machines;
mod measure;
mod proxy;
mod setup;
mod sizes;

use std::path::Path;

use anyhow::{Result, ensure};
use muster_testbed::TestEnv;

/// Each prints its rows of the table.
type Group = fn(&Path);

const GROUPS: [(&str, Group); 17] = [
    ("start", lifecycle::start_and_stop),
    ("setup", setup::lived_in),
    ("sandbox", lifecycle::sandbox),
    ("proxy", proxy::allow_list),
    ("queue", lifecycle::queue),
    ("backlog", backlog::waiting),
    ("report", backlog::page),
    ("relay", lifecycle::relay),
    ("list", crowd::list_and_top),
    ("memory", crowd::memory),
    ("records", crowd::records),
    ("sizes", sizes::limits),
    ("git", git::private_and_merge),
    ("machines", machines::over_ssh),
    ("agents", agents::all),
    ("acp", acp::agents),
    ("transcript", acp::transcript),
];

#[derive(clap::Args)]
pub struct Args {
    /// The groups to run [default: all]
    #[arg(value_parser = GROUPS.map(|(name, _)| name))]
    groups: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "the benchmark reads /proc, so it runs only on Linux");
    let muster = crate::build_muster("release")?;
    crate::isolate::restart()?;
    println!("| Work | Muster | Against | Result | Target | Met |\n|---|---|---|---|---|---|");
    for (name, group) in GROUPS {
        if args.groups.is_empty() || args.groups.iter().any(|asked| asked == name) {
            group(&muster);
        }
    }
    Ok(())
}

/// An environment with room for any number of launches.
fn roomy_env(muster: &Path) -> TestEnv {
    let env = TestEnv::new(muster);
    env.config("max_concurrent = 1000");
    env
}
