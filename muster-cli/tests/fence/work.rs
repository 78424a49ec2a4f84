//! Ordinary work at `work`, with no configuration.

use muster_testbed::{TestEnv, program};

use crate::agents::{attempt, world};
use crate::linux::{drop_root, is_granted};
use crate::{fenced, task, test_env, text};

const COMMIT: &str = "mkdir -p src; echo $$ >>src/new; git add -A; git commit -qm next";
/// Python that prints `7 8`.
const SHARE_MEMORY: &str = "import multiprocessing as m; from multiprocessing.shared_memory import SharedMemory as S
s = S(create=True, size=9); s.buf[0] = 7; t = S(s.name); print(t.buf[0], m.Pool(1).apply(abs, [-8])); s.unlink()";

/// Runs `check` as the caller and as a user, each with and without a namespace.
fn everywhere(check: impl Fn(&mut TestEnv)) {
    for (as_user, has_namespace) in [(false, true), (false, false), (true, true), (true, false)] {
        let mut env = test_env();
        env.init_git();
        if !has_namespace {
            env.config("[fence]\nnamespace = false\n");
        }
        if as_user {
            drop_root(&mut env);
        }
        check(&mut env);
    }
}

#[test]
fn git_works_in_a_checkout_and_from_a_directory_below_its_top() {
    everywhere(|env| {
        let script = format!(
            "{COMMIT}; git switch -qc topic; {COMMIT}; git switch -q main; git merge -q topic
            git branch -qd topic; echo >>file; git stash -q; git stash pop -q; git gc -q"
        );
        fenced(env, "--level work", &script).exits(0);
        fenced(env, "--level work --cwd src", "echo >other; git add .; git commit -qm below; ! (echo >../file)")
            .exits(0);
        fenced(env, "--level read", "git status --short; git log; ! git commit --allow-empty -m no").exits(0);
        assert_eq!(env.sh("git fsck >&2; git log --format=%s").exits(0).out, "below\nnext\nnext\nfirst\n");
    });
}

#[test]
fn git_commits_in_a_linked_worktree_and_the_checkout_stays_closed() {
    everywhere(|env| {
        env.sh("git worktree add -q ../linked -b topic/one; git pack-refs --all").exits(0);
        let closed = "for file in file .git/config .git/hooks/pre-commit .git/HEAD .git/index
            do if (echo >>../work/$file); then exit 1; fi; done";
        fenced(env, "--level work --cwd ../linked", &format!("{COMMIT}; {closed}")).exits(0);
        assert_eq!(env.sh("git fsck >&2; git log --format=%s topic/one").exits(0).out, "next\nfirst\n");
    });
}

#[test]
fn git_commits_in_a_submodule() {
    let env = test_env();
    env.init_git();
    env.sh("git clone -q . ../other; git -c protocol.file.allow=always submodule -q add $PWD/../other sub").exits(0);
    fenced(&env, "--level work --cwd sub", COMMIT).exits(0);
    assert_eq!(env.sh("git -C sub log --format=%s").out, "next\nfirst\n");
}

#[test]
fn a_git_file_that_names_another_repository_grants_nothing() {
    let env = test_env();
    env.init_git();
    env.sh("git worktree add -q ../linked").exits(0);
    for target in [".git", ".git/worktrees/linked"] {
        env.write("plain/.git", format!("gitdir: {}\n", env.work.join(target).display()));
        let plan = env.ok("run shell --level work --cwd ../plain --dry-run");
        assert!(is_granted(&plan, &env.path("plain")), "{plan}");
        assert!(
            !is_granted(&plan, &env.work.join(target)) && !is_granted(&plan, &env.work.join(".git/objects")),
            "{plan}"
        );
    }
}

#[test]
fn new_terminals_and_shared_memory_work() {
    let Some(_) = program("python3").and(program("tmux")) else { return };
    everywhere(|env| {
        let script = format!(
            "python3 -c '{SHARE_MEMORY}'
            tmux -S $TMPDIR/tmux new-session -d 'tty >name; tmux wait-for -S named' ';' wait-for named; cat name"
        );
        let said = fenced(env, "--level work", &script).exits(0).out;
        assert!(said.starts_with("7 8\n/dev/pts/"), "{said}");
    });
}

#[test]
fn a_server_on_loopback_is_reached_from_inside_and_outside() {
    let Some(_) = program("python3").and(program("curl")) else { return };
    let env = test_env();
    env.write("work/page", "served");
    let server = env.ok("run shell --level work --kind task --prompt 'python3 -um http.server --bind 127.0.0.1 0'");
    let said = env.until_output(text(&server["launch_id"]), "/)");
    let fetch = format!("curl -fsS {}page", said.split(['(', ')']).nth(1).unwrap());
    assert_eq!(env.sh(&fetch).exits(0).out, "served");
    assert_eq!(task(&env, "shell --level work", &fetch)["answer"], "served");
}

#[test]
fn each_agents_commands_have_terminals_shared_memory_and_loopback() {
    let Some(((env, _model), _)) = world().zip(program("python3")) else { return };
    let rest = "import os, socket; os.openpty(); server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname()); print('served')";
    env.write("work.py", format!("{SHARE_MEMORY}\n{rest}"));
    for options in ["claude --level unattended", "codex --level work", "opencode --level work"] {
        let record = attempt(&env, options, "%%run python3 ../work.py%%");
        assert!(text(&record["answer"]).contains("7 8\nserved"), "{record}");
    }
}
