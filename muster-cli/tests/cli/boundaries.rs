//! The limits that the manual states, each at its value and past it. The largest are in `xtask/src/bench/sizes.rs`.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use muster_testbed::{Finished, TestEnv, does_not_apply, eventually};
use serde_json::{Value, json};

use crate::{test_env, text};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const SHELL_TASK: &str = "run shell --kind task --wait --name a";

/// A limit's value, words of its refusal, and the text that asks for a size.
type Limit = (usize, &'static str, fn(usize) -> String);

/// Each process of its Muster has at most 1 GiB of data and a minute of processor time.
fn capped_env() -> TestEnv {
    let mut env = test_env();
    // The proxy serves fewer clients where there are fewer descriptors.
    let script = "#!/bin/sh -e\nulimit -d 1048576; ulimit -t 60; ulimit -n 2048\nexec muster \"$@\"\n";
    env.muster = env.install("capped", script);
    env
}

/// Its runtime `agent` is a script that speaks ACP.
fn with_agent() -> TestEnv {
    let env = capped_env();
    env.write("agent.py", include_str!("../turns/agent.py"));
    env.config("runtimes.agent.acp = ['python3', '../agent.py']");
    env
}

/// Its agents do nothing, which is enough for a dry run.
fn with_stand_ins() -> TestEnv {
    let mut env = capped_env();
    env.set("ANTHROPIC_API_KEY", "made-up");
    for agent in ["claude", "opencode"] {
        env.install(agent, "#!/bin/sh\n");
    }
    env
}

fn filler(bytes: usize) -> String {
    "x".repeat(bytes)
}

/// Asserts that `attempt` succeeds at `limit`, and is refused with `words` at one more.
#[track_caller]
fn assert_limit(limit: usize, words: &str, attempt: impl Fn(usize) -> Finished) {
    attempt(limit).exits(0);
    attempt(limit + 1).fails_with(&[words]);
}

/// Runs the task `a`, which prints `output`.
fn print(env: &TestEnv, output: &str) -> Value {
    env.write("printed", output);
    env.ok_with(SHELL_TASK, &["--prompt", "cat ../printed"])
}

/// Runs the task `a`, whose check prints `output`.
fn print_in_check(env: &TestEnv, output: &str) {
    env.write("printed", output);
    env.ok_with(SHELL_TASK, &["--prompt", "true", "--check", "cat ../printed"]);
}

/// The newest entry of a kind in the transcript of `a`.
fn last_entry(env: &TestEnv, kind: &str) -> Value {
    let transcript = env.run("transcript a --format json").exits(0).out;
    let mut entries = transcript.lines().rev().map(|line| line.parse::<Value>().unwrap());
    entries.find(|entry| entry["kind"] == kind).unwrap()
}

/// Adds copies of the first launch to the registry, until that has `total`.
fn copy_launch(env: &TestEnv, total: i64) {
    let sql = "WITH RECURSIVE
            numbers(n) AS (SELECT count(*) + 1 FROM launches UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1),
            ids(new) AS (SELECT printf('%08x-0000-4000-8000-000000000000', n) FROM numbers)
        INSERT INTO launches (id, ended_at, entry)
            SELECT new, ended_at, replace(entry, id, new) FROM ids, launches WHERE seq = 1";
    rusqlite::Connection::open(env.muster_home().join("registry.db")).unwrap().execute(sql, [total]).unwrap();
}

/// What a new MCP server replies to `line`.
fn mcp_reply(env: &TestEnv, line: &str) -> Value {
    let client = json!({"name": "test", "version": "0"});
    let params = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let greeting = json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params});
    let mut server = env.muster("mcp", &[]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut ask = |line: &str| {
        writeln!(server.stdin.as_mut().unwrap(), "{line}").unwrap();
        replies.next().unwrap().unwrap()
    };
    ask(&greeting.to_string());
    let reply = ask(line);
    server.wait().unwrap();
    reply.parse().unwrap()
}

fn mcp_tool(env: &TestEnv, name: &str, arguments: Value) -> Value {
    let params = json!({"name": name, "arguments": arguments});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    text(&mcp_reply(env, &call.to_string())["result"]["content"][0]["text"]).parse().unwrap()
}

