//! Serves one request.

use std::io::{self, Write};

use serde_json::{Value, json};
use tiny_http::{Header, Request, Response};

use super::script::{Failure, Reply, SUMMARY, Script};
use super::{Exchange, Protocol, Purpose, Shared, Tokens, anthropic, chat, gemini, responses};

const PROTOCOLS: [Protocol; 4] = [anthropic::PROTOCOL, responses::PROTOCOL, chat::PROTOCOL, gemini::PROTOCOL];

pub(super) fn serve(mut request: Request, shared: &Shared) {
    let mut text = String::new();
    if let Err(cause) = request.as_reader().read_to_string(&mut text) {
        eprintln!("the scripted model could not read a request: {cause}");
    }
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    let path = request.url().split('?').next().unwrap_or_default().to_owned();
    if let Some(log) = std::env::var_os("SCRIPTED_MODEL_LOG") {
        let mut log = std::fs::File::options().create(true).append(true).open(log).expect("the log can be written");
        log.write_all(format!("{}\n", json!({"path": path, "body": body})).as_bytes()).expect("the log can be written");
    }
    let not_found = Failure { status: 404, code: None, retry_after: None };
    let served = match PROTOCOLS.iter().find(|api| path.ends_with(api.path)) {
        Some(_) if let Some(verdict) = anthropic::verdict(&body) => respond(request, Ok(verdict)),
        Some(protocol) => answer(request, protocol, &body, shared),
        None if let Some(gate) = path.strip_prefix("/open/") => {
            shared.lock().open_gates.insert(gate.to_owned());
            shared.changed.notify_all();
            respond(request, Ok(Value::Null))
        }
        None if path.ends_with("/oauth/token") => respond(request, refresh(&text, shared)),
        None => respond(request, Err(not_found)),
    };
    match served {
        Err(cause) if !matches!(cause.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
            eprintln!("the scripted model could not reply: {cause}");
        }
        _ => {}
    }
}

