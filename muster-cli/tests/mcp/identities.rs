//! Several accounts for one person.

use std::os::unix::fs::PermissionsExt;

use muster_testbed::{Bed, Model, Ran, Terminal};
use serde_json::{Value, json};

use crate::{agents, assert_holds, assert_kept, bed, each, task, text};

/// An unsigned token whose claims are `{}`.
const ID_TOKEN: &str = "eyJhbGciOiJub25lIn0.e30.c2ln";

fn file(name: &str) -> String {
    format!("home/.muster/identities/{name}")
}

fn state(bed: &Bed) -> Value {
    bed.ok("identities")["identities"][0]["auth"]["state"].take()
}

/// Makes a Codex identity that sends its login to the scripted model, and trusts no folder. Gives its login command.
fn codex_identity(bed: &Bed, model: &Model, name: &str) -> String {
    let setup = bed.ok_with("setup-identity --agent codex --identity", &[name]);
    let (path, config) = (file(&format!("{name}/config.toml")), bed.codex_config(model));
    let config: String = config.split_inclusive('\n').filter(|line| !line.starts_with("projects.")).collect();
    bed.write(&path, bed.read(&path) + &config + "requires_openai_auth = true\n");
    text(&setup["login"]).to_owned()
}

#[test]
fn an_identity_is_made_once_and_keeps_its_agent() {
    let bed = bed();
    assert_eq!(bed.ok("identities"), json!({"identities": [], "staleGrants": []}));
    let made = bed.ok("setup-identity --identity work --agent codex");
    assert_eq!((&made["created"], text(&made["auth"]["state"])), (&json!(true), "not-configured"));
    assert_eq!(made["path"], json!(bed.path(file("work"))));
    let mode = |name: &str| bed.path(file(name)).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("work"), mode("work/identity.json")], [0o700, 0o600]);
    assert_eq!(bed.ok("setup-identity --identity work --agent codex")["created"], false);
    for (line, words) in [
        ("setup-identity --identity work --agent claude", "is for codex, not claude"),
        ("setup-identity --identity ../up --agent claude", "not a name"),
        ("setup-identity --identity new --agent shell", "Choose from: claude, codex, opencode"),
        ("setup-identity --identity new --agent codex --token-env TOKEN", "does not apply to codex"),
        ("setup-identity --identity new --agent claude --token-env ''", "the name of a variable"),
        ("setup-identity --identity new --agent claude --interactive", "needs a terminal"),
        ("setup-identity --identity new", "--agent"),
        ("run claude --identity work", "is for codex, not claude"),
        ("run codex --identity work", "is not logged in"),
        ("run codex --identity wrok", "Did you mean `work`?"),
        ("run shell --identity work", "does not apply to shell"),
    ] {
        bed.run(line).fails_with(&[words]);
    }
    bed.run_with("setup-identity --agent claude --identity", &[&"x".repeat(65)]).fails_with(&["at most 64"]);
    let mistaken = bed.run("setup-identity --identity new --agent claude --token-env sk-ant-made-up").exits(1);
    assert!(!mistaken.err.contains("made-up"));
    assert_eq!(each(&bed.ok("identities")["identities"], "name"), ["work"]);
    assert_eq!(bed.ok("list"), json!([]));
}

