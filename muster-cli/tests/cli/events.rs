//! `events` and `[notify]`.

use std::io::{BufRead, BufReader};

use muster_testbed::{TestEnv, eventually};
use serde_json::Value;

use crate::{ask, test_env, text};

fn lines(json: &str) -> Vec<Value> {
    json.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn all(env: &TestEnv) -> Vec<Value> {
    lines(&env.run("events").exits(0).out)
}

#[test]
fn a_follower_sees_each_change_in_order_and_a_cursor_goes_on() {
    let env = test_env();
    let mut follower = env.spawn("events --follow", &[]);
    env.ok("run shell --name a");
    ask(&env, "a", "true");
    env.ok("stop a");
    let events = all(&env);
    let states: Vec<&str> = events.iter().map(|event| text(&event["state"])).collect();
    assert_eq!(states, ["starting", "idle", "busy", "idle", "stopped"]);
    assert_eq!(events[3]["turn_ended"], true);

    let followed = BufReader::new(follower.stdout.take().unwrap()).lines().take(5).map(Result::unwrap);
    assert_eq!(lines(&followed.collect::<Vec<_>>().join("\n")), events);
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert_eq!(lines(&env.run_with("events --after", &[&events[2]["cursor"].to_string()]).out), events[3..]);
}

#[test]
fn notify_gets_the_agents_text_as_data() {
    let env = test_env();
    let agent = r#"printf '> '; read m; stty -echo; printf 'Allow $(touch x)? '; read m; printf '\r\033[K`touch x`\n> '; read m"#;
    env.config(&format!(
        "[notify]\ncommand = 'cat >>input; printf \"%s|%s\\n\" \"$MUSTER_EVENT\" \"$MUSTER_TEXT\" >>told'\n\
         [runtimes.asker]\ncommand = ['sh', {}]\nready = '^> $'\nwaiting = 'Allow'\napprove = \"\\n\"",
        serde_json::json!(env.write("asker", agent)),
    ));
    env.ok("run asker --name a --prompt go");
    env.until("a", |record| record["state"] == "waiting");
    env.ok("approve a");
    env.until("a", |record| record["state"] == "idle");
    env.ok("stop a");
    let told = eventually("the last notice", || Some(env.read("work/told")).filter(|told| told.contains("end|")));
    assert_eq!(told, "waiting|Allow $(touch x)?\nturn|`touch x`\nend|`touch x`\n");
    assert_eq!(lines(&env.read("work/input"))[2]["record"]["state"], "stopped");
    assert!(!env.work.join("x").exists());
}
