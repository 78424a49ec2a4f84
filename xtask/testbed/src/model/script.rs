//! What the model replies.
//!
//! | In the prompt | The model |
//! |---|---|
//! | `%%say TEXT%%` | answers `TEXT`; otherwise it answers `done`, or `tool said: …` after a tool. `A ¦ B` gives two blocks |
//! | `%%run COMMAND%%` | calls the shell tool. `A ¦ B` makes two calls in one reply |
//! | `%%loop COMMAND%%` | does so again and again, with a count as its last word. Each reply has 50,000 tokens |
//! | `%%ask COMMAND%%` | does so in a way that needs permission, where the agent has one |
//! | `%%background COMMAND%%` | does so without waiting for it, where the agent can |
//! | `%%write PATH TEXT%%` | calls the tool that writes a file |
//! | `%%tool NAME JSON%%` | calls any tool |
//! | `%%mcp SERVER TOOL JSON%%` | calls a tool of an MCP server |
//! | `%%agent SCRIPT%%` | starts a subagent, in whose script `@@` stands for `%%` |
//! | `%%over%%` | answers `the work is over` |
//! | `%%later%%` | answers that it will report back unless it has been told that, and gives its answer when asked next |
//! | `%%await%%` | waits for the subagent that it has started, where that takes a call of its own |
//! | `%%chat TEXT%%` | says `TEXT` before each call |
//! | `%%think TEXT%%` | thinks `TEXT` before each reply |
//! | `%%anew%%` | forgets what comes before, which an agent may have joined on from a prompt that got no answer |
//! | `%%hold GATE%%` | replies only once the test has opened `GATE` |
//! | `%%stall GATE%%` | does so once a tool has returned |
//! | `%%slow GATE%%` | streams half of each reply, and the rest once `GATE` is open |
//! | `%%cut%%` | breaks off its first stream |
//! | `%%max TEXT%%` | first says `TEXT`, and runs into the limit on output |
//! | `%%full TOKENS%%` | reports that much input for its first reply, which fills the context |
//! | `%%overflow%%` | refuses its second request as too long |
//! | `%%fail STATUS%%` | fails with that HTTP status, in place of its answer |
//! | `%%flake STATUS%%` | fails so at the first request only |
//! | `%%retry-after SECONDS%%` | adds that header to a failure |
//! | `%%code WORD%%` | gives a failure that code, such as `insufficient_quota` |
//!
//! Tools are called in order, one directive for each request.

use serde_json::{Value, json};

use super::{Exchange, State, Tokens};

/// How each summary begins.
pub(super) const SUMMARY: &str = "Scripted summary";
/// What `%%over%%` says.
const WORK_OVER: &str = "the work is over";
const SEPARATOR: &str = " ¦ ";

#[derive(Default)]
pub(super) struct Reply {
    pub thought: Option<String>,
    pub texts: Vec<String>,
    pub calls: Vec<Call>,
    /// It ran into the limit on output.
    pub is_cut_short: bool,
    pub tokens: Tokens,
}

