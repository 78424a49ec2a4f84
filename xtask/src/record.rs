//! `cargo xtask record`: runs each real agent against the scripted model, and keeps all that reached its decoder.
//!
//! `muster-core/src/runtime/replay.rs` checks that a replay gives the turns that are scripted here.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_testbed::{Model, TestEnv};
use serde_json::Value;

/// Agents copy their system prompt and their tools into some messages. No decoder needs so long a text.
const TEXT_LIMIT: usize = 300;
/// A longer list is cut, for the same reason.
const LIST_LIMIT: usize = 8;

type Script = fn(&str, &TestEnv, &Model);

#[derive(clap::Args)]
pub struct Args {
    /// The agents to record [default: each that has a folder `recordings`]
    agents: Vec<String>,
}

pub fn run(mut args: Args) -> Result<()> {
    let muster = crate::build_muster("dev")?;
    crate::isolate::restart()?;
    let agents = crate::root().join("muster-core/src/agents");
    if args.agents.is_empty() {
        for entry in std::fs::read_dir(&agents)? {
            let entry = entry?;
            if entry.path().join("recordings").is_dir() {
                args.agents.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
    }
    let scripts: [(&str, Script); 3] = [("session", session), ("task", task), ("limited_task", limited_task)];
    for agent in &args.agents {
        for (name, script) in scripts {
            let mut env = TestEnv::new(&muster);
            let model = env.with_all_agents().context("the agents cannot be isolated here")?;
            env.set("MUSTER_RECORD", env.path("recording"));
            script(agent, &env, &model);
            save(&env, &agents.join(agent).join("recordings").join(name).with_extension("jsonl"))?;
        }
    }
    Ok(())
}

fn session(agent: &str, env: &TestEnv, model: &Model) {
    env.make_agents_ask();
    env.ok_with("run --name a --level normal --wait --prompt '%%say one%%'", &[agent]);
    env.ok("send a '%%run echo two%%'");
    // Copilot CLI asks about every command.
    if env.until("a", |record| record["turns"] == 2 || record["state"] == "waiting")["state"] == "waiting" {
        env.ok("approve a");
    }
    env.until("a", |record| record["state"] == "idle");
    for (verb, file) in [("approve", "approved"), ("deny", "denied")] {
        env.ok_with("send a", &[&format!("%%ask touch {file}%%")]);
        env.until("a", |record| record["state"] == "waiting");
        env.ok_with(verb, &["a"]);
        env.until("a", |record| record["state"] == "idle");
    }
    env.ok("send a '%%hold never%%'");
    model.heard("%%hold never%%");
    env.ok("interrupt a");
    env.ok("wait a --until idle");
    env.run("send a --wait '%%fail 400%%'").exits(1);
    env.ok("send a --wait '%%say last%%'");
    env.ok("wait a --until idle");
}

fn task(agent: &str, env: &TestEnv, _: &Model) {
    env.ok_with("run --kind task --level work --wait --prompt '%%run echo two%% %%say finished%%'", &[agent]);
}

fn limited_task(agent: &str, env: &TestEnv, _: &Model) {
    // Gemini CLI would try again for many minutes, were the quota not used up.
    let code = if agent == "gemini" { "%%code insufficient_quota%%" } else { "" };
    let prompt = format!("%%fail 429%% %%retry-after 1%% {code}");
    env.run_with("run --kind task --wait --timeout 100", &[agent, "--prompt", &prompt]).exits(1);
}

fn save(env: &TestEnv, to: &Path) -> Result<()> {
    let mut lines: Vec<String> = Vec::new();
    for line in env.read("recording").lines() {
        let mut value: Value = serde_json::from_str(line)?;
        scrub(&mut value, &env.path("").components().collect::<PathBuf>().to_string_lossy());
        lines.push(format!("{value}\n"));
    }
    std::fs::create_dir_all(to.parent().context("it has a folder")?)?;
    std::fs::write(to, lines.concat())?;
    eprintln!("{}: {} lines", to.display(), lines.len());
    Ok(())
}

/// Takes out what is particular to this machine, and the agent's own prose.
fn scrub(value: &mut Value, root: &str) {
    match value {
        Value::String(text) if text.len() > TEXT_LIMIT && !text.contains("scripted failure") => *text = "(long)".into(),
        Value::String(text) => {
            *text = text.replace(root, "/test");
            if let Some(home) = std::env::home_dir() {
                *text = text.replace(&format!("{}/", home.display()), "/home/");
            }
        }
        Value::Array(items) => {
            items.truncate(LIST_LIMIT);
            items.iter_mut().for_each(|item| scrub(item, root));
        }
        Value::Object(fields) => fields.values_mut().for_each(|field| scrub(field, root)),
        _ => {}
    }
}
