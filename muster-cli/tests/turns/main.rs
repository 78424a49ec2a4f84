//! What Muster knows of a turn, against the real agents and a model that is slow, fails and delegates.

#[macro_use]
extern crate muster_testbed;

mod acp;
mod bad_agents;
mod claude;
mod codex;
mod jobs;
mod opencode;
mod table;

use muster_testbed::{Finished, Model, TestEnv, Tokens};
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

/// One agent, launched as one kind under the name `a`, with a model whose every reply has its own token count.
struct Job {
    agent: &'static str,
    kind: &'static str,
    env: TestEnv,
    model: Model,
}

impl Job {
    #[track_caller]
    fn new(agent: &'static str, kind: &'static str) -> Option<Self> {
        let mut env = TestEnv::new(env!("CARGO_BIN_EXE_muster"));
        let model = env.with_all_agents()?;
        model.count_distinctly();
        Some(Self { agent, kind, env, model })
    }

    fn line(&self, flags: &str) -> String {
        let level = if flags.contains("--level") { "" } else { "--level work" };
        format!("run {} --name a --kind {} {level} {flags}", self.agent, self.kind)
    }

    #[track_caller]
    fn start(&self, prompt: &str) -> Value {
        self.env.ok_with(&self.line("--prompt"), &[prompt])
    }

    /// Launches, and waits for the first turn.
    fn run(&self, flags: &str, prompt: &str) -> Finished {
        self.env.run_with(&self.line(&format!("{flags} --wait --timeout 100 --prompt")), &[prompt])
    }

    #[track_caller]
    fn answer(&self, prompt: &str) -> String {
        text(&self.run("", prompt).exits(0).json()["answer"]).to_owned()
    }

    /// Sends a message, and gives the result of its turn.
    #[track_caller]
    fn ask(&self, message: &str) -> Value {
        self.env.ok_with("send a --wait --timeout 100", &[message])
    }

    #[track_caller]
    fn until_state(&self, state: &str) -> Value {
        self.env.until("a", |record| record["state"] == state)
    }

    /// The record once the first turn is over, and the task too.
    #[track_caller]
    fn until_answered(&self) -> Value {
        self.env.until("a", |record| record["turns"] == 1 && record["state"] != "running")
    }

    #[track_caller]
    fn transcript(&self) -> Vec<Value> {
        transcript(&self.env)
    }

    /// Ends the launch, and checks that its record and its transcript count what the model has served.
    #[track_caller]
    fn assert_usage_is_exact(&self) {
        self.env.ok("stop a");
        let (record, served) = (self.env.ok("show a"), self.model.take_tokens());
        if self.agent == "kimi" {
            return assert!(record["usage"].is_null(), "{record}");
        }
        assert_eq!(tokens([&record]), served, "{}", self.env.run("transcript a").out);
        assert_eq!(tokens(&self.transcript()), served);
    }
}

#[track_caller]
fn transcript(env: &TestEnv) -> Vec<Value> {
    env.run("transcript a --format json").exits(0).out.lines().map(|line| line.parse().unwrap()).collect()
}

/// The texts of the entries of one kind and depth.
fn texts<'a>(transcript: &'a [Value], kind: &str, depth: u64) -> Vec<&'a str> {
    let is_wanted = |entry: &&Value| entry["kind"] == kind && entry["depth"].as_u64().unwrap_or(0) == depth;
    transcript.iter().filter(is_wanted).map(|entry| text(&entry["text"])).collect()
}

/// The sum of the `usage` of records or entries.
fn tokens<'a>(values: impl IntoIterator<Item = &'a Value> + Clone) -> Tokens {
    let sum = |field| values.clone().into_iter().filter_map(|value| value["usage"][field].as_u64()).sum();
    Tokens { input: sum("input_tokens"), cached: sum("cached_input_tokens"), output: sum("output_tokens") }
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Makes a test of a behaviour for each of some agents, as each of some kinds.
macro_rules! behaviour {
    ($name:ident: $agents:tt as $($kind:ident),+) => {
        mod $name {
            $($crate::behaviour!(@kind $name $kind $agents);)+
        }
    };
    (@kind $name:ident $kind:ident every) => {
        $crate::behaviour!(@kind $name $kind [claude, codex, opencode, gemini, copilot, qwen, kimi]);
    };
    (@kind $name:ident $kind:ident [$($agent:ident),+]) => {
        mod $kind {
            $(#[test]
            fn $agent() {
                if let Some(job) = $crate::Job::new(stringify!($agent), stringify!($kind)) {
                    super::super::$name(job);
                }
            })+
        }
    };
}
use behaviour;
