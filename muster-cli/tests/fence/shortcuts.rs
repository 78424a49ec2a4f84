//! What makes an agent's start quicker must not make it less safe.

use muster_testbed::TestEnv;

use crate::{task, test_env, text};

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

#[test]
fn copilot_can_read_but_not_change_the_code_that_was_compiled_by_hand() {
    let mut env = test_env();
    let Some(_model) = env.with_all_agents() else { return };
    let code = "x".repeat(300_000);
    let entry = env.write("temporary/node-compile-cache/v1/entry", &code);
    env.set("TMPDIR", env.path("temporary"));
    let script = "cd $TMPDIR/node-compile-cache/v1; wc -c <entry >~/../work/size; echo planted >>entry";
    let record = task(&env, "copilot --level work", &format!("%%run {script}%% %%say done%%"));
    assert_eq!(text(&record["answer"]), "done");
    assert_eq!(env.read("work/size").trim(), "300000");
    assert!(env.read(entry) == code);
}
