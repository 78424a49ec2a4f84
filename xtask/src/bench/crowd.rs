//! Many launches, and many records.

use std::io::Read;
use std::path::Path;
use std::time::Instant;

use muster_testbed::{Finished, TestEnv};
use nix::pty::{Winsize, openpty};

use super::measure::{Warm, bare_tmux, compare, median, report, since, time};
use super::roomy_env;

const SESSIONS: usize = 100;

/// Adds `count` copies of a real ended launch, with its events, each under its own id and name.
fn add_history(env: &TestEnv, count: u32) {
    let id = env.ok("run shell --name old --once --wait --prompt true")["launch_id"].to_string().replace('"', "'");
    let sql = format!(
        "CREATE TEMP TABLE ids AS SELECT value AS n, printf('%08x-0000-4000-8000-%012x', random() & 0xffffffff, value) AS new
             FROM generate_series(1, {count});
         INSERT INTO launches (id, ended_at, agent_id, slug, entry)
             SELECT new, ended_at, new, 'old-' || n, json_set(replace(entry, id, new), '$.request.name', 'old-' || n)
             FROM ids, launches WHERE id = {id};
         INSERT INTO events (launch_id, event) SELECT new, replace(event, launch_id, new) FROM ids, events WHERE launch_id = {id};
         PRAGMA wal_checkpoint(TRUNCATE);"
    );
    Finished::of(env.command("sqlite3").arg(env.muster_home().join("registry.db")).arg(sql)).exits(0);
}

pub fn list_and_top(muster: &Path) {
    let env = roomy_env(muster);
    add_history(&env, 10_000);
    let _warm_guard = Warm::new(&env);
    for _ in 0..SESSIONS {
        env.ok("run shell");
    }
    for _ in 1..SESSIONS {
        time(bare_tmux(&env, &["new-session", "-d", "cat"]));
    }
    compare(
        ["`list --live`, 100 live and 10,000 ended", "`tmux list-sessions`"],
        1.0,
        61,
        || time(env.muster("list --live", &[])),
        || time(bare_tmux(&env, &["list-sessions"])),
    );
    for _ in 0..SESSIONS {
        env.ok("run shell");
    }
    report("First frame of `top`, 200 live", median((0..21).map(|_| first_frame(&env))), 100.0, "ms");
}

fn first_frame(env: &TestEnv) -> f64 {
    let pty =
        openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).expect("there is a free pty");
    let mut top = env.command("setsid");
    top.arg("--ctty").arg(&env.muster).arg("top").stdin(pty.slave.try_clone().expect("it is open")).stdout(pty.slave);
    let (began, mut terminal, mut shown) = (Instant::now(), std::fs::File::from(pty.master), Vec::new());
    let mut top = top.spawn().expect("muster starts");
    // The last word of the frame.
    while !String::from_utf8_lossy(&shown).contains("quit") {
        let mut piece = [0; 4096];
        let length = terminal.read(&mut piece).expect("it draws");
        shown.extend(&piece[..length]);
    }
    let taken = since(began);
    top.kill().and_then(|()| top.wait()).expect("it is a child");
    taken
}

pub fn own_processes(env: &TestEnv) -> Vec<i32> {
    let own = env.processes().into_iter().filter(|(_, argv)| argv.starts_with(&*env.muster.to_string_lossy()));
    own.map(|(pid, _)| pid).collect()
}

/// The proportional set size of all Muster's processes, in megabytes.
pub fn own_memory(env: &TestEnv) -> f64 {
    let sizes = own_processes(env).into_iter().map(|pid| crate::proc::kilobytes(pid, "smaps_rollup", "Pss:"));
    sizes.sum::<u64>() as f64 * 1024.0 / 1e6
}

pub fn memory(muster: &Path) {
    for (host, target) in [("tmux", 1.5), ("pty", 3.0)] {
        let env = roomy_env(muster);
        for n in 0..SESSIONS {
            env.ok(&format!("run shell --host {host} --name s{n}"));
        }
        report(&format!("Memory of each of 100 sessions in {host}"), own_memory(&env) / SESSIONS as f64, target, "MB");
        for n in 0..SESSIONS {
            env.ok(&format!("send s{n} --wait 'seq -f %079g 10000'"));
        }
        report("The same, after 10,000 lines each", own_memory(&env) / SESSIONS as f64, target, "MB");
    }
}

pub fn records(muster: &Path) {
    let full = roomy_env(muster);
    let empty = roomy_env(muster);
    add_history(&full, 100_000);
    full.ok("run shell");
    empty.ok("run shell");
    let lines = ["run shell --name timed", "show timed", "stop timed"];
    for (index, verb) in ["run", "show", "stop"].into_iter().enumerate() {
        let cycle = |env: &TestEnv| lines.map(|line| time(env.muster(line, &[])))[index];
        compare([&format!("`{verb}` with 100,000 records"), "with none"], 1.2, 31, || cycle(&full), || cycle(&empty));
    }
}
