//! Several accounts for one person.

use std::os::unix::fs::PermissionsExt;

use muster_testbed::{Finished, Model, Terminal, TestEnv};
use serde_json::{Value, json};

use crate::{agents, assert_holds, assert_kept, each, task, test_env, text};

/// An unsigned token whose claims are `{}`.
const ID_TOKEN: &str = "eyJhbGciOiJub25lIn0.e30.c2ln";

fn file(name: &str) -> String {
    format!("home/.muster/identities/{name}")
}

fn state(env: &TestEnv) -> Value {
    env.ok("identities")["identities"][0]["auth"]["state"].take()
}

/// Makes a Codex identity that sends its login to the scripted model, and trusts no folder. Gives its login command.
fn codex_identity(env: &TestEnv, model: &Model, name: &str) -> String {
    let setup = env.ok_with("setup-identity --agent codex --identity", &[name]);
    let (path, config) = (file(&format!("{name}/config.toml")), env.codex_config(model));
    let config: String = config.split_inclusive('\n').filter(|line| !line.starts_with("projects.")).collect();
    env.write(&path, env.read(&path) + &config + "requires_openai_auth = true\n");
    text(&setup["login"]).to_owned()
}

#[test]
fn an_identity_is_made_once_and_keeps_its_agent() {
    let env = test_env();
    assert_eq!(env.ok("identities"), json!({"identities": [], "staleGrants": []}));
    let made = env.ok("setup-identity --identity work --agent codex");
    assert_eq!((&made["created"], text(&made["auth"]["state"])), (&json!(true), "not-configured"));
    assert_eq!(made["path"], json!(env.path(file("work"))));
    let mode = |name: &str| env.path(file(name)).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("work"), mode("work/identity.json")], [0o700, 0o600]);
    assert_eq!(env.ok("setup-identity --identity work --agent codex")["created"], false);
    for (line, words) in [
        ("setup-identity --identity work --agent claude", "is for codex, not claude"),
        ("setup-identity --identity ../up --agent claude", "not a name"),
        ("setup-identity --identity new --agent shell", "Choose from: claude, codex, copilot, gemini, opencode, qwen"),
        ("setup-identity --identity new --agent codex --token-env TOKEN", "does not apply to codex"),
        ("setup-identity --identity new --agent claude --token-env ''", "the name of a variable"),
        ("setup-identity --identity new --agent claude --interactive", "needs a terminal"),
        ("setup-identity --identity new", "--agent"),
        ("run claude --identity work", "is for codex, not claude"),
        ("run codex --identity work", "is not logged in"),
        ("run codex --identity wrok", "Did you mean `work`?"),
        ("run shell --identity work", "does not apply to shell"),
    ] {
        env.run(line).fails_with(&[words]);
    }
    env.run_with("setup-identity --agent claude --identity", &[&"x".repeat(65)]).fails_with(&["at most 64"]);
    let mistaken = env.run("setup-identity --identity new --agent claude --token-env sk-ant-made-up").exits(1);
    assert!(!mistaken.err.contains("made-up"));
    assert_eq!(each(&env.ok("identities")["identities"], "name"), ["work"]);
    assert_eq!(env.ok("list"), json!([]));
}

