//! Slurm's commands. Only formats that are the same from Slurm 22.05 on are read: fields that are asked for by name.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorContext, ErrorKind, Result, Tolerate};
use crate::model::text::output_tail;
use crate::model::{Env, var};

/// Variables that would filter or reformat what a command prints.
const FILTERS: [&str; 4] = ["SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_"];
/// How many jobs go on one command line.
const BATCH: usize = 2000;

pub(super) struct Slurm {
    env: Env,
}

/// What Slurm says of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct JobState {
    /// Such as `PENDING` or `TIMEOUT`.
    pub state: String,
    /// Why it is pending, if Slurm knows.
    pub reason: Option<String>,
}

fn jobs_in(printed: &str) -> BTreeMap<u64, JobState> {
    let job = |line: &str| {
        let mut fields = line.trim().splitn(3, '|');
        // `sacct` says `CANCELLED by 1000`.
        let (id, state) = (fields.next()?.parse().ok()?, fields.next()?.split(' ').next()?.to_owned());
        let reason = fields.next().filter(|reason| !["", "None"].contains(reason)).map(str::to_owned);
        Some((id, JobState { state, reason }))
    };
    printed.lines().filter_map(job).collect()
}

impl Slurm {
    pub fn find(env: &Env) -> Result<Self> {
        let mut env = env.clone();
        env.retain(|name, _| !FILTERS.iter().any(|start| name.starts_with(start)));
        let slurm = Self { env };
        slurm.program("sbatch").map(|_| slurm)
    }

    fn program(&self, name: &str) -> Result<PathBuf> {
        which::which_in(name, var(&self.env, "PATH"), "/").map_err(|_| {
            let cure = "Give the machine an `ssh` to a login node, or put Slurm's commands on the PATH there.";
            Error::unavailable(format!("`{name}` was not found on PATH"), cure)
        })
    }

    /// What it prints. Each of Slurm's commands has a time limit of its own.
    fn run(&self, name: &str, args: &[String], input: &str, env: &Env) -> Result<String> {
        let mut command = Command::new(self.program(name)?);
        command.args(args).env_clear().envs(env).current_dir("/");
        let mut run = || {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            child
                .stdin
                .take()
                .expect("it was piped")
                .write_all(input.as_bytes())
                .tolerate(std::io::ErrorKind::BrokenPipe)?;
            child.wait_with_output()
        };
        let output = run().context(format_args!("run {name}"))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let said = output_tail(&String::from_utf8_lossy(&output.stderr).replace(&format!("{name}: error: "), ""));
        Err(Error::unavailable(
            format!("`{name}` failed: {}", said.replace('\n', "; ")),
            "See that `sinfo` works there.",
        ))
    }

    fn ask(&self, name: &str, args: &[&str]) -> Result<String> {
        self.run(name, &args.iter().map(|arg| (*arg).to_owned()).collect::<Vec<_>>(), "", &self.env)
    }

    /// Gives the job's id. Of two options the later counts, so those that Muster depends on come last.
    pub fn submit(&self, options: &[String], script: &str, env: &Env) -> Result<u64> {
        // A job that ran again would find its order gone.
        let own = ["--parsable", "--no-requeue", "--nodes=1", "--ntasks=1", "--chdir=/", "--export=ALL"];
        let printed = self.run("sbatch", &[options, &own.map(str::to_owned)].concat(), script, env)?;
        let id = printed.lines().rev().find_map(|line| line.split(';').next()?.trim().parse().ok());
        id.ok_or_else(|| {
            Error::new(ErrorKind::Unavailable, format!("`sbatch` gave no job id, but: {}", output_tail(&printed)))
        })
    }

    /// All of the user's jobs that the controller still remembers.
    pub fn jobs(&self) -> Result<BTreeMap<u64, JobState>> {
        self.ask("squeue", &["--me", "--all", "--noheader", "--states=all", "--format=%i|%T|%r"])
            .map(|text| jobs_in(&text))
    }

    /// How `jobs` ended, by the accounting database. Not every cluster has one.
    pub fn past_jobs(&self, jobs: &[u64]) -> Result<BTreeMap<u64, JobState>> {
        let mut found = BTreeMap::new();
        for jobs in jobs.chunks(BATCH) {
            let list = format!("--jobs={}", jobs.iter().map(u64::to_string).collect::<Vec<_>>().join(","));
            let args = ["--noheader", "--allocations", "--parsable2", "--format=JobIDRaw,State", &list];
            found.extend(jobs_in(&self.ask("sacct", &args)?));
        }
        Ok(found)
    }

    /// How many processors are idle, and how many are up.
    pub fn processors(&self, partition: Option<&str>) -> Result<(usize, usize)> {
        let partition = partition.map(|name| format!("--partition={name}"));
        let args: Vec<&str> = ["--noheader", "--format=%C"].into_iter().chain(partition.as_deref()).collect();
        let printed = self.ask("sinfo", &args)?;
        let mut counts = printed.trim().split('/').map(|count| count.parse().unwrap_or(0_usize));
        let (allocated, idle) = (counts.next().unwrap_or(0), counts.next().unwrap_or(0));
        Ok((idle, allocated.saturating_add(idle)))
    }

    pub fn cancel(&self, options: &[&str], jobs: &[u64]) -> Result<()> {
        for jobs in jobs.chunks(BATCH) {
            let ids: Vec<String> = jobs.iter().map(u64::to_string).collect();
            self.ask("scancel", &options.iter().copied().chain(ids.iter().map(String::as_str)).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    pub fn step_prefix(&self, job: u64) -> Vec<String> {
        let options = ["--overlap", "--nodes=1", "--ntasks=1", "--mpi=none", "--chdir=/", "--export=ALL", "--quiet"];
        ["srun", &format!("--jobid={job}")].into_iter().chain(options).map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_of_squeue_and_sacct_are_read_and_those_of_arrays_passed_over() {
        let jobs = jobs_in(
            "7|PENDING|ReqNodeNotAvail, UnavailableNodes:n[1-2]\n8|RUNNING|None\n9_[1-4]|PENDING|Resources\n10|CANCELLED by 1000\n",
        );
        let read: Vec<_> = jobs.iter().map(|(id, job)| (*id, job.state.as_str(), job.reason.as_deref())).collect();
        assert_eq!(
            read,
            [
                (7, "PENDING", Some("ReqNodeNotAvail, UnavailableNodes:n[1-2]")),
                (8, "RUNNING", None),
                (10, "CANCELLED", None)
            ]
        );
    }
}
