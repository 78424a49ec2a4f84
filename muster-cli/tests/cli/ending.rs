//! However a launch ends, nothing of it is left and its record is true. These tests read `/proc`.

use std::io::{BufRead, BufReader};

use muster_testbed::{Checkpoints, Finished, TestEnv, does_not_apply, eventually, is_alive, signal};
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};
use serde_json::Value;

use crate::{HOSTS, ask, column, held, pid, test_env, text};

/// Starts children that try to get away.
const ESCAPERS: &str = r#"
nohup sleep 1001 >/dev/null 2>&1 &
setsid sleep 1002 &
( (env -i setsid sleep 1003 &) & )
setsid sh -c 'trap "setsid sleep 1005 & exit" TERM; trap "" HUP; sleep 1004 & wait' &
true
"#;

fn sleepers(env: &TestEnv) -> usize {
    env.processes().iter().filter(|(_, argv)| argv.starts_with("sleep 100")).count()
}

#[test]
fn no_child_survives_a_stop_an_exit_or_a_closed_pane() {
    let env = test_env();
    for (line, reason) in
        [("muster stop a", "stop"), ("muster send a exit", "exit"), ("tmux -L muster kill-pane", "terminal-closed")]
    {
        env.ok_with("run shell --name a --wait --prompt", &[ESCAPERS]);
        eventually("the children to start", || (sleepers(&env) == 4).then_some(()));
        env.sh(line);
        assert_eq!(env.ok("wait a")["end_reason"], reason);
        assert_eq!(sleepers(&env), 0);
        env.assert_nothing_left();
    }
}

#[test]
fn a_process_that_ignores_signals_is_killed() {
    let env = test_env();
    env.ok("run shell --kind task --name a --prompt 'trap \"\" TERM HUP; echo set; sleep 1000'");
    env.until_output("a", "set");
    env.ok("stop a");
    assert_eq!(env.ok("show a")["signal"], "SIGKILL");
}

#[test]
fn a_group_that_lost_its_supervisor_and_root_is_running_and_can_be_stopped() {
    let env = test_env();
    let record = env.ok("run shell --kind task --name a --prompt 'env -i sleep 1000 & echo $$; wait'");
    let root = env.until_output("a", "\n").trim().parse().unwrap();
    signal(pid(&record["supervisor_pid"]), SIGKILL);
    signal(root, SIGKILL);
    assert_eq!(env.ok("show a")["state"], "running");
    assert_eq!(env.ok("stop a")["state"], "stopped");
    env.assert_nothing_left();
}

#[test]
fn a_suspended_supervisor_does_not_block_a_stop() {
    let env = test_env();
    signal(pid(&env.ok("run shell --name a --host pty")["supervisor_pid"]), SIGSTOP);
    assert_eq!(env.ok("stop a")["state"], "stopped");
}

#[test]
fn a_launch_outlives_the_unconfined_launch_that_started_it() {
    for host in HOSTS {
        let env = test_env();
        env.ok("run shell --level normal --host pty --name first");
        ask(&env, "first", &format!("muster run shell --name second --on-exit true --host {host}"));
        env.ok("stop first");
        assert_eq!(ask(&env, "second", "echo alive"), "alive");
    }
}

#[test]
fn a_terminal_that_stops_reading_or_shrinks_blocks_nothing() {
    let env = test_env();
    let record = env.ok("run shell --name a --prompt 'yes ❤️界👨‍👩‍👧'");
    env.tmux(&["resize-window", "-x", "1", "-y", "1"]).exits(0);
    env.until_output("a", "界");
    let server = env.tmux(&["display", "-p", "#{pid}"]).out.trim().parse().unwrap();
    signal(server, SIGSTOP);
    let scrollback = || env.run("output a").exits(0).out.len();
    let before = scrollback();
    eventually("more output than any buffer holds", || (scrollback().abs_diff(before) > 1 << 20).then_some(()));
    assert!(is_alive(pid(&record["pid"])));
    assert_eq!(env.ok("stop a")["state"], "stopped");
    signal(server, nix::sys::signal::SIGCONT);
}

/// The ways to start a launch whose root is `sleep`, or a shell.
const KINDS: [&str; 3] = ["--host tmux", "--host pty", "--kind task --prompt 'sleep 1000'"];

