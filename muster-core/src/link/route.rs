//! The command that leads to a machine, and what its failures mean.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use super::ROLE;
use crate::config::MachineConfig;
use crate::error::{Error, ErrorKind};
use crate::model::text::{output_tail, spell_out_controls};
use crate::model::{Env, OpaqueEnv};

/// With the time that it takes to give up, a dead machine costs less than five seconds.
const PATIENCE: Duration = Duration::from_millis(4500);
/// Nobody could answer a prompt, and neither the user's agent nor a port is to be forwarded.
const SSH_OPTIONS: [&str; 11] = [
    "-T",
    "-a",
    "-x",
    "-o",
    "BatchMode=yes",
    "-o",
    "ClearAllForwardings=yes",
    "-o",
    "RemoteCommand=none",
    "-e",
    "none",
];
/// What a cluster's Muster inherits when it runs on this machine. A login through ssh would set as much.
const LOGIN_VARIABLES: [&str; 13] = [
    "HOME",
    "LANG",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "MUSTER_HOME",
    "MUSTER_LOG",
    "MUSTER_RUNTIME_DIR",
    "PATH",
    "SHELL",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "TZ",
    "USER",
];

/// The link's command gets the caller's variables, since it may need them, and may pass them all on, as
/// `apptainer exec` does. So this one lists those that the far side must drop, with `=` between, which no name holds.
const NEAR_VARIABLES: &str = "MUSTER_NEAR_VARIABLES";

/// On the far side: removes the variables that the link's command has brought along.
pub(crate) fn drop_near_variables(env: &mut Env, opaque_env: &mut OpaqueEnv) {
    if let Some(names) = env.remove(NEAR_VARIABLES) {
        for name in names.split('=') {
            env.remove(name);
        }
        opaque_env.clear();
    }
}

pub(crate) struct Route {
    /// What to call the far side in a message, such as "the machine `box`".
    pub title: String,
    pub argv: Vec<String>,
    pub env: Env,
    pub opaque_env: OpaqueEnv,
    /// How long the far side may be silent.
    pub patience: Duration,
    /// The host, if it goes through ssh.
    pub ssh: Option<String>,
    /// The table of the config that describes it.
    pub table: String,
}

impl Route {
    /// `executable` is this machine's Muster.
    pub fn of(name: &str, machine: &MachineConfig, executable: &Path, env: &Env, opaque_env: &OpaqueEnv) -> Self {
        let (mut env, mut opaque_env) = (env.clone(), opaque_env.clone());
        let program = machine.muster.as_deref().unwrap_or("muster");
        let argv = match (&machine.ssh, &machine.command) {
            (Some(host), _) => {
                // The far shell starts in the home. It reads these two words, and no text of the user's.
                let program = program.strip_prefix("~/").map_or(program.to_owned(), |below| format!("./{below}"));
                let line = shlex::try_join([&program, ROLE]).unwrap_or_default();
                [&["ssh"], &SSH_OPTIONS[..], &["--", host, &line]].concat().into_iter().map(str::to_owned).collect()
            }
            (None, Some(prefix)) => [prefix.clone(), vec![program.to_owned(), ROLE.to_owned()]].concat(),
            (None, None) => {
                env.retain(|name, _| LOGIN_VARIABLES.contains(&name.as_str()));
                opaque_env.clear();
                vec![machine.muster.clone().unwrap_or_else(|| executable.to_string_lossy().into()), ROLE.to_owned()]
            }
        };
        let private = env.keys().filter(|name| !LOGIN_VARIABLES.contains(&name.as_str()));
        env.insert(NEAR_VARIABLES.to_owned(), private.map(String::as_str).collect::<Vec<_>>().join("="));
        Self {
            title: format!("the machine `{name}`"),
            argv,
            env,
            opaque_env,
            patience: machine.timeout.map_or(PATIENCE, |limit| limit.duration().unwrap_or(Duration::MAX)),
            ssh: machine.ssh.clone(),
            table: format!("[machines.{name}]"),
        }
    }

    fn by_hand(&self) -> String {
        match &self.ssh {
            Some(host) => format!("`ssh {host}`"),
            None => format!("`{}`", shlex::try_join(self.argv.iter().map(String::as_str)).unwrap_or_default()),
        }
    }

    pub(super) fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Unreachable, format!("{} cannot be reached: {why}", self.title)).with_cure(format!(
            "Its launches may well go on. See that {} works; if it is only slow, raise `timeout` under {}.",
            self.by_hand(),
            self.table
        ))
    }

    /// Why no Muster has answered. `printed` is what the command said, and `status` is how it ended, if it has.
    pub(super) fn diagnose(&self, printed: &str, status: Option<ExitStatus>) -> Error {
        let (Self { title, table, .. }, by_hand) = (self, self.by_hand());
        let said = spell_out_controls(&output_tail(printed));
        // A login banner comes first, and may hold any word.
        let last = said.lines().last().unwrap_or_default();
        let says = |words: &[&str]| words.iter().any(|words| last.to_lowercase().contains(words));
        let code = status.and_then(|status| status.code());
        let (why, cure) = if says(&["host key verification failed"]) {
            match printed.contains("IDENTIFICATION HAS CHANGED") {
                true => ("has another host key than before", format!("Find out why; {by_hand} shows what to do.")),
                false => ("has a host key that ssh does not know", format!("Run {by_hand} once, and check the key.")),
            }
        } else if said.contains(&format!("unrecognized subcommand '{ROLE}'")) {
            let cure = format!("Upgrade Muster there to {}.", env!("CARGO_PKG_VERSION"));
            return Error::unavailable(format!("{title} has a Muster that is too old to be reached"), cure);
        } else if matches!(code, Some(126 | 127)) || says(&["executable file not found"]) {
            (
                "has no `muster` that can be run",
                format!("Install it there, or give its path as `muster` under {table}."),
            )
        } else if says(&["permission denied (", "password", "passphrase", "too many authentication failures"]) {
            let how = match self.ssh {
                Some(_) => "Use a key with ssh-agent, or log in once with `ControlMaster` and `ControlPersist` set.",
                None => "Make it work without one.",
            };
            ("wants a password or another key, and nobody can type one", format!("{by_hand} must ask nothing. {how}"))
        } else {
            return self.unreachable(match status {
                Some(status) if said.is_empty() => format!("`{}` ended ({status})", self.argv[0]),
                Some(_) => last.to_owned(),
                None if said.is_empty() => format!("no answer within {:?}", self.patience),
                None => format!("no answer within {:?}, after: {last}", self.patience),
            });
        };
        Error::unavailable(format!("{title} {why} ({})", last.trim_end_matches('.')), cure)
    }
}