fn header(request: &Request, names: &[&'static str]) -> String {
    let found = request.headers().iter().find(|header| names.iter().any(|name| header.field.equiv(name)));
    found.map(|header| header.value.to_string()).unwrap_or_default()
}

fn respond(request: Request, result: Result<Value, Failure>) -> io::Result<()> {
    let mut headers = vec![("content-type", "application/json".to_owned()), ("connection", "close".to_owned())];
    let (status, body) = match result {
        Ok(body) => (200, body),
        Err(Failure { status, code, retry_after }) => {
            headers.extend(retry_after.map(|seconds| ("retry-after", seconds)));
            let message = match code.as_deref() {
                Some("context_length_exceeded") => "prompt is too long: 900000 tokens > 200000 maximum".to_owned(),
                // Gemini CLI goes by these words.
                Some("insufficient_quota") => format!("scripted failure {status}: quota exceeded, limit: 0"),
                _ => format!("scripted failure {status}"),
            };
            let kind = code.clone().unwrap_or(if status == 529 { "overloaded_error" } else { "api_error" }.to_owned());
            // Google's code is always the status.
            let code = code.filter(|_| !request.url().contains("/models/")).map_or(json!(status), Value::from);
            (status, json!({"type": "error", "error": {"type": kind, "code": code, "message": message}}))
        }
    };
    let headers = headers.into_iter().map(|(name, value)| Header::from_bytes(name, value).expect("it is ASCII"));
    request
        .respond(headers.fold(Response::from_string(body.to_string()).with_status_code(status), Response::with_header))
}

fn refresh(request: &str, shared: &Shared) -> Result<Value, Failure> {
    let mut state = shared.lock();
    if !request.contains(&format!("refresh-{}", state.refreshes)) {
        return Err(Failure { status: 401, code: None, retry_after: None });
    }
    state.refreshes += 1;
    let n = state.refreshes;
    Ok(
        json!({"access_token": format!("access-{n}"), "refresh_token": format!("refresh-{n}"), "expires_in": 3600, "scope": "user:inference user:profile"}),
    )
}

fn answer(request: Request, protocol: &Protocol, body: &Value, shared: &Shared) -> io::Result<()> {
    let purpose = (protocol.read)(body);
    let is_counted = !matches!(purpose, Purpose::Aside);
    let (script, reply) = match purpose {
        Purpose::Aside => (Script::default(), Ok(Reply::saying(ASIDE))),
        Purpose::Summary => {
            let mut state = shared.lock();
            state.summaries += 1;
            let summary = format!("<state_snapshot>{SUMMARY} %%say {}%%</state_snapshot>", state.last_answer);
            (Script::default(), Ok(Reply::saying(summary)))
        }
        Purpose::Step(exchange) => {
            let credential = header(&request, &["authorization", "x-api-key", "x-goog-api-key"]);
            step(
                Exchange {
                    body: body.clone(),
                    credential,
                    path: request.url().to_owned(),
                    client: header(&request, &["user-agent"]),
                    ..*exchange
                },
                shared,
            )
        }
    };
    let mut reply = match reply {
        Ok(reply) => reply,
        Err(failure) => return respond(request, Err(failure)),
    };
    let is_stream = body["stream"] == true || request.url().contains(":stream");
    let serial = {
        let mut state = shared.lock();
        state.serial += 1;
        let n = state.serial;
        reply.tokens = match state.counts_distinctly {
            // Some agents count these, and others do not.
            _ if !is_counted => Tokens::default(),
            true => Tokens { input: 1000 + n * n, cached: 3 * n, output: 10 + 7 * n },
            false => Tokens { input: 100, cached: 0, output: 10 },
        };
        if script.get("loop").is_some() {
            reply.tokens.output = 50_000;
        }
        if let Some(tokens) = script.at_first("full") {
            reply.tokens.input = tokens.parse().expect("a number");
        }
        if is_counted && script.at_first("cut").is_none() {
            state.served.input += reply.tokens.input;
            state.served.cached += reply.tokens.cached;
            state.served.output += reply.tokens.output;
        }
        n
    };
    if !is_stream {
        return respond(request, Ok((protocol.write_whole)(body, &reply, serial)));
    }
    stream(request.into_writer(), (protocol.write)(body, &reply, serial), &script, shared)
}

/// It fits each question that agents ask beside a turn: for a title, for the model to use, and who is to speak next.
const ASIDE: &str = r#"{"title":"Scripted","reasoning":"none","next_speaker":"user","model_choice":"flash","complexity_reasoning":"none","complexity_score":1}"#;

fn step(exchange: Exchange, shared: &Shared) -> (Script, Result<Reply, Failure>) {
    let mut state = shared.lock();
    let script = Script::of(&exchange, &mut state);
    let reply = script.reply(&exchange, &mut state);
    let gate = script.get("hold").or(script.get("stall").filter(|_| !exchange.results.is_empty()));
    state.exchanges.push(exchange);
    drop(state);
    shared.changed.notify_all();
    if let Some(gate) = gate {
        shared.wait_for_gate(gate);
    }
    (script, reply)
}

fn stream(mut out: impl Write, events: Vec<Value>, script: &Script, shared: &Shared) -> io::Result<()> {
    let headers = "content-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close";
    write!(out, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n")?;
    for data in events {
        let event = match (&data, data["type"].as_str()) {
            (Value::Null, _) => {
                out.flush()?;
                if script.at_first("cut").is_some() {
                    // `tiny_http` cannot close a connection, and this is no chunk.
                    return out.write_all(b"broken\r\n").and_then(|()| out.flush());
                }
                if let Some(gate) = script.get("slow") {
                    shared.wait_for_gate(gate);
                }
                continue;
            }
            (Value::String(text), _) => format!("data: {text}\n\n"),
            (_, Some(kind)) => format!("event: {kind}\ndata: {data}\n\n"),
            _ => format!("data: {data}\n\n"),
        };
        write!(out, "{:x}\r\n{event}\r\n", event.len())?;
    }
    out.write_all(b"0\r\n\r\n")?;
    out.flush()
}
