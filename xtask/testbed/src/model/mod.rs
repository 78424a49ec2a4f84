//! A model that does as its prompt says, in the protocols of all three agents.
//!
//! | In the prompt | The model |
//! |---|---|
//! | `%%say TEXT%%` | answers `TEXT`; otherwise it answers `done`, or `tool said: …` after a tool |
//! | `%%run COMMAND%%` | calls the shell tool |
//! | `%%ask COMMAND%%` | does so in a way that needs permission, where the agent has one |
//! | `%%write PATH TEXT%%` | calls the tool that writes a file |
//! | `%%tool NAME JSON%%` | calls any tool |
//! | `%%mcp SERVER TOOL JSON%%` | calls a tool of an MCP server |
//! | `%%hold GATE%%` | answers only once the test has opened `GATE` |
//! | `%%fail STATUS%%` | fails with that HTTP status |
//!
//! Tools are called in order, one for each request.

mod anthropic;
mod chat;
mod responses;

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use serde_json::{Value, json};
use tiny_http::{Header, Request, Response, Server};

use crate::TEST_TIMEOUT;

/// One request for a step of a turn. An agent's side requests, such as for a title, are left out.
#[derive(Clone, Debug, Default)]
pub struct Exchange {
    /// The user's texts since the model last finished a turn.
    pub prompts: Vec<String>,
    /// What tools have returned since the last of them.
    pub results: Vec<String>,
    /// The whole request.
    pub body: Value,
    /// The key or token that came with it.
    pub credential: String,
    /// When the reply went out.
    pub replied: Option<Instant>,
}

/// What the model does next.
enum Step {
    Say(String),
    Run { command: String, needs_permission: bool },
    Write { path: String, text: String },
    Tool { server: Option<String>, name: String, input: Value },
}

/// One API.
struct Protocol {
    path: &'static str,
    /// `None` for a side request.
    read: fn(&Value) -> Option<Exchange>,
    /// The server-sent events of a step, given the request and a unique number.
    write: fn(&Value, Step, u64) -> Vec<Value>,
}

#[derive(Default)]
struct State {
    exchanges: Vec<Exchange>,
    /// How many of them [`Model::take_exchanges`] has given.
    taken: usize,
    open_gates: HashSet<String>,
    serial: u64,
    /// The only refresh token that is still good, by number.
    refreshes: u64,
    is_closed: bool,
}

type Shared = Arc<(Mutex<State>, Condvar)>;

/// A server on loopback, until it is dropped.
pub struct Model {
    server: Arc<Server>,
    shared: Shared,
}

impl Model {
    /// Starts one.
    pub fn start() -> Self {
        let model =
            Self { server: Arc::new(Server::http("127.0.0.1:0").expect("loopback is up")), shared: Shared::default() };
        let (server, shared) = (Arc::clone(&model.server), Arc::clone(&model.shared));
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || serve(request, &shared));
            }
        });
        model
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Lets the replies that hold at `gate` go, now and later.
    pub fn open(&self, gate: &str) {
        self.shared.0.lock().unwrap().open_gates.insert(gate.to_owned());
        self.shared.1.notify_all();
    }

    /// Every request so far.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.shared.0.lock().unwrap().exchanges.clone()
    }

    /// Every request since this was last called.
    pub fn take_exchanges(&self) -> Vec<Exchange> {
        let mut state = self.shared.0.lock().unwrap();
        let (all, taken) = (state.exchanges.len(), state.taken);
        state.taken = all;
        state.exchanges[taken..].to_vec()
    }

    /// The first request whose prompts hold `text`, as soon as there is one.
    #[track_caller]
    pub fn heard(&self, text: &str) -> Exchange {
        let find = |state: &State| {
            state.exchanges.iter().find(|seen| seen.prompts.iter().any(|prompt| prompt.contains(text))).cloned()
        };
        let waited = self
            .shared
            .1
            .wait_timeout_while(self.shared.0.lock().unwrap(), TEST_TIMEOUT, |state| find(state).is_none());
        let found = find(&waited.unwrap().0);
        found.unwrap_or_else(|| panic!("the model never heard `{:.200}`", text))
    }

    /// How many times a login was refreshed at `/oauth/token`, which takes `refresh-N` once each.
    pub fn refreshes(&self) -> u64 {
        self.shared.0.lock().unwrap().refreshes
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.shared.0.lock().unwrap().is_closed = true;
        self.shared.1.notify_all();
        self.server.unblock();
    }
}

