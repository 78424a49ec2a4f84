//! Where a worktree starts, and looking at the work in it: `path`, `exec`, `changes`, ports and follow-ups.

use muster_testbed::Terminal;
use serde_json::json;

use crate::worktrees::{checkout, work};
use crate::{ask, column, test_env, text};

const TASK: &str = "run shell --kind task --level work --wait";

#[test]
fn a_worktree_starts_from_any_commit_branch_or_launch() {
    for kind in ["shared", "private"] {
        let env = checkout();
        env.config(&format!("[worktree]\ngit = '{kind}'"));
        let history = "git clone -q . ../far; (cd ../far; git switch -qc feature; echo far >file; git commit -qam far)
            git remote add origin ../far; git fetch -q origin; echo two >file; git commit -qam two; git tag -am v2 v2";
        env.sh(history).exits(0);
        work(&env, "other", "echo committed >file; git commit -qam other; echo uncommitted >file");
        let bases = [("HEAD~", "one"), ("v2", "two"), ("origin/feature", "far"), ("feature", "far")];
        for (base, content) in bases.into_iter().chain([("muster/other", "committed"), ("other", "uncommitted")]) {
            let record = env.ok(&format!("{TASK} --base {base} --prompt 'cat file'"));
            assert_eq!((text(&record["answer"]), &record["changes"]["files"]), (content, &json!(0)), "{kind} {base}");
        }
        let plan = env.ok("run shell --base HEAD~ --branch feature/ABC-1 --dry-run")["worktree"].clone();
        assert_eq!(format!("{}\n", text(&plan["base"])), env.sh("git rev-parse HEAD~").out);
        assert_eq!((text(&plan["git"]), text(&plan["branch"])), (kind, "feature/ABC-1"));

        env.ok(&format!("{TASK} --name named --branch feature/ABC-1 --prompt 'git commit -q --allow-empty -m named'"));
        assert_eq!(env.sh("git log -1 --format=%s feature/ABC-1").out, "named\n");
        assert_eq!(column(&env.ok("prune named")["kept"], "reason"), ["it has commits that no other branch has"]);
        let again = env.ok("resume named --wait --prompt 'git branch --show-current'");
        assert_eq!(again["answer"], "feature/ABC-1");
    }
}

#[test]
fn a_bad_start_names_the_cure_and_leaves_nothing_behind() {
    let env = checkout();
    env.sh("git branch taken; git commit -q --allow-empty -m two").exits(0);
    work(&env, "there", "true");
    let state = || env.sh("git for-each-ref; git worktree list; ls ~/.muster/worktrees/*; muster list").out;
    let refuses = |options: &str, words: &[&str]| {
        let before = state();
        env.run(&format!("run shell {options}")).fails_with(words);
        assert_eq!(state(), before, "{options}");
    };
    for git in ["--git shared", "--git private"] {
        refuses(&format!("{git} --base nowhere"), &["names no commit", "git fetch"]);
        refuses(&format!("{git} --base=--all"), &["names no commit"]);
        refuses(&format!("{git} --base HEAD:file"), &["names no commit"]);
        refuses(&format!("{git} --branch taken"), &["exists already", "--base taken"]);
        refuses(&format!("{git} --branch main"), &["is checked out"]);
        refuses(&format!("{git} --branch taken/below"), &["git branch -m taken"]);
        refuses(&format!("{git} --branch 'a b'"), &["not a name for a branch"]);
    }
    refuses("--worktree there --git private", &["exists, with shared git"]);
    refuses("--worktree there --branch other", &["exists, on the branch muster/there"]);
    refuses("--worktree there --base HEAD~", &["started from another commit"]);
    env.sh("git switch -q --detach").exits(0);
    refuses("--git private", &["detached HEAD", "--base HEAD"]);
    env.sh("git switch -q main; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD~").exits(0);
    refuses("--branch new", &["in the middle of a `git rebase`", "--abort"]);
    assert!(env.run("run shell --worktree").exits(0).err.contains("in the middle of a `git rebase`"));
    env.ok("run shell --git private --base main");
}

#[test]
fn a_worktree_that_cannot_be_checked_out_leaves_no_directory_branch_or_pin() {
    let env = checkout();
    env.sh("git config filter.x.required true; git config filter.x.smudge false; git config filter.x.clean cat")
        .exits(0);
    env.write("work/.git/info/attributes", "file filter=x\n");
    for git in ["shared", "private"] {
        env.run(&format!("run shell --git {git}")).fails_with(&["filter"]);
        assert_eq!(env.sh("git for-each-ref --format='%(refname)'; ls ~/.muster/worktrees/*").out, "refs/heads/main\n");
    }
}

#[test]
fn a_person_is_told_of_changes_that_stay_behind() {
    let env = checkout();
    assert_eq!(env.run(&format!("{TASK} --worktree --prompt true")).exits(0).err, "");
    env.sh("echo two >file; touch new .muster.toml").exits(0);
    let ran = env.run(&format!("{TASK} --git private --prompt true")).exits(0);
    assert_eq!(ran.err, "[muster] the checkout's uncommitted changes do not come along: file, new\n");
    assert_eq!(ran.json()["warnings"], env.ok("run shell --worktree --dry-run")["warnings"]);
}

