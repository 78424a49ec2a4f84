//! A disk that fills up.

use std::fs;
use std::process::Command;

use muster_testbed::{Finished, TestEnv, is_alive};

use super::machine::{assert_sessions_answer, one_of_each};
use super::{CONFIG, KINDS, Run, count};

/// Runs the scenario again where it may mount a small disk, unless this is that run. Gives what it says.
fn with_own_mounts(run: &Run, scenario: &str) -> Option<String> {
    const INSIDE: &str = "MUSTER_XTASK_MOUNTS";
    std::env::var_os(INSIDE).is_none().then(|| {
        let mut again = Command::new("unshare");
        again.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().expect("it has a path"));
        again.args(["stress", scenario]).args(run.is_quick.then_some("--quick")).env(INSIDE, "1");
        let said = Finished::of(&mut again).exits(0).out;
        said.trim_end().split_once("; ").expect("it has a summary").1.to_owned()
    })
}

/// Fills the disk of `dir` with the file `filler`, up to its last `free` kilobytes.
fn fill(env: &TestEnv, dir: &str, free: usize) {
    env.sh(&format!("! cat /dev/zero >>{dir}/filler; truncate -s -{free}K {dir}/filler")).exits(0);
}

pub fn of_home(run: &mut Run) -> String {
    if let Some(said) = with_own_mounts(run, "full-disk") {
        return said;
    }
    let env = run.test_env();
    env.sh("mount -t tmpfs -o size=4m full ~/.muster").exits(0);
    env.config(CONFIG);
    one_of_each(&env);
    env.ok("wait n0 n1 --until idle");
    fill(&env, "~/.muster", 0);
    for kind in KINDS {
        env.run(&format!("run shell {kind} --prompt 'touch started'")).fails_with(&["space"]);
    }
    assert_sessions_answer(&env);
    // It is longer than what is left of the transcript's last block.
    assert!(env.ok("send n1 --wait 'seq 3000'")["answer"].as_str().is_some_and(|answer| answer.ends_with("\n3000")));
    let root = env.ok("show n0")["pid"].as_i64().expect("it is a number") as i32;
    env.run("stop n0");
    assert!(!is_alive(root) && !env.work.join("started").exists());
    fill(&env, "~/.muster", 0);
    assert!(count(&env.ok("list")) >= 3);

    fs::remove_file(env.muster_home().join("filler")).expect("it was just made");
    assert_eq!(count(&env.ok("list --live")), 2);
    // The turns that could not be recorded then are recorded now.
    env.until("n1", |record| record["turns"] == 3);
    assert_eq!(env.ok("send n1 --wait 'echo o$()n'")["answer"], "on");
    let transcript = env.run("transcript n1 --format json").exits(0).out;
    let (_, after) = transcript.split_once("could not be written").unwrap_or_else(|| panic!("{transcript}"));
    assert!(after.contains(r#""text":"on""#), "{transcript}");
    env.ok("stop --all");
    env.ok("prune");
    env.assert_nothing_left();
    env.sh("umount ~/.muster").exits(0);
    "launches were refused by name, live ones went on, a transcript showed its gap, and `stop` ended them".to_owned()
}

pub fn of_checkout(run: &mut Run) -> String {
    if let Some(said) = with_own_mounts(run, "full-checkout") {
        return said;
    }
    let env = run.test_env();
    let mut refused = 0;
    // A block has 4 kB, so a full run stops the merge at each block that it needs.
    for free in (0..).step_by(if run.is_quick { 44 } else { 4 }) {
        env.sh("mount -t tmpfs -o size=4m full .").exits(0);
        env.init_git();
        let work =
            "for n in a b c; do head -c 20000 /dev/urandom >$n; done; git add a; git commit -qm a; seq 3000 >file";
        env.ok_with("run shell --kind task --name a --git private --wait --prompt", &[work]);
        env.sh("echo mine >mine").exits(0);
        fill(&env, ".", free);
        let first = env.run("merge a");
        let said = format!("with {free} kB free: {}{}", first.out, first.err);
        env.sh("rm filler").exits(0);
        assert!(first.code == 0 || said.contains("space"), "{said}");

        assert_eq!(env.run("merge a").code, 0, "{said}");
        let checkout = r#"for n in a b c file; do cmp $n "$(muster path a)/$n"; done
            git status --porcelain; git rev-list --count --merges HEAD; git fsck --no-dangling 2>&1; find .git -name '*.lock'"#;
        assert_eq!(env.sh(checkout).out, "?? mine\n1\n", "{said}");
        assert_eq!(count(&env.ok("prune a")["kept"]), 0, "{said}");
        env.sh("here=$PWD; cd /; umount $here").exits(0);
        if first.code == 0 {
            break;
        }
        refused += 1;
    }
    assert!(refused > 0);
    format!("{refused} merges ran out of space, said so, and were finished by the next")
}