#[test]
fn claude_runs_under_two_accounts_at_once() {
    let Some((mut bed, model)) = agents() else { return };
    bed.set("MUSTER_LOG", "trace");
    // As the npm Muster leaves one.
    bed.write(file("old/identity.json"), r#"{"agent": "claude", "created": "2026-01-01T00:00:00.000Z"}"#);
    bed.write(file("old/.claude.json"), r#"{"hasCompletedOnboarding": true}"#);
    bed.write(file("old/token"), "made-up-token-of-old\n");
    bed.ok("setup-identity --identity new --agent claude --token-env NEW_TOKEN");
    bed.run("run claude --identity new").fails_with(&["no token in the variable NEW_TOKEN"]);
    bed.set("NEW_TOKEN", "made-up-token-of-new");
    let own_state = bed.read("home/.claude.json");
    for name in ["old", "new"] {
        let record =
            bed.ok(&format!("run claude --identity {name} --request-key {name} --wait --prompt 'I am {name}'"));
        assert_eq!((text(&record["identity"]), text(&record["enforcement"])), (name, "kernel"));
        assert_eq!(model.heard(&format!("I am {name}")).credential, format!("Bearer made-up-token-of-{name}"));
    }
    bed.run("run claude --identity new --request-key old --prompt 'I am old'").fails_with(&["different parameters"]);
    assert_kept(&bed, "made-up-token");
    assert!(!bed.run("run claude --identity old --dry-run").exits(0).out.contains("made-up-token"));
    assert_eq!(bed.read("home/.claude.json"), own_state);

    let first = bed.ok("stop --all")[0]["launch_id"].take();
    let resumed = bed.ok_with("resume", &[text(&first)]);
    bed.ok_with("send --wait", &[text(&resumed["launch_id"]), "back again"]);
    let exchange = model.heard("back again");
    assert_eq!(exchange.credential, "Bearer made-up-token-of-old");
    assert_holds(&exchange.body.to_string(), "I am old");
}

/// The real login ends at its maker's site, so a stand-in prints the token.
#[test]
fn an_interactive_login_stores_the_token_and_keeps_it_off_the_screen() {
    let bed = bed();
    let token = format!("sk-ant-oat01-{}", "made-up_".repeat(12));
    let login = format!(
        "echo \"$1 in ${{CLAUDE_CONFIG_DIR##*/}}. Code?\"; read -r code; [ \"$code\" = good ] && echo '{token}'"
    );
    bed.install("claude", &format!("#!/bin/sh\n{login}\n"));
    let log_in = |flags: &str, answers: &[(&str, &str)]| {
        let terminal = Terminal::open(&bed, &format!("muster setup-identity --interactive --format json {flags}"));
        for (question, answer) in answers {
            terminal.until(question);
            terminal.write(&format!("{answer}\r"));
        }
        terminal.until("[exit ")
    };
    let screen = log_in("", &[("Name of", "work"), ("Agent", "claude"), ("setup-token in work. Code?", "bad")]);
    assert_holds(&screen, "the login failed");
    assert_eq!(state(&bed), "not-configured");
    bed.ok("setup-identity --identity work --agent claude --token-env UNSET");
    let screen = log_in("--identity work", &[("Code?", "good")]);
    ["[token hidden by muster]", r#""clearedRoute":"token_env""#, "[exit 0]"]
        .into_iter()
        .for_each(|words| assert_holds(&screen, words));
    assert!(!screen.contains("made-up"), "{screen}");
    assert_eq!((bed.read(file("work/token")), state(&bed)), (token, json!("configured")));
    assert_eq!(bed.path(file("work/token")).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(bed.ok("setup-identity --identity work --agent claude --token-env UNSET")["clearedRoute"], "token");
    assert!(!bed.path(file("work/token")).exists());
}

#[test]
fn codex_is_logged_in_by_the_command_that_is_printed() {
    let Some((mut bed, model)) = agents() else { return };
    bed.set("CODEX_API_KEY", "the-users-own");
    let login = codex_identity(&bed, &model, "work");
    bed.sh(&format!("echo made-up-key-of-work | {login} --with-api-key")).exits(0);
    assert_eq!(state(&bed), "configured");
    assert!(!bed.path("home/.codex/auth.json").exists());
    bed.init_git();
    bed.ok("run codex --identity work --wait --prompt 'in a session'");
    task(&bed, "codex --identity work --fence muster", "in a task");
    for prompt in ["in a session", "in a task"] {
        assert_eq!(model.heard(prompt).credential, "Bearer made-up-key-of-work");
    }
    assert_kept(&bed, "made-up-key-of-work");
}

#[test]
fn launches_of_one_identity_share_a_login_whose_refresh_token_works_once() {
    let Some((mut bed, model)) = agents() else { return };
    bed.set("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{}/oauth/token", model.url()));
    codex_identity(&bed, &model, "work");
    let path = file("work/auth.json");
    let tokens =
        json!({"id_token": ID_TOKEN, "access_token": "access-0", "refresh_token": "refresh-0", "account_id": "a"});
    bed.write(&path, json!({"tokens": tokens}).to_string());
    let age = || {
        let mut login: Value = serde_json::from_str(&bed.read(&path)).unwrap();
        login["last_refresh"] = json!("2020-01-01T00:00:00Z");
        bed.write(&path, login.to_string());
    };
    for (n, fences) in [(1, ["muster", "muster"]), (2, ["muster", "runtime"])] {
        age();
        let line = |by| format!("run codex --identity work --kind task --wait --fence {by} --prompt 'round {n}'");
        for launch in fences.map(|by| bed.spawn(&line(by), &[])) {
            Ran::after(launch).exits(0);
        }
        let credentials: Vec<String> =
            model.exchanges().into_iter().rev().take(2).map(|seen| seen.credential).collect();
        assert_eq!((model.refreshes(), credentials), (n, vec![format!("Bearer access-{n}"); 2]));
    }
    age();
    task(&bed, "codex --identity work", "afterwards");
    assert_eq!(model.heard("afterwards").credential, "Bearer access-3");
    assert_kept(&bed, "refresh-3");
}

#[test]
fn opencode_logs_in_on_the_terminal_and_saves_a_refreshed_login() {
    let Some((bed, model)) = agents() else { return };
    bed.ok("setup-identity --identity work --agent opencode");
    // With these in place it does not try to fetch its plugin kit.
    bed.sh("cd ~/.config/opencode; cp -R package*.json node_modules ~/.muster/identities/work").exits(0);
    let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": format!("{}/v1", model.url())}, "models": {"one": {}}});
    bed.write(file("work/opencode.jsonc"), json!({"model": "mine/one", "provider": {"mine": provider}}).to_string());
    let terminal = Terminal::open(&bed, "muster setup-identity --identity work --interactive");
    for (question, answer) in
        [("Select provider", "Other"), ("Enter provider id", "mine"), ("API key", "made-up-key-0")]
    {
        terminal.until(question);
        terminal.write(answer);
        terminal.press("Enter");
    }
    terminal.until("[exit 0]");
    assert_eq!(state(&bed), "configured");
    assert!(!bed.path("home/.local/share/opencode/auth.json").exists());

    // A plugin saves a refreshed login by this call, as those built into OpenCode do.
    let save = "client.auth.set({ path: { id: 'mine' }, body: { type: 'api', key: 'made-up-key-1' } })";
    bed.write(
        "home/refresh.js",
        format!("export default async ({{ client }}) => ({{ 'chat.params': async () => {{ await {save}; }} }});"),
    );
    bed.config("[plugins.refresh]\npath = '~/refresh.js'");
    bed.ok("run opencode --identity work --plugin refresh --wait --prompt 'before it'");
    task(&bed, "opencode --identity work", "after it");
    assert_eq!(
        ["before it", "after it"].map(|prompt| model.heard(prompt).credential),
        ["Bearer made-up-key-0", "Bearer made-up-key-1"]
    );
    assert_kept(&bed, "made-up-key");
}
