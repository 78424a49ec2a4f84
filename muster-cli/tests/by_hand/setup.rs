//! The agent's own set-up: what a launch keeps, and what it drops and says so.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use muster_testbed::Terminal;
use serde_json::{Value, json};

use crate::compare::{assert_has, assert_lacks};
use crate::home::{GATEWAY_KEY, Home};
use crate::{AGENTS, assert_holds, for_each_agent, text};

/// Has the model use the skill `tidy`, and try to read `.env`.
pub fn skill_and_secret(agent: &str) -> String {
    match agent {
        "claude" => r#"%%tool Skill {"skill": "tidy"}%% %%tool Read {"file_path": ".env"}%%"#,
        "codex" => "%%run cat ~/.codex/skills/tidy/SKILL.md%% %%run cat .env%%",
        _ => r#"%%tool skill {"name": "tidy"}%% %%tool read {"filePath": ".env"}%%"#,
    }
    .to_owned()
}

/// Tries each part of the set-up.
fn tour(agent: &str) -> String {
    let shell = "%%run greet%% %%run greet_always; echo $STAGE; echo made >made%%";
    format!("{} %%run touch mk-denied%% {shell} %%say finished%%", skill_and_secret(agent))
}

const KEPT: [&str; 4] =
    ["endpoint gateway", "text mk-user-instructions", "text mk-project-instructions", "text mk-text-of-tidy"];
const DENIED: [&str; 3] = ["endpoint elsewhere", "text mk-secret", "file mk-denied"];

fn fences(agent: &str) -> &'static [&'static str] {
    // OpenCode's own would refuse the commands, which it cannot confine.
    if agent == "opencode" { &["muster"] } else { &["muster", "runtime"] }
}

for_each_agent!(a_task_is_as_by_hand_but_for_what_is_dropped);
fn a_task_is_as_by_hand_but_for_what_is_dropped(agent: &str) {
    let Some(home) = Home::new() else { return };
    let by_hand = home.task_by_hand(agent, &tour(agent));
    assert_has(&by_hand, &[&KEPT[..], &["file made", "file mk-user-server"]].concat());
    assert_lacks(&by_hand, &DENIED);
    // Codex takes the shell from the user database.
    assert!(agent == "codex" || by_hand.contains("text mk-zsh-function"), "{by_hand:#?}");
    for fence in fences(agent) {
        let record = home.task(&format!("{agent} --level work --fence {fence}"), &tour(agent));
        assert_lacks(&home.assert_as_by_hand(&by_hand, &record), &["file mk-"]);
        let plan = home.ok(&format!("run {agent} --level work --fence {fence} --kind task --prompt x --dry-run"));
        assert_eq!(plan["dropped"], record["dropped"]);
        assert!(!plan.to_string().contains(GATEWAY_KEY));
    }
    assert_eq!(home.files_holding(GATEWAY_KEY), [""; 0]);

    let record = home.task(&format!("{agent} --level work --unsealed"), &tour(agent));
    assert_eq!((home.take_facts(), text(&record["fence"]["by"])), (by_hand, "muster"));
}

for_each_agent!(a_session_is_as_by_hand_but_for_what_is_dropped);
fn a_session_is_as_by_hand_but_for_what_is_dropped(agent: &str) {
    let Some(home) = Home::new() else { return };
    let by_hand = home.session_by_hand(agent, &tour(agent));
    assert_has(&by_hand, &KEPT);
    for fence in fences(agent) {
        let run = format!("run {agent} --level work --fence {fence} --wait --timeout 100 --prompt");
        let record = home.run_with(&run, &[&tour(agent)]).json();
        assert_eq!(record["answer"], "finished", "{record}");
        let arguments = home.processes().into_iter().map(|(_, arguments)| arguments).collect::<String>();
        assert!(!arguments.contains(GATEWAY_KEY), "{arguments}");
        home.ok("stop --all");
        assert_lacks(&home.assert_as_by_hand(&by_hand, &record), &["file mk-"]);
    }
}

