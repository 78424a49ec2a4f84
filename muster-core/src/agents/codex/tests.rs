use serde_json::{Value, json};

use super::decoder::{Call, SessionDecoder};
use super::task::TaskDecoder;
use crate::model::entry::Activity;
use crate::runtime::replay::{Replay, Replayed, input_at, replay_tests};

replay_tests!(SessionDecoder, TaskDecoder);

/// Replays `inputs` after the decoder has found the thread `t` at work.
fn replay(inputs: &[Value]) -> Replayed<SessionDecoder> {
    let found = [
        json!({"reply": [{"configure": {"id": "t", "state": "active"}}, {"Ok": null}]}),
        json!({"reply": [{"subscribe": "t"}, {"Ok": null}]}),
    ];
    Replay::of_lines(found.iter().chain(inputs).map(|input| input_at(0, input.clone())).collect()).run()
}

fn joined(attempt: u32, reply: Value) -> Value {
    json!({"reply": [{"join": {"thread": "t", "attempt": attempt}}, {"Ok": reply}]})
}

#[test]
fn a_list_of_turns_that_is_empty_or_missing_is_asked_for_again() {
    for reply in [json!({"data": []}), json!({}), json!(null)] {
        let replayed = replay(&[joined(0, reply)]);
        assert_eq!(replayed.decoder.next_call(), Some(Call::Join { thread: "t".into(), attempt: 1 }));
        assert_eq!(replayed.status.activity, Activity::Busy);
    }
    assert_eq!(replay(&[joined(500, json!({}))]).decoder.next_call(), None);
}

#[test]
fn a_turn_that_ended_before_the_thread_was_joined_counts_once() {
    let turn = json!({"id": "1", "status": "completed", "items": [{"id": "a", "type": "agentMessage", "text": "hi"}]});
    let late = json!({"notice": {"method": "turn/completed", "params": {"threadId": "t", "turn": turn}}});
    let replayed = replay(&[joined(0, json!({"data": [turn]})), late]);
    assert_eq!(replayed.turns.iter().map(|turn| turn.answer.as_str()).collect::<Vec<_>>(), ["hi"]);
    assert_eq!(replayed.status.activity, Activity::Idle);
}

#[test]
fn a_server_that_hangs_up_makes_it_unreachable() {
    let replayed = replay(&[json!("closed")]);
    assert!(replayed.decoder.is_lost());
    assert!(matches!(replayed.status.activity, Activity::Unreachable(why) if why.contains("did not answer")));
}

fn notice(method: &str, params: Value) -> Value {
    json!({"notice": {"method": method, "params": params}})
}

#[test]
fn a_subagents_request_outlasts_the_turn_of_its_parent() {
    let spawn = json!({"id": "c", "type": "collabAgentToolCall", "tool": "spawnAgent", "receiverThreadIds": ["sub"]});
    let ask = |method, params| json!({"notice": {"id": 7, "method": method, "params": params}});
    let replayed = replay(&[
        joined(0, json!({"data": [{"id": "1", "status": "inProgress", "items": [spawn]}]})),
        ask("item/tool/requestUserInput", json!({"threadId": "sub", "isBlocking": false})),
        ask("item/commandExecution/requestApproval", json!({"threadId": "sub", "command": "touch x"})),
        notice("turn/completed", json!({"threadId": "t", "turn": {"id": "1", "status": "completed"}})),
    ]);
    assert!(matches!(replayed.status.activity, Activity::Waiting(what) if what.detail == "touch x"));
    assert_eq!(replayed.turns, []);
}

#[test]
fn the_turns_that_a_goal_starts_are_one() {
    let turn = |method, id| notice(method, json!({"threadId": "t", "turn": {"id": id, "status": "completed"}}));
    let goal = |status| notice("thread/goal/updated", json!({"threadId": "t", "goal": {"status": status}}));
    let said = json!({"threadId": "t", "item": {"id": "m", "type": "agentMessage", "text": "last"}});
    let replayed = replay(&[
        joined(0, json!({"data": [{"id": "1", "status": "inProgress"}]})),
        goal("active"),
        turn("turn/completed", "1"),
        turn("turn/started", "2"),
        goal("complete"),
        notice("item/completed", said),
        turn("turn/completed", "2"),
    ]);
    assert_eq!(replayed.turns.iter().map(|turn| turn.answer.as_str()).collect::<Vec<_>>(), ["last"]);
}
