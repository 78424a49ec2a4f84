//! `[runtimes.NAME]`: a terminal agent that is known only by its screen.

use muster_testbed::{TestEnv, program};

use crate::{HOSTS, ask, test_env, text};

/// An environment with the runtime `muse`, which has `fault`.
fn with_muse(fault: &str) -> Option<TestEnv> {
    let (node, env) = (program("node")?, test_env());
    let command = serde_json::json!([node, env.write("muse.mjs", include_str!("muse.mjs")), fault]);
    env.config(&format!(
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
    Some(env)
}

fn taken(env: &TestEnv) -> Vec<String> {
    env.read("work/taken").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn it_holds_turns_waits_and_is_interrupted() {
    for host in HOSTS {
        let Some(env) = with_muse("none") else { return };
        assert_eq!(env.ok_with("run muse --name a --wait --prompt one --host", &[host])["answer"], "heard one");
        assert_eq!(ask(&env, "a", "one"), "heard one");
        assert_eq!(ask(&env, "a", "two\nlines"), "heard two\nlines");
        for (verb, answer) in [("approve", "allowed\n"), ("deny", "denied by \"n\"\n")] {
            env.ok("send a ask");
            let record = env.ok("wait a --until idle");
            assert_eq!(record["waiting_for"]["detail"], "Allow this? y/n");
            env.run("send a y").fails_with(&["not delivered", "waits for a person"]);
            env.run_with(verb, &["a", "another"]).fails_with(&["not the one"]);
            env.ok_with(verb, &["a", text(&record["waiting_for"]["request"])]);
            env.until("a", |record| record["state"] == "idle");
            assert_eq!(env.run("answer a").out, answer);
        }
        env.ok("send a work");
        assert_eq!(env.ok("show a")["state"], "busy");
        env.ok("interrupt a");
        assert_eq!(env.ok("show a")["last_turn"]["outcome"], "interrupted");
        assert_eq!(taken(&env), ["one", "one", "two\nlines", "ask", "ask", "work"]);
    }
}

#[test]
fn it_runs_as_a_task() {
    let Some(env) = with_muse("none") else { return };
    assert_eq!(env.ok("run muse --kind task --wait --prompt you")["answer"], "hello you");
    env.run("run muse --model big").fails_with(&["`--model` does not apply"]);
}

#[test]
fn a_swallowed_enter_a_refusal_and_a_slow_answer_each_give_one_submission() {
    for fault in ["swallows-enter", "refuses", "is-slow"] {
        let Some(env) = with_muse(fault) else { return };
        env.ok("run muse --name a");
        assert_eq!(ask(&env, "a", "do it"), "heard do it", "{fault}");
        assert_eq!(taken(&env), ["do it"], "{fault}");
    }
}

#[test]
fn a_message_that_is_never_taken_is_withdrawn() {
    for (fault, why) in [("ignores-enter", "ignored Enter"), ("refuses-for-good", "kept refusing")] {
        let Some(env) = with_muse(fault) else { return };
        env.ok("run muse --name a");
        env.run("send a 'do it' --timeout 5").fails_with(&["not delivered", why, "A retry is safe"]);
        assert!(!env.run("output a").out.contains("do it"));
        assert_eq!(taken(&env), [""; 0]);
    }
}

#[test]
fn nothing_is_typed_into_a_dialog_at_the_start() {
    let Some(env) = with_muse("starts-with-a-dialog") else { return };
    env.run("run muse --name a --prompt yes").fails_with(&["stopped at a dialog", "Allow this?"]);
    assert_eq!(env.run("output a").out, "Allow this? y/n\n");
}

#[test]
fn a_turn_with_no_sign_of_work_is_not_completed() {
    let Some(env) = with_muse("ignores-it") else { return };
    let record = env.run("run muse --wait --prompt one").fails_with(&["`busy` under [runtimes.muse]"]).json();
    assert_eq!([&record["last_turn"]["outcome"], &record["answer"]], ["failed", ""]);
}
