//! The real agents, with the scripted model.

use std::cell::Cell;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_testbed::{Model, TestEnv, eventually};

use super::measure::{Warm, bare_tmux, compare, median, report, since, time};

struct Agent {
    name: &'static str,
    /// How it is started by hand, up to its prompt.
    bare: &'static [&'static str],
    /// Prints when its last turn ended, in milliseconds, from its own files.
    own_end: &'static str,
}

const AGENTS: [Agent; 3] = [
    Agent {
        name: "claude",
        bare: &["claude"],
        own_end: r#"date +%s%3N -d "$(jq -r 'select(.subtype == "turn_duration").timestamp' ~/.claude/projects/*/*.jsonl | sort | tail -1)""#,
    },
    Agent {
        name: "codex",
        bare: &["codex", "--no-daemon"],
        own_end: r#"date +%s%3N -d "$(jq -r 'select(.payload.type == "task_complete").timestamp' ~/.codex/sessions/*/*/*/*.jsonl | sort | tail -1)""#,
    },
    Agent {
        name: "opencode",
        bare: &["opencode", "--prompt"],
        own_end: r#"sqlite3 ~/.muster/state/*/agent/db/opencode.db "SELECT max(data ->> '$.time.completed') FROM message""#,
    },
];

pub fn all(muster: &Path) {
    for agent in &AGENTS {
        for measure in [start, turns] {
            let mut env = TestEnv::new(muster);
            let model = env.with_agents().expect("the agents are isolated");
            measure(agent, &env, &model);
        }
    }
}

/// Claude Code is ready only once its transcript, which it writes in batches, has the prompt.
fn wait_for_transcript(env: &TestEnv, prompt: &str) {
    let list = |dir| std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    while !list(env.home().join(".claude/projects")).flat_map(list).any(|file| env.read(file).contains(prompt)) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Both sides run until the model has their prompt; Muster's also until `run` has returned.
fn start(agent: &Agent, env: &TestEnv, model: &Model) {
    let _warm_guard = Warm::new(env);
    let serial = Cell::new(0);
    env.ok("run shell");
    let at_rest = env.processes().len();
    let until_heard = |start: &dyn Fn(&str), stop: &dyn Fn()| {
        let prompt = format!("prompt {} here", serial.replace(serial.get() + 1));
        let began = Instant::now();
        start(&prompt);
        model.heard(&prompt);
        if agent.name == "claude" {
            wait_for_transcript(env, &prompt);
        }
        let taken = since(began);
        stop();
        eventually("the agent to exit", || (env.processes().len() <= at_rest).then_some(()));
        if agent.name == "claude" {
            std::fs::remove_dir_all(env.home().join(".claude/projects")).expect("it holds the transcript");
        }
        taken
    };
    let launch = |prompt: &str| {
        env.ok_with("run --name a --prompt", &[prompt, agent.name]);
    };
    let by_hand = |prompt: &str| {
        let args = [&["new-session", "-d", "-s", "a", "-x", "120", "-y", "35"], agent.bare, &[prompt]].concat();
        muster_testbed::Finished::of(&mut bare_tmux(env, &args)).exits(0);
    };
    let stop = || {
        env.ok("stop a");
    };
    let kill_session = || {
        time(bare_tmux(env, &["kill-session", "-t", "=a"]));
    };
    compare(
        [&format!("`{}` ready, confined", agent.name), "started bare"],
        1.1,
        11,
        || until_heard(&launch, &stop),
        || until_heard(&by_hand, &kill_session),
    );
}

fn turns(agent: &Agent, env: &TestEnv, _: &Model) {
    let record = env.ok_with("run --name a --wait --prompt hello", &[agent.name]);
    let lag = |turn: &dyn Fn(&str)| {
        median((0..11).map(|n| {
            // Claude Code takes messages no faster.
            std::thread::sleep(Duration::from_secs(1));
            turn(&format!("turn {n}"));
            let seen = Timestamp::now().as_millisecond();
            std::thread::sleep(Duration::from_millis(300));
            (seen - env.sh(agent.own_end).exits(0).out.trim().parse::<i64>().expect("it prints a time")) as f64
        }))
    };
    let waited = lag(&|text| {
        env.ok_with("send a --wait", &[text]);
    });
    report(&format!("`send --wait` returns after the turn of `{}`", agent.name), waited, 50.0, "ms");
    let listed = lag(&|text| {
        env.ok_with("send a", &[text]);
        while env.ok("list --live")[0]["state"] != "idle" {
            std::thread::sleep(Duration::from_millis(5));
        }
    });
    report(&format!("`list` shows `idle` after the turn of `{}`", agent.name), listed, 100.0, "ms");

    let supervisor = record["supervisor_pid"].as_i64().expect("it is a number") as i32;
    std::thread::sleep(Duration::from_secs(3));
    let (began, before) = (Instant::now(), crate::proc::cpu_time(supervisor));
    std::thread::sleep(Duration::from_secs(20));
    let share = (crate::proc::cpu_time(supervisor) - before).div_duration_f64(began.elapsed());
    report(&format!("Idle supervisor of `{}`", agent.name), share * 100.0, 0.1, "% of a core");
}
