//! SIGKILL, at named steps and at random moments of a launch's life.

use std::collections::BTreeMap;
use std::process::Child;
use std::time::{Duration, Instant};

use muster_testbed::{Checkpoints, Finished, TestEnv, signal};
use nix::sys::signal::SIGKILL;

use super::{KINDS, Run, Tell, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Launcher,
    Supervisor,
    Holder,
    TmuxServer,
}

impl Victim {
    /// Kills it, if it exists at this moment.
    fn kill(self, env: &TestEnv, launcher: &mut Child) -> bool {
        if self == Self::Launcher {
            return launcher.try_wait().is_ok_and(|status| status.is_none()) && launcher.kill().is_ok();
        }
        let is_it = |(pid, argv): &(i32, String)| match self {
            Self::TmuxServer => env.read(format!("/proc/{pid}/comm")) == "tmux: server\n",
            _ => argv.split(' ').nth(1) == Some(if self == Self::Holder { "host-role" } else { "supervise" }),
        };
        env.processes().into_iter().find(is_it).map(|(pid, _)| signal(pid, SIGKILL)).is_some()
    }
}

pub fn run(run: &mut Run) -> String {
    let env = run.test_env();
    // The random moments cover a start on this machine, and as long again.
    let began = Instant::now();
    env.ok("run shell --once --wait --prompt true");
    let span = began.elapsed().as_micros() as u64;
    let mut victims = BTreeMap::new();
    let mut states = BTreeMap::new();
    let mut records = 1;
    for round in 0.. {
        if victims.values().sum::<usize>() == run.scaled(1000) {
            break;
        }
        let kind = run.random.usize(..KINDS.len());
        let of_host = [Victim::TmuxServer, Victim::Holder, Victim::Supervisor][kind];
        let victim = [Victim::Launcher, Victim::Supervisor, of_host][run.random.usize(..3)];
        let step = run.random.usize(..2 * (Checkpoints::OF_START.len() + 1));
        let step = Checkpoints::OF_START.into_iter().chain(["swept"]).nth(step);
        let delay = Duration::from_micros(run.random.u64(..span));
        let name = format!("k{round}");
        let case = format!("{name}: {victim:?} of `{}` at {step:?} or after {delay:?}", KINDS[kind]);

        // One that is to be caught on its way out must end by itself.
        let rest = if step == Some("swept") { "exit".to_owned() } else { format!("sleep 1000.{round}") };
        let line =
            format!("run shell --name {name} --request-key {name} {} --prompt 'echo >>{name}; {rest}'", KINDS[kind]);
        let (mut launcher, held) = match step {
            Some(step) => {
                let (checkpoints, launcher) = Checkpoints::watch(&env, &line);
                (launcher, Some(checkpoints.hold_at(step)))
            }
            None => (env.spawn(&line, &[]), None),
        };
        if held.is_none() {
            std::thread::sleep(delay);
        }
        let was_killed = victim.kill(&env, &mut launcher);
        drop(held);
        let first = Finished::after(launcher);
        assert!(
            step.is_none() && first.code != 0 || env.run_with("show", &[&name]).code == 0,
            "{case}: its record is lost"
        );

        let retry = env.run(&line);
        let record = env.ok_with("show", &[&name]);
        for ran in [&first, &retry].into_iter().filter(|ran| ran.code == 0) {
            assert_eq!(ran.json()["launch_id"], record["launch_id"], "{case}");
        }
        let state = record["state"].as_str().expect("it is text").to_owned();
        let is_agent = |argv: &str| argv.starts_with("/bin/sh ") || argv.starts_with("sleep ");
        let agents: Vec<_> = env.processes().into_iter().filter(|(_, argv)| is_agent(argv)).collect();
        assert!(state != "failed" || agents.is_empty(), "{case}: it is `failed`, and {agents:?} live");

        env.run("stop --all").exits(0);
        env.ok("prune");
        let _round_guard = Tell(&case);
        env.assert_nothing_left();
        assert!(env.read(env.work.join(&name)).len() <= 1, "{case}: two agents ran");
        records += 1;
        *victims.entry(victim).or_default() += usize::from(was_killed);
        *states.entry(state).or_insert(0) += usize::from(was_killed);
    }
    assert_eq!(count(&env.ok("list")), records, "a record was lost");
    format!("killed {victims:?}; states after a retry {states:?}")
}
