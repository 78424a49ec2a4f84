//! Facts that can be had only by running an agent's program.

use std::path::Path;
use std::process::Command;

use crate::error::{Error, Result, Trace};
use crate::launch::LaunchEnv;

use crate::model::id::LaunchId;
use crate::model::text::output_tail;
use crate::runtime::{Account, PlanContext, ProbeContext, Trial};
use crate::scratch::{self, Scratch};
use crate::sys::command::run_with_timeout;

/// Tries to write the file `$1`, which is granted, and `$2`, which is not. It must not need `/dev/null`: a sandbox
/// that refused that would keep the second write from being tried.
const TWO_WRITES: &str = r#"echo >"$1"; (echo >"$2") 2>&1; true"#;

/// Refuses a program that is not the agent that it is to stand for.
pub(super) fn require_own(context: &ProbeContext, program: &Path, title: &str, agent: &dyn Account) -> Result<()> {
    match context.run(Command::new(program).arg("--version"), "") {
        Ok(said) if agent.is_own_version(&said) => Ok(()),
        Ok(said) | Err(said) => Err(Error::usage(
            format!("{} does not seem to be {title}; asked for its version: {}", program.display(), output_tail(&said)),
            "Give `--executable` the agent's own program.",
        )),
    }
}

/// Sees an agent's own sandbox allow one write and refuse another.
pub(crate) fn try_own_fence(env: LaunchEnv, context: &PlanContext, trial: &Trial) -> Result<(), String> {
    let id = LaunchId::random();
    let scratch = Scratch::of(env.home, env.run_dir, "probe", id);
    let attempt = || {
        scratch.create(id).map_err(|error| error.message().to_owned())?;
        let granted = scratch.writable();
        let inside = granted.join("inside");
        let outside = scratch.dir.join("outside");
        let argv = trial(&granted)?;
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).args(["/bin/sh", "-c", TWO_WRITES, "sh"]).args([&inside, &outside]);
        let ran =
            run_with_timeout(command.env_clear().envs(context.env).envs(scratch.variables()).current_dir(&granted));
        match (ran, inside.exists(), outside.exists()) {
            (Err(said), ..) => Err(format!("it does not start here: {}", output_tail(&said))),
            (_, _, true) => Err("it let a write outside its grants through".to_owned()),
            (_, false, _) => Err("it refused a write inside its grants".to_owned()),
            _ => Ok(()),
        }
    };
    let verdict = attempt();
    scratch::remove(&scratch.dir).or_trace("remove the trial's directory");
    verdict
}
