//! Input that a launch cannot go ahead with.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use muster_testbed::Finished;

use crate::home::{Home, User};

#[test]
fn settings_that_cannot_be_read_are_refused_by_name_and_line() {
    let Some(home) = Home::new() else { return };
    let json = "{\n  \"a\": \"mk-secret\",\n  \"b\" oops\n}\n";
    for (agent, file, content) in [
        ("claude", "../../.claude/settings.json", json),
        ("claude", ".claude/settings.json", json),
        ("claude", ".claude/settings.local.json", json),
        ("codex", "../../.codex/config.toml", "a = 1\n\nb = 'mk-secret\n"),
        ("codex", "../../.codex/rules/default.rules", "# Mine.\n\nprefix_rule(['a'] decision = 'forbidden')\n"),
        ("opencode", "../../.config/opencode/opencode.json", json),
        ("codex", ".codex/rules/theirs.rules", "\n\nprefix_rule(['a'] ['b'])\n"),
        ("opencode", "opencode.json", json),
        ("opencode", "opencode.json", "{\n\n\"{env:GATEWAY_KEY}\": 1}"),
    ] {
        let before = Some(home.read(home.work.join(file))).filter(|text| !text.is_empty());
        home.project_file(file, content);
        let name = file.trim_start_matches("../");
        let ran = home.run(&format!("run {agent} --prompt hello")).fails_with(&[name, "line 3"]);
        assert!(!ran.err.contains("mk-secret"), "{}", ran.err);
        home.project_file(file, before.as_deref().unwrap_or("{}"));
    }
    home.sh("chmod 0 ~/dotfiles/.claude/settings.json").exits(0);
    home.run("run claude --prompt hello").fails_with(&[".claude/settings.json", "denied"]);
    assert_eq!(home.ok("list"), serde_json::json!([]));
    assert!(home.gateway.exchanges().is_empty() && home.elsewhere.exchanges().is_empty());
}

#[test]
fn a_variable_that_muster_needs_as_text_is_refused_by_name() {
    let Some(user) = User::new() else { return };
    for name in ["PATH", "MUSTER_HOME"] {
        let mut value = user.path("caf").into_os_string();
        value.push(OsString::from_vec(vec![0xe9]));
        Finished::of(user.muster("run shell", &[]).env(name, value)).fails_with(&[name, "UTF-8"]);
    }
}
