//! `muster batch`, with the shell for an agent.

use muster_testbed::{Finished, Terminal, TestEnv, eventually, signal};
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::{column, held, release, test_env};

const DEFAULTS: &str = "[defaults]\nruntime = 'shell'\n";

fn with_batch(jobs: &[(&str, &str, &str)]) -> TestEnv {
    let env = test_env();
    env.init_git();
    let job =
        |(name, prompt, more): &(&str, &str, &str)| format!("[[jobs]]\nname = '{name}'\nprompt = '{prompt}'\n{more}\n");
    env.write("work/night.toml", DEFAULTS.to_owned() + &jobs.iter().map(job).collect::<String>());
    env
}

fn actions(batch: &Value) -> Vec<String> {
    column(&batch["jobs"], "action")
}

#[test]
fn a_fault_anywhere_in_the_file_is_refused_with_its_line_and_starts_nothing() {
    let env = with_batch(&[]);
    env.write("secret", "words");
    env.sh("ln -s ../secret link.md; git branch muster/night-taken").exits(0);
    for (rest, words) in [
        ("name = 'b'\npromt = 'x'", ["line 8", "`prompt`"]),
        ("name = 'A'\nprompt = 'x'", ["line 6", "used already"]),
        ("name = 'b'\nprompt_file = 'missing.md'", ["line 8", "missing.md"]),
        ("name = 'b'\nprompt_file = 'link.md'", ["line 8", "not a file inside"]),
        ("name = 'b'\nprompt = 'x'\nafter = 'c'\n[[jobs]]\nname = 'c'\nprompt = 'x'\nafter = 'b'", ["line ", "cycle"]),
        ("name = 'b'\nprompt = 'x'\nafter = 'z'", ["line 6", "no such job"]),
        ("name = 'b'\nattempts = 'many'", ["line 8", "`attempts` is wrong"]),
        ("name = 'b'", ["line 6", "needs `--prompt`"]),
        ("prompt = 'x'", ["line 6", "needs a `name`"]),
        ("name = 'b'\nprompt = 'x'\nbase = 'nowhere'", ["line 6", "nowhere"]),
        ("name = 'b'\nprompt = 'x'\nruntime = 'claude'", ["line 6", "claude"]),
        ("name = 'taken'\nprompt = 'x'", ["line 6", "muster/night-taken"]),
        ("name = 'b'\nprompt = 'x'\nbranch = 'muster/night-a'", ["line 6", "another job"]),
        ("name = ", ["line 7", "[[jobs]]"]),
        ("level = 'open'", ["line 7", "outside the fence"]),
        ("sandbox = 'full-access'", ["line 7", "outside the fence"]),
        ("git = 'shared'", ["line 7", "outside the fence"]),
        ("on-exit = 'touch x'", ["line 7", "outside the fence"]),
        ("writable = ['~']", ["line 7", "outside the fence"]),
        ("executable = '/bin/sh'", ["line 7", "outside the fence"]),
    ] {
        env.write("work/night.toml", format!("{DEFAULTS}[[jobs]]\nname = 'a'\nprompt = 'true'\n[[jobs]]\n{rest}\n"));
        env.run("batch night.toml").fails_with(&words);
    }
    assert_eq!(env.ok("list"), json!([]));
}

#[test]
fn ten_thousand_jobs_are_taken_and_one_more_is_refused() {
    let env = with_batch(&[]);
    let write = |count: usize| {
        let jobs = (1..count).rev().map(|n| format!("[[jobs]]\nname = 'j{n}'\nafter = 'j{}'\n", n - 1));
        env.write(
            "work/night.toml",
            format!("{DEFAULTS}prompt = 'true'\n{}[[jobs]]\nname = 'j0'", jobs.collect::<String>()),
        );
    };
    write(10_000);
    assert_eq!(
        column(&env.ok("batch night.toml --dry-run")["jobs"], "name"),
        Vec::from_iter((0..10_000).map(|n| format!("j{n}")))
    );
    write(10_001);
    env.run("batch night.toml").fails_with(&["limit is 10000"]);
    assert_eq!(env.ok("list"), json!([]));
}

#[test]
fn a_directory_of_prompts_runs_with_the_flags_and_shows_progress() {
    let env = with_batch(&[]);
    env.write("home/Tickets/01 First.md", "\u{feff}echo one >one\r\n");
    env.write("home/Tickets/second.TXT", "echo two >two");
    env.write("home/Tickets/README.md", "exit 1");
    env.run("batch ~/Tickets").fails_with(&["--runtime"]);
    let terminal = Terminal::open(
        &env,
        "muster batch ~/Tickets/ --runtime shell --check 'test -e one' --on-exit 'echo $MUSTER_GROUP >>../told' --wait",
    );
    let screen = terminal.until("[exit 4]");
    assert!(
        screen.contains("[muster] second  check-failed") && screen.contains("2 jobs: 1 check-failed, 1 passed"),
        "{screen}"
    );
    let record = env.ok("show 01-first");
    assert_eq!(
        [&record["group"], &record["level"], &record["worktree"]["git"], &record["kind"]],
        ["tickets", "work", "private", "task"]
    );
    eventually("the hooks", || (env.read("told") == "tickets\ntickets\n").then_some(()));
}

