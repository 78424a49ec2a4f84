//! Muster's own worktrees in real repositories: what they start with, what `diff` shows, and what `prune` keeps.

use std::path::Path;

use muster_testbed::Terminal;
use serde_json::Value;

use crate::git::furnish;
use crate::home::User;
use crate::packages::Registries;
use crate::{assert_holds, text};

pub fn furnished() -> Option<User> {
    User::new().inspect(furnish)
}

/// Runs `script` to its end in the worktree `name`, and gives the record.
#[track_caller]
pub fn work(user: &User, name: &str, script: &str) -> Value {
    let run = format!("run shell --kind task --level work --wait --name {name} --worktree {name} --prompt");
    user.ok_with(&run, &[&format!("set -e; {script}")])
}

pub fn is_there(record: &Value) -> bool {
    Path::new(text(&record["worktree"]["path"])).exists()
}

pub fn changed_files(user: &User, id: &str) -> Vec<String> {
    user.run_with("diff", &[id])
        .exits(0)
        .out
        .lines()
        .filter_map(|line| line.strip_prefix("+++ b/"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_new_one_has_its_submodules_and_large_files_and_lists_what_it_shares() {
    let Some(user) = furnished() else { return };
    let record = work(&user, "a", "cat lib/code data.bin; git status --porcelain");
    assert_eq!(text(&record["answer"]).trim(), "lib\nlarge");
    assert_holds(&record["fence"]["gaps"].to_string(), &["shared-git"]);
    assert!(!user.ok("run shell --level work --dry-run")["fence"]["gaps"].to_string().contains("shared-git"));
    user.ok("prune a");
    assert!(!is_there(&record));
    assert_eq!(user.sh("git worktree list | wc -l; git branch --list 'muster/*'; git status --porcelain").out, "1\n");
}

#[test]
fn diff_shows_all_of_the_work_and_only_that() {
    let Some(user) = furnished() else { return };
    let script = "echo mine >mine; git add .; git commit -qm mine; git rebase -q newer
        echo larger >data.bin; echo more >>lib/code; git init -q app; echo new >app/new";
    let record = work(&user, "a", script);
    assert_eq!(changed_files(&user, "a"), ["data.bin", "mine", "app/new", "lib/code"]);
    assert_holds(&user.run("diff a --stat").exits(0).out, &["data.bin", "in app/"]);
    assert_holds(&user.run("prune a").out, &["uncommitted"]);
    assert!(is_there(&record));
}

#[test]
fn prune_keeps_the_only_copy_of_a_commit() {
    let Some(user) = furnished() else { return };
    let inner = "cd lib; echo precious >code; git commit -qam precious; cd ..; git commit -qam 'move lib'";
    let detached = "git switch -q --detach; git commit -q --allow-empty -m precious; git switch -q -";
    let nested = "git init -q build; git -C build commit -q --allow-empty -m precious";
    let records =
        [("inner", inner), ("detached", detached), ("nested", nested)].map(|(name, script)| work(&user, name, script));
    user.sh("git merge -q muster/inner").exits(0);
    let kept = user.run("prune --older-than 0s").out;
    assert_holds(&kept, &["submodule", "never pushed"]);
    assert!(records.iter().all(is_there), "{kept}");

    let path = text(&records[0]["worktree"]["path"]);
    user.sh(&format!("git -C lib fetch -q {path}/lib HEAD:from-inner; git submodule -q update")).exits(0);
    user.ok("prune inner");
    assert!(!is_there(&records[0]));
    assert_eq!(user.read(user.work.join("lib/code")), "precious\n");
}

#[test]
fn work_that_git_status_does_not_show_is_kept() {
    let Some(user) = furnished() else { return };
    for (name, script, shown) in [
        ("skipped", "git update-index --skip-worktree file; echo two >file", &["file"][..]),
        ("assumed", "git update-index --assume-unchanged file; echo two >file", &["file"]),
        ("left", "cd lib; git commit -q --allow-empty -m precious; git checkout -q HEAD~", &[]),
    ] {
        let record = work(&user, name, script);
        assert_eq!(changed_files(&user, name), shown);
        let kept = user.run(&format!("prune {name}")).out;
        assert!(is_there(&record), "{kept}");
    }
}

#[test]
fn a_launch_in_the_checkout_cannot_prune_them_by_accident() {
    let Some(user) = furnished() else { return };
    work(&user, "a", "echo mine >mine");
    user.fenced("--level work", "git worktree prune; git -c gc.worktreePruneExpire=now gc -q").exits(0);
    assert_eq!(changed_files(&user, "a"), ["mine"]);
}

#[test]
fn the_hooks_that_the_setup_installs_run() {
    let Some(user) = User::new() else { return };
    let registries = Registries::start(&user);
    registries.npm(&user);
    user.project_file("package.json", r#"{"devDependencies": {"husky": "9"}, "scripts": {"prepare": "husky"}}"#);
    user.project_file(".husky/pre-commit", "exit 1\n");
    user.sh("npm install --package-lock-only --ignore-scripts; git add .; git commit -qm husky").exits(0);
    user.config("[worktree]\nsetup = 'npm ci'\n");
    assert_holds(
        text(&work(&user, "a", "git commit --allow-empty -m no 2>&1 || true")["answer"]),
        &["husky - pre-commit"],
    );
    // What an agent has set runs in no git of the user's.
    assert_eq!(user.sh("git config core.hooksPath; git -C ~/.muster/worktrees/*/a config core.hooksPath").out, "");
}

#[test]
fn the_top_of_a_bare_layout_works_and_a_branch_called_muster_is_named() {
    let Some(mut user) = User::new() else { return };
    user.sh("git clone -q --bare . ~/top/.bare; echo 'gitdir: ./.bare' >~/top/.git; git branch muster").exits(0);
    user.run("run shell --worktree a").fails_with(&["git branch -m muster"]);
    user.work = user.home().join("top");
    work(&user, "a", "echo two >file; git commit -qam two");
    assert_eq!(changed_files(&user, "a"), ["file"]);
    assert_eq!(user.sh("git log --format=%s muster/a").out, "two\nfirst\n");
}

#[test]
fn an_agents_text_cannot_hide_a_line_on_a_terminal() {
    let Some(user) = User::new() else { return };
    let content = "start \u{1b}]0;\nhidden\nend \u{7}\nover\rwritten\u{9b}2K\u{1b}[1A\n";
    user.home_file("content", content);
    work(&user, "a", "tee file <~/content");
    for command in ["diff a", "answer a", "output a"] {
        let screen = Terminal::open(&user, &format!("muster {command}")).until("[exit 0]");
        assert_holds(&screen, &["start", "hidden", "end", "over", "written"]);
    }
    user.sh("muster diff a | git apply").exits(0);
    assert_eq!(user.read(user.work.join("file")), content);
}
