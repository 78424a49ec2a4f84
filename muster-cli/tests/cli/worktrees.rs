//! `--worktree`, `diff`, and pruning what they leave.

use std::path::Path;

use muster_testbed::{Bed, Ran};
use serde_json::json;

use crate::{bed, text};

fn checkout() -> Bed {
    let bed = bed();
    bed.init_git();
    bed
}

/// Runs `script` to its end in the worktree `name`, and gives the record.
#[track_caller]
fn work(bed: &Bed, name: &str, script: &str) -> serde_json::Value {
    bed.ok_with("run shell --kind task --level work --wait --name", &[name, "--worktree", name, "--prompt", script])
}

#[test]
fn a_diff_shows_committed_uncommitted_and_untracked_work() {
    let bed = checkout();
    let record = work(
        &bed,
        "a",
        "echo committed >new; git add new; git commit -qm new; echo edited >>file; echo untracked >'ü x'",
    );
    assert_eq!(record["worktree"]["branch"], "muster/a");
    bed.sh("echo later >file; git commit -qam later").exits(0);
    let patch = bed.run("diff a").exits(0).out;
    assert_eq!(
        patch.lines().filter(|line| line.starts_with('+') && !line.starts_with("+++")).collect::<Vec<_>>(),
        ["+edited", "+committed", "+untracked"]
    );
    assert!(bed.run("diff a --stat").out.contains("3 files changed"));
    assert_eq!(bed.sh("git status --porcelain; git log -1 --format=%s muster/a").out, "new\n");
    assert!(text(&work(&bed, "a", "git status --porcelain")["answer"]).contains("?? "));
}

#[test]
fn a_worktree_has_one_launch_at_a_time() {
    let bed = checkout();
    bed.sh("mkdir sub; touch sub/f; git add .; git commit -qm sub").exits(0);
    let first = bed.ok("run shell --name a --cwd sub --worktree w");
    assert!(text(&first["cwd"]).ends_with("/w/sub"));
    bed.run("run shell --worktree w").fails_with(&["in use by a"]);
    bed.ok("stop a");
    assert_eq!(bed.ok("resume a")["cwd"], first["cwd"]);
    bed.run("run shell --worktree ../x").fails_with(&["not a name"]);
    bed.run("run shell --worktree --cwd ..").fails_with(&["not in a git checkout"]);
    assert!(text(&bed.ok("run shell --name b --worktree")["worktree"]["name"]).starts_with("b-"));
}

#[test]
fn ignored_files_are_copied_and_the_setup_runs_once_inside_the_fence() {
    let bed = checkout();
    bed.sh("printf '.env\\nbuilt\\n' >.gitignore; git add .; git commit -qm ignore; echo KEY=1 >.env").exits(0);
    bed.config("[worktree]\ncopy = ['.env*']\nsetup = 'cat .env >>built; ! touch ~/escaped'");
    for _ in 0..2 {
        assert_eq!(work(&bed, "a", "cat built")["answer"], "KEY=1");
    }
    assert!(!bed.home().join("escaped").exists());
    bed.config("[worktree]\nsetup = 'echo no compiler; exit 2'");
    bed.run("run shell --worktree b").fails_with(&["setup command exited with code 2", "no compiler"]);
}

#[test]
fn prune_keeps_work_that_is_not_merged() {
    let bed = checkout();
    let commit = "echo $$ >new$$; git add .; git commit -qm new";
    let scripts = [("clean", "true"), ("merged", commit), ("unmerged", commit), ("dirty", "touch x")];
    let paths = scripts.map(|(name, script)| text(&work(&bed, name, script)["cwd"]).to_owned());
    bed.sh("git merge -q muster/merged").exits(0);
    let existing = || paths.each_ref().map(|path| Path::new(path).exists());

    assert_eq!(bed.ok("prune")["removed"], json!([]));
    let planned = bed.ok("prune --older-than 0s --dry-run");
    assert_eq!(existing(), [true; 4]);
    let pruned = bed.ok("prune --older-than 0s");
    assert_eq!((&pruned["removed"], &pruned["kept"]), (&planned["removed"], &planned["kept"]));
    assert_eq!(existing(), [false, false, true, true]);
    assert_eq!(
        crate::column(&pruned["kept"], "reason"),
        ["it has uncommitted changes", "it has commits that no other branch has"]
    );
    assert_eq!(crate::column(&bed.ok("list"), "name"), ["unmerged", "dirty"]);

    bed.ok("prune unmerged --force");
    assert_eq!(existing(), [false, false, false, true]);
    assert_eq!(bed.sh("git branch --format='%(refname:short)'").out, "main\nmuster/dirty\n");
}