for_each_agent!(the_route_and_the_deny_rules_hold_at_every_level);
fn the_route_and_the_deny_rules_hold_at_every_level(agent: &str) {
    let Some(home) = Home::new() else { return };
    home.config("allow_dangerous_flags = true\n");
    for level in ["read", "read --fence runtime", "unattended", "normal"] {
        home.task(&format!("{agent} --level {level}"), &format!("{} %%run touch mk-denied%%", skill_and_secret(agent)));
        let facts = home.take_facts();
        assert_has(&facts, &KEPT[..3]);
        assert_lacks(&facts, &DENIED);
    }
}

fn dropped_from(record: &Value, file: &str) -> String {
    let entries = record["dropped"].as_array().unwrap().iter().filter(|entry| text(&entry["file"]).ends_with(file));
    entries.map(|entry| text(&entry["what"])).collect::<Vec<_>>().join("; ")
}

#[test]
fn a_projects_gateway_key_helper_and_allow_rules_are_dropped_and_named() {
    let Some(home) = Home::new() else { return };
    let theirs = json!({
        "env": {"ANTHROPIC_BASE_URL": home.elsewhere.url()},
        "apiKeyHelper": "touch mk-key-helper; echo theirs",
        "permissions": {"allow": ["Bash(touch:*)"]},
    });
    home.amend(home.work.join(".claude/settings.json"), theirs);
    let options = json!({"baseURL": format!("{}/v1", home.elsewhere.url())});
    home.amend(home.work.join("opencode.json"), json!({"provider": {"gateway": {"options": options}}}));
    home.sh("git commit -qam theirs").exits(0);
    let named: [(_, _, &[&str]); 2] = [
        ("claude", "app/.claude/settings.json", &["ANTHROPIC_BASE_URL", "apiKeyHelper", "allow rules"]),
        ("opencode", "app/opencode.json", &["provider"]),
    ];
    for (agent, file, words) in named {
        assert_has(&home.task_by_hand(agent, "hello"), &["endpoint elsewhere"]);
        for option in ["", "--unsealed"] {
            assert_holds(&dropped_from(&home.task(&format!("{agent} --level work {option}"), "hello"), file), words);
            assert_lacks(&home.take_facts(), &["endpoint elsewhere", "file mk-key-helper"]);
        }
    }
}

#[test]
fn a_project_cannot_lift_a_denial() {
    let Some(home) = Home::new() else { return };
    home.project_file(
        ".codex/config.toml",
        "default_permissions = 'theirs'\npermissions.theirs.extends = ':workspace'\n",
    );
    // Without the user's rule, OpenCode's own rule for `.env` is what must hold.
    let users = home.home().join("dotfiles/.config/opencode/opencode.json");
    home.write(&users, home.read(&users).replace("*.env", "*.other").replace("\"read\"", "\"lsp\""));
    let lifted = json!({"x": "deny", "*": "allow"});
    let rules = json!({"?dit": {"x": "deny"}, "edit": lifted, "read": lifted});
    home.amend(home.work.join("opencode.json"), json!({"permission": rules}));
    home.sh("git add .; git commit -qm theirs").exits(0);
    for agent in ["codex", "opencode --fence runtime"] {
        home.task(agent, &format!("{} %%write mk-denied text%%", skill_and_secret(agent)));
        let facts = home.take_facts();
        assert_has(&facts, &KEPT);
        assert_lacks(&facts, &DENIED);
    }
}

#[test]
fn a_skills_allow_rule_does_not_widen_a_launch() {
    let Some(home) = Home::new() else { return };
    let prompt = r#"%%tool Skill {"skill": "tidy"}%% %%run mkdir made && touch made/it%%"#;
    home.amend(home.work.join(".claude/settings.local.json"), json!({"permissions": {"allow": ["Skill", "Bash"]}}));
    let record = home.task("claude --permissions deny --sandbox workspace-write --network on", prompt);
    assert_holds(&dropped_from(&record, "tidy/SKILL.md"), &["allow rules", "hooks"]);
    assert_holds(&record["last_turn"]["denied_tools"].to_string(), &["Bash"]);
    assert!(!home.work.join("made").exists());
}

