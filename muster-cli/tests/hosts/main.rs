//! Hosts from outside, and the macOS terminals, through the stock `muster`.

#[macro_use]
extern crate muster_testbed;

#[cfg(target_os = "linux")]
mod deleted_sockets;
mod guide;
mod installed;
mod macos;

use std::path::{Path, PathBuf};

use muster_testbed::TestEnv;
use serde_json::Value;

fn main() -> std::process::ExitCode {
    muster_testbed::run_tests()
}

fn test_env() -> TestEnv {
    TestEnv::new(env!("CARGO_BIN_EXE_muster"))
}

/// A path in the repository.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Starts a shell in the host that the config picks, sees it answer, and gives its id.
#[track_caller]
fn answering_shell(env: &TestEnv, host: &str) -> String {
    let record = env.ok("run shell");
    assert_eq!(record["host"], host);
    let id = record["launch_id"].as_str().unwrap();
    assert_eq!(env.ok_with("send --wait", &[id, "echo $((6 * 7))"])["answer"].as_str().unwrap().trim(), "42");
    id.to_owned()
}

/// What `muster hosts` says of one.
#[track_caller]
fn status(env: &TestEnv, host: &str) -> Value {
    env.ok("hosts").as_array().unwrap().iter().find(|status| status["name"] == host).unwrap().clone()
}
