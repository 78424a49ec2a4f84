//! The tools, and what becomes of a call and its launch.

use muster_testbed::{Checkpoints, Finished, TestEnv};
use serde_json::{Value, json};

use crate::client::{Client, with};
use crate::{agents, assert_holds, command, each, sdk_script, test_env, text};

const READING: [&str; 10] =
    ["list", "show", "output", "answer", "transcript", "wait", "diff", "report", "network", "hosts"];
const LAUNCHING: [&str; 10] =
    ["machines", "run", "send", "interrupt", "stop", "title", "open", "resume", "batch", "merge"];
const APPROVING: [&str; 2] = ["approve", "deny"];

/// A task that runs until the file `go` is there.
pub fn held_task() -> Value {
    json!({"runtime": "shell", "kind": "task", "name": "held", "prompt": "until [ -e go ]; do sleep 0.05; done; echo went"})
}

/// Has the SDK's client launch, talk to and stop a session through `server`. Gives what it saw.
pub fn drive_with_sdk(env: &TestEnv, server: &[&str]) -> Option<Value> {
    let seen = Finished::of(command(env, &sdk_script("client.mjs")?).args(server)).exits(0).json();
    assert_eq!((text(&seen["server"]), text(&seen["run"]["state"])), ("muster", "idle"));
    assert_holds(&seen["steps"].to_string(), "opening a terminal");
    assert_holds(text(&seen["tooLong"]), "4 MiB");
    assert_eq!(text(&seen["send"]["answer"]).trim(), "42");
    assert_eq!(each(&seen["list"], "name"), ["worker"]);
    assert_eq!(seen["stop"]["stopped"], true);
    assert_eq!(env.ok("show worker")["state"], "stopped");
    Some(seen)
}

#[test]
fn the_official_client_launches_talks_to_and_stops_a_session() {
    let Some(seen) = drive_with_sdk(&test_env(), &["muster", "mcp", "--allow-launch"]) else { return };
    assert_eq!(each(&seen["tools"], "name"), [&READING[..], &LAUNCHING].concat());
}

/// Callers depend on these. A tool or an optional argument may be added; nothing may change or go.
#[test]
fn the_tools_and_their_schemas_are_frozen() {
    let env = test_env();
    let tools = Client::of(&env, "mcp --allow-launch --allow-approve").ask("tools/list", json!({}));
    insta::assert_json_snapshot!("tools", tools["tools"]);
}

#[test]
fn a_tool_is_listed_and_callable_only_with_its_flag() {
    let env = test_env();
    let id = env.ok("run shell")["launch_id"].take();
    for (line, more) in
        [("", &[][..]), ("mcp", &[]), ("mcp --allow-launch", &LAUNCHING), ("mcp --allow-approve", &APPROVING)]
    {
        let mut client = Client::of(&env, line);
        assert_eq!(client.greeting["serverInfo"]["name"], "muster");
        assert_eq!(client.tools(), [&READING, more].concat());
        for tool in LAUNCHING.iter().chain(&APPROVING).chain(&["prune"]).filter(|tool| !more.contains(tool)) {
            client.assert_lacks(tool);
        }
        assert_eq!(client.ok("show", json!({"id": id}))["state"], "idle");
    }
}

#[test]
fn each_tool_gives_what_its_command_prints() {
    let env = test_env();
    env.init_git();
    let mut client = Client::of(&env, "mcp --allow-launch");
    let request = json!({"runtime": "shell", "kind": "task", "name": "job", "level": "work", "worktree": "tree"});
    let ran = client.ok("run", with(&request, json!({"prompt": "echo two >file; echo said", "wait": true})));
    assert_eq!((text(&ran["answer"]).trim(), &ran["exit_code"]), ("said", &json!(0)));
    muster_testbed::eventually("its supervisor to finish", || (env.processes().len() <= 1).then_some(()));
    let job = json!({"id": "job"});
    for (tool, arguments, line) in [
        ("show", &job, "show job"),
        ("wait", &job, "wait job"),
        ("stop", &job, "stop job"),
        ("list", &json!({}), "list"),
        ("list", &json!({"kind": "session"}), "list --kind session"),
        ("list", &json!({"live": true}), "list --live"),
        ("hosts", &json!({}), "hosts"),
    ] {
        assert_eq!(client.ok(tool, arguments.clone()), env.ok(line), "{line}");
    }
    for (tool, words) in [("output", "said"), ("answer", "said"), ("diff", "+two")] {
        let given = client.ok(tool, job.clone());
        assert_holds(text(&given[tool]), words);
        assert_eq!(text(&given[tool]).trim(), env.run_with(tool, &["job"]).out.trim());
    }
    let plan = client.ok("run", json!({"runtime": "shell", "dryRun": true}));
    assert_eq!((&plan["dry_run"], &plan["argv"]), (&json!(true), &env.ok("run shell --dry-run")["argv"]));
    assert_eq!(each(&env.ok("list"), "name"), ["job"]);
}