#[test]
fn a_stop_at_each_step_of_a_start_leaves_nothing() {
    let env = test_env();
    for (kind, step) in KINDS.into_iter().flat_map(|kind| Checkpoints::OF_START.map(|step| (kind, step))) {
        let (checkpoints, launcher) = Checkpoints::watch(&env, &format!("run shell --name a {kind}"));
        let held = checkpoints.hold_at(step);
        assert_eq!(env.ok("stop a")["stopped"], true, "{kind} at {step}");
        drop(held);
        Finished::after(launcher).fails_with(&["stopped"]);
        assert_eq!(env.ok("show a")["state"], "stopped", "{kind} at {step}");
        env.assert_nothing_left();
    }
}

#[test]
fn a_killed_launcher_and_a_retry_never_make_two_agents() {
    let env = test_env();
    for (kind, step) in KINDS.into_iter().flat_map(|kind| Checkpoints::OF_START.map(|step| (kind, step))) {
        let line = format!("run shell --name a --request-key \"{kind} {step}\" {kind}");
        let (checkpoints, mut launcher) = Checkpoints::watch(&env, &line);
        let held = checkpoints.hold_at(step);
        launcher.kill().unwrap();
        launcher.wait().unwrap();
        drop(held);
        let retry = env.run(&line);
        let record = env.ok("show a");
        if record["state"] == "failed" {
            retry.fails_with(&["which is failed"]);
        } else {
            assert_eq!(retry.exits(0).json()["launch_id"], record["launch_id"]);
            assert_eq!(env.ok("stop --all").as_array().unwrap().len(), 1);
        }
        env.ok("prune");
        env.assert_nothing_left();
    }
}

#[test]
fn a_supervisor_killed_during_the_start_is_unknown_until_a_stop() {
    let env = test_env();
    let (checkpoints, launcher) = Checkpoints::watch(&env, "run shell --name a --kind task --prompt 'sleep 1000'");
    signal(checkpoints.hold_at("spawned").pid, SIGKILL);
    Finished::after(launcher).fails_with(&["an agent may be running", "muster stop"]);
    assert_eq!(env.ok("show a")["state"], "unknown");
    assert_eq!(env.ok("stop a")["state"], "stopped");
    env.assert_nothing_left();
}

#[test]
fn a_supervisor_killed_before_it_wrote_its_manifest_leaves_nothing() {
    let env = test_env();
    let (checkpoints, launcher) = Checkpoints::watch(&env, "run shell --name a");
    signal(checkpoints.hold_at("claimed").pid, SIGKILL);
    Finished::after(launcher).exits(1);
    env.write(format!("{}/.muster-owned", text(&env.ok("show a")["scratch"])), "");
    env.ok("stop a");
    env.assert_nothing_left();
}

#[test]
fn stopping_what_has_ended_keeps_its_state() {
    let env = test_env();
    env.run("run shell --name a --kind task --wait --prompt 'exit 7'").exits(1);
    let result = env.ok("stop a");
    assert_eq!((&result["stopped"], text(&result["state"])), (&Value::Bool(false), "exited"));
    assert_eq!(env.ok("wait a")["exit_code"], 7);
}

#[test]
fn a_reader_that_leaves_is_no_error() {
    let env = test_env();
    env.ok("run shell --name a --kind task --wait --prompt 'seq 200000'");
    for line in ["list", "list --format human", "output a", "answer a", "events", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(Finished::of(env.muster(line, &[]).stdout(writer)).exits(0).err, "", "{line}");
    }
}

