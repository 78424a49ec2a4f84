//! The flags of `run` that mean the same for every runtime.

use muster_testbed::eventually;
use serde_json::{Value, json};

use crate::{NOTING_APP, assert_holds, assert_refused, test_env, text};

#[test]
fn prompt_kind_cwd_and_project() {
    let env = test_env();
    env.write("work/below/file", "");
    env.config(&format!("[projects]\napp = {}", json!(env.work.join("below"))));
    for place in ["--cwd below", "--project app"] {
        let record = env.ok(&format!("run shell --kind task --wait --prompt=ls {place}"));
        assert_eq!((text(&record["answer"]).trim(), &record["cwd"]), ("file", &json!(env.work.join("below"))));
    }
    assert_eq!(env.ok("run shell --kind session --project app")["kind"], "session");
    assert_refused(
        &env,
        &[
            ("run shell --project app --prompt ' '", "blank"),
            ("run shell --project app --kind task", "--prompt"),
            ("run shell --kind job", "job"),
            ("run shell --cwd below --project app", "--project"),
            ("run shell --project ap", "Did you mean `app`?"),
            ("run shell --cwd missing", "missing"),
            ("run nonesuch", "nonesuch"),
        ],
    );
}

#[test]
fn host() {
    let env = test_env();
    for (asked, given) in [("auto", "tmux"), ("tmux", "tmux"), ("pty", "pty")] {
        assert_eq!(env.ok_with("run shell --host", &[asked])["host"], given);
    }
    assert_refused(
        &env,
        &[("run shell --host screen", "screen"), ("run shell --kind task --prompt : --host tmux", "--host")],
    );
    #[cfg(not(target_os = "macos"))]
    assert_refused(&env, &[("run shell --host macos-terminal", "needs macOS")]);
}

#[test]
fn open_and_terminal() {
    let env = test_env();
    env.config(&format!("terminal = 'note'\nmax_concurrent = 9\n{NOTING_APP}"));
    let flags = ["--open", "--open auto", "--open note", "--open=note", "--open --terminal note"];
    for flags in flags {
        let ran = env.run(&format!("run shell {flags} --level read")).exits(0);
        assert_eq!((&ran.json()["terminal_opened"], &ran.json()["terminal"]), (&json!(true), &json!("note")));
        assert_eq!(ran.err.contains("deprecated"), flags.contains("--terminal"));
    }
    assert_eq!(env.read("opened").lines().count(), flags.len());
    assert_refused(
        &env,
        &[
            ("run shell --terminal note", "--open"),
            ("run shell --open kitty", "kitty"),
            ("run shell --kind task --prompt : --open", "--open"),
        ],
    );
    #[cfg(not(target_os = "macos"))]
    for app in ["terminal", "iterm2", "ghostty"] {
        assert_refused(&env, &[(&format!("run shell --open {app}"), "needs macOS")]);
    }
}

#[test]
fn level_permissions_and_sandbox() {
    let env = test_env();
    let dangerous =
        ["--level open", "--unrestricted", "--sandbox full-access", "--permissions bypass --sandbox workspace-write"];
    dangerous
        .into_iter()
        .for_each(|flags| assert_refused(&env, &[(&format!("run shell {flags}"), "allow_dangerous_flags")]));
    env.config("allow_dangerous_flags = true");
    for (flags, expected, writes) in [
        ("", "deny read-only kernel", ""),
        ("--level read", "deny read-only kernel", ""),
        ("--read-only", "deny read-only kernel", ""),
        ("--level work", "auto workspace-write kernel", "here"),
        ("--write-here", "auto workspace-write kernel", "here"),
        ("--permissions auto --sandbox workspace-write", "auto workspace-write kernel", "here"),
        ("--sandbox workspace-write", "deny workspace-write kernel", "here"),
        ("--level open", "bypass full-access none", "here above"),
        ("--unrestricted", "bypass full-access none", "here above"),
        ("--permissions bypass --sandbox full-access", "bypass full-access none", "here above"),
        ("--permissions deny --sandbox danger-full-access", "deny full-access none", "here above"),
        ("--level normal", "normal normal none", "here above"),
    ] {
        let script = "exec 2>/dev/null; echo $(touch made && echo here; touch ../made && echo above)";
        let record = env.ok_with(&format!("run shell --kind task --wait {flags} --prompt"), &[script]);
        let got = ["permissions", "sandbox", "enforcement"].map(|name| text(&record[name])).join(" ");
        assert_eq!((got.as_str(), text(&record["answer"]).trim()), (expected, writes), "{flags}");
    }
    assert_refused(
        &env,
        &[
            ("run shell --level work --permissions auto", "--permissions"),
            ("run shell --write-here --sandbox read-only", "--sandbox"),
            ("run shell --read-only --unrestricted", "--unrestricted"),
            ("run shell --read-only --level read", "--level"),
            ("run shell --permissions auto", "`auto` needs `workspace-write`"),
            ("run shell --permissions bypass", "`bypass` needs"),
        ],
    );
}