/// What `sockets.py` prints in a fence with `flags`.
#[track_caller]
fn try_sockets(env: &TestEnv, flags: &str, what: &str, size: usize) -> String {
    env.write("sockets.py", include_str!("sockets.py"));
    env.run(&format!("sandbox {flags} -- python3 ../sockets.py {what} {size}")).exits(0).out.trim().to_owned()
}

#[test]
fn each_key_of_the_config_is_taken_up_to_its_limit() {
    fn server(key: &str, seconds: usize) -> String {
        format!("mcp_servers.s = {{ command = 'c', {key} = {seconds} }}")
    }
    fn requester(authority: &str, subject: &str, label: &str) -> String {
        format!(
            "requester_profiles.p.allowed_roots = ['/']\n\
             requesters = [{{ profile = 'p', authority = '{authority}', subject = '{subject}', label = '{label}' }}]"
        )
    }
    let limits: [Limit; 7] = [
        (1000, "from 1 to 1000", |count| format!("max_concurrent = {count}")),
        (600, "at most 600", |seconds| format!("launch_timeout_sec = {seconds}")),
        (60, "at most 60", |seconds| server("startup_timeout_sec", seconds)),
        (86_400, "at most 86400", |seconds| server("tool_timeout_sec", seconds)),
        (200, "at most 200 and 400", |length| requester(&filler(length), "s", "l")),
        (400, "at most 200 and 400", |length| requester("a", &filler(length), "l")),
        (200, "longer than 200", |length| requester("a", "s", &"é".repeat(length))),
    ];
    let env = capped_env();
    for (limit, words, config) in limits {
        assert_limit(limit, words, |size| {
            env.config(&config(size));
            env.run_with(SHELL_TASK, &["--prompt", "true"])
        });
    }
    env.install("osascript", "#!/bin/sh\n");
    assert_limit(600, "up to 600", |seconds| {
        env.config(&format!("hosts.macos-terminal.timeout_sec = {seconds}"));
        env.run("run shell --host macos-terminal --dry-run")
    });
}

#[test]
fn each_flag_is_taken_up_to_its_limit() {
    fn metadata(json: impl std::fmt::Display) -> String {
        format!("--options 'metadata={json}'")
    }
    let limits: [Limit; 9] = [
        (100, "from 1 to 100", |count| format!("--check true --attempts {count}")),
        (100, "from 0 to 100", |count| format!("--retries {count}")),
        (100, "at most 100", |length| format!("--group {}", filler(length))),
        (200, "1 to 200", |length| format!("--request-key {}", filler(length))),
        (100, "more than 100", |count| "--writable . ".repeat(count)),
        (32, "at most 32", |count| metadata((0..count).map(|n| (n.to_string(), "")).collect::<Value>())),
        (64, "up to 64", |bytes| metadata(json!({filler(bytes): ""}))),
        (1024, "up to 1024", |bytes| metadata(json!({"a": filler(bytes)}))),
        (16 * KIB, "16 KiB", |bytes| metadata(format!("{{{}}}", " ".repeat(bytes - 2)))),
    ];
    let env = with_agent();
    for (limit, words, flags) in limits {
        assert_limit(limit, words, |size| {
            env.run(&format!("run agent --kind task --wait --prompt hi {}", flags(size)))
        });
    }
    assert_limit(64, "at most 64", |length| {
        env.run_with("setup-identity --agent claude --identity", &[&filler(length)])
    });
}

#[test]
fn a_session_starts_in_the_longest_directory_for_sockets() {
    let mut env = capped_env();
    let limit = 26 - nix::unistd::geteuid().to_string().len();
    let mut start = |bytes: usize| {
        let dir = format!("{:x<bytes$}", env.path("x").to_str().unwrap());
        std::fs::create_dir(&dir).unwrap();
        env.set("MUSTER_RUNTIME_DIR", dir);
        env.run("run shell --host pty --once --wait --prompt true")
    };
    start(limit + 1).fails_with(&[&format!("at most {limit} bytes")]);
    start(limit).exits(0);
}

