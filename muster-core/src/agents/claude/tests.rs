use std::time::Duration;

use serde_json::{Value, json};

use super::decoder::SessionDecoder;
use super::observer::Backoff;
use super::task::TaskDecoder;
use crate::error::ErrorKind;
use crate::model::choice::Outcome;
use crate::model::entry::Activity;
use crate::runtime::AgentEvent;
use crate::runtime::replay::{Replay, Replayed, input_at, replay_tests};

replay_tests!(SessionDecoder, TaskDecoder);

/// Replays inputs, each with its time in milliseconds, and has the decoder report after each.
fn replay(inputs: &[(i64, Value)]) -> Replayed<SessionDecoder> {
    let lines = inputs.iter().flat_map(|(at, input)| [input_at(*at, input.clone()), input_at(*at, json!("caught_up"))]);
    Replay::of_lines(lines.collect()).run()
}

fn record(status: &str) -> Value {
    json!({"record": {"sessionId": "s", "status": status, "waitingFor": "a menu"}})
}

#[test]
fn a_typed_turn_that_leaves_no_row_ends_as_interrupted_and_its_prompt_is_back() {
    let prompt = json!({"row": {"type": "user", "origin": {"kind": "human"}}});
    let mut inputs = vec![(0, record("busy")), (0, prompt), (100, record("idle"))];
    let waiting = replay(&inputs);
    assert_eq!(waiting.status.activity, Activity::Busy);
    assert_eq!(waiting.decoder.timeout(), Some(Duration::from_millis(1500)));
    inputs.push((1600, record("idle")));
    let over = replay(&inputs);
    assert_eq!((over.turns[0].end.outcome, over.status.activity), (Outcome::Interrupted, Activity::Idle));
    assert!(over.decoder.is_prompt_restored());
}

#[test]
fn a_held_message_is_told_from_a_dropped_one() {
    for (notice, kind) in [
        ("Held peer message from x.", ErrorKind::DeliveryUnknown),
        ("Dropped a peer message.", ErrorKind::NotDelivered),
    ] {
        let sent = json!({"sent": {"key": "k", "text": "Held"}});
        let events = replay(&[(0, sent), (0, json!({"row": {"type": "system", "content": notice}}))]).events;
        assert!(
            matches!(&events[..], [AgentEvent::MessageDropped { error, .. }] if error.kind() == kind),
            "{events:?}"
        );
    }
}

#[test]
fn an_unknown_status_makes_it_unreachable_until_a_known_one() {
    let status = replay(&[(0, record("dreaming"))]).status;
    assert!(matches!(&status.activity, Activity::Unreachable(why) if why.contains("`dreaming`")), "{status:?}");
    assert_eq!(replay(&[(0, record("dreaming")), (1, record("idle"))]).status.activity, Activity::Idle);
}

#[test]
fn a_session_that_is_left_at_a_dialog_stops_polling() {
    let at_dialog = replay(&[(10_000, record("waiting"))]);
    assert!(matches!(at_dialog.status.activity, Activity::Waiting(_)));
    assert_eq!(at_dialog.decoder.timeout(), None);

    let (mut search, start) = (Backoff::default(), tokio::time::Instant::now());
    search.restart(start);
    let searches = (0..360_000).filter(|step| search.is_due(start + Duration::from_millis(10) * *step));
    assert_eq!(searches.count(), 13);
}

#[test]
fn rows_are_seen_after_the_clock_is_set_back() {
    let start = super::observer::Start::now();
    let stepped = jiff::Timestamp::now() - Duration::from_secs(120);
    let prompt = json!({"row": {"type": "user", "origin": {"kind": "human"}, "timestamp": stepped}});
    let seen = |now| replay(&[(0, json!({"began": start.earliest(now)})), (0, prompt.clone())]).entries.len();
    assert_eq!([seen(jiff::Timestamp::now()), seen(stepped)], [0, 1]);
}

#[test]
fn a_subagent_whose_notification_never_comes_holds_the_turn_only_while_the_record_is_busy() {
    let row = |row: Value| (0, json!({"row": row}));
    let mut inputs = vec![
        (0, record("busy")),
        row(json!({"type": "user", "origin": {"kind": "human"}})),
        row(json!({"type": "system", "subtype": "turn_duration", "pendingBackgroundAgentCount": 1})),
        (3_600_000, record("busy")),
        (3_600_000, record("idle")),
    ];
    assert_eq!(replay(&inputs).turns, []);
    inputs.push((3_606_000, record("idle")));
    assert_eq!(replay(&inputs).turns[0].end.outcome, Outcome::Completed);
}
