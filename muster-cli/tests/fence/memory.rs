//! Claude Code's memory, in the config directory that it really uses.

use std::path::Path;

use muster_testbed::TestEnv;

use crate::agents::{CLAUDE_AT_WORK, attempt, world};
use crate::{text, texts};

/// Which parts of the config directory a command of Claude's can write.
fn written(env: &TestEnv, config_dir: &Path, options: &str) -> String {
    let script = format!(
        r#"cd {} || exit
        # Its transcript shows which directory it takes for this project's.
        project=$(dirname "$(ls projects/*/*.jsonl | head -n 1)")
        try() {{ if (echo >>"$2") 2>/dev/null; then printf '%s ' "$1"; fi; }}
        printf '<<'
        try memory memory/note.md
        try project-memory "$project/memory/note.md"
        try transcripts "$project/other.jsonl"
        try sessions sessions/other.json
        try snapshots shell-snapshots/other.sh
        try settings settings.json
        try credentials .credentials.json
        echo '>>'"#,
        config_dir.display()
    );
    env.write("memory.sh", script);
    let record = attempt(env, &format!("claude {options}"), "%%run sh ../memory.sh%%");
    let list = text(&record["answer"]).split_once("<<").and_then(|(_, rest)| rest.split_once(">>"));
    list.unwrap_or_else(|| panic!("{record}")).0.trim().to_owned()
}

#[test]
fn commands_write_it_at_work_and_not_at_read() {
    let Some((env, _model)) = world() else { return };
    let dir = env.home().join(".claude");
    // Its own sandbox keeps commands out of `projects`, whatever it is told.
    for (fence, at_work) in [("--fence muster", "memory project-memory"), ("--fence runtime", "memory")] {
        let options = format!("{CLAUDE_AT_WORK} {fence}");
        assert_eq!(written(&env, &dir, &options), at_work, "{fence}");
        let plan = env.ok(&format!("run claude {options} --dry-run"));
        let listed = texts(&plan["fence"]["writable"]).into_iter().filter(|path| Path::new(path).starts_with(&dir));
        assert_eq!(listed.count(), at_work.split(' ').count(), "{plan}");
        assert_eq!(written(&env, &dir, &format!("--level read {fence}")), "", "{fence}");
    }
}

#[test]
fn it_follows_the_variable_through_a_link() {
    let Some((mut env, _model)) = world() else { return };
    env.sh("mkdir ../real; cp ~/.claude.json ~/.claude/settings.json ../real; ln -s real ../link").exits(0);
    env.set("CLAUDE_CONFIG_DIR", env.path("link"));
    assert_eq!(written(&env, &env.path("link"), "--level unattended"), "memory project-memory");
    assert!(env.path("real/memory/note.md").exists());
    assert!(!env.home().join(".claude/memory").exists());
}

#[test]
fn a_link_in_its_place_grants_nothing() {
    let Some((env, _model)) = world() else { return };
    env.sh("mkdir ../elsewhere; ln -s ../../elsewhere ~/.claude/memory").exits(0);
    assert_eq!(written(&env, &env.home().join(".claude"), CLAUDE_AT_WORK), "project-memory");
}
