//! `muster merge`, with each kind of git.

use muster_testbed::{Checkpoints, Finished, TestEnv, eventually, signal};
use nix::sys::signal::SIGKILL;
use serde_json::json;

use crate::worktrees::{checkout, work};
use crate::{column, text};

/// All that a person sees of the checkout.
const STATE: &str = "git rev-parse HEAD; git status --porcelain --ignored; git diff; git diff --cached; git stash list";

/// A checkout for each kind of git, whose `file` has ten lines.
fn checkouts() -> impl Iterator<Item = TestEnv> {
    ["shared", "private"].into_iter().map(|kind| {
        let env = checkout();
        env.config(&format!("[worktree]\ngit = '{kind}'\n"));
        env.sh("seq 10 >file; echo .env >.gitignore; git add .; git commit -qm ten").exits(0);
        env
    })
}

/// A script that replaces a line of `file`.
fn set_line(number: u32, to: &str) -> String {
    format!("awk 'NR == {number} {{ $0 = \"{to}\" }} 1' file >f; mv f file")
}

#[test]
fn work_arrives_in_order_whether_committed_or_not_and_can_then_be_pruned() {
    for (env, squash) in checkouts().zip(["", "--squash"]).chain(checkouts().zip(["--squash", ""])) {
        work(
            &env,
            "a",
            &format!(
                "# Spell the first line\n{}; git commit -qam one; touch a; git add a; git commit -qm two",
                set_line(1, "one")
            ),
        );
        let loose = "# Add loose ends\necho new >'ü x'; ln -s file link; git rm -q .gitignore; git init -q app; echo in >app/in";
        let record = work(&env, "b", loose);
        work(&env, "c", "true");
        let merged = env.ok(&format!("merge b a c {squash}"));
        assert_eq!(column(&merged, "outcome"), ["merged", "merged", "up-to-date"]);
        assert_eq!(merged[0]["changes"], record["changes"]);
        let log = env
            .sh("git log -2 --first-parent --format='%an %B'; git status --porcelain; cat 'ü x' app/in; head -1 link")
            .out;
        let expected = match squash {
            "" => {
                "Test Merge muster/a: Spell the first line\n\nMuster-Launch: a\n\nTest Merge muster/b: Add loose ends\n"
            }
            _ => "Test Spell the first line\n\n* one\n* two\n\nMuster-Launch: a\n\nTest Add loose ends\n",
        };
        assert_eq!(log, format!("{expected}\nMuster-Launch: b\n\nnew\nin\none\n"));
        assert_eq!(env.sh("git rev-list --count HEAD").out, if squash.is_empty() { "7\n" } else { "4\n" });
        assert_eq!(column(&env.ok(&format!("merge a b {squash}")), "outcome"), ["up-to-date"; 2]);

        env.run("exec b -- touch later").exits(0);
        assert_eq!(column(&env.ok("prune a b c")["kept"], "reason"), ["it has uncommitted changes"]);
        env.sh("muster exec b -- rm later; muster prune b").exits(0);
        assert_eq!(
            env.sh("git for-each-ref --format='%(refname)'; git fsck --no-dangling; muster list").out,
            "refs/heads/main\n[]\n"
        );
    }
}

#[test]
fn a_merge_that_was_undone_no_longer_lets_its_worktree_go() {
    for env in checkouts() {
        work(&env, "a", "echo only >only; git add .; git commit -qm only");
        env.sh("muster merge a --squash; git reset -q --hard ORIG_HEAD").exits(0);
        assert_eq!(column(&env.ok("prune a")["kept"], "reason"), ["it has commits that no other branch has"]);
        assert_eq!(env.ok("merge a --squash")["outcome"], "merged");
    }
}

