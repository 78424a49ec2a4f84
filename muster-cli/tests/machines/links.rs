//! Links that are cut, or fall silent.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;

use muster_testbed::{Checkpoints, Finished, eventually};
use serde_json::{Value, json};

use crate::{assert_holds, column, held, pair, pair_in_checkout, text, work};

#[test]
fn a_run_that_loses_its_answer_at_any_step_gives_one_agent() {
    let Some((near, far)) = pair_in_checkout() else { return };
    near.config("machines.box = { ssh = 'box', timeout = '60s', env = ['MUSTER_CHECKPOINTS'] }");
    for step in ["reserved", "claimed", "ready"] {
        let line = format!(
            "run shell --on box --kind task --level work --name {step} --wait --prompt 'echo ran >>runs; cat runs'"
        );
        let (checkpoints, run) = Checkpoints::watch(&near, &line);
        let held = checkpoints.hold_at(step);
        far.cut();
        drop(held);
        assert_eq!(far.ok_with("wait", &[step])["exit_code"], 0);
        far.restore();
        assert_eq!(Finished::after(run).exits(0).json()["answer"], "ran");
    }
    assert_eq!(column(&far.ok("list"), "name"), ["reserved", "claimed", "ready"]);
}

#[test]
fn a_run_that_cannot_learn_its_fate_names_the_key_that_finds_it() {
    let Some((near, far)) = pair() else { return };
    near.config("machines.box = { ssh = 'box', timeout = '2s', env = ['MUSTER_CHECKPOINTS'] }");
    // A busy machine may need several tries to answer within that time.
    let (run, held) = eventually("a launch", || {
        let (checkpoints, mut run) = Checkpoints::watch(&near, "run shell --on box --name a");
        eventually("a launch or a failure", || {
            (far.ok("list") != json!([]) || run.try_wait().unwrap().is_some()).then_some(())
        });
        (far.ok("list") != json!([])).then(|| (run, checkpoints.hold_at("reserved")))
    });
    far.cut();
    drop(held);
    let told = Finished::after(run).fails_with(&["the launch may have started", "--request-key"]).err;
    far.restore();
    near.config(crate::BOX);
    let again = near.ok_with("run shell --on box --name a --request-key", &[told.split('"').nth(1).unwrap()]);
    assert_eq!(column(&near.ok("list --on box"), "launch_id"), [text(&again["launch_id"])]);
}

