//! Which fence a launch gets, and the refusal when it can have none.

use muster_testbed::{Finished, TestEnv};

use crate::agents::world;
use crate::linux::{has_gap, needs_namespace};
use crate::{fenced, task, test_env, text};

/// Whose fence a launch would get, and how firm it would be.
#[track_caller]
fn planned(env: &TestEnv, runtime_and_options: &str) -> String {
    let plan = env.ok(&format!("run {runtime_and_options} --dry-run"));
    format!("{} {}", text(&plan["fence"]["by"]), text(&plan["planned_enforcement"]))
}

#[test]
fn auto_prefers_only_the_sandbox_of_codex() {
    let Some((env, _model)) = world() else { return };
    for runtime in ["claude", "opencode", "shell", "codex --level unattended"] {
        assert_eq!(planned(&env, runtime), "muster kernel", "{runtime}");
    }
    assert_eq!(planned(&env, "codex"), "runtime kernel");
    env.write("work/.codex/config.toml", "");
    assert_eq!(planned(&env, "codex"), "muster kernel");
    env.run("run codex --fence runtime").fails_with(&[".codex", "could run commands outside"]);
}

#[test]
fn only_a_fence_that_can_hide_is_taken_when_something_is_to_be_hidden() {
    let Some((env, _model)) = world() else { return };
    env.write("home/.ssh/key", "");
    env.config("[fence]\nhide = ['~/.ssh']\nnamespace = false\n");
    env.run("run codex").fails_with(&["it cannot hide", "takes a mount namespace", ".ssh"]);
    let Some(()) = needs_namespace(&env) else { return };
    env.config("[fence]\nhide = ['~/.ssh']\n");
    assert_eq!(planned(&env, "codex"), "muster kernel");
}

#[test]
fn an_agents_own_sandbox_is_not_given_musters_sockets() {
    let Some((mut env, _model)) = world() else { return };
    std::fs::create_dir(env.path("r")).unwrap();
    env.set("MUSTER_RUNTIME_DIR", env.path("r"));
    env.run("run codex --level work --fence runtime --cwd ../r").fails_with(&["holds Muster's sockets"]);
}

#[test]
fn without_landlock_auto_falls_back_and_then_refuses() {
    let Some((env, _model)) = world() else { return };
    env.config("[fence]\nlandlock_abi = 0\n");
    assert_eq!(["claude", "opencode"].map(|agent| planned(&env, agent)), ["runtime kernel", "muster kernel"]);
    env.config("allow_dangerous_flags = true\n[fence]\nlandlock_abi = 0\nnamespace = false");
    assert_eq!(planned(&env, "claude"), "runtime kernel");
    assert_eq!(planned(&env, "codex"), "runtime kernel");
    assert_eq!(planned(&env, "opencode"), "runtime tool-policy");
    for line in ["run shell", "run claude --fence muster", "run opencode --level unattended", "sandbox -- true"] {
        env.run(line).fails_with(&["no Landlock", "--level normal"]);
    }
    assert_eq!(env.ok("list"), serde_json::json!([]));
}

#[test]
fn the_key_by_is_the_default_for_the_flag() {
    let Some((env, _model)) = world() else { return };
    env.config("[fence]\nby = 'runtime'\n");
    assert_eq!(planned(&env, "claude"), "runtime kernel");
    assert_eq!(planned(&env, "claude --fence muster"), "muster kernel");
    assert_eq!(planned(&env, "shell"), "muster kernel");
    env.run("run shell --fence runtime").fails_with(&["there is none"]);
    env.config("[fence]\nby = 'muster'\n");
    assert_eq!(planned(&env, "codex"), "muster kernel");
}