#[test]
fn a_session_is_titled_opened_interrupted_and_resumed() {
    let env = test_env();
    env.config("[open.apps.note]\ncommand = ['sh', '-c', 'echo $0 >\"$HOME/opened\"', '{target}']");
    let (mut client, id) = (Client::of(&env, "mcp --allow-launch"), json!({"id": "talk"}));
    let first = client.ok("run", json!({"runtime": "shell", "name": "talk"}));
    assert_eq!(client.ok("title", with(&id, json!({"title": "Talk"})))["title"], "Talk");
    assert_eq!(client.ok("open", with(&id, json!({"app": "note"})))["terminal"], "note");
    assert_ne!(env.read("home/opened").trim(), "");
    client.ok("send", with(&id, json!({"text": "sleep 1000", "type": true})));
    env.until("talk", |record| record["state"] == "busy");
    assert_eq!(client.ok("interrupt", id.clone())["interrupted"], true);
    assert_eq!(client.ok("wait", with(&id, json!({"until": "idle"})))["state"], "idle");
    client.ok("stop", id.clone());
    client.fails("send", with(&id, json!({"text": "true"})), "not-delivered", "A retry is safe");
    let second = client.ok("resume", id);
    assert_eq!(second["state"], "idle");
    assert_ne!(second["launch_id"], first["launch_id"]);
}

#[test]
fn a_permission_request_is_denied_or_approved() {
    let Some((env, _model)) = agents() else { return };
    let (mut client, id) = (Client::of(&env, "mcp --allow-launch --allow-approve"), json!({"id": "asker"}));
    client.ok("run", json!({"runtime": "claude", "name": "asker", "level": "normal"}));
    for (tool, is_made) in [("deny", false), ("approve", true)] {
        client.ok("send", with(&id, json!({"text": "%%ask touch made%%", "type": true})));
        let request = env.until("asker", |record| record["state"] == "waiting")["waiting_for"]["request"].take();
        assert_eq!(client.ok(tool, with(&id, json!({"request": request})))["approved"], is_made);
        env.until("asker", |record| record["state"] == "idle");
        assert_eq!(env.work.join("made").exists(), is_made);
    }
}

#[test]
fn a_long_output_is_cut_to_its_end() {
    let env = test_env();
    let id = crate::task(&env, "shell", "seq 200000")["launch_id"].take();
    let given = Client::of(&env, "mcp").ok("output", json!({"id": id}));
    assert_eq!((text(&given["output"]).len(), &given["truncated"]), (512 << 10, &json!(true)));
    assert!(text(&given["output"]).ends_with("\n200000\n"));
}

#[test]
fn a_wait_reports_progress_and_can_be_cancelled() {
    let env = test_env();
    let mut client = Client::of(&env, "mcp --allow-launch");
    client.ok("run", held_task());
    let cancelled = client.begin("wait", json!({"id": "held"}));
    assert!(client.progress("wait")["progress"].as_f64() < client.progress("wait")["progress"].as_f64());
    client.notify("notifications/cancelled", json!({"requestId": cancelled}));
    let timed = client.ok("wait", json!({"ids": ["held"], "timeout": 0.01}));
    assert_eq!((&timed[0]["timed_out"], &timed[0]["state"]), (&json!(true), &json!("running")));
    env.write("work/go", "");
    assert_eq!(client.ok("wait", json!({"ids": ["held"], "any": true, "timeout": "2m"}))["exit_code"], 0);
    client.ask("ping", json!({}));
    assert!(!client.passed_over.iter().any(|message| message["id"] == cancelled), "{:?}", client.passed_over);
}

