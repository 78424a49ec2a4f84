//! `muster doctor`.

use muster_testbed::{TestEnv, signal};
use serde_json::{Value, json};

use crate::{agents, assert_holds, each, test_env, text};

/// Runs it, and asserts the exit code and that each finding has its cure.
#[track_caller]
fn doctor(env: &TestEnv, code: i32) -> Value {
    let found = env.run("doctor").exits(code).json();
    assert_eq!((text(&found["kind"]), &found["healthy"]), ("doctor", &json!(code == 0)));
    for check in found["checks"].as_array().unwrap() {
        assert_eq!(check["verdict"] != "ok", check["cure"].is_string(), "{check}");
    }
    found
}

/// Asserts that a check called `name` has `verdict`, and `words` in its detail or its cure.
#[track_caller]
fn assert_finds(found: &Value, name: &str, verdict: &str, words: &str) {
    let checks = found["checks"].as_array().unwrap();
    let check = checks.iter().rfind(|check| check["name"] == name).unwrap_or_else(|| panic!("no {name}: {found}"));
    assert_holds(&format!("{} {}", text(&check["detail"]), check["cure"].as_str().unwrap_or_default()), words);
    assert_eq!(check["verdict"], verdict, "{check}");
}

#[test]
fn a_new_machine_is_healthy_and_is_told_what_it_lacks() {
    let env = test_env();
    let found = doctor(&env, 0);
    assert_finds(&found, "config", "ok", "defaults apply");
    assert_finds(&found, "host tmux", "ok", "the default");
    assert_finds(&found, "host pty", "ok", "available");
    assert_finds(&found, "fence", "ok", "gaps");
    assert_finds(&found, "leftovers", "ok", "none");
    for agent in ["claude", "codex", "opencode"] {
        assert_finds(&found, &format!("agent {agent}"), "warning", "npm install -g");
    }
    assert!(!env.muster_home().exists());
    assert_holds(
        &env.run("doctor --format human").out,
        "warning  agent codex: not found on PATH\n         Install Codex",
    );
}

#[test]
fn each_real_agent_shows_its_version_and_whether_it_is_logged_in() {
    let Some((mut env, _model)) = agents() else { return };
    let found = doctor(&env, 0);
    for agent in ["claude", "codex", "opencode"] {
        let version = env.sh(&format!("{agent} --version")).out;
        assert_finds(&found, &format!("agent {agent}"), "ok", &format!("{}, logged in", version.trim()));
    }
    env.variables.remove("ANTHROPIC_API_KEY");
    env.sh("rm ~/.codex/config.toml ~/.config/opencode/opencode.json").exits(0);
    let found = doctor(&env, 0);
    for (agent, cure) in
        [("claude", "claude auth login"), ("codex", "codex login"), ("opencode", "opencode auth login")]
    {
        assert_finds(&found, &format!("agent {agent}"), "warning", &format!("not logged in Run `{cure}`"));
    }
}

#[test]
fn a_broken_agent_is_a_problem() {
    let env = test_env();
    env.install("codex", "#!/bin/sh\necho 'cannot find module' >&2; exit 1\n");
    assert_finds(&doctor(&env, 1), "agent codex", "problem", "cannot find module");
}

#[test]
fn faults_in_the_config_are_named() {
    let env = test_env();
    env.ok("setup-identity --identity idle --agent codex");
    assert_finds(&doctor(&env, 0), "identity idle", "warning", "muster setup-identity --identity idle");
    for (config, name, verdict, words) in [
        ("max_concurrent = 0", "config", "problem", "max_concurrent"),
        ("max_concurent = 2", "config", "warning", "Did you mean `max_concurrent`?"),
        ("host = 'nowhere'", "default host", "problem", "nowhere"),
        ("tmux_status = 'loud'", "default host", "problem", "loud"),
        ("[requester_profiles.p]\nallowed_roots = ['/']\nidentities = ['gone']", "profile p", "problem", "`gone`"),
    ] {
        env.config(config);
        assert_finds(&doctor(&env, i32::from(verdict == "problem")), name, verdict, words);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_weaker_fence_is_a_warning_and_none_is_a_problem() {
    let env = test_env();
    assert_finds(&doctor(&env, 0), "host macos-terminal", "warning", "needs macOS");
    env.config("[fence]\nnamespace = false\nlandlock_abi = 4");
    assert_finds(&doctor(&env, 0), "fence", "warning", "a socket guard; gaps at every level: signals, terminals");
    env.config("[fence]\nlandlock_abi = 0\nnamespace = false");
    assert_finds(&doctor(&env, 1), "fence", "problem", "Landlock");
}

#[test]
fn a_plugin_is_compared_with_its_installed_package() {
    let env = test_env();
    let package = env.write("lib/node_modules/@some/kit/dist/plugin.js", "version 1");
    env.write("home/copy.js", "version 1");
    env.config(
        "[plugins.copy]\npath = '~/copy.js'\npublished = '@some/kit'\n[plugins.own]\npath = '~/copy.js'\n\
         [plugins.remote]\nnpm = 'remote'\n[plugins.tincan]\npath = '~/copy.js'",
    );
    let found = doctor(&env, 0);
    assert_eq!(
        (each(&found["plugins"], "status"), &found["stale"]),
        (vec!["current", "unchecked", "unchecked"], &json!(0))
    );
    assert_finds(
        &found,
        "plugin tincan",
        "warning",
        "no npm look-ups Run `npm install -g @brutalsystems/tincan-opencode`",
    );
    env.write(package, "version 2");
    let found = doctor(&env, 1);
    assert_eq!((text(&found["plugins"][0]["status"]), &found["stale"]), ("stale", &json!(1)));
    assert_finds(&found, "plugin copy", "problem", "Copy the file");
    env.sh("rm ~/copy.js").exits(0);
    assert_eq!(each(&doctor(&env, 1)["plugins"], "status"), ["missing"; 3]);
}

#[test]
fn the_cure_for_leftovers_removes_them() {
    let env = test_env();
    let start =
        |name: &str| env.ok(&format!("run shell --kind task --name {name} --prompt 'echo $$; exec sleep 1000'"));
    let kill = |pid: i64| signal(pid as i32, nix::sys::signal::SIGKILL);
    let record = start("adrift");
    assert_finds(&doctor(&env, 0), "leftovers", "ok", "none");
    kill(record["supervisor_pid"].as_i64().unwrap());
    assert_finds(&doctor(&env, 0), "leftovers", "warning", "Run `muster stop adrift`");
    env.ok("stop adrift");

    let record = start("crashed");
    let root = env.until_output("crashed", "\n").trim().parse().unwrap();
    [record["supervisor_pid"].as_i64().unwrap(), root].into_iter().for_each(kill);
    assert_finds(&doctor(&env, 0), "leftovers", "warning", "Run `muster prune`");
    env.ok("prune");
    assert_finds(&doctor(&env, 0), "leftovers", "ok", "none");
}
