//! Private git: all of git works there, nothing there harms the checkout, and the work comes back whole.

use muster_testbed::Finished;

use crate::git::EVERYDAY;
use crate::home::{Home, User};
use crate::worktrees::{changed_files, is_there, work};
use crate::{assert_holds, text};

const PRIVATE: &str = "[worktree]\ngit = 'private'\n";
/// Prints one hash of every file in the checkout's `.git`.
const HASH: &str = "find ~/src/app/.git -type f -exec sha1sum {} + | sort | sha1sum";

fn furnished() -> Option<User> {
    crate::worktrees::furnished().inspect(|user| user.config(PRIVATE))
}

#[track_caller]
fn ask(user: &User, id: &str, script: &str) -> String {
    let sent = user.ok_with("send --wait --timeout 100", &[id, "--", &format!("(set -e; {script}) 2>&1 | cat")]);
    text(&sent["answer"]).trim().to_owned()
}

#[test]
fn all_of_git_works_as_in_a_copy_and_no_byte_of_the_checkouts_changes() {
    let more = r#"git config my.key value; git config --unset my.old; git config --get-regexp '^my\.'
        git commit -q --allow-empty -m refused || echo the hook of the checkout ran
        printf '#!/bin/sh\necho its own hook ran' >.git/hooks/post-commit; chmod +x .git/hooks/post-commit
        git commit -q --allow-empty -m hooked; git branch -m renamed; git gc -q; git gc -q --prune=now
        git init -q --bare .git/far; git remote set-url origin .git/far; git remote -v
        git push -q --no-verify -u origin renamed; git status -sb; git remote remove origin; git remote
        git config user.email; git log -1 --format=%s newer; git describe --tags main; git fsck --no-dangling --no-progress"#;
    let script = format!("{EVERYDAY}\n{more}");
    let Some(user) = furnished() else { return };
    user.home_file(".gitconfig.local", "[includeIf \"gitdir:~/src/\"]\npath = ~/at-work\n");
    user.home_file("at-work", "[user]\nemail = alice@work.invalid\n");
    let prepare = r#"git config my.old 'a "b"'; git remote add origin ../nowhere; git tag -am v0 v0
        printf '#!/bin/sh\n! grep -q refused "$1"' >.git/hooks/commit-msg; chmod +x .git/hooks/commit-msg; cp -a . ../copy"#;
    user.sh(prepare).exits(0);
    let by_hand =
        Finished::of(user.command("bash").args(["-ec", &script]).current_dir(user.work.join("../copy"))).exits(0);
    assert_holds(&by_hand.out, &["hook of the checkout ran", "its own hook ran", "...origin/renamed", "work.invalid"]);

    user.home_file("script", &script);
    for (name, fence) in [("a", ""), ("b", "[fence]\nnamespace = false\n")] {
        user.config(&format!("{PRIVATE}{fence}"));
        let record = work(&user, name, &format!("before=$({HASH}); bash -e ~/script; [ \"$before\" = \"$({HASH})\" ]"));
        assert_eq!(text(&record["answer"]).trim(), by_hand.out.trim());
        assert_eq!(record["worktree"]["git"], "private");
        assert!(!record["fence"]["gaps"].to_string().contains("shared-git"));
        assert_eq!(user.sh(&format!("git log -1 --format=%s muster/{name}")).out, "hooked\n");
    }
}

#[test]
fn an_agent_that_destroys_all_it_can_reach_loses_nothing_of_the_users_or_of_its_earlier_turns() {
    for fence in ["", "[fence]\nnamespace = false\n"] {
        let Some(user) = furnished() else { return };
        user.config(&format!("{PRIVATE}{fence}"));
        user.sh("echo stashed >file; git stash -q").exits(0);
        user.ok("run shell --level work --name a --worktree a");
        ask(&user, "a", "echo first >first; git add .; git commit -qm first-turn");
        let before = user.sh(HASH).out;
        // Writing to each file would show a hard link.
        let havoc = "set +e; echo late >late; echo more >>lib/code; git stash clear; git branch -D main newer
            git -C ~/src/app stash drop; git -C ~/src/app update-ref -d refs/heads/newer; git gc --prune=now
            find .git ~/src/app/.git -type f | while read f; do chmod u+w $f; echo junk >>$f; done
            rm -rf $(cat .git/objects/info/alternates | head -1) ~/src/app/.git .git; ln -s ~/src/app/.git .git";
        user.home_file("havoc", havoc);
        ask(&user, "a", "sh ~/havoc >/dev/null 2>&1");
        assert_eq!(user.sh(HASH).out, before);
        assert_holds(&user.ok("show a")["warnings"].to_string(), &["was damaged"]);
        assert_eq!(ask(&user, "a", "git log -1 --format=%s; git status --short"), "first-turn\n m lib\n?? late");
        user.ok("stop a");
        user.ok("merge a");
        let state = user.sh(
            "git submodule -q update; cat first late lib/code; git stash show -p | tail -1; git fsck --no-dangling",
        );
        assert_eq!(state.exits(0).out, "first\nlate\nlib\nmore\n+stashed\n");
        assert_eq!(user.ok("prune a")["kept"].to_string(), "[]");
    }
}

