//! A session in real zellij, through each of the two ways.

#[macro_use]
extern crate muster_testbed;

use std::path::Path;

use muster_testbed::{TestEnv, program, skip};

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

fn env(muster: &Path) -> Option<TestEnv> {
    program("zellij")?;
    let mut env = TestEnv::new(muster);
    env.set("ZELLIJ_SOCKET_DIR", env.path("z"));
    env.set("TMPDIR", env.path(""));
    Some(env)
}

fn runs_a_session(env: &TestEnv, line: &str) {
    let record = env.ok(line);
    assert_eq!(record["host"], "zellij");
    let id = record["launch_id"].as_str().unwrap();
    let sent = env.ok_with("send --wait", &[id, "echo in $ZELLIJ_SESSION_NAME"]);
    assert_eq!(sent["answer"].as_str().unwrap().trim(), format!("in muster-{id}"));
    if record["fence"]["gaps"].as_array().is_some_and(|gaps| !gaps.contains(&"unix-sockets".into())) {
        let sent =
            env.ok_with("send --wait", &[id, "zellij list-sessions --short 2>/dev/null | grep -c muster-; true"]);
        assert_eq!(sent["answer"].as_str().unwrap().trim(), "0", "the confined shell can reach zellij");
    }
    env.ok_with("stop", &[id]);
    assert_eq!(env.ok_with("show", &[id])["state"], "stopped");
    env.assert_nothing_left();
}

#[test]
fn installed() {
    let host = Path::new(env!("CARGO_BIN_EXE_muster-host-zellij"));
    let stock = Some(host.with_file_name("muster")).filter(|muster| muster.exists());
    let stock = stock.or_else(|| skip("the stock `muster` is not built; run `cargo build`"));
    let Some(env) = stock.and_then(|muster| env(&muster)) else { return };
    env.run("run shell --host zellij").fails_with(&["no host called `zellij`"]);
    std::os::unix::fs::symlink(host, env.path("bin/muster-host-zellij")).unwrap();
    runs_a_session(&env, "run shell --host zellij");
}

#[cfg(feature = "linked")]
#[test]
fn linked_in() {
    let Some(env) = env(env!("CARGO_BIN_EXE_muster-with-zellij").as_ref()) else { return };
    env.config("host = 'zellij'\n[hosts.zellij]\nbar = true\n");
    runs_a_session(&env, "run shell");
}
