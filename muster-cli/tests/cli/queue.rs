//! `--queue`.

use muster_testbed::signal;
use nix::sys::signal::Signal::SIGKILL;

use crate::{bed, column, pid, text};

#[test]
fn queued_launches_start_in_order_also_after_a_crash() {
    let mut bed = bed();
    bed.config("max_concurrent = 1\nlevel = 'work'");
    bed.set("SECRET", "made-up-secret");
    let owner = bed.ok("run shell --name owner");
    for name in ["a", "b", "c", "d"] {
        let script = format!("echo {name} ${{#SECRET}} >>order");
        assert_eq!(
            bed.ok_with("run shell --kind task --queue --name", &[name, "--prompt", &script])["state"],
            "queued"
        );
    }
    bed.ok("run shell --queue --name session");
    assert_eq!(bed.files_holding("made-up-secret"), [""; 0]);
    assert_eq!(bed.ok("stop b")["state"], "stopped");
    bed.run("send session x").fails_with(&["still queued"]);

    let waiter = bed.spawn("wait a c d", &[]);
    signal(pid(&owner["supervisor_pid"]), SIGKILL);
    assert_eq!(column(&muster_testbed::Ran::after(waiter).json(), "state"), ["exited"; 3]);
    assert_eq!(bed.read("work/order"), "a 14\nc 14\nd 14\n");
    assert_eq!(bed.ok("wait session --until idle")["state"], "idle");
}

#[test]
fn stopping_all_starts_none_of_the_queue() {
    let bed = bed();
    bed.config("max_concurrent = 1\nlevel = 'work'");
    bed.ok("run shell");
    for _ in 0..5 {
        bed.ok("run shell --kind task --queue --prompt 'touch started'");
    }
    assert_eq!(column(&bed.ok("stop --all"), "state"), ["stopped"; 6]);
    assert!(!bed.work.join("started").exists());
}

#[test]
fn a_rate_limit_holds_that_agents_queue_and_no_other() {
    for agent in ["claude", "codex"] {
        let mut bed = bed();
        let Some(model) = bed.with_agents() else { return };
        bed.config("max_concurrent = 1\n[queue]\nrate_limit_hold = '3s'");
        bed.ok_with("run --kind task --name limited --prompt '%%hold gate%% %%fail 429%%'", &[agent]);
        bed.ok_with("run --kind task --name next --queue --prompt hi", &[agent]);
        bed.ok("run shell --kind task --name other --queue --prompt true");
        model.open("gate");
        let records = bed.ok("wait limited next other");
        assert_eq!(records[0]["last_turn"]["rate_limited"], true);
        assert_eq!(bed.run("answer next").out, "done\n");

        let events = crate::events::all(&bed);
        let hold = events.iter().find(|event| event["waiting_for"]["kind"] == "rate-limit").unwrap();
        assert!(hold["name"] == "next" && text(&hold["waiting_for"]["detail"]).contains("429"), "{hold}");
        let started = events.iter().filter(|event| event["state"] == "running").map(|event| text(&event["name"]));
        assert_eq!(started.collect::<Vec<_>>(), ["limited", "other", "next"]);
    }
}

#[test]
fn a_queued_agent_reaches_its_tools_while_it_starts() {
    let mut bed = bed();
    let Some(_model) = bed.with_agents() else { return };
    bed.config("max_concurrent = 1");
    bed.ok("run shell --name slot");
    bed.ok("run codex --name a --queue --allow-launch --prompt '%%mcp muster list {}%%'");
    bed.ok("stop slot");
    assert_eq!(bed.ok("wait a --until idle")["state"], "idle");
    assert!(bed.run("answer a").out.contains("[]"));
}