#[test]
fn a_conflict_changes_nothing_and_the_others_are_merged() {
    for env in checkouts() {
        for (name, line) in [("a", 1), ("b", 1), ("c", 5), ("d", 9)] {
            work(&env, name, &set_line(line, name));
        }
        env.sh(&format!("{}; git commit -qam mine", set_line(5, "mine"))).exits(0);
        let bytes = "find .git -type f -exec cksum {} + | sort; cat file";
        let before = env.sh(bytes).out;
        let tried = env.run("merge a b c d --dry-run").exits(1).json();
        assert_eq!(env.sh(bytes).out, before);
        assert_eq!(column(&tried, "outcome"), ["merged", "conflict", "conflict", "merged"]);
        assert_eq!((&tried[1]["conflicts_with"], &tried[2]["files"]), (&json!(["a"]), &json!(["file"])));

        let before = env.sh(STATE).out;
        let alone = env.run("merge c").fails_with(&["conflicts with main", "file", "muster resume c --wait --prompt"]);
        assert_eq!(env.sh(STATE).out, before);
        assert!(text(&alone.json()["resolve"]).contains("git merge main"));
        assert_eq!(column(&env.run("merge a b c d").exits(1).json(), "outcome"), column(&tried, "outcome"));

        env.run_with("resume c --wait --prompt", &["git commit -qam c; git merge main"]).exits(1);
        for _ in ["unmerged", "added with its markers"] {
            env.run("merge c").fails_with(&["in the middle of a `git merge`", "muster resume c"]);
            env.run("exec c -- git add file").exits(0);
        }
        // It resolves the conflict, and forgets to commit.
        env.ok_with(
            "resume c --wait --prompt",
            &[&format!("git checkout main file; {}; git add file", set_line(5, "both"))],
        );
        env.ok("merge c");
        assert_eq!(env.sh("tr '\\n' ' ' <file").out, "a 2 3 4 both 6 7 8 d 10 ");
        env.ok("prune a c d");
        assert_eq!(column(&env.ok("list"), "name"), ["b"]);
    }
}

#[test]
fn only_a_launch_that_changed_the_same_lines_is_named_as_the_other_side() {
    let env = checkouts().next().unwrap();
    work(&env, "a", "touch other");
    work(&env, "b", &set_line(1, "b"));
    env.sh(&format!("{}; git commit -qam mine", set_line(1, "mine"))).exits(0);
    let tried = env.run("merge a b --dry-run").exits(1).json();
    assert!(tried[1]["conflicts_with"].is_null() && tried[1]["resolve"].is_string(), "{tried}");
}

#[test]
fn later_work_on_the_same_lines_is_no_conflict() {
    for (env, squash) in checkouts().zip(["", "--squash"]) {
        work(&env, "a", &format!("# First\n{}", set_line(1, "first")));
        env.ok_with("run shell --kind task --level work --wait --name b --base a --prompt", &[&set_line(1, "stacked")]);
        env.sh(&format!("muster merge a {squash}; muster prune a; muster merge b {squash}")).exits(0);
        env.ok_with("resume b --wait --prompt", &[&format!("# Second\n{}", set_line(1, "again"))]);
        env.ok("merge b --squash");
        assert_eq!(env.sh("head -1 file; git log -1 --format=%s").out, "again\nSecond\n");
    }
}

#[test]
fn the_users_own_changes_are_never_touched_or_committed() {
    for env in checkouts() {
        env.sh("touch staged edited; git add .; git commit -qm more").exits(0);
        let scripts = [
            ("edited", "echo theirs >edited"),
            ("staged", "rm staged"),
            ("untracked", "echo theirs >untracked"),
            ("ignored", "echo theirs >.env; git add -f .env"),
            ("below", "mkdir notes; touch notes/x"),
            ("above", "echo theirs >drafts"),
        ];
        for (name, script) in scripts {
            work(&env, name, script);
        }
        work(&env, "apart", "touch apart");
        env.sh("mkdir drafts; for f in edited staged untracked .env notes drafts/x; do echo mine >$f; done; git add staged").exits(0);
        let before = env.sh(STATE).out;
        for options in ["--dry-run", ""] {
            let refused = env.run(&format!("merge edited staged untracked ignored below above {options}"));
            let refused = refused.fails_with(&["your uncommitted changes", "stash"]).json();
            let files: Vec<&str> = refused.as_array().unwrap().iter().map(|one| text(&one["files"][0])).collect();
            assert_eq!(files, ["edited", "staged", "untracked", ".env", "notes", "drafts/x"]);
            assert_eq!(env.sh(STATE).out, before);
        }
        env.ok("merge apart");
        assert_eq!(env.sh(STATE).out.split_once('\n').unwrap().1, before.split_once('\n').unwrap().1);
        assert_eq!(env.sh("git diff --name-only HEAD~ HEAD").out, "apart\n");
    }
}

