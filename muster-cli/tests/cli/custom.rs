//! `[runtimes.NAME]`: a terminal agent that is known only by its screen.

use muster_testbed::{Bed, program};

use crate::{HOSTS, ask, bed, text};

/// A bed with the runtime `muse`, which has `fault`.
fn with_muse(fault: &str) -> Option<Bed> {
    let (node, bed) = (program("node")?, bed());
    let command = serde_json::json!([node, bed.write("muse.mjs", include_str!("muse.mjs")), fault]);
    bed.config(&format!(
        r#"level = "work"
        [runtimes.muse]
        command = {command}
        task_command = ["sh", "-c", "echo $GREETING $(cat)"]
        ready = '^> ?$'
        busy = 'esc to interrupt'
        waiting = 'Allow this\?'
        refused = 'Message not sent'
        approve = "y"
        deny = "n"
        env = {{ GREETING = "hello" }}"#
    ));
    Some(bed)
}

fn taken(bed: &Bed) -> Vec<String> {
    bed.read("work/taken").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn it_holds_turns_waits_and_is_interrupted() {
    for host in HOSTS {
        let Some(bed) = with_muse("none") else { return };
        assert_eq!(bed.ok_with("run muse --name a --wait --prompt one --host", &[host])["answer"], "heard one");
        assert_eq!(ask(&bed, "a", "one"), "heard one");
        assert_eq!(ask(&bed, "a", "two\nlines"), "heard two\nlines");
        for (verb, answer) in [("approve", "allowed\n"), ("deny", "denied by \"n\"\n")] {
            bed.ok("send a ask");
            let record = bed.ok("wait a --until idle");
            assert_eq!(record["waiting_for"]["detail"], "Allow this? y/n");
            bed.run("send a y").fails_with(&["not delivered", "waits for a person"]);
            bed.run_with(verb, &["a", "another"]).fails_with(&["not the one"]);
            bed.ok_with(verb, &["a", text(&record["waiting_for"]["request"])]);
            bed.until("a", |record| record["state"] == "idle");
            assert_eq!(bed.run("answer a").out, answer);
        }
        bed.ok("send a work");
        assert_eq!(bed.ok("show a")["state"], "busy");
        bed.ok("interrupt a");
        assert_eq!(bed.ok("show a")["last_turn"]["outcome"], "interrupted");
        assert_eq!(taken(&bed), ["one", "one", "two\nlines", "ask", "ask", "work"]);
    }
}

#[test]
fn it_runs_as_a_task() {
    let Some(bed) = with_muse("none") else { return };
    assert_eq!(bed.ok("run muse --kind task --wait --prompt you")["answer"], "hello you");
    bed.run("run muse --model big").fails_with(&["`--model` does not apply"]);
}

#[test]
fn a_swallowed_enter_a_refusal_and_a_slow_answer_each_give_one_submission() {
    for fault in ["swallows-enter", "refuses", "is-slow"] {
        let Some(bed) = with_muse(fault) else { return };
        bed.ok("run muse --name a");
        assert_eq!(ask(&bed, "a", "do it"), "heard do it", "{fault}");
        assert_eq!(taken(&bed), ["do it"], "{fault}");
    }
}

#[test]
fn a_message_that_is_never_taken_is_withdrawn() {
    for (fault, why) in [("ignores-enter", "ignored Enter"), ("refuses-for-good", "kept refusing")] {
        let Some(bed) = with_muse(fault) else { return };
        bed.ok("run muse --name a");
        bed.run("send a 'do it' --timeout 5").fails_with(&["not delivered", why, "A retry is safe"]);
        assert!(!bed.run("output a").out.contains("do it"));
        assert_eq!(taken(&bed), [""; 0]);
    }
}

#[test]
fn nothing_is_typed_into_a_dialog_at_the_start() {
    let Some(bed) = with_muse("starts-with-a-dialog") else { return };
    bed.run("run muse --name a --prompt yes").fails_with(&["stopped at a dialog", "Allow this?"]);
    assert_eq!(bed.run("output a").out, "Allow this? y/n\n");
}
