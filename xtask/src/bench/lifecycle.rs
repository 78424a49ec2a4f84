//! Single launches, against bare tmux and bare bubblewrap.

use std::path::Path;
use std::time::Instant;

use jiff::Timestamp;
use muster_testbed::TestEnv;
use serde_json::Value;

use super::measure::{Warm, bare_tmux, compare, median, report, since, time};
use super::roomy_env;

const PAIRS: usize = 61;

pub fn start_and_stop(muster: &Path) {
    let env = roomy_env(muster);
    let _warm_guard = Warm::new(&env);
    env.ok("run shell");
    let start = |line| time(env.muster(line, &[]));
    let stop = || time(env.muster("stop timed", &[]));
    let new_session = || time(bare_tmux(&env, &["new-session", "-d", "-s", "timed", "/bin/sh", "-i"]));
    let kill_session = || time(bare_tmux(&env, &["kill-session", "-t", "=timed"]));
    let starts = [
        ("Start a confined `shell` task", "run shell --name timed --kind task --prompt 'sleep 100'", 1.5),
        ("`shell` session ready in tmux", "run shell --name timed", 2.5),
    ];
    for (work, line, target) in starts {
        compare(
            [work, "`tmux new-session -d`"],
            target,
            PAIRS,
            || (start(line), stop()).0,
            || (new_session(), kill_session()).0,
        );
    }
    compare(
        ["`stop`", "`tmux kill-session`"],
        1.5,
        PAIRS,
        || (start(starts[1].1), stop()).1,
        || (new_session(), kill_session()).1,
    );
}

pub fn sandbox(muster: &Path) {
    let env = TestEnv::new(muster);
    let bubblewrap = || {
        let mut command = env.command(which::which("bwrap").expect("bubblewrap is installed"));
        command.args([
            "--ro-bind",
            "/",
            "/",
            "--dev",
            "/dev",
            "--proc",
            "/proc",
            "--tmpfs",
            "/tmp",
            "--unshare-all",
            "true",
        ]);
        time(command)
    };
    compare(
        ["`muster sandbox -- true`", "`bwrap … true`"],
        1.0,
        PAIRS,
        || time(env.muster("sandbox -- true", &[])),
        bubblewrap,
    );
}

pub fn queue(muster: &Path) {
    let env = TestEnv::new(muster);
    env.config("max_concurrent = 1");
    env.ok("run shell --name first");
    for n in 0..21 {
        env.ok(&format!("run shell --kind task --queue --name t{n} --prompt 'sleep 0.1'"));
    }
    env.ok("stop first");
    env.ok("wait t20");
    report("From a free slot to a queued task running", median(gaps_between_tasks(&env)), 100.0, "ms");
}

/// The milliseconds from each launch's last event to the next one's `running`.
pub fn gaps_between_tasks(env: &TestEnv) -> Vec<f64> {
    let mut freed: Option<Timestamp> = None;
    let mut gaps = Vec::new();
    for line in env.run("events").out.lines() {
        let event: Value = serde_json::from_str(line).expect("it prints JSON");
        let at = serde_json::from_value(event["at"].clone()).expect("it is a time");
        if event["state"] == "running" {
            gaps.extend(freed.map(|freed| freed.duration_until(at).as_secs_f64() * 1e3));
        } else if event["end_reason"].is_string() {
            freed = Some(at);
        }
    }
    gaps
}

pub fn relay(muster: &Path) {
    let env = TestEnv::new(muster);
    let line = format!("{}\n", &"the quick brown fox jumps over the lazy dog ".repeat(2)[..79]);
    env.write("work/text", line.repeat(1_250_000));
    env.sh("mkfifo go done").exits(0);
    let script = "while cat go; do cat text; echo >done; done";
    let flood = || {
        let gate = std::fs::File::create(env.work.join("go")).expect("the pane reads it");
        let began = Instant::now();
        drop(gate);
        env.read("work/done");
        since(began)
    };
    // Both panes are on Muster's server, so they have the same size and history.
    env.ok("run shell");
    let bare = ["new-session", "-d", "-s", "bare", "-x", "120", "-y", "35", script];
    compare(
        ["100 MB of output through a session", "a bare pane"],
        1.0,
        7,
        || {
            env.ok_with("run shell --name a --level work --prompt", &[script]);
            let taken = flood();
            env.ok("stop a");
            taken
        },
        || {
            env.tmux(&bare).exits(0);
            let taken = flood();
            env.tmux(&["kill-session", "-t", "=bare"]);
            taken
        },
    );
}
