//! The Chat Completions API, for OpenCode and most agents that speak ACP.

use serde_json::{Value, json};

use super::script::{Call, How, Reply, in_halves};
use super::{Exchange, Protocol, Purpose, asks_for_summary, texts};

pub(super) const PROTOCOL: Protocol = Protocol { path: "/chat/completions", read, write, write_whole };

fn read(body: &Value) -> Purpose {
    let messages = body["messages"].as_array().map_or(&[][..], Vec::as_slice);
    if messages.last().is_some_and(|last| last["role"] == "user" && asks_for_summary(&texts(&last["content"]).concat()))
    {
        return Purpose::Summary;
    }
    // Qwen Code offers its tools when it tends its memory, and when it suggests the next prompt.
    let is_chore =
        |text: String| text.contains("Managed memory has TWO directories") || text.contains("[SUGGESTION MODE");
    let mut asked =
        messages.iter().filter(|message| message["role"] == "user").flat_map(|message| texts(&message["content"]));
    if body["tools"].as_array().is_none_or(Vec::is_empty) || asked.any(is_chore) {
        return Purpose::Aside;
    }
    let mut exchange = Exchange::default();
    for message in messages {
        match message["role"].as_str() {
            Some("assistant") if message["tool_calls"].is_null() => exchange.model_said(texts(&message["content"])),
            Some("user") => exchange.user_said(texts(&message["content"])),
            Some("tool") => exchange.results.push(texts(&message["content"]).join("\n")),
            _ => {}
        }
    }
    Purpose::Step(exchange.into())
}

/// The name and the arguments of `call`, for the one of `tools` that does it. Each is a name with its parameters' schema.
pub(super) fn fit(call: &Call, tools: &[(&str, &Value)]) -> (String, Value) {
    let (names, all): (&[&str], Value) = match call {
        Call::Run { command, how } => {
            let mut all = json!({"command": command, "description": "scripted"});
            if *how == How::InBackground {
                all["is_background"] = true.into();
                all["mode"] = "async".into();
            }
            (&["bash", "run_shell_command"], all)
        }
        Call::Write { path, text } => (
            &["write", "write_file", "create"],
            json!({"filePath": path, "file_path": path, "path": path, "content": text, "file_text": text}),
        ),
        Call::Agent { prompt } => (
            &["task", "agent", "invoke_agent"],
            json!({
                "prompt": prompt, "description": "scripted", "name": "helper", "agent_name": "generalist", "agent_type": "general-purpose",
                "subagent_type": if tools.iter().any(|(name, _)| *name == "task") { "general" } else { "general-purpose" },
            }),
        ),
        Call::Tool { server: Some(server), name, input } => {
            let is_it = |offered: &&str| offered.ends_with(name.as_str()) && offered.contains(server.as_str());
            let offered = tools.iter().map(|(name, _)| *name).find(is_it);
            // Qwen Code offers them through one tool of its own.
            if offered.is_none() && tools.iter().any(|(name, _)| *name == "tool_call") {
                return ("tool_call".to_owned(), json!({"name": format!("mcp__{server}__{name}"), "arguments": input}));
            }
            return (offered.map_or_else(|| format!("{server}_{name}"), str::to_owned), input.clone());
        }
        Call::Await { .. } => unreachable!("only Codex starts a subagent so"),
        Call::Tool { name, input, .. } => return (name.clone(), input.clone()),
    };
    let Some((name, schema)) = tools.iter().find(|(name, _)| names.contains(&&*name.to_lowercase())) else {
        return (names[0].to_owned(), all);
    };
    let known = all
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| schema.is_null() || schema["properties"].get(key).is_some());
    ((*name).to_owned(), known.map(|(key, value)| (key.clone(), value.clone())).collect())
}

fn calls(request: &Value, reply: &Reply, serial: u64) -> Vec<Value> {
    let functions = request["tools"].as_array().into_iter().flatten().map(|tool| &tool["function"]);
    let tools: Vec<_> = functions.filter_map(|tool| Some((tool["name"].as_str()?, &tool["parameters"]))).collect();
    let describe = |(index, call)| {
        let (name, input) = fit(call, &tools);
        let function = json!({"name": name, "arguments": input.to_string()});
        json!({"index": index, "id": format!("call_{serial}_{index}"), "type": "function", "function": function})
    };
    reply.calls.iter().enumerate().map(describe).collect()
}

fn write_whole(request: &Value, reply: &Reply, serial: u64) -> Value {
    let reason = match reply {
        Reply { is_cut_short: true, .. } => "length",
        Reply { calls, .. } if calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    let mut message = json!({"role": "assistant", "content": reply.texts.join("\n")});
    if !reply.calls.is_empty() {
        message["tool_calls"] = calls(request, reply, serial).into();
    }
    let tokens = reply.tokens;
    let input = tokens.input + tokens.cached;
    json!({
        "id": format!("chat_{serial}"), "object": "chat.completion", "created": 0, "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": input, "completion_tokens": tokens.output, "total_tokens": input + tokens.output, "prompt_tokens_details": {"cached_tokens": tokens.cached}},
    })
}

fn write(request: &Value, reply: &Reply, serial: u64) -> Vec<Value> {
    let whole = write_whole(request, reply, serial);
    let chunk = |delta: Value| json!({"id": whole["id"], "object": "chat.completion.chunk", "created": 0, "model": whole["model"], "choices": [{"index": 0, "delta": delta}]});
    let mut events = vec![chunk(json!({"role": "assistant"}))];
    events.extend(reply.thought.iter().map(|text| chunk(json!({"reasoning_content": text}))));
    if !reply.texts.is_empty() {
        events.extend(in_halves(&reply.texts.join("\n"), |half| chunk(json!({"content": half}))));
    }
    events.extend(calls(request, reply, serial).into_iter().map(|call| chunk(json!({"tool_calls": [call]}))));
    if reply.texts.is_empty() {
        events.push(Value::Null);
    }
    let mut last = chunk(json!({}));
    last["choices"][0]["finish_reason"] = whole["choices"][0]["finish_reason"].clone();
    last["usage"] = whole["usage"].clone();
    events.extend([last, json!("[DONE]")]);
    events
}
