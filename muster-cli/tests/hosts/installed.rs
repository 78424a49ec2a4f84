//! Executables `muster-host-NAME` on `PATH`.

use muster_testbed::{Bed, program};
use serde_json::json;

use crate::{answering_shell, bed, source, status};

fn with_host(name: &str, executable: &str) -> Bed {
    let bed = bed();
    std::os::unix::fs::symlink(source(executable), bed.path(format!("bin/muster-host-{name}"))).unwrap();
    bed
}

fn with_faulty(name: &str) -> Bed {
    with_host(name, "muster-core/tests/fixtures/faulty-host")
}

fn states(bed: &Bed) -> Vec<String> {
    bed.ok("list").as_array().unwrap().iter().map(|record| record["state"].as_str().unwrap().into()).collect()
}

#[test]
fn config_picks_a_shell_script_which_reads_its_own_table() {
    let Some(_) = program("jq").and(program("tmux")) else { return };
    let bed = with_host("script", "examples/muster-host-script");
    assert_eq!(
        (&status(&bed, "script")["available"], &status(&bed, "script")["default"]),
        (&json!(true), &json!(false))
    );
    bed.config("host = 'script'\n[hosts.script]\ncolour = 'red'\n");
    bed.run("run shell").fails_with(&["the host script", "remove colour"]);
    bed.config("host = 'script'\n");
    bed.ok_with("stop", &[&answering_shell(&bed, "script")]);
    assert_eq!(states(&bed), ["stopped"]);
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
        let bed = with_faulty(name);
        bed.run_with("run shell --host", &[name]).fails_with(&[name, expected]);
        assert_eq!(states(&bed), ["failed"]);
        assert!(bed.ok("list")[0]["error"].as_str().unwrap().contains(expected));
    }
}

#[test]
fn a_host_that_hangs_leaves_a_failed_record_and_no_process() {
    let bed = with_faulty("hangs");
    bed.run("run shell --host hangs").fails_with(&["muster-host-hangs", "did not finish"]);
    assert_eq!(states(&bed), ["failed"]);
}

#[test]
fn a_host_that_only_claims_to_have_started_is_found_out() {
    let bed = with_faulty("idle");
    bed.run("run shell --host idle").fails_with(&["gone before it called"]);
    assert_eq!(states(&bed), ["failed"]);
}

#[test]
fn another_version_is_refused_before_there_is_a_record() {
    let bed = with_faulty("newer");
    bed.run("run shell --host newer").fails_with(&["protocol 2", "upgrade Muster"]);
    assert_eq!(states(&bed), [""; 0]);
    assert!(status(&bed, "newer")["reason"].as_str().unwrap().contains("protocol 2"));
}

#[test]
fn a_built_in_host_is_not_replaced() {
    let bed = with_faulty("pty");
    bed.config("host = 'pty'\n");
    answering_shell(&bed, "pty");
}

#[test]
fn a_session_can_be_stopped_after_its_host_was_removed() {
    let Some(_) = program("jq").and(program("tmux")) else { return };
    let bed = with_host("script", "examples/muster-host-script");
    bed.config("host = 'script'\n");
    let id = answering_shell(&bed, "script");
    std::fs::remove_file(bed.path("bin/muster-host-script")).unwrap();
    bed.ok_with("stop", &[&id]);
    assert_eq!(states(&bed), ["stopped"]);
}