#[test]
fn git_runs_nothing_unconfined_that_an_agent_planted() {
    let bed = checkout();
    let marker = bed.path("planted");
    let plant =
        format!("git config filter.x.clean 'touch {0}; cat'; git config core.fsmonitor 'touch {0}'", marker.display());
    work(&bed, "a", "echo '* filter=x' >.gitattributes; echo two >file");
    bed.sh(&plant).exits(0);
    assert!(bed.run("diff a").exits(0).out.contains("+two"));
    bed.ok("prune --older-than 0s");
    assert!(!marker.exists());
    Ran::of(bed.command("git").arg("status")).exits(0);
    assert!(marker.exists());
}

#[test]
fn history_is_kept_unless_the_config_bounds_it() {
    let bed = bed();
    let old = bed.ok("run shell --kind task --wait --prompt 'echo old'");
    bed.ok("prune");
    assert_eq!(bed.ok("prune --older-than 1d")["launches"], json!([]));
    bed.config("[history]\nkeep = '1s'");
    bed.ok("run shell --name new --ttl 2s");
    bed.ok("wait new");
    bed.assert_nothing_left();
    assert_eq!(crate::column(&bed.ok("list"), "name"), ["new"]);
    assert!(!bed.muster_home().join("state").join(text(&old["id"])).exists());
}

#[test]
fn a_queued_launch_starts_from_the_commit_of_its_request() {
    let bed = checkout();
    bed.config("max_concurrent = 1");
    bed.ok("run shell --name slot");
    bed.ok("run shell --kind task --name a --queue --worktree --prompt 'cat file'");
    bed.sh("git switch -qc other; echo two >file; git commit -qam two; muster stop slot; muster wait a").exits(0);
    assert_eq!(bed.run("answer a").out, "one\n");
}

#[test]
fn a_worktree_goes_only_with_the_launch_that_used_it_last() {
    let bed = checkout();
    for (name, script) in [("one", "true"), ("two", "true"), ("three", "echo precious >p")] {
        bed.ok_with("run shell --kind task --level work --wait --worktree w --name", &[name, "--prompt", script]);
    }
    let pruned = bed.ok("prune one --force");
    assert!(text(&pruned["kept"][0]["reason"]).starts_with("three "), "{pruned}");
    assert_eq!(crate::column(&bed.ok("list"), "name"), ["two", "three"]);
    assert!(bed.run("diff three").out.contains("+precious"));
    work(&bed, "w", "rm p");
    assert_eq!(bed.ok("prune w")["removed"].as_array().unwrap().len(), 1);
}

#[test]
fn a_task_in_an_untrusted_checkout_is_resumed_with_trust() {
    for agent in ["claude", "codex"] {
        let mut bed = bed();
        let Some(model) = bed.with_agents() else { return };
        bed.work = bed.write("other/file", "").with_file_name("");
        bed.init_git();
        bed.ok_with("run --name a --kind task --level work --worktree --wait --prompt 'remember zebra'", &[agent]);
        bed.run("resume a").fails_with(&["trust dialog", "--trust"]);
        assert_eq!(bed.run("answer a").out, "done\n");
        assert_eq!(bed.ok("resume a --trust")["kind"], "session");
        assert_eq!(crate::ask(&bed, "a", "%%say again%%"), "again");
        assert!(model.heard("%%say again%%").body.to_string().contains("remember zebra"));
    }
}

#[test]
fn the_trust_of_a_checkout_covers_its_worktrees() {
    let mut bed = checkout();
    let Some(_model) = bed.with_agents() else { return };
    for agent in ["claude", "codex"] {
        assert_eq!(bed.ok_with("run --level work --worktree --wait --prompt hi", &[agent])["answer"], "done");
    }
}
