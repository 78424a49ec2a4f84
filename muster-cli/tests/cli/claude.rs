//! What is particular to Claude Code.

use serde_json::json;

use crate::{test_env, text};

#[test]
fn a_dialog_fails_the_launch_by_name() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    env.write("other/file", "");
    env.run("run claude --cwd ../other --prompt hi").fails_with(&["trust dialog", "--trust"]);
    env.assert_nothing_left();
    assert!(model.exchanges().is_empty());
    assert_eq!(env.ok("run claude --cwd ../other --trust --wait --prompt hi")["answer"], "done");

    env.variables.remove("ANTHROPIC_API_KEY");
    env.run("run claude --prompt hi").fails_with(&["not logged in", "claude auth login"]);
}

#[test]
fn a_sealed_launch_keeps_the_instructions_and_drops_the_hooks() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    env.write("work/CLAUDE.md", "Always mention giraffes.");
    let settings = json!({
        "permissions": {"allow": ["WebFetch(domain:example.invalid)"]},
        "hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]},
    });
    env.write(env.home().join(".claude/settings.json"), settings.to_string());
    let argv = env.ok("run claude --dry-run")["argv"].to_string();
    assert!(!argv.contains("hooked") && !argv.contains("example.invalid"), "{argv}");

    env.ok("run claude --level work --wait --prompt 'first one' --model made-up-model -- --effort low");
    let body = model.heard("first one").body;
    assert!(body.to_string().contains("giraffes"));
    assert_eq!(body["model"], "made-up-model");
    assert!(!env.work.join("hooked").exists());
    env.ok("run claude --level normal --kind task --wait --prompt 'second one'");
    assert!(env.work.join("hooked").exists());
    env.run("run claude -- --dangerously-skip-permissions").fails_with(&["may not be passed", "--effort"]);
}

#[test]
fn a_denied_tool_shows_although_the_task_exits_0() {
    let mut env = test_env();
    let Some(_model) = env.with_agents() else { return };
    let record = env.run("run claude --level normal --kind task --wait --prompt '%%ask touch x%%'").exits(3).json();
    assert_eq!((&record["exit_code"], &record["last_turn"]["denied_tools"]), (&json!(0), &json!(["Bash"])));
}

#[test]
fn the_end_of_a_subagents_turn_is_not_the_sessions() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    let task = json!({"description": "look", "prompt": "inner question", "subagent_type": "general-purpose", "run_in_background": false});
    let gate = crate::held(&env, "gate");
    env.ok_with("run claude --name a --prompt", &[&format!("%%tool Agent {task}%% %%run {gate}%% %%say outer%%")]);
    let writer = std::fs::File::create(env.path("gate")).unwrap();
    assert!(model.exchanges().iter().any(|seen| seen.prompts == ["inner question"]));
    let record = env.ok("show a");
    assert_eq!((text(&record["state"]), &record["turns"]), ("busy", &json!(0)));
    drop(writer);
    env.ok("wait a --until idle");
    assert_eq!(env.run("answer a").out, "outer\n");
}