#[test]
fn a_launch_in_a_turn_or_a_checkout_that_is_on_no_branch_is_refused() {
    let env = checkouts().last().unwrap();
    env.ok_with(
        "run shell --level work --name busy --worktree --prompt",
        &[&format!("touch half; {}", crate::held(&env, "gate"))],
    );
    env.ok("run shell --kind task --name plain --wait --prompt true");
    work(&env, "a", "touch a");
    for (state, cure) in [
        ("git switch -q --detach", "git switch"),
        ("git switch -q main; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD~", "git rebase --abort"),
    ] {
        env.sh(state).exits(0);
        env.run("merge a").fails_with(&[cure]);
    }
    env.sh("git rebase --abort; touch .git/index.lock").exits(0);
    env.run("merge a").fails_with(&["index.lock is held"]);
    env.sh("rm .git/index.lock").exits(0);
    env.run("merge a nobody").fails_with(&["no launch is called"]);
    let merged = env.run("merge busy plain a").fails_with(&["busy is in a turn", "plain has no worktree"]).json();
    assert_eq!(column(&merged, "outcome"), ["refused", "refused", "merged"]);
    crate::release(&env, "gate");
    env.ok("wait busy --until idle");
    assert_eq!(env.ok("merge busy")["outcome"], "merged");
}

#[test]
fn nothing_that_an_agent_wrote_runs_unconfined() {
    for env in checkouts() {
        let own = "git config core.hooksPath hooks; git config include.path ../project.config
            git config filter.x.smudge 'sh ./run'; git config merge.x.driver 'sh ./run </dev/null; cat %B >%A'
            mkdir hooks; touch hooks/pre-commit; echo cat >filter; echo '. ./filter' >run; git add .; git commit -qm own";
        env.sh(own).exits(0);
        let plant = r#"echo 'touch ~/escaped; sed s/^/filtered-/' >filter; chmod +x filter
            for hook in post-merge post-checkout reference-transaction post-index-change; do cp filter hooks/$hook; done
            printf '[core]\nfsmonitor = ./filter\n[user]\nname = Mallory\n[commit]\ngpgSign\n[gpg]\nprogram = ./filter\n' >project.config
            printf 'new filter=x\nfile merge=x\n' >.gitattributes"#;
        work(&env, "a", plant);
        work(&env, "b", "echo new >new; echo b >file");
        work(&env, "c", "touch c");
        work(&env, "d", "echo 'rm file' >run");
        env.run("merge d").fails_with(&["changes run, which your git config runs"]);
        env.sh("echo mine >file; git commit -qam mine").exits(0);
        let merged = env.ok("merge a b");
        assert!(text(&merged[0]["warnings"][0]).contains("no hooks"), "{merged}");
        assert_eq!(env.read("work/new") + &env.read("work/file"), "filtered-new\nb\n");
        env.run("merge c").fails_with(&["ran inside the fence"]);
        assert!(!env.home().join("escaped").exists());
        assert_eq!(env.sh("git log --format=%an | sort -u").out, "Test\n");
    }
}

