//! The Responses API, for Codex.

use serde_json::{Value, json};

use super::script::{Call, How, Reply, in_halves};
use super::{Exchange, Protocol, Purpose, asks_for_summary, texts};

pub(super) const PROTOCOL: Protocol = Protocol { path: "/responses", read, write, write_whole };

fn read(body: &Value) -> Purpose {
    let items = body["input"].as_array().map_or(&[][..], Vec::as_slice);
    if items.last().is_some_and(|last| asks_for_summary(&texts(&last["content"]).concat())) {
        return Purpose::Summary;
    }
    if !body["text"]["format"].is_null() {
        return Purpose::Aside;
    }
    let mut exchange = Exchange::default();
    for item in items {
        match (item["role"].as_str(), item["type"].as_str().unwrap_or_default()) {
            (Some("assistant"), _) if item["phase"] == "commentary" => {}
            (Some("assistant"), _) => exchange.model_said(texts(&item["content"])),
            (Some("user"), _) | (_, "agent_message") => exchange.user_said(texts(&item["content"])),
            (_, kind) if kind.ends_with("_call_output") => exchange.results.push(texts(&item["output"]).join("\n")),
            _ => {}
        }
    }
    Purpose::Step(exchange.into())
}

fn call_item(request: &Value, call: &Call, id: String) -> Value {
    let run = |command: &str, wait: u64| ("exec_command", json!({"cmd": command, "yield_time_ms": wait}));
    let (name, input) = match call {
        Call::Run { command, how: How::Plainly } => run(command, 30_000),
        Call::Run { command, how: How::InBackground } => run(command, 250),
        Call::Run { command, how: How::WithPermission } => (
            "exec_command",
            json!({"cmd": command, "sandbox_permissions": "require_escalated", "justification": "scripted"}),
        ),
        // Codex takes this command over, and applies the patch in its own process.
        Call::Write { path, text } => run(
            &format!("apply_patch <<'END'\n*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch\nEND"),
            30_000,
        ),
        Call::Agent { prompt } => ("spawn_agent", json!({"message": prompt})),
        Call::Await { started } => {
            let started: Value = started.parse().expect("Codex gives JSON");
            ("wait_agent", json!({"targets": [started["agent_id"]], "timeout_ms": 600_000}))
        }
        Call::Tool { name, input, .. } => (name.as_str(), input.clone()),
    };
    let holds_it = |group: &&Value| group["tools"].as_array().into_iter().flatten().any(|tool| tool["name"] == name);
    let namespace = match call {
        Call::Tool { server: Some(server), .. } => json!(format!("mcp__{server}")),
        _ => json!(request["tools"].as_array().into_iter().flatten().find(holds_it).map(|group| &group["name"])),
    };
    json!({"type": "function_call", "call_id": id, "name": name, "namespace": namespace, "arguments": input.to_string()})
}

fn write_whole(request: &Value, reply: &Reply, serial: u64) -> Value {
    let thought = |text| json!({"type": "reasoning", "id": format!("rs_{serial}"), "summary": [{"type": "summary_text", "text": text}]});
    let mut output: Vec<Value> = reply.thought.iter().map(thought).collect();
    for (index, text) in reply.texts.iter().enumerate() {
        let phase = match index + 1 == reply.texts.len() {
            _ if !reply.calls.is_empty() => "commentary",
            true => "final_answer",
            false => "partial_answer",
        };
        let content = json!([{"type": "output_text", "text": text}]);
        output.push(json!({"type": "message", "role": "assistant", "id": format!("msg_{serial}_{index}"), "phase": phase, "content": content}));
    }
    output.extend(
        reply.calls.iter().enumerate().map(|(index, call)| call_item(request, call, format!("call_{serial}_{index}"))),
    );
    let tokens = reply.tokens;
    let input = tokens.input + tokens.cached;
    let usage = json!({"input_tokens": input, "input_tokens_details": {"cached_tokens": tokens.cached}, "output_tokens": tokens.output, "total_tokens": input + tokens.output});
    json!({"id": format!("resp_{serial}"), "output": output, "usage": usage})
}

fn write(request: &Value, reply: &Reply, serial: u64) -> Vec<Value> {
    let mut response = write_whole(request, reply, serial);
    let mut events = vec![json!({"type": "response.created", "response": {"id": response["id"]}})];
    for item in response["output"].as_array().into_iter().flatten() {
        if let Some(text) = item["content"][0]["text"].as_str() {
            let mut empty = item.clone();
            empty["content"] = json!([]);
            events.push(json!({"type": "response.output_item.added", "item": empty}));
            events.extend(in_halves(
                text,
                |half| json!({"type": "response.output_text.delta", "item_id": item["id"], "delta": half}),
            ));
        }
        events.push(json!({"type": "response.output_item.done", "item": item}));
    }
    if reply.texts.is_empty() {
        events.push(Value::Null);
    }
    if reply.is_cut_short {
        response["incomplete_details"] = json!({"reason": "max_output_tokens"});
    }
    let kind = if reply.is_cut_short { "response.incomplete" } else { "response.completed" };
    events.push(json!({"type": kind, "response": response}));
    events
}