#[test]
fn a_run_whose_time_is_up_is_stopped() {
    let env = test_env();
    let ran =
        Client::of(&env, "mcp --allow-launch").ok("run", with(&held_task(), json!({"wait": true, "timeout": 0.01})));
    assert_eq!((&ran["timed_out"], &ran["state"]), (&json!(true), &json!("stopped")));
}

#[test]
fn a_launch_outlives_its_server_and_its_key_finds_it_again() {
    let env = test_env();
    for request in
        [json!({"runtime": "shell", "host": "tmux"}), json!({"runtime": "shell", "host": "pty"}), held_task()]
    {
        let request = with(&request, json!({"requestKey": request.to_string()}));
        let mut server = env.muster("mcp --allow-launch", &[]);
        std::os::unix::process::CommandExt::process_group(&mut server, 0);
        let mut client = Client::start(server).greeted();
        let first = client.ok("run", request.clone());
        // As a client ends its server: with all of its group.
        nix::sys::signal::killpg(nix::unistd::Pid::from_raw(client.server.id() as i32), nix::sys::signal::SIGKILL)
            .unwrap();
        assert_eq!(client.hang_up(), None);
        let mut client = Client::of(&env, "mcp --allow-launch");
        let again = client.ok("run", request.clone());
        assert_eq!((&again["launch_id"], &again["pid"]), (&first["launch_id"], &first["pid"]));
        client.fails("run", with(&request, json!({"level": "work"})), "refused", "different parameters");
    }
    assert_eq!(each(&env.ok("list"), "state"), ["idle", "idle", "running"]);
}

#[test]
fn two_calls_at_once_with_one_key_make_one_launch() {
    let env = test_env();
    let mut client = Client::of(&env, "mcp --allow-launch");
    let calls = [(); 2].map(|()| client.begin("run", json!({"runtime": "shell", "requestKey": "once"})));
    let ids = calls.map(|call| client.finish(call).unwrap()["launch_id"].take());
    let by_hand = env.ok("run shell --request-key once");
    assert_eq!(ids, [(); 2].map(|()| by_hand["launch_id"].clone()));
    assert_eq!(each(&env.ok("list"), "state"), ["idle"]);
}

#[test]
fn a_start_is_seen_through_when_its_client_vanishes() {
    let env = test_env();
    let (checkpoints, server) = Checkpoints::on(&env, "mcp --allow-launch");
    let mut client = Client::start(server).greeted();
    client.begin("run", json!({"runtime": "shell", "name": "orphan", "prompt": "sleep 1000", "wait": true}));
    let held = checkpoints.hold_at("reserved");
    drop(client.server.stdin.take());
    drop(held);
    assert_eq!(client.hang_up(), Some(0));
    env.until("orphan", |record| record["state"] == "busy");
}

#[test]
fn a_server_whose_client_leaves_in_mid_wait_exits() {
    let env = test_env();
    let mut client = Client::of(&env, "mcp --allow-launch");
    client.ok("run", held_task());
    client.begin("wait", json!({"id": "held"}));
    client.progress("wait");
    assert_eq!(client.hang_up(), Some(0));
    env.write("work/go", "");
    assert_eq!(Client::of(&env, "mcp").ok("wait", json!({"id": "held"}))["exit_code"], 0);
}

#[test]
fn a_probe_that_hangs_holds_up_no_other_call_and_is_run_once() {
    let env = test_env();
    env.init_git();
    let gate = env.path("gate");
    nix::unistd::mkfifo(&gate, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] || exit\necho >>{0}.asked; cat {0}; echo '1 (Claude Code)'\n",
        gate.display()
    );
    let program = env.install("slow", &script);
    env.write(env.home().join(".claude/.credentials.json"), "{}");
    let mut client = Client::of(&env, "mcp --allow-launch");
    let request = json!({"runtime": "claude", "kind": "task", "prompt": "hi", "level": "work", "worktree": "tree", "executable": program});
    let run = client.begin("run", request);
    muster_testbed::eventually("the probe", || env.path("gate.asked").exists().then_some(()));
    assert_eq!(client.ok("list", json!({})), json!([]));
    std::fs::write(&gate, "").unwrap();
    assert_eq!(client.finish(run).unwrap()["worktree"]["name"], "tree");
    assert_eq!(env.read("gate.asked"), "\n");
}