#[test]
fn two_runs_at_once_start_each_job_once_and_a_later_one_adds_only_what_is_new() {
    let env = with_batch(&[
        ("b", "cat a >>b", "after = 'a'"),
        ("a", "echo a >>a", ""),
        ("c", "exit 1", ""),
        ("d", "true", "after = 'c'"),
    ]);
    let runs = [env.spawn("batch night.toml", &[]), env.spawn("batch night.toml", &[])]
        .map(|run| Finished::after(run).exits(0).json());
    assert_eq!(runs.iter().flat_map(actions).filter(|action| action == "start").count(), 4);
    assert_eq!(column(&env.ok("wait --group night"), "verdict"), ["unchecked", "unchecked", "failed", "skipped"]);
    env.sh("printf '[[jobs]]\nname = \"e\"\nprompt = \"cat b >e\"\nafter = \"b\"' >>night.toml").exits(0);
    assert_eq!(actions(&env.ok("batch night.toml")), ["done", "done", "done", "done", "start"]);
    env.ok("wait e");
    assert_eq!(env.run("exec e cat e").out, "a\n");
    // Once its agent's own failure is mended, what was skipped can start.
    env.ok("resume c --wait --prompt true");
    assert_eq!(actions(&env.ok("batch night.toml")), ["done", "done", "done", "start", "done"]);
    assert_eq!(env.ok("wait d")["verdict"], "no-changes");
}

#[cfg(target_os = "linux")]
#[test]
fn a_kill_at_any_step_of_a_start_doubles_no_job() {
    for step in muster_testbed::Checkpoints::OF_START.into_iter().chain(["checking", "swept"]) {
        let env = with_batch(&[("a", "echo a >a", "check = 'true'"), ("b", "cat a >b", "after = 'a'")]);
        let (checkpoints, command) = muster_testbed::Checkpoints::watch(&env, "batch night.toml");
        let _held = checkpoints.hold_at(step);
        crate::overnight::kill_everything(&env);
        Finished::after(command);
        let report = env.run("batch night.toml --wait").json();
        assert_eq!(column(&report["jobs"], "verdict"), ["unchecked", "passed"], "{step}: {report}");
        assert_eq!(env.ok("list --live"), json!([]));
        env.ok("prune");
    }
}

/// The processes that keep queued launches, without their standbys.
fn attendants(env: &TestEnv) -> Vec<i32> {
    let is_wanted = |argv: &str| argv.contains("muster attend") && !argv.contains("standby");
    env.processes().into_iter().filter(|(_, argv)| is_wanted(argv)).map(|(pid, _)| pid).collect()
}

#[test]
fn a_killed_attendant_stops_neither_the_batch_nor_its_hooks() {
    let mut env = with_batch(&[]);
    let first = held(&env, "gate");
    env.write(
        "work/night.toml",
        format!(
            "jobs = [{{name = 'a', prompt = '{first}'}}, {{name = 'b', prompt = 'echo ${{#SECRET}}'}}]\n{DEFAULTS}"
        ),
    );
    env.config("max_concurrent = 1");
    env.set("SECRET", "made-up-secret");
    env.ok("batch night.toml --on-exit 'echo $MUSTER_NAME >>../told'");
    env.until("a", |record| record["state"] == "running");
    assert_eq!(env.files_holding("made-up-secret"), [""; 0]);
    let [attendant] = attendants(&env)[..] else { panic!("{:?}", env.processes()) };
    signal(attendant, SIGKILL);
    release(&env, "gate");
    env.ok("wait --group night");
    assert_eq!(env.run("answer b").out, "14\n");
    eventually("the hooks", || (env.read("told").len() == 4).then_some(()));
}

#[test]
fn suspended_and_killed_waiters_do_not_stop_the_queue() {
    let env = test_env();
    env.config("max_concurrent = 1\nlevel = 'work'");
    env.ok("run shell --name slot");
    let mut waiters = Vec::new();
    for n in 0..10 {
        env.ok(&format!("run shell --kind task --queue --group q --prompt 'echo {n} >>order'"));
        waiters.extend(attendants(&env).into_iter().find(|pid| !waiters.contains(pid)));
    }
    for (n, waiter) in waiters.into_iter().enumerate().take(9) {
        signal(waiter, if [1, 5, 6].contains(&n) { SIGKILL } else { SIGSTOP });
    }
    env.ok("stop slot");
    eventually("the queue", || env.read("work/order").contains('9').then_some(()));
    assert_eq!(env.read("work/order").replace('\n', ""), "0234789");
    env.ok("wait --group q");
}

#[test]
fn a_file_cannot_go_beyond_the_users_flags_or_join_another_checkouts_group() {
    let env = with_batch(&[("a", "touch a", "ttl = '9h'\nnetwork = 'on'")]);
    env.config("fence.network = 'off'");
    env.run("batch night.toml").fails_with(&["line 3", "`[fence] network`"]);
    env.config("");
    assert_eq!(env.ok("batch night.toml --ttl 1h --wait")["jobs"][0]["record"]["ttl"], 3600);
    let other = env.sh("git clone -q . ../other; cp night.toml ../other; cd ../other; muster batch night.toml");
    other.fails_with(&["still has work on", "--group"]);
}

#[test]
fn a_job_that_was_skipped_and_pruned_is_not_done_and_a_look_changes_no_verdict() {
    let env = with_batch(&[
        ("a", "touch a; exit 1", ""),
        ("b", "touch b", "after = 'a'"),
        ("c", "touch c", "kind = 'session'"),
    ]);
    env.run("batch night.toml --wait").exits(1);
    env.ok("resume c");
    env.ok("stop c");
    env.ok("prune --group night");
    env.ok("resume a --wait --prompt true");
    assert_eq!(actions(&env.ok("batch night.toml")), ["done", "start", "done"]);
    assert_eq!(env.ok("wait b")["verdict"], "unchecked");
}
