//! The Messages API, for Claude Code.

use serde_json::{Value, json};

use super::{Exchange, Protocol, Step, texts};

pub(super) const PROTOCOL: Protocol = Protocol { path: "/v1/messages", read, write };

fn read(body: &Value) -> Option<Exchange> {
    body["tools"].as_array().filter(|tools| !tools.is_empty())?;
    let mut exchange = Exchange::default();
    for message in body["messages"].as_array()? {
        let blocks = |kind: &'static str| {
            message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
        };
        match message["role"].as_str()? {
            "assistant" if blocks("tool_use").next().is_none() => exchange = Exchange::default(),
            "user" => {
                exchange.results.extend(blocks("tool_result").map(|result| texts(&result["content"]).join("\n")));
                exchange.user_said(texts(&message["content"]));
            }
            _ => {}
        }
    }
    Some(exchange)
}

fn write(request: &Value, step: Step, serial: u64) -> Vec<Value> {
    let call = |name: &str, input: Value| {
        let block = json!({"type": "tool_use", "id": format!("toolu_{serial}_{}", std::process::id()), "name": name, "input": {}});
        (block, json!({"type": "input_json_delta", "partial_json": input.to_string()}), "tool_use")
    };
    let (block, delta, reason) = match step {
        Step::Say(text) => {
            (json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}), "end_turn")
        }
        Step::Run { command, .. } => call("Bash", json!({"command": command, "description": "scripted"})),
        Step::Write { path, text } => call("Write", json!({"file_path": path, "content": text})),
        Step::Tool { server: Some(server), name, input } => call(&format!("mcp__{server}__{name}"), input),
        Step::Tool { name, input, .. } => call(&name, input),
    };
    let usage = json!({"input_tokens": 100, "output_tokens": 10});
    let message = json!({"id": format!("msg_{serial}"), "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage});
    vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]
}

/// The forms in which the automatic mode asks whether an action is safe, each with the answer that allows it.
const VERDICTS: [(&str, &str); 2] = [("<severity>", "<severity>0</severity>"), ("<block>", "<block>no</block>")];

/// The whole reply to such a question, which is not streamed.
pub(super) fn verdict(request: &Value) -> Option<Value> {
    let asked = Some(request).filter(|request| request["stream"] != true)?.to_string();
    let (_, text) = VERDICTS.into_iter().find(|(form, _)| asked.contains(form))?;
    Some(json!({
        "id": "msg_verdict", "type": "message", "role": "assistant", "model": request["model"],
        "content": [{"type": "text", "text": text}], "stop_reason": "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }))
}