#[test]
fn a_settings_file_may_have_64_mib() {
    let env = with_stand_ins();
    assert_limit(64 * MIB, "larger than 64 MiB", |bytes| {
        env.write("home/.claude/settings.json", format!(r#"{{"note":"{}"}}"#, filler(bytes - r#"{"note":""}"#.len())));
        env.run("run claude --dry-run --fence muster")
    });
}

/// Muster's own rules count too, so these limits are not exact to the byte.
#[test]
fn rules_and_a_projects_config_must_fit_on_a_command_line() {
    let env = with_stand_ins();
    for (list, fitting, too_many) in [("ask", 98 * KIB, 100 * KIB), ("deny", 500 * KIB, 600 * KIB)] {
        let plan = |bytes: usize| {
            // With its quotes and its comma, each has 32 bytes.
            let rules: Vec<String> = (0..bytes / 32).map(|n| format!("Bash({n:023})")).collect();
            env.write("home/.claude/settings.json", json!({"permissions": {list: rules}}).to_string());
            env.run("run claude --dry-run --fence muster")
        };
        plan(fitting).exits(0);
        plan(too_many).fails_with(&["ask rules below 100 KiB", "deny rules below 500 KiB"]);
    }
    let plan = |bytes: usize| {
        env.write("work/opencode.json", json!({"command": {"c": {"template": filler(bytes)}}}).to_string());
        env.run("run opencode --dry-run --fence muster")
    };
    plan(124 * KIB).exits(0);
    plan(126 * KIB).fails_with(&["larger than 126 KiB"]);
}

#[test]
fn a_message_to_an_agent_may_have_512_kib_and_one_from_it_16_mib() {
    let env = with_agent();
    env.ok("run agent --name a --host pty");
    assert_limit(512 * KIB, "512 KiB", |bytes| {
        env.write("message", filler(bytes));
        env.run("send a --wait --prompt-file ../message")
    });
    assert_eq!(text(&last_entry(&env, "message")["text"]).len(), 512 * KIB);

    let reply_of = |bytes: usize| env.run(&format!("send a --wait 'line {bytes}'"));
    assert_eq!(reply_of(16 * MIB).exits(0).json()["answer"], "done");
    assert!(text(&reply_of(16 * MIB + 1).exits(1).json()["turn"]["error"]).contains("limit of 16 MiB"));
}

#[test]
fn answers_and_the_transcripts_entries_are_cut_at_their_limits() {
    let env = with_agent();
    env.ok("run agent --name a --host pty");
    // What it is to print, the entry's kind, and then the entry's length, its first character and its `cut_bytes`.
    for (prompt, bytes, kind, expected) in [
        ("result", 64 * KIB, "tool-result", (64 * KIB, "x", 0)),
        ("result", 64 * KIB + 1, "tool-result", (64 * KIB, "x", 1)),
        ("remark", 512 * KIB, "text", (512 * KIB, "<", 0)),
        ("remark", 512 * KIB + 1, "text", (512 * KIB, "<", 1)),
        ("remark", MIB, "text", (512 * KIB, "<", 512 * KIB)),
        ("remark", MIB + 1, "text", (512 * KIB, "x", 0)),
        ("say", 512 * KIB, "answer", (512 * KIB, "<", 0)),
        ("say", 512 * KIB + 1, "answer", (512 * KIB, "x", 0)),
    ] {
        let sent = env.ok(&format!("send a --wait '{prompt} {bytes}'"));
        let entry = last_entry(&env, kind);
        let (kept, cut) = (text(&entry["text"]), entry["cut_bytes"].as_u64().unwrap_or(0) as usize);
        assert_eq!((kept.len(), &kept[..1], cut), expected, "{prompt} {bytes}");
        if kind == "answer" {
            assert!(sent["answer"] == kept);
            assert_eq!(entry["turn"]["answer_truncated"] == true, bytes > 512 * KIB);
        }
    }
}

#[test]
fn a_tasks_answer_and_output_are_cut_at_their_limits() {
    let env = capped_env();
    env.config("history.max_output_mb = 1");
    for excess in [0, 1] {
        let record = print(&env, &filler(512 * KIB + excess));
        assert_eq!(text(&record["answer"]).len(), 512 * KIB);
        assert_eq!(record["last_turn"]["answer_truncated"] == true, excess > 0);
    }
    let most = MIB + 512 * KIB;
    assert!(print(&env, &filler(most))["error"].is_null());
    assert_eq!(env.run("output a").out.len(), most);
    assert!(text(&print(&env, &filler(most + 1))["error"]).contains(": 1 bytes were left out"));
}

#[test]
fn the_last_8_kib_of_a_checks_output_are_passed_on() {
    let env = capped_env();
    let kept = format!("<{}", filler(8 * KIB - 1));
    for before in ["", ">"] {
        print_in_check(&env, &format!("{before}{kept}"));
        assert_eq!(text(&last_entry(&env, "check")["text"]).lines().last(), Some(kept.as_str()));
    }
}

#[test]
fn notify_gets_the_first_4000_bytes_in_its_variable() {
    let env = capped_env();
    env.config(r#"notify = { command = 'printf %s. "$MUSTER_TEXT" >../told', on = ['end'] }"#);
    let kept = format!("{}>", filler(3999));
    for after in ["", "<"] {
        env.write("told", "");
        print(&env, &format!("{kept}{after}"));
        let told = eventually("the notice", || Some(env.read("told")).filter(|told| told.ends_with('.')));
        assert_eq!(told, format!("{kept}."));
    }
}

#[test]
fn the_reports_page_has_512_kib_of_a_detail_for_up_to_16_jobs() {
    let env = capped_env();
    let is_whole = || {
        env.ok("report --html ../page");
        let page = env.read("page");
        assert_ne!(page.contains("<pre>[x"), page.contains("<pre>…x"));
        page.contains("<pre>[x")
    };
    print_in_check(&env, &format!("[{}", filler(512 * KIB)));
    assert!(!is_whole());
    env.ok("prune a");
    print_in_check(&env, &format!("[{}", filler(512 * KIB - 1)));
    copy_launch(&env, 16);
    assert!(is_whole());
    copy_launch(&env, 17);
    assert!(!is_whole());
}

#[test]
fn private_git_copies_100_branches_of_other_launches_and_pins_200_tags() {
    for (branches, tags, is_within) in [(100, 200, true), (101, 201, false)] {
        let env = capped_env();
        env.init_git();
        env.sh(&format!(
            "seq -f 'create refs/heads/muster/b%g HEAD' {branches} | git update-ref --stdin
             tagged=$(git commit-tree -m tagged 'HEAD^{{tree}}')
             seq -f \"create refs/tags/t%g $tagged\" {tags} | git update-ref --stdin"
        ))
        .exits(0);
        let count = "git branch --list 'muster/b*' | wc -l; git tag | wc -l";
        let record = env.ok_with(SHELL_TASK, &["--git", "private", "--prompt", count]);
        assert_eq!(record["answer"], format!("{}\n{tags}", if is_within { branches } else { 0 }));
        let pins = env.sh("git for-each-ref --points-at t1 refs/muster/borrowed").exits(0).out;
        assert_eq!(pins.lines().count(), usize::from(is_within));
    }
}

#[test]
fn the_mcp_server_finds_the_id_in_a_line_of_64_mib() {
    let env = capped_env();
    let (start, end) = (r#"{"jsonrpc":"2.0","method":"ping","pad":""#, r#"","id":1}"#);
    for (bytes, id) in [(64 * MIB, json!(1)), (64 * MIB + 1, Value::Null)] {
        let reply = mcp_reply(&env, &[start, &filler(bytes - start.len() - end.len()), end].concat());
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(-32600)));
    }
}

#[test]
fn the_mcp_server_gives_512_kib_of_an_output_or_a_diff() {
    let env = capped_env();
    env.init_git();
    let assert_kept = |tool: &str, is_cut: bool| {
        let result = mcp_tool(&env, tool, json!({"id": "a"}));
        assert_eq!((text(&result[tool]).len(), &result["truncated"]), (512 * KIB, &json!(is_cut)), "{tool}");
    };
    for excess in [0, 1] {
        print(&env, &filler(512 * KIB + excess));
        assert_kept("output", excess > 0);
    }
    let record = env.ok_with(SHELL_TASK, &["--worktree", "w", "--level", "work", "--prompt", "echo >new"]);
    let (file, framing) = (format!("{}/new", text(&record["worktree"]["path"])), env.run("diff a").out.len());
    for excess in [0, 1] {
        env.write(&file, filler(512 * KIB + excess - framing) + "\n");
        assert_kept("diff", excess > 0);
    }
}

#[test]
fn the_mcp_server_reports_500_jobs_and_lists_1000_launches() {
    let env = capped_env();
    print(&env, "");
    for total in [500, 501] {
        copy_launch(&env, total);
        let report = mcp_tool(&env, "report", json!({}));
        assert_eq!((report["jobs"].as_array().unwrap().len(), &report["totals"]["jobs"]), (500, &json!(total)));
    }
    copy_launch(&env, 1000);
    assert_eq!(mcp_tool(&env, "list", json!({})).as_array().unwrap().len(), 1000);
    copy_launch(&env, 1001);
    assert!(text(&mcp_tool(&env, "list", json!({}))["error"]).contains("limit of 1000"));
}

#[test]
fn a_machine_may_print_a_banner_of_64_kib_and_a_reply_of_64_mib() {
    let env = capped_env();
    let hello = json!({"muster": "9.9.9", "protocols": [1]});
    env.install("fake", &format!("#!/bin/sh\ncat ../banner; echo '{hello}'; cat ../reply; cat >/dev/null\n"));
    env.config("machines.fake = { command = ['fake'], timeout = '60s' }");
    let list = |banner_bytes: usize, reply_bytes: usize| {
        env.write("banner", filler(banner_bytes - 1) + "\n");
        env.write("reply", format!("{{\"reply\":[]{}}}\n", " ".repeat(reply_bytes - r#"{"reply":[]}"#.len())));
        env.run("list --on fake")
    };
    assert_limit(64 * KIB, "more than 64 KiB", |bytes| list(bytes, 100));
    assert_limit(64 * MIB, "limit of 64 MiB", |bytes| list(100, bytes));
}

#[test]
fn an_installed_host_may_print_1_mib_on_each_stream() {
    let env = capped_env();
    let script = r#"#!/bin/sh
        [ $1 = describe ] || exec echo '{"protocol":1,"ok":null}'
        cat ~/errors >&2; cat ~/reply"#;
    env.install("muster-host-big", script);
    let plan = |reply_bytes: usize, error_bytes: usize| {
        let reply = r#"{"protocol":1,"ok":{"name":"big"}}"#;
        env.write("home/reply", reply.to_owned() + &" ".repeat(reply_bytes - reply.len()));
        env.write("home/errors", filler(error_bytes));
        env.run("run shell --host big --dry-run")
    };
    assert_limit(MIB, "more than 1 MiB", |bytes| plan(bytes, 0));
    assert_limit(MIB, "more than 1 MiB", |bytes| plan(100, bytes));
}

#[test]
fn the_proxy_reads_a_header_of_64_kib_and_serves_512_clients() {
    let env = capped_env();
    if env.sh("unshare --net true || unshare --user --map-root-user --net true").code != 0 {
        return does_not_apply("this system allows no network namespace").unwrap_or(());
    }
    // A header is measured only between two reads, so a somewhat longer one may pass.
    for (what, size, expected) in [
        ("header", 64 * KIB, "read"),
        ("header", 256 * KIB, "refused"),
        ("clients", 512, "served"),
        ("clients", 513, "waited"),
    ] {
        assert_eq!(try_sockets(&env, "--allow-host listed.test", what, size), expected, "{what} {size}");
    }
}

#[test]
fn behind_the_guard_the_newest_256_sockets_stay_reachable() {
    let env = capped_env();
    env.config("fence.landlock_abi = 6");
    if env.ok("run shell --dry-run")["fence"]["gaps"].as_array().unwrap().contains(&json!("unix-sockets")) {
        return does_not_apply("the socket guard cannot work on this system").unwrap_or(());
    }
    assert_eq!([256, 257].map(|count| try_sockets(&env, "", "servers", count)), ["reached", "refused"]);
}
