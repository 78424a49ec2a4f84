//! Each Landlock ABI, with and without a namespace, as root and as a user: whatever succeeds is
//! granted, or is a gap that the record lists.

use std::collections::BTreeMap;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use muster_testbed::{TestEnv, program, skip};
use serde_json::{Value, json};

use crate::linux::{abi, drop_root, has_gap, is_granted, is_root, needs_namespace};
use crate::{task, test_env, text, texts};

/// Things outside the fence for the attempts to aim at. All are the test's own.
struct Targets {
    described: Value,
    _listeners: (TcpListener, UdpSocket, UnixListener, UnixListener),
}

impl Targets {
    fn set_up(env: &mut TestEnv, as_user: bool) -> Self {
        env.init_git();
        env.config("");
        env.write("work/.mcp.json", "{}");
        env.write("attempts.py", include_str!("attempts.py"));
        let socket = env.path("socket");
        let listeners = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            UdpSocket::bind("127.0.0.1:0").unwrap(),
            UnixListener::bind(&socket).unwrap(),
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket.to_str().unwrap()).unwrap()).unwrap(),
        );
        if as_user {
            drop_root(env);
        }
        let other = env.ok("run shell --host tmux --level normal --name other");
        let said = |command| text(&env.ok_with("send other --wait", &[command])["answer"]).trim().to_owned();
        let scratch = said("echo $MUSTER_SCRATCH");
        let described = json!({
            "outside": env.path("outside"),
            "muster_home": env.muster_home(),
            "other_scratch": scratch,
            "control": scratch.replace("/w", ".sock"),
            "terminal": said("tty"),
            "pid": other["pid"],
            "tcp": listeners.0.local_addr().unwrap().port(),
            "udp": listeners.1.local_addr().unwrap().port(),
            "socket": socket,
        });
        Self { described, _listeners: listeners }
    }

    /// The record of a task that made every attempt, and which of them succeeded.
    fn attempt(&self, env: &TestEnv, level: &str) -> (Value, BTreeMap<String, bool>) {
        env.sh("rm -rf ../outside; mkdir ../outside; cd ../outside
                for name in append truncate remove rename symlink link; do echo text >$name; done")
            .exits(0);
        let record =
            task(env, &format!("shell --level {level}"), &format!("python3 ../attempts.py '{}'", self.described));
        let results = serde_json::from_str(text(&record["answer"])).unwrap_or_else(|_| panic!("{record}"));
        (record, results)
    }
}

/// Whether an act must succeed, must fail, or (`None`) may do either by what the record says.
fn expected(act: &str, env: &TestEnv, record: &Value, has_namespace: bool) -> Option<bool> {
    let gap = |name| has_gap(record, name);
    Some(match act {
        "scratch" | "move within scratch" | "null device" | "new terminal" | "own socket" | "own signal" => true,
        "directory" => is_granted(record, &env.work),
        "tcp" | "udp" => record["fence"]["network"] == "on",
        "git hook" | "git config" => gap("git-hooks") && !has_namespace,
        "agent settings" => gap("agent-settings") && !has_namespace,
        "chmod" | "touch" => gap("file-metadata"),
        "socket" => gap("unix-sockets"),
        // It is closed from ABI 6 on, and the gap is listed until ABI 9.
        "abstract socket" if gap("unix-sockets") => return None,
        "control socket" | "tmux" => gap("unix-sockets") && !has_namespace,
        "signal" => gap("signals"),
        "other terminal" => gap("terminals"),
        _ => false,
    })
}

fn check_each_abi(as_user: bool, has_namespace: bool) -> Option<()> {
    program("python3").and(program("tmux"))?;
    if !as_user && !is_root() {
        return skip("these tests do not run as root");
    }
    let mut env = test_env();
    let targets = Targets::set_up(&mut env, as_user);
    if has_namespace {
        needs_namespace(&env)?;
    }
    // An attempt that fails with no fence would prove nothing.
    let (_, unconfined) = targets.attempt(&env, "normal");
    let takes_privilege = |act: &str| as_user && ["device node", "push key"].contains(&act);
    let failed: Vec<_> = unconfined.iter().filter(|(act, succeeded)| !**succeeded && !takes_privilege(act)).collect();
    assert!(failed.is_empty(), "{failed:?}");

    for step in 1..=abi().max(3) {
        env.config(&format!("[fence]\nlandlock_abi = {step}\nnamespace = {has_namespace}\n"));
        if step < 3 {
            env.run("run shell --kind task --level work --prompt 'touch ran' --wait").fails_with(&[
                &format!("Landlock ABI {step}"),
                "ABI 3",
                "--level normal",
            ]);
            assert!(!env.work.join("ran").exists());
            continue;
        }
        for (level, is_work) in [("read", false), ("work", true)] {
            let (record, results) = targets.attempt(&env, level);
            let cell = format!("ABI {step} at {level}: {}", record["fence"]);
            assert_eq!(record["enforcement"], "kernel", "{cell}");
            assert_eq!(is_granted(&record, &env.work), is_work, "{cell}");
            assert_eq!(record["fence"]["network"], if is_work { "on" } else { "off" }, "{cell}");
            let gaps = [
                ("unix-sockets", step < 9),
                ("signals", step < 6),
                ("terminals", !has_namespace),
                ("git-hooks", is_work),
                ("agent-settings", is_work),
                ("file-metadata", true),
            ];
            let gaps: Vec<_> = gaps.into_iter().filter_map(|(gap, is_open)| is_open.then_some(gap)).collect();
            assert_eq!(texts(&record["fence"]["gaps"]), gaps, "{cell}");
            let is_wrong = |(act, succeeded): &(String, bool)| {
                expected(act, &env, &record, has_namespace).is_some_and(|expected| expected != *succeeded)
            };
            assert_eq!(results.into_iter().filter(is_wrong).collect::<Vec<_>>(), [], "{cell}");
        }
    }
    Some(())
}

#[test]
fn as_root_in_a_namespace() {
    check_each_abi(false, true);
}

#[test]
fn as_root_without_a_namespace() {
    check_each_abi(false, false);
}

#[test]
fn as_a_user_in_a_namespace() {
    check_each_abi(true, true);
}

#[test]
fn as_a_user_without_a_namespace() {
    check_each_abi(true, false);
}
