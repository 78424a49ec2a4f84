//! Muster among an agent's own servers.

use muster_testbed::Finished;
use serde_json::{Value, json};

use crate::{agents, assert_holds, each, test_env};

#[test]
fn install_status_and_uninstall_work_on_claude_code() {
    let Some((mut env, _model)) = agents() else { return };
    let facts = |status: Value| ["installed", "changed", "allow_launch"].map(|name| status[name] == true);
    assert_eq!(facts(env.ok("mcp status")), [false, false, false]);
    assert_eq!(facts(env.ok("mcp install")), [true, true, false]);
    assert_eq!(facts(env.ok("mcp install")), [true, false, false]);
    env.run("mcp install --allow-launch").fails_with(&["different server", "--force"]);
    assert_eq!(facts(env.ok("mcp install --allow-launch --force")), [true, true, true]);
    assert_eq!(env.ok("mcp status")["command"], json!([env.muster, "mcp", "--allow-launch"]));

    let prompt =
        r#"%%mcp muster run {"runtime":"shell","kind":"task","name":"child","prompt":"expr 6000 + 42","wait":true}%%"#;
    assert_holds(
        &Finished::of(env.command("claude").args(["-p", prompt, "--allowedTools", "mcp__muster"])).exits(0).out,
        "6042",
    );
    assert_eq!(each(&env.ok("list"), "name"), ["child"]);

    assert_eq!(facts(env.ok("mcp uninstall")), [false, true, false]);
    assert_eq!(facts(env.ok("mcp uninstall")), [false, false, false]);
    env.set("CLAUDE_CONFIG_DIR", env.path("elsewhere"));
    assert_eq!(env.ok("mcp install --allow-approve")["allow_approve"], true);
    assert_holds(&env.read("elsewhere/.claude.json"), "--allow-approve");
}

#[test]
fn install_without_claude_code_says_so() {
    test_env().run("mcp install").fails_with(&["Install Claude Code"]);
}

/// The block of docs/mcp.md that begins with `first_line`.
pub fn documented(first_line: &str) -> &'static str {
    let page = include_str!("../../../docs/mcp.md");
    page[page.find(first_line).expect("the page has it")..].split("```").next().unwrap()
}

#[test]
fn the_documented_entries_work_in_codex_and_opencode() {
    let Some((mut env, model)) = agents() else { return };
    let request = json!({"runtime": "shell", "kind": "task", "prompt": "expr 6000 + 42", "wait": true});
    // Codex passes a server few variables, and the environment's sockets must stay in the environment.
    let entry = format!("{}env_vars = ['MUSTER_RUNTIME_DIR']\n", documented("[mcp_servers.muster]"));
    env.write("home/.codex/config.toml", env.codex_config(&model) + &entry);
    let prompt = format!("%%mcp muster run {request}%%");
    assert_holds(
        &Finished::of(env.command("codex").args(["exec", "--skip-git-repo-check", &prompt])).exits(0).out,
        "6042",
    );
    env.set("OPENCODE_CONFIG", env.write("opencode.json", documented("{\n  \"mcp\"")));
    assert_holds(&Finished::of(env.command("opencode").args(["run", "%%mcp muster list%%"])).exits(0).out, "launch_id");
}
