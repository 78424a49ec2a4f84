//! `cargo xtask soak`: eight real agents in one home, for hours, against a model that misbehaves.

mod footprint;
mod talker;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use muster_testbed::TestEnv;

use self::footprint::Footprint;
use self::talker::Talker;

const SESSIONS: [(&str, &str); 8] = [
    ("claude", "tmux"),
    ("claude", "pty"),
    ("codex", "tmux"),
    ("opencode", "tmux"),
    ("gemini", "tmux"),
    ("copilot", "pty"),
    ("qwen", "tmux"),
    ("kimi", "pty"),
];
/// How often Muster's processes are measured in each quarter of the run.
const SAMPLES: u32 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How long it lasts
    #[arg(long, default_value_t = 120)]
    minutes: u64,
    /// The longest pause between two turns of a session, in seconds
    #[arg(long, default_value_t = 60)]
    pause: u64,
    /// Chooses the model's faults and the pauses
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The binary to try [default: a new release build]
    #[arg(long)]
    muster: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let muster = args.muster.map_or_else(|| crate::build_muster("release"), |path| Ok(path.canonicalize()?))?;
    crate::isolate::restart()?;
    let home = TestEnv::of_ordinary_user(&muster, &[]);
    let mut random = fastrand::Rng::with_seed(args.seed);
    let mut talkers = SESSIONS.map(|(agent, host)| Talker::start(&home, agent, host, random.fork()));
    let (began, length) = (Instant::now(), Duration::from_secs(args.minutes * 60));
    let quarters = std::thread::scope(|scope| {
        for talker in &mut talkers {
            scope.spawn(move || talker.talk_until(began + length, Duration::from_secs(args.pause)));
        }
        [1, 2, 3, 4].map(|quarter| {
            let sample = |_| {
                std::thread::sleep(length / 4 / SAMPLES);
                Footprint::of(&home)
            };
            let usual = Footprint::median((0..SAMPLES).map(sample).collect());
            println!("quarter {quarter}: {usual}");
            usual
        })
    });
    let faults: usize = talkers.iter_mut().map(Talker::finish).sum();
    ensure!(faults == 0, "{faults} turns went wrong; they are listed above");
    // The first quarter fills the caches and the scrollback.
    ensure!(quarters[3].is_level_with(quarters[1]), "Muster has grown from the second quarter to the last");
    println!("soak: ok in {:.0?}", began.elapsed());
    Ok(())
}
