//! `[runtimes.NAME]`: agents that the config describes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{ConfigPath, Pattern};

/// An agent that speaks ACP, or a terminal agent. Each pattern is a regular expression that is tried on each screen line.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct CustomRuntime {
    /// Starts an agent that speaks the Agent Client Protocol. It takes the place of the commands, patterns and keys.
    pub acp: Option<Vec<String>>,
    /// With `acp`: what the usage at the end of a turn counts. The default is `turn`.
    pub usage: Option<UsageForm>,
    /// Starts a session of a terminal agent.
    pub command: Option<Vec<String>>,
    /// Runs a task, with the prompt on its standard input.
    pub task_command: Option<Vec<String>>,
    /// Matches when the agent is idle and its input is empty.
    pub ready: Option<Pattern>,
    /// Matches during a turn.
    pub busy: Option<Pattern>,
    /// Matches when it waits for a person.
    pub waiting: Option<Pattern>,
    /// Matches when it did not send a message, and kept the text in its input.
    pub refused: Option<Pattern>,
    /// The keys that empty its input. The default is Ctrl-U.
    pub clear_input: Option<String>,
    /// The keys that cut a turn short. The default is Ctrl-C.
    pub interrupt: Option<String>,
    /// The keys that approve what it waits for.
    pub approve: Option<String>,
    /// The keys that deny what it waits for.
    pub deny: Option<String>,
    /// Directories that it needs to write at every level.
    #[serde(default)]
    pub writable: Vec<ConfigPath>,
    /// Glob patterns of files that it leaves behind, removed before each start once two minutes old.
    #[serde(default)]
    pub sweep: Vec<ConfigPath>,
    /// Variables to add to its environment.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub(crate) enum UsageForm {
    Turn,
    Total,
}

impl CustomRuntime {
    /// Whether a line of a terminal agent's screen is its empty input.
    pub fn is_ready(&self, line: &str) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.matches(line))
    }

    /// Says what is wrong with it.
    pub fn check(&self) -> Result<(), &'static str> {
        let patterns = [&self.ready, &self.busy, &self.waiting, &self.refused];
        let keys = [&self.clear_input, &self.interrupt, &self.approve, &self.deny];
        let describes_a_terminal = self.command.is_some()
            || self.task_command.is_some()
            || patterns.iter().any(|pattern| pattern.is_some())
            || keys.iter().any(|keys| keys.is_some());
        if [&self.acp, &self.command, &self.task_command].into_iter().flatten().any(Vec::is_empty) {
            return Err("a command needs at least a program");
        }
        match (&self.acp, &self.command, &self.ready) {
            (Some(_), ..) if describes_a_terminal => {
                Err("beside `acp` it takes only `usage`, `writable`, `sweep` and `env`")
            }
            (None, None, _) => Err("it needs `command`, or `acp` for an agent that speaks ACP"),
            (None, _, None) => Err("it needs `ready`, a pattern for its empty input"),
            (None, ..) if self.usage.is_some() => Err("`usage` goes only with `acp`"),
            _ => Ok(()),
        }
    }
}
