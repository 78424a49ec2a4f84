//! The workspace, and running git and cargo in it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Metadata, MetadataCommand};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub struct Repo {
    pub metadata: Metadata,
    interrupted: Arc<AtomicBool>,
}

impl Repo {
    /// The workspace around the current directory. From here on a signal fails the next step
    /// instead of ending the process, so that the release can be undone.
    pub fn open() -> Result<Self> {
        let metadata = MetadataCommand::new().no_deps().exec().context("could not read the workspace")?;
        let interrupted = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        Ok(Self { metadata, interrupted })
    }

    pub fn check_not_interrupted(&self) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }

    fn command(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.metadata.workspace_root);
        command
    }

    pub fn git(&self, args: &[&str]) -> Result<String> {
        self.check_not_interrupted()?;
        printed(&mut self.command("git", args))
    }

    /// Shows what cargo says as it goes.
    pub fn cargo(&self, args: &[&str]) -> Result<()> {
        self.check_not_interrupted()?;
        let status = self.command("cargo", args).status().context("could not run cargo")?;
        ensure!(status.success(), "`cargo {}` failed ({status})", args.join(" "));
        Ok(())
    }

    /// For commands that build packages. Cargo caches a crate that it has packaged by its version
    /// and target directory, so in the usual directory it would build on last time's sources.
    pub fn cargo_afresh(&self, args: &[&str]) -> Result<()> {
        let target = tempfile::tempdir().context("could not make a target directory")?;
        self.cargo(&[args, &["--target-dir", &target.path().to_string_lossy()]].concat())
    }

    pub fn ask_cargo(&self, args: &[&str]) -> Result<Output> {
        self.command("cargo", args).env("CARGO_TERM_COLOR", "never").output().context("could not run cargo")
    }

    /// Undoes a release. Edits that someone has meanwhile made to other files stay.
    pub fn restore(&self, start: &str, tag: &str, files: &[String]) -> Result<()> {
        // A second Ctrl-C does not reach another process group.
        let git = |args: &[&str]| printed(self.command("git", args).process_group(0));
        git(&["update-ref", "-d", &format!("refs/tags/{tag}")])?;
        git(&["reset", "--soft", start])?;
        let restore = ["restore", "--staged", "--worktree", "--"].into_iter().chain(files.iter().map(String::as_str));
        git(&restore.collect::<Vec<_>>()).map(drop)
    }
}

fn printed(git: &mut Command) -> Result<String> {
    let output = git.output().context("could not run git")?;
    let verb = git.get_args().next().unwrap_or_default().display();
    ensure!(output.status.success(), "`git {verb}` failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}
