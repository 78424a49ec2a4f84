//! Each verb, on a launch of another machine.

use std::io::Write;
use std::process::Stdio;

use muster_testbed::{Finished, OtherHost, Terminal, eventually};
use serde_json::json;

use crate::{BOX, ask, assert_holds, column, held, pair, pair_in_checkout, test_env, text, work};

#[test]
fn a_session_is_launched_talked_to_resumed_and_pruned_there() {
    let Some((near, far)) = pair() else { return };
    let record = near.ok("run shell --on BOX --name docs");
    assert_eq!(
        (&record["machine"], &record["state"], &record["enforcement"]),
        (&json!("box"), &json!("idle"), &json!("kernel"))
    );
    assert_eq!(record["cwd"], json!(far.home()));
    assert_eq!(text(&record["launch_id"]), format!("{}@box", text(&far.ok("show docs")["launch_id"])));
    assert_eq!(near.ok("list"), json!([]));

    assert_eq!(ask(&near, "docs@box", "echo $HOME"), far.home().to_string_lossy());
    for id in
        [text(&record["launch_id"]), text(&record["id"]), "do@Box", &format!("{}@box", text(&record["launch_id"]))]
    {
        assert_eq!(near.ok_with("show", &[id])["turns"], 1, "{id}");
    }
    assert_eq!(near.run("answer docs@box").out, format!("{}\n", far.home().display()));
    assert_eq!(near.run("path docs@box").out, format!("{}\n", far.home().display()));
    assert_holds(&near.run("output docs@box").out, &["echo $HOME"]);
    assert_holds(&near.run("transcript docs@box").out, &["message     echo $HOME"]);
    assert_eq!(near.ok("title docs@box 'Far away'")["title"], "Far away");
    near.ok("send docs@box 'sleep 1000'");
    assert_eq!(near.ok("interrupt docs@box")["interrupted"], true);
    assert_eq!(near.ok("wait docs@box --until idle")["state"], "idle");
    near.run("approve docs@box").fails_with(&["on the machine `box`"]);
    near.run("stop do@box").fails_with(&["no launch is called `do`"]);
    assert_eq!(near.run("stop docs@box --format human").out, "stopped docs@box\n");
    near.run("send docs@box hello").fails_with(&["not delivered", "`muster resume docs@box`"]);
    assert_eq!(near.ok("resume docs@box")["state"], "idle");
    assert_eq!(column(&near.ok("stop --all --on all"), "state"), ["stopped"]);
    assert_eq!(near.ok("prune --on box --older-than 0s")["launches"].as_array().unwrap().len(), 2);
    assert_eq!(far.ok("list"), json!([]));
}

#[test]
fn lists_reports_and_waits_cover_several_machines() {
    let Some((near, far)) = pair() else { return };
    near.ok_with("run shell --kind task --name here --group g --prompt", &[&held(&near, "go")]);
    near.ok_with(
        "run shell --kind task --name there --group g --on box --prompt",
        &[&format!("{}; exit 3", held(&far, "go"))],
    );
    assert_eq!(column(&near.ok("list"), "machine"), ["local"]);
    assert_eq!(column(&near.ok("list --on box"), "name"), ["there"]);
    for line in ["list --on all", "list --on all --live", "list --group g"] {
        assert_eq!(column(&near.ok(line), "machine"), ["local", "box"], "{line}");
    }
    assert_holds(&near.run("list --on all --format human").out, &["\nhere ", "\nthere@box "]);
    assert_eq!(
        column(&near.run("wait there@box here@local --timeout 0.2").exits(124).json(), "name"),
        ["there", "here"]
    );
    far.write("go", "");
    assert_eq!(near.ok("wait here there@box --any")["name"], "there");
    near.write("go", "");
    assert_eq!(column(&near.ok("wait --group g"), "verdict"), ["unchecked", "failed"]);
    near.run("wait nobody@box").exits(2);
    for line in ["report --on all", "report --group g"] {
        let report = near.ok(line);
        assert_eq!(column(&report["jobs"], "next"), ["muster transcript there@box", "muster answer here"]);
        assert_eq!(report["totals"]["verdicts"], json!({"failed": 1, "unchecked": 1}));
    }
    near.ok("report --on all --html page.html");
    assert_holds(&near.read("work/page.html"), &["there@box", "exit 3"]);
    assert_eq!(near.ok("prune --group g")["launches"].as_array().unwrap().len(), 2);
}

