//! What a profile lets a remote caller do.

use muster_testbed::TestEnv;
use serde_json::{Value, json};

use crate::client::{Client, with};
use crate::server::held_task;
use crate::{agents, assert_holds, each, test_env, text};

/// Enrols `ssh:laptop` and `ssh:desktop` with a profile whose root is the working directory.
pub fn enrol(env: &TestEnv, profile_keys: &str) {
    let entry =
        |name| format!("[[requesters]]\nauthority = 'ssh'\nsubject = '{name}'\nprofile = 'guest'\nlabel = 'A guest'\n");
    let profile = format!("[requester_profiles.guest]\nallowed_roots = [{}]\n{profile_keys}\n", json!(env.work));
    env.config(&format!("allow_dangerous_flags = true\n{}{}{profile}", entry("laptop"), entry("desktop")));
}

fn calling(env: &TestEnv, name: &str) -> Client {
    Client::of(env, &format!("mcp --allow-launch --allow-approve --requester ssh:{name}"))
}

fn script(prompt: &str) -> Value {
    json!({"runtime": "shell", "kind": "task", "prompt": prompt, "wait": true})
}

#[test]
fn only_the_enrolled_are_served() {
    let env = test_env();
    enrol(&env, "[[requesters]]\nauthority = 'urn:corp'\nsubject = 'SHA256:abc'\nprofile = 'guest'");
    env.run("mcp --requester ssh:stranger").fails_with(&["ssh:stranger is not enrolled", "[[requesters]]"]);
    env.run("mcp --requester laptop").fails_with(&["AUTHORITY:SUBJECT"]);
    let mut client = Client::of(&env, "mcp --allow-launch --requester urn:corp:SHA256:abc");
    assert_eq!(
        client.ok("run", script("true"))["requester"],
        json!({"authority": "urn:corp", "subject": "SHA256:abc"})
    );
    assert!(!Client::of(&env, "mcp --requester ssh:laptop").tools().contains(&"run".to_owned()));
    enrol(&env, "");
    client.fails("run", script("true"), "refused", "not enrolled");
}

#[test]
fn a_requester_has_only_its_own_launches_and_keys() {
    let env = test_env();
    enrol(&env, "");
    let (mut laptop, mut desktop) = (calling(&env, "laptop"), calling(&env, "desktop"));
    let request = json!({"runtime": "shell", "name": "first", "requestKey": "key"});
    let others = [env.ok("run shell --name local --request-key key"), laptop.ok("run", request.clone())];
    desktop.ok("run", with(&request, json!({"name": "second"})));
    assert_eq!(each(&env.ok("list"), "name"), ["local", "first", "second"]);
    for arguments in [json!({}), json!({"live": true})] {
        assert_eq!(each(&desktop.ok("list", arguments), "name"), ["second"]);
    }
    for id in others.iter().flat_map(|other| [&other["launch_id"], &other["name"]]) {
        for tool in ["show", "output", "answer", "transcript", "wait", "diff", "interrupt", "stop", "approve", "deny"] {
            desktop.fails(tool, json!({"id": id}), "not-found", "Live: second.");
        }
        desktop.fails("send", json!({"id": id, "text": "exit"}), "not-found", "Live: second.");
        desktop.fails("title", json!({"id": id, "title": "mine"}), "not-found", "Live: second.");
    }
    for tool in ["open", "resume"] {
        desktop.assert_lacks(tool);
    }
    assert_eq!(laptop.ok("run", request)["launch_id"], others[1]["launch_id"]);
    assert_eq!(desktop.ok("stop", json!({"id": "second"}))["stopped"], true);
    assert_eq!(each(&env.ok("list"), "state"), ["idle", "idle", "stopped"]);
}

#[test]
fn a_launch_starts_within_the_roots() {
    let env = test_env();
    enrol(&env, "");
    env.sh("mkdir ..cache ../work-other && ln -s ../work-other link").exits(0);
    let mut laptop = calling(&env, "laptop");
    let within = |cwd: Value| with(&script("true"), json!({"cwd": cwd}));
    assert_eq!(laptop.ok("run", script("true"))["cwd"], json!(env.work));
    assert_eq!(laptop.ok("run", within(json!("..cache")))["cwd"], json!(env.work.join("..cache")));
    for cwd in [json!(env.path("work-other")), json!("link"), json!(".."), json!("~")] {
        laptop.fails("run", within(cwd), "refused", "outside the allowed roots");
    }
    enrol(&env, &format!("[projects]\nother = {}", json!(env.path("work-other"))));
    for request in [script("true"), with(&script("true"), json!({"project": "other"}))] {
        laptop.fails("run", request, "refused", "outside the allowed roots");
    }
}

