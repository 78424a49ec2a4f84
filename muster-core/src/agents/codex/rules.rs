//! The user's rules for commands. One that allows a command also runs it outside Codex's sandbox.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::program::check_inputs;
use crate::error::{Error, Result};
use crate::model::text::output_tail;
use crate::runtime::{ProbeContext, setup};
use crate::sys::command::run_with_input;
use crate::sys::files::list_dir;

/// Rules are a Starlark program, so they are filtered in that language, and not parsed here.
const FILTER: &str = r#"def restrictive_prefix(pattern, decision = "allow", **rest):
    if decision != "allow":
        prefix_rule(pattern = pattern, decision = decision, **rest)
def restrictive_network(decision, **rest):
    if decision != "allow":
        network_rule(decision = decision, **rest)
"#;

pub(super) struct RulesFile {
    pub path: PathBuf,
    text: String,
}

impl RulesFile {
    pub fn read_all(home: &Path) -> Result<Vec<Self>> {
        let paths =
            list_dir(&home.join("rules")).into_iter().filter(|path| path.extension().is_some_and(|end| end == "rules"));
        paths.map(|path| Ok(Self { text: setup::read_settings(&path)?.unwrap_or_default(), path })).collect()
    }

    /// Asks `codex` whether it can read the files. If it cannot read one, it runs with no rules at all.
    pub fn require_valid(files: &[&Self], context: &ProbeContext, codex: &Path) -> Result<()> {
        if !files.iter().any(|file| file.restricts()) {
            return Ok(());
        }
        let inputs = check_inputs(context, codex, files.iter().map(|file| file.path.clone()), Vec::new());
        context.passed.unless_passed("codex-rules", inputs, || Self::check(files, context, codex))
    }

    fn check(files: &[&Self], context: &ProbeContext, codex: &Path) -> Result<()> {
        let mut check = Command::new(codex);
        check.args(["execpolicy", "check"]).current_dir("/");
        check.args(files.iter().flat_map(|file| [Path::new("--rules"), &file.path])).args(["--", "true"]);
        // Not `context.run`, which could give the result for the files as they were before a worktree was made.
        let Err(said) = run_with_input(check.env_clear().envs(context.env), "") else { return Ok(()) };
        let named = files.iter().find(|file| said.contains(&format!("policy at {}\n", file.path.display())));
        let Some(file) = named else {
            let message = format!("Codex could not check its rules: {}", output_tail(&said));
            return Err(Error::unavailable(
                message,
                "See that `codex execpolicy check` works, or use `--level normal`.",
            ));
        };
        let place = said.rsplit_once(&format!("--> {}:", file.path.display()));
        let line = place.and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
        let cause = said.lines().find_map(|line| Some(line.rsplit_once("error: ")?.1));
        Err(setup::unreadable(&file.path, line, cause.unwrap_or("Codex does not accept it")))
    }

    fn restrictions(&self) -> usize {
        let quoted = ["forbidden", "prompt", "deny"].map(|word| [format!("\"{word}\""), format!("'{word}'")]);
        quoted.as_flattened().iter().map(|word| self.text.matches(word).count()).sum()
    }

    /// Whether any rule may forbid a command, or ask about it.
    pub fn restricts(&self) -> bool {
        self.restrictions() > 0
    }

    /// Whether it seems to allow one, which is what a rule without a decision does.
    pub fn allows(&self) -> bool {
        self.text.matches("_rule(").count() > self.restrictions()
    }

    /// The same program, without the rules that allow.
    pub fn restrictive_part(&self) -> String {
        let renamed =
            self.text.replace("prefix_rule", "restrictive_prefix").replace("network_rule", "restrictive_network");
        format!("{FILTER}{renamed}")
    }
}