#[test]
fn machines_says_what_each_has_or_why_it_does_not_answer() {
    let Some((near, far)) = pair() else { return };
    near.config(&format!("{BOX}machines.gone.command = ['false']"));
    far.config("max_concurrent = 7");
    far.install("codex", "#!/bin/sh\n");
    far.ok("run shell");
    let machines = near.ok("machines");
    assert_eq!(column(&machines, "name"), ["local", "box", "gone"]);
    let status = &machines[1];
    assert_eq!((&status["agents"], &status["slots"], &status["free_slots"]), (&json!(["codex"]), &json!(7), &json!(6)));
    assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
    assert!(status["round_trip_ms"].as_f64().unwrap() > 0.0 && status["fence"] == machines[0]["fence"], "{status}");
    assert_eq!(machines[2]["reachable"], false);
    assert_holds(
        &near.run("machines --format human").out,
        &["6 of 7", "unreachable", "See that `false muster muster-machine` works"],
    );
}

#[test]
fn only_the_listed_variables_travel_and_a_prompt_reaches_no_command_line() {
    let (mut near, far) = (test_env(), test_env());
    near.set("LISTED", "mk-listed");
    near.set("UNLISTED", "mk-unlisted");
    // As `docker exec` does, it gives the far side an environment of its own.
    let variables =
        far.variables.iter().map(|(name, value)| format!("{name}='{}'", value.display())).collect::<Vec<_>>().join(" ");
    near.install(
        "enter",
        &format!("#!/bin/sh\necho \"$*\" >>{}\ncd /\nexec env -i {variables} \"$@\"\n", near.path("argv").display()),
    );
    near.config("machines.pod = { command = ['enter'], env = ['LISTED', 'UNSET'], timeout = '60s' }");
    let record = near.ok_with(
        "run shell --on pod --kind task --wait --prompt",
        &["echo \"[$LISTED][$UNLISTED]\" '$(id); `id`' \\\n ü"],
    );
    assert_eq!(record["answer"], "[mk-listed][] $(id); `id` ü");
    assert_eq!(near.read("argv"), "muster muster-machine\n");
    near.ok("run shell --on pod --kind task --wait --prompt true");
    assert_eq!(far.files_holding("mk-unlisted"), [""; 0]);

    near.install("enter", &format!("#!/bin/sh\nexec env {variables} \"$@\"\n"));
    let record = near.ok("run shell --on pod --kind task --wait --prompt 'echo [$LISTED][$UNLISTED]'");
    assert_eq!(record["answer"], "[mk-listed][]");
}

#[test]
fn the_far_side_has_its_own_limits_and_no_agent_or_requester_gets_there() {
    let Some((near, far)) = pair() else { return };
    near.config(&format!(
        "allow_dangerous_flags = true\n{BOX}requester_profiles.p.allowed_roots = ['/tmp']\n\
         requesters = [{{ authority = 'ssh', subject = 'eve', profile = 'p' }}]"
    ));
    far.config("max_concurrent = 1");
    near.run("run shell --on box --level open").fails_with(&["on the machine `box`", "allow_dangerous_flags"]);
    assert_eq!(near.ok("run shell --on box --dry-run")["machine"], "box");
    near.ok("run shell --on box --name one");
    near.run("run shell --on box").fails_with(&["`max_concurrent` is 1"]);
    assert_eq!(near.ok("run shell --on box --queue")["state"], "queued");

    let calls = [
        ("run", json!({"runtime": "shell", "on": "box"})),
        ("show", json!({"id": "one@box"})),
        ("list", json!({"on": "box"})),
    ];
    let through_mcp = |flags: &str, (tool, arguments): &(&str, serde_json::Value)| {
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        let mut server = near
            .muster(&format!("mcp --allow-launch {flags}"), &[])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        for (id, method, params) in
            [(1, "initialize", hello), (2, "tools/call", json!({"name": tool, "arguments": arguments}))]
        {
            writeln!(
                server.stdin.as_mut().unwrap(),
                "{}",
                json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            )
            .unwrap();
        }
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(server.stdout.take().unwrap()));
        let reply: serde_json::Value = serde_json::from_str(&lines.nth(1).unwrap().unwrap()).unwrap();
        server.wait().unwrap();
        reply["result"].clone()
    };
    for call in &calls {
        assert_eq!(through_mcp("--requester ssh:eve", call)["isError"], true, "{call:?}");
    }
    for call in &calls[1..] {
        assert_holds(text(&through_mcp("", call)["content"][0]["text"]), &[r#""machine":"box""#]);
    }
}

/// Checks `exec` on pipes, for a launch in a worktree.
pub fn check_exec(near: &muster_testbed::TestEnv, id: &str) {
    let bytes: Vec<u8> = (0..300_000_u32).map(|count| (count.wrapping_mul(2_654_435_761) >> 13) as u8).collect();
    let input = std::fs::File::open(near.write("input", &bytes)).unwrap();
    let script = "cat; cat file >&2; touch ~/outside 2>/dev/null || exit 7";
    let output = near.muster("exec", &[id, "--", "sh", "-c", script]).stdin(input).output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(7), "one\n"));
    assert!(output.stdout == bytes);
}