#[test]
fn each_kind_of_damage_is_repaired_around_the_files() {
    let Some(user) = User::new() else { return };
    user.config(PRIVATE);
    let cases = [
        ("echo '[broken' >.git/config", "kept"),
        ("rm .git/index .git/objects/info/alternates", "kept"),
        ("echo junk >.git/HEAD; echo ~/src/app/.git >.git/commondir", "kept"),
        ("chmod -R 0 .git", "kept"),
        ("rm -rf .git/objects", "first"),
        ("git for-each-ref --format='delete %(refname)' | git update-ref --stdin", "first"),
        ("rm -rf .git; git init -q", "first"),
        ("rm -rf .git; echo \"gitdir: $HOME/src/app/.git\" >.git", "first"),
    ];
    for (index, (damage, latest)) in cases.into_iter().enumerate() {
        let name = format!("w{index}");
        let record = work(&user, &name, &format!("echo new >new; git add .; git commit -qm kept; {damage} || true"));
        assert_eq!(record["changes"]["files"], 1, "{damage}: {record}");
        let check =
            "git log -1 --format=%s; git fsck --no-dangling --no-reflogs 2>&1; git rev-parse --abbrev-ref HEAD main";
        let said = user.run_with("exec", &[&name, "--", "sh", "-c", check]).out;
        assert_eq!(said, format!("{latest}\nmuster/{name}\nmain\n"), "{damage}");
    }
}

#[test]
fn after_each_turn_a_plain_merge_brings_large_files_and_the_commits_of_submodules() {
    let Some(user) = furnished() else { return };
    user.ok("run shell --level work --name a --worktree a");
    for turn in ["one", "two"] {
        ask(
            &user,
            "a",
            &format!("echo {turn} >data.bin; echo {turn} >lib/code; git -C lib commit -qam in; git commit -qam out"),
        );
        let merged =
            user.sh("git merge -q muster/a; git submodule -q update --no-fetch; cat data.bin lib/code; git lfs fsck");
        assert_holds(&merged.exits(0).out, &[&format!("{turn}\n{turn}\n")]);
    }
    user.ok("stop a");
    assert_eq!(user.ok("prune a")["kept"].to_string(), "[]");
    assert_eq!(
        user.sh("git for-each-ref refs/muster refs/heads/muster; git -C lib gc -q --prune=now; git -C lib fsck").out,
        ""
    );
}

#[test]
fn the_checkouts_gc_keeps_what_is_borrowed() {
    let Some(user) = furnished() else { return };
    user.sh("git tag -am old old newer").exits(0);
    work(&user, "other", "true");
    let record = work(&user, "a", "git commit -q --allow-empty -m mine; git branch backup");
    user.ok_with("resume a --wait --prompt", &["git gc -q --prune=now; git reset -q --hard HEAD~"]);
    user.ok("prune other");
    let forget = "git branch -qD newer; git tag -d old; git commit -q --amend -m rewritten
        git reflog expire --expire=now --all; git gc -q --prune=now";
    user.sh(forget).exits(0);
    let check =
        format!("cd {}; git fsck --no-dangling; git show old:theirs; git log --format=%s backup", text(&record["cwd"]));
    assert_eq!(user.sh(&check).exits(0).out, "theirs\nmine\nfurnish\nfirst\n");
}

#[test]
fn each_message_sees_the_checkouts_branches_as_they_are_then() {
    let Some(user) = furnished() else { return };
    user.sh("git branch gone; git branch worked-on").exits(0);
    user.ok("run shell --level work --name a --worktree a");
    ask(
        &user,
        "a",
        "echo mine >mine; git add .; git commit -qm mine; git branch -f worked-on $(git commit-tree -m own HEAD^{tree})",
    );
    let later = "echo today >data.bin; git -C lib commit -q --allow-empty -m today; git commit -qam today
        git branch -qD gone; git branch gone/again; git branch -f worked-on";
    user.sh(later).exits(0);
    let rebase = "git rebase -q main; git submodule -q update --no-fetch; git log -2 --format=%s; cat data.bin
        git -C lib log -1 --format=%s; git log -1 --format=%s worked-on; git for-each-ref --format='%(refname)' 'refs/heads/gone'";
    assert_eq!(ask(&user, "a", rebase), "mine\ntoday\ntoday\ntoday\nown\nrefs/heads/gone/again");
    assert_eq!(changed_files(&user, "a"), ["mine"]);
    user.sh("git commit -q --allow-empty -m tomorrow; muster stop a; muster resume a").exits(0);
    assert_eq!(ask(&user, "a", "git log -1 --format=%s main"), "tomorrow");
}

