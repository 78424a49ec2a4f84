//! `cargo xtask stress`: faults, with the invariants checked after each. A broken one is a panic.

mod caps;
mod disk;
mod kills;
mod load;
mod machine;
mod nights;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use muster_testbed::{TestEnv, as_ordinary_user};

/// Each says what it did.
type Scenario = fn(&mut Run) -> String;

const SCENARIOS: [(&str, Scenario); 12] = [
    ("kills", kills::run),
    ("nights", nights::run),
    ("caps", caps::run),
    ("launchers", load::launchers),
    ("sessions", load::sessions),
    ("output", load::output),
    ("viewer", load::stalled_viewer),
    ("full-disk", disk::of_home),
    ("full-checkout", disk::of_checkout),
    ("reboot", machine::reboot),
    ("upgrade", machine::upgrade),
    ("damage", machine::damaged_registry),
];

/// The first two make their own ordinary user. The others mount a disk, as root of a user namespace.
const CHOOSE_THEIR_USER: [&str; 4] = ["nights", "caps", "full-disk", "full-checkout"];

#[derive(clap::Args)]
pub struct Args {
    /// The scenarios to run [default: all]
    #[arg(value_parser = SCENARIOS.map(|(name, _)| name))]
    scenarios: Vec<String>,
    /// Chooses the faults and their moments
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// A tenth of each number
    #[arg(long)]
    quick: bool,
}

struct Run {
    muster: PathBuf,
    random: fastrand::Rng,
    is_quick: bool,
}

pub fn run(args: Args) -> Result<()> {
    // Only this profile has the checkpoints.
    let muster = crate::build_muster("dev")?;
    crate::isolate::restart()?;
    for (name, scenario) in SCENARIOS {
        if args.scenarios.is_empty() || args.scenarios.iter().any(|asked| asked == name) {
            let mut run =
                Run { muster: muster.clone(), random: fastrand::Rng::with_seed(args.seed), is_quick: args.quick };
            let began = Instant::now();
            let summary = match CHOOSE_THEIR_USER.contains(&name) {
                true => scenario(&mut run),
                false => as_ordinary_user(std::slice::from_ref(&muster), || scenario(&mut run)),
            };
            println!("{name}: ok in {:.0?}; {summary}", began.elapsed());
        }
    }
    Ok(())
}

impl Run {
    /// Dropping it runs `stop --all` and `prune`, and checks that nothing is left.
    fn test_env(&self) -> TestEnv {
        let env = TestEnv::new(&self.muster);
        env.config(CONFIG);
        env
    }

    fn scaled(&self, count: usize) -> usize {
        if self.is_quick { count / 10 } else { count }
    }
}

const CONFIG: &str = "max_concurrent = 1000\nlevel = 'work'\n";

/// The ways to start a launch.
const KINDS: [&str; 3] = ["--host tmux", "--host pty", "--kind task"];

#[track_caller]
fn count(list: &serde_json::Value) -> usize {
    list.as_array().expect("it is a list").len()
}

/// Prints which case was running, if it is dropped by a panic.
struct Tell<'a>(&'a str);

impl Drop for Tell<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the round {}", self.0);
        }
    }
}
