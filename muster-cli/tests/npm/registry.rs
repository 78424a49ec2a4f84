//! An old `registry.json` is read for its request keys and its live sessions, and for nothing else.

use muster_testbed::Finished;
use serde_json::json;

use crate::{assert_holds, assert_refused, test_env};

const PATH: &str = "home/.muster/registry.json";

#[test]
fn its_request_keys_are_refused_and_it_is_never_written() {
    let env = test_env();
    let old = json!([{"id": "a", "state": "exited", "request_key": "one"}, {"id": "b", "state": "failed", "requestKey": "two"}]);
    env.write(PATH, old.to_string());
    assert_refused(
        &env,
        &[("run shell --request-key one", "used by the npm Muster"), ("run shell --request-key two", "`two`")],
    );
    assert_eq!(env.run("run shell --request-key three").exits(0).err, "");
    assert_eq!(env.ok("stop --all").as_array().unwrap().len(), 1);
    env.ok("prune --older-than 0s");
    assert_eq!(env.read(PATH), old.to_string());
}

#[test]
fn a_requester_is_refused_only_its_own_keys() {
    let env = test_env();
    let by = |subject: &str| json!({"state": "exited", "request_key": subject, "requester": {"authority": "a", "subject": subject}});
    env.write(PATH, json!([by("laptop"), by("desktop")]).to_string());
    env.config("requester_profiles.p.allowed_roots = ['~']\nrequesters = [{ authority = 'a', subject = 'laptop', profile = 'p' }]");
    let who = json!({"name": "test", "version": "0"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": who});
    for (key, words) in [("laptop", "used by the npm Muster"), ("desktop", "no-such-host")] {
        let call = json!({"name": "run", "arguments": {"runtime": "shell", "host": "no-such-host", "requestKey": key}});
        let lines = [(1, "initialize", &hello), (2, "tools/call", &call)].map(|(id, method, params)| {
            format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        });
        let input = std::fs::File::open(env.write("calls", lines.concat())).unwrap();
        assert_holds(
            &Finished::of(env.muster("mcp --allow-launch --requester a:laptop", &[]).stdin(input)).exits(0).out,
            words,
        );
    }
}

#[test]
fn its_live_sessions_are_warned_of_and_left_alone() {
    let env = crate::TestEnv::new(env!("CARGO_BIN_EXE_muster"));
    env.config("max_concurrent = 1");
    let mut session = env.command("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let old = |id, state| json!({"id": id, "kind": "session", "state": state, "pid": session.id()});
    env.write(PATH, json!([old("old-live", "running"), old("old-ended", "stopped")]).to_string());
    for line in ["list", "run shell"] {
        let warning = env.run(line).exits(0).err;
        assert!(warning.contains("may still run: old-live.") && !warning.contains("old-ended"), "{warning}");
    }
    assert_holds(&env.ok("doctor").to_string(), "old-live");
    env.run("stop old-live").fails_with(&["no launch is called"]);
    env.ok("stop --all");
    assert!(session.wait().unwrap().success());
    assert_eq!(env.run("list").exits(0).err, "");
}

#[test]
fn a_damaged_one_stops_only_launches_that_have_a_key() {
    let env = test_env();
    env.write(PATH, "[{");
    assert_refused(&env, &[("run shell --request-key one", "Move it away")]);
    assert_holds(&env.run("run shell").exits(0).err, "registry.json cannot be read");
}