#[test]
fn a_sandbox_that_fails_its_probe_is_not_trusted() {
    let Some((mut env, _model)) = world() else { return };
    for (stand_in, verdict) in [
        ("echo 'no namespaces here' >&2; exit 1", "no namespaces here"),
        (r#"while [ "$1" != -- ]; do shift; done; shift; exec "$@""#, "let a write outside its grants through"),
        ("exit 0", "refused a write inside its grants"),
    ] {
        env.install("bwrap", &format!("#!/bin/sh\n{stand_in}\n"));
        env.run("run claude --fence runtime").fails_with(&[verdict, "--fence"]);
    }
    // Codex brings a bubblewrap of its own.
    env.install("codex", "#!/bin/sh\nexit 1\n");
    env.set("PATH", format!("{}:{}", env.path("bin").display(), env.variables["PATH"].display()));
    assert_eq!(planned(&env, "codex"), "muster kernel");
    env.run("run codex --fence runtime").fails_with(&["does not start here"]);
    env.config("[fence]\nlandlock_abi = 1\nnamespace = false");
    env.run("run codex").fails_with(&["does not start here", "Landlock ABI 1"]);
    env.assert_nothing_left();
}

#[test]
fn a_fence_that_is_seen_to_leak_runs_nothing() {
    let env = test_env();
    let Some(()) = needs_namespace(&env) else { return };
    // Landlock's rule follows the inode, so it opens a directory that the plan does not list.
    env.config("[fence]\nwritable = ['~/alias']\n");
    for line in ["sandbox --level work -- touch ran", "run shell --level work --kind task --prompt 'touch ran'"] {
        let script = format!("mkdir -p ~/alias; mount --bind $MUSTER_RUNTIME_DIR ~/alias; exec muster {line}");
        Finished::of(env.command("unshare").args(["--user", "--map-root-user", "--mount", "sh", "-ec", &script]))
            .fails_with(&["a write outside the grants succeeded", "Nothing was run"]);
    }
    assert!(!env.work.join("ran").exists());
}

#[test]
fn the_agents_settings_stay_read_only_inside_a_grant() {
    let Some((env, _model)) = world() else { return };
    let Some(()) = needs_namespace(&env) else { return };
    let script =
        "for file in .claude/settings.json .claude.json .codex/config.toml .config/opencode/opencode.json .gitconfig
        do if (echo >>$file) 2>/dev/null; then echo $file; fi; done";
    assert_eq!(fenced(&env, "--level work --cwd ~", script).exits(0).out, ".gitconfig\n");
}

#[test]
fn unattended_needs_consent_and_musters_fence() {
    let Some((env, _model)) = world() else { return };
    for runtime in ["claude", "codex", "opencode"] {
        env.run(&format!("run {runtime} --level unattended --fence runtime"))
            .fails_with(&["only inside Muster's fence"]);
    }
    env.config("");
    env.run("run claude --level unattended").fails_with(&["allow_dangerous_flags"]);
}

#[test]
fn an_unconfined_launch_takes_no_options_of_the_fence() {
    let env = test_env();
    env.run("run shell --level normal --network off").fails_with(&["--network off", "unconfined"]);
    env.run("run shell --level normal --fence muster").fails_with(&["--fence", "unconfined"]);
    let record = task(&env, "shell --level normal", "true");
    assert!(record["enforcement"] == "none" && record["fence"].is_null(), "{record}");
}

#[test]
fn working_in_the_users_home_leaves_musters_alone_or_is_refused() {
    let mut env = test_env();
    env.set("MUSTER_HOME", env.home().join("deep/muster"));
    env.config("[fence]\nnamespace = false\n");
    env.run("run shell --level work --cwd ~").fails_with(&["holds Muster's home", "mount namespace"]);
    let Some(()) = needs_namespace(&env) else { return };
    env.config("");
    let script = "echo >new; echo >$TMPDIR/new
        for act in 'echo x >deep/muster/config.toml' 'mv deep/muster deep/aside' 'mv deep aside' 'cat deep/muster/registry.db'
        do if sh -c \"$act\" >/dev/null 2>&1; then echo \"$act\"; fi; done";
    assert_eq!(text(&task(&env, "shell --level work --cwd ~", script)["answer"]).trim(), "");
    assert!(env.home().join("new").exists());
    assert_eq!(env.read(env.muster_home().join("config.toml")), "");
}

#[test]
fn musters_home_is_no_place_to_work() {
    let env = test_env();
    env.config("");
    env.run("run shell --level work --cwd ~/.muster").fails_with(&["Muster's home"]);
    env.config("[fence]\nwritable = ['~/.muster/state']\n");
    fenced(&env, "--level work", "true").fails_with(&["Muster's home"]);
    env.config("");
    fenced(&env, "--level work --cwd /", "true").fails_with(&["everything would be writable"]);
}

#[test]
fn working_in_the_users_home_opens_the_agents_files_and_says_so() {
    let Some((env, _model)) = world() else { return };
    assert!(!has_gap(&env.ok("run claude --level work --dry-run"), "credentials"));
    for runtime in ["claude", "codex", "opencode", "shell"] {
        let plan = env.ok(&format!("run {runtime} --level work --cwd ~ --dry-run"));
        assert_eq!(plan["fence"]["by"], "muster");
        assert!(runtime == "shell" || has_gap(&plan, "credentials") && has_gap(&plan, "agent-state"), "{plan}");
    }
    env.config("[fence]\nwritable = ['~/.codex']\n");
    assert!(has_gap(&env.ok("run codex --level work --fence runtime --dry-run"), "credentials"));
}

#[test]
fn human_output_names_the_gaps_beside_kernel() {
    let env = test_env();
    let id = task(&env, "shell", "true")["launch_id"].clone();
    let shown = env.run_with("show --format human", &[text(&id)]).exits(0).out;
    assert!(shown.contains("kernel") && shown.contains("file-metadata"), "{shown}");
}
