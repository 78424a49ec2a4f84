//! Each launch's private directory, from its making to its removal.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use muster_testbed::{TestEnv, does_not_apply, eventually, program, signal};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{fenced, task, test_env, text, texts};

const MANIFEST: &str = ".muster-owned";

fn dir_of(env: &TestEnv, record: &Value) -> PathBuf {
    env.muster_home().join("scratch/shell").join(text(&record["launch_id"]))
}

/// The directory of a `muster sandbox` that was killed. No record knows of it.
fn abandoned(env: &TestEnv) -> PathBuf {
    let mut child =
        env.muster("sandbox --level work -- sh -c", &["echo $MUSTER_SCRATCH >at.new; mv at.new at; exec cat"]);
    let mut child = child.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let said = eventually("the command to start", || fs::read_to_string(env.work.join("at")).ok());
    fs::remove_file(env.work.join("at")).unwrap();
    let dir = Path::new(said.trim()).canonicalize().unwrap().parent().unwrap().to_owned();
    assert_eq!(env.ok("prune")["removed"].as_array().unwrap().iter().find(|path| **path == json!(dir)), None);
    child.kill().unwrap();
    child.wait().unwrap();
    dir
}

#[test]
fn it_is_private_and_its_link_is_short_and_stable_under_a_long_home() {
    let Some(_) = program("socat") else { return };
    let mut env = test_env();
    env.set("HOME", env.path("h".repeat(120)));
    fs::create_dir(env.home()).unwrap();
    let record = env.ok("run shell --name one");
    let said = |command| text(&env.ok_with("send one --wait", &[command])["answer"]).trim().to_owned();
    let variables = said("printenv MUSTER_SCRATCH TMPDIR XDG_RUNTIME_DIR");
    let dir = dir_of(&env, &record);
    assert_eq!(variables.lines().count(), 3);
    for path in variables.lines().map(Path::new) {
        // At most 48 bytes where it usually is, below the longest name for /tmp.
        let usual = Path::new("/private/tmp").join(path.strip_prefix(env.path("")).unwrap());
        assert!(usual.as_os_str().len() <= 48 && path.canonicalize().unwrap().starts_with(&dir), "{path:?}");
        assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o700);
    }
    let manifest: Value = serde_json::from_str(&env.read(dir.join(MANIFEST))).unwrap();
    assert_eq!((&manifest["launch_id"], dir.metadata().unwrap().mode() & 0o777), (&record["launch_id"], 0o700));

    let bind = "for d in $TMPDIR $XDG_RUNTIME_DIR; do socat UNIX-LISTEN:$d/s /dev/null & \
                socat -u /dev/null UNIX-CONNECT:$d/s,retry=200,interval=0.05 && echo bound; done 2>/dev/null | cat";
    assert_eq!(said(bind), "bound\nbound");
    assert_ne!(text(&task(&env, "shell", "printenv TMPDIR")["answer"]).trim(), said("printenv TMPDIR"));
    assert_eq!(said("printenv MUSTER_SCRATCH TMPDIR XDG_RUNTIME_DIR"), variables);
    env.ok("stop one");
    assert!(!dir.exists());
    env.assert_nothing_left();
}

#[test]
fn it_goes_however_the_launch_ends_and_takes_nothing_else_along() {
    let mut env = test_env();
    env.write("precious/file", "kept");
    env.config(
        "[runtimes.broken]\ncommand = ['sh', '-c', 'echo >$TMPDIR/file && echo wrote; exit 1']\nready = '^>$'\n",
    );
    #[cfg(target_os = "linux")]
    crate::linux::drop_root(&mut env);
    env.set("PRECIOUS", env.path("precious"));
    let mess = "cd $TMPDIR && ln -s $PRECIOUS link && mkdir -p a/b && echo >a/b/file && chmod 0 a/b a";
    assert!(task(&env, "shell", mess)["scratch"].is_null());
    env.run_with("run shell --kind task --wait --prompt", &["exit 4"]).exits(1);
    env.run("run broken").fails_with(&["wrote"]);
    fenced(&env, "", mess).exits(0);
    env.assert_nothing_left();
    assert_eq!(env.read("precious/file"), "kept");
}

