//! The flags of `run` that reach into an agent.

use muster_testbed::TestEnv;
use serde_json::{Value, json};

use crate::{agents, assert_holds, assert_refused, test_env, text};

/// The arguments with which `line` would start its agent.
#[track_caller]
fn argv(env: &TestEnv, line: &str) -> String {
    let plan = env.ok(&format!("run --dry-run {line}"));
    plan["argv"].as_array().unwrap().iter().map(text).collect::<Vec<_>>().join(" ")
}

#[test]
fn what_is_left_out_is_refused_by_name() {
    let (env, page) = (test_env(), include_str!("../../../docs/from-npm.md"));
    for option in ["guard=/tmp/file", "restrict-mcp", "inherit-profile", "report-launch", "provenance={}"] {
        let name = option.split('=').next().unwrap();
        assert_refused(
            &env,
            &[(&format!("run claude --options {option}"), &format!("does not have the option `{name}`"))],
        );
        assert_holds(page, &format!("`--options {name}"));
    }
    for flag in ["-c", "--add-dir", "--sandbox"] {
        assert_refused(
            &env,
            &[(&format!("run codex -- {flag} value"), &format!("`{flag}` may not be passed to codex"))],
        );
        assert_holds(page, &format!("`{flag}` after `--`"));
    }
}

#[test]
fn what_does_not_go_together_is_refused() {
    assert_refused(
        &test_env(),
        &[
            ("run claude --options unheard-of", "`unheard-of` is not an option"),
            ("run claude --options accept-bypass-warning", "`accept-bypass-warning` does not apply"),
            ("run codex --options accept-cross-session", "`accept-cross-session` does not apply"),
            ("run claude --model a/b", "names a provider"),
            ("run codex --model a/b", "names a provider"),
            ("run opencode --model b", "names no provider"),
            ("run claude --model a -- -m b", "given twice"),
            ("run claude -- --dangerously-skip-permissions", "may not be passed"),
            ("run claude -- --plugin-dir .", "`--plugin-dir` may not be passed"),
            ("run codex -- --effort low", "`--effort` may not be passed"),
            ("run claude --mcp a --no-mcp", "--no-mcp"),
            ("run opencode --plugin a --no-plugin", "--no-plugin"),
            ("run claude --identity nobody", "no identity called `nobody`"),
            ("run claude --fork-session", "--resume"),
            ("run claude --resume 11111111-1111-4111-8111-111111111111", "no conversation"),
            ("run claude --executable claude", "absolute path"),
            ("run claude --executable /usr/bin/true", "Claude Code"),
        ],
    );
}

#[test]
fn mcp_and_plugin_replace_the_defaults() {
    let env = test_env();
    env.config(
        "default_mcp = ['a']\ndefault_plugins = ['p']\nopencode.model = 'x/y'\nplugins.p.npm = 'p@1'\n\
         mcp_servers = { a.command = 'a', b.command = 'b', c.url = 'https://c.invalid' }",
    );
    for (flags, given) in [("", json!(["a"])), ("--mcp c --mcp b", json!(["b", "c"])), ("--no-mcp", json!([]))] {
        assert_eq!(env.ok(&format!("run claude --dry-run {flags}"))["mcp"], given);
    }
    let is_pure = |flags| argv(&env, &format!("opencode {flags}")).contains("--pure");
    assert_eq!(["", "--no-plugin", "--kind task --prompt x --plugin p"].map(is_pure), [false, true, false]);
}

#[test]
fn model_and_the_arguments_after_the_dashes_reach_claude_and_codex() {
    let Some((env, model)) = agents() else { return };
    let record = env.ok("run claude --kind task --wait --prompt 'for claude' --model claude-opus-4-6 -- --effort low");
    assert_eq!(
        [&record["runtime"], &record["model"], &record["model_source"]],
        ["claude", "claude-opus-4-6", "request"]
    );
    let request = model.heard("for claude").body;
    assert_eq!([&request["model"], &request["output_config"]["effort"]], ["claude-opus-4-6", "low"]);
    env.ok("run codex --kind task --wait --prompt 'for codex' -- -m chosen");
    assert_eq!(model.heard("for codex").body["model"], "chosen");
    assert_eq!(argv(&env, "claude -- --model=chosen").matches("chosen").count(), 1);

    env.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    env.write("kit/skills/juggle/SKILL.md", "---\nname: juggle\ndescription: Keeps three balls up.\n---\nJuggle.\n");
    let record =
        env.ok("run claude --level normal --wait --prompt 'with a kit' -- --name 'My Docs' --plugin-dir ../kit");
    assert_eq!(record["name"], "my-docs");
    assert_holds(&model.heard("with a kit").body.to_string(), "kit:juggle");
}