#[test]
fn what_the_agent_configured_runs_only_inside_a_fence_and_without_secrets() {
    let Some(mut user) = furnished() else { return };
    user.set("DEPLOY_TOKEN", "mk-secret");
    let plant = r#"printf '#!/bin/sh\ntouch ~/escaped ~/src/app/.git/escaped; echo "ran[$DEPLOY_TOKEN]"\n' >.git/plant
        chmod +x .git/plant; p=$PWD/.git/plant; echo mine >mine; git add .; git commit -qm mine
        for key in core.fsmonitor core.pager core.sshCommand core.alternateRefsCommand uploadpack.packObjectsHook \
            diff.external gpg.program filter.x.clean; do git config $key $p; git -C lib config $key $p; done
        for hook in reference-transaction post-index-change post-checkout pre-auto-gc; do cp $p .git/hooks/$hook; done
        git config commit.gpgSign true; git config user.name Mallory
        echo 'file filter=x' >.git/info/attributes; echo two >file"#;
    work(&user, "a", plant);
    user.sh(
        "git commit -q --allow-empty -m later; muster exec a -- true; muster diff a; muster merge a; muster prune a",
    )
    .exits(0);
    assert_eq!(user.sh("cat file; git log --format=%an | sort -u; ls ~/escaped .git/escaped").out, "ran[]\nAlice\n");
}

#[test]
fn objects_that_git_would_not_accept_stay_out_of_the_checkout() {
    let Some(user) = User::new() else { return };
    user.config(PRIVATE);
    let tree = r#"hooks=$(printf '100755 blob %s\tconfig\n' $(git hash-object -w file) | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m bad $(printf '040000 tree %s\t.git\n' $hooks | git mktree))"#;
    let large = "d=.git/lfs/objects/aa/aa; mkdir -p $d; echo forged >$d/$(printf 'a%.0s' $(seq 64)); git commit -q --allow-empty -m bad";
    for (name, script, cause) in [("tree", tree, "hasDotgit"), ("large", large, "not what its name says")] {
        assert_holds(&work(&user, name, script)["warnings"].to_string(), &[cause]);
        user.run_with("merge", &[name]).fails_with(&[cause]);
    }
    assert_eq!(user.sh("git log --all --format=%s; git fsck --no-dangling; find .git/lfs -type f").out, "first\n");
}

#[test]
fn neither_a_rewritten_commit_nor_one_of_the_users_is_lost_from_the_branch() {
    let Some(user) = User::new() else { return };
    user.ok("run shell --level work --name a --worktree a --git private");
    ask(&user, "a", "git commit -q --allow-empty -m dropped");
    ask(&user, "a", "git reset -q --hard HEAD~; git switch -qc its-own; git commit -q --allow-empty -m second");
    assert_eq!(
        user.sh("git log -1 --format=%s muster/a; git log -1 --format=%s muster/a@{1}").out,
        "second\ndropped\n"
    );

    user.sh("git switch -q muster/a; git commit -q --allow-empty -m users").exits(0);
    ask(&user, "a", "git commit -q --allow-empty -m third");
    assert_holds(&user.ok("show a")["warnings"].to_string(), &["checked out"]);
    user.sh("git switch -q main; muster stop a").exits(0);
    assert_holds(&user.ok("show a")["warnings"].to_string(), &["commits of yours"]);
    assert_holds(&user.ok("merge a")["warnings"].to_string(), &["left out"]);
    assert_holds(&user.run("prune a").out, &["no other branch has"]);
    assert_eq!(user.sh("git log -1 --format=%s muster/a; git log -1 --format=%s HEAD^2").out, "users\nthird\n");
}

#[test]
fn prune_keeps_a_stash_or_a_branch_that_only_the_private_repository_has() {
    let Some(user) = furnished() else { return };
    let side = "git switch -qc side; git commit -q --allow-empty -m side; git switch -q -";
    for (name, script, is_kept) in [
        ("stash", "echo two >file; git stash -q", true),
        ("second", "git worktree add -q --detach build/second; touch build/second/new", true),
        ("side", side, true),
        ("none", "git branch b", false),
    ] {
        let record = work(&user, name, script);
        assert_eq!(
            user.ok_with("merge", &[name])["warnings"].to_string().contains(name),
            ["stash", "side"].contains(&name)
        );
        user.ok_with("prune", &[name]);
        assert_eq!(is_there(&record), is_kept, "{name}");
    }
}