#[test]
fn wait_and_each_follow_outlast_a_cut_and_miss_nothing() {
    let Some((near, far)) = pair() else { return };
    let script = format!("seq 3; {}; seq 4 6; {}; seq 7 9", held(&far, "first"), held(&far, "second"));
    near.ok_with("run shell --on box --kind task --name task --prompt", &[&script]);
    near.ok_with("run shell --on box --name session --prompt", &[&script.replace("seq", "seq -f line%g")]);
    let lines = [
        "output task@box -f",
        "output session@box -f",
        "transcript task@box -f",
        "events --on box -f",
        "wait task@box",
    ];
    let mut followers = lines.map(|line| near.spawn(line, &[]));
    let mut outputs = followers.each_mut().map(|follower| BufReader::new(follower.stdout.take().unwrap()));
    let mut seen = [const { String::new() }; 5];
    for (index, last) in ["3\n", "line3\n", "seq 7 9\n", "}\n"].into_iter().enumerate() {
        while !seen[index].ends_with(last) {
            assert!(outputs[index].read_line(&mut seen[index]).unwrap() > 0, "{}", lines[index]);
        }
    }
    far.cut();
    for follower in &mut followers {
        let mut told = String::new();
        BufReader::new(follower.stderr.as_mut().unwrap()).read_line(&mut told).unwrap();
        assert_holds(&told, &["the machine `box` cannot be reached", "trying again"]);
    }
    far.write("first", "");
    far.until_output("task", "6");
    far.write("second", "");
    far.ok("wait task session --until idle");
    far.ok("stop session");
    far.restore();

    let expected = far.run("events").out;
    while seen[3].lines().count() < expected.lines().count() {
        outputs[3].read_line(&mut seen[3]).unwrap();
    }
    followers[3].kill().unwrap();
    for ((output, seen), follower) in outputs.iter_mut().zip(&mut seen).zip(&mut followers) {
        output.read_to_string(seen).unwrap();
        follower.wait().unwrap();
    }
    assert_eq!(seen[0], "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    assert_eq!(seen[1].lines().filter_map(|line| line.strip_prefix("line")).collect::<String>(), "123456789");
    assert_eq!(seen[2], far.run("transcript task").out);
    assert_eq!(seen[3].replace("@box", ""), expected);
    assert_eq!(serde_json::from_str::<Value>(&seen[4]).unwrap()["exit_code"], 0);
}

#[test]
fn a_machine_that_is_away_is_shown_beside_the_others_and_nothing_on_it_has_ended() {
    let Some((near, far)) = pair_in_checkout() else { return };
    work(&near, "here", "--worktree --group g", "echo here >here");
    work(&near, "done", "--on box --group g", "echo there >there");
    near.ok("run shell --on box --name live --group g");
    near.config("machines.box = { ssh = 'box', timeout = '1s' }");
    far.silence();

    let listed = near.ok("list --on all");
    assert_eq!(
        (column(&listed, "machine"), column(&listed, "state")),
        (vec!["local", "box"], vec!["exited", "unreachable"])
    );
    assert_holds(
        &near.run("list --on all --format human").out,
        &["\nhere ", "@box  unreachable", "no answer within 1s", "may well go on"],
    );
    let report = near.ok("report --group g");
    assert_eq!(
        (column(&report["jobs"], "name"), column(&report["unreachable"], "machine")),
        (vec!["here"], vec!["box"])
    );
    near.ok("report --on all --html page.html");
    assert_holds(&near.read("work/page.html"), &["box is unreachable"]);
    for line in
        ["list --on box", "show live@box", "stop live@box", "stop --group g", "prune --on box", "run shell --on box"]
    {
        near.run(line).fails_with(&["the machine `box` cannot be reached"]);
    }
    near.run("send live@box hello").fails_with(&["not delivered", "A retry is safe"]);
    for line in ["wait live@box --timeout 1", "wait --group g --timeout 1"] {
        assert_eq!(near.run(line).exits(124).out, "");
    }
    assert_eq!(column(&near.run("merge --group g").exits(1).json(), "outcome"), ["merged", "refused"]);

    far.restore();
    near.config(crate::BOX);
    assert_eq!(column(&near.ok("list --on box"), "state"), ["exited", "idle"]);
}

#[test]
fn a_message_whose_link_is_lost_may_have_arrived_and_a_launch_outlives_its_caller() {
    let Some((near, far)) = pair() else { return };
    near.ok("run shell --on box --name a");
    let send = near.spawn("send a@box --wait", &[&held(&far, "go")]);
    far.until("a", |record| record["state"] == "busy");
    far.cut();
    Finished::after(send).fails_with(&["delivery unknown", "could repeat"]);
    far.restore();

    let mut run = near.muster("run shell --on box --kind task --name b --wait --prompt", &[&held(&far, "go")]);
    let mut run = run.stdout(Stdio::null()).spawn().unwrap();
    eventually("the task", || (far.run("show b").out.contains("\"running\"")).then_some(()));
    run.kill().and_then(|()| run.wait()).unwrap();
    near.assert_nothing_left();
    far.write("go", "");
    assert_eq!(near.ok("wait b@box")["exit_code"], 0);
}

#[test]
fn a_long_call_on_a_slow_link_is_not_taken_for_silence() {
    let far = crate::test_env();
    let mut link = far.muster("muster-machine", &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(link.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_holds(&lines.nth(1).unwrap(), &["protocols"]);
    let mut input = link.stdin.take().unwrap();
    let reader = std::thread::spawn(move || lines.next());
    eventually("a sign of life", || input.write_all(b" ").ok().filter(|()| reader.is_finished()));
    assert_eq!(reader.join().unwrap().unwrap(), "");
    drop(input);
    link.wait().unwrap();
}
