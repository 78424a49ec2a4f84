//! What a machine does to a running Muster.

use std::fs;
use std::process::{Command, Stdio};

use muster_testbed::{Finished, TestEnv, is_alive, signal};
use nix::sys::signal::SIGKILL;

use super::{KINDS, Run, count};

/// Starts a launch of each kind, called `n0` and so on.
pub(super) fn one_of_each(env: &TestEnv) {
    for (n, (kind, prompt)) in KINDS.into_iter().zip(["true", "true", "sleep 1000"]).enumerate() {
        env.ok(&format!("run shell --name n{n} {kind} --prompt '{prompt}'"));
    }
}

#[track_caller]
pub(super) fn assert_sessions_answer(env: &TestEnv) {
    for name in ["n0", "n1"] {
        assert_eq!(env.ok_with("send --wait", &[name, "echo here"])["answer"], "here");
    }
}

fn sql(env: &TestEnv, statements: &str) {
    Finished::of(env.command("sqlite3").arg(env.muster_home().join("registry.db")).arg(statements)).exits(0);
}

pub fn reboot(run: &mut Run) -> String {
    let env = run.test_env();
    // It ends with its input, however this does.
    let mut stranger = Command::new("setsid").arg("cat").stdin(Stdio::piped()).spawn().expect("it starts");
    let pid = stranger.id();
    let stat = env.read(format!("/proc/{pid}/stat"));
    let start: u64 = stat.split(' ').nth(21).and_then(|ticks| ticks.parse().ok()).expect("it has a start time");
    // After a reboot even the start time can be the same. Within one boot only the pid can.
    for (start, boot) in [(start, "'another'"), (start - 1, "entry ->> 'boot'")] {
        one_of_each(&env);
        // The supervisors go first, so that none records anything.
        let mut processes = env.processes();
        processes.sort_by_key(|(_, argv)| argv.split(' ').nth(1) != Some("supervise"));
        for (pid, _) in processes {
            signal(pid, SIGKILL);
        }
        let process = format!("json_object('pid', {pid}, 'start', {start})");
        sql(
            &env,
            &format!(
                "UPDATE launches SET entry = json_set(entry, '$.boot', {boot}, '$.phase.running.tree',
             json_object('supervisor', {process}, 'root', {process})) WHERE ended_at IS NULL"
            ),
        );
        assert_eq!(count(&env.ok("stop --all")), 0);
        assert_eq!(env.ok("show n2")["end_reason"], "lost");
        env.ok("prune");
        env.assert_nothing_left();
        assert_eq!(count(&env.ok("resume --lost")), 2);
        assert_sessions_answer(&env);
        env.ok("stop --all");
        assert!(is_alive(pid as i32));
    }
    stranger.kill().and_then(|()| stranger.wait()).expect("it is a child");
    "the stranger with the old pids lived, and the lost sessions were resumed".to_owned()
}

pub fn upgrade(run: &mut Run) -> String {
    let mut env = run.test_env();
    env.config("max_concurrent = 3");
    env.muster = env.path("installed");
    let install = |env: &TestEnv, from: &std::path::Path| {
        Finished::of(env.command("install").arg(from).arg(&env.muster)).exits(0);
    };
    install(&env, &run.muster);
    one_of_each(&env);
    env.ok("run shell --name queued --queue --on-exit 'touch ended' --prompt 'echo started'");

    // What is installed now is nothing that an old launch could use.
    install(&env, "/bin/false".as_ref());
    env.muster.clone_from(&run.muster);
    assert_sessions_answer(&env);
    env.ok("stop n2");
    env.ok("wait queued --until idle");
    assert_eq!(env.run("answer queued").out, "started\n");
    env.ok("stop --all");
    env.assert_nothing_left();
    assert!(env.work.join("ended").exists());
    "live sessions answered, and a queued one started".to_owned()
}

pub fn damaged_registry(run: &mut Run) -> String {
    let env = run.test_env();
    one_of_each(&env);
    env.ok("wait n0 n1 --until idle");
    sql(&env, "PRAGMA wal_checkpoint(TRUNCATE)");
    let path = env.muster_home().join("registry.db");
    let whole = fs::read(&path).expect("it exists");
    let rounds = run.scaled(30);
    for _ in 0..rounds {
        let mut damaged = whole.clone();
        run.random.fill(&mut damaged[run.random.clone().usize(..8192)..]);
        fs::write(&path, &damaged).expect("it can be written");
        for line in ["list", "run shell", "stop --all", "prune"] {
            env.run(line).fails_with(&["registry.db"]);
        }
        assert!(fs::read(&path).expect("it was kept") == damaged);
    }
    fs::write(&path, whole).expect("it can be written");
    assert_sessions_answer(&env);
    format!("{rounds} kinds of damage were named and kept; the sessions answered once it was restored")
}
