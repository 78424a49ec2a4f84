//! Many launches, and much output.

use std::io::Read;

use muster_testbed::{Finished, Terminal, eventually, signal};
use nix::sys::signal::{SIGKILL, SIGSTOP};

use super::{KINDS, Run, count};
use crate::proc::kilobytes;

/// Far above what a debug build needs, and far below the output.
const MOST_KILOBYTES: u64 = 16_000;

pub fn launchers(run: &mut Run) -> String {
    let (env, size) = (run.test_env(), run.scaled(200));
    // The first wave makes the registry. In the second, each key comes twice.
    for (wave, keys) in [("new", size), ("twice", size / 2)] {
        let launch = |n: usize| {
            let (key, kind) = (format!("{wave}{}", n % keys), KINDS[n % keys % KINDS.len()]);
            env.spawn(&format!("run shell {kind} --request-key {key} --prompt 'echo {key} >>{wave}; sleep 1000'"), &[])
        };
        let launchers: Vec<_> = (0..size).map(launch).collect();
        for launcher in launchers {
            Finished::after(launcher).exits(0);
        }
        let started = || env.read(env.work.join(wave)).lines().count();
        eventually("each agent to start", || (started() >= keys).then_some(()));
        assert_eq!((count(&env.ok("stop --all")), started()), (keys, keys));
    }
    assert_eq!(count(&env.ok("list")), size + size / 2);
    format!("{size} at once on a new home, and {size} more with each key twice")
}

pub fn sessions(run: &mut Run) -> String {
    let (env, size) = (run.test_env(), run.scaled(500));
    for n in 0..size {
        env.ok(&format!("run shell --name s{n} {}", KINDS[n % 2]));
    }
    for n in 0..size {
        assert_eq!(env.ok(&format!("send s{n} --wait 'echo $(({n} + 1))'"))["answer"], (n + 1).to_string());
    }
    assert_eq!(count(&env.ok("list --live")), size);
    assert_eq!(count(&env.ok("stop --all")), size);
    format!("{size} live at once, and each answered")
}

/// The most kilobytes that a process has had resident, less those of its program. A debug build is large, and how much of
/// it the kernel maps in differs between machines.
fn peak_data(pid: i32) -> u64 {
    kilobytes(pid, "status", "VmHWM:").saturating_sub(kilobytes(pid, "status", "RssFile:"))
}

pub fn output(run: &mut Run) -> String {
    let (env, size) = (run.test_env(), run.scaled(1_000_000_000) as u64);
    let record = env.ok(&format!(
        "run shell --name a --kind task --prompt 'yes 123456789 | head -c {size}; touch done; sleep 1000'"
    ));
    eventually("the output", || env.work.join("done").exists().then_some(()));
    let writing = peak_data(record["supervisor_pid"].as_i64().expect("it is a number") as i32);
    env.ok("stop a");

    let mut reader = env.spawn("output a", &[]);
    let mut printed = reader.stdout.take().expect("it was piped");
    let mut skip = |most| std::io::copy(&mut (&mut printed).take(most), &mut std::io::sink()).expect("it can be read");
    // It is measured while it still has more to print than a pipe holds.
    let (most, reading) = (skip(size - 1_000_000), peak_data(reader.id() as i32));
    assert_eq!(most + skip(u64::MAX), size);
    Finished::after(reader).exits(0);
    assert!(writing.max(reading) < MOST_KILOBYTES, "{writing} kB to write, {reading} kB to read");
    format!("{} MB, with at most {writing} kB of data to write it and {reading} kB to read it", size / 1_000_000)
}

pub fn stalled_viewer(run: &mut Run) -> String {
    let env = run.test_env();
    for kind in &KINDS[..2] {
        env.ok(&format!("run shell --name a {kind} --wait --prompt 'echo u$()p'"));
        let terminal = Terminal::open(&env, "muster attach a");
        terminal.until("up\n");
        let server = terminal.tmux(&["display", "-p", "#{pid}"]).out.trim().parse().expect("it is a number");
        signal(server, SIGSTOP);
        assert_eq!(
            env.ok("send a --wait 'seq 300000'")["answer"].as_str().and_then(|answer| answer.lines().last()),
            Some("300000")
        );
        assert!(env.run("output a").out.contains("\n299999\n"));
        assert_eq!(env.ok("stop a")["state"], "stopped");
        signal(server, SIGKILL);
    }
    "in each host, a flood went through and `output` and `stop` answered".to_owned()
}