#[test]
fn opencode_takes_its_provider_from_the_config_and_its_agent_and_variant_after_the_dashes() {
    let Some((mut env, model)) = agents() else { return };
    let provider = |name: &str, keys: &str| {
        format!(
            "[opencode.provider.{name}]\nnpm = '@ai-sdk/openai-compatible'\nname = 'Mine'\nbase_url = '{}/v1'\n{keys}\n",
            model.url()
        )
    };
    let listed = provider("listed", "api_key = 'made-up-inline'\nmodels = ['a']");
    let tabled = provider("tabled", "api_key_env_var = 'KEY'\nmodels.b.variants.deep.reasoningEffort = 'high'");
    env.config(&format!("[opencode]\nmodel = 'listed/a'\n{listed}{tabled}"));
    assert_refused(
        &env,
        &[("run opencode", "KEY, which is not set"), ("run opencode --model listed/b", "no model `listed/b`")],
    );
    env.set("KEY", "made-up-variable");
    env.set("OPENCODE_CONFIG_CONTENT", json!({"agent": {"poet": {"prompt": "You rhyme."}}}).to_string());
    let record = env.ok("run opencode --kind task --wait --prompt first");
    assert_eq!([&record["model"], &record["model_source"]], ["listed/a", "config"]);
    let first = model.heard("first");
    assert_eq!((text(&first.body["model"]), first.credential.as_str()), ("a", "Bearer made-up-inline"));
    env.ok("run opencode --kind task --wait --prompt second --model tabled/b -- --agent poet --variant=deep");
    let second = model.heard("second");
    assert_eq!(
        (text(&second.body["reasoning_effort"]), second.credential.as_str()),
        ("high", "Bearer made-up-variable")
    );
    assert_holds(&second.body["messages"].to_string(), "You rhyme.");
    assert_eq!(env.files_holding("made-up-"), [env.muster_home().join("config.toml").to_string_lossy()]);
}

#[test]
fn resume_fork_session_and_executable() {
    let Some((env, model)) = agents() else { return };
    let first = env.ok("run claude --wait --prompt 'the beginning'");
    let id = text(&first["session_id"]);
    assert_refused(&env, &[(&format!("run claude --resume {id}"), "--fork-session")]);
    let fork = env.ok(&format!("run claude --wait --prompt 'the fork' -- --resume {id} --fork-session"));
    assert_ne!(fork["session_id"], id);
    env.ok("stop --all");
    let elsewhere = env.path("elsewhere");
    std::os::unix::fs::symlink(text(&first["executable"]["path"]), &elsewhere).unwrap();
    let resumed = env.ok_with(
        &format!("run claude --wait --prompt 'the sequel' --resume {id} --executable"),
        &[elsewhere.to_str().unwrap()],
    );
    assert_eq!((text(&resumed["session_id"]), &resumed["executable"]["path"]), (id, &json!(elsewhere)));
    for prompt in ["the fork", "the sequel"] {
        assert_holds(&model.heard(prompt).body["messages"].to_string(), "the beginning");
    }
}

#[test]
fn auto_approve_path_starts_a_session_in_a_new_folder() {
    let Some((env, _model)) = agents() else { return };
    env.sh("git init -q ../new").exits(0);
    for agent in ["claude", "codex"] {
        env.run(&format!("run {agent} --cwd ../new")).fails_with(&["trust"]);
        let record = env.ok(&format!("run {agent} --cwd ../new --options auto-approve-path"));
        assert_eq!((text(&record["state"]), &record["launch_options"]), ("idle", &json!(["auto-approve-path"])));
    }
    env.write("new/.mcp.json", "{}");
    assert_refused(&env, &[("run claude --cwd ../new --level normal --options auto-approve-path", ".mcp.json")]);
}

#[test]
fn the_accept_options_let_claude_in_bypass_start_and_take_a_message() {
    let Some((mut env, _model)) = agents() else { return };
    env.config("allow_dangerous_flags = true");
    // Without it Claude Code will not bypass as root.
    env.set("IS_SANDBOX", "1");
    env.run("run claude --level open").fails_with(&["accept-bypass-warning"]);
    let record = env.ok("run claude --level open --options accept-bypass-warning --options accept-cross-session");
    let sent: Value = env.ok_with("send --wait --timeout 2m", &[text(&record["id"]), "%%say taken%%"]);
    assert_eq!([&sent["channel"], &sent["answer"]], ["socket", "taken"]);
}
