//! `--worktree`, `diff`, and pruning what they leave.

use std::path::Path;

use muster_testbed::{Finished, TestEnv};
use serde_json::json;

use crate::{test_env, text};

pub fn checkout() -> TestEnv {
    let env = test_env();
    env.init_git();
    env
}

/// Runs `script` to its end in the worktree `name`, and gives the record.
#[track_caller]
pub fn work(env: &TestEnv, name: &str, script: &str) -> serde_json::Value {
    env.ok_with("run shell --kind task --level work --wait --name", &[name, "--worktree", name, "--prompt", script])
}

#[test]
fn a_diff_shows_committed_uncommitted_and_untracked_work() {
    let env = checkout();
    let record = work(
        &env,
        "a",
        "echo committed >new; git add new; git commit -qm new; echo edited >>file; echo untracked >'ü x'",
    );
    assert_eq!(record["worktree"]["branch"], "muster/a");
    env.sh("echo later >file; git commit -qam later").exits(0);
    let patch = env.run("diff a").exits(0).out;
    assert_eq!(
        patch.lines().filter(|line| line.starts_with('+') && !line.starts_with("+++")).collect::<Vec<_>>(),
        ["+edited", "+committed", "+untracked"]
    );
    assert!(env.run("diff a --stat").out.contains("3 files changed"));
    assert_eq!(env.sh("git status --porcelain; git log -1 --format=%s muster/a").out, "new\n");
    assert!(text(&work(&env, "a", "git status --porcelain")["answer"]).contains("?? "));
}

#[test]
fn a_worktree_has_one_launch_at_a_time() {
    let env = checkout();
    env.sh("mkdir sub; touch sub/f; git add .; git commit -qm sub").exits(0);
    let first = env.ok("run shell --name a --cwd sub --worktree w");
    assert!(text(&first["cwd"]).ends_with("/w/sub"));
    env.run("run shell --worktree w").fails_with(&["in use by a"]);
    env.ok("stop a");
    assert_eq!(env.ok("resume a")["cwd"], first["cwd"]);
    env.run("run shell --worktree ../x").fails_with(&["not a name"]);
    env.run("run shell --worktree --cwd ..").fails_with(&["not in a git checkout"]);
    assert!(text(&env.ok("run shell --name b --worktree")["worktree"]["name"]).starts_with("b-"));
}

#[test]
fn ignored_files_are_copied_and_the_setup_runs_once_inside_the_fence() {
    let env = checkout();
    env.sh("printf '.env\\nbuilt\\n' >.gitignore; git add .; git commit -qm ignore; echo KEY=1 >.env").exits(0);
    env.config("[worktree]\ncopy = ['.env*']\nsetup = 'cat .env >>built; ! touch ~/escaped'");
    for _ in 0..2 {
        assert_eq!(work(&env, "a", "cat built")["answer"], "KEY=1");
    }
    assert!(!env.home().join("escaped").exists());
    env.config("[worktree]\nsetup = 'echo no compiler; exit 2'");
    env.run("run shell --worktree b").fails_with(&["setup command exited with code 2", "no compiler"]);
}

#[test]
fn prune_keeps_work_that_is_not_merged() {
    let env = checkout();
    let commit = "echo $$ >new$$; git add .; git commit -qm new";
    let scripts = [("clean", "true"), ("merged", commit), ("unmerged", commit), ("dirty", "touch x")];
    let paths = scripts.map(|(name, script)| text(&work(&env, name, script)["cwd"]).to_owned());
    env.sh("git merge -q muster/merged").exits(0);
    let existing = || paths.each_ref().map(|path| Path::new(path).exists());

    assert_eq!(env.ok("prune")["removed"], json!([]));
    let planned = env.ok("prune --older-than 0s --dry-run");
    assert_eq!(existing(), [true; 4]);
    let pruned = env.ok("prune --older-than 0s");
    assert_eq!((&pruned["removed"], &pruned["kept"]), (&planned["removed"], &planned["kept"]));
    assert_eq!(existing(), [false, false, true, true]);
    assert_eq!(
        crate::column(&pruned["kept"], "reason"),
        ["it has uncommitted changes", "it has commits that no other branch has"]
    );
    assert_eq!(crate::column(&env.ok("list"), "name"), ["unmerged", "dirty"]);

    env.ok("prune unmerged --force");
    assert_eq!(existing(), [false, false, false, true]);
    assert_eq!(env.sh("git branch --format='%(refname:short)'").out, "main\nmuster/dirty\n");
}

