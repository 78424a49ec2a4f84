//! The real agents, with the scripted model.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use muster_testbed::{Finished, Model, TEST_TIMEOUT, TestEnv, is_alive};

use super::measure::{Warm, bare_tmux, median, report, since};
use super::visit::{IDLE_TIME, Visit, compare_visits};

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

pub fn measure(name: &str, muster: &Path) {
    let agent = AGENTS.iter().find(|agent| agent.name == name).expect("it is listed");
    let in_new_home = |measure: &dyn Fn(&TestEnv, &Model)| {
        let mut env = TestEnv::new(muster);
        let model = env.with_agents().expect("the agents are isolated");
        measure(&env, &model);
    };
    in_new_home(&|env, model| start_and_stop(agent, &format!("`{name}`"), env, model));
    if name == "claude" {
        // With a login file it may write all of its directory, and then ends sooner.
        in_new_home(&|env, model| {
            env.write("home/.claude/.credentials.json", "{}");
            start_and_stop(agent, "`claude` with a login file", env, model);
        });
    }
    in_new_home(&|env, _| turns(agent, env));
}

fn start_and_stop(agent: &Agent, label: &str, env: &TestEnv, model: &Model) {
    let _warm_guard = Warm::new(env);
    let tmux = |args: &[&str]| Finished::of(&mut bare_tmux(env, args)).exits(0).out;
    compare_visits(env, model, agent.name, [label, "started bare"], |prompt| {
        let began = Instant::now();
        let new_session = ["new-session", "-dPF", "#{pane_id} #{pane_pid}", "-x", "120", "-y", "35"];
        let made = tmux(&[&new_session, agent.bare, &[prompt]].concat());
        let (pane, pid) = made.trim().split_once(' ').expect("it prints both");
        let pid = pid.parse().expect("it is a number");
        model.heard(prompt);
        let until_heard = since(began);
        std::thread::sleep(IDLE_TIME);
        tmux(&["send-keys", "-t", pane, "-l", "/exit"]);
        // An Enter that comes sooner counts as part of a paste.
        std::thread::sleep(Duration::from_millis(400));
        let began = Instant::now();
        tmux(&["send-keys", "-t", pane, "Enter"]);
        while is_alive(pid) {
            assert!(began.elapsed() < TEST_TIMEOUT, "it does not quit: {}", tmux(&["capture-pane", "-pt", pane]));
            std::thread::sleep(Duration::from_millis(1));
        }
        Visit { until_heard, ending: since(began) }
    });
}

fn turns(agent: &Agent, env: &TestEnv) {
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
