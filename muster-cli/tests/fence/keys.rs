//! The keys under `[fence]`. The table has `namespace` and `landlock_abi`, and `choice` has `by`.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use muster_testbed::program;

use crate::linux::{abi, drop_root, is_granted, needs_namespace};
use crate::{bed, fenced, task};

#[test]
fn network_sets_the_default_and_the_flag_beats_it() {
    let Some(_) = program("socat") else { return };
    let (bed, server) = (bed(), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = format!("socat -u /dev/null TCP:{}", server.local_addr().unwrap());
    for (config, options, connects) in [
        ("", "--level read --network on", true),
        ("", "--level work --network off", false),
        ("network = 'on'", "--level read", true),
        ("network = 'on'", "--level work --network off", false),
        ("network = 'off'", "--level work", false),
        ("network = 'off'", "--level work --network on", true),
    ] {
        bed.config(&format!("[fence]\n{config}\n"));
        assert_eq!(fenced(&bed, options, &connect).code == 0, connects, "{config} {options}");
    }
}

#[test]
fn writable_grants_at_work_even_what_is_not_there_yet() {
    let bed = bed();
    bed.write("real/file", "");
    bed.sh("ln -s ../real ~/link").exits(0);
    bed.config("[fence]\nwritable = ['~/link', '~/.cache/tool']\n");
    fenced(&bed, "--level read", "! (echo >~/link/new)").exits(0);
    assert!(!bed.home().join(".cache").exists());
    let record =
        task(&bed, "shell --level work", "echo >~/link/new && echo >~/.cache/tool/new && ! (echo >~/.cache/new)");
    assert!(is_granted(&record, &bed.path("real")) && is_granted(&record, &bed.home().join(".cache/tool")));
}

#[test]
fn hide_covers_directories_and_files() {
    let mut bed = bed();
    for file in ["home/.ssh/key", "home/token", "work/.env", "work/open"] {
        bed.write(file, format!("{file}\n"));
    }
    bed.config(&format!("[fence]\nhide = ['~/.ssh', '~/token', '~/missing', '{}/.env']\n", bed.work.display()));
    drop_root(&mut bed);
    let Some(()) = needs_namespace(&bed) else { return };
    let ran = fenced(&bed, "--level work", "cat ~/.ssh/key ~/token .env open || rm .env || echo lost >.env").exits(0);
    assert_eq!((ran.out.as_str(), bed.read("work/.env").as_str()), ("work/open\n", "work/.env\n"));
}

#[test]
fn hide_holds_inside_a_directory_that_is_kept_visible() {
    let mut bed = bed();
    let Some(()) = needs_namespace(&bed) else { return };
    for file in ["home/token", "home/project/.env", "home/project/keys/one", "home/project/open"] {
        bed.write(file, format!("{file}\n"));
    }
    bed.work = bed.home().join("project");
    bed.config("[fence]\nhide = ['~', '~/project/.env', '~/project/keys']\n");
    for level in ["read", "work"] {
        let script = "echo >$TMPDIR/new; cat ~/token ~/.muster/config.toml .env keys/one open || true";
        assert_eq!(fenced(&bed, &format!("--level {level}"), script).exits(0).out, "home/project/open\n");
    }
}

#[test]
fn a_hidden_file_cannot_be_moved_into_the_next_launchs_sight() {
    let bed = bed();
    let Some(()) = needs_namespace(&bed) else { return };
    let file = bed.write("work/app/.env", "secret");
    bed.config(&format!("[fence]\nhide = ['{}']\n", file.display()));
    fenced(&bed, "--level work", "echo >app/new; ! mv app moved").exits(0);
    assert!(file.exists());
}

#[test]
fn sockets_lets_one_through() {
    let bed = bed();
    let Some(()) = program("socat").and(needs_namespace(&bed)) else { return };
    bed.write("home/agents/file", "");
    let _servers = ["chosen", "other"].map(|name| UnixListener::bind(bed.path("home/agents").join(name)).unwrap());
    // By hiding, as on an older kernel, and by Landlock alone where that can.
    let ways = ["landlock_abi = 8\nhide = ['~/agents']", "hide = ['~/agents']"];
    for way in ways.into_iter().chain((abi() >= 9).then_some("namespace = false")) {
        bed.config(&format!("[fence]\nsockets = ['~/agents/chosen']\n{way}\n"));
        let connects = |name| fenced(&bed, "", &format!("socat -u /dev/null UNIX:$HOME/agents/{name}")).code == 0;
        assert_eq!((connects("chosen"), connects("other")), (true, false), "{way}");
    }
}

#[test]
fn refuse_gaps_turns_an_open_gap_into_a_refusal() {
    let bed = bed();
    bed.config("[fence]\nrefuse_gaps = ['git-hooks']\n");
    task(&bed, "shell --level read", "true");
    bed.run("run shell --level work").fails_with(&["`git-hooks`", "refuse_gaps"]);
    bed.config("[fence]\nrefuse_gaps = ['unix-sockets']\nlandlock_abi = 8\n");
    fenced(&bed, "", "true").fails_with(&["`unix-sockets`", "refuse_gaps"]);
    bed.config("[fence]\nrefuse_gaps = ['unix-socket']\n");
    bed.run("run shell").fails_with(&["unix-sockets"]);
}
