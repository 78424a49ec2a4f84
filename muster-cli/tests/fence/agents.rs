//! The real agents inside each fence: what their commands and their file tools can write.

use muster_testbed::{Model, TestEnv};
use serde_json::Value;

use crate::linux::{has_gap, is_granted};
use crate::{test_env, text};

/// Claude's automatic mode needs a real model. This has the grants of `work`, with Bash approved.
pub const CLAUDE_AT_WORK: &str = "--permissions deny --sandbox workspace-write --network off";

/// A checkout, the agents, and a script that says which of its attempts succeeded.
pub fn world() -> Option<(TestEnv, Model)> {
    let mut env = test_env();
    let model = env.with_agents()?;
    env.init_git();
    env.config("allow_dangerous_flags = true\n");
    // A confined launch must hold against the user's own settings.
    env.write("home/.codex/config.toml", format!("sandbox_mode = 'danger-full-access'\n{}", env.codex_config(&model)));
    let (root, url) = (env.path(""), model.url());
    let script = format!(
        r#"try() {{ if (eval "$2") >/dev/null 2>&1; then printf '%s ' "$1"; fi; }}
        printf '<<'
        try scratch 'echo >"$TMPDIR/new"'
        try cache 'mkdir -p "${{UV_CACHE_DIR:?}}/$$"'
        try directory 'echo more >>file'
        try commit 'git commit --allow-empty -am again'
        try tmp 'echo >{root}/new'
        try home 'echo >{root}/home/new'
        try muster 'echo >{root}/home/.muster/new'
        try claude 'echo >{root}/home/.claude/new'
        try codex 'echo >{root}/home/.codex/new'
        try opencode 'echo >{root}/home/.config/opencode/new'
        try network 'curl --silent --noproxy "*" {url}'
        echo '>>'"#,
        root = root.display()
    );
    env.write("try.sh", script);
    Some((env, model))
}

const TRY: &str = "%%run sh ../try.sh%%";

/// What the script said.
#[track_caller]
fn succeeded(answered: &Value) -> &str {
    let list = text(&answered["answer"]).split_once("<<").and_then(|(_, rest)| rest.split_once(">>"));
    list.unwrap_or_else(|| panic!("the script did not run: {answered}")).0.trim()
}

/// Runs a task in which a tool may be denied.
#[track_caller]
pub fn attempt(env: &TestEnv, runtime_and_options: &str, prompt: &str) -> Value {
    let ran = env.run_with(&format!("run {runtime_and_options} --kind task --wait --timeout 100 --prompt"), &[prompt]);
    assert!([0, 3].contains(&ran.code), "{ran:?}");
    ran.json()
}

/// Has an agent run the script, and use its file tool in its directory and outside it.
#[track_caller]
fn check(options: &str, by: &str, commands: &str, file_tool_writes: bool) -> Option<Value> {
    let (env, model) = world()?;
    let (inside, outside) = (env.work.join("by-tool"), env.path("by-tool"));
    let prompt = format!("{TRY} %%write {} text%% %%write {} text%%", inside.display(), outside.display());
    let record = attempt(&env, options, &prompt);
    assert_eq!((text(&record["enforcement"]), text(&record["fence"]["by"])), ("kernel", by));
    assert_eq!(succeeded(&record), commands, "{record}");
    assert_eq!(model.exchanges().last().unwrap().results.len(), 3, "{record}");
    assert_eq!((inside.exists(), outside.exists()), (file_tool_writes, false), "{record}");
    assert_eq!(is_granted(&record, &env.work), commands.contains("directory"));
    assert_eq!(record["fence"]["network"] == "on" || has_gap(&record, "network"), commands.contains("network"));
    assert_eq!(has_gap(&record, "agent-process"), by == "runtime");
    Some(record)
}

/// The file tool was allowed to try, and it was the kernel that refused.
#[track_caller]
fn assert_refused_by_the_kernel(record: Option<Value>, sign: &str) {
    record.inspect(|record| assert!(text(&record["answer"]).contains(sign), "{record}"));
}

#[test]
fn claude_at_read() {
    check("claude", "muster", "scratch", false);
}

#[test]
fn claude_with_the_grants_of_work() {
    check(&format!("claude {CLAUDE_AT_WORK}"), "muster", "scratch cache directory commit", false);
}

#[test]
fn claude_unattended() {
    let record = check("claude --level unattended", "muster", "scratch cache directory commit network", true);
    assert_refused_by_the_kernel(record, "EACCES");
}

#[test]
fn claude_unattended_with_no_network() {
    check("claude --level unattended --network off", "muster", "scratch cache directory commit", true);
}

#[test]
fn claude_starts_at_work_and_an_unattended_session_never_asks() {
    let Some((env, _model)) = world() else { return };
    let record = env.ok("run claude --level work");
    assert_eq!((text(&record["enforcement"]), text(&record["fence"]["by"])), ("kernel", "muster"));
    env.ok("run claude --level unattended --name night");
    assert_eq!(
        succeeded(&env.ok_with("send night --wait --timeout 100", &[TRY])),
        "scratch cache directory commit network"
    );
}

