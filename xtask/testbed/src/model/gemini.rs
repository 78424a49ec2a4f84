//! The Gemini API.

use serde_json::{Value, json};

use super::script::{Reply, in_halves};
use super::{Exchange, Protocol, Purpose, asks_for_summary, chat, texts};

/// The path ends in `:generateContent` or `:streamGenerateContent`.
pub(super) const PROTOCOL: Protocol = Protocol { path: "enerateContent", read, write, write_whole };

/// A subagent must give its answer to this tool.
const HAND_BACK: &str = "complete_task";

fn read(body: &Value) -> Purpose {
    let contents = body["contents"].as_array().map_or(&[][..], Vec::as_slice);
    let has_tools = body["tools"].as_array().is_some_and(|tools| !tools.is_empty());
    if !has_tools || body["generationConfig"]["responseMimeType"] == "application/json" {
        let is_summary = contents.last().is_some_and(|last| asks_for_summary(&texts(&last["parts"]).concat()));
        return if is_summary { Purpose::Summary } else { Purpose::Aside };
    }
    let mut exchange = Exchange::default();
    for content in contents {
        let parts = |kind: &'static str| {
            content["parts"].as_array().into_iter().flatten().filter_map(move |part| part.get(kind))
        };
        if content["role"] == "user" {
            let result = |part: &Value| {
                part["response"]["output"].as_str().map_or_else(|| part["response"].to_string(), str::to_owned)
            };
            exchange.results.extend(parts("functionResponse").map(result));
            exchange.user_said(texts(&content["parts"]));
        } else if parts("functionCall").next().is_none() && !texts(&content["parts"]).concat().starts_with("Got it.") {
            // Gemini CLI puts those words in the model's mouth after a summary.
            exchange.model_said(texts(&content["parts"]));
        }
    }
    Purpose::Step(exchange.into())
}

fn chunk(parts: Value) -> Value {
    json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}}]})
}

fn last_chunk(request: &Value, reply: &Reply, mut parts: Vec<Value>) -> Value {
    let declared = request["tools"][0]["functionDeclarations"].as_array().into_iter().flatten();
    let tools: Vec<_> =
        declared.filter_map(|tool| Some((tool["name"].as_str()?, &tool["parametersJsonSchema"]))).collect();
    for (name, args) in reply.calls.iter().map(|call| chat::fit(call, &tools)) {
        parts.push(json!({"functionCall": {"name": name, "args": args}}));
    }
    if reply.calls.is_empty() && tools.iter().any(|(name, _)| *name == HAND_BACK) {
        let args = json!({"result": {"response": reply.texts.join("\n")}});
        parts.push(json!({"functionCall": {"name": HAND_BACK, "args": args}}));
    }
    let mut last = chunk(parts.into());
    last["candidates"][0]["finishReason"] = if reply.is_cut_short { "MAX_TOKENS" } else { "STOP" }.into();
    let tokens = reply.tokens;
    let input = tokens.input + tokens.cached;
    last["usageMetadata"] = json!({
        "promptTokenCount": input, "cachedContentTokenCount": tokens.cached, "candidatesTokenCount": tokens.output, "totalTokenCount": input + tokens.output,
    });
    last
}

fn write_whole(request: &Value, reply: &Reply, _: u64) -> Value {
    last_chunk(request, reply, vec![json!({"text": reply.texts.join("\n")})])
}

fn write(request: &Value, reply: &Reply, _: u64) -> Vec<Value> {
    let mut events: Vec<Value> =
        reply.thought.iter().map(|text| chunk(json!([{"text": text, "thought": true}]))).collect();
    match reply.texts.is_empty() {
        true => events.push(Value::Null),
        false => events.extend(in_halves(&reply.texts.join("\n"), |half| chunk(json!([{"text": half}])))),
    }
    events.push(last_chunk(request, reply, Vec::new()));
    events
}
