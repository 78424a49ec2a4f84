//! What a runtime is given in order to look at the system, and what it finds.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use super::{LoginCheck, OwnFence, PassedChecks, PlanContext, Planner, Requirements};
use crate::error::{Error, Result};
use crate::model::var;
use crate::sys::command::run_with_input;
use crate::sys::files::resolve;
use crate::sys::paths::user_dir;

/// A [`PlanContext`] with the means to read files and run programs.
pub(crate) struct ProbeContext<'a> {
    pub plan: PlanContext<'a>,
    pub programs: &'a ProgramRuns,
    pub passed: &'a PassedChecks,
}

/// All that a runtime has found out for one launch.
pub(crate) struct AgentProbes {
    pub requirements: Requirements,
    pub login: LoginCheck,
    pub own_fence: Option<OwnFence>,
    /// Holds what it has read of the user's set-up.
    pub planner: Box<dyn Planner>,
}

/// What programs have printed, by their directory and command line. A launch in a worktree reads its files again once that is made,
/// and runs no program twice.
#[derive(Default)]
pub(crate) struct ProgramRuns(Mutex<HashMap<Vec<OsString>, Result<String, String>>>);

impl<'a> Deref for ProbeContext<'a> {
    type Target = PlanContext<'a>;

    fn deref(&self) -> &Self::Target {
        &self.plan
    }
}

impl ProbeContext<'_> {
    /// The directory that `variable` names, or else `default` in the user's home.
    pub fn dir(&self, variable: &str, default: &str) -> PathBuf {
        resolve(&self.cwd.join(user_dir(self.env, variable, default)))
    }

    /// The program that was asked for by path, or else `name` on `PATH`.
    pub fn program(&self, name: &str, how_to_install: &str) -> Result<PathBuf> {
        let Some(path) = &self.request.executable else {
            return which::which_in(name, var(self.env, "PATH"), self.cwd)
                .map_err(|_| Error::unavailable(format!("`{name}` was not found on PATH"), how_to_install));
        };
        which::which(path).ok().filter(|_| path.is_absolute()).ok_or_else(|| {
            Error::usage(
                format!("{} is not an executable file", path.display()),
                "Give `--executable` an absolute path.",
            )
        })
    }

    /// What `command` prints in the agent's environment. If it failed, that is the error.
    pub fn run(&self, command: &mut Command, input: &str) -> Result<String, String> {
        let dir = command.get_current_dir().unwrap_or("".as_ref()).as_os_str();
        let argv = [dir, command.get_program()].into_iter().chain(command.get_args()).map(OsString::from).collect();
        let mut runs = self.programs.0.lock().unwrap_or_else(PoisonError::into_inner);
        runs.entry(argv).or_insert_with(|| run_with_input(command.env_clear().envs(self.env), input)).clone()
    }
}