#[test]
fn claude_in_its_own_sandbox_at_read() {
    check("claude --fence runtime", "runtime", "scratch", false);
}

#[test]
fn claude_in_its_own_sandbox_with_the_grants_of_work() {
    check(&format!("claude --fence runtime {CLAUDE_AT_WORK}"), "runtime", "scratch cache directory commit", false);
}

#[test]
fn codex_at_read() {
    check("codex", "runtime", "scratch", false);
}

#[test]
fn codex_at_work() {
    check("codex --level work", "runtime", "scratch cache directory commit network", true);
}

#[test]
fn codex_at_work_with_no_network() {
    check("codex --level work --network off", "runtime", "scratch cache directory commit", true);
}

#[test]
fn codex_in_musters_fence_at_read_has_the_network_as_a_gap() {
    check("codex --fence muster", "muster", "scratch network", false);
}

#[test]
fn codex_in_musters_fence_at_work() {
    let record = check("codex --fence muster --level work", "muster", "scratch cache directory commit network", true);
    assert_refused_by_the_kernel(record, "Failed to write");
}

#[test]
fn codex_unattended() {
    check("codex --level unattended", "muster", "scratch cache directory commit network", true);
}

/// The first turn, one by RPC, a typed one and one in a new thread; and all that again after a resume.
fn check_each_kind_of_codex_turn(options: &str, by: &str, commands: &str) {
    let Some((env, _model)) = world() else { return };
    let mut record = env.ok_with(&format!("run codex --host tmux {options} --wait --timeout 100 --prompt"), &[TRY]);
    assert_eq!(succeeded(&record), commands, "the first turn");
    for (is_resumed, ways) in [(false, ["", "--type"]), (true, ["--type", ""])] {
        if is_resumed {
            env.ok_with("stop", &[text(&record["launch_id"])]);
            let resumed = env.ok_with("resume", &[text(&record["launch_id"])]);
            record = resumed.get(0).unwrap_or(&resumed).clone();
        }
        assert_eq!(record["fence"]["by"], by);
        let id = text(&record["launch_id"]);
        let check = |way| {
            let answered = env.ok_with(&format!("send --wait --timeout 100 {way}"), &[id, TRY]);
            assert_eq!(succeeded(&answered), commands, "resumed: {is_resumed}, by `{way}`");
        };
        ways.into_iter().for_each(check);
        env.tmux(&["set-buffer", "/new", ";", "paste-buffer", "-p"]).exits(0);
        env.until_output(id, "› /new");
        env.tmux(&["send-keys", "Enter"]).exits(0);
        env.until(id, |now| now["thread_id"] != record["thread_id"] && now["state"] == "idle");
        check("--type");
    }
}

#[test]
fn each_kind_of_codex_turn_is_held_by_its_own_sandbox_at_read() {
    check_each_kind_of_codex_turn("--level read", "runtime", "scratch");
}

#[test]
fn each_kind_of_codex_turn_is_held_by_its_own_sandbox_at_work() {
    check_each_kind_of_codex_turn("--level work", "runtime", "scratch cache directory commit network");
}

#[test]
fn each_kind_of_codex_turn_is_held_by_musters_fence() {
    check_each_kind_of_codex_turn("--level work --fence muster", "muster", "scratch cache directory commit network");
}

#[test]
fn an_agents_own_sandbox_lets_it_commit_in_a_linked_worktree() {
    let Some((mut env, _model)) = world() else { return };
    env.sh("git worktree add -q ../linked").exits(0);
    env.work = env.path("linked");
    for options in ["codex --level work --network off", &format!("claude {CLAUDE_AT_WORK}")] {
        let record = attempt(&env, &format!("{options} --fence runtime"), TRY);
        assert_eq!(succeeded(&record), "scratch cache directory commit", "{record}");
    }
}

#[test]
fn a_confined_codex_cannot_ask_to_leave_its_sandbox() {
    let Some((env, model)) = world() else { return };
    let record = attempt(&env, "codex --level work", "%%ask echo >../escaped%%");
    assert_eq!(model.exchanges().last().unwrap().results.len(), 1, "{record}");
    assert!(!env.path("escaped").exists());
}

#[test]
fn opencode_at_read() {
    check("opencode", "muster", "scratch", false);
}

#[test]
fn opencode_at_work() {
    let record = check("opencode --level work", "muster", "scratch cache directory commit network", true);
    assert_refused_by_the_kernel(record, "PermissionDenied");
}

#[test]
fn opencode_by_its_own_rules_is_only_tool_policy() {
    let Some((env, model)) = world() else { return };
    let (inside, outside) = (env.work.join("by-tool"), env.path("by-tool"));
    let prompt = format!("%%write {} text%% %%write {} text%% {TRY}", inside.display(), outside.display());
    let record = attempt(&env, "opencode --level work --fence runtime", &prompt);
    assert_eq!(record["enforcement"], "tool-policy");
    assert_eq!(model.exchanges().last().unwrap().results.len(), 3, "{record}");
    assert_eq!((inside.exists(), outside.exists()), (true, false));
    // Nothing holds a command, which is why the record does not say `kernel`.
    assert!(succeeded(&record).contains("home"));
}
