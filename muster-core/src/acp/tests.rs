use serde_json::json;

use super::wire::{stand_in, usage};

#[test]
fn the_total_tells_whether_cached_tokens_and_thoughts_are_counted_apart() {
    for (total, input, output) in [(120, 70, 20), (125, 70, 25), (150, 100, 20), (155, 100, 25)] {
        let reported = json!({"totalTokens": total, "inputTokens": 100, "outputTokens": 20, "cachedReadTokens": 30, "thoughtTokens": 5});
        let read = usage(&serde_json::from_value(reported).unwrap());
        assert_eq!([read.input_tokens, read.cached_input_tokens, read.output_tokens], [input, 30, output], "{total}");
    }
}

#[test]
fn a_broken_request_or_response_has_a_stand_in_and_a_notification_has_none() {
    let of = |start| stand_in(start, "was cut");
    assert_eq!(of(r#"{"id":"a","method":"m","params":{"id":1,"#), Some(json!({"id": "a", "method": "m"})));
    assert_eq!(of(r#"{"jsonrpc":"2.0","id":3,"result":{"#).unwrap()["error"], "the agent's reply was cut");
    assert_eq!([of(r#"{"method":"m","params":{"id":1,"#), of("{{{")], [None, None]);
}
