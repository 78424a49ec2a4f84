//! No stalled process, held lock or deleted socket freezes an agent, or makes a command outstay its `--timeout`.
//!
//! No test here reads a clock. The fault lasts until the command has returned, so one that outwaits it never does.

use std::path::Path;

use muster_testbed::{Finished, Terminal, TestEnv, eventually, signal};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};

use crate::{HOSTS, ask, held, pid, release, test_env, text};

fn hold_registry(env: &TestEnv) -> rusqlite::Connection {
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    registry.execute_batch("BEGIN IMMEDIATE").unwrap();
    registry
}

/// What its supervisor logs once a write has waited for half a minute.
fn has_outwaited_a_write(env: &TestEnv, launch: &serde_json::Value) -> bool {
    let log = env.muster_home().join("state").join(text(&launch["launch_id"])).join("supervisor.log");
    env.read(log).contains("held by another process")
}

#[test]
fn a_session_goes_on_while_the_registry_is_held_and_each_turn_is_recorded_later() {
    let env = test_env();
    let launch = env.ok("run shell --name a --host pty");
    let terminal = Terminal::open(&env, "muster attach a");
    terminal.until("$");
    let registry = hold_registry(&env);
    for word in ["one", "two"] {
        assert_eq!(ask(&env, "a", &format!("echo {word}")), word);
    }
    terminal.write("echo ty$()ped\r");
    terminal.until("typed");
    assert!(!has_outwaited_a_write(&env, &launch));
    assert_eq!(env.ok("show a")["turns"], 0);
    drop(registry);
    env.until("a", |record| record["turns"] == 2 && record["state"] == "idle");
    assert_eq!(env.run("events").exits(0).out.matches(r#""turn_ended":true"#).count(), 2);
}

#[test]
fn a_held_registry_keeps_no_command_past_its_timeout() {
    let env = test_env();
    let dead = env.ok("run shell --name dead --host pty");
    let timed = env.spawn("run shell --name timed --kind task --wait --timeout 3 --prompt 'echo on; sleep 1000'", &[]);
    env.until_output("timed", "on");
    let launch = env.until("timed", |record| record["state"] == "running");
    let registry = hold_registry(&env);
    signal(pid(&dead["supervisor_pid"]), SIGKILL);
    assert_eq!(env.ok("wait dead --timeout 100")["end_reason"], "lost");
    env.run("run shell --kind task --wait --timeout 0.2 --prompt true").exits(75);
    Finished::after(timed).exits(124);
    assert!(!has_outwaited_a_write(&env, &launch));
    drop(registry);
    assert_eq!(env.ok("wait timed")["end_reason"], "timeout");
}

#[test]
fn a_registry_that_is_taken_during_the_start_keeps_no_launcher_and_loses_no_launch() {
    let env = test_env();
    env.init_git();
    env.config(&format!("worktree.setup = '{}'", held(&env, "gate")));
    let line = "run shell --name a --kind task --level work --worktree --wait --timeout 0.5 --prompt 'echo ran'";
    let launcher = env.spawn(line, &[]);
    let gate = std::fs::File::create(env.path("gate")).unwrap();
    let registry = hold_registry(&env);
    drop(gate);
    Finished::after(launcher).fails_with(&["held by another process", "may go on"]);
    drop(registry);
    assert_eq!(env.ok("wait a")["exit_code"], 0);
}

#[test]
fn a_send_to_a_suspended_supervisor_gives_up_and_is_not_delivered_later() {
    let env = test_env();
    // tmux would continue it.
    let supervisor = pid(&env.ok("run shell --name a --level work --host pty")["supervisor_pid"]);
    signal(supervisor, SIGSTOP);
    // A shorter time than a supervisor that answers is given, so only noticing the stall ends it first.
    env.sh("timeout 9 muster send a --timeout 0.1 'touch late'").fails_with(&["delivery unknown"]);
    signal(supervisor, SIGCONT);
    assert_eq!(ask(&env, "a", "ls"), "");
}

#[test]
fn a_send_to_a_suspended_agent_gives_up() {
    let mut env = test_env();
    let Some(_model_guard) = env.with_agents() else { return };
    // A supervisor would continue a child of its own.
    let wrapper = env.install("wrapper", "#!/bin/sh\ncodex \"$@\"\nexit\n");
    env.ok_with("run codex --level normal --name a --executable", &[wrapper.to_str().unwrap()]);
    let is_server = |argv: &str| argv.contains("/bin/codex app-server ") && argv.contains("/vendor/");
    let (server, _) = env.processes().into_iter().find(|(_, argv)| is_server(argv)).unwrap();
    signal(server, SIGSTOP);
    env.run("send a --timeout 0.1 hello").fails_with(&["delivery unknown", "did not reply in time"]);
    signal(server, SIGCONT);
}

#[test]
fn sessions_heal_after_their_sockets_are_deleted() {
    for host in HOSTS {
        let env = test_env();
        env.ok_with("run shell --name a --host", &[host]);
        std::fs::remove_dir_all(env.run_dir()).unwrap();
        assert_eq!(ask(&env, "a", "echo kept >$TMPDIR/file; cat $TMPDIR/file"), "kept");
        std::fs::remove_dir_all(env.run_dir()).unwrap();
        Terminal::open(&env, "muster attach a").until("kept");
    }
}

#[test]
fn a_task_gets_its_scratch_directory_back_with_nobody_asking() {
    let env = test_env();
    let script = format!("echo $TMPDIR; {}; echo kept >$TMPDIR/file; cat $TMPDIR/file", held(&env, "gate"));
    env.ok_with("run shell --name a --kind task --prompt", &[&script]);
    let temporary = env.until_output("a", "\n");
    std::fs::remove_dir_all(env.run_dir()).unwrap();
    eventually("the link to come back", || Path::new(temporary.trim()).is_dir().then_some(()));
    release(&env, "gate");
    assert_eq!(env.ok("wait a")["exit_code"], 0);
    assert!(env.run("answer a").out.ends_with("kept\n"));
}

#[test]
fn a_task_keeps_the_start_and_the_end_of_endless_output() {
    let env = test_env();
    env.config("history.max_output_mb = 1");
    let record =
        env.ok("run shell --name a --kind task --wait --prompt 'echo first; yes | head -c 20000000; echo last'");
    assert!(text(&record["answer"]).ends_with("y\nlast"));
    assert!(text(&record["error"]).contains("max_output_mb"), "{}", record["error"]);
    let output = env.run("output a").out;
    assert!(
        output.starts_with("first\ny\n") && output.ends_with("y\nlast\n") && output.contains("bytes were left out")
    );
    assert!(output.len() < 2 << 20);
}

#[test]
fn a_confined_process_commands_no_launch_even_where_the_socket_is_in_reach() {
    let env = test_env();
    env.config("[fence]\nnamespace = false\nlandlock_abi = 5\nguard_sockets = false");
    let target = env.ok("run shell --name target --level normal");
    let socket = std::fs::read_dir(env.run_dir()).unwrap().map(|entry| entry.unwrap().path());
    let socket = socket.into_iter().find(|path| path.extension().is_some_and(|end| end == "sock")).unwrap();
    let call = r#"{"version":1,"body":{"call":"stop","reason":"stop","error":null}}"#;
    env.write("call", format!("{call}\n"));
    let ask_to_stop = format!("socat -t 100 - UNIX-CONNECT:{} <../call", socket.display());
    let from_sandbox = env.run_with("sandbox -- sh -c", &[&ask_to_stop]).out;
    let from_launch = env.ok_with("run shell --kind task --wait --prompt", &[&ask_to_stop])["answer"].to_string();

    let orphan = format!("exec >$TMPDIR/reply; {}; {ask_to_stop}", held(&env, "gate"));
    let orphaned = env.ok_with("run shell --kind task --prompt", &[&orphan]);
    signal(pid(&orphaned["supervisor_pid"]), SIGKILL);
    release(&env, "gate");
    let reply = Path::new(text(&orphaned["scratch"])).join("w/tmp/reply");
    let from_orphan = eventually("the reply", || Some(env.read(&reply)).filter(|said| said.ends_with('\n')));
    for said in [from_sandbox, from_launch, from_orphan] {
        assert!(said.contains("a confined launch may not command a launch"), "{said}");
    }
    assert_eq!(env.ok("show target")["state"], target["state"]);
    assert!(env.sh(&ask_to_stop).out.contains("Ok"));
}