#[test]
fn exec_has_the_launchs_directory_fence_caches_and_port_during_it_and_after_it() {
    let env = checkout();
    env.sh("mkdir sub ../extra; touch sub/f; git add .; git commit -qm sub").exits(0);
    let record = env.ok("run shell --level work --name a --git private --cwd sub --writable ../extra");
    assert_eq!(env.run("path a").out, format!("{}\n", text(&record["cwd"])));
    assert_eq!(env.ok("path a --format json")["path"], record["cwd"]);
    let look = format!(
        "echo $PWD $MUSTER_PORT $npm_config_cache; for d in .. {} ~ {}; do touch $d/x 2>/dev/null && echo yes || echo no; done",
        env.path("extra").display(),
        env.work.display()
    );
    let agents = ask(&env, "a", &look);
    assert!(agents.ends_with("yes\nyes\nno\nno"), "{agents}");
    for _ in ["during", "after"] {
        assert_eq!(env.run_with("exec a -- sh -c", &[&look]).exits(0).out.trim(), agents);
        env.ok("stop a");
    }
    env.run("exec a -- sh -c 'exit 7'").exits(7);
    env.run("exec a -- sh -c 'kill -TERM $$'").exits(143);
    env.run("exec a -- no-such-program").fails_with(&["no-such-program"]);
    let terminal =
        Terminal::open(&env, "muster exec a -- sh -c 'test -t 0 && stty size && read line && echo got-$line'");
    terminal.until("24 80");
    assert!(env.run("prune a --force").out.contains("a command is using it"));
    terminal.write("it\r");
    assert!(terminal.until("[exit 0]").contains("got-it"));

    env.run("exec a -- sh -c 'touch y; git add -A; git commit -qm by-hand'").exits(0);
    assert_eq!(
        env.sh("git log -1 --format=%s $(git for-each-ref --format='%(refname)' refs/heads/muster)").out,
        "by-hand\n"
    );
    assert_eq!(env.ok("show a")["changes"]["files"], 2);
}

#[test]
fn exec_is_as_confined_as_its_launch() {
    let env = test_env();
    for (level, code) in [("read", 1), ("work", 0), ("normal", 0)] {
        env.ok(&format!("run shell --kind task --wait --prompt true --name {level} --level {level}"));
        env.run(&format!("exec {level} -- touch x")).exits(code);
        env.run(&format!("exec {level} -- touch ../x")).exits(i32::from(level != "normal"));
    }
    env.sh("mkdir sub; muster run shell --kind task --wait --prompt true --name moved --level work --cwd sub").exits(0);
    env.sh("rmdir sub; ln -s ~ sub").exits(0);
    env.run("exec moved -- touch x").fails_with(&["leads to another directory"]);
}

#[test]
fn changes_are_on_the_record_when_a_turn_is_over_and_are_listed_without_git() {
    let mut env = checkout();
    env.ok("run shell --level work --name a --worktree");
    ask(&env, "a", "seq 3 >file; git commit -qam three; printf '\\0' >binary");
    assert_eq!(env.ok("show a")["changes"], json!({"files": 2, "insertions": 3, "deletions": 1}));
    let first = env.ok("run shell --level work --name b --git private --wait --prompt 'rm file'");
    assert_eq!(first["changes"], json!({"files": 1, "insertions": 0, "deletions": 1}));
    env.set("PATH", env.path("nothing"));
    let listed = env.run("list --format human").exits(0).out;
    assert!(["CHANGES", "2 +3 -1", "1 +0 -1"].iter().all(|part| listed.contains(part)), "{listed}");
    env.set("PATH", std::env::var_os("PATH").unwrap());
}

#[test]
fn what_a_filter_leaves_running_ends_with_the_launch() {
    let env = checkout();
    let plant = format!(
        "git config filter.x.clean '{} </dev/null >/dev/null 2>&1 & cat'; echo '* filter=x' >.gitattributes; echo two >file",
        crate::held(&env, "never")
    );
    let record = env.ok_with(&format!("{TASK} --git private --prompt"), &[&plant]);
    assert_eq!(record["changes"]["files"], 2);
    env.assert_nothing_left();
}

#[test]
fn each_live_launch_in_a_worktree_has_ten_ports_of_its_own() {
    let env = checkout();
    env.config("max_concurrent = 20\n[worktree]\nsetup = 'echo $MUSTER_PORT >port'");
    assert!(env.ok("run shell")["port"].is_null());
    let starting: Vec<_> =
        (0..6).map(|n| env.spawn(&format!("run shell --host pty --name w{n} --worktree w{n}"), &[])).collect();
    let port = |child| muster_testbed::Finished::after(child).exits(0).json()["port"].as_u64().unwrap();
    let ports: Vec<u64> = starting.into_iter().map(port).collect();
    for (index, port) in ports.iter().enumerate() {
        assert!(ports[..index].iter().all(|other| other.abs_diff(*port) >= 10), "{ports:?}");
    }
    assert_eq!(ask(&env, "w0", "echo $MUSTER_PORT $(cat port)"), format!("{0} {0}", ports[0]));

    env.ok("stop w0");
    let _server_guard = std::net::TcpListener::bind(("127.0.0.1", ports[0] as u16 + 9)).unwrap();
    assert!(!ports.contains(&env.ok("resume w0")["port"].as_u64().unwrap()));
}

#[test]
fn a_follow_up_goes_on_in_the_same_worktree_and_conversation() {
    let mut env = checkout();
    let Some(model) = env.with_agents() else { return };
    for (agent, kind) in
        [("claude", "--kind task"), ("codex", "--kind task"), ("opencode", "--kind task"), ("codex", "--once")]
    {
        let first =
            env.ok(&format!("run {agent} {kind} --name a --level work --git private --wait --prompt 'remember zebra'"));
        let again = format!("%%say again {agent} {kind}%%");
        let second = env.ok_with("resume a --wait --prompt", &[&again]);
        assert!(model.heard(&again).body.to_string().contains("remember zebra"));
        for field in ["kind", "cwd", "state"] {
            assert_eq!(second[field], first[field]);
        }
        assert_eq!(second["follows"], first["launch_id"]);
        assert_eq!(env.ok("prune a")["launches"].as_array().unwrap().len(), 2);
    }
}
