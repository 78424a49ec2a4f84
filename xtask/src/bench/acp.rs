//! The agents that speak ACP, and transcripts.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use muster_testbed::{Finished, TestEnv, eventually};
use serde_json::{Value, json};

use super::measure::{compare, median, report, since};
use crate::proc::kilobytes;

pub fn agents(muster: &Path) {
    for agent in ["gemini", "copilot", "qwen"] {
        let mut env = TestEnv::new(muster);
        let _model_guard = env.with_all_agents().expect("the agents are isolated");
        start(agent, &env);
        turns(agent, &env);
    }
}

fn start(agent: &str, env: &TestEnv) {
    env.ok("run shell");
    let at_rest = env.processes().len();
    let until_gone = || eventually("the agent to exit", || (env.processes().len() <= at_rest).then_some(()));
    let launch = || {
        let began = Instant::now();
        env.ok_with("run --name a", &[agent]);
        let taken = since(began);
        env.ok("stop a");
        until_gone();
        taken
    };
    let bare = || {
        let taken = open_bare(agent, env);
        until_gone();
        taken
    };
    compare([&format!("`{agent}` ready, confined"), "under a bare client"], 1.1, 11, launch, bare);
}

/// The milliseconds until the agent has opened a session.
fn open_bare(agent: &str, env: &TestEnv) -> f64 {
    let began = Instant::now();
    let mut command = env.command(agent);
    // Muster sets it too. Without it Gemini CLI starts twice.
    command.arg("--acp").env("GEMINI_CLI_NO_RELAUNCH", "true");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = piped.spawn().expect("it is installed");
    let mut input = child.stdin.take().expect("it was piped");
    let mut lines = BufReader::new(child.stdout.take().expect("it was piped")).lines();
    let calls =
        [("initialize", json!({"protocolVersion": 1})), ("session/new", json!({"cwd": env.work, "mcpServers": []}))];
    for (method, params) in calls {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        writeln!(input, "{request}").expect("it reads");
        let mut messages = lines.by_ref().filter_map(|line| line.ok()?.parse::<Value>().ok());
        let reply = messages.find(|message| message["id"] == method).expect("it replies");
        assert!(reply["result"].is_object(), "{reply}");
    }
    let taken = since(began);
    drop(input);
    child.wait().expect("it exits at the end of its input");
    taken
}

/// They keep no time of their own for a turn's end. So the reply that ends it is copied to a file on its way to Muster.
fn turns(agent: &str, env: &TestEnv) {
    let script = format!("#!/bin/sh\n{agent} \"$@\" | sed -u \"/stopReason/w $MUSTER_SCRATCH/ends\"\n");
    let wrapper = env.install("timed", &script);
    let record = env.ok_with("run --name a --wait --prompt hello --executable", &[&wrapper.to_string_lossy(), agent]);
    let ends = Path::new(record["fence"]["writable"][0].as_str().expect("it has scratch")).join("ends");
    let lags = (0..11).map(|n| {
        env.ok_with("send a --wait", &[&format!("turn {n}")]);
        let ended = ends.metadata().and_then(|file| file.modified()).expect("a turn has ended");
        ended.elapsed().expect("it is past").as_secs_f64() * 1e3
    });
    report(&format!("`send --wait` returns after the turn of `{agent}`"), median(lags), 50.0, "ms");
}

pub fn transcript(muster: &Path) {
    let [small, large] = [5, 100].map(|megabytes| peak_memory(muster, megabytes));
    for (at, work) in ["write", "read"].into_iter().enumerate() {
        let row = format!("Memory added to {work} a transcript of 100 MB, beside one of 5 MB");
        report(&row, large[at].saturating_sub(small[at]) as f64 / 1e3, 2.0, "MB");
    }
}

/// The most kilobytes resident in the supervisor, and in `muster transcript`.
fn peak_memory(muster: &Path, megabytes: u64) -> [u64; 2] {
    let env = TestEnv::new(muster);
    let agent = crate::root().join("muster-cli/tests/turns/agent.py");
    env.config(&format!("runtimes.flood.acp = ['python3', {}]", json!(agent)));
    // Each of its tool calls has a result of 50,000 bytes.
    let record = env.ok(&format!("run flood --name a --wait --prompt 'flood {}'", megabytes * 20));
    let writing = kilobytes(record["supervisor_pid"].as_i64().expect("it is a number") as i32, "status", "VmHWM:");

    let mut reader = env.spawn("transcript a --format json", &[]);
    let mut printed = reader.stdout.take().expect("it was piped");
    let mut skip = |most| std::io::copy(&mut (&mut printed).take(most), &mut std::io::sink()).expect("it can be read");
    // It is measured while it still has more to print than a pipe holds.
    skip(megabytes * 1_000_000 - 500_000);
    let reading = kilobytes(reader.id() as i32, "status", "VmHWM:");
    skip(u64::MAX);
    Finished::after(reader).exits(0);
    [writing, reading]
}
