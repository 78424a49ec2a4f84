//! One batch on several machines.

use muster_testbed::{Checkpoints, Finished, OtherHost, TestEnv, eventually, signal};
use nix::sys::signal::Signal::SIGKILL;
use serde_json::{Value, json};

use crate::{BOX, assert_holds, column, held, pair_in_checkout};

/// One slot here, and `far_slots` on the box.
fn small_pair(far_slots: u32) -> Option<(TestEnv, OtherHost)> {
    let (near, far) = pair_in_checkout()?;
    near.config(&format!("max_concurrent = 1\n{BOX}"));
    far.config(&format!("max_concurrent = {far_slots}"));
    Some((near, far))
}

/// Each job is its name, and more keys. It waits for the gate `go`, and then adds a line to a file of its name.
fn write_batch(near: &TestEnv, jobs: &[(&str, &str)]) {
    let job = |(name, more): &(&str, &str)| {
        format!("[[jobs]]\nname = '{name}'\nprompt = '{}; echo ran >>{name}'\n{more}\n", held(near, "go"))
    };
    near.write(
        "night.toml",
        format!("[defaults]\nruntime = 'shell'\non = ['box', 'local']\n{}", jobs.iter().map(job).collect::<String>()),
    );
}

fn movers(near: &TestEnv) -> Vec<i32> {
    near.processes().into_iter().filter(|(_, argv)| argv.contains("muster-move-jobs")).map(|(pid, _)| pid).collect()
}

/// The names of the group's launches, on each machine.
fn launches(near: &TestEnv) -> Vec<String> {
    let listed = near.ok("list --on all --group night");
    let mut names: Vec<String> = column(&listed, "name")
        .iter()
        .zip(column(&listed, "machine"))
        .map(|(name, on)| format!("{name}@{on}"))
        .collect();
    names.sort();
    names
}

#[test]
fn free_slots_are_filled_first_and_jobs_that_follow_each_other_stay_together() {
    let Some((near, far)) = small_pair(2) else { return };
    write_batch(&near, &[("a", ""), ("b", ""), ("c", ""), ("d", "after = 'c'"), ("e", "on = 'local'")]);
    assert_eq!(
        column(&near.ok("batch ../night.toml --dry-run")["jobs"], "machine"),
        ["box", "box", "local", "local", "local"]
    );
    assert_eq!(far.ok("list"), json!([]));
    near.ok("batch ../night.toml");
    assert_eq!(column(&near.ok("batch ../night.toml")["jobs"], "action"), ["running"; 5]);

    far.cut();
    near.write("go", "");
    assert_eq!(column(&far.ok("wait --group night"), "verdict"), ["unchecked"; 2]);
    let again = near.run("batch ../night.toml").exits(1);
    assert_holds(&again.err, &["the machine `box` cannot be reached", "run the batch again"]);
    assert_eq!(column(&again.json()["jobs"], "action")[..2], ["unsent"; 2]);
    far.restore();
    assert_eq!(near.ok("batch ../night.toml --wait")["totals"]["verdicts"], json!({"unchecked": 5}));
    assert_eq!(launches(&near), ["a@box", "b@box", "c@local", "d@local", "e@local"]);
    assert_eq!(column(&near.ok("merge --group night"), "outcome"), ["merged"; 5]);
    assert_eq!(near.sh("cat a b c d e").out, "ran\n".repeat(5));
    near.config("");
    near.run("wait --group night")
        .fails_with(&["the machine `box` has jobs of the group `night`, and is not in config"]);
    near.config(BOX);
    assert_eq!(near.ok("prune --group night")["kept"], json!([]));
    far.cut();
    near.ok("run shell --kind task --group night --prompt true");
    assert_eq!(column(&near.ok("wait --group night"), "machine"), ["local"]);
    far.restore();
    assert_eq!(column(&near.ok("batch ../night.toml --on local")["jobs"], "action"), ["done"; 5]);
}

