//! One session with a model of its own, and the turns that it is put through.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use muster_testbed::{Finished, Model, TestEnv};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Plain,
    Tools,
    SlowStream,
    Overload,
    Error,
    BrokenStream,
    Interrupted,
    TwoSenders,
    Subagent,
}

const TURNS: [Turn; 9] = [
    Turn::Plain,
    Turn::Tools,
    Turn::SlowStream,
    Turn::Overload,
    Turn::Error,
    Turn::BrokenStream,
    Turn::Interrupted,
    Turn::TwoSenders,
    Turn::Subagent,
];

pub(super) struct Talker {
    agent: &'static str,
    name: String,
    /// Its own user's home, since the agent's settings name the model.
    env: TestEnv,
    model: Model,
    random: fastrand::Rng,
    turns: BTreeMap<Turn, usize>,
    faults: usize,
    /// The tokens on its record after the latest turn.
    counted: u64,
    /// How many of them were compared with what the model has served.
    compared: u64,
}

impl Talker {
    /// Launches it in the Muster home and the tmux server of `shared`.
    pub fn start(shared: &TestEnv, agent: &'static str, host: &str, random: fastrand::Rng) -> Self {
        let mut env = TestEnv::of_ordinary_user(&shared.muster, &[]);
        env.set("MUSTER_HOME", shared.muster_home());
        for name in ["MUSTER_RUNTIME_DIR", "TMUX_TMPDIR"] {
            env.set(name, &shared.variables[name]);
        }
        let model = env.with_all_agents().expect("the task runs with the pinned agents");
        env.let_agents_retry();
        env.config(&format!("max_concurrent = 8\n{}", muster_testbed::KIMI_CONFIG));
        let name = format!("{agent}-{host}");
        env.ok(&format!("run {agent} --name {name} --host {host} --level work --wait --prompt hello"));
        let mut talker =
            Self { agent, name, env, model, random, turns: BTreeMap::new(), faults: 0, counted: 0, compared: 0 };
        talker.take_usage();
        talker
    }

    /// A turn that goes wrong is told and counted, and the run goes on.
    pub fn talk_until(&mut self, end: Instant, longest_pause: Duration) {
        for round in 0.. {
            std::thread::sleep(longest_pause.mul_f64(self.random.f64()));
            if Instant::now() > end {
                break;
            }
            let turn = Some(TURNS[self.random.usize(..TURNS.len())]).filter(|turn| self.can_take(*turn));
            let turn = turn.unwrap_or(Turn::Plain);
            let taken = self.take(turn, &format!("{}-{round}", self.name));
            let checked = self.check_usage(turn);
            if let Err(fault) = taken.and(checked) {
                println!("{}, round {round}, {turn:?}: {fault}", self.name);
                self.faults += 1;
            }
            self.model.forget_exchanges();
            *self.turns.entry(turn).or_default() += 1;
        }
    }

    /// Stops it, and says how many turns went wrong.
    pub fn finish(&mut self) -> usize {
        assert_eq!(self.env.ok_with("stop", &[&self.name])["stopped"], true, "{} has ended early", self.name);
        let Self { name, turns, faults, counted, compared, .. } = self;
        let all: usize = turns.values().sum();
        println!("{name}: {all} turns, {faults} wrong; {compared} of {counted} tokens compared; {turns:?}");
        *faults
    }

    fn can_take(&self, turn: Turn) -> bool {
        match (self.agent, turn) {
            ("kimi", Turn::Subagent | Turn::Overload | Turn::BrokenStream) => false,
            // Codex keeps at most six subagents open, and the model closes none.
            ("codex", Turn::Subagent) => self.turns.get(&turn) < Some(&6),
            _ => true,
        }
    }

    fn send(&self, script: &str) -> std::process::Child {
        self.env.spawn("send --wait --timeout 300", &[&self.name, &format!("%%anew%% {script}")])
    }

    /// `word` is the answer that the model is told to give, and no other turn has it.
    fn take(&self, turn: Turn, word: &str) -> Result<()> {
        let before = match turn {
            Turn::Plain | Turn::TwoSenders => String::new(),
            Turn::Tools => format!("%%think hm%% %%chat looking%% %%run echo {word} ¦ seq 100%%"),
            Turn::SlowStream => format!("%%slow {word}%%"),
            Turn::Overload => "%%flake 529%%".to_owned(),
            Turn::Error => "%%fail 400%%".to_owned(),
            Turn::BrokenStream => "%%cut%%".to_owned(),
            Turn::Interrupted => format!("%%hold {word}%%"),
            Turn::Subagent => format!("%%agent @@run echo {word}@@ @@over@@%% %%await%% %%later%%"),
        };
        let script = format!("{before} %%say {word}%%");
        let sender = self.send(script.trim());
        match turn {
            Turn::SlowStream => {
                self.model.heard(script.trim());
                std::thread::sleep(Duration::from_secs(5));
                self.model.open(word);
            }
            Turn::Interrupted => {
                self.model.heard(script.trim());
                self.env.ok_with("interrupt", &[&self.name]);
            }
            _ => {}
        }
        let other = (turn == Turn::TwoSenders).then(|| result_of(self.send(&format!("%%say other-{word}%%"))));
        let sent = result_of(sender)?;
        if let Some(other) = other.transpose()? {
            ensure!(other["answer"] == format!("other-{word}") || other["turn"]["merged"] == true, "{other}");
        }
        let (outcome, answer) = (&sent["turn"]["outcome"], sent["answer"].as_str().unwrap_or_default());
        let is_right = match turn {
            Turn::Error => outcome == "failed" && answer.is_empty(),
            Turn::Interrupted => outcome == "interrupted" && answer.is_empty(),
            // Not every agent tries again. Half an answer must then not pass for a whole one.
            Turn::BrokenStream => outcome == "failed" || answer.ends_with(word),
            Turn::TwoSenders => answer == word || sent["turn"]["merged"] == true,
            _ => outcome == "completed" && answer == word,
        };
        ensure!(is_right, "{sent}");
        Ok(())
    }

    /// The tokens that the model has served since the last call, and those that the record has gained.
    fn take_usage(&mut self) -> (u64, u64) {
        let usage = self.env.ok_with("wait --until idle --timeout 300", &[&self.name])["usage"].take();
        let fields = ["input_tokens", "cached_input_tokens", "output_tokens"];
        let counted = fields.iter().filter_map(|field| usage[field].as_u64()).sum();
        let served = self.model.take_tokens();
        (served.input + served.cached + served.output, counted - std::mem::replace(&mut self.counted, counted))
    }

    fn check_usage(&mut self, turn: Turn) -> Result<()> {
        let (served, counted) = self.take_usage();
        // An agent may count a part of a broken stream. Kimi Code reports nothing, and two others no subagent.
        let is_reported = match turn {
            _ if self.agent == "kimi" => false,
            Turn::BrokenStream => false,
            Turn::Subagent => !["gemini", "qwen"].contains(&self.agent),
            _ => true,
        };
        if is_reported {
            ensure!(counted == served, "the record has gained {counted} tokens, and the model has served {served}");
            self.compared += counted;
        }
        Ok(())
    }
}

fn result_of(sender: std::process::Child) -> Result<Value> {
    let ended = Finished::after(sender);
    ensure!(!ended.out.is_empty(), "{}", ended.err);
    Ok(ended.json())
}
