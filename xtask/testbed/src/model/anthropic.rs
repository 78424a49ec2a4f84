//! The Messages API, for Claude Code.

use serde_json::{Value, json};

use super::script::{Call, How, Reply, in_halves};
use super::{Exchange, Protocol, Purpose, asks_for_summary, texts};

pub(super) const PROTOCOL: Protocol = Protocol { path: "/v1/messages", read, write, write_whole };

const HAND_BACK: &str = "SubagentHandback";

fn read(body: &Value) -> Purpose {
    let messages = body["messages"].as_array().map_or(&[][..], Vec::as_slice);
    let newest = messages.iter().rfind(|message| message["role"] == "user");
    if newest.is_some_and(|newest| texts(&newest["content"]).last().is_some_and(|text| asks_for_summary(text))) {
        return Purpose::Summary;
    }
    if body["tools"].as_array().is_none_or(Vec::is_empty) {
        return Purpose::Aside;
    }
    let mut exchange = Exchange::default();
    for message in messages {
        let blocks = |kind: &'static str| {
            message["content"].as_array().into_iter().flatten().filter(move |block| block["type"] == kind)
        };
        match message["role"].as_str() {
            Some("assistant") if blocks("tool_use").next().is_none() => exchange.model_said(texts(&message["content"])),
            Some("user") => {
                exchange.results.extend(blocks("tool_result").map(|result| texts(&result["content"]).join("\n")));
                exchange.user_said(texts(&message["content"]));
            }
            _ => {}
        }
    }
    Purpose::Step(exchange.into())
}

fn write_whole(request: &Value, reply: &Reply, serial: u64) -> Value {
    let call = |(index, call): (usize, &Call)| {
        let (name, input) = match call {
            Call::Run { command, how: How::InBackground } => {
                ("Bash".into(), json!({"command": command, "run_in_background": true}))
            }
            Call::Run { command, .. } => ("Bash".into(), json!({"command": command, "description": "scripted"})),
            Call::Write { path, text } => ("Write".into(), json!({"file_path": path, "content": text})),
            Call::Agent { prompt } => (
                "Agent".into(),
                json!({"description": "scripted", "prompt": prompt, "subagent_type": "general-purpose"}),
            ),
            Call::Tool { server: Some(server), name, input } => (format!("mcp__{server}__{name}"), input.clone()),
            Call::Await { .. } => unreachable!("only Codex starts a subagent so"),
            Call::Tool { name, input, .. } => (name.clone(), input.clone()),
        };
        json!({"type": "tool_use", "id": format!("toolu_{serial}_{index}_{}", std::process::id()), "name": name, "input": input})
    };
    let mut content: Vec<Value> =
        reply.thought.iter().map(|text| json!({"type": "thinking", "thinking": text, "signature": "c2ln"})).collect();
    content.extend(reply.texts.iter().map(|text| json!({"type": "text", "text": text})));
    // In the automatic mode, a subagent must give its answer to this tool.
    let must_hand_back = request["tools"].as_array().into_iter().flatten().any(|tool| tool["name"] == HAND_BACK);
    let input = json!({"message": reply.texts.join("\n")});
    let hand_back = [Call::Tool { server: None, name: HAND_BACK.to_owned(), input }];
    let calls = if must_hand_back && reply.calls.is_empty() { &hand_back[..] } else { &reply.calls };
    content.extend(calls.iter().enumerate().map(call));
    let reason = match reply {
        Reply { is_cut_short: true, .. } => "max_tokens",
        _ if calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    let tokens = reply.tokens;
    json!({
        "id": format!("msg_{serial}"), "type": "message", "role": "assistant", "model": request["model"], "content": content, "stop_reason": reason,
        "usage": {"input_tokens": tokens.input, "cache_read_input_tokens": tokens.cached, "output_tokens": tokens.output},
    })
}

fn write(request: &Value, reply: &Reply, serial: u64) -> Vec<Value> {
    let mut message = write_whole(request, reply, serial);
    let blocks = std::mem::replace(&mut message["content"], json!([]));
    let end = json!({"type": "message_delta", "delta": {"stop_reason": message["stop_reason"].take()}, "usage": message["usage"]});
    // The real API counts the output only at the end.
    message["usage"]["output_tokens"] = 1.into();
    let mut events = vec![json!({"type": "message_start", "message": message})];
    for (index, block) in blocks.as_array().into_iter().flatten().enumerate() {
        let start = |block: Value| json!({"type": "content_block_start", "index": index, "content_block": block});
        let delta = |delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
        match block["type"].as_str() {
            Some("thinking") => events.extend([
                start(json!({"type": "thinking", "thinking": "", "signature": ""})),
                delta(json!({"type": "thinking_delta", "thinking": block["thinking"]})),
                delta(json!({"type": "signature_delta", "signature": block["signature"]})),
            ]),
            Some("text") => {
                events.push(start(json!({"type": "text", "text": ""})));
                let text = block["text"].as_str().unwrap_or_default();
                events.extend(in_halves(text, |half| delta(json!({"type": "text_delta", "text": half}))));
            }
            _ => events.extend([
                start(json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}})),
                delta(json!({"type": "input_json_delta", "partial_json": block["input"].to_string()})),
            ]),
        }
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    if reply.texts.is_empty() {
        events.push(Value::Null);
    }
    events.extend([end, json!({"type": "message_stop"})]);
    events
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
