//! The agents that speak ACP, and transcripts.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use muster_testbed::{Finished, Model, TestEnv};
use serde_json::{Value, json};

use super::measure::{median, report, since};
use super::visit::{IDLE_TIME, Visit, compare_visits};
use crate::proc::kilobytes;

pub fn measure(agent: &str, muster: &Path) {
    let mut env = TestEnv::new(muster);
    let model = env.with_all_agents().expect("the agents are isolated");
    compare_visits(&env, &model, agent, [&format!("`{agent}`"), "under a bare client"], |prompt| {
        visit_bare(agent, &env, &model, prompt)
    });
    turns(agent, &env);
}

/// A client that does no more than it must. The end of its input tells the agent to quit.
fn visit_bare(agent: &str, env: &TestEnv, model: &Model, prompt: &str) -> Visit {
    let began = Instant::now();
    let mut command = env.command(agent);
    // Muster sets it too. Without it Gemini CLI starts twice.
    command.arg("--acp").env("GEMINI_CLI_NO_RELAUNCH", "true");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = piped.spawn().expect("it is installed");
    let mut input = child.stdin.take().expect("it was piped");
    let mut lines = BufReader::new(child.stdout.take().expect("it was piped")).lines();
    let mut call = |method: &str, params: Value| {
        writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params}))
            .expect("it reads");
        let mut messages = lines.by_ref().filter_map(|line| line.ok()?.parse::<Value>().ok());
        let mut reply = messages.find(|message| message["id"] == method).expect("it replies");
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    };
    call("initialize", json!({"protocolVersion": 1}));
    let session = call("session/new", json!({"cwd": env.work, "mcpServers": []}))["sessionId"].take();
    let until_heard = std::thread::scope(|scope| {
        let hearing = scope.spawn(|| (model.heard(prompt), since(began)).1);
        call("session/prompt", json!({"sessionId": session, "prompt": [{"type": "text", "text": prompt}]}));
        hearing.join().expect("the model hears it")
    });
    std::thread::sleep(IDLE_TIME);
    let began = Instant::now();
    drop(input);
    child.wait().expect("it exits at the end of its input");
    Visit { until_heard, ending: since(began) }
}

/// They keep no time of their own for a turn's end. So the reply that ends it is copied to a file on its way to Muster.
fn turns(agent: &str, env: &TestEnv) {
    let script = format!("#!/bin/sh\n{agent} \"$@\" | sed -u \"/stopReason/w ${{MUSTER_SCRATCH:-.}}/ends\"\n");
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