#[test]
fn the_level_is_a_ceiling_and_the_default() {
    let env = test_env();
    enrol(&env, "");
    let mut laptop = calling(&env, "laptop");
    let at = |level: &str| with(&script("touch made"), json!({"level": level}));
    assert_eq!(laptop.ok("run", script("touch made"))["level"], "read");
    assert!(!env.work.join("made").exists());
    for level in ["work", "unattended", "normal", "open"] {
        laptop.fails("run", at(level), "refused", "wider than the level `read`");
    }
    enrol(&env, "level = 'work'");
    assert_eq!(laptop.ok("run", at("read"))["level"], "read");
    assert_eq!(laptop.ok("run", script("touch made"))["level"], "work");
    assert!(env.work.join("made").exists());
    laptop.fails("run", at("unattended"), "refused", "wider than the level `work`");
}

#[test]
fn the_level_normal_gives_no_unconfined_shell() {
    let env = test_env();
    env.install("claude", "#!/bin/sh\n");
    enrol(&env, "level = 'normal'");
    let mut laptop = calling(&env, "laptop");
    assert_eq!(laptop.ok("run", json!({"runtime": "claude", "dryRun": true}))["level"], "normal");
    assert_eq!(laptop.ok("run", script("true"))["level"], "read");
    laptop.fails("run", with(&script("true"), json!({"level": "normal"})), "refused", "never asks");
}

