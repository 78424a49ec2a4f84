//! `muster sandbox --explain`, checked against what the kernel then does.

use muster_testbed::TestEnv;
use serde_json::Value;

use crate::linux::needs_namespace;
use crate::{fenced, test_env, text};

/// The explanation of `path`, after a real write has borne it out.
#[track_caller]
fn explained(env: &TestEnv, level: &str, path: &str) -> Value {
    let found = env.ok(&format!("sandbox --level {level} --explain {path}"));
    let is_written = fenced(env, &format!("--level {level}"), &format!("echo >>{path}")).code == 0;
    assert_eq!(found["writable"], is_written, "{found}");
    found
}

#[test]
fn it_says_why_and_what_would_grant_it() {
    let env = test_env();
    let Some(()) = needs_namespace(&env) else { return };
    env.init_git();
    env.config("[fence]\nwritable = ['~/granted']\nhide = ['~/secret', '~/granted/secret']\n");
    env.sh("mkdir -p ~/granted/secret ~/secret ~/other; ln -s ~/other out; ln -s ~/other/new dangling").exits(0);
    for (level, path, writable, reason, cure) in [
        ("work", "new", true, "the working directory", ""),
        ("work", "~/granted/new", true, "`[fence] writable`", ""),
        ("work", ".git/new", true, "git needs", ""),
        ("read", "/dev/null", true, "harmless", ""),
        ("read", "new", false, "`read`", "Use `--level work`."),
        ("read", "~/granted/new", false, "`read`", "Use `--level work`."),
        ("read", "~/other/new", false, "`read`", "`--level work`, and add"),
        ("work", "~/other/new", false, "$TMPDIR", "/home/other\" to `writable` under [fence]"),
        ("work", "out/new", false, "`work`", "/home/other\""),
        ("work", "dangling", false, "`work`", "/home/other\""),
        ("work", ".git/config", false, "run code", "outside the fence"),
        ("read", ".git/config", false, "run code", "outside the fence"),
        ("work", "~/secret/new", false, "hidden", "`[fence] hide`"),
        ("work", "~/granted/secret/new", false, "hidden", "`[fence] hide`"),
        ("work", "~/.muster/config.toml", false, "Muster's home", ""),
    ] {
        let found = explained(&env, level, path);
        assert_eq!(found["writable"], writable, "{found}");
        assert!(text(&found["reason"]).contains(reason), "{found}");
        assert!(
            found["cure"].as_str().map_or(cure.is_empty(), |given| !cure.is_empty() && given.contains(cure)),
            "{found}"
        );
    }
}

#[test]
fn its_cure_works() {
    let env = test_env();
    env.write("home/.gradle/file", "");
    let found = explained(&env, "work", "~/.gradle/file");
    let dir = text(&found["cure"]).split('"').nth(1).unwrap();
    env.config(&format!("[fence]\nwritable = ['{dir}']\n"));
    assert_eq!(explained(&env, "work", "~/.gradle/file")["writable"], true);
    let shown = env.run("sandbox --format human --explain ~/.gradle/file").exits(0).out;
    assert!(shown.contains("is not writable at `read`") && shown.contains("Use `--level work`."), "{shown}");
}

#[test]
fn it_claims_no_protection_that_takes_a_namespace() {
    let env = test_env();
    env.init_git();
    env.config("[fence]\nnamespace = false\n");
    assert_eq!(explained(&env, "work", ".git/config")["writable"], true);
}
