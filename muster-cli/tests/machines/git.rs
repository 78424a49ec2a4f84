//! Commits on their way out, and work on its way back.

use muster_testbed::{TestEnv, program};
use serde_json::json;

use crate::{ask, assert_holds, column, pair_in_checkout, text, work};

#[track_caller]
fn sh(env: &TestEnv, script: &str) -> String {
    env.sh(script).exits(0).out
}

#[test]
fn work_is_merged_here_committed_or_not_and_then_pruned_on_both_sides() {
    let Some((near, far)) = pair_in_checkout() else { return };
    sh(&near, "mkdir src; echo x >src/x; printf 'check = \"test -e made\"\n[worktree]\nsetup = \"echo set >/dev/null\"\ncopy = [\".env\"]' >.muster.toml
        echo .env >.gitignore; git add .; git commit -qm more; git tag -am one v1; echo mk-secret >.env; echo edit >>file
        git remote add origin https://user:mk-secret@forge.invalid/app");
    let script = "git describe; git branch --list main; ls -A ..; touch made; git add .; git commit -qm committed; echo loose >loose";
    let record = work(&near, "a", "--on box --worktree a --cwd src", script);
    assert_holds(text(&record["answer"]), &["v1\n", "main"]);
    assert_eq!((&record["worktree"]["git"], &record["verdict"]), (&json!("private"), &json!("passed")));
    assert!(
        text(&record["cwd"]).starts_with(&*far.muster_home().to_string_lossy())
            && text(&record["cwd"]).ends_with("/a/src")
    );
    assert_eq!(far.files_holding("mk-secret"), [""; 0]);
    assert_eq!(sh(&near, "git log -1 '--format=%s by %an' muster/a"), "committed by Test\n");
    assert_holds(&near.run("diff a@box").out, &["+loose", "src/made"]);
    assert_holds(&near.ok("prune a@box")["kept"].to_string(), &["uncommitted changes"]);

    assert_eq!(near.ok("merge a@box --dry-run")["outcome"], "merged");
    let merged = near.ok("merge a@box");
    assert_eq!(
        (&merged["name"], &merged["changes"]["files"], &merged["warnings"]),
        (&json!("a@box"), &json!(2), &json!(null))
    );
    assert_eq!(sh(&near, "cat src/loose; git status --short; git fsck --no-dangling"), "loose\n M file\n");
    assert_holds(&sh(&near, "git log -1"), &["Merge muster/a: git describe", "Muster-Launch: a@box"]);
    assert_eq!(near.ok("merge a@box")["outcome"], "up-to-date");
    assert_eq!(near.ok("report --on box")["jobs"][0]["next"], "muster prune a@box");
    assert_eq!(near.ok("prune a@box")["kept"], json!([]));
    assert_eq!(
        sh(&near, "git for-each-ref refs/muster refs/heads/muster; find ~/.muster/worktrees -name '*.json'"),
        ""
    );
    assert_holds(&near.ok("prune --on box --older-than 0s")["removed"].to_string(), &["/mirrors/"]);

    let told = near.run("run shell --on box --kind task --prompt true").exits(0).err;
    assert_holds(&told, &["uncommitted changes do not come along: file", "do not travel: .env"]);
}

#[test]
fn work_whose_merge_was_undone_outlasts_its_worktree() {
    let Some((near, _far)) = pair_in_checkout() else { return };
    work(&near, "a", "--on box --worktree a", "echo loose >loose");
    sh(&near, "git commit -q --allow-empty -m later; muster merge a@box >/dev/null; git reset -q --hard HEAD~1");
    let kept = "refs/muster/machines/box/a-unmerged";
    assert_holds(&near.ok("prune a@box")["kept"].to_string(), &[kept]);
    assert_eq!(sh(&near, &format!("git show {kept}:loose")), "loose\n");
}

#[test]
fn a_second_launch_sends_only_the_new_commits_and_only_new_work_comes_back() {
    let Some((near, far)) = pair_in_checkout() else { return };
    sh(&near, "head -c 2000000 /dev/urandom >big; git add .; git commit -qm big");
    work(&near, "a", "--on box", "echo a >a");
    assert!(far.take_traffic()[0] > 2_000_000);
    sh(&near, "echo more >>big; git commit -qam more");
    work(&near, "b", "--on box", "echo b >>big; git commit -qam b");
    near.ok("merge a@box b@box");
    let traffic = far.take_traffic();
    assert!(traffic.iter().all(|bytes| *bytes < 100_000), "{traffic:?}");
    assert_eq!(sh(&near, "tail -c 7 big; cat a"), "more\nb\na\n");
}

#[test]
fn large_files_and_submodules_travel_both_ways_without_a_forge() {
    let Some(((near, far), _)) = pair_in_checkout().zip(program("git-lfs")) else { return };
    sh(&near, "git lfs install --skip-repo >/dev/null; git config --global protocol.file.allow always
        for name in inner lib; do git init -q ../$name; (cd ../$name; echo $name >code; git add .; git commit -qm $name); done
        (cd ../lib; git submodule -q add ../inner inner; git lfs track -- '*.bin' >/dev/null; echo heavy >lib.bin; git add .; git commit -qm more)
        git submodule -q add --name named ../lib vendor/lib; git submodule -q update --init --recursive
        git lfs track '*.bin' >/dev/null; echo large >data.bin; git add .; git commit -qm furnished; rm -rf ../lib ../inner");
    let script = "cat data.bin vendor/lib/lib.bin vendor/lib/inner/code; echo new >data.bin; git commit -qam large; echo loose >loose.bin
        cd vendor/lib; echo changed >lib.bin; git commit -qam lib; echo deep >inner/code";
    assert_eq!(work(&near, "a", "--on box", script)["answer"], "large\nheavy\ninner");
    assert_eq!(near.ok("merge a@box")["outcome"], "merged");
    assert_eq!(near.ok("prune a@box")["kept"], json!([]));
    drop(far);
    let state = "git submodule -q update --recursive --no-fetch; cat data.bin loose.bin vendor/lib/lib.bin vendor/lib/inner/code; git status --short";
    assert_eq!(sh(&near, state), "new\nloose\nchanged\ndeep\n");
}

#[test]
fn a_conflict_changes_nothing_and_the_printed_command_resolves_it_on_todays_main() {
    let Some((near, _far)) = pair_in_checkout() else { return };
    work(&near, "a", "--on box", "echo theirs >file");
    near.ok("run shell --on box --name s --level work");
    sh(&near, "echo ours >file; git commit -qam ours");
    let merged = near.run("merge a@box").exits(1).json();
    assert_eq!((&merged["outcome"], &merged["files"]), (&json!("conflict"), &json!(["file"])));
    assert!(text(&merged["resolve"]).starts_with("muster resume a@box --wait --prompt "), "{merged}");
    assert_eq!(ask(&near, "s@box", "git show main:file | cat"), "ours");
    near.ok_with(
        "resume a@box --wait --prompt",
        &["git commit -qam theirs; git merge main; echo both >file; git commit -qam both"],
    );
    assert_eq!(near.ok("merge a@box --squash")["outcome"], "merged");
    assert_eq!(sh(&near, "cat file; git rev-list --count HEAD"), "both\n3\n");
    assert_eq!(near.ok("prune a@box")["kept"], json!([]));
}

#[test]
fn a_launch_starts_from_a_branch_or_from_work_on_either_machine() {
    let Some((near, _far)) = pair_in_checkout() else { return };
    sh(&near, "git switch -qc other; echo other >other; git add .; git commit -qm other; git switch -q main");
    work(
        &near,
        "one",
        "--on box --base other --branch feature/one",
        "echo one >one; git add .; git commit -qm one; echo 1 >loose",
    );
    work(&near, "two", "--base one@box", "echo 2 >loose");
    work(&near, "three", "--on box --base two", "echo 3 >loose");
    work(&near, "four", "--on box --after three@box", "echo 4 >loose");
    assert_eq!(work(&near, "five", "--on box --base four@box", "cat other one loose")["answer"], "other\none\n4");
    assert_eq!(sh(&near, "git log -1 --format=%s feature/one"), "one\n");
    assert_eq!(column(&near.ok("merge one@box two three@box four@box --squash"), "outcome"), ["merged"; 4]);
    assert_eq!(sh(&near, "cat loose"), "4\n");
    near.run("run shell --after one@box").fails_with(&["is on another machine"]);
    near.run("run shell --on box --after two@local").fails_with(&["is on another machine"]);
}

#[test]
fn a_shallow_clone_travels_and_a_branch_of_the_users_is_left_alone() {
    let Some((mut near, _far)) = pair_in_checkout() else { return };
    sh(&near, "git commit -q --allow-empty -m second; git clone -q --depth 1 file://$PWD ../clone");
    near.work = near.path("clone");
    sh(&near, "git branch muster/a");
    assert_eq!(
        work(&near, "a", "--on box --worktree a", "git log --format=%s; echo a >a; git add .; git commit -qm a")["answer"],
        "second"
    );
    assert_holds(&near.ok("merge a@box")["warnings"].to_string(), &["muster/a is in other use here"]);
    near.ok("prune a@box --force");
    assert_eq!(sh(&near, "cat a; git log -1 --format=%s muster/a"), "a\nsecond\n");
}

#[test]
fn what_is_made_into_a_commit_is_signed_here_and_a_failed_check_is_refused() {
    let Some((near, _far)) = pair_in_checkout() else { return };
    sh(
        &near,
        "git config --global gpg.format ssh; git config --global user.signingKey $PWD/../key; git config --global commit.gpgSign true",
    );
    near.run("run shell --on box --kind task --level work --name a --check false --wait --prompt 'echo a >a'").exits(4);
    assert_holds(text(&near.run("merge a@box").exits(1).json()["error"]), &["its check failed"]);
    near.ok("merge a@box --force");
    assert_eq!(sh(&near, "for commit in HEAD HEAD^2; do git cat-file commit $commit; done | grep -c '^gpgsig'"), "2\n");
    assert_eq!(near.ok("prune a@box")["kept"], json!([]));
}

#[test]
fn an_object_that_git_would_refuse_or_a_forged_large_file_is_not_taken() {
    let Some((near, far)) = pair_in_checkout() else { return };
    let tree = r#"hooks=$(printf '100755 blob %s\tconfig\n' $(git hash-object -w file) | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m bad $(printf '040000 tree %s\t.git\n' $hooks | git mktree)); git reset -q --soft"#;
    // With shared git nothing on the far side has looked at the objects.
    let record = work(&near, "tree", "--on box --git shared", tree);
    assert_holds(&record["warnings"].to_string(), &["its branch did not come back", "hasDotgit"]);

    let id = "a".repeat(64);
    let pointer = format!("printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:{id}\\nsize 7\\n' >forged");
    work(&near, "large", "--on box", &pointer);
    sh(
        &far,
        &format!(
            "cd ~/.muster/worktrees/mirrors/*/.git; mkdir -p lfs/objects/aa/aa; echo forged >lfs/objects/aa/aa/{id}"
        ),
    );
    near.run("merge large@box").fails_with(&["not what its name says"]);
    assert_eq!(sh(&near, "git log --all --format=%s; git fsck --no-dangling; find .git/lfs -type f"), "first\n");
}

#[test]
fn another_computer_merges_into_its_own_clone() {
    let Some((mut near, _far)) = pair_in_checkout() else { return };
    work(&near, "a", "--on box", "echo a >a");
    sh(&near, "git clone -q . ../clone");
    near.set("MUSTER_HOME", near.path("other-home"));
    near.config(crate::BOX);
    near.work = near.home();
    near.run("merge a@box").fails_with(&["was not launched from this machine"]);
    near.work = near.path("clone");
    near.ok("merge a@box");
    assert_eq!((near.read("clone/a"), near.read("work/a")), ("a\n".into(), String::new()));
}
