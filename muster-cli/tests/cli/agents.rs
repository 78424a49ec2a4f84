//! One suite, run against each real agent.

use muster_testbed::{Finished, Model, Terminal, TestEnv};

use crate::{ask, test_env, text};

macro_rules! for_each_agent {
    ($($case:ident),* $(,)?) => {
        for_each_agent!(@agent claude: $($case),*);
        for_each_agent!(@agent codex: $($case),*);
        for_each_agent!(@agent opencode: $($case),*);
    };
    (@agent $agent:ident: $($case:ident),*) => {
        mod $agent {
            $(#[test]
            fn $case() {
                let mut env = super::test_env();
                if let Some(model) = env.with_agents() {
                    super::$case(stringify!($agent), &env, &model);
                }
            })*
        }
    };
}

for_each_agent!(
    a_whole_conversation,
    a_confined_session_on_each_host,
    a_task_at_each_level,
    awkward_text_reaches_the_model_once,
    messages_to_a_busy_agent_are_each_answered,
    a_person_shares_the_session,
    a_failed_turn_is_told,
    another_program_under_its_name_is_named,
);

fn a_whole_conversation(agent: &str, env: &TestEnv, model: &Model) {
    env.make_agents_ask();
    let first = env.ok_with("run --name a --level normal --wait --prompt 'remember zebra %%say one%%'", &[agent]);
    assert_eq!([&first["answer"], &first["enforcement"]], ["one", "none"]);
    assert!(text(&first["executable"]["version"]).starts_with(|c: char| c.is_ascii_digit()));
    assert_eq!(ask(env, "a", "%%say two%%"), "two");
    assert!(ask(env, "a", "%%run echo three%%").contains("three"));

    for (verb, is_made) in [("approve", true), ("deny", false)] {
        env.ok_with("send a", &[&format!("%%ask touch {verb}%%")]);
        let waiting = env.ok("wait a --until idle");
        assert_eq!(waiting["state"], "waiting", "{waiting}");
        assert!(text(&waiting["waiting_for"]["detail"]).contains(&format!("touch {verb}")), "{waiting}");
        env.run("send a yes").fails_with(&["not delivered", "waits for a person"]);
        assert!(!env.work.join(verb).exists());
        env.ok_with(verb, &["a", text(&waiting["waiting_for"]["request"])]);
        let record = env.until("a", |record| record["state"] == "idle");
        assert_eq!(env.work.join(verb).exists(), is_made);
        assert_eq!(record["last_turn"]["denied_tools"].is_null(), is_made, "{record}");
    }

    env.ok("send a '%%hold never%%'");
    model.heard("%%hold never%%");
    assert_eq!(env.ok("show a")["state"], "busy");
    assert_eq!(env.ok("interrupt a")["interrupted"], true);
    let record = env.ok("wait a --until idle");
    assert_eq!([&record["state"], &record["last_turn"]["outcome"]], ["idle", "interrupted"]);
    assert!(record["usage"]["output_tokens"].as_u64().unwrap() >= 40, "{record}");

    env.ok("stop a");
    env.assert_nothing_left();
    assert_eq!(env.ok("resume a")["id"], first["id"]);
    assert_eq!(ask(env, "a", "%%say resumed%%"), "resumed");
    assert!(model.heard("%%say resumed%%").body.to_string().contains("remember zebra"));
}

fn a_confined_session_on_each_host(agent: &str, env: &TestEnv, model: &Model) {
    let record = env.ok_with("run --name a --host tmux --prompt 'remember zebra %%say one%%'", &[agent]);
    assert_eq!([&record["enforcement"], &record["level"]], ["kernel", "read"]);
    model.heard("remember zebra");
    env.ok_with("wait --until idle", &[text(&record["canonical_id"])]);
    assert_eq!(env.run("answer a").out, "one\n");
    env.until_output("a", "one");
    env.run_with("run --resume", &[text(&record["id"]), agent]).fails_with(&["in use", "--fork-session"]);
    env.ok("stop a");
    env.assert_nothing_left();

    let line = "run --host pty --level work --once --wait --prompt '%%say forked%%' --fork-session --resume";
    let fork = env.ok_with(line, &[text(&record["id"]), agent]);
    assert_eq!([&fork["answer"], &fork["end_reason"], &fork["enforcement"]], ["forked", "once", "kernel"]);
    assert_ne!(fork["id"], record["id"]);
    assert!(model.heard("%%say forked%%").body.to_string().contains("remember zebra"));
}

