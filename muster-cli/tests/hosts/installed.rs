//! Executables `muster-host-NAME` on `PATH`.

use muster_testbed::{TestEnv, program};
use serde_json::json;

use crate::{answering_shell, source, status, test_env};

fn with_host(name: &str, executable: &str) -> TestEnv {
    let env = test_env();
    std::os::unix::fs::symlink(source(executable), env.path(format!("bin/muster-host-{name}"))).unwrap();
    env
}

fn with_faulty(name: &str) -> TestEnv {
    with_host(name, "muster-core/tests/fixtures/faulty-host")
}

fn states(env: &TestEnv) -> Vec<String> {
    env.ok("list").as_array().unwrap().iter().map(|record| record["state"].as_str().unwrap().into()).collect()
}

#[test]
fn config_picks_a_shell_script_which_reads_its_own_table() {
    let Some(_) = program("jq").and(program("tmux")) else { return };
    let env = with_host("script", "examples/muster-host-script");
    assert_eq!(
        (&status(&env, "script")["available"], &status(&env, "script")["default"]),
        (&json!(true), &json!(false))
    );
    env.config("host = 'script'\n[hosts.script]\ncolour = 'red'\n");
    env.run("run shell").fails_with(&["the host script", "remove colour"]);
    env.config("host = 'script'\n");
    env.ok_with("stop", &[&answering_shell(&env, "script")]);
    assert_eq!(states(&env), ["stopped"]);
}

#[test]
fn a_faulty_start_leaves_a_failed_record_that_says_why() {
    let cases = [
        ("crashes", "out of cheese"),
        ("rubbish", "which is not a reply"),
        ("endless", "more than 1 MiB"),
        ("refuses", "no display"),
    ];
    for (name, expected) in cases {
        let env = with_faulty(name);
        env.run_with("run shell --host", &[name]).fails_with(&[name, expected]);
        assert_eq!(states(&env), ["failed"]);
        assert!(env.ok("list")[0]["error"].as_str().unwrap().contains(expected));
    }
}

#[test]
fn a_host_that_hangs_leaves_a_failed_record_and_no_process() {
    let env = with_faulty("hangs");
    env.run("run shell --host hangs").fails_with(&["muster-host-hangs", "did not finish"]);
    assert_eq!(states(&env), ["failed"]);
}

#[test]
fn a_host_that_only_claims_to_have_started_is_found_out() {
    let env = with_faulty("idle");
    env.run("run shell --host idle").fails_with(&["gone before it called"]);
    assert_eq!(states(&env), ["failed"]);
}

#[test]
fn another_version_is_refused_before_there_is_a_record() {
    let env = with_faulty("newer");
    env.run("run shell --host newer").fails_with(&["protocol 2", "upgrade Muster"]);
    assert_eq!(states(&env), [""; 0]);
    assert!(status(&env, "newer")["reason"].as_str().unwrap().contains("protocol 2"));
}

#[test]
fn a_built_in_host_is_not_replaced() {
    let env = with_faulty("pty");
    env.config("host = 'pty'\n");
    answering_shell(&env, "pty");
}

#[test]
fn a_session_can_be_stopped_after_its_host_was_removed() {
    let Some(_) = program("jq").and(program("tmux")) else { return };
    let env = with_host("script", "examples/muster-host-script");
    env.config("host = 'script'\n");
    let id = answering_shell(&env, "script");
    std::fs::remove_file(env.path("bin/muster-host-script")).unwrap();
    env.ok_with("stop", &[&id]);
    assert_eq!(states(&env), ["stopped"]);
}
