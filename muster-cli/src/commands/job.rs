//! The flags that `run` and `batch` share.

use muster_core::{Request, TimeLimit};

#[derive(clap::Args)]
pub(crate) struct JobArgs {
    /// Run this shell command in its fence when it has finished [default: `check` in .muster.toml]
    #[arg(long, help_heading = "Job", value_name = "CMD")]
    check: Option<String>,
    /// Run no check, even if the project has one
    #[arg(long, conflicts_with_all = ["check", "attempts", "check_timeout"], help_heading = "Job")]
    no_check: bool,
    /// Give a failed check back to the agent, until this many have run [default: 1]
    #[arg(long, help_heading = "Job", value_name = "N")]
    attempts: Option<u32>,
    /// How long a check may take [default: 20m]
    #[arg(long, help_heading = "Job", value_name = "DUR")]
    check_timeout: Option<TimeLimit>,
    /// Go on this many times after a rate limit, an overloaded model or a crash [default: 0]
    #[arg(long, help_heading = "Job", value_name = "N")]
    retries: Option<u32>,
    #[command(flatten)]
    caps: Caps,
    /// A label by which list, wait, stop, merge, prune and report can select it
    #[arg(long, help_heading = "Job", value_name = "NAME")]
    group: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Caps {
    /// End it once it has cost this many US dollars
    #[arg(long, help_heading = "Job", value_name = "USD", value_parser = |text: &str| text.trim_start_matches('$').parse::<f64>())]
    pub max_cost: Option<f64>,
    /// End it once it has used this many tokens, cached ones included
    #[arg(long, help_heading = "Job", value_name = "N")]
    pub max_tokens: Option<u64>,
}

impl JobArgs {
    pub fn fill(self, request: &mut Request) {
        request.check = self.check.or(self.no_check.then(String::new));
        request.attempts = self.attempts;
        request.check_timeout = self.check_timeout;
        request.retries = self.retries;
        request.max_cost = self.caps.max_cost;
        request.max_tokens = self.caps.max_tokens;
        request.group = self.group;
    }
}
