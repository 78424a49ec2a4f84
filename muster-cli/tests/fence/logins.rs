//! Logins that change in mid-run, and files that a live agent needs.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use muster_testbed::{Model, TestEnv, program};
use serde_json::{Value, json};

use crate::agents::{attempt, world};
use crate::linux::has_gap;
use crate::{task, text};

/// An unsigned token whose claims are `{}`.
const ID_TOKEN: &str = "eyJhbGciOiJub25lIn0.e30.c2ln";

fn last_credential(model: &Model) -> String {
    model.exchanges().pop().unwrap().credential
}

/// Makes the login in Codex's file look as old as one that must be refreshed.
fn age_codex_login(env: &TestEnv) {
    let mut login: Value = serde_json::from_str(&env.read("home/.codex/auth.json")).unwrap();
    login["last_refresh"] = json!("2020-01-01T00:00:00Z");
    env.write("home/.codex/auth.json", login.to_string());
}

#[test]
fn codex_saves_a_single_use_token_for_the_next_launch_and_for_the_user() {
    let Some((mut env, model)) = world() else { return };
    env.write("home/.codex/config.toml", env.codex_config(&model) + "requires_openai_auth = true\n");
    env.set("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{}/oauth/token", model.url()));
    let tokens =
        json!({"id_token": ID_TOKEN, "access_token": "access-0", "refresh_token": "refresh-0", "account_id": "a"});
    env.write("home/.codex/auth.json", json!({"tokens": tokens}).to_string());
    for (n, by) in [(1, "muster"), (2, "runtime"), (3, "muster")] {
        age_codex_login(&env);
        let record = task(&env, &format!("codex --fence {by}"), "hello");
        assert_eq!((model.refreshes(), last_credential(&model)), (n, format!("Bearer access-{n}")), "{by}");
        assert_eq!(has_gap(&record, "credentials"), by == "muster");
    }
    age_codex_login(&env);
    env.sh("codex exec hello").exits(0);
    assert_eq!((model.refreshes(), last_credential(&model)), (4, "Bearer access-4".to_owned()));
}

fn claude_login(token: &str) -> String {
    let scopes = ["user:inference", "user:profile"];
    let login =
        json!({"accessToken": token, "refreshToken": "refresh-0", "expiresAt": 4_000_000_000_000u64, "scopes": scopes});
    json!({"claudeAiOauth": login}).to_string()
}

#[test]
fn claude_reads_a_login_that_was_replaced_by_rename() {
    let Some((mut env, model)) = world() else { return };
    env.variables.remove("ANTHROPIC_API_KEY");
    let file = env.write("home/.claude/.credentials.json", claude_login("access-0"));
    env.ok("run claude --name agent --prompt 'say hello' --wait");
    assert_eq!(last_credential(&model), "Bearer access-0");
    fs::rename(env.write("home/.claude/next", claude_login("access-1")), file).unwrap();
    let answered = env.ok_with("send agent --type --wait", &["%%run cat ~/.claude/.credentials.json%%"]);
    assert!(text(&answered["answer"]).contains("access-1"), "{answered}");
    assert_eq!(last_credential(&model), "Bearer access-1");
}