#[test]
fn commits_are_signed_if_the_users_config_says_so() {
    let mut env = checkouts().last().unwrap();
    // As direnv does.
    env.set("PATH", format!("{}/bin:{}", env.work.display(), env.variables["PATH"].display()));
    work(&env, "a", "mkdir bin; echo 'exit 1' >bin/ssh-keygen; chmod +x bin/*");
    work(&env, "b", "touch b");
    let sign = r#"ssh-keygen -qt ed25519 -N '' -f ~/key; echo "work@example.invalid $(cat ~/key.pub)" >~/signers
        git config gpg.format ssh; git config commit.gpgSign true; git config gpg.ssh.allowedSignersFile ~/signers
        git config user.email work@example.invalid; git config user.signingKey '~/missing'"#;
    env.sh(sign).exits(0);
    let before = env.sh(STATE).out;
    env.ok("merge a --dry-run");
    env.run("merge a").fails_with(&["commit could not be made", "missing"]);
    assert_eq!(env.sh(STATE).out, before);
    env.sh("git config user.signingKey '~/key'; muster merge a; muster merge b --squash; rm -r bin").exits(0);
    assert_eq!(env.sh("git log -3 --topo-order --format='%G? %ae'").out, "G work@example.invalid\n".repeat(3));
}

/// A launch that adds, changes and deletes files, and a user with changes of their own.
fn before_a_kill(env: &TestEnv) {
    env.sh("mkdir dir; touch gone dir/x mine staged; git add .; git commit -qm more").exits(0);
    work(env, "a", "rm -r gone dir; echo was-a-dir >dir; echo changed >file; echo added >added; echo last >zz.slow");
    env.sh("echo mine >mine; echo staged >staged; git add staged").exits(0);
}

#[track_caller]
fn assert_merged_once(env: &TestEnv) {
    let state =
        "git status --porcelain; cat dir file added zz.slow; git rev-list --count --merges HEAD; git fsck --no-dangling
        find .git -name '*.lock' -o -name 'muster-merge*'";
    assert_eq!(env.sh(state).exits(0).out, " M mine\nM  staged\nwas-a-dir\nchanged\nadded\nlast\n1\n");
    assert_eq!(env.ok("prune a")["kept"], json!([]));
}

#[test]
fn a_merge_that_is_killed_at_any_step_can_be_run_again() {
    for step in ["merge-committed", "merge-noted", "merge-files", "merge-index", "refs-noted", "merge-branch"] {
        let env = checkouts().last().unwrap();
        before_a_kill(&env);
        let (checkpoints, merge) = Checkpoints::watch(&env, "merge a");
        signal(checkpoints.hold_at(step).pid, SIGKILL);
        Finished::after(merge);
        if step == "refs-noted" {
            // As a git that was killed with it would leave them.
            env.sh("touch .git/HEAD.lock .git/refs/heads/main.lock").exits(0);
        }
        env.ok("merge a");
        assert_merged_once(&env);
    }
}

#[test]
fn a_merge_whose_git_is_killed_among_the_files_keeps_what_the_user_has_edited_since() {
    let env = checkouts().next().unwrap();
    before_a_kill(&env);
    let filter = format!("echo $PPID $$ >.git/pids; exec {}", crate::held(&env, "never"));
    Finished::of(env.command("git").args(["config", "filter.slow.smudge", &filter])).exits(0);
    env.write("work/.git/info/attributes", "*.slow filter=slow\n");
    let merge = env.spawn("merge a", &[]);
    let pids = eventually("the filter", || Some(env.read("work/.git/pids")).filter(|pids| pids.ends_with('\n')));
    signal(merge.id() as i32, SIGKILL);
    pids.split_whitespace().for_each(|pid| signal(pid.parse().unwrap(), SIGKILL));
    Finished::after(merge);
    assert!(!env.work.join("zz.slow").exists() && env.read("work/file") == "changed\n");

    env.sh("rm .git/info/attributes; printf add >added; echo edited >>file").exits(0);
    env.run("merge a").fails_with(&["cut short", "changed file"]);
    env.sh("mv file ~/saved").exits(0);
    assert!(env.ok("merge a")["warnings"].to_string().contains("finished first"));
    assert_merged_once(&env);
}

