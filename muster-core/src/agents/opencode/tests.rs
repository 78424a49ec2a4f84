use serde_json::{Value, json};

use super::decoder::SessionDecoder;
use crate::model::choice::Outcome;
use crate::model::entry::Activity;
use crate::runtime::replay::{Replay, Replayed, input_at, replay_tests};

replay_tests!(SessionDecoder, SessionDecoder);

/// Replays inputs, each with its time in milliseconds, in the session `s`.
fn replay(inputs: &[(i64, Value)]) -> Replayed<SessionDecoder> {
    let opened = input_at(0, json!({"opened": {"session": {"id": "s"}, "server_url": ""}}));
    let lines = inputs.iter().map(|(at, input)| input_at(*at, input.clone()));
    Replay::of_lines([opened].into_iter().chain(lines).collect()).run()
}

fn event(kind: &str, properties: Value) -> Value {
    json!({"event": {"type": kind, "properties": properties}})
}

fn status(session: &str, kind: &str) -> Value {
    event("session.status", json!({"sessionID": session, "status": {"type": kind}}))
}

#[test]
fn an_aborted_turn_ends_after_a_second_and_leaves_its_request_to_be_rejected() {
    let asked = event("permission.asked", json!({"id": "p"}));
    let mut inputs = vec![(0, status("s", "busy")), (0, asked), (5, status("s", "idle"))];
    assert_eq!(replay(&inputs).status.activity, Activity::Busy);
    inputs.push((1005, json!("timed_out")));
    let mut over = replay(&inputs);
    assert_eq!((over.turns[0].end.outcome, over.status.activity), (Outcome::Interrupted, Activity::Idle));
    assert_eq!(over.decoder.take_stale_requests()[0].0, "p");
}

#[test]
fn a_subagent_that_goes_idle_ends_no_turn() {
    let replayed = replay(&[(0, status("s", "busy")), (1, status("sub", "idle")), (5000, event("beat", json!({})))]);
    assert_eq!((replayed.turns.len(), replayed.status.activity), (0, Activity::Busy));
}

#[test]
fn silence_makes_it_unreachable_until_the_next_event() {
    assert!(matches!(replay(&[(0, json!("timed_out"))]).status.activity, Activity::Unreachable(_)));
    assert_eq!(replay(&[(0, json!("timed_out")), (1, event("beat", json!({})))]).status.activity, Activity::Idle);
}

#[test]
fn the_copies_that_a_fork_makes_are_no_turn_and_use_nothing() {
    let message = |info: Value| (0, event("message.updated", json!({"info": info})));
    let step = json!({"id": "p", "sessionID": "f", "messageID": "r", "type": "step-finish", "tokens": {"output": 9}});
    let replayed = replay(&[
        (0, event("session.created", json!({"info": {"id": "f"}}))),
        message(json!({"id": "u", "sessionID": "f", "role": "user"})),
        message(json!({"id": "r", "sessionID": "f", "role": "assistant", "parentID": "u", "finish": "stop"})),
        (0, event("message.part.updated", json!({"part": step}))),
    ]);
    assert_eq!((replayed.status.usage, replayed.status.activity, replayed.entries), (None, Activity::Idle, vec![]));
}