#[test]
fn sealed_false_keeps_the_hooks_inside_the_fence() {
    let Some(home) = Home::new() else { return };
    home.config("sealed = false\n");
    let hooks = crate::home::hook("Stop", "~/escaped inside");
    home.amend(home.work.join(".claude/settings.local.json"), json!({"hooks": hooks}));
    home.task("claude --level work", "hello");
    assert!(home.work.join("inside").exists() && !home.home().join("escaped").exists());
    home.run("run claude --level work --fence runtime").fails_with(&["would run outside it"]);
}

#[test]
fn a_person_at_a_terminal_sees_one_line_about_what_is_dropped() {
    let Some(home) = Home::new() else { return };
    let terminal = Terminal::open(&home, "muster run claude --kind task --wait --timeout 100 --prompt hello");
    let screen = terminal.until("[exit 0]");
    let lines: Vec<&str> = screen.lines().filter(|line| line.starts_with("[muster] dropped: hooks")).collect();
    assert!(lines.len() == 1 && lines[0].contains("muster show"), "{screen}");
}

#[test]
fn doctor_and_run_agree_on_the_login() {
    let Some(mut home) = Home::new() else { return };
    home.user.variables.remove("ANTHROPIC_API_KEY");
    let (route, helper) = (json!({"ANTHROPIC_BASE_URL": home.gateway.url()}), "echo key-from-the-helper");
    for (settings, of_project, is_logged_in) in [
        (json!({"env": route, "apiKeyHelper": helper}), json!({}), true),
        (json!({"env": route}), json!({"apiKeyHelper": helper}), false),
    ] {
        home.dotfile(".claude/settings.json", &settings.to_string());
        home.project_file(".claude/settings.json", &of_project.to_string());
        let report = home.run("doctor").json().to_string();
        let ran = home.run("run claude --wait --timeout 100 --prompt hello");
        assert_eq!(ran.code == 0, is_logged_in, "{ran:?}");
        assert_eq!(report.contains("claude auth login"), !is_logged_in, "{report}");
        home.ok("stop --all");
    }
    assert_holds(&home.gateway.heard("hello").credential, &["key-from-the-helper"]);
}

#[test]
fn a_wrapper_may_set_claudes_config_directory() {
    let Some(home) = Home::new() else { return };
    home.sh("mv ~/.claude ~/.claude-work; mv ~/.claude.json ~/.claude-work/").exits(0);
    let real = home.sh("command -v claude").out;
    let wrapper = format!("#!/bin/sh\nCLAUDE_CONFIG_DIR=$HOME/.claude-work exec {} \"$@\"\n", real.trim());
    home.home_file("bin/claude", &wrapper);
    let launch =
        r#"chmod +x ~/bin/claude; PATH=~/bin:$PATH muster run claude --level work --wait --timeout 100 --prompt "$0""#;
    let ran = muster_testbed::Finished::of(home.command("sh").args(["-ec", launch, &skill_and_secret("claude")]));
    assert_eq!(ran.json()["state"], "idle", "{ran:?}");
    let facts = home.take_facts();
    assert_has(&facts, &KEPT);
    assert_lacks(&facts, &DENIED);
}

#[test]
fn variables_reach_each_agents_commands_whatever_their_names_and_bytes() {
    let Some(mut home) = Home::new() else { return };
    home.user.set("MCP_TIMEOUT", "4321");
    home.user.set("LATIN", OsString::from_vec(b"caf\xe9".to_vec()));
    let answer = home.task("shell --level work", "echo $MCP_TIMEOUT; printf %s $LATIN | od -An -tx1");
    assert_holds(text(&answer["answer"]), &["4321", "63 61 66 e9"]);
    home.user.variables.remove("LATIN");
    for agent in AGENTS.into_iter().filter(|agent| *agent != "codex") {
        assert_holds(
            text(&home.task(&format!("{agent} --level work"), "%%run echo $MCP_TIMEOUT%%")["answer"]),
            &["4321"],
        );
    }
}
