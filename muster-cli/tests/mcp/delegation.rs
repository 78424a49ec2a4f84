//! `run --allow-launch`: a confined agent and its helpers.

use muster_testbed::{Model, TestEnv, eventually};
use serde_json::{Value, json};

use crate::client::{Client, with};
use crate::server::held_task;
use crate::{agents, assert_holds, each, task, test_env, text};

/// The part of a prompt that has the model call one of Muster's tools, whose arguments may hold a prompt too.
fn call(tool: &str, arguments: Value) -> String {
    format!("%%mcp muster {tool} {}%%", arguments.to_string().replace('%', "\\u0025"))
}

/// What the tools gave to the turn whose prompt holds `mark`.
fn results(model: &Model, mark: &str) -> Vec<String> {
    let is_marked = |prompt: &String| prompt.contains(mark);
    model.exchanges().into_iter().rfind(|exchange| exchange.prompts.iter().any(is_marked)).unwrap().results
}

/// The server that the agent of `parent` talks to.
fn tools_of(env: &TestEnv, parent: &Value) -> Client {
    Client::of(env, &format!("mcp --allow-launch --parent {}", text(&parent["launch_id"])))
}

#[test]
fn a_confined_claude_launches_codex_reads_its_answer_and_is_refused_more() {
    let Some((env, model)) = agents() else { return };
    env.ok("run shell --name outsider");
    let codex =
        json!({"runtime": "codex", "kind": "task", "name": "helper", "prompt": "%%say forty-two%%", "wait": true});
    let calls = [
        call("run", codex.clone()),
        call("run", with(&codex, json!({"level": "work"}))),
        call("run", with(&codex, json!({"network": "on"}))),
        call("run", with(&codex, json!({"cwd": env.home()}))),
        call("stop", json!({"id": "outsider"})),
        call("list", json!({})),
    ];
    let parent = env.ok_with("run claude --allow-launch --wait --prompt", &[&format!("delegate {}", calls.concat())]);
    assert_eq!((text(&parent["level"]), text(&parent["enforcement"])), ("read", "kernel"));
    let results = results(&model, "delegate");
    let helper: Value = serde_json::from_str(&results[0]).unwrap();
    assert_eq!((&helper["answer"], &helper["parent"]), (&json!("forty-two"), &parent["launch_id"]), "{helper}");
    assert_eq!((text(&helper["enforcement"]), text(&helper["fence"]["network"])), ("kernel", "off"));
    let refusals =
        ["wider than the level `read`", "may not have the network", "outside the allowed roots", "no launch is called"];
    results[1..].iter().zip(refusals).for_each(|(result, words)| assert_holds(result, words));
    assert_eq!(each(&serde_json::from_str(&results[5]).unwrap(), "name"), ["helper"]);
    assert_eq!(each(&env.ok("list"), "state"), ["idle", "idle", "exited"]);
}

#[test]
fn each_agent_can_delegate_and_its_helpers_end_when_it_does() {
    let Some((env, _model)) = agents() else { return };
    for line in ["claude", "codex --fence runtime", "codex --fence muster", "opencode"] {
        let parent = task(&env, &format!("{line} --allow-launch"), &call("run", json!({"runtime": "shell"})));
        let helper = env.ok("list").as_array_mut().unwrap().pop().unwrap();
        assert_eq!(helper["parent"], parent["launch_id"], "{parent}");
        let ended = env.ok_with("wait --timeout 2m", &[text(&helper["launch_id"])]);
        assert_eq!((text(&ended["state"]), text(&ended["end_reason"])), ("stopped", "parent-ended"), "{line}");
        env.assert_nothing_left();
    }
}

#[test]
fn helpers_of_helpers_end_on_a_stop_and_on_a_crash() {
    let Some((env, _model)) = agents() else { return };
    let middle = json!({"runtime": "claude", "allowLaunch": true, "prompt": call("run", held_task()), "wait": true});
    for crashes in [false, true] {
        let top = env.ok_with("run claude --allow-launch --wait --prompt", &[&call("run", middle.clone())]);
        let live = env.ok("list --live");
        assert_eq!([&live[1]["parent"], &live[2]["parent"]], [&top["launch_id"], &live[1]["launch_id"]], "{top}");
        if crashes {
            for pid in ["supervisor_pid", "pid"] {
                muster_testbed::signal(top[pid].as_i64().unwrap() as i32, nix::sys::signal::SIGKILL);
            }
            eventually("the helpers to end", || (env.ok("list --live") == json!([])).then_some(()));
        } else {
            env.ok_with("stop", &[text(&top["launch_id"])]);
            assert_eq!(env.ok("list --live"), json!([]));
        }
    }
}

#[test]
fn a_helper_gets_at_most_what_its_parent_has() {
    let Some((env, _model)) = agents() else { return };
    env.init_git();
    env.config("allow_dangerous_flags = true\nlevel = 'work'\n[mcp_servers.notes]\ncommand = 'true'");
    let parent = env.ok("run claude --allow-launch --network off");
    let mut tools = tools_of(&env, &parent);
    assert!(!tools.tools().iter().any(|tool| ["open", "resume", "merge", "approve", "deny"].contains(&tool.as_str())));
    let script = json!({"runtime": "shell", "kind": "task", "prompt": "touch made", "wait": true});
    assert_eq!(tools.ok("run", script.clone())["level"], "read");
    assert_eq!(tools.ok("run", with(&script, json!({"git": "private", "base": "main"})))["worktree"]["git"], "private");
    let helper = tools.ok("run", with(&script, json!({"level": "work", "worktree": "own"})));
    assert_eq!(helper["fence"]["network"], "off");
    assert!(env.path(text(&helper["cwd"])).join("made").exists() && !env.work.join("made").exists());
    for (more, words) in [
        (json!({"level": "unattended"}), "wider than the level `work`"),
        (json!({"level": "normal"}), "wider than the level `work`"),
        (json!({"sandbox": "full-access"}), "wider than the level `work`"),
        (json!({"mcp": ["notes"]}), "`mcp`"),
        (json!({"options": ["auto-approve-path"]}), "`options`"),
        (json!({"identity": "boss"}), "the identity `boss`"),
        (json!({"executable": "/bin/sh"}), "`executable`"),
        (json!({"command": "/ship"}), "`command`"),
        (json!({"writable": ["more"]}), "`writable`"),
        (json!({"unsealed": true}), "`unsealed`"),
        (json!({"git": "shared"}), "`git`"),
        (json!({"branch": "release"}), "`branch`"),
    ] {
        tools.fails("run", with(&json!({"runtime": "claude"}), more), "refused", words);
    }
    tools.fails("show", json!({"id": parent["launch_id"]}), "not-found", "no launch is called");
    env.ok("stop --all");
    tools.fails("run", script.clone(), "refused", "may not launch helpers");

    let mut tools = tools_of(&env, &env.ok("run claude --allow-launch --level normal"));
    tools.fails("run", with(&script, json!({"level": "normal"})), "refused", "never asks");
}

#[test]
fn an_agent_has_no_tools_of_musters_unless_it_is_given_them() {
    let Some((env, model)) = agents() else { return };
    task(&env, "claude", "plain errand");
    assert!(!model.heard("plain errand").body["tools"].to_string().contains("mcp__muster"));
    tools_of(&env, &env.ok("run shell")).fails("run", held_task(), "refused", "`--allow-launch`");
}

#[test]
fn only_an_agent_can_be_allowed_to_launch() {
    test_env().run("run shell --allow-launch").fails_with(&["`--allow-launch` does not apply to shell"]);
}