fn a_task_at_each_level(agent: &str, env: &TestEnv, model: &Model) {
    env.config("allow_dangerous_flags = true");
    for (level, enforcement) in
        [("read", "kernel"), ("work", "kernel"), ("unattended", "kernel"), ("normal", "none"), ("open", "none")]
    {
        let prompt = format!("%%run echo {level}%%");
        let mut task = env.muster("run --kind task --wait --level", &[level, "--prompt", &prompt, agent]);
        // Claude Code bypasses its permissions as root only if it is told this.
        let record = Finished::of(task.env("IS_SANDBOX", "1")).exits(0).json();
        assert!(text(&record["answer"]).contains(level), "{record}");
        assert_eq!(record["enforcement"], enforcement);
        assert_eq!(record["usage"]["output_tokens"], 20, "{record}");
    }
    assert_eq!(model.exchanges().len(), 10);
}

fn awkward_text_reaches_the_model_once(agent: &str, env: &TestEnv, model: &Model) {
    let long = |size: usize| format!("{size} {} end", "word ".repeat(size / 5));
    let prompts = [
        &long(200_000),
        &long(17_000),
        "--help me",
        "!touch x",
        "/clear all",
        "a; b;",
        "a b\\",
        "#(touch x) y",
        "\x1b[2J z",
        "doctor",
    ];
    let heard_once = |prompt: &str| {
        let exchanges = model.exchanges();
        let last = &exchanges.last().unwrap().prompts;
        // The escape character itself may be made visible.
        let copies = last.iter().map(|said| said.matches(prompt.trim_start_matches('\x1b')).count());
        assert_eq!(copies.sum::<usize>(), 1, "{prompt:.40?} in {:.2000}", format!("{last:?}"));
    };
    for (index, prompt) in prompts.into_iter().enumerate() {
        let file = env.write("prompt", prompt);
        let file = file.to_str().unwrap();
        // Only Claude Code takes its first prompt by another way than later ones.
        if index == 0 || agent == "claude" {
            env.ok("stop --all");
            assert_eq!(env.ok_with("run --name a --wait --prompt-file", &[file, agent])["answer"], "done");
            heard_once(prompt);
        }
        assert_eq!(env.ok_with("send a --wait --prompt-file", &[file])["answer"], "done");
        heard_once(prompt);
    }
    for prompt in [prompts[0], prompts[4]] {
        env.ok_with("run --kind task --wait --prompt-file", &[env.write("prompt", prompt).to_str().unwrap(), agent]);
        heard_once(prompt);
    }
    assert!(!env.work.join("x").exists());
}

fn messages_to_a_busy_agent_are_each_answered(agent: &str, env: &TestEnv, model: &Model) {
    env.ok_with("run --name a --prompt '%%hold gate%% %%say first%%'", &[agent]);
    model.heard("%%hold gate%%");
    let late = env.run("send a --wait --timeout 3 '%%say second%%'").exits(124);
    assert!(late.err.contains("Do not send it again"), "{late:?}");
    model.open("gate");
    model.heard("%%say second%%");
    env.ok("wait a --until idle");
    assert_eq!(env.run("answer a").out, "second\n");
    for _ in 0..2 {
        assert_eq!(ask(env, "a", "%%say same%%"), "same");
    }

    let messages: Vec<String> = (0..45).map(|n| format!("burst-{n}-end")).collect();
    let senders: Vec<_> = messages.iter().map(|message| env.spawn("send a --timeout 20", &[message])).collect();
    let results: Vec<Finished> = senders.into_iter().map(Finished::after).collect();
    env.ok("wait a --until idle");
    let history = model.exchanges().last().unwrap().body.to_string();
    for (message, ran) in messages.iter().zip(&results) {
        assert!(ran.code == 0 || ran.err.contains("not delivered"), "{ran:?}");
        assert_eq!(history.matches(message).count(), usize::from(ran.code == 0), "{message}: {ran:?}");
    }
    assert!(results.iter().any(|ran| ran.code == 0));
}

