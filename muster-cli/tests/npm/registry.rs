//! An old `registry.json` is read for its request keys and its live sessions, and for nothing else.

use muster_testbed::Ran;
use serde_json::json;

use crate::{assert_holds, assert_refused, bed};

const PATH: &str = "home/.muster/registry.json";

#[test]
fn its_request_keys_are_refused_and_it_is_never_written() {
    let bed = bed();
    let old = json!([{"id": "a", "state": "exited", "request_key": "one"}, {"id": "b", "state": "failed", "requestKey": "two"}]);
    bed.write(PATH, old.to_string());
    assert_refused(
        &bed,
        &[("run shell --request-key one", "used by the npm Muster"), ("run shell --request-key two", "`two`")],
    );
    assert_eq!(bed.run("run shell --request-key three").exits(0).err, "");
    assert_eq!(bed.ok("stop --all").as_array().unwrap().len(), 1);
    bed.ok("prune --older-than 0s");
    assert_eq!(bed.read(PATH), old.to_string());
}

#[test]
fn a_requester_is_refused_only_its_own_keys() {
    let bed = bed();
    let by = |subject: &str| json!({"state": "exited", "request_key": subject, "requester": {"authority": "a", "subject": subject}});
    bed.write(PATH, json!([by("laptop"), by("desktop")]).to_string());
    bed.config("requester_profiles.p.allowed_roots = ['~']\nrequesters = [{ authority = 'a', subject = 'laptop', profile = 'p' }]");
    let who = json!({"name": "test", "version": "0"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": who});
    for (key, words) in [("laptop", "used by the npm Muster"), ("desktop", "no-such-host")] {
        let call = json!({"name": "run", "arguments": {"runtime": "shell", "host": "no-such-host", "requestKey": key}});
        let lines = [(1, "initialize", &hello), (2, "tools/call", &call)].map(|(id, method, params)| {
            format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        });
        let input = std::fs::File::open(bed.write("calls", lines.concat())).unwrap();
        assert_holds(
            &Ran::of(bed.muster("mcp --allow-launch --requester a:laptop", &[]).stdin(input)).exits(0).out,
            words,
        );
    }
}

#[test]
fn its_live_sessions_are_warned_of_and_left_alone() {
    let bed = crate::Bed::new(env!("CARGO_BIN_EXE_muster"));
    bed.config("max_concurrent = 1");
    let mut session = bed.command("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
    let old = |id, state| json!({"id": id, "kind": "session", "state": state, "pid": session.id()});
    bed.write(PATH, json!([old("old-live", "running"), old("old-ended", "stopped")]).to_string());
    for line in ["list", "run shell"] {
        let warning = bed.run(line).exits(0).err;
        assert!(warning.contains("may still run: old-live.") && !warning.contains("old-ended"), "{warning}");
    }
    assert_holds(&bed.ok("doctor").to_string(), "old-live");
    bed.run("stop old-live").fails_with(&["no launch is called"]);
    bed.ok("stop --all");
    assert!(session.wait().unwrap().success());
    assert_eq!(bed.run("list").exits(0).err, "");
}

#[test]
fn a_damaged_one_stops_only_launches_that_have_a_key() {
    let bed = bed();
    bed.write(PATH, "[{");
    assert_refused(&bed, &[("run shell --request-key one", "Move it away")]);
    assert_holds(&bed.run("run shell").exits(0).err, "registry.json cannot be read");
}