#[test]
fn git_runs_nothing_unconfined_that_an_agent_planted() {
    let env = checkout();
    let marker = env.path("planted");
    let plant =
        format!("git config filter.x.clean 'touch {0}; cat'; git config core.fsmonitor 'touch {0}'", marker.display());
    work(&env, "a", "echo '* filter=x' >.gitattributes; echo two >file");
    env.sh(&plant).exits(0);
    assert!(env.run("diff a").exits(0).out.contains("+two"));
    env.ok("prune --older-than 0s");
    assert!(!marker.exists());
    Finished::of(env.command("git").arg("status")).exits(0);
    assert!(marker.exists());
}

#[test]
fn history_is_kept_unless_the_config_bounds_it() {
    let env = test_env();
    let old = env.ok("run shell --kind task --wait --prompt 'echo old'");
    env.ok("prune");
    assert_eq!(env.ok("prune --older-than 1d")["launches"], json!([]));
    env.config("[history]\nkeep = '1s'");
    env.ok("run shell --name new --ttl 2s");
    env.ok("wait new");
    env.assert_nothing_left();
    assert_eq!(crate::column(&env.ok("list"), "name"), ["new"]);
    assert!(!env.muster_home().join("state").join(text(&old["id"])).exists());
}

#[test]
fn a_queued_launch_starts_from_the_commit_of_its_request() {
    let env = checkout();
    env.config("max_concurrent = 1");
    env.ok("run shell --name slot");
    env.ok("run shell --kind task --name a --queue --worktree --prompt 'cat file'");
    env.sh("git switch -qc other; echo two >file; git commit -qam two; muster stop slot; muster wait a").exits(0);
    assert_eq!(env.run("answer a").out, "one\n");
}

#[test]
fn a_worktree_goes_only_with_the_launch_that_used_it_last() {
    let env = checkout();
    for (name, script) in [("one", "true"), ("two", "true"), ("three", "echo precious >p")] {
        env.ok_with("run shell --kind task --level work --wait --worktree w --name", &[name, "--prompt", script]);
    }
    let pruned = env.ok("prune one --force");
    assert!(text(&pruned["kept"][0]["reason"]).starts_with("three "), "{pruned}");
    assert_eq!(crate::column(&env.ok("list"), "name"), ["two", "three"]);
    assert!(env.run("diff three").out.contains("+precious"));
    work(&env, "w", "rm p");
    assert_eq!(env.ok("prune w")["removed"].as_array().unwrap().len(), 1);
}

#[test]
fn a_task_in_an_untrusted_checkout_is_resumed_with_trust() {
    for agent in ["claude", "codex"] {
        let mut env = test_env();
        let Some(model) = env.with_agents() else { return };
        env.work = env.write("other/file", "").with_file_name("");
        env.init_git();
        env.ok_with("run --name a --kind task --level work --worktree --wait --prompt 'remember zebra'", &[agent]);
        env.run("resume a").fails_with(&["trust dialog", "--trust"]);
        assert_eq!(env.run("answer a").out, "done\n");
        assert_eq!(env.ok("resume a --trust")["kind"], "session");
        assert_eq!(crate::ask(&env, "a", "%%say again%%"), "again");
        assert!(model.heard("%%say again%%").body.to_string().contains("remember zebra"));
    }
}

#[test]
fn the_trust_of_a_checkout_covers_its_worktrees() {
    let mut env = checkout();
    let Some(_model) = env.with_agents() else { return };
    for agent in ["claude", "codex"] {
        assert_eq!(env.ok_with("run --level work --worktree --wait --prompt hi", &[agent])["answer"], "done");
    }
}

#[test]
fn prune_says_when_git_cannot_delete_a_branch() {
    let env = test_env();
    env.init_git();
    env.ok("run shell --kind task --name w --worktree w --wait --prompt true");
    let lock = env.write("work/.git/refs/heads/muster/w.lock", "");
    let pruned = env.ok("prune w --force");
    assert!(text(&pruned["kept"][0]["reason"]).contains("w.lock"), "{pruned}");
    std::fs::remove_file(lock).unwrap();
    assert_eq!(env.ok("prune w --force")["kept"], json!([]));
    assert_eq!(env.sh("git branch --list 'muster/*'").out, "");
}