fn a_person_shares_the_session(agent: &str, env: &TestEnv, model: &Model) {
    let first = env.ok_with("run --name a --host pty --wait --prompt '%%say hello%%'", &[agent]);
    let terminal = Terminal::open(env, "muster attach a");
    let typed = env.run("send a --type --wait --timeout 10 '/typed %%say typed%%'");
    assert_eq!(typed.code, 0, "{typed:?}\n{}", terminal.screen());
    assert_eq!(typed.json()["answer"], "typed");
    terminal.until("typed");
    terminal.write("my draft");
    terminal.until("my draft");
    env.run("send a --type --timeout 0.3 x").fails_with(&["unsent text"]);
    assert_eq!(ask(env, "a", "%%say beside%%"), "beside");
    assert!(!model.heard("%%say beside%%").body.to_string().contains("my draft"));

    // Pasted, since Codex takes an Enter just after a rush of keys for a line break.
    terminal.write("\x1b[200~ %%hold never%%\x1b[201~");
    terminal.until("never%%");
    terminal.press("Enter");
    assert!(model.heard("my draft").prompts.iter().any(|prompt| prompt.trim() == "my draft %%hold never%%"));
    env.until("a", |record| record["state"] == "busy");
    // OpenCode asks to be told twice.
    terminal.press("Escape");
    if agent == "opencode" {
        terminal.until("again");
        terminal.press("Escape");
    }
    assert_eq!(env.until("a", |record| record["state"] == "idle")["last_turn"]["outcome"], "interrupted");

    let afresh = if agent == "claude" { "/clear" } else { "/new" };
    terminal.press("C-u");
    terminal.write(afresh);
    terminal.until(afresh);
    terminal.press("Enter");
    if agent == "opencode" {
        // It makes its new session with the first message.
        terminal.until("Ask anything");
        terminal.write("hello again");
        terminal.until("hello again");
        terminal.press("Enter");
    }
    env.until("a", |record| record["id"] != first["id"] && record["state"] == "idle");
    assert_eq!(ask(env, "a", "%%say afresh%%"), "afresh");
    assert!(!model.heard("%%say afresh%%").body.to_string().contains("%%say hello%%"));
}

fn a_failed_turn_is_told(agent: &str, env: &TestEnv, _: &Model) {
    for kind in ["task", "session"] {
        let ran = env.run_with("run --name a --wait --prompt '%%fail 400%%' --kind", &[kind, agent]);
        assert_eq!(ran.fails_with(&["scripted failure 400"]).json()["last_turn"]["outcome"], "failed");
    }
    assert_eq!(ask(env, "a", "%%say better%%"), "better");
}

fn another_program_under_its_name_is_named(agent: &str, env: &TestEnv, _: &Model) {
    let version = Finished::of(env.command(agent).arg("--version")).out;
    let newer = version.trim().replacen('.', "99.", 1);
    let program = env
        .install("newer", &format!("#!/bin/sh\n[ \"$1\" = --version ] && echo '{newer}' && exit\nexec sleep 1000\n"));
    env.config("launch_timeout_sec = 1\nlevel = 'normal'");
    let ran = env.run_with("run --executable", &[program.to_str().unwrap(), agent]).fails_with(&["99.", "while "]);
    assert!(ran.err.to_lowercase().contains(agent), "{ran:?}");
    assert_eq!(env.ok("list")[0]["state"], "failed");
}

#[test]
fn opencode_refuses_an_unknown_model() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    for kind in ["task", "session"] {
        env.run_with("run opencode --wait --prompt hi --model script/twoo --kind", &[kind])
            .fails_with(&["no model `script/twoo`"]);
    }
    assert!(model.exchanges().is_empty());
    let record = env.ok("run opencode --wait --prompt hi --model script/two");
    assert_eq!(model.heard("hi").body["model"], "two");
    let status = env.sh(&format!("curl -s -o /dev/null -w '%{{http_code}}' {}/session", text(&record["server_url"])));
    assert_eq!(status.out, "401");
}

#[test]
fn codex_names_its_dialogs() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    env.sh("git init -q ../other").exits(0);
    env.run("run codex --cwd ../other --level normal --prompt hi").fails_with(&["trust dialog", "--trust"]);
    assert!(model.exchanges().is_empty());
    assert_eq!(env.ok("run codex --cwd ../other --trust --wait --prompt hi")["answer"], "done");
    env.write(env.home().join(".codex/config.toml"), "");
    env.run("run codex --prompt hi").fails_with(&["login dialog", "codex login"]);
}

#[test]
fn codex_launches_that_share_directories_do_not_fail_each_others_commands() {
    let mut env = test_env();
    let Some(_model) = env.with_agents() else { return };
    env.init_git();
    let prompt = "%%run echo fine%% ".repeat(20);
    for task in [(); 4].map(|()| env.spawn("run codex --kind task --level work --wait --prompt", &[&prompt])) {
        let record = Finished::after(task).exits(0).json();
        assert_eq!(text(&record["answer"]).matches("fine").count(), 20, "{record}");
    }
}
