//! `--queue`.

use muster_testbed::signal;
use nix::sys::signal::Signal::SIGKILL;

use crate::{column, pid, test_env, text};

#[test]
fn queued_launches_start_in_order_also_after_a_crash() {
    let mut env = test_env();
    env.config("max_concurrent = 1\nlevel = 'work'");
    env.set("SECRET", "made-up-secret");
    let owner = env.ok("run shell --name owner");
    for name in ["a", "b", "c", "d"] {
        let script = format!("echo {name} ${{#SECRET}} >>order");
        assert_eq!(
            env.ok_with("run shell --kind task --queue --name", &[name, "--prompt", &script])["state"],
            "queued"
        );
    }
    env.ok("run shell --queue --name session");
    assert_eq!(env.files_holding("made-up-secret"), [""; 0]);
    assert_eq!(env.ok("stop b")["state"], "stopped");
    env.run("send session x").fails_with(&["still queued"]);

    let waiter = env.spawn("wait a c d", &[]);
    signal(pid(&owner["supervisor_pid"]), SIGKILL);
    assert_eq!(column(&muster_testbed::Finished::after(waiter).json(), "state"), ["exited"; 3]);
    assert_eq!(env.read("work/order"), "a 14\nc 14\nd 14\n");
    assert_eq!(env.ok("wait session --until idle")["state"], "idle");
}

#[test]
fn stopping_all_starts_none_of_the_queue() {
    let env = test_env();
    env.config("max_concurrent = 1\nlevel = 'work'");
    env.ok("run shell");
    for _ in 0..5 {
        env.ok("run shell --kind task --queue --prompt 'touch started'");
    }
    assert_eq!(column(&env.ok("stop --all"), "state"), ["stopped"; 6]);
    assert!(!env.work.join("started").exists());
}

#[test]
fn a_rate_limit_holds_that_agents_queue_and_no_other() {
    for agent in ["claude", "codex"] {
        let mut env = test_env();
        let Some(model) = env.with_agents() else { return };
        env.config("max_concurrent = 1\n[queue]\nrate_limit_hold = '3s'");
        env.ok_with("run --kind task --name limited --prompt '%%hold gate%% %%fail 429%%'", &[agent]);
        env.ok_with("run --kind task --name next --queue --prompt hi", &[agent]);
        env.ok("run shell --kind task --name other --queue --prompt true");
        model.open("gate");
        let records = env.ok("wait limited next other");
        assert_eq!(records[0]["last_turn"]["rate_limited"], true);
        assert_eq!(env.run("answer next").out, "done\n");

        let events = crate::events::all(&env);
        let hold = events.iter().find(|event| event["waiting_for"]["kind"] == "rate-limit").unwrap();
        assert!(hold["name"] == "next" && text(&hold["waiting_for"]["detail"]).contains("429"), "{hold}");
        let started = events.iter().filter(|event| event["state"] == "running").map(|event| text(&event["name"]));
        assert_eq!(started.collect::<Vec<_>>(), ["limited", "other", "next"]);
    }
}

#[test]
fn a_queued_agent_reaches_its_tools_while_it_starts() {
    let mut env = test_env();
    let Some(_model) = env.with_agents() else { return };
    env.config("max_concurrent = 1");
    env.ok("run shell --name slot");
    env.ok("run codex --name a --queue --allow-launch --prompt '%%mcp muster list {}%%'");
    env.ok("stop slot");
    assert_eq!(env.ok("wait a --until idle")["state"], "idle");
    assert!(env.run("answer a").out.contains("[]"));
}