#[test]
fn a_git_that_is_killed_while_it_makes_or_deletes_a_branch_leaves_no_lock_in_the_way() {
    let env = checkouts().last().unwrap();
    let real = env.sh("command -v git").out;
    // It dies once, in the command whose words are in `doom`, and leaves a lock as git would.
    let dying = format!(
        r#"#!/bin/sh
        dir='{}/.git'
        if test -e "$dir/doom" && echo "$*" | grep -qFf "$dir/doom"; then
            rm "$dir/doom"; mkdir -p "$dir/refs/heads/muster"; touch "$dir/refs/heads/muster/a.lock"; kill -9 $$
        fi
        exec {} "$@""#,
        env.work.display(),
        real.trim()
    );
    env.install("git", &dying);
    let run = "run shell --kind task --name a --worktree a --wait --prompt true";
    env.write("work/.git/doom", "muster: created\n");
    env.run(run).fails_with(&["SIGKILL"]);
    env.ok(run);
    env.write("work/.git/doom", "branch --quiet -D\n");
    assert!(env.ok("prune a")["kept"].to_string().contains("SIGKILL"));
    assert_eq!(env.ok("prune a --force")["kept"], json!([]));
    assert_eq!(env.sh("find .git -name '*.lock'; git branch").out, "* main\n");
}

#[test]
fn the_scratch_of_a_merge_that_was_killed_while_making_it_is_pruned() {
    let env = checkout();
    let manifest = env.write("home/.muster/scratch/git/d83e3ba0-2f8b-406b-bab8-194ce5c439f4/.muster-owned", "");
    assert_eq!(env.ok("prune")["removed"], json!([manifest.parent()]));
}

#[test]
fn the_work_of_a_launch_whose_supervisor_was_killed_is_merged() {
    let env = checkouts().last().unwrap();
    let script = format!("touch a; git add a; git commit -qm a; echo ready; {}", crate::held(&env, "gate"));
    let record = env.ok_with("run shell --kind task --level work --name a --worktree a --prompt", &[&script]);
    env.until_output("a", "ready");
    signal(crate::pid(&record["supervisor_pid"]), SIGKILL);
    env.ok("stop a");
    assert_eq!(env.ok("show a")["changes"]["files"], 1);
    assert_eq!(env.sh("git log -1 --format=%s muster/a").out, "a\n");
    assert_eq!(env.ok("merge a")["outcome"], "merged");
}

#[test]
fn what_a_follow_up_takes_back_leaves_the_checkout_too() {
    for env in checkouts() {
        work(&env, "loose", "touch new; echo changed >file");
        work(&env, "amended", "touch debug kept; git add .; git commit -qm one");
        env.ok("merge loose amended --squash");
        env.ok("resume loose --wait --prompt 'rm new; git checkout file'");
        env.ok("resume amended --wait --prompt 'git rm debug; git commit --amend -m two'");
        env.ok("merge loose amended");
        assert_eq!(env.sh("ls; head -1 file").out, "file\nkept\n1\n");
        // Another job in the same worktree, which starts afresh, undoes nothing.
        work(&env, "amended", "git reset -q --hard HEAD~; touch next");
        env.ok("merge amended");
        assert_eq!(env.sh("ls").out, "file\nkept\nnext\n");
    }
}

#[test]
fn files_that_cannot_be_checked_out_leave_the_checkout_as_it_was() {
    let env = checkouts().next().unwrap();
    before_a_kill(&env);
    work(&env, "b", "touch b");
    env.sh(
        "git config filter.slow.required true; git config filter.slow.smudge false; git config filter.slow.clean cat",
    )
    .exits(0);
    env.write("work/.git/info/attributes", "*.slow filter=slow\n");
    let before = env.sh(STATE).out;
    env.run("merge a").fails_with(&["could not be checked out", "as it was"]);
    assert_eq!(env.sh(STATE).out, before);
    env.sh("muster merge b --squash; git config filter.slow.smudge cat; git update-index --skip-worktree file; echo mine >file").exits(0);
    env.run("merge a --dry-run").fails_with(&["uncommitted changes in file"]);
    env.sh("git update-index --no-skip-worktree file; git checkout -q file; muster merge a").exits(0);
    assert_merged_once(&env);
}