#[test]
fn what_is_the_operators_to_choose_is_refused_by_name() {
    let env = test_env();
    enrol(
        &env,
        "[mcp_servers.notes]\ncommand = 'true'\n[plugins.extra]\nnpm = 'extra'\n[session]\nttl = '1h'\nidle_timeout = '1h'",
    );
    let mut laptop = calling(&env, "laptop");
    for (more, words) in [
        (json!({"permissions": "deny"}), "`permissions`"),
        (json!({"sandbox": "read-only"}), "`sandbox`"),
        (json!({"mcp": ["notes"]}), "`mcp`"),
        (json!({"plugin": ["extra"]}), "`plugin`"),
        (json!({"options": ["auto-approve-path"]}), "`options`"),
        (json!({"resume": "abc"}), "`resume`"),
        (json!({"args": ["--resume=abc"]}), "`resume`"),
        (json!({"args": ["--plugin-dir", "."]}), "`--plugin-dir`"),
        (json!({"executable": "/bin/sh"}), "`executable`"),
        (json!({"open": true}), "`open`"),
        (json!({"command": "/ship"}), "`command`"),
        (json!({"writable": ["more"]}), "`writable`"),
        (json!({"unsealed": true}), "`unsealed`"),
        (json!({"ttl": "off"}), "`ttl`"),
        (json!({"idleTimeout": "999h"}), "`idleTimeout`"),
        (json!({"fence": "runtime"}), "`fence`"),
        (json!({"allowLaunch": true}), "`allowLaunch`"),
        (json!({"network": "on"}), "the network"),
        (json!({"worktree": ""}), "`worktree`"),
        (json!({"git": "private"}), "`worktree`"),
        (json!({"base": "main"}), "`worktree`"),
        (json!({"identity": "boss"}), "the identity `boss`"),
    ] {
        laptop.fails("run", with(&json!({"runtime": "claude"}), more), "refused", words);
    }
    let describe =
        r#"[ "$1" = describe ] && said='{"name": "window"}'; echo "{\"protocol\": 1, \"ok\": ${said:-null}}""#;
    env.install("muster-host-window", &format!("#!/bin/sh\n{describe}\n"));
    laptop.fails("run", json!({"runtime": "shell", "host": "window"}), "refused", "the host `window`");
    assert_eq!(env.ok("list"), json!([]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_fence_below_the_minimum_enforcement_is_refused() {
    let Some((env, _model)) = agents() else { return };
    enrol(&env, "[fence]\nby = 'runtime'");
    let (mut laptop, opencode) = (calling(&env, "laptop"), json!({"runtime": "opencode", "dryRun": true}));
    laptop.fails("run", opencode.clone(), "unavailable", "it gives `tool-policy`, and this caller needs `kernel`");
    enrol(&env, "min_enforcement = 'tool-policy'\n[fence]\nby = 'runtime'");
    assert_eq!(laptop.ok("run", opencode)["planned_enforcement"], "tool-policy");

    enrol(&env, "[fence]\nnamespace = false\nlandlock_abi = 2");
    assert_eq!(laptop.ok("run", script("true"))["enforcement"], "kernel");
    let old_kernel = "[fence]\nnamespace = false\nlandlock_abi = 6\nguard_sockets = false";
    enrol(&env, old_kernel);
    laptop.fails("run", script("true"), "unavailable", "the gap `unix-sockets`");
    enrol(&env, &format!("min_enforcement = 'tool-policy'\n{old_kernel}"));
    assert_holds(&laptop.ok("run", script("true"))["fence"]["gaps"].to_string(), "unix-sockets");
}

#[test]
fn a_launch_gets_only_the_variables_of_the_profile() {
    let mut env = test_env();
    for name in ["PASSES", "OVERRIDDEN", "WITHHELD"] {
        env.set(name, "server");
    }
    enrol(&env, "env_allow = ['PASSES', 'OVERRIDDEN']\nenv_defaults = { OVERRIDDEN = 'profile', ADDED = 'profile' }");
    let request = script("echo $PASSES,$OVERRIDDEN,$ADDED,$WITHHELD,$LANG");
    assert_eq!(
        text(&calling(&env, "laptop").ok("run", request.clone())["answer"]).trim(),
        "server,profile,profile,,C.UTF-8"
    );
    env.variables.remove("LANG");
    let mut laptop = calling(&env, "laptop");
    laptop.fails("run", request.clone(), "refused", "needs LANG");
    enrol(&env, "env_defaults = { LANG = 'C' }");
    assert_eq!(text(&laptop.ok("run", request)["answer"]).trim(), ",,,,C");
}

#[test]
fn the_profile_chooses_among_identities() {
    let Some((mut env, model)) = agents() else { return };
    for name in ["one", "two", "private"] {
        env.set(&name.to_uppercase(), format!("token-{name}"));
        env.ok(&format!("setup-identity --agent claude --identity {name} --token-env {}", name.to_uppercase()));
    }
    let grant = |names: &str| enrol(&env, &format!("identities = [{names}]\nenv_allow = ['ANTHROPIC_BASE_URL']"));
    grant("'one'");
    let mut laptop = calling(&env, "laptop");
    let (request, named) =
        (json!({"runtime": "claude", "prompt": "first call", "wait": true}), |name| json!({"identity": name}));
    assert_eq!(laptop.ok("run", request.clone())["identity"], "one");
    assert_eq!(model.heard("first call").credential, "Bearer token-one");
    laptop.fails("run", json!({"runtime": "codex"}), "usage", "is for claude, not codex");
    assert_eq!(laptop.ok("run", script("true"))["identity"], Value::Null);

    grant("'one', 'two', 'gone'");
    laptop.fails("run", request.clone(), "usage", "Name one of: one, two, gone.");
    laptop.fails("run", with(&request, named("private")), "refused", "the identity `private`");
    assert!(!laptop.fails("run", with(&request, named("gone")), "unavailable", "not set up").contains("private"));
    laptop.ok("run", with(&request, json!({"identity": "two", "kind": "task", "prompt": "second call"})));
    assert_eq!(model.heard("second call").credential, "Bearer token-two");
    assert_eq!(env.ok("identities")["staleGrants"], json!([{"profile": "guest", "identity": "gone"}]));
}

#[test]
fn a_requesters_prompt_is_in_no_log_even_if_the_launch_fails() {
    let mut env = test_env();
    env.set("MUSTER_LOG", "trace");
    env.install("claude", "#!/bin/sh\nfor last; do :; done\necho \"cannot do $last\"\nexit 1\n");
    enrol(&env, "env_defaults = { ANTHROPIC_API_KEY = 'made-up' }");
    let mut server = env.muster("mcp --allow-launch --requester ssh:laptop", &[]);
    server.stderr(std::fs::File::create(env.muster_home().join("server.log")).unwrap());
    let mut laptop = Client::start(server).greeted();
    laptop.fails("run", json!({"runtime": "claude", "prompt": "remote errand"}), "launch-failed", "remote errand");
    laptop.ok("run", json!({"runtime": "shell", "name": "errand", "prompt": ": errand", "wait": true}));
    laptop.ok("run", held_task());
    env.ok("stop --all");
    crate::task(&env, "shell", ": local chore");
    let is_log = |file: &String| file.ends_with(".log") || file.contains("launches.jsonl");
    assert_eq!(env.files_holding("errand").into_iter().filter(is_log).collect::<Vec<_>>(), [""; 0]);
    let log = env.read(env.muster_home().join("launches.jsonl"));
    ["\"failure\"", "\"laptop\"", "local chore"].into_iter().for_each(|words| assert_holds(&log, words));
}

#[test]
fn a_profile_sets_limits_that_its_requester_can_only_narrow() {
    let env = test_env();
    enrol(&env, "level = 'work'\nallow_hosts = ['*.a.test']\nhide_secrets = true\nlimits.memory = '1G'");
    let mut client = calling(&env, "laptop");
    let plan = |more: Value| with(&json!({"runtime": "shell", "dryRun": true}), more);
    let limits = client.ok("run", plan(json!({"hideSecrets": false})))["limits"].take();
    assert_eq!(
        [&limits["allow_hosts"], &limits["hide_secrets"], &limits["memory"]],
        [&json!(["*.a.test"]), &json!(true), &json!(1 << 30)]
    );
    let narrower = client.ok("run", plan(json!({"allowHosts": ["b.a.test:443"], "memory": "500M"})))["limits"].take();
    assert_eq!([&narrower["allow_hosts"], &narrower["memory"]], [&json!(["b.a.test:443"]), &json!(500 << 20)]);
    client.fails("run", plan(json!({"allowHosts": ["b.test"]})), "refused", "the host `b.test`");
    client.fails("run", plan(json!({"memory": "2G"})), "refused", "`memory` above 1G");
    client.fails("run", plan(json!({"reveal": ["~/.ssh"]})), "refused", "the secret `~/.ssh`");
    client.assert_lacks("allow");
}
