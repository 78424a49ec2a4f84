//! Runs the launch's check.

use tokio::task::spawn_local;
use tokio::time::timeout;

use super::Supervisor;
use super::output::{OutputFile, Pipe};
use crate::error::{Result, Trace};
use crate::model::entry::Exit;
use crate::model::job::CheckPlan;
use crate::model::record::CheckResult;
use crate::process_tree::end_all;
use crate::runtime::{AgentEvent, CommandSpec, Piped, write_input};
use crate::sys::checkpoint;
use crate::sys::files::{remove_file, replace};

/// This much of the start of a check's output is kept, as well as its end.
const OUTPUT_LIMIT: u64 = 4 << 20;
/// What a shell gives for a command that it cannot run.
const CANNOT_RUN: i32 = 126;

impl Supervisor {
    /// Gives `None` if the launch has no check, or a person has interrupted it.
    pub(super) async fn run_check(&self) -> Option<CheckResult> {
        let (plan, spec) = self.claimed.job.check.as_ref().zip(self.check.as_ref())?;
        let log = self.home.state(self.claimed.id).check_log();
        self.rounds.is_checking.send_replace(true);
        checkpoint::reach(&self.own_env, "checking").await;
        let ran = self.run_command(plan, spec).await;
        self.rounds.is_checking.send_replace(false);
        let exit_code = match ran {
            Ok(Ran::Interrupted) => return None,
            Ok(Ran::TimedOut) => None,
            Ok(Ran::Exited(exit)) => Some(exit.status()),
            Err(error) => {
                replace(&log, format!("[muster] {error}\n").as_bytes()).or_trace("say why the check did not run");
                Some(CANNOT_RUN)
            }
        };
        let attempts = self.rounds.checked.get().map_or(0, |before| before.attempts) + 1;
        let result = CheckResult { passed: exit_code == Some(0), attempts, exit_code };
        self.set_checked(Some(result));
        let output = self.home.state(self.claimed.id).check_output();
        self.context.tracker.emit(AgentEvent::Checked { command: plan.command.clone(), result, output });
        Some(result)
    }

    pub(super) fn set_checked(&self, checked: Option<CheckResult>) {
        self.rounds.checked.set(checked);
        self.change_job(move |job| job.checked = checked);
    }

    async fn run_command(&self, plan: &CheckPlan, spec: &CommandSpec) -> Result<Ran> {
        let log = self.home.state(spec.id).check_log();
        remove_file(&log)?;
        let mut file = OutputFile::create(&log, self.limits.max_output.min(OUTPUT_LIMIT))?;
        let mut command = spec.command_for(&spec.program);
        command.args(&spec.args);
        let Piped { child, stdin, stdout } = self.context.spawn_piped_within(command, spec.confinement.spec(), None)?;
        spawn_local(write_input(stdin, spec.prompt.clone().unwrap_or_default()));
        let mut pipe = Pipe::new(stdout);
        let limit = plan.timeout.duration().unwrap_or(std::time::Duration::MAX);
        let ran = tokio::select! {
            exit = timeout(limit, pipe.pump_until_exit(&child, |bytes| file.write(bytes))) => exit.map_or(Ran::TimedOut, Ran::Exited),
            () = self.rounds.interrupts.notified() => Ran::Interrupted,
        };
        // A server that the check has left running would be in the way of the next check.
        end_all(|| self.members_led_by(&child)).await;
        pipe.drain(|bytes| file.write(bytes));
        file.finish().or_trace("keep the check's output");
        Ok(ran)
    }
}

enum Ran {
    Exited(Exit),
    TimedOut,
    Interrupted,
}
