//! Conversations with the runtime `shell`, and the verbs that need no agent.

use std::io::{BufRead, BufReader};

use muster_testbed::Finished;

use crate::{HOSTS, ask, held, release, test_env};

#[test]
fn a_session_holds_turns_and_keeps_its_output() {
    let env = test_env();
    for host in HOSTS {
        env.ok_with("run shell --name a --host", &[host]);
        env.run("answer a").fails_with(&["has not answered yet"]);
        assert_eq!(ask(&env, "a", "n=500"), "");
        assert_eq!(ask(&env, "a", "seq $n").lines().count(), 500);
        assert_eq!(ask(&env, "a", &format!("echo {} | wc -c", "x".repeat(100_000))).trim(), "100001");
        env.run("send a --wait 'echo \"open'").fails_with(&["incomplete"]);
        env.run("send a --wait '(echo last; exit 4)'").fails_with(&["code 4"]);
        env.ok("stop a");
        assert_eq!(env.run("answer a").out, "last\n");
        assert!(env.run("output a").out.contains("\n1\n2\n3\n"));
        env.run("send a x").fails_with(&["not delivered", "has ended", "A retry is safe"]);
    }
}

#[test]
fn a_busy_shell_takes_no_message_until_it_is_interrupted() {
    let env = test_env();
    env.ok("run shell --name a --prompt 'echo be$()gun; cat'");
    env.until_output("a", "begun");
    env.run("send a --timeout 0.2 'echo lost'").fails_with(&["not delivered", "A retry is safe"]);
    assert_eq!(env.run("wait a --until idle --timeout 0.1").exits(124).json()["state"], "busy");
    assert_eq!(env.ok("interrupt a")["interrupted"], true);
    assert_eq!(env.ok("show a")["last_turn"]["outcome"], "interrupted");
    assert_eq!(env.ok("interrupt a")["interrupted"], false);
    assert!(!env.run("output a").out.contains("lost"));
}

#[test]
fn a_burst_of_equal_messages_arrives_whole() {
    let env = test_env();
    env.ok("run shell --name a");
    for sender in [(); 45].map(|()| env.spawn("send a 'n=$((n + 1))'", &[])) {
        Finished::after(sender).exits(0);
    }
    assert_eq!(ask(&env, "a", "echo $n"), "45");
}

#[test]
fn wait_any_gives_the_first_and_once_ends_after_a_turn() {
    let env = test_env();
    env.ok_with("run shell --name slow --kind task --prompt", &[&held(&env, "slow")]);
    env.ok_with("run shell --name quick --once --prompt", &[&held(&env, "quick")]);
    let waiter = env.spawn("wait --any slow quick", &[]);
    release(&env, "quick");
    let first = Finished::after(waiter).exits(0).json();
    assert_eq!([&first["name"], &first["end_reason"]], ["quick", "once"]);
}

#[test]
fn following_prints_each_line_once_as_it_comes() {
    let env = test_env();
    for kind in ["task", "session"] {
        let script = format!("seq 1 100; {}; seq 101 200; exit", held(&env, kind));
        env.ok_with("run shell --name a --kind", &[kind, "--prompt", &script]);
        let mut follower = env.spawn("output a --follow", &[]);
        let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
        let numbers = lines.filter_map(|line| line.unwrap().parse::<u32>().ok());
        let numbers: Vec<u32> = numbers
            .inspect(|&number| {
                if number == 100 {
                    release(&env, kind);
                }
            })
            .collect();
        assert_eq!(numbers, (1..=200).collect::<Vec<_>>());
        Finished::after(follower).exits(0);
    }
}
