//! The built-in hosts, after a cleaner of `/tmp` has deleted their sockets.

use muster_testbed::{Finished, Terminal, TestEnv};

use crate::{answering_shell, test_env};

fn delete_sockets(env: &TestEnv) {
    env.sh(&format!("rm -rf {0}/tmux-* {0}/muster-*", env.path("").display())).exits(0);
}

fn server_pid(env: &TestEnv) -> String {
    env.tmux(&["display", "-p", "#{pid}"]).exits(0).out
}

#[test]
fn after_deleted_sockets_new_launches_join_the_same_tmux_server() {
    let env = test_env();
    answering_shell(&env, "tmux");
    let server = server_pid(&env);
    delete_sockets(&env);
    let launches: Vec<_> = (0..3).map(|_| env.spawn("run shell", &[])).collect();
    for launch in launches {
        Finished::after(launch).exits(0);
    }
    assert_eq!(server_pid(&env), server);
    assert_eq!(env.tmux(&["list-sessions"]).out.lines().count(), 4);
}

#[test]
fn after_deleted_sockets_a_person_attaches_in_tmux() {
    let env = test_env();
    env.ok("run shell --name a --wait --prompt 'echo be$()fore'");
    delete_sockets(&env);
    let terminal = Terminal::open(&env, "muster attach a");
    let screen = terminal.until_that("the session", |screen| screen.contains("before") || screen.contains("[exit"));
    assert!(screen.contains("before"), "{screen}");
    terminal.write("echo ty$()ped\r");
    terminal.until("typed");
}

#[test]
fn after_deleted_sockets_each_host_lists_launches_and_stops() {
    for host in ["tmux", "pty"] {
        let env = test_env();
        env.config(&format!("host = '{host}'"));
        let old = answering_shell(&env, host);
        delete_sockets(&env);
        assert_eq!(env.ok("list")[0]["launch_id"], old);
        assert_eq!(env.ok_with("stop", &[&old])["state"], "stopped");
        env.assert_nothing_left();
        answering_shell(&env, host);
    }
}
