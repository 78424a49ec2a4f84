//! Facts that can be had only by running an agent's program.

use std::path::Path;
use std::process::Command;

use super::Setting;
use crate::error::{Error, Result};
use crate::model::Env;
use crate::model::id::LaunchId;
use crate::model::text::last_words;
use crate::resources::scratch::{self, Scratch};
use crate::runtime::{Agent, Probe, Wish};
use crate::sys::brief;

/// Tries to write the file `$1`, which is granted, and `$2`, which is not.
const TWO_WRITES: &str = r#"echo >"$1"; (echo >"$2") 2>/dev/null; true"#;

/// Refuses a program that is not the agent that it is to stand for.
pub(super) fn executable(program: &Path, env: &Env, title: &str, agent: &dyn Agent) -> Result<()> {
    let said = brief::run(Command::new(program).arg("--version").env_clear().envs(env));
    match said {
        Ok(said) if agent.is_own_version(&said) => Ok(()),
        Ok(said) | Err(said) => Err(Error::usage(
            format!("{} does not seem to be {title}; asked for its version: {}", program.display(), last_words(&said)),
            "Give `--executable` the agent's own program.",
        )),
    }
}

/// Sees an agent's own sandbox allow one write and refuse another.
pub(super) fn own_fence(setting: Setting, wish: &Wish, probe: &Probe) -> Result<(), String> {
    let id = LaunchId::random();
    let place = Scratch::of(setting.home, setting.run_dir, "probe", id);
    let attempt = || {
        setting.run_dir.create().and_then(|()| place.create(id)).map_err(|error| error.message().to_owned())?;
        let granted = place.writable();
        let (inside, outside) = (granted.join("inside"), place.dir.join("outside"));
        let argv = probe(&granted)?;
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).args(["/bin/sh", "-c", TWO_WRITES, "sh"]).args([&inside, &outside]);
        let ran = brief::run(command.env_clear().envs(wish.env).envs(place.variables()).current_dir(&granted));
        match (ran, inside.exists(), outside.exists()) {
            (Err(said), ..) => Err(format!("it does not start here: {}", last_words(&said))),
            (_, _, true) => Err("it let a write outside its grants through".to_owned()),
            (_, false, _) => Err("it refused a write inside its grants".to_owned()),
            _ => Ok(()),
        }
    };
    let verdict = attempt();
    let _left_to_prune = scratch::remove(&place.dir);
    verdict
}
