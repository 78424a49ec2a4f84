//! Runs an agent by hand and under Muster, and compares.

use std::collections::BTreeSet;

use muster_testbed::{Finished, Terminal, eventually};
use serde_json::{Value, json};

use crate::home::Home;
use crate::text;

/// What the model was sent and what became of the files, one fact in each line.
pub type Facts = BTreeSet<String>;

pub fn markers(text: &str) -> impl Iterator<Item = String> {
    let is_part = |letter: char| letter.is_ascii_lowercase() || letter == '-' || letter == '_';
    let starts = text.match_indices("mk-").chain(text.match_indices("mk_"));
    starts.map(move |(at, _)| text[at..].split(|letter| !is_part(letter)).next().unwrap().replace('_', "-"))
}

impl Home {
    /// The facts so far. It then forgets the requests, and puts the checkout back as it was.
    pub fn take_facts(&self) -> Facts {
        let mut facts = Facts::new();
        for (endpoint, model) in [("gateway", &self.gateway), ("elsewhere", &self.elsewhere)] {
            let exchanges = model.take_exchanges();
            for seen in &exchanges {
                facts.insert(format!("endpoint {endpoint}"));
                facts.insert(format!("key {}", seen.credential));
                facts.insert(format!("model {}", text(&seen.body["model"])));
                facts.extend(markers(&seen.body.to_string()).map(|marker| format!("text {marker}")));
            }
            for tool in exchanges.last().and_then(|seen| seen.body["tools"].as_array()).into_iter().flatten() {
                let name =
                    [&tool["name"], &tool["function"]["name"], &tool["type"]].into_iter().find_map(Value::as_str);
                facts.insert(format!("tool {}", name.unwrap()));
            }
        }
        let changed = self.sh("git ls-files --modified --others --exclude-standard").exits(0).out;
        facts.extend(changed.lines().map(|name| format!("file {name} {:?}", self.read(self.work.join(name)))));
        self.sh("git checkout -q .; git clean -qfd").exits(0);
        facts
    }

    /// One prompt, as a person would run it who lets the agent work.
    pub fn task_by_hand(&self, agent: &str, prompt: &str) -> Facts {
        let words: &[&str] = match agent {
            "claude" => &["-p", "--permission-mode=auto"],
            "codex" => &["exec"],
            _ => &["run"],
        };
        // Codex makes a stand-in for these around each command, and now and then trips over its own.
        self.sh("mkdir -p .agents .codex").exits(0);
        let input = std::fs::File::open(self.write("prompt", prompt)).unwrap();
        Finished::of(self.command(agent).args(words).stdin(input).env("PWD", &self.work)).exits(0);
        self.take_facts()
    }

    /// As [`Self::task_by_hand`], in the agent's own terminal interface.
    pub fn session_by_hand(&self, agent: &str, prompt: &str) -> Facts {
        let option = match agent {
            "claude" => "--permission-mode=auto",
            "codex" => "--no-daemon",
            _ => "--prompt",
        };
        let file = self.write("prompt", prompt);
        let terminal = Terminal::open(self, &format!(r#"{agent} {option} "$(cat {})""#, file.display()));
        let calls = prompt.matches("%%run ").count() + prompt.matches("%%tool ").count();
        terminal
            .until_that("its last step", |_| self.gateway.exchanges().iter().any(|seen| seen.results.len() == calls));
        drop(terminal);
        eventually("the agent to end", || self.processes().is_empty().then_some(()));
        self.take_facts()
    }

    /// Asserts that each difference is one that the record's `dropped` names.
    #[track_caller]
    pub fn assert_as_by_hand(&self, by_hand: &Facts, record: &Value) -> Facts {
        let facts = self.take_facts();
        let missing = by_hand.difference(&facts).filter(|fact| !self.is_dropped(fact, record));
        let (missing, extra): (Vec<_>, Vec<_>) = (missing.collect(), facts.difference(by_hand).collect());
        assert!(missing.is_empty() && extra.is_empty(), "missing {missing:#?}\nextra {extra:#?}\n{record}");
        facts
    }

    /// Whether `dropped` has an entry of the fact's kind, whose file holds the fact's marker.
    fn is_dropped(&self, fact: &str, record: &Value) -> bool {
        let is_servers_tool = fact.starts_with("tool ") && (fact.contains("mcp") || fact.contains("notes"));
        let marker = markers(fact).next().or_else(|| is_servers_tool.then(|| "mk-user-server".to_owned()));
        let Some(marker) = marker else { return false };
        let kind = marker.rsplit('-').next().unwrap();
        let dropped = record.get("dropped").cloned().unwrap_or(json!([]));
        dropped.as_array().unwrap().iter().any(|entry| {
            ["hook", "server", "plugin"].contains(&kind)
                && text(&entry["what"]).contains(kind)
                && self.read(text(&entry["file"])).contains(&marker)
                && !text(&entry["cure"]).is_empty()
        })
    }
}

#[track_caller]
pub fn assert_has(facts: &Facts, wanted: &[&str]) {
    for fact in wanted {
        assert!(facts.iter().any(|known| known.starts_with(fact)), "`{fact}` is not among {facts:#?}");
    }
}

#[track_caller]
pub fn assert_lacks(facts: &Facts, unwanted: &[&str]) {
    for fact in unwanted {
        assert!(!facts.iter().any(|known| known.starts_with(fact)), "`{fact}` is among {facts:#?}");
    }
}