pub(super) enum Call {
    Run {
        command: String,
        how: How,
    },
    Write {
        path: String,
        text: String,
    },
    Tool {
        server: Option<String>,
        name: String,
        input: Value,
    },
    Agent {
        prompt: String,
    },
    /// Waits for the subagent whose start gave this result.
    Await {
        started: String,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum How {
    Plainly,
    WithPermission,
    InBackground,
}

pub(super) struct Failure {
    pub status: u16,
    pub code: Option<String>,
    pub retry_after: Option<String>,
}

/// The directives of the newest prompt that has any.
#[derive(Default)]
pub(super) struct Script {
    directives: Vec<(String, String)>,
    /// How many requests it has had before this one.
    attempt: u32,
}

fn first_word(text: &str) -> (String, String) {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    (word.to_owned(), rest.to_owned())
}

impl Reply {
    pub fn saying(text: impl Into<String>) -> Self {
        Self { texts: vec![text.into()], ..Self::default() }
    }
}

impl Script {
    pub fn of(exchange: &Exchange, state: &mut State) -> Self {
        let read = |prompt: &String| {
            let cued = state.cues.iter().find(|(words, _)| prompt.contains(words)).map(|(_, script)| script);
            let script = cued.unwrap_or(prompt).rsplit("%%anew%%").next().unwrap_or_default();
            script.split("%%").skip(1).step_by(2).map(first_word).collect::<Vec<_>>()
        };
        let directives = exchange.prompts.iter().rev().map(read).find(|found| !found.is_empty()).unwrap_or_default();
        let attempts = state.attempts.entry(format!("{directives:?}")).or_default();
        *attempts += 1;
        Self { directives, attempt: *attempts - 1 }
    }

    pub fn get(&self, verb: &str) -> Option<&str> {
        self.directives.iter().find(|(known, _)| known == verb).map(|(_, rest)| rest.as_str())
    }

    /// As [`Self::get`], for a directive that holds only for the first request.
    pub fn at_first(&self, verb: &str) -> Option<&str> {
        self.get(verb).filter(|_| self.attempt == 0)
    }

    pub fn reply(&self, exchange: &Exchange, state: &mut State) -> Result<Reply, Failure> {
        let failure = |status: &str| Failure {
            status: status.parse().expect("a status"),
            code: self.get("code").map(str::to_owned),
            retry_after: self.get("retry-after").map(str::to_owned),
        };
        if let Some(status) = self.at_first("flake") {
            return Err(failure(status));
        }
        if self.get("overflow").is_some() && self.attempt == 1 {
            return Err(Failure { code: Some("context_length_exceeded".into()), ..failure("400") });
        }
        if let Some(text) = self.at_first("max") {
            state.pending_answer = self.get("say").map(str::to_owned);
            return Ok(Reply { is_cut_short: true, ..Reply::saying(text) });
        }
        if let Some(answer) = self.get("say") {
            answer.clone_into(&mut state.last_answer);
        }
        let mut reply = Reply { thought: self.get("think").map(str::to_owned), ..Reply::default() };
        reply.calls = self.next_calls(&exchange.results);
        if !reply.calls.is_empty() {
            reply.texts.extend(self.get("chat").map(str::to_owned));
            return Ok(reply);
        }
        if let Some(status) = self.get("fail") {
            return Err(failure(status));
        }
        reply.texts = self.answer(exchange, state).split(SEPARATOR).map(str::to_owned).collect();
        Ok(reply)
    }

    /// The calls of the first directive whose results have not all come.
    fn next_calls(&self, all_results: &[String]) -> Vec<Call> {
        if let Some(command) = self.get("loop") {
            return calls_of("run", &format!("{command} {}", all_results.len()));
        }
        let mut results = all_results.len();
        for (verb, rest) in &self.directives {
            let calls = match all_results.iter().find(|result| result.starts_with(r#"{"agent_id""#)) {
                Some(started) if verb == "await" => vec![Call::Await { started: started.clone() }],
                _ => calls_of(verb, rest),
            };
            match results.checked_sub(calls.len()) {
                Some(others) => results = others,
                None => return calls,
            }
        }
        Vec::new()
    }

    fn answer(&self, exchange: &Exchange, state: &mut State) -> String {
        if self.get("over").is_some() {
            return WORK_OVER.to_owned();
        }
        let is_over = exchange.results.iter().chain(&exchange.prompts).any(|said| said.contains(WORK_OVER));
        match self.get("say") {
            Some(answer) if self.get("later").is_some() && !is_over => {
                state.pending_answer = Some(answer.to_owned());
                "I will report back".to_owned()
            }
            Some(answer) => answer.to_owned(),
            None if !exchange.results.is_empty() => format!("tool said: {}", exchange.results.join("\n")),
            None if self.directives.is_empty() => state.pending_answer.take().unwrap_or_else(|| "done".to_owned()),
            None => "done".to_owned(),
        }
    }
}

fn calls_of(verb: &str, rest: &str) -> Vec<Call> {
    let run = |how| rest.split(SEPARATOR).map(|command| Call::Run { command: command.to_owned(), how }).collect();
    let tool = |server, text: &str| {
        let (name, input) = first_word(text);
        vec![Call::Tool { server, name, input: serde_json::from_str(&input).unwrap_or(json!({})) }]
    };
    let (first, others) = first_word(rest);
    match verb {
        "run" => run(How::Plainly),
        "ask" => run(How::WithPermission),
        "background" => run(How::InBackground),
        "write" => vec![Call::Write { path: first, text: others }],
        "tool" => tool(None, rest),
        "mcp" => tool(Some(first), &others),
        "agent" => vec![Call::Agent { prompt: rest.replace("@@", "%%") }],
        _ => Vec::new(),
    }
}

/// `text` as two deltas, with the mark for the middle between them.
pub(super) fn in_halves(text: &str, delta: impl Fn(&str) -> Value) -> [Value; 3] {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [delta(first), Value::Null, delta(second)]
}
