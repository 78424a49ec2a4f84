//! `[mcp_servers]`: the servers that agents are given.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use muster_testbed::{Finished, Model, TestEnv};
use serde_json::json;

use crate::client::Client;
use crate::{agents, assert_holds, assert_kept, command, sdk_script, task, test_env, text};

const TOKEN: &str = "made-up-bearer-token";
const HANGING: &str = "command = 'sh'\nargs = ['-c', 'sleep 1000 & wait']\nstartup_timeout_sec = 0.2\n";

/// The keys of a real server on standard streams, which keeps a journal where no fence grants it.
fn stdio_server(env: &TestEnv) -> Option<String> {
    let argv = [sdk_script("server.mjs")?, vec!["stdio".into()]].concat();
    let (program, args, journal) = (json!(argv[0]), json!(argv[1..]), json!(env.path("journal")));
    Some(format!("command = {program}\nargs = {args}\nenv.JOURNAL = {journal}\nstartup_timeout_sec = 60\n"))
}

struct HttpServer {
    process: Child,
    url: String,
}

impl HttpServer {
    fn start(env: &TestEnv) -> Option<Self> {
        let mut server = command(env, &sdk_script("server.mjs")?);
        let mut process = server.arg("http").env("TOKEN", TOKEN).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Some(Self { process, url: format!("http://127.0.0.1:{port}") })
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn last_results(model: &Model) -> Vec<String> {
    model.exchanges().pop().unwrap().results
}

/// `line` gets a stdio and an HTTP server, each cut down to the tools that were chosen.
fn takes_both_kinds_of_server(line: &str) {
    let Some((mut env, model)) = agents() else { return };
    let Some((local, web)) = stdio_server(&env).zip(HttpServer::start(&env)) else { return };
    for (name, value) in [("WEB_TOKEN", TOKEN), ("PASSED", "made-up-passed-secret"), ("MUSTER_LOG", "trace")] {
        env.set(name, value);
    }
    env.config(&format!(
        "[mcp_servers.local]\n{local}env.FIXED = 'made-up-fixed-secret'\nenv_vars = ['PASSED']\ntools = ['greet', 'variables']\n\
         [mcp_servers.web]\nurl = '{}'\nbearer_token_env_var = 'WEB_TOKEN'\ntools = ['greet']\nstartup_timeout_sec = 60",
        web.url
    ));
    let prompt = "%%mcp local greet%% %%mcp web greet%% %%mcp local variables%% %%mcp local erase%%";
    let record = env.ok_with(&format!("run {line} --mcp web --mcp local --wait --prompt"), &[prompt]);
    assert_eq!((&record["mcp"], text(&record["enforcement"])), (&json!(["local", "web"]), "kernel"));
    let expected = ["hello over stdio", "hello over http", "set: FIXED HOME JOURNAL LANG PASSED PATH SHELL"];
    let results = last_results(&model);
    expected.into_iter().enumerate().for_each(|(n, words)| assert_holds(&results[n], words));
    assert!(!results[2].contains("WEB_TOKEN"));
    // The last request before either was called. Claude Code's first can come before its servers are up.
    let offered = model.exchanges().into_iter().find(|seen| seen.results.len() == 2).unwrap().body.to_string();
    let is_offered = |tool: &str| {
        [format!("local__{tool}"), format!("local_{tool}"), format!("\"{tool}\"")]
            .iter()
            .any(|form| offered.contains(form))
    };
    assert_eq!(["variables", "erase"].map(is_offered), [true, false]);
    assert!(env.read("journal").contains("called greet") && !env.read("journal").contains("erase"));
    [TOKEN, "made-up-passed-secret", "made-up-fixed-secret"].into_iter().for_each(|secret| assert_kept(&env, secret));

    env.ok("stop --all");
    drop(web);
    env.assert_nothing_left();
    let journal = env.read("journal");
    assert_eq!(journal.matches("closed").count(), journal.matches("started").count(), "{journal}");
}

#[test]
fn claude_takes_both_kinds_of_server() {
    takes_both_kinds_of_server("claude");
}

#[test]
fn codex_takes_both_kinds_of_server() {
    takes_both_kinds_of_server("codex");
}

#[test]
fn opencode_takes_both_kinds_of_server() {
    takes_both_kinds_of_server("opencode");
}

#[test]
fn the_users_own_server_of_the_same_name_stays_off() {
    let Some((mut env, model)) = agents() else { return };
    let Some(server) = stdio_server(&env) else { return };
    env.config(&format!("[mcp_servers.notes]\n{server}"));
    let mark = json!(env.work.join("own-ran"));
    let own = format!("[mcp_servers.notes]\ncommand = 'touch'\nargs = [{mark}]");
    env.write("home/.codex/config.toml", env.codex_config(&model) + &own);
    env.set(
        "OPENCODE_CONFIG_CONTENT",
        json!({"mcp": {"notes": {"type": "local", "command": ["touch", mark]}}}).to_string(),
    );
    for agent in ["codex", "opencode"] {
        let record = task(&env, &format!("{agent} --level work --mcp notes"), "%%mcp muster_notes_1 greet%%");
        assert_holds(text(&record["answer"]), "hello over stdio");
        assert!(!env.work.join("own-ran").exists(), "{agent}");
    }
}

#[test]
fn defaults_are_for_sealed_sessions_and_a_broken_one_is_a_warning() {
    let Some((env, model)) = agents() else { return };
    let Some(server) = stdio_server(&env) else { return };
    env.config(&format!(
        "default_mcp = ['notes', 'stuck']\n[mcp_servers.notes]\n{server}[mcp_servers.other]\n{server}[mcp_servers.stuck]\n{HANGING}"
    ));
    for (flags, given) in [
        ("", json!(["notes", "stuck"])),
        ("--mcp other", json!(["other"])),
        ("--no-mcp", json!([])),
        ("--kind task --prompt hello", json!([])),
        ("--level normal", json!([])),
    ] {
        assert_eq!(env.ok(&format!("run claude --dry-run {flags}"))["mcp"], given, "{flags}");
    }
    assert_eq!(env.ok("run shell")["mcp"], json!([]));
    assert_eq!(env.read("journal"), "");
    let record = env.ok("run claude --wait --prompt '%%mcp notes erase%%'");
    assert_eq!(record["mcp"], json!(["notes"]));
    assert_eq!(record["mcp_warnings"], json!(["stuck: it did not list its tools within 200ms"]));
    assert_eq!(last_results(&model), ["erased"]);
}

#[test]
fn a_server_that_hangs_or_dies_in_mid_call_gives_the_agent_an_error() {
    let Some((env, model)) = agents() else { return };
    let Some(server) = stdio_server(&env) else { return };
    env.config(&format!("[mcp_servers.slow]\n{server}tool_timeout_sec = 0.2\n[mcp_servers.frail]\n{server}"));
    task(&env, "claude --mcp slow --mcp frail", "%%mcp slow hang%% %%mcp frail greet%% %%mcp frail crash%%");
    let (results, expected) = (last_results(&model), ["`tool_timeout_sec`", "hello", "stopped answering"]);
    expected.into_iter().enumerate().for_each(|(n, words)| assert_holds(&results[n], words));
}

#[test]
fn the_gateway_serves_only_its_own_launch_and_only_the_chosen_tools() {
    let mut env = test_env();
    env.set("ANTHROPIC_API_KEY", "made-up");
    let Some(server) = stdio_server(&env) else { return };
    env.config(&format!("[mcp_servers.notes]\n{server}tools = ['greet']\n[mcp_servers.other]\n{server}"));
    let who = json!({"name": "test", "version": "0"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": who});
    let lines = [(1, "initialize", hello), (2, "tools/call", json!({"name": "erase"}))].map(|(id, method, params)| {
        format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
    });
    env.write("work/calls", lines.concat());
    // It stands in for an agent that writes to its relay whatever it likes.
    let ask = "for name in notes other muster; do muster mcp-relay \"$socket\" $name <calls >$name.out; done";
    let find = r#"socket=$(echo "$*" | sed 's/.*"mcp-relay","\([^"]*\)".*/\1/')"#;
    let wait = "echo \"$socket\" >next; mv next socket; until [ -e go ]; do sleep 0.05; done";
    env.install("claude", &format!("#!/bin/sh\n{find}\n[ -S \"$socket\" ] || exit\n{ask}\n{wait}\n"));
    env.ok("run claude --kind task --level work --mcp notes --prompt hello");
    let socket =
        muster_testbed::eventually("the calls", || Some(env.read("work/socket")).filter(|text| !text.is_empty()));
    assert_holds(&env.read("work/notes.out"), "the tool `erase` is not offered");
    assert_eq!([env.read("work/other.out"), env.read("work/muster.out")], ["", ""]);
    let calls = std::fs::File::open(env.work.join("calls")).unwrap();
    assert_eq!(Finished::of(env.muster("mcp-relay", &[socket.trim(), "notes"]).stdin(calls)).out, "");
    assert_eq!(env.read("journal").replace("started\n", "").replace("closed\n", ""), "");
}

#[test]
fn roots_progress_and_new_tools_pass_through_and_a_crash_hangs_up() {
    let mut env = test_env();
    env.set("ANTHROPIC_API_KEY", "made-up");
    env.set("NODE_EXTRA_CA_CERTS", "/dev/null");
    env.set("HTTPS_PROXY", "http://127.0.0.1:9");
    let Some(server) = stdio_server(&env) else { return };
    env.config(&format!("[mcp_servers.notes]\n{server}"));
    // It stands in for an agent, and lends its relay to the test through two pipes.
    env.sh("mkfifo in out").exits(0);
    let find = r#"socket=$(echo "$*" | sed 's/.*"mcp-relay","\([^"]*\)".*/\1/')"#;
    env.install(
        "claude",
        &format!("#!/bin/sh\n{find}\n[ -S \"$socket\" ] && muster mcp-relay \"$socket\" notes <in >out\n"),
    );
    env.ok("run claude --name a --kind task --level work --mcp notes --prompt hello");
    let mut pipes = env.command("sh");
    pipes.args(["-c", "cat out & exec cat >in"]);
    let mut agent = Client::start(pipes).greeted();

    let mut call = |name: &str| agent.ask("tools/call", json!({"name": name}))["content"][0]["text"].take();
    assert_eq!(call("roots"), format!("file://{}", env.work.display()));
    assert_holds(text(&call("variables")), "HTTPS_PROXY JOURNAL LANG NODE_EXTRA_CA_CERTS");
    call("grow");
    agent.until(|message| message["method"] == "notifications/tools/list_changed");
    assert!(agent.tools().contains(&"grown".to_owned()));
    agent.begin("report", json!({}));
    assert_eq!(agent.progress("report")["progress"], 1.0);
    agent.begin("crash", json!({}));
    assert_eq!(env.ok("wait a")["state"], "exited");
}

#[test]
fn a_needed_server_that_fails_its_check_refuses_the_launch() {
    let mut env = test_env();
    let Some((server, web)) = stdio_server(&env).zip(HttpServer::start(&env)) else { return };
    env.set("WRONG", "made-up-wrong-token");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // A port that is this test's, and on which nothing listens.
    let holder = std::net::TcpStream::connect(silent.local_addr().unwrap()).unwrap();
    let closed = holder.local_addr().unwrap();
    let mut client = Client::of(&env, "mcp --allow-launch");
    for (keys, words) in [
        (HANGING.to_owned(), "did not list its tools within 200ms"),
        (format!("url = 'http://{}'\nstartup_timeout_sec = 0.2", silent.local_addr().unwrap()), "within 200ms"),
        ("command = 'no-such-server'".to_owned(), "`no-such-server` could not be started"),
        ("command = 'false'".to_owned(), "exited without an answer"),
        (format!("{server}tools = ['greet', 'dance']"), "no tool called `dance`"),
        (format!("{server}env_vars = ['UNSET']"), "the variable UNSET is not set"),
        (format!("url = '{}'\nbearer_token_env_var = 'UNSET'", web.url), "the variable UNSET is not set"),
        (format!("url = '{}'\nbearer_token_env_var = 'WRONG'", web.url), "turned down"),
        (format!("url = 'http://{closed}?key=made-up-key'"), "Connection refused"),
    ] {
        env.config(&format!("[mcp_servers.notes]\n{keys}"));
        let error = client.fails("run", json!({"runtime": "claude", "mcp": ["notes"]}), "unavailable", words);
        assert!(error.contains("[mcp_servers.notes]") && !error.contains("made-up"), "{error}");
    }
    env.config(&format!("default_mcp = ['notes']\n[mcp_servers.notes]\n{HANGING}required = true"));
    env.run("run claude").fails_with(&["the MCP server `notes` cannot be used"]);
    env.run("run claude --mcp nots").fails_with(&["Did you mean `notes`?"]);
    env.run("run shell --mcp notes").fails_with(&["`--mcp` does not apply to shell"]);
    assert_eq!(client.ok("list", json!({})), json!([]));
}