#[test]
fn a_queued_job_goes_to_the_slot_that_comes_free_and_starts_from_the_same_commit() {
    let Some((near, far)) = small_pair(1) else { return };
    far.ok("run shell --name blocker");
    write_batch(&near, &[("a", ""), ("b", ""), ("c", ""), ("d", "")]);
    let hook = format!("echo end >>{}", near.path("ends").display());
    assert_eq!(
        column(&near.ok_with("batch ../night.toml --on-exit", &[&hook])["jobs"], "machine"),
        ["local", "box", "local", "box"]
    );
    let base = near.sh("git rev-parse HEAD; git commit -q --allow-empty -m later").out;
    let wait = near.spawn("wait --group night", &[]);
    near.write("go", "");
    let jobs = Finished::after(wait).exits(0).json();
    assert_eq!((column(&jobs, "machine"), column(&jobs, "verdict")), (vec!["local"; 4], vec!["unchecked"; 4]));
    assert!(jobs.as_array().unwrap().iter().all(|job| job["worktree"]["base"] == base.trim()), "{jobs}");
    near.assert_nothing_left();
    assert_eq!((column(&far.ok("list"), "name"), near.read("ends").lines().count()), (vec!["blocker"], 4));
    assert_eq!(near.sh("find ~/.muster/worktrees -name '*@*'").out, "");
}

#[test]
fn a_mover_that_is_killed_at_any_step_doubles_no_job() {
    for step in ["moving-noted", "moving-withdrawn", "moving-arrived"] {
        let Some((near, far)) = small_pair(1) else { return };
        near.ok("run shell --name blocker");
        far.ok("run shell --name blocker");
        write_batch(&near, &[("a", "")]);
        near.write("go", "");
        let (checkpoints, batch) = Checkpoints::watch(&near, "batch ../night.toml");
        let mover = std::thread::scope(|scope| {
            let mover = scope.spawn(|| checkpoints.hold_at(step));
            assert_eq!(Finished::after(batch).exits(0).json()["jobs"][0]["machine"], "box");
            near.ok("stop blocker");
            mover.join().unwrap()
        });
        signal(mover.pid, SIGKILL);
        assert_holds(&near.run("report --group night").out, &["may lack 1 of its jobs"]);
        if step == "moving-withdrawn" {
            eventually("the mover's end", || movers(&near).is_empty().then_some(()));
            near.run("wait --group night").fails_with(&["the job `a` has not reached its machine"]);
        }
        let report: Value = near.ok("batch ../night.toml --wait");
        assert_eq!(
            (&report["totals"]["verdicts"], launches(&near)),
            (&json!({"unchecked": 1}), vec!["a@local".to_owned()])
        );
    }
}

#[test]
fn a_machine_that_is_away_gets_its_share_once_it_answers_and_a_stop_ends_the_moving() {
    let Some((near, far)) = small_pair(1) else { return };
    write_batch(&near, &[("a", ""), ("b", ""), ("c", "")]);
    far.cut();
    let batch = near.run("batch ../night.toml").exits(0);
    assert_holds(&batch.err, &["it gets no job until it answers"]);
    assert_eq!(column(&batch.json()["jobs"], "machine"), ["local"; 3]);
    far.restore();
    eventually("a move", || (launches(&near) == ["a@local", "b@box", "c@local"]).then_some(()));
    assert_eq!(movers(&near).len(), 1);
    assert_eq!(column(&near.ok("stop --group night"), "state"), ["stopped"; 3]);
    near.assert_nothing_left();
    assert_eq!(near.ok("list --on all --live"), json!([]));
}

#[test]
fn a_job_that_is_wrong_for_its_machine_keeps_all_from_starting() {
    let Some((near, far)) = small_pair(1) else { return };
    let cases = [
        ("on = 'nowhere'", &["line 8", "no machine called `nowhere`"][..]),
        ("on = 'box'\nafter = 'a'", &["line 8", "no machine in common"]),
        ("on = 'box'\nruntime = 'claude'", &["on the machine `box`", "line 8", "claude"]),
        ("on = 3", &["line 11", "`on` is wrong"]),
    ];
    for (keys, words) in cases {
        write_batch(&near, &[("a", "on = 'local'"), ("b", keys)]);
        near.run("batch ../night.toml").fails_with(words);
    }
    assert_eq!((near.ok("list"), far.ok("list")), (json!([]), json!([])));
}