#[test]
fn request_key() {
    let env = test_env();
    let first = env.ok("run shell --request-key key --ttl 3600s");
    assert_eq!(env.ok("run shell --request-key key --ttl 1h --host pty")["launch_id"], first["launch_id"]);
    let too_long = format!("run shell --request-key {}", "k".repeat(201));
    assert_refused(
        &env,
        &[("run shell --request-key key", "different"), ("run shell --request-key ''", "200"), (&too_long, "200")],
    );
    env.ok("stop --all");
    assert_refused(&env, &[("run shell --request-key key --ttl 1h", "which is stopped")]);
}

#[test]
fn idle_timeout_and_ttl() {
    let env = test_env();
    env.config("[session]\nidle_timeout = '5H'\nttl = '10h'");
    let limits = |record: Value| [record["idle_timeout"].as_u64(), record["ttl"].as_u64()];
    assert_eq!(limits(env.ok("run shell")), [Some(18_000), Some(36_000)]);
    assert_eq!(limits(env.ok("run shell --idle-timeout OFF --ttl off")), [None, None]);
    assert_eq!(limits(env.ok("run shell --kind task --prompt : --wait --idle-timeout off")), [None, None]);
    for (limit, record) in ["idle-timeout", "ttl"].map(|limit| (limit, env.ok(&format!("run shell --{limit} 2s")))) {
        assert_eq!(env.ok_with("wait --timeout 2m", &[text(&record["id"])])["end_reason"], limit);
    }
    assert_refused(
        &env,
        &[
            ("run shell --ttl 30", "30"),
            ("run shell --idle-timeout 0m", "0m"),
            ("run shell --kind task --prompt : --idle-timeout 1m", "--idle-timeout"),
        ],
    );
}

#[test]
fn title() {
    let env = test_env();
    assert_eq!(env.ok_with("run shell --title", &[&format!(" \x07{}", "t".repeat(120))])["title"], "t".repeat(100));
    assert_refused(
        &env,
        &[("run shell --title ' '", "title"), ("run shell --kind task --prompt : --title x", "--title")],
    );
}

#[test]
fn on_exit() {
    let mut env = test_env();
    env.set("ANTHROPIC_API_KEY", "made-up");
    env.write("work/below/file", "");
    let fields = "$MUSTER_ID $MUSTER_RUNTIME $MUSTER_KIND $MUSTER_STATE [$MUSTER_EXIT_CODE] [$MUSTER_SIGNAL]";
    let hook = format!(
        r#"echo "{fields} $(cat "$MUSTER_OUTPUT")" >>ended; printf %s "$MUSTER_RECORD" >record; echo "said $MUSTER_ERROR""#
    );
    let finished = |id: &str| env.until(id, |record| record["on_exit"]["result"].is_string());
    let record = env.ok_with("run shell --kind task --cwd below --prompt 'echo made; exit 3' --on-exit", &[&hook]);
    let id = text(&record["id"]);
    finished(id);
    assert_eq!(env.read("work/ended"), format!("{id} shell task exited [3] [] made\n"));
    assert_eq!(serde_json::from_str::<Value>(&env.read("work/record")).unwrap()["launch_id"], id);

    env.run_with("run claude --on-exit", &[&hook]).exits(1);
    let failed = env.ok("list")[1].take();
    let id = text(&failed["id"]);
    finished(id);
    assert_holds(&env.read("work/ended"), &format!("{id} claude session failed"));
    let log = eventually("its output", || {
        Some(env.read(format!("home/.muster/state/{id}/hooks.log"))).filter(|log| !log.is_empty())
    });
    assert_holds(&log, &format!("said {}", text(&failed["error"])));
}

#[test]
fn metadata() {
    let env = test_env();
    assert_eq!(env.ok(r#"run shell --options 'metadata={"ticket":"7"}'"#)["metadata"], json!({"ticket": "7"}));
    let many: Value = (0..33).map(|n| (n.to_string(), "")).collect();
    for wrong in [json!([]), json!({"a": 1}), json!({"k".repeat(65): ""}), json!({"a": "v".repeat(1025)}), many] {
        assert_refused(&env, &[(&format!("run shell --options 'metadata={wrong}'"), "`metadata=`")]);
    }
}
