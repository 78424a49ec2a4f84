//! `cargo xtask playground`.

use anyhow::{Context, Result};
use muster_testbed::TestEnv;

#[derive(clap::Args)]
pub struct Args {
    /// A command to run in place of an interactive shell
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

pub fn run(args: Args) -> Result<()> {
    let muster = crate::build_muster("dev")?;
    crate::isolate::restart()?;
    let mut env = TestEnv::new(muster);
    let model = env.with_all_agents().context("the agents cannot be isolated here")?;
    model.count_distinctly();
    env.set("TERM", std::env::var_os("TERM").unwrap_or_else(|| "xterm-256color".into()));
    eprintln!("The model obeys its prompt. Try: muster run claude --wait --prompt '%%run uname%%'");
    let (program, rest) = args.command.split_first().map_or(("bash", &[][..]), |(program, rest)| (program, rest));
    env.command(program).args(rest).stdin(std::process::Stdio::inherit()).status()?;
    Ok(())
}