#[test]
fn a_list_with_a_limit_reads_no_older_record() {
    let env = test_env();
    for name in ["old", "new"] {
        env.ok_with("run shell --kind task --wait --prompt true --name", &[name]);
    }
    let registry = rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap();
    registry
        .execute_batch(
            "UPDATE launches SET entry = 'damaged' WHERE seq = 1; UPDATE launches SET seq = 5000 WHERE seq = 2",
        )
        .unwrap();
    let logged = |arguments| {
        let mut command = env.muster("mcp", &[]);
        command.env("MUSTER_LOG", "warn").stderr(std::fs::File::create(env.path("log")).unwrap());
        assert_eq!(Client::start(command).greeted().ok("list", arguments)[0]["name"], "new");
        env.read("log")
    };
    assert!(logged(json!({})).contains("cannot be read"));
    assert!(!logged(json!({"limit": 1})).contains("cannot be read"));
}

#[test]
fn a_transcript_comes_in_pages() {
    let env = test_env();
    env.ok("run shell --name a");
    for letter in 'a'..='f' {
        env.ok_with("send a --wait", &[&format!("yes {letter} | head -99000 | tr -d '\\n'")]);
    }
    let mut client = Client::of(&env, "mcp");
    let (mut pages, mut cursor) = (Vec::new(), json!(0));
    loop {
        let mut page = client.ok("transcript", json!({"id": "a", "cursor": cursor}));
        pages.push(page["entries"].as_array().unwrap().clone());
        cursor = page["cursor"].take();
        if page["more"] == false {
            break;
        }
    }
    let printed = env.run("transcript a --format json").out;
    assert_eq!(pages.concat(), printed.lines().map(|line| line.parse().unwrap()).collect::<Vec<Value>>());
    assert!(pages.len() > 1 && pages.concat().len() == 12, "{} pages", pages.len());
    client.fails("transcript", json!({"id": "a", "cursor": 3}), "usage", "cursor");
}

#[test]
fn a_job_is_launched_followed_up_and_merged() {
    let env = test_env();
    env.init_git();
    let mut client = Client::of(&env, "mcp --allow-launch");
    let job =
        json!({"runtime": "shell", "kind": "task", "level": "work", "name": "a", "prompt": "touch one", "wait": true});
    let record = client.ok("run", with(&job, json!({"git": "private", "base": "main", "branch": "feature/a"})));
    assert_eq!((text(&record["worktree"]["git"]), &record["changes"]["files"]), ("private", &json!(1)));
    client.ok("resume", json!({"id": "a", "prompt": "touch two"}));
    client.ok("wait", json!({"id": "a"}));
    assert_eq!(client.ok("merge", json!({"ids": ["a"], "dryRun": true}))[0]["changes"]["files"], 2);
    assert!(!env.work.join("one").exists());
    client.ok("merge", json!({"ids": ["a"], "squash": true}));
    assert_eq!(env.sh("git log --format=%s; ls").out, "touch one\nfirst\nfile\none\ntwo\n");
}

#[test]
fn a_batch_is_queued_reported_on_and_merged() {
    let env = test_env();
    env.init_git();
    let jobs = "jobs = [{name = 'good', prompt = 'touch one'}, {name = 'bad', prompt = 'touch two'}]";
    env.write("work/night.toml", format!("{jobs}\n[defaults]\nruntime = 'shell'\ncheck = 'test -e one'"));
    let mut client = Client::of(&env, "mcp --allow-launch");
    assert_eq!(each(&client.ok("batch", json!({"file": env.work.join("night.toml")}))["jobs"], "action"), ["start"; 2]);
    client.ok("wait", json!({"group": "night"}));
    assert_eq!(each(&client.ok("report", json!({"group": "night"}))["jobs"], "verdict"), ["check-failed", "passed"]);
    assert_eq!(each(&client.ok("merge", json!({"ids": [], "group": "night"})), "outcome"), ["merged", "left-out"]);
}
