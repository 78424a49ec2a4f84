//! The Responses API, for Codex.

use serde_json::{Value, json};

use super::{Exchange, Protocol, Step, texts};

pub(super) const PROTOCOL: Protocol = Protocol { path: "/responses", read, write };

fn read(body: &Value) -> Option<Exchange> {
    body["text"]["format"].is_null().then_some(())?;
    let mut exchange = Exchange::default();
    for item in body["input"].as_array()? {
        match (item["role"].as_str(), item["type"].as_str().unwrap_or_default()) {
            (Some("assistant"), _) => exchange = Exchange::default(),
            (Some("user"), _) => exchange.user_said(texts(&item["content"])),
            (_, kind) if kind.ends_with("_call_output") => exchange.results.push(texts(&item["output"]).join("\n")),
            _ => {}
        }
    }
    Some(exchange)
}

fn write(_: &Value, step: Step, serial: u64) -> Vec<Value> {
    let call = |name: &str, input: Value| json!({"type": "function_call", "call_id": format!("call_{serial}"), "name": name, "arguments": input.to_string()});
    let run = |command: String| json!({"cmd": command, "yield_time_ms": 30_000});
    let item = match step {
        Step::Say(text) => {
            json!({"type": "message", "role": "assistant", "id": format!("msg_{serial}"), "content": [{"type": "output_text", "text": text}]})
        }
        Step::Run { command, needs_permission: false } => call("exec_command", run(command)),
        Step::Run { command, .. } => call(
            "exec_command",
            json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "scripted"}),
        ),
        // Codex takes this command over, and applies the patch in its own process.
        Step::Write { path, text } => call(
            "exec_command",
            run(format!("apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch\nEND")),
        ),
        Step::Tool { server, name, input } => {
            let mut item = call(&name, input);
            item["namespace"] = json!(server.map(|server| format!("mcp__{server}")));
            item
        }
    };
    let id = format!("resp_{serial}");
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}}}),
    ]
}