#[test]
fn exec_passes_bytes_the_terminal_and_the_status_and_ends_with_its_link() {
    let Some((near, far)) = pair_in_checkout() else { return };
    work(&near, "a", "--on box", "true");
    check_exec(&near, "a@box");
    let terminal = Terminal::open(
        &near,
        r#"muster exec a@box -- sh -c 'stty size; read x; stty size; printf "\033]2;stolen\007got $x\n"; exit 5'"#,
    );
    terminal.until("24 80");
    terminal.resize(100, 30);
    eventually("the new size", || (terminal.tmux(&["display", "-p", "#{pane_width}"]).out == "100\n").then_some(()));
    terminal.write("keys\r");
    assert_holds(&terminal.until("[exit 5]"), &["got keys"]);
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).out.contains("stolen"));

    let exec = near.spawn("exec a@box -- sleep 1234", &[]);
    eventually("the command", || far.processes().into_iter().find(|(_, argv)| argv.starts_with("sleep 1234")));
    far.cut();
    Finished::after(exec).fails_with(&["the machine `box` cannot be reached"]);
    far.assert_nothing_left();
}

/// Attaches to a shell session, types, and detaches with `keys`.
pub fn check_attach(near: &muster_testbed::TestEnv, id: &str, keys: &[&str]) {
    let terminal = Terminal::open(near, &format!("muster attach {id}"));
    ask(near, id, "echo before-$((1+1))");
    terminal.until("before-2");
    terminal.write("echo typed-$((6*7))\r");
    terminal.until("typed-42");
    terminal.resize(100, 30);
    eventually("the new size", || ask(near, id, "stty size").ends_with(" 100").then_some(()));
    keys.iter().for_each(|key| terminal.press(key));
    terminal.until("[exit 0]");
    assert_eq!(ask(near, id, "echo after"), "after");
}

#[test]
fn attach_works_in_each_host_and_a_window_opens_here() {
    let Some((near, _far)) = pair() else { return };
    for (host, keys) in [("tmux", &["C-b", "d"][..]), ("pty", &["C-\\"])] {
        near.ok(&format!("run shell --on box --host {host} --name {host}"));
        check_attach(&near, &format!("{host}@box"), keys);
    }
    let window = "['tmux', '-L', 'window', '-f', '/dev/null', 'new-session', '-d', '{attach}']";
    near.config(&format!("{BOX}open.apps.window.command = {window}"));
    assert_eq!(near.ok("open pty@box window")["terminal"], "window");
    eventually("the window", || near.sh("tmux -L window capture-pane -p").out.contains("typed-42").then_some(()));
    near.ok("stop pty@box");
}

#[test]
fn top_steers_each_machine_and_keeps_the_rows_of_one_that_is_away() {
    let Some((near, far)): Option<(_, OtherHost)> = pair() else { return };
    near.ok("run shell --on box --name there");
    near.ok("run shell --name here");
    let terminal = Terminal::open(&near, "muster top --on all");
    terminal.until_that("both rows", |screen| screen.contains("there@box") && screen.contains(" here "));
    terminal.write("/there\rsecho far-$((2*4))\r");
    terminal.until("far-8");
    far.cut();
    assert_holds(
        &terminal.until("its machine is unreachable"),
        &["there@box", "2 idle", "the machine `box` cannot be reached"],
    );
    far.ok("stop there");
    far.restore();
    terminal.until_that("its end", |screen| screen.contains("stopped") && !screen.contains("cannot be reached"));
    terminal.write("q");
    terminal.until("[exit 0]");
}

#[test]
fn through_ssh_only_a_question_is_an_argument_and_a_forced_command_may_drop_it() {
    let Some((near, far)) = pair() else { return };
    let key = near.read("key.pub");
    let log = far.path("commands");
    let noting = format!(r#"echo \"$SSH_ORIGINAL_COMMAND\" >>{}; cd"#, log.display());
    far.write("authorized_keys", format!(r#"command="{noting}; eval \"$SSH_ORIGINAL_COMMAND\"" {key}"#));
    near.ok("run shell --on box --name one --prompt 'echo mk-prompt'");
    assert_eq!(far.read("commands"), "muster muster-machine\n");
    // The question that comes before the message is answered once, or the message would get its answer.
    assert_eq!(ask(&near, "one@box", "echo mk-message"), "mk-message");
    let arguments = far.sh(&format!("cut -sd' ' -f3 {} | basenc -d --base64url || true", log.display())).out;
    assert!(arguments.contains(r#""verb":"show""#) && !arguments.contains("mk-"), "{arguments}");

    far.write("authorized_keys", format!(r#"command="muster muster-machine" {key}"#));
    assert_eq!(ask(&near, "one@box", "echo again"), "again");
}