/// Claude Code refreshes only at its maker's address, so a proxy on loopback answers for that.
#[test]
fn claude_saves_a_single_use_token_for_the_next_launch_and_for_the_user() {
    let Some(((mut env, model), _)) = world().zip(program("python3").and(program("openssl"))) else { return };
    env.sh(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout ../key -out ../certificate \
            -subj /CN=test -addext subjectAltName=DNS:platform.claude.com",
    )
    .exits(0);
    let mut proxy = env.command("python3");
    proxy.args(["-uc", include_str!("proxy.py"), &model.url()]).current_dir(env.path(""));
    let mut proxy = proxy.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    env.set("HTTPS_PROXY", BufReader::new(proxy.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    env.set("NO_PROXY", "127.0.0.1");
    env.set("NODE_EXTRA_CA_CERTS", env.path("certificate"));
    env.variables.remove("ANTHROPIC_API_KEY");
    let file = env.write("home/.claude/.credentials.json", claude_login("access-0"));
    let check_refresh = |n, turn: &dyn Fn()| {
        let mut login: Value = serde_json::from_str(&env.read(&file)).unwrap();
        login["claudeAiOauth"]["expiresAt"] = json!(1);
        fs::rename(env.write("home/.claude/next", login.to_string()), &file).unwrap();
        turn();
        assert!(env.read(&file).contains(&format!("refresh-{n}")), "refresh {n} was not saved");
        assert_eq!((model.refreshes(), last_credential(&model)), (n, format!("Bearer access-{n}")));
    };
    env.ok("run claude --name agent --prompt 'say hello' --wait");
    check_refresh(1, &|| {
        env.ok("send agent --wait again");
    });
    env.ok("stop agent");
    check_refresh(2, &|| {
        task(&env, "claude", "say hello");
    });
    check_refresh(3, &|| {
        env.sh("claude -p 'say hello'").exits(0);
    });
    assert!(proxy.wait().unwrap().success());
}

#[test]
fn claude_can_save_beside_its_login_and_its_commands_cannot() {
    let Some((mut env, _model)) = world() else { return };
    env.variables.remove("ANTHROPIC_API_KEY");
    let file = env.write("home/.claude/.credentials.json", claude_login("access-0"));
    let (by_agent, by_command) = (file.with_file_name("by-agent"), file.with_file_name("by-command"));
    let prompt = format!(
        "%%write {} text%% %%run echo >{}; echo >{file}; echo tried%% %%write {file} text%%",
        by_agent.display(),
        by_command.display(),
        file = file.display()
    );
    let record = attempt(&env, "claude --level unattended", &prompt);
    assert!(text(&record["answer"]).contains("tried") && has_gap(&record, "credentials"), "{record}");
    assert_eq!((by_agent.exists(), by_command.exists()), (true, false), "{record}");
    assert_eq!(env.read(file), claude_login("access-0"));
}

#[test]
fn opencode_saves_its_login_in_the_users_file_and_its_commands_cannot() {
    let Some((env, _model)) = world() else { return };
    let login = |n: u8| json!({"type": "oauth", "access": format!("access-{n}"), "refresh": format!("refresh-{n}"), "expires": 1});
    let file = env.write("home/.local/share/opencode/auth.json", json!({"other": login(0)}).to_string());
    // A plugin saves a refreshed login by this call, as the ones built into OpenCode do.
    let plugin = format!(
        "export const Refresh = async ({{ client }}) => ({{ 'chat.params': async () => {{
            await client.auth.set({{ path: {{ id: 'other' }}, body: {} }});
        }} }});",
        login(1)
    );
    env.config(&format!("[plugins.refresh]\npath = '{}'\n", env.write("refresh.js", plugin).display()));
    let prompt = format!("%%run echo >{} || echo refused%%", file.display());
    let record = task(&env, "opencode --plugin refresh", &prompt);
    assert!(text(&record["answer"]).contains("refused"), "{record}");
    assert_eq!(serde_json::from_str::<Value>(&env.read(file)).unwrap(), json!({"other": login(1)}));
}

#[test]
fn prune_takes_nothing_from_a_live_agent() {
    let Some((env, _model)) = world() else { return };
    for (name, options) in [("claude", "--level unattended"), ("codex", "--level work --fence muster")] {
        env.ok_with(
            &format!("run {name} --name {name} {options} --wait --prompt"),
            &["%%run echo kept >$TMPDIR/note%%"],
        );
    }
    let pruned = env.ok("prune --older-than 0s");
    assert_eq!((&pruned["removed"], &pruned["launches"]), (&json!([]), &json!([])));
    for name in ["claude", "codex"] {
        env.run_with("prune --force", &[name]).fails_with(&["has not ended"]);
        let answered = env.ok_with("send --wait", &[name, "%%run cat $TMPDIR/note%%"]);
        assert!(text(&answered["answer"]).contains("kept"), "{answered}");
    }
}
