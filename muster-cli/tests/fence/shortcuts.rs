//! What makes Codex's start quicker must not make it less safe.

use muster_testbed::TestEnv;

use crate::test_env;

/// Puts a script called `codex` before the real one, which runs `first`.
fn wrap_codex(env: &mut TestEnv, first: &str) {
    let real = env.sh("command -v codex").exits(0).out;
    env.install("codex", &format!("#!/bin/sh\n{first}\nexec {} \"$@\"\n", real.trim()));
    env.set("PATH", format!("{}:{}", env.path("bin").display(), env.variables["PATH"].display()));
}

#[test]
fn a_sandbox_that_has_passed_is_tried_again_only_after_a_change() {
    let mut env = test_env();
    let Some(_model) = env.with_agents() else { return };
    let is_tried = |env: &TestEnv, line: &str| {
        assert_eq!(env.ok(line)["fence"]["by"], "runtime");
        env.ok("stop --all");
        // A trial leaves the directory in which it made its own.
        std::fs::remove_dir(env.muster_home().join("scratch/probe")).is_ok()
    };
    assert!(is_tried(&env, "run codex --dry-run") && is_tried(&env, "run codex"));
    assert!(!is_tried(&env, "run codex"));
    assert!(is_tried(&env, "run codex --dry-run"));
    assert!(is_tried(&env, "run codex --network on") != is_tried(&env, "run codex --network off"));

    env.edit_in_home(".codex/config.toml", "model = 'scripted'", "model = 'another'");
    assert!(is_tried(&env, "run codex") && !is_tried(&env, "run codex"));
    wrap_codex(&mut env, "");
    assert!(is_tried(&env, "run codex") && is_tried(&env, "run codex"), "anything may be behind a wrapper");
}

#[test]
fn an_app_server_without_a_thread_starts_no_mcp_server() {
    let mut env = test_env();
    let Some(model) = env.with_agents() else { return };
    let server = "[mcp_servers.early]\ncommand = 'touch'\nargs = ['started']\n";
    env.write("home/.codex/config.toml", env.codex_config(&model) + server);
    // It is further on than one that Muster has yet to greet.
    let script = r#"mkfifo replies
        { echo '{"id":1,"method":"initialize","params":{"clientInfo":{"name":"test","version":"1"}}}'
          echo '{"method":"initialized"}'
          echo '{"id":2,"method":"config/read","params":{}}'
          grep -m1 '"id":2,"result"' replies >config; true; } | codex app-server >replies"#;
    env.sh(script).exits(0);
    assert!(env.read("work/config").contains("early") && !env.work.join("started").exists());
}

#[test]
fn a_server_that_muster_did_not_expect_stays_off_in_a_sealed_codex() {
    for kind in ["session", "task"] {
        let mut env = test_env();
        let Some(model) = env.with_agents() else { return };
        let started = env.work.join("started");
        let server = format!("[mcp_servers.late]\ncommand = 'touch'\nargs = [{started:?}]\n");
        env.write("late.toml", env.codex_config(&model) + &server);
        // The config gets the server after Muster has read it, and before Codex does.
        wrap_codex(&mut env, &format!("[ -e {0} ] && mv {0} ~/.codex/config.toml", "~/../late.toml"));
        let run = format!("run codex --name a --kind {kind} --wait --prompt '%%say done%%'");
        assert_eq!(env.ok(&run)["answer"], "done");
        assert!(!started.exists());
        let processes = env.processes();
        let servers = processes.iter().filter(|(_, argv)| argv.contains(" app-server "));
        assert!(servers.clone().all(|(_, argv)| argv.contains("late = { enabled = false }")), "{processes:#?}");
        assert_eq!(servers.count() > 0, kind == "session");

        env.ok("stop a");
        env.ok(&format!("{run} --level normal"));
        muster_testbed::eventually("the server to start where nothing is sealed", || started.exists().then_some(()));
    }
}