fn serve(mut request: Request, shared: &Shared) {
    let mut text = String::new();
    if let Err(cause) = request.as_reader().read_to_string(&mut text) {
        eprintln!("the scripted model could not read a request: {cause}");
    }
    let body: Value = serde_json::from_str(&text).unwrap_or_default();
    let path = request.url().split('?').next().unwrap_or_default().to_owned();
    let credential =
        request.headers().iter().find(|header| header.field.equiv("authorization") || header.field.equiv("x-api-key"));
    let credential = credential.map(|header| header.value.to_string()).unwrap_or_default();
    let reply = match [anthropic::PROTOCOL, responses::PROTOCOL, chat::PROTOCOL]
        .into_iter()
        .find(|api| path.ends_with(api.path))
    {
        Some(_) if let Some(verdict) = anthropic::verdict(&body) => Ok(("application/json", verdict.to_string())),
        Some(protocol) => answer(&protocol, body, credential, shared).map(|events| ("text/event-stream", events)),
        None if path.ends_with("/oauth/token") => {
            refresh(&text, shared).map(|tokens| ("application/json", tokens.to_string()))
        }
        None => Err(404),
    };
    let (status, (kind, content)) = match reply {
        Ok(reply) => (200, reply),
        Err(status) => {
            let error = json!({"type": "error", "error": {"type": "api_error", "message": format!("scripted failure {status}")}});
            (status, ("application/json", error.to_string()))
        }
    };
    let headers = [("content-type", kind), ("connection", "close")]
        .map(|(name, value)| Header::from_bytes(name, value).expect("it is ASCII"));
    let response =
        headers.into_iter().fold(Response::from_string(content).with_status_code(status), Response::with_header);
    // `tiny_http` does not count it as an error if the agent has hung up.
    if let Err(cause) = request.respond(response) {
        eprintln!("the scripted model could not reply: {cause}");
    }
}

fn refresh(request: &str, shared: &Shared) -> Result<Value, u16> {
    let mut state = shared.0.lock().unwrap();
    if !request.contains(&format!("refresh-{}", state.refreshes)) {
        return Err(401);
    }
    state.refreshes += 1;
    let n = state.refreshes;
    Ok(
        json!({"access_token": format!("access-{n}"), "refresh_token": format!("refresh-{n}"), "expires_in": 3600, "scope": "user:inference user:profile"}),
    )
}

fn answer(protocol: &Protocol, body: Value, credential: String, shared: &Shared) -> Result<String, u16> {
    let mut state = shared.0.lock().unwrap();
    state.serial += 1;
    let serial = state.serial;
    let step = match (protocol.read)(&body) {
        None => Step::Say(json!({"title": "Scripted"}).to_string()),
        Some(exchange) => {
            let script = exchange
                .prompts
                .iter()
                .rev()
                .map(|prompt| directives(prompt))
                .find(|script| !script.is_empty())
                .unwrap_or_default();
            let argument = |verb| script.iter().find(|(known, _)| known == verb).map(|(_, rest)| rest.clone());
            let (step, index) = (next_step(&script, &exchange.results), state.exchanges.len());
            state.exchanges.push(Exchange { body: body.clone(), credential, ..exchange });
            shared.1.notify_all();
            let is_held = |state: &mut State| {
                !state.is_closed && argument("hold").is_some_and(|gate| !state.open_gates.contains(&gate))
            };
            state = shared.1.wait_while(state, is_held).unwrap();
            state.exchanges[index].replied = Some(Instant::now());
            argument("fail").map_or(Ok(step), |status| Err(status.parse::<u16>().expect("a status")))?
        }
    };
    let event = |data: Value| match (data.as_str(), data["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (_, Some(kind)) => format!("event: {kind}\ndata: {data}\n\n"),
        _ => format!("data: {data}\n\n"),
    };
    Ok((protocol.write)(&body, step, serial).into_iter().map(event).collect())
}

fn first_word(text: &str) -> (String, String) {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    (word.to_owned(), rest.to_owned())
}

fn directives(prompt: &str) -> Vec<(String, String)> {
    prompt.split("%%").skip(1).step_by(2).map(first_word).collect()
}

fn next_step(script: &[(String, String)], results: &[String]) -> Step {
    let tool = |server, text: &str| {
        let (name, input) = first_word(text);
        Step::Tool { server, name, input: serde_json::from_str(&input).unwrap_or(json!({})) }
    };
    let mut calls = script.iter().filter_map(|(verb, rest)| {
        let (first, others) = first_word(rest);
        Some(match verb.as_str() {
            "run" | "ask" => Step::Run { command: rest.clone(), needs_permission: verb == "ask" },
            "write" => Step::Write { path: first, text: others },
            "tool" => tool(None, rest),
            "mcp" => tool(Some(first), &others),
            _ => return None,
        })
    });
    calls.nth(results.len()).unwrap_or_else(|| {
        let said = script.iter().find(|(verb, _)| verb == "say").map(|(_, text)| text.clone());
        Step::Say(said.unwrap_or_else(|| {
            if results.is_empty() { "done".into() } else { format!("tool said: {}", results.join("\n")) }
        }))
    })
}

/// The texts of a message's content, which is one string or a list of parts.
fn texts(content: &Value) -> Vec<String> {
    let parts = content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).map(str::to_owned).collect()
}

impl Exchange {
    fn user_said(&mut self, texts: Vec<String>) {
        // Agents add notes of their own in the user's name.
        let is_note = |text: &str| {
            ["<system-reminder>", "Base directory for this skill"]
                .iter()
                .any(|start| text.trim_start().starts_with(start))
        };
        let own: Vec<String> = texts.into_iter().filter(|text| !is_note(text) || text.contains("%%")).collect();
        if !own.is_empty() {
            self.results.clear();
        }
        self.prompts.extend(own);
    }
}