#[test]
fn a_writer_killed_inside_a_transaction_loses_nothing() {
    let Some(sqlite) = muster_testbed::program("sqlite3") else { return };
    let env = test_env();
    env.ok("run shell --name a");
    let mut writer = env.command(sqlite);
    writer.arg(env.muster_home().join("registry.db")).stdin(std::process::Stdio::piped());
    let mut writer = writer.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let statements = b"BEGIN IMMEDIATE; DELETE FROM launches; SELECT 'inside';\n";
    std::io::Write::write_all(writer.stdin.as_mut().unwrap(), statements).unwrap();
    assert_eq!(BufReader::new(writer.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "inside");
    writer.kill().unwrap();
    writer.wait().unwrap();
    assert_eq!(env.ok("stop a")["stopped"], true);
}

#[test]
fn a_damaged_registry_is_named_and_kept() {
    let env = test_env();
    let path = env.write(env.muster_home().join("registry.db"), "not a database ".repeat(500));
    for line in ["list", "run shell", "stop --all", "prune"] {
        env.run(line).fails_with(&["registry.db is damaged", "left as it is"]);
    }
    assert_eq!(env.read(path), "not a database ".repeat(500));
}

#[test]
fn instant_tasks_keep_their_exit_codes_under_an_init_that_does_not_reap() {
    let env = test_env();
    let flags = if nix::unistd::geteuid().is_root() { "-pf" } else { "-cpf" };
    if env.sh(&format!("unshare {flags} --mount-proc true")).code != 0 {
        return does_not_apply::<()>("this user cannot make a pid namespace").unwrap_or_default();
    }
    env.config("max_concurrent = 30");
    let init = held(&env, "done");
    // Ten at a time: in an emulator, the last of thirty would wait longer for the registry than Muster allows.
    let launches = r#"seq 30 | xargs -P 10 -I N muster run shell --kind task --name tN --prompt "exit N" >/dev/null
        muster wait $(seq -f t%g 30); echo >../done"#;
    env.write("launches", launches);
    let records = env.sh(&format!("unshare {flags} --mount-proc sh -c 'sh ../launches & exec {init}'")).json();
    let codes: Vec<i64> =
        records.as_array().unwrap().iter().filter_map(|record| record["exit_code"].as_i64()).collect();
    assert_eq!(codes, (1..=30).collect::<Vec<_>>());
}

#[test]
fn a_shutdown_that_reaches_tmux_first_still_loses_the_session() {
    let env = test_env();
    let (checkpoints, launcher) = Checkpoints::watch(&env, "run shell --name a");
    let ending = std::thread::spawn(|| checkpoints.hold_at("swept"));
    Finished::after(launcher).exits(0);
    env.tmux(&["kill-server"]).exits(0);
    let held = ending.join().unwrap();
    signal(held.pid, SIGTERM);
    drop(held);
    assert_eq!(env.ok("wait a")["end_reason"], "signal");
}

#[test]
fn lost_sessions_are_resumed_once() {
    let env = test_env();
    let killed = env.ok("run shell --name killed --level work --host pty");
    let shut_down = env.ok("run shell --name shut-down");
    env.ok("run shell --name stopped");
    env.ok("stop stopped");
    signal(pid(&killed["supervisor_pid"]), SIGKILL);
    signal(pid(&shut_down["supervisor_pid"]), SIGTERM);
    assert_eq!(column(&env.ok("wait killed shut-down"), "end_reason"), ["lost", "signal"]);
    let resumed = env.ok("resume --lost");
    assert_eq!(column(&resumed, "name"), ["killed", "shut-down"]);
    assert_eq!([&resumed[0]["level"], &resumed[0]["host"]], ["work", "pty"]);
    assert_eq!(env.ok("resume --lost"), serde_json::json!([]));
    env.run("resume killed").fails_with(&["has not ended"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_real_time_signal_ends_a_launch() {
    let env = test_env();
    let record = env.run("run shell --kind task --wait --timeout 100 --prompt 'kill -40 $$'").exits(1).json();
    assert_eq!((text(&record["state"]), text(&record["signal"])), ("exited", "SIG40"));
    env.run("sandbox -- sh -c 'kill -40 $$'").exits(128 + 40);
}

#[test]
fn an_end_is_recorded_once_the_registry_is_free_again() {
    let env = test_env();
    let task = env.ok_with("run shell --name a --kind task --prompt", &[&crate::held(&env, "gate")]);
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    registry.execute_batch("BEGIN IMMEDIATE").unwrap();
    crate::release(&env, "gate");
    let state = env.muster_home().join("state").join(text(&task["launch_id"]));
    let gave_up = || env.read(state.join("supervisor.log")).contains("a change waits");
    muster_testbed::eventually("a write to time out", || gave_up().then_some(()));
    registry.execute_batch("COMMIT").unwrap();
    let record = env.ok("wait a");
    assert_eq!((text(&record["end_reason"]), record["exit_code"].as_i64()), ("exit", Some(0)));
}
