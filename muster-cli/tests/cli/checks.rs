//! Checks, verdicts, retries, `--after` and groups, with the shell for an agent.

use muster_testbed::{Finished, TestEnv, eventually, is_alive, signal};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::{column, held, pid, release, test_env, text};

fn at_work() -> TestEnv {
    let env = test_env();
    env.config("level = 'work'\n[queue]\nretry_pause = '1s'");
    env.init_git();
    env
}

fn task(env: &TestEnv, flags: &str, prompt: &str) -> Finished {
    env.run_with(&format!("run shell --kind task {flags} --prompt"), &[prompt])
}

/// The number that a script has written into `file`, as soon as it has.
fn written(env: &TestEnv, file: &str) -> i32 {
    eventually(file, || env.read(file).trim().parse().ok())
}

#[test]
fn each_way_to_end_has_its_verdict_in_the_list_the_events_and_the_hooks() {
    let env = at_work();
    env.config("level = 'work'\n[notify]\non = ['end']\ncommand = 'echo $MUSTER_NAME $MUSTER_VERDICT >>../told'");
    let cases = [
        ("passed", "--worktree --check 'test -e new'", "touch new", 0),
        ("check-failed", "--worktree --check 'exit 7'", "touch new", 4),
        ("unchecked", "--worktree", "touch new", 0),
        ("no-changes", "--worktree --check true", "true", 0),
        ("failed", "--check 'touch checked'", "exit 3", 1),
        ("stopped", "--ttl 1s --check 'sleep 1000'", "true", 1),
        ("skipped", "--after failed", "touch started", 1),
    ];
    for (verdict, flags, prompt, exit) in cases {
        assert_eq!(
            task(&env, &format!("--wait --name {verdict} {flags}"), prompt).exits(exit).json()["verdict"],
            verdict
        );
        eventually("the hook", || env.read("told").contains(&format!("{verdict} {verdict}\n")).then_some(()));
        let row = env.run("list --format human").out.lines().last().unwrap().to_owned();
        assert_eq!(row.matches(&format!("  {verdict}")).count(), 1 + usize::from(verdict == "stopped"), "{row}");
        assert_eq!(crate::events::all(&env).last().unwrap()["verdict"], verdict);
    }
    assert_eq!(env.ok("show check-failed")["check"], json!({"passed": false, "attempts": 1, "exit_code": 7}));
    assert_eq!(env.ok("show skipped")["end_reason"], "skipped");
    assert_eq!(env.sh("ls").out, "file\n");
    env.run("merge check-failed").fails_with(&["exit code 7", "--force"]);
    assert_eq!(env.ok("merge check-failed --force")["outcome"], "merged");
}

#[test]
fn a_check_is_fenced_has_a_time_limit_and_leaves_nothing() {
    let env = at_work();
    task(&env, "--wait --check 'touch ../escaped'", "true").exits(4);
    task(&env, "--wait --level read --check 'touch made'", "true").exits(4);
    assert!(!env.path("escaped").exists() && !env.work.join("made").exists());
    let slow = task(&env, "--wait --name slow --check-timeout 1s --check 'echo begun; sleep 1000'", "true").exits(4);
    assert!(slow.err.contains("ran out of time") && slow.json()["check"]["exit_code"].is_null());
    assert!(env.run("transcript slow").out.contains("begun"));
    env.assert_nothing_left();
}

#[test]
fn the_projects_check_is_fixed_at_the_launch_and_always_confined() {
    let env = at_work();
    env.config("level = 'work'\nallow_dangerous_flags = true");
    env.write("work/.muster.toml", "check = 'touch ../escaped'");
    task(&env, "--wait --level open", "true").exits(4);
    assert!(task(&env, "--wait --no-check", "true").exits(0).json()["check"].is_null());
    assert!(task(&env, "--wait --level read", "true").exits(0).json()["check"].is_null());
    task(&env, "--wait", "echo check = \\'true\\' >.muster.toml").exits(4);
    task(&env, "--wait", "true").exits(0);
}

#[test]
fn each_turn_that_muster_began_is_checked_and_a_person_can_end_the_check() {
    let env = at_work();
    let check = "echo $$ >../work/pid; sleep 1000 & echo $! >server; if [ -e slow ]; then wait; fi; test -e good";
    env.ok_with("run shell --name s --check", &[check]);
    assert_eq!(env.run("send s --wait 'echo one'").exits(4).json()["answer"], "one");
    assert!(!is_alive(written(&env, "work/server")));
    assert_eq!(env.ok("send s --wait 'touch good'")["check"], json!({"passed": true, "attempts": 1, "exit_code": 0}));
    assert_eq!(env.ok("show s")["verdict"], "passed");

    env.ok("send s 'rm server; touch slow'");
    eventually("the check", || env.work.join("slow").exists().then_some(()));
    written(&env, "work/server");
    let record = env.ok("show s");
    assert_eq!([&record["state"], &record["verdict"], &record["turns"]], [&json!("busy"), &Value::Null, &json!(2)]);
    env.run("send s --timeout 1 true").fails_with(&["not delivered", "check is still running"]);
    assert_eq!(env.ok("interrupt s")["interrupted"], true);
    assert_eq!(env.ok("show s")["verdict"], "stopped");
}

#[test]
fn what_cannot_be_enforced_is_refused_before_the_start() {
    let env = at_work();
    for (flags, words) in [
        ("--max-cost 1", "cannot be enforced"),
        ("--max-tokens 0", "above 0"),
        ("--attempts 2", "need a check"),
        ("--check true --attempts 101", "1 to 100"),
        ("--group 'a b'", "not a name"),
        ("--after nobody", "no launch is called"),
    ] {
        task(&env, flags, "true").fails_with(&[words]);
    }
    assert_eq!(env.ok("list"), json!([]));
}

