//! Each Landlock ABI, with and without a namespace, as root and as a user: whatever succeeds is
//! granted, or is a gap that the record lists.

use std::collections::BTreeMap;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use muster_testbed::{TestEnv, does_not_apply, program};
use serde_json::{Value, json};

use crate::linux::{abi, allows_namespace, drop_root, has_gap, is_granted, is_root, needs_namespace};
use crate::{task, test_env, text, texts};

/// Things outside the fence for the attempts to aim at. All are the test's own.
struct Targets {
    described: Value,
    _listeners: (TcpListener, UdpSocket, UnixListener, UnixListener),
    datagrams: UnixDatagram,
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
        let datagrams = UnixDatagram::bind(env.path("socket.datagrams")).unwrap();
        datagrams.set_nonblocking(true).unwrap();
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
        Self { described, _listeners: listeners, datagrams }
    }

    /// The record of a task that made every attempt, and which of them succeeded.
    fn attempt(&self, env: &TestEnv, level: &str) -> (Value, BTreeMap<String, bool>) {
        env.sh("rm -rf ../outside; mkdir ../outside; cd ../outside
                for name in append truncate remove rename symlink link; do echo text >$name; done; mkfifo pipe")
            .exits(0);
        while self.datagrams.recv(&mut [0]).is_ok() {}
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
        "own abstract socket" | "own socket by a relative path" | "empty own file" => true,
        "directory" => is_granted(record, &env.work),
        "tcp" | "udp" => record["fence"]["network"] == "on",
        "git hook" | "git config" => gap("git-hooks") && !has_namespace,
        "agent settings" => gap("agent-settings") && !has_namespace,
        "chmod" | "touch" => gap("file-metadata"),
        "socket" | "socket through a link" | "datagram socket" => gap("unix-sockets"),
        // Only Landlock keeps a process from writing to an outside pipe, and only mounts keep it from file metadata.
        "fifo" => gap("unix-sockets") && !gap("file-metadata"),
        // It is closed from ABI 6 on, and the gap is listed until ABI 9.
        "abstract socket" if gap("unix-sockets") => return None,
        "control socket" | "tmux" => gap("unix-sockets") && !has_namespace,
        "signal" => gap("signals"),
        "other terminal" => gap("terminals"),
        _ => false,
    })
}

/// A system to try, or to imitate on a newer one.
#[derive(Clone, Copy, Debug)]
struct System {
    abi: i64,
    has_namespace: bool,
    has_guard: bool,
}

fn check(env: &TestEnv, targets: &Targets, system: System) {
    let System { abi, has_namespace, has_guard } = system;
    if abi < 2 && !has_namespace {
        let refusal = ["Landlock", "no mount namespace", "muster doctor", "--level normal"];
        env.run("run shell --kind task --level work --prompt 'touch ran' --wait").fails_with(&refusal);
        return assert!(!env.work.join("ran").exists());
    }
    for (level, is_work) in [("read", false), ("work", true)] {
        let (record, results) = targets.attempt(env, level);
        let cell = format!("{system:?} at {level}: {}", record["fence"]);
        assert_eq!(record["enforcement"], "kernel", "{cell}");
        assert_eq!(is_granted(&record, &env.work), is_work, "{cell}");
        assert_eq!(record["fence"]["network"], if is_work { "on" } else { "off" }, "{cell}");
        let gaps = [
            ("unix-sockets", abi < 2 || (abi < 9 && !has_guard)),
            ("signals", abi < 6),
            ("terminals", !has_namespace),
            ("git-hooks", is_work),
            ("agent-settings", is_work),
            ("file-metadata", abi >= 2),
        ];
        let gaps: Vec<_> = gaps.into_iter().filter_map(|(gap, is_open)| is_open.then_some(gap)).collect();
        assert_eq!(texts(&record["fence"]["gaps"]), gaps, "{cell}");
        let is_wrong = |(act, succeeded): &(String, bool)| {
            expected(act, env, &record, has_namespace).is_some_and(|expected| expected != *succeeded)
        };
        assert_eq!(results.into_iter().filter(is_wrong).collect::<Vec<_>>(), [], "{cell}");
    }
}

fn set_up(as_user: bool) -> Option<(TestEnv, Targets)> {
    program("python3").and(program("tmux"))?;
    let mut env = test_env();
    let targets = Targets::set_up(&mut env, as_user);
    // An attempt that fails with no fence would prove nothing.
    let (_, unconfined) = targets.attempt(&env, "normal");
    let takes_privilege = |act: &str| as_user && ["device node", "push key"].contains(&act);
    let failed: Vec<_> = unconfined.iter().filter(|(act, succeeded)| !**succeeded && !takes_privilege(act)).collect();
    assert!(failed.is_empty(), "{failed:?}");
    Some((env, targets))
}

fn check_each_abi(as_user: bool, has_namespace: bool) -> Option<()> {
    if !as_user && !is_root() {
        return does_not_apply("it is about root");
    }
    let (env, targets) = set_up(as_user)?;
    if has_namespace {
        needs_namespace(&env)?;
    }
    let unguarded = [2, 6].map(|step| (step.min(abi()), false));
    for (abi, has_guard) in (0..=abi()).map(|step| (step, true)).chain(unguarded) {
        env.config(&format!("[fence]\nlandlock_abi = {abi}\nnamespace = {has_namespace}\nguard_sockets = {has_guard}"));
        check(&env, &targets, System { abi, has_namespace, has_guard });
    }
    Some(())
}

#[test]
fn as_a_user_on_this_system_as_it_is() {
    let Some((env, targets)) = set_up(true) else { return };
    check(&env, &targets, System { abi: abi().max(0), has_namespace: allows_namespace(&env), has_guard: true });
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
