//! `cargo xtask fuzz`: libFuzzer, on each reader of what an agent or another machine sends.

use anyhow::{Result, ensure};

use crate::{root, run as execute, target_dir, tools};

const CARGO_FUZZ: &str = "0.13.2";
/// Each is a `fuzz::Target` in `muster-core`.
const TARGETS: [&str; 10] =
    ["claude", "codex", "opencode", "gemini", "copilot", "qwen", "link", "far-screen", "retry-time", "host"];

#[derive(clap::Args)]
pub struct Args {
    /// The readers to try [default: all]
    #[arg(value_parser = TARGETS)]
    targets: Vec<String>,
    /// How long each is tried
    #[arg(long, default_value_t = 180)]
    seconds: u32,
}

pub fn run(args: Args) -> Result<()> {
    let program = tools::cargo_tool("cargo-fuzz", CARGO_FUZZ)?.join("cargo-fuzz");
    let (source, out) = (root().join("xtask/fuzz"), target_dir().join("fuzz"));
    // So that it builds the versions that Muster is built with.
    std::fs::copy(root().join("Cargo.lock"), source.join("Cargo.lock"))?;
    let mut failed = Vec::new();
    for name in
        TARGETS.into_iter().filter(|name| args.targets.is_empty() || args.targets.iter().any(|asked| asked == name))
    {
        let corpus = out.join("corpus").join(name);
        std::fs::create_dir_all(&corpus)?;
        let mut fuzz = std::process::Command::new(&program);
        fuzz.current_dir(root()).env("MUSTER_FUZZ_TARGET", name).env("MUSTER_FUZZ_CORPUS", &corpus);
        // A sanitizer needs a nightly compiler, and no reader has unsafe code.
        fuzz.args(["run", "--sanitizer=none", "--codegen-units=16", "--fuzz-dir"]).arg(&source);
        fuzz.arg("--target-dir").arg(&out).arg("readers").arg(&corpus);
        fuzz.args(["--", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]);
        fuzz.arg(format!("-max_total_time={}", args.seconds))
            .arg(format!("-artifact_prefix={}/{name}-", out.display()));
        failed.extend(execute(&mut fuzz).is_err().then_some(name));
    }
    ensure!(failed.is_empty(), "these failed, on inputs that are kept in {}: {}", out.display(), failed.join(", "));
    Ok(())
}