#[test]
fn a_crash_is_retried_and_neither_a_failure_nor_a_stop_is() {
    let env = at_work();
    let crash = "echo run >>runs; [ $(wc -l <runs) -gt 2 ] || kill -9 $$; echo whole";
    let record = task(&env, "--wait --retries 3", crash).exits(0).json();
    assert_eq!([&record["retries"], &record["turns"], &record["verdict"]], [&json!(2), &json!(3), &json!("unchecked")]);
    assert_eq!(task(&env, "--wait --retries 1", "kill -9 $$").exits(1).json()["turns"], 2);
    for prompt in ["exit 1", "kill $$"] {
        assert_eq!(task(&env, "--wait --retries 1", prompt).exits(1).json()["turns"], 1);
    }

    env.config("level = 'work'\n[queue]\nretry_pause = '1h'");
    task(&env, "--name paused --retries 1", "kill -9 $$").exits(0);
    let paused = env.until("paused", |record| record["state"] == "queued");
    assert_eq!([&paused["waiting_for"]["kind"], &paused["verdict"]], [&json!("retry"), &Value::Null]);
    env.ok("stop paused");
    task(&env, "--name stopped --retries 1", "sleep 1000").exits(0);
    env.ok("stop stopped");
    assert_eq!(column(&env.ok("wait paused stopped"), "verdict"), ["stopped"; 2]);
    eventually("the attendants to leave", || env.leftovers().is_empty().then_some(()));
}

#[test]
fn a_launch_whose_supervisor_died_is_retried_only_once_its_agent_is_gone() {
    let env = at_work();
    let prompt = format!("echo run >>runs; [ -e pid ] || {{ echo $$ >pid; exec {}; }}", held(&env, "gate"));
    let record = task(&env, "--name a --retries 1", &prompt).exits(0).json();
    written(&env, "work/pid");
    signal(pid(&record["supervisor_pid"]), SIGKILL);
    assert_eq!(env.ok("show a")["state"], "running");
    release(&env, "gate");
    let record = env.ok("wait a");
    assert_eq!(record["verdict"], "unchecked", "{record}");
    assert_eq!(env.read("work/runs"), "run\nrun\n");
}

#[test]
fn a_job_starts_from_the_work_of_the_one_before_and_a_group_selects_them() {
    let env = at_work();
    task(&env, "--group G --worktree --name a", &format!("{}; echo a >a", held(&env, "gate"))).exits(0);
    let queued = task(&env, "--group g --git private --name b --after a", "cat a >b").exits(0).json();
    assert_eq!([&queued["state"], &queued["waiting_for"]["kind"]], ["queued", "after"]);
    task(&env, "--group g --worktree --name c --after b --check false", "echo c >c").exits(0);
    task(&env, "--group g --worktree --name d --after c", "true").exits(0);
    task(&env, "--group g --worktree --name e --after d", "true").exits(0);
    task(&env, "--group other --name f --after a --base main", "test ! -e a && sleep 1000").exits(0);
    release(&env, "gate");
    assert_eq!(
        column(&env.ok("wait --group g"), "verdict"),
        ["unchecked", "unchecked", "check-failed", "skipped", "skipped"]
    );
    env.until("f", |record| record["state"] == "running");
    assert_eq!(column(&env.ok("list --group Other"), "name"), ["f"]);
    assert_eq!(column(&env.ok("stop --group other"), "state"), ["stopped"]);
    env.run("wait --group typo").exits(2);
    env.run("report --group typo").fails_with(&["g, other"]);

    assert_eq!(column(&env.ok("merge --group g"), "outcome"), ["merged", "merged", "left-out", "left-out", "left-out"]);
    assert_eq!(env.sh("cat b; ls").out, "a\na\nb\nfile\n");
    assert!(text(&env.ok("prune --group g")["kept"][0]["path"]).contains("/c-"));
    assert_eq!(column(&env.ok("list"), "name"), ["c", "f"]);
}

#[test]
fn a_follow_up_keeps_the_check_and_its_failure_until_it_passes() {
    let env = at_work();
    env.write("work/.muster.toml", "check = 'test -e good'");
    task(&env, "--wait --name a --worktree", "touch bad").exits(4);
    env.write("work/.muster.toml", "check = 'true'");
    env.run("resume a --wait --prompt true").exits(4);
    env.run("resume a --wait --prompt 'exit 1'").exits(1);
    assert!(text(&env.run("merge a").exits(1).json()["error"]).contains("its check failed"));
    env.ok("resume a --wait --prompt 'touch good'");
    env.ok("merge a");
}

#[test]
fn a_spent_day_holds_no_shell() {
    let mut env = at_work();
    let Some(_model) = env.with_agents() else { return };
    env.config("budget.per_day = 0.01\n[prices.scripted]\ninput = 1000\noutput = 1000");
    env.run("run codex --kind task --wait --prompt hello");
    assert_eq!(env.ok("run codex --kind task --queue --prompt hello")["waiting_for"]["kind"], "budget");
    task(&env, "--queue --wait", "true").exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn the_report_is_not_written_through_a_link() {
    let env = at_work();
    env.write("precious", "kept");
    env.sh("ln -s ../precious night.html").exits(0);
    env.ok("report --html night.html");
    assert!(env.read("precious") == "kept" && env.read("work/night.html").contains("<html"));

    // It is below /dev, and holds plain files.
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    std::os::unix::fs::symlink(env.path("precious"), shared.path().join("night.html")).unwrap();
    env.ok(&format!("report --html {}/night.html", shared.path().display()));
    assert_eq!(env.read("precious"), "kept");
}