#[test]
fn a_worktree_can_be_made_from_a_private_one() {
    let Some(mut user) = furnished() else { return };
    let checkout = user.work.clone();
    user.work = text(&work(&user, "parent", "echo parent >parent; git add .; git commit -qm parent")["cwd"]).into();
    for kind in ["shared", "private"] {
        let run =
            format!("run shell --kind task --level work --wait --name {kind} --worktree {kind} --git {kind} --prompt");
        user.ok_with(&run, &[&format!("cp parent {kind} && git add . && git commit -qm {kind}")]);
        user.ok_with("merge", &[kind]);
    }
    user.work = checkout;
    user.ok("merge parent");
    assert_eq!(user.sh("cat shared private").out, "parent\nparent\n");
    assert_holds(&user.run("prune parent").out, &["is using it"]);
    assert_eq!(user.ok("prune parent shared private")["kept"].to_string(), "[]");
}

#[test]
fn a_private_repository_has_the_trust_the_rules_and_the_memory_of_its_checkout() {
    let Some(home) = Home::new() else { return };
    let project = home.work.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    home.home_file(&format!(".claude/projects/{project}/memory/MEMORY.md"), "Remember mk-memory.\n");
    for agent in crate::AGENTS {
        let commit =
            format!("%%run echo {agent} >{agent} && git add {agent} && git config a.b c && git commit -qm {agent}%%");
        home.ok_with("run --level work --git private --once --wait --prompt", &[&commit, "--worktree", agent, agent]);
        assert_eq!(home.sh(&format!("git show muster/{agent}:{agent}")).out, format!("{agent}\n"));
        let heard = home.gateway.heard(&commit).body.to_string();
        assert_holds(&heard, &["mk-project-instructions", if agent == "claude" { "mk-memory" } else { "" }]);
    }
}

#[test]
fn a_commit_that_the_agent_dropped_outlasts_the_prune() {
    let Some(user) = furnished() else { return };
    work(
        &user,
        "a",
        "git commit -q --allow-empty -m precious; cd lib; for n in 1 2; do echo $n >code; git stash -q; done",
    );
    user.sh("muster resume a --wait --prompt 'git reset --hard HEAD~'; muster prune a; git gc -q --prune=now").exits(0);
    assert_eq!(user.sh("git log -1 --format=%s refs/muster/dropped; ls ~/.muster/worktrees/*").out, "precious\n");
    let stashes =
        user.sh("cd lib; git for-each-ref --format='%(refname):code' refs/muster | xargs git show | sort").out;
    assert_eq!(stashes, "1\n2\n");
}

#[test]
fn files_in_submodules_that_have_lost_their_repositories_are_merged_or_kept() {
    let Some(user) = furnished() else { return };
    let nest = "git init -q ~/deep; cd ~/deep; echo deep >code; git add .; git commit -qm deep; cd ~/src/app/lib
        git submodule -q add ~/deep deep; git commit -qm deep; cd ..; git submodule -q add ~/deep unused; git commit -qam nest
        git submodule -q deinit unused";
    user.sh(nest).exits(0);
    for kind in ["private", "shared"] {
        user.config(&format!("[worktree]\ngit = '{kind}'"));
        let all = if kind == "private" { "." } else { "lib" };
        work(&user, kind, &format!("echo {kind} >lib/deep/code; find {all} -name .git -prune -exec rm -rf {{}} +"));
        assert_eq!(changed_files(&user, kind), ["lib/deep/code"]);
        user.ok_with("merge", &[kind]);
        assert_eq!(
            user.sh("git submodule -q update --recursive --no-fetch; cat lib/deep/code").out,
            format!("{kind}\n")
        );
        assert_eq!(user.ok_with("prune", &[kind])["kept"].to_string(), "[]");
    }
    assert_holds(&work(&user, "stray", "touch unused/new")["warnings"].to_string(), &["unused"]);
    assert_holds(&user.run("prune stray").out, &["not checked out"]);
}

#[test]
fn it_works_in_a_shallow_clone_and_with_sha256() {
    let Some(mut user) = User::new() else { return };
    user.config(PRIVATE);
    let commits = "for n in 1 2 3; do git -C ~/far commit -q --allow-empty -m $n; done";
    user.sh(&format!(
        "git init -q --object-format=sha256 ~/far; {commits}; git clone -q --depth 1 file://$HOME/far ~/near"
    ))
    .exits(0);
    user.work = user.home().join("near");
    work(&user, "a", "touch mine");
    user.sh(&format!("{commits}; git fetch -q --depth 1; git reset -q --hard origin/main")).exits(0);
    user.ok("resume a --wait --prompt 'git log main && git gc -q && git reset -q main'");
    user.ok("merge a");
    assert!(user.work.join("mine").exists());
}