#[test]
fn claude_runs_under_two_accounts_at_once() {
    let Some((mut env, model)) = agents() else { return };
    env.set("MUSTER_LOG", "trace");
    // As the npm Muster leaves one.
    env.write(file("old/identity.json"), r#"{"agent": "claude", "created": "2026-01-01T00:00:00.000Z"}"#);
    env.write(file("old/.claude.json"), r#"{"hasCompletedOnboarding": true}"#);
    env.write(file("old/token"), "made-up-token-of-old\n");
    env.ok("setup-identity --identity new --agent claude --token-env NEW_TOKEN");
    env.run("run claude --identity new").fails_with(&["no token in the variable NEW_TOKEN"]);
    env.set("NEW_TOKEN", "made-up-token-of-new");
    let own_state = env.read("home/.claude.json");
    for name in ["old", "new"] {
        let record =
            env.ok(&format!("run claude --identity {name} --request-key {name} --wait --prompt 'I am {name}'"));
        assert_eq!((text(&record["identity"]), text(&record["enforcement"])), (name, "kernel"));
        assert_eq!(model.heard(&format!("I am {name}")).credential, format!("Bearer made-up-token-of-{name}"));
    }
    env.run("run claude --identity new --request-key old --prompt 'I am old'").fails_with(&["different parameters"]);
    assert_kept(&env, "made-up-token");
    assert!(!env.run("run claude --identity old --dry-run").exits(0).out.contains("made-up-token"));
    assert_eq!(env.read("home/.claude.json"), own_state);

    let first = env.ok("stop --all")[0]["launch_id"].take();
    let resumed = env.ok_with("resume", &[text(&first)]);
    env.ok_with("send --wait", &[text(&resumed["launch_id"]), "back again"]);
    let exchange = model.heard("back again");
    assert_eq!(exchange.credential, "Bearer made-up-token-of-old");
    assert_holds(&exchange.body.to_string(), "I am old");
}

/// The real login ends at its maker's site, so a stand-in prints the token.
#[test]
fn an_interactive_login_stores_the_token_and_keeps_it_off_the_screen() {
    let env = test_env();
    let token = format!("sk-ant-oat01-{}", "made-up_".repeat(12));
    let login = format!(
        "echo \"$1 in ${{CLAUDE_CONFIG_DIR##*/}}. Code?\"; read -r code; [ \"$code\" = good ] && echo '{token}'"
    );
    env.install("claude", &format!("#!/bin/sh\n{login}\n"));
    let log_in = |flags: &str, answers: &[(&str, &str)]| {
        let terminal = Terminal::open(&env, &format!("muster setup-identity --interactive --format json {flags}"));
        for (question, answer) in answers {
            terminal.until(question);
            terminal.write(&format!("{answer}\r"));
        }
        terminal.until("[exit ")
    };
    let screen = log_in("", &[("Name of", "work"), ("Agent", "claude"), ("setup-token in work. Code?", "bad")]);
    assert_holds(&screen, "the login failed");
    assert_eq!(state(&env), "not-configured");
    env.ok("setup-identity --identity work --agent claude --token-env UNSET");
    let screen = log_in("--identity work", &[("Code?", "good")]);
    ["[token hidden by muster]", r#""clearedRoute":"token_env""#, "[exit 0]"]
        .into_iter()
        .for_each(|words| assert_holds(&screen, words));
    assert!(!screen.contains("made-up"), "{screen}");
    assert_eq!((env.read(file("work/token")), state(&env)), (token, json!("configured")));
    assert_eq!(env.path(file("work/token")).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(env.ok("setup-identity --identity work --agent claude --token-env UNSET")["clearedRoute"], "token");
    assert!(!env.path(file("work/token")).exists());
}

#[test]
fn codex_is_logged_in_by_the_command_that_is_printed() {
    let Some((mut env, model)) = agents() else { return };
    env.set("CODEX_API_KEY", "the-users-own");
    let login = codex_identity(&env, &model, "work");
    env.sh(&format!("echo made-up-key-of-work | {login} --with-api-key")).exits(0);
    assert_eq!(state(&env), "configured");
    assert!(!env.path("home/.codex/auth.json").exists());
    env.init_git();
    env.ok("run codex --identity work --wait --prompt 'in a session'");
    task(&env, "codex --identity work --fence muster", "in a task");
    for prompt in ["in a session", "in a task"] {
        assert_eq!(model.heard(prompt).credential, "Bearer made-up-key-of-work");
    }
    assert_kept(&env, "made-up-key-of-work");
}

#[test]
fn launches_of_one_identity_share_a_login_whose_refresh_token_works_once() {
    let Some((mut env, model)) = agents() else { return };
    env.set("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{}/oauth/token", model.url()));
    codex_identity(&env, &model, "work");
    let path = file("work/auth.json");
    let tokens =
        json!({"id_token": ID_TOKEN, "access_token": "access-0", "refresh_token": "refresh-0", "account_id": "a"});
    env.write(&path, json!({"tokens": tokens}).to_string());
    let age = || {
        let mut login: Value = serde_json::from_str(&env.read(&path)).unwrap();
        login["last_refresh"] = json!("2020-01-01T00:00:00Z");
        env.write(&path, login.to_string());
    };
    for (n, fences) in [(1, ["muster", "muster"]), (2, ["muster", "runtime"])] {
        age();
        let line = |by| format!("run codex --identity work --kind task --wait --fence {by} --prompt 'round {n}'");
        for launch in fences.map(|by| env.spawn(&line(by), &[])) {
            Finished::after(launch).exits(0);
        }
        let credentials: Vec<String> =
            model.exchanges().into_iter().rev().take(2).map(|seen| seen.credential).collect();
        assert_eq!((model.refreshes(), credentials), (n, vec![format!("Bearer access-{n}"); 2]));
    }
    age();
    task(&env, "codex --identity work", "afterwards");
    assert_eq!(model.heard("afterwards").credential, "Bearer access-3");
    assert_kept(&env, "refresh-3");
}

#[test]
fn opencode_logs_in_on_the_terminal_and_saves_a_refreshed_login() {
    let Some((env, model)) = agents() else { return };
    env.ok("setup-identity --identity work --agent opencode");
    // With these in place it does not try to fetch its plugin kit.
    env.sh("cd ~/.config/opencode; cp -R package*.json node_modules ~/.muster/identities/work").exits(0);
    let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": format!("{}/v1", model.url())}, "models": {"one": {}}});
    env.write(file("work/opencode.jsonc"), json!({"model": "mine/one", "provider": {"mine": provider}}).to_string());
    let terminal = Terminal::open(&env, "muster setup-identity --identity work --interactive");
    for (question, answer) in
        [("Select provider", "Other"), ("Enter provider id", "mine"), ("API key", "made-up-key-0")]
    {
        terminal.until(question);
        terminal.write(answer);
        terminal.press("Enter");
    }
    terminal.until("[exit 0]");
    assert_eq!(state(&env), "configured");
    assert!(!env.path("home/.local/share/opencode/auth.json").exists());

    // A plugin saves a refreshed login by this call, as those built into OpenCode do.
    let save = "client.auth.set({ path: { id: 'mine' }, body: { type: 'api', key: 'made-up-key-1' } })";
    env.write(
        "home/refresh.js",
        format!("export default async ({{ client }}) => ({{ 'chat.params': async () => {{ await {save}; }} }});"),
    );
    env.config("[plugins.refresh]\npath = '~/refresh.js'");
    env.ok("run opencode --identity work --plugin refresh --wait --prompt 'before it'");
    task(&env, "opencode --identity work", "after it");
    assert_eq!(
        ["before it", "after it"].map(|prompt| model.heard(prompt).credential),
        ["Bearer made-up-key-0", "Bearer made-up-key-1"]
    );
    assert_kept(&env, "made-up-key");
}
