//! The commands, their JSON and their exit codes.

use muster_testbed::Terminal;
use serde_json::{Value, json};

use crate::{NOTING_APP, agents, assert_has, assert_holds, assert_refused, test_env, text};

const ANY_LAUNCH: &str = "kind runtime state cwd pid permissions sandbox enforcement mcp model model_source launch_id";

#[test]
fn help_version_and_format() {
    let env = test_env();
    for line in ["--version", "-v"] {
        assert_holds(&env.run(line).exits(0).out, env!("CARGO_PKG_VERSION"));
    }
    let commands =
        ["", "run", "list", "stop", "output", "identities", "doctor", "setup-identity", "mcp", "wait", "title", "open"];
    for (command, flag) in commands.into_iter().flat_map(|command| [(command, "-h"), (command, "--help")]) {
        assert_holds(&env.run_with(command, &[flag]).exits(0).out, format!("Usage: muster {command}").trim_end());
    }
    env.ok("run shell --name shown");
    assert_eq!(env.run("list").out.lines().count(), 1);
    assert_eq!(env.ok("list --format json")[0]["name"], "shown");
    let human = env.run("list --format human").exits(0).out;
    assert!(human.contains("shown") && !human.contains(['{', '\x1b']), "{human}");
    assert_refused(
        &env,
        &[("list --format xml", "xml"), ("list --colour", "--colour"), ("list --prompt x", "--prompt")],
    );
    let screen = Terminal::open(&env, "muster").until("[exit 0]");
    assert!(screen.contains("--version") && screen.contains("shown"), "{screen}");
}

#[test]
fn a_task_is_run_waited_for_read_and_listed() {
    let env = test_env();
    let script = "echo out; echo err >&2; until [ -e go ]; do sleep 0.05; done; exit 7";
    let started = env.ok_with("run shell --kind task --prompt", &[script]);
    assert_has(&started, ANY_LAUNCH);
    assert_eq!((text(&started["state"]), &started["id"]), ("running", &started["launch_id"]));
    assert_eq!(started["pid"], started["supervisor_pid"]);
    let id = text(&started["id"]);
    assert_eq!(env.until_output(id, "err"), "out\nerr\n");
    for timeout in ["0.01", "1s"] {
        assert_eq!(env.run_with("wait --timeout", &[timeout, id]).exits(124).json()["state"], "running");
    }
    env.run_with("wait --timeout off", &[id]).fails_with(&["off"]);
    env.run("wait nobody").exits(2);
    env.write("work/go", "");
    let ended = env.ok_with("wait", &[id]);
    assert_eq!([&ended["state"], &ended["exit_code"], &ended["signal"]], [&json!("exited"), &json!(7), &Value::Null]);
    let stopped = env.ok_with("stop", &[id]);
    assert_eq!([&stopped["stopped"], &stopped["id"], &stopped["state"]], [&json!(false), &json!(id), &json!("exited")]);
    assert_eq!((&env.ok("list --kind task")[0]["id"], env.ok("list --kind session")), (&json!(id), json!([])));
    let log = env.read(env.muster_home().join("launches.jsonl"));
    let events: Vec<Value> =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take()).collect();
    assert_eq!(events, ["intent", "started", "task_exit"]);
}

#[test]
fn a_session_is_titled_opened_and_stopped() {
    let mut env = test_env();
    env.set("MUSTER_TMUX_SERVER", "other");
    env.config(NOTING_APP);
    let record = env.ok("run shell --name docs");
    assert_holds(text(&record["attach_hint"]), "/other attach-session");
    let id = &record["id"];
    assert_eq!(env.ok("title docs ' Link check '"), json!({"id": id, "title": "Link check"}));
    assert_eq!(env.ok("open docs note"), json!({"id": id, "opened": true, "terminal": "note"}));
    assert_holds(&env.read("opened"), "tmux other ");
    let stopped = env.ok_with("stop", &[text(&record["canonical_id"])]);
    assert_eq!((&stopped["stopped"], &stopped["id"]), (&json!(true), id));
    assert_refused(&env, &[("title docs again", "stopped"), ("open docs note", "stopped"), ("stop nobody", "nobody")]);
}

#[test]
fn each_agents_session_has_its_address_fields() {
    let Some((env, _model)) = agents() else { return };
    for (agent, runtime, own) in [
        ("claude", "claude-code", "session_id"),
        ("codex", "codex", "thread_id"),
        ("opencode", "opencode", "session_id server_url"),
    ] {
        let record = env.ok(&format!("run {agent} --prompt 'say hello' --idle-timeout 30m --ttl 2h"));
        assert_has(&record, &format!("{ANY_LAUNCH} name host attach_hint {own}"));
        assert_eq!(record["capabilities"], json!({"watchable": true, "attachable": true, "survivesParentExit": true}));
        assert_eq!(
            [&record["runtime"], &record["idle_timeout"], &record["ttl"]],
            [&json!(runtime), &json!(1800), &json!(7200)]
        );
        let (address, id) = (text(&record["canonical_id"]), text(&record["id"]));
        assert!(address.starts_with(&format!("{runtime}:")) && address.ends_with(id), "{address}");
        assert_eq!(env.ok_with("stop", &[id])["stopped"], true);
    }
}

#[test]
fn identities_and_doctor_keep_their_fields() {
    let env = crate::TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    assert_has(&env.ok("setup-identity --identity work --agent claude --token-env TOKEN"), "created path login auth");
    let listed = env.ok("identities");
    assert_has(&listed, "identities staleGrants");
    assert_has(&listed["identities"][0], "name agent auth");
    assert_has(&listed["identities"][0]["auth"], "state detail");
    env.write("home/plugin.js", "");
    env.config("[plugins.own]\npath = '~/plugin.js'\npublished = 'own'");
    let found = env.ok("doctor");
    assert_has(&found, "kind plugins stale");
    assert_has(&found["plugins"][0], "name path package status local_mtime");
}
