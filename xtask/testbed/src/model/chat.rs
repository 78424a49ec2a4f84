//! The Chat Completions API, for OpenCode.

use serde_json::{Value, json};

use super::{Exchange, Protocol, Step, texts};

pub(super) const PROTOCOL: Protocol = Protocol { path: "/chat/completions", read, write };

fn read(body: &Value) -> Option<Exchange> {
    body["tools"].as_array()?;
    let mut exchange = Exchange::default();
    for message in body["messages"].as_array()? {
        match message["role"].as_str()? {
            "assistant" if message["tool_calls"].is_null() => exchange = Exchange::default(),
            "user" => exchange.user_said(texts(&message["content"])),
            "tool" => exchange.results.push(texts(&message["content"]).join("\n")),
            _ => {}
        }
    }
    Some(exchange)
}

fn write(_: &Value, step: Step, serial: u64) -> Vec<Value> {
    let call = |name: &str, input: Value| {
        let function = json!({"name": name, "arguments": input.to_string()});
        (
            json!({"tool_calls": [{"index": 0, "id": format!("call_{serial}"), "type": "function", "function": function}]}),
            "tool_calls",
        )
    };
    let (delta, reason) = match step {
        Step::Say(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Step::Run { command, .. } => call("bash", json!({"command": command, "description": "scripted"})),
        Step::Write { path, text } => call("write", json!({"filePath": path, "content": text})),
        Step::Tool { server: Some(server), name, input } => call(&format!("{server}_{name}"), input),
        Step::Tool { name, input, .. } => call(&name, input),
    };
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110});
    vec![
        json!({"choices": [{"index": 0, "delta": delta}]}),
        json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage}),
        json!("[DONE]"),
    ]
}
