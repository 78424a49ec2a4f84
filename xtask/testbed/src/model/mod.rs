//! A model that does as its prompt says, in the protocols of all the agents. [`script`] lists what a prompt can say.
//!
//! With `SCRIPTED_MODEL_LOG` set, each request is appended to that file. A request for `/open/GATE` opens a gate.

mod anthropic;
mod chat;
mod gemini;
mod http;
mod responses;
mod script;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use serde_json::Value;
use tiny_http::Server;

use self::script::{Reply, SUMMARY};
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
    /// Where it was sent.
    pub path: String,
    /// Its `User-Agent`.
    pub client: String,
}

/// What a request is for.
enum Purpose {
    /// A step of a turn.
    Step(Box<Exchange>),
    /// A summary of the conversation, to compact it.
    Summary,
    /// Anything else, such as a title.
    Aside,
}

/// The tokens that a reply reports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    /// Of the input, those that were not cached.
    pub input: u64,
    /// The rest of the input.
    pub cached: u64,
    /// The output.
    pub output: u64,
}

/// One API.
struct Protocol {
    /// What the path of a request holds.
    path: &'static str,
    read: fn(&Value) -> Purpose,
    /// The server-sent events of a reply, given the request and a unique number. A `null` marks the middle of its text.
    write: fn(&Value, &Reply, u64) -> Vec<Value>,
    /// The body of the same reply, for a request that wants no stream.
    write_whole: fn(&Value, &Reply, u64) -> Value,
}

#[derive(Default)]
struct State {
    exchanges: Vec<Exchange>,
    /// How many of them [`Model::take_exchanges`] has given.
    taken: usize,
    open_gates: HashSet<String>,
    /// Words of a plain prompt, each with the script that it stands for.
    cues: Vec<(String, String)>,
    serial: u64,
    /// How often each script has been asked for a step.
    attempts: HashMap<String, u32>,
    /// The answer that was put off until background work is over, or that a summary must carry.
    pending_answer: Option<String>,
    last_answer: String,
    counts_distinctly: bool,
    served: Tokens,
    summaries: u32,
    /// The only refresh token that is still good, by number.
    refreshes: u64,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn wait_for_gate(&self, gate: &str) {
        let is_held = |state: &mut State| !state.is_closed && !state.open_gates.contains(gate);
        let _state_guard = self.changed.wait_while(self.lock(), is_held).unwrap();
    }
}

/// A server on loopback, until it is dropped.
pub struct Model {
    server: Arc<Server>,
    shared: Arc<Shared>,
}

impl Model {
    /// Starts one.
    pub fn start() -> Self {
        let model =
            Self { server: Arc::new(Server::http("127.0.0.1:0").expect("loopback is up")), shared: Arc::default() };
        let server = Arc::clone(&model.server);
        let shared = Arc::clone(&model.shared);
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let shared = Arc::clone(&shared);
                std::thread::spawn(move || http::serve(request, &shared));
            }
        });
        model
    }

    /// Where it listens.
    pub fn url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Follows `script` for a prompt that holds `words`, so that a prompt from the manual can be sent as it is.
    pub fn when(&self, words: &str, script: &str) {
        self.shared.lock().cues.push((words.to_owned(), script.to_owned()));
    }

    /// Lets the replies that hold at `gate` go, now and later.
    pub fn open(&self, gate: &str) {
        self.shared.lock().open_gates.insert(gate.to_owned());
        self.shared.changed.notify_all();
    }

    /// From now on no two replies report the same tokens, so a sum shows any that is missed or counted twice.
    pub fn count_distinctly(&self) {
        self.shared.lock().counts_distinctly = true;
    }

    /// The tokens of all the steps and summaries that were served whole since this was last called.
    pub fn take_tokens(&self) -> Tokens {
        std::mem::take(&mut self.shared.lock().served)
    }

    /// How many summaries were asked for.
    pub fn summaries(&self) -> u32 {
        self.shared.lock().summaries
    }

    /// Every request so far.
    pub fn exchanges(&self) -> Vec<Exchange> {
        self.shared.lock().exchanges.clone()
    }

    /// Every request since this was last called.
    pub fn take_exchanges(&self) -> Vec<Exchange> {
        let mut state = self.shared.lock();
        let (all, taken) = (state.exchanges.len(), state.taken);
        state.taken = all;
        state.exchanges[taken..].to_vec()
    }

    /// Drops the requests so far, which in a long run would fill the memory.
    pub fn forget_exchanges(&self) {
        let mut state = self.shared.lock();
        (state.exchanges, state.taken) = (Vec::new(), 0);
    }

    /// The first request whose prompts hold `text`, as soon as there is one.
    #[track_caller]
    pub fn heard(&self, text: &str) -> Exchange {
        let find = |state: &State| {
            state.exchanges.iter().find(|seen| seen.prompts.iter().any(|prompt| prompt.contains(text))).cloned()
        };
        let waited =
            self.shared.changed.wait_timeout_while(self.shared.lock(), TEST_TIMEOUT, |state| find(state).is_none());
        let found = find(&waited.unwrap().0);
        found.unwrap_or_else(|| panic!("the model never heard `{:.200}`", text))
    }

    /// How many times a login was refreshed at `/oauth/token`, which takes `refresh-N` once each.
    pub fn refreshes(&self) -> u64 {
        self.shared.lock().refreshes
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.shared.lock().is_closed = true;
        self.shared.changed.notify_all();
        self.server.unblock();
    }
}

/// The texts of a message's content, which is one string or a list of parts.
fn texts(content: &Value) -> Vec<String> {
    let parts = content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).map(str::to_owned).collect()
}

/// Whether the last text of a request asks for a summary, in the words of one of the agents.
fn asks_for_summary(last: &str) -> bool {
    const SIGNS: [&str; 4] = [
        "create a detailed summary of the conversation",
        "CONTEXT CHECKPOINT COMPACTION",
        "anchored summary",
        "summary of our conversation",
    ];
    SIGNS.iter().any(|sign| last.contains(sign)) || (last.contains("<state_snapshot>") && !last.contains(SUMMARY))
}

impl Exchange {
    /// The model finished a turn. A summary stands for the user's words.
    fn model_said(&mut self, texts: Vec<String>) {
        *self = Self::default();
        self.user_said(texts.into_iter().filter(|text| text.contains(SUMMARY)).collect());
    }

    fn user_said(&mut self, texts: Vec<String>) {
        // Agents add notes of their own in the user's name.
        let is_note = |text: &str| {
            ["<system-reminder>", "<subagent_notification>", "Base directory for this skill"]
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
