//! The keys under `[fence]`. The table has `namespace` and `landlock_abi`, and `choice` has `by`.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use muster_testbed::program;

use crate::linux::{abi, drop_root, is_granted, needs_namespace};
use crate::{fenced, task, test_env};

#[test]
fn network_sets_the_default_and_the_flag_beats_it() {
    let Some(_) = program("socat") else { return };
    let (env, server) = (test_env(), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = format!("socat -u /dev/null TCP:{}", server.local_addr().unwrap());
    for (config, options, connects) in [
        ("", "--level read --network on", true),
        ("", "--level work --network off", false),
        ("network = 'on'", "--level read", true),
        ("network = 'on'", "--level work --network off", false),
        ("network = 'off'", "--level work", false),
        ("network = 'off'", "--level work --network on", true),
    ] {
        env.config(&format!("[fence]\n{config}\n"));
        assert_eq!(fenced(&env, options, &connect).code == 0, connects, "{config} {options}");
    }
}

#[test]
fn writable_grants_at_work_even_what_is_not_there_yet() {
    let env = test_env();
    env.write("real/file", "");
    env.sh("ln -s ../real ~/link").exits(0);
    env.config("[fence]\nwritable = ['~/link', '~/.cache/tool']\n");
    fenced(&env, "--level read", "! (echo >~/link/new)").exits(0);
    assert!(!env.home().join(".cache").exists());
    let record =
        task(&env, "shell --level work", "echo >~/link/new && echo >~/.cache/tool/new && ! (echo >~/.cache/new)");
    assert!(is_granted(&record, &env.path("real")) && is_granted(&record, &env.home().join(".cache/tool")));
}

#[test]
fn hide_covers_directories_and_files() {
    let mut env = test_env();
    for file in ["home/.ssh/key", "home/token", "work/.env", "work/open"] {
        env.write(file, format!("{file}\n"));
    }
    env.config(&format!("[fence]\nhide = ['~/.ssh', '~/token', '~/missing', '{}/.env']\n", env.work.display()));
    drop_root(&mut env);
    let Some(()) = needs_namespace(&env) else { return };
    let ran = fenced(&env, "--level work", "cat ~/.ssh/key ~/token .env open || rm .env || echo lost >.env").exits(0);
    assert_eq!((ran.out.as_str(), env.read("work/.env").as_str()), ("work/open\n", "work/.env\n"));
}

#[test]
fn hide_holds_inside_a_directory_that_is_kept_visible() {
    let mut env = test_env();
    let Some(()) = needs_namespace(&env) else { return };
    for file in ["home/token", "home/project/.env", "home/project/keys/one", "home/project/open"] {
        env.write(file, format!("{file}\n"));
    }
    env.work = env.home().join("project");
    env.config("[fence]\nhide = ['~', '~/project/.env', '~/project/keys']\n");
    for level in ["read", "work"] {
        let script = "echo >$TMPDIR/new; cat ~/token ~/.muster/config.toml .env keys/one open || true";
        assert_eq!(fenced(&env, &format!("--level {level}"), script).exits(0).out, "home/project/open\n");
    }
}

#[test]
fn a_hidden_file_cannot_be_moved_into_the_next_launchs_sight() {
    let env = test_env();
    let Some(()) = needs_namespace(&env) else { return };
    let file = env.write("work/app/.env", "secret");
    env.config(&format!("[fence]\nhide = ['{}']\n", file.display()));
    fenced(&env, "--level work", "echo >app/new; ! mv app moved").exits(0);
    assert!(file.exists());
}

#[test]
fn sockets_lets_one_through() {
    let env = test_env();
    let Some(()) = program("socat").and(needs_namespace(&env)) else { return };
    env.write("home/agents/file", "");
    let _servers_guard =
        ["chosen", "other"].map(|name| UnixListener::bind(env.path("home/agents").join(name)).unwrap());
    // By hiding, by the guard, and by Landlock alone where that can.
    let hiding = "landlock_abi = 8\nguard_sockets = false\nhide = ['~/agents']";
    let ways = [hiding, "landlock_abi = 8\nnamespace = false", "hide = ['~/agents']"];
    for way in ways.into_iter().chain((abi() >= 9).then_some("namespace = false")) {
        env.config(&format!("[fence]\nsockets = ['~/agents/chosen']\n{way}\n"));
        let connects = |name| fenced(&env, "", &format!("socat -u /dev/null UNIX:$HOME/agents/{name}")).code == 0;
        assert_eq!((connects("chosen"), connects("other")), (true, false), "{way}");
    }
}

#[test]
fn refuse_gaps_turns_an_open_gap_into_a_refusal() {
    let env = test_env();
    env.config("[fence]\nrefuse_gaps = ['git-hooks']\n");
    task(&env, "shell --level read", "true");
    env.run("run shell --level work").fails_with(&["`git-hooks`", "refuse_gaps"]);
    env.config("[fence]\nrefuse_gaps = ['unix-sockets']\nlandlock_abi = 8\nguard_sockets = false");
    fenced(&env, "", "true").fails_with(&["`unix-sockets`", "refuse_gaps"]);
    env.config("[fence]\nrefuse_gaps = ['unix-socket']\n");
    env.run("run shell").fails_with(&["unix-sockets"]);
}
