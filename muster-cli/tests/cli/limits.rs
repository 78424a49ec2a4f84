//! What ends a launch by the clock, and what runs afterwards.

use muster_testbed::{Finished, Terminal, signal};
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::{HOSTS, pid, test_env};

#[test]
fn a_broken_config_stops_neither_the_ttl_nor_a_stop() {
    let env = test_env();
    env.ok("run shell --name timed --ttl 1s");
    env.ok("run shell --name other");
    env.config("this is = not [toml");
    assert_eq!(env.ok("wait timed")["end_reason"], "ttl");
    assert_eq!(env.ok("stop other")["stopped"], true);
}

#[test]
fn a_session_is_not_idle_while_it_works_or_is_watched() {
    let env = test_env();
    for host in HOSTS {
        env.ok_with("run shell --name busy --idle-timeout 1s --prompt 'sleep 1000' --host", &[host]);
        env.ok_with("run shell --name watched --idle-timeout 1s --prompt 'echo seen; sleep 1000' --host", &[host]);
        let terminal = Terminal::open(&env, "muster attach watched");
        terminal.until("seen");
        env.ok("interrupt watched");
        // Its end is the clock: it was left alone later, and for longer.
        env.ok_with("run shell --name alone --idle-timeout 2s --host", &[host]);
        assert_eq!(env.ok("wait alone")["end_reason"], "idle-timeout");
        assert_eq!(crate::column(&env.ok("list --live"), "name"), ["busy", "watched"]);
        drop(terminal);
        assert_eq!(env.ok("wait watched")["end_reason"], "idle-timeout");
        env.ok("stop busy");
    }
}

#[test]
fn a_caller_that_gives_up_stops_its_task() {
    let env = test_env();
    let ran = env.run("run shell --kind task --wait --timeout 0.2 --prompt 'sleep 1000'").exits(124);
    assert_eq!(ran.json()["end_reason"], "timeout");
    let launcher = env.spawn("run shell --kind task --name a --wait --prompt 'echo begun; sleep 1000'", &[]);
    env.until_output("a", "begun");
    signal(launcher.id() as i32, SIGTERM);
    Finished::after(launcher).exits(143);
    assert_eq!(env.ok("show a")["state"], "stopped");
}

#[test]
fn on_exit_runs_once_on_every_kind_of_end() {
    let env = test_env();
    env.config("[runtimes.broken]\ncommand = ['false']\nready = '^>'");
    let hook = ["--on-exit", "echo $MUSTER_NAME $MUSTER_STATE $MUSTER_EXIT_CODE >>ends"];
    env.ok_with("run shell --name a --kind task --prompt 'exit 3'", &hook);
    env.ok_with("run shell --name b", &hook);
    env.ok("stop b");
    env.run_with("run broken --name c", &hook).exits(1);
    signal(pid(&env.ok_with("run shell --name d", &hook)["supervisor_pid"]), SIGKILL);
    for name in ["a", "b", "c", "d"] {
        env.until(name, |record| record["on_exit"]["result"] == "exit status: 0");
    }
    let ends = env.read("work/ends");
    let mut ends: Vec<&str> = ends.lines().collect();
    ends.sort_unstable();
    assert_eq!(ends, ["a exited 3", "b stopped", "c failed 1", "d exited"]);
}

#[test]
fn nohup_keeps_a_waiting_caller_from_a_hangup() {
    let env = test_env();
    let script = format!("echo begun; {}", crate::held(&env, "gate"));
    let mut caller = env.command("nohup");
    caller.args(["muster", "run", "shell", "--kind", "task", "--name", "a", "--wait", "--prompt", &script]);
    let caller = caller.stdout(std::process::Stdio::piped()).spawn().unwrap();
    env.until_output("a", "begun");
    signal(caller.id() as i32, nix::sys::signal::SIGHUP);
    crate::release(&env, "gate");
    assert_eq!(Finished::after(caller).exits(0).json()["end_reason"], "exit");
}
