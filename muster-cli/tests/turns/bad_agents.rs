//! An agent that speaks ACP badly never hangs Muster. It goes on, or the record says what happened.

use muster_testbed::TestEnv;
use serde_json::{Value, json};

use crate::{text, texts, transcript};

/// An environment whose runtime `gemini` is the faulty agent, which shows that a table takes a built-in one's place.
fn with_agent(more: &str) -> TestEnv {
    let env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    let script = env.write("agent.py", include_str!("agent.py"));
    env.config(&format!("[runtimes.gemini]\nacp = ['python3', {}{more}", json!(script)));
    env
}

fn ask(env: &TestEnv, fault: &str) -> Value {
    env.run_with("send a --wait --timeout 100", &[fault]).json()
}

#[test]
fn it_goes_on_past_a_banner_broken_messages_and_requests_for_files() {
    let env = with_agent("]");
    env.ok("run gemini --name a");
    for fault in ["huge", "malformed"] {
        assert_eq!(ask(&env, fault)["answer"], "model small");
    }
    assert_eq!(ask(&env, "files")["answer"], "[-32601, -32601] model small");
    for fault in ["huge-reply", "late-id"] {
        assert!(text(&ask(&env, fault)["turn"]["error"]).contains("longer than the limit of 16 MiB"));
    }
    assert_eq!(ask(&env, "bare-error")["turn"]["error"], "boom");
    assert!(text(&ask(&env, "nothing")["turn"]["error"]).contains("no sign of work"));
    assert_eq!(texts(&transcript(&env), "error", 0).len(), 8);

    ask(&env, "escapes");
    assert!(env.until_output("a", "stolen").contains("Welcome!"));
    assert!(!env.run("transcript a").out.contains('\x1b'));
    assert!(env.ok("show a")["usage"].is_null());
}

#[test]
fn one_that_dies_or_goes_mute_in_mid_turn_fails_it_and_the_transcript_is_kept() {
    for (fault, cause) in [("die", "exited with code 7"), ("mute", "closed its output")] {
        for kind in ["session", "task"] {
            let env = with_agent("]");
            let record = env
                .run_with("run gemini --name a --wait --kind", &[kind, "--prompt", fault])
                .fails_with(&[cause])
                .json();
            assert_eq!([&record["state"], &record["last_turn"]["outcome"]], ["exited", "failed"]);
            assert_eq!(texts(&transcript(&env), "text", 0), ["so far"]);
            assert_eq!(env.run("output a").out.contains("out of luck"), fault == "die");
        }
    }
}

#[test]
fn one_that_gives_up_at_the_start_is_quoted() {
    let env = with_agent(", '--gives-up']");
    for kind in ["session", "task"] {
        env.run_with("run gemini --wait --prompt hi --kind", &[kind]).fails_with(&["exited with code 1", "no licence"]);
    }
}

#[test]
fn the_model_is_chosen_through_the_protocol_and_what_it_cannot_do_is_refused() {
    let env = with_agent("]");
    assert_eq!(env.ok("run gemini --kind task --wait --prompt hi --model large")["answer"], "model large");
    env.run("run gemini --model larg").fails_with(&["no model `larg`", "large"]);
    env.run("run gemini --resume s").fails_with(&["cannot go on with a conversation"]);
}

#[test]
fn usage_counts_each_turn_unless_the_config_says_that_it_is_a_total() {
    for (config, output_tokens) in [("]", 20), ("]\nusage = 'total'", 10)] {
        let env = with_agent(config);
        env.ok("run gemini --name a --wait --prompt count");
        ask(&env, "count");
        assert_eq!(env.ok("show a")["usage"]["output_tokens"], output_tokens);
    }
}

#[test]
fn a_table_that_mixes_the_two_sorts_is_refused() {
    with_agent("]\nready = '>'").run("run gemini").fails_with(&["`runtimes.gemini`", "beside `acp`"]);
}

#[test]
fn a_transcript_of_many_pages_is_printed_whole() {
    let env = with_agent("]");
    env.ok("run gemini --name a --wait --prompt 'flood 40'");
    assert_eq!(texts(&transcript(&env), "tool-result", 0).len(), 40);
    let shown = env.run("transcript a").out;
    assert!(shown.lines().next().unwrap().ends_with("  message     flood 40"), "{shown:.200}");
    assert!(shown.contains("  answer      model small\n"));
}