#[test]
fn keep_holds_it_for_the_time_that_was_set_at_the_launch() {
    let env = test_env();
    env.config("[scratch]\nkeep = '1d'\n");
    let long = task(&env, "shell", "echo kept >$TMPDIR/note");
    env.config("[scratch]\nkeep = '1s'\n");
    let short = dir_of(&env, &task(&env, "shell", "true"));
    env.config("");
    eventually("a later launch to remove what has expired", || {
        task(&env, "shell", "true");
        (!short.exists()).then_some(())
    });
    let pruned = env.ok("prune");
    assert!(text(&pruned["kept"][0]["reason"]).contains("[scratch] keep"), "{pruned}");
    assert!(Path::new(text(&long["scratch"])).starts_with(dir_of(&env, &long)), "{long}");
    assert_eq!(env.read(dir_of(&env, &long).join("w/tmp/note")), "kept\n");
    env.ok_with("prune", &[text(&long["launch_id"])]);
    env.assert_nothing_left();
}

#[test]
fn only_an_unconfined_launch_can_do_without() {
    let env = test_env();
    let has_scratch =
        |level| task(&env, &format!("shell --level {level}"), "echo ${MUSTER_SCRATCH:+yes}")["answer"].clone();
    assert_eq!(text(&has_scratch("normal")).trim(), "yes");
    env.config("[scratch]\nenabled = false\n");
    assert_eq!([text(&has_scratch("normal")).trim(), text(&has_scratch("read")).trim()], ["", "yes"]);
}

#[test]
fn prune_finds_what_a_crash_left_whatever_the_config_says() {
    let env = test_env();
    for config in ["[scratch]\nenabled = false\nkeep = '1d'\n", "not toml"] {
        env.config("");
        let unrecorded = abandoned(&env);
        let record = env.ok("run shell");
        signal(record["supervisor_pid"].as_i64().unwrap() as i32, Signal::SIGKILL);
        env.until(text(&record["launch_id"]), |record| record["end_reason"] == "lost");
        let scratch = || fs::read_dir(env.muster_home().join("scratch/shell")).unwrap().count();
        assert_eq!(scratch(), 2);
        env.config(config);
        assert!(texts(&env.ok("prune --dry-run")["removed"]).contains(&unrecorded.to_str().unwrap()));
        assert!(unrecorded.exists());
        env.ok("prune");
        assert_eq!(scratch(), 0);
        env.assert_nothing_left();
    }
}

/// Has `prune` spare a real leftover after `spoil`, and remove it after `mend`. Both see it as `$D`.
#[track_caller]
fn check_spared(spoil: &str, reason: &str, mend: &str) {
    let mut env = test_env();
    let dir = abandoned(&env);
    env.set("D", &dir);
    env.sh(spoil).exits(0);
    let pruned = env.ok("prune");
    assert_eq!(pruned["removed"], json!([]), "{spoil}");
    assert!(text(&pruned["kept"][0]["reason"]).contains(reason), "{spoil}: {pruned}");
    env.sh(mend).exits(0);
    assert!(dir.join("w/tmp").exists());
    assert_eq!(env.ok("prune")["removed"], json!([dir]));
}

#[test]
fn prune_checks_the_manifests_content_and_the_path() {
    let (aside, back) = ("mv $D/.muster-owned saved", "mv -f saved $D/.muster-owned");
    check_spared(aside, "no manifest", back);
    check_spared(&format!("{aside}; echo '{{}}' >$D/.muster-owned"), "no manifest", back);
    check_spared(
        &format!("{aside}; ln -s $PWD/saved $D/.muster-owned"),
        "no manifest",
        &format!("rm $D/.muster-owned; {back}"),
    );
    check_spared("mv ${D%/*} ${D%/*}2", "another directory", "mv ${D%/*}2 ${D%/*}");
    check_spared("mv $D moved; ln -s $PWD/moved $D", "a link", "rm $D; mv moved $D");
}

#[test]
fn prune_checks_the_owner() {
    if !nix::unistd::geteuid().is_root() {
        return does_not_apply("only root can give a file away").unwrap_or(());
    }
    check_spared("chown 65534 $D", "another user's", "chown 0 $D");
    check_spared("chown 65534 $D/.muster-owned", "no manifest", "chown 0 $D/.muster-owned");
}

#[test]
fn a_run_directory_that_is_not_private_is_refused() {
    let env = test_env();
    fs::create_dir(env.path("planted")).unwrap();
    symlink(env.path("planted"), env.run_dir()).unwrap();
    fenced(&env, "", "true").fails_with(&["not a private directory", "MUSTER_RUNTIME_DIR"]);
    env.run("run shell").fails_with(&["not a private directory"]);
}

#[test]
fn the_run_directory_is_locked_against_the_systems_cleaner_while_a_launch_lives() {
    let env = test_env();
    env.ok("run shell --name one");
    let is_free = || fs::File::open(env.run_dir()).unwrap().try_lock().is_ok();
    assert!(!is_free());
    env.ok("stop one");
    eventually("the lock to go", || is_free().then_some(()));
}
