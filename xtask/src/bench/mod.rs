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
mod visit;

use std::path::Path;

use anyhow::Result;
use muster_testbed::{TestEnv, as_ordinary_user};

/// Each prints its rows of the table.
type Group = fn(&Path);

const GROUPS: [(&str, Group); 21] = [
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
    ("claude", |muster| agents::measure("claude", muster)),
    ("codex", |muster| agents::measure("codex", muster)),
    ("opencode", |muster| agents::measure("opencode", muster)),
    ("gemini", |muster| acp::measure("gemini", muster)),
    ("copilot", |muster| acp::measure("copilot", muster)),
    ("qwen", |muster| acp::measure("qwen", muster)),
    ("transcript", acp::transcript),
];

#[derive(clap::Args)]
pub struct Args {
    /// The groups to run [default: all]
    #[arg(value_parser = GROUPS.map(|(name, _)| name))]
    groups: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let muster = crate::build_muster("release")?;
    crate::isolate::restart()?;
    println!("| Work | Muster | Against | Result | Target | Met |\n|---|---|---|---|---|---|");
    for (name, group) in GROUPS {
        if args.groups.is_empty() || args.groups.iter().any(|asked| asked == name) {
            as_ordinary_user(&[muster.clone(), crate::root().to_owned()], || group(&muster));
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
