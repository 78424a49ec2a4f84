//! `events` and `[notify]`.

use std::io::{BufRead, BufReader};

use muster_testbed::{Bed, eventually};
use serde_json::Value;

use crate::{ask, bed, text};

fn lines(json: &str) -> Vec<Value> {
    json.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn all(bed: &Bed) -> Vec<Value> {
    lines(&bed.run("events").exits(0).out)
}

#[test]
fn a_follower_sees_each_change_in_order_and_a_cursor_goes_on() {
    let bed = bed();
    let mut follower = bed.spawn("events --follow", &[]);
    bed.ok("run shell --name a");
    ask(&bed, "a", "true");
    bed.ok("stop a");
    let events = all(&bed);
    let states: Vec<&str> = events.iter().map(|event| text(&event["state"])).collect();
    assert_eq!(states, ["starting", "idle", "busy", "idle", "stopped"]);
    assert_eq!(events[3]["turn_ended"], true);

    let followed = BufReader::new(follower.stdout.take().unwrap()).lines().take(5).map(Result::unwrap);
    assert_eq!(lines(&followed.collect::<Vec<_>>().join("\n")), events);
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert_eq!(lines(&bed.run_with("events --after", &[&events[2]["cursor"].to_string()]).out), events[3..]);
}

#[test]
fn notify_gets_the_agents_text_as_data() {
    let bed = bed();
    let agent = r#"printf '> '; read m; stty -echo; printf 'Allow $(touch x)? '; read m; printf '\r\033[K`touch x`\n> '; read m"#;
    bed.config(&format!(
        "[notify]\ncommand = 'cat >>input; printf \"%s|%s\\n\" \"$MUSTER_EVENT\" \"$MUSTER_TEXT\" >>told'\n\
         [runtimes.asker]\ncommand = ['sh', {}]\nready = '^> $'\nwaiting = 'Allow'\napprove = \"\\n\"",
        serde_json::json!(bed.write("asker", agent)),
    ));
    bed.ok("run asker --name a --prompt go");
    bed.until("a", |record| record["state"] == "waiting");
    bed.ok("approve a");
    bed.until("a", |record| record["state"] == "idle");
    bed.ok("stop a");
    let told = eventually("the last notice", || Some(bed.read("work/told")).filter(|told| told.contains("end|")));
    assert_eq!(told, "waiting|Allow $(touch x)?\nturn|`touch x`\nend|`touch x`\n");
    assert_eq!(lines(&bed.read("work/input"))[2]["record"]["state"], "stopped");
    assert!(!bed.work.join("x").exists());
}
