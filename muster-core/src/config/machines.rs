//! `[machines.NAME]`: other places to launch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Config;
use crate::model::duration::TimeLimit;
use crate::model::is_variable_name;
use crate::model::record::LOCAL;

/// What `--on` takes for every machine.
pub(crate) const ALL: &str = "all";

/// Another machine, which runs its own Muster.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct MachineConfig {
    /// The host, as you give it to `ssh`.
    pub ssh: Option<String>,
    /// In place of `ssh`: a command that runs the words after it there, and passes on its standard streams.
    pub command: Option<Vec<String>>,
    pub slurm: Option<SlurmConfig>,
    /// The variables that its launches get from here. No other travels.
    #[serde(default)]
    pub env: Vec<String>,
    /// The path of `muster` there, if that is not on its `PATH`.
    pub muster: Option<String>,
    /// How long it may be silent before it counts as unreachable. The default is four and a half seconds.
    pub timeout: Option<TimeLimit>,
}

/// Makes each launch a Slurm job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SlurmConfig {
    /// Options for `sbatch`, such as `--partition=cpu`.
    pub args: Vec<String>,
    /// How long an answer of Slurm's controller is used before it is asked again. The default is 10s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll: Option<TimeLimit>,
}

impl MachineConfig {
    fn check(&self) -> Result<(), String> {
        if let Some(name) = self.env.iter().find(|name| !is_variable_name(name)) {
            // It may be NAME=VALUE, with a secret.
            let name = name.split('=').next().unwrap_or_default();
            return Err(format!("`env` takes only the names of variables, and its entry for `{name}` is not one"));
        }
        if self.slurm.as_ref().and_then(|slurm| slurm.poll).is_some_and(|poll| poll.duration().is_none()) {
            return Err("`slurm.poll` cannot be off".into());
        }
        let is_foreign = |arg: &&String| ["--cluster", "-M", "--array", "-a"].iter().any(|flag| arg.starts_with(flag));
        if let Some(arg) = self.slurm.iter().flat_map(|slurm| &slurm.args).find(is_foreign) {
            return Err(format!(
                "`slurm.args` cannot have `{arg}`: a launch is one job, on the login node's own cluster"
            ));
        }
        let fault = match (&self.ssh, &self.command) {
            (Some(_), Some(_)) => "it takes `ssh` or `command`, and not both",
            (Some(host), _) if host.is_empty() || host.starts_with('-') || host.contains(char::is_whitespace) => {
                "`ssh` is a host alone; its options go into ~/.ssh/config"
            }
            (_, Some(words)) if words.is_empty() => "`command` needs at least a program",
            (None, None) if self.slurm.is_none() => "it needs `ssh`, `command` or `slurm`",
            _ => return Ok(()),
        };
        Err(fault.into())
    }
}

impl Config {
    pub(super) fn check_machines(&self) -> Result<(), String> {
        let mut taken = vec![LOCAL.to_owned(), ALL.to_owned()];
        for (name, machine) in &self.machines {
            if taken.contains(&name.to_ascii_lowercase()) {
                return Err(format!(
                    "`machines.{name}`: that name is taken; `{LOCAL}` is this machine, and `{ALL}` every one"
                ));
            }
            taken.push(name.to_ascii_lowercase());
            machine.check().map_err(|why| format!("`machines.{name}`: {why}"))?;
        }
        Ok(())
    }

    /// The machine that is called `name`, in any letter case.
    pub fn machine(&self, name: &str) -> Option<&MachineConfig> {
        self.machines.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, machine)| machine)
    }
}
