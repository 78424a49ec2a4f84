//! Each kind of bad input gets an error that says what is wrong, and the server goes on.

use serde_json::{Value, json};

use crate::client::Client;
use crate::{assert_holds, test_env, text};

const LIMIT: usize = 4 << 20;

#[track_caller]
fn assert_refused(client: &mut Client, line: impl AsRef<[u8]>, (id, code): (Value, i32), words: &str) {
    client.write(line);
    let reply = client.until(|message| message["error"].is_object());
    assert_holds(text(&reply["error"]["message"]), words);
    assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)));
    assert_eq!(client.ask("ping", json!({})), json!({}));
}

/// A ping of `length` bytes, with its id at the end.
fn ping_of(length: usize) -> String {
    let ping = |padding: &str| json!({"jsonrpc": "2.0", "method": "ping", "params": {"pad": padding}, "id": "long"});
    let empty = ping("").to_string();
    empty.replace(r#""""#, &format!(r#""{}""#, "x".repeat(length - empty.len())))
}

#[test]
fn malformed_json_is_answered_before_and_after_the_greeting() {
    let env = test_env();
    let mut client = Client::start(env.muster("mcp", &[]));
    assert_refused(&mut client, "hello", (Value::Null, -32700), "not JSON");
    let mut client = client.greeted();
    for line in [&br#"{"jsonrpc": "2.0", "id": 9"#[..], b"\xff\xfe", b"{} {}", &[b'['; 100_000]] {
        client.write(line);
        let reply = client.until(|message| message["error"].is_object());
        assert_holds(text(&reply["error"]["message"]), "JSON");
    }
    assert_refused(&mut client, r#"{"id": 90, "method": "ping"}"#, (json!(90), -32600), "JSON-RPC 2.0");
    assert_refused(&mut client, "[]", (Value::Null, -32600), "JSON-RPC 2.0");
    assert_refused(&mut client, r#"{"jsonrpc": "2.0", "id": 91, "method": "dance"}"#, (json!(91), -32601), "dance");
    client.write(" \r");
    client.notify("notifications/unheard-of", json!(1));
    assert_eq!(client.ok("list", json!({})), json!([]));
    assert_eq!(client.passed_over, [Value::Null; 0]);
    assert_eq!(client.hang_up(), Some(0));
}

#[test]
fn a_message_past_the_limit_is_refused_under_its_own_id() {
    let env = test_env();
    let mut client = Client::of(&env, "mcp");
    client.write(ping_of(LIMIT));
    assert_eq!(client.until(|message| message["id"] == "long")["result"], json!({}));
    assert_refused(&mut client, ping_of(LIMIT + 1), (json!("long"), -32600), "limit of 4 MiB");
    assert_refused(&mut client, vec![b'x'; 20 * LIMIT], (Value::Null, -32600), "limit of 4 MiB");
    assert_eq!(client.passed_over, [Value::Null; 0]);
}

#[test]
fn an_unknown_tool_is_an_error_of_the_protocol_also_in_a_batch() {
    let env = test_env();
    let mut client = Client::of(&env, "mcp");
    let call = |id, name| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name}});
    assert_refused(&mut client, call(50, "nope").to_string(), (json!(50), -32602), "nope");

    let notice = json!({"jsonrpc": "2.0", "method": "notifications/unheard-of"});
    client.write(json!([call(51, "list"), notice, call(52, "nope")]).to_string());
    let mut replies = client.until(Value::is_array).as_array().unwrap().clone();
    replies.sort_by_key(|reply| reply["id"].as_u64());
    let [listed, refused] = &replies[..] else { panic!("{replies:?}") };
    assert_eq!([&listed["result"]["content"][0]["text"], &refused["error"]["code"]], [&json!("[]"), &json!(-32602)]);
}

#[test]
fn wrong_arguments_are_named_and_launch_nothing() {
    let env = test_env();
    let mut client = Client::of(&env, "mcp --allow-launch --allow-approve");
    for tool in client.tools() {
        client.fails(&tool, json!({"colour": "red"}), "usage", &format!("`{tool}` has no argument `colour`"));
    }
    for (arguments, words) in [
        (json!({"runtime": "shell", "onExit": "true"}), "no argument `onExit`"),
        (json!({"runtime": "shell", "request_key": "k"}), "requestKey"),
        (json!({"prompt": "true"}), "missing field `runtime`"),
        (json!({"runtime": "shell", "name": "a", "prompt": 7}), "the argument `prompt`"),
        (json!({"runtime": "shell", "name": 7, "prompt": 7}), "expected a string"),
        (json!({"runtime": "shell", "level": "wrok"}), "Did you mean `work`?"),
        (json!({"runtime": "shell", "ttl": 60}), "the argument `ttl`"),
        (json!({"runtime": "shell", "prompt": "true", "wait": true, "timeout": -1}), "-1"),
        (json!({"runtime": "shell", "wait": true}), "`wait` needs `prompt`"),
    ] {
        client.fails("run", arguments, "usage", words);
    }
    client.fails("run", json!({"runtime": "shell", "prompt": "x".repeat((512 << 10) + 1)}), "refused", "512 KiB");
    client.fails("wait", json!({}), "usage", "Give `id` or `ids`");
    client.fails("show", json!({"id": "nobody"}), "not-found", "nobody");
    assert_eq!(client.ok("list", json!({})), json!([]));
}

#[test]
fn a_broken_config_fails_a_launch_until_it_is_mended() {
    let env = test_env();
    env.config("max_concurrent = 0");
    let mut client = Client::of(&env, "mcp --allow-launch");
    client.fails("run", json!({"runtime": "shell"}), "config", "max_concurrent");
    env.config("");
    assert_eq!(client.ok("run", json!({"runtime": "shell"}))["state"], "idle");
}
