//! The limits on the size of an input: each at a tenth of its value, at it, and past it.

use std::path::Path;
use std::process::Command;

use muster_testbed::{Finished, TestEnv};

use super::measure::{compare, time};

/// Each command runs with at most 1 GiB of data and a minute of processor time.
const CAPS: &str = "ulimit -d 1048576; ulimit -t 60";

struct Limit {
    what: &'static str,
    value: usize,
    /// What the refusal calls it.
    words: &'static str,
    /// Writes an input of a size, and gives the command that reads it.
    prepare: fn(&TestEnv, usize) -> &'static str,
}

const LIMITS: [Limit; 7] = [
    Limit {
        what: "A prompt of 512 KiB",
        value: 512 << 10,
        words: "512 KiB",
        prepare: |env, bytes| {
            env.write("prompt", "#".repeat(bytes));
            "run shell --kind task --wait --prompt-file ../prompt"
        },
    },
    Limit {
        what: "A config of 1 MiB",
        value: 1 << 20,
        words: "1 MiB",
        prepare: |env, bytes| {
            let prices: String =
                (0..bytes / 64).map(|n| format!("prices.m{n} = {{ input = 1, output = 1 }}\n")).collect();
            env.config(&padded(prices, bytes));
            "run shell --dry-run"
        },
    },
    Limit {
        what: "An allow-list of 1,000 hosts",
        value: 1000,
        words: "1000",
        prepare: |env, hosts| {
            env.config(&format!("fence.allow_hosts = {:?}", Vec::from_iter((0..hosts).map(|n| format!("h{n}.test")))));
            "run shell --kind task --wait --prompt true"
        },
    },
    Limit {
        what: "A batch of 10,000 jobs",
        value: 10_000,
        words: "10000",
        prepare: |env, jobs| write_batch(env, jobs, |_| "prompt = 'true'".to_owned()),
    },
    Limit {
        what: "A batch of 10,000 jobs, each after the one before",
        value: 10_000,
        words: "10000",
        prepare: |env, jobs| {
            let after = |n: usize| n.checked_sub(1).map(|before| format!("after = 'j{before}'")).unwrap_or_default();
            write_batch(env, jobs, |n| format!("prompt = 'true'\n{}", after(n)))
        },
    },
    Limit {
        what: "A batch with 64 MiB of prompts",
        value: 128,
        words: "64 MiB",
        prepare: |env, jobs| {
            env.write("prompt", "#".repeat(512 << 10));
            write_batch(env, jobs, |_| "prompt_file = 'prompt'".to_owned())
        },
    },
    Limit {
        what: "A batch file of 64 MiB",
        value: 64 << 20,
        words: "64 MiB",
        prepare: |env, bytes| {
            let line = write_batch(env, bytes >> 16, |_| format!("prompt = '{}'", "#".repeat(65_000)));
            env.write("batch.toml", padded(env.read("batch.toml"), bytes));
            line
        },
    },
];

/// With a comment that brings it to this many bytes.
fn padded(toml: String, bytes: usize) -> String {
    toml.clone() + &"#".repeat(bytes - toml.len())
}

fn write_batch(env: &TestEnv, jobs: usize, keys: impl Fn(usize) -> String) -> &'static str {
    let jobs: String = (0..jobs).map(|n| format!("[[jobs]]\nname = 'j{n}'\n{}\n", keys(n))).collect();
    env.write("batch.toml", format!("defaults.runtime = 'shell'\n{jobs}"));
    "batch ../batch.toml --dry-run"
}

pub fn limits(muster: &Path) {
    for limit in LIMITS {
        let [tenth, whole, past] = [limit.value / 10, limit.value, limit.value + 1].map(|size| {
            let env = TestEnv::new(muster);
            env.init_git();
            let line = (limit.prepare)(&env, size);
            move || -> Command {
                let mut shell = env.command("sh");
                shell.args(["-ec", &format!("{CAPS}; exec muster {line}")]);
                shell
            }
        });
        Finished::of(&mut past()).fails_with(&[limit.words]);
        compare([limit.what, "a tenth of that"], 12.0, 5, || time(whole()), || time(tenth()));
    }
}
